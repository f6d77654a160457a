"""Names the operations, values and open sizes of a file, after the source's nodes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from protosurgeon.ops.sizes import Size, Sizes
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph, Value

Dims: TypeAlias = Sequence[int | str | None] | None
"""Holds a number or a name for each axis. None stands for an unknown size, or rank."""

_ADAPTERS = ("Transpose", "Cast")
"""Lists the ops that often follow the one that does a node's work."""


class _Namespace:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._clashes: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        """Returns the name, with a number at its end if it is taken."""
        name = wanted
        while name in self._taken:
            self._clashes[wanted] += 1
            name = f"{wanted}_{self._clashes[wanted]}"
        self._taken.add(name)
        return name


def name_operations(graph: Subgraph) -> dict[Operation, str]:
    """Gives a node's name to the operation that does its work, and names the rest below that."""
    operations = list(graph.all_operations())
    principal: dict[str, Operation] = {}
    for operation in operations:
        if operation.op not in _ADAPTERS or operation.source not in principal:
            principal[operation.source] = operation
    names = {operation: source for source, operation in principal.items()}
    namespace = _Namespace(principal)
    for operation in operations:
        if operation not in names:
            names[operation] = namespace.claim(f"{operation.source}/{operation.op}")
    return names


def name_values(
    graph: Subgraph, labels: Mapping[Value, str], operations: Mapping[Operation, str]
) -> dict[Value, str]:
    """Returns a name for each value. The file's inputs and outputs keep their labels."""
    names = dict(labels)
    namespace = _Namespace(labels.values())

    def name(value: Value, wanted: str) -> None:
        if value not in names:
            names[value] = namespace.claim(wanted)

    for operation in graph.all_operations():
        for port, value in enumerate(operation.outputs):
            name(value, f"{operations[operation]}:{port}")
        for subgraph in operation.subgraphs:
            for index, value in enumerate(subgraph.inputs):
                name(value, f"{operations[operation]}/input_{index}")
    for value in graph.all_reads():
        if value.constant is not None:
            name(value, value.name)
    return names


def name_sizes(shapes: Mapping[str, Sizes | None]) -> dict[str, Dims]:
    """Names each open size after the first input or output that has it, as in `image_dim0`."""
    names: dict[Size, str] = {}
    namespace = _Namespace()

    def dim(label: str, axis: int, size: Size) -> int | str | None:
        if size is None or isinstance(size, int):
            return size
        if size not in names:
            identifier = re.sub(r"\W", "_", label)
            names[size] = namespace.claim(f"{identifier}_dim{axis}")
        return names[size]

    dims: dict[str, Dims] = dict.fromkeys(shapes)
    for label, shape in shapes.items():
        if shape is not None:
            dims[label] = [dim(label, axis, size) for axis, size in enumerate(shape)]
    return dims
