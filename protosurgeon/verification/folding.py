"""Checks folded constants where no trial can: in loops, in functions and in branches not taken.

The nodes that compute such a constant are copied out of their loop or branch into a graph of their
own, which TensorFlow runs once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from protosurgeon.errors import RunError
from protosurgeon.execute.runner import as_array
from protosurgeon.graph import names, walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds, shapes
from protosurgeon.runtime.schemas import NodeDef
from protosurgeon.runtime.session import session
from protosurgeon.verification.comparing import closeness
from protosurgeon.verification.comparing.closeness import Tolerance
from protosurgeon.verification.pair import Pair

_LARGEST_CONSTANT = 2**20
_STATIC_SIZES: dict[str, Callable[[Any], Any]] = {"Shape": list, "Rank": len, "Size": math.prod}
_TWO_ROUNDINGS = Tolerance(absolute=0, relative=1e-6)
_CONTROL_FLOW = kinds.MERGES | kinds.EXITS | kinds.NEXT_ITERATIONS | kinds.ENTERS | kinds.SWITCHES


def equal_constants(pair: Pair) -> list[Tensor]:
    """Returns the guide's changed constants that trials may not see, and that equal their twins."""
    flow = pair.flow
    scratch = _Scratch({tensor for one in pair.flows for tensor in one.fed})
    copies = {}
    for ours, theirs in pair.twins.items():
        if not isinstance(theirs, Tensor) or ours.node in pair.identical:
            continue
        if flow.is_constant(ours) and flow.has_values(ours) and not flow.can_be_fed(ours):
            our_copy = scratch.copy(ours)
            their_copy = scratch.copy(theirs)
            if our_copy and their_copy:
                copies[ours] = (our_copy, their_copy)
    if not copies:
        return []
    try:
        values = scratch.run(name for both in copies.values() for name in both)
    except RunError:
        return []
    return [
        tensor
        for tensor, (ours, theirs) in copies.items()
        if closeness.compare(values[ours], values[theirs], _TWO_ROUNDINGS).description is None
    ]


class _Scratch:
    """A graph without control flow, into which constant parts of other graphs are copied."""

    def __init__(self, fed: set[Tensor]) -> None:
        self._graph = Graph()
        self._fed = fed
        self._names: dict[Node, str | None] = {}

    def copy(self, tensor: Tensor) -> str | None:
        """Returns the name of a tensor's copy, or None if it takes more than constants."""
        tensor = self._origin(tensor)
        for node in walks.ordered([tensor.node], self._uncopied_producers):
            if node not in self._names:
                self._names[node] = self._copy_node(node)
        name = self._names[tensor.node]
        return f"{name}:{tensor.port}" if name else None

    def run(self, fetches: Iterable[str]) -> dict[str, Array]:
        wanted = list(dict.fromkeys(fetches))
        with session(self._graph.to_graph_def(), "the constants") as run:
            values = run(wanted, {})
        return {name: as_array(value) for name, value in zip(wanted, values, strict=True)}

    def _origin(self, tensor: Tensor) -> Tensor:
        return walks.origin(tensor, stop=self._is_fed)

    def _is_fed(self, node: Node) -> bool:
        return any(output in self._fed for output in node.outputs)

    def _uncopied_producers(self, node: Node) -> list[Node]:
        if node in self._names or node.op in _STATIC_SIZES or not self._is_computable(node):
            return []
        return [self._origin(source).node for source in node.inputs]

    def _is_computable(self, node: Node) -> bool:
        if node.op in _CONTROL_FLOW | kinds.PLACEHOLDERS | {"_Arg"} or self._is_fed(node):
            return False
        if node.graph.library.called_by(node.header):
            return False
        sizes = [shapes.size(output.shape) for output in node.outputs]
        is_small = all(size is not None and size <= _LARGEST_CONSTANT for size in sizes)
        return is_small and node.graph.analyses.effects.is_pure(node.header)

    def _copy_node(self, node: Node) -> str | None:
        name = f"copy_{len(self._names)}"
        if not self._is_computable(node):
            return None
        if node.op in _STATIC_SIZES:
            return self._add_size(node, name)
        proto = NodeDef(name=name, op=node.op)
        for key, value in node.proto.attr.items():
            if not key.startswith("_"):
                proto.attr[key].CopyFrom(value)
        for operand in node.inputs:
            source = self._origin(operand)
            source_name = self._names[source.node]
            if source_name is None:
                return None
            proto.input.append(names.join(source_name, source.port))
        return self._graph.unchecked.adopt(proto).name

    def _add_size(self, reader: Node, name: str) -> str | None:
        shape = reader.inputs[0].shape
        if shape is None or (reader.op != "Rank" and None in shape):
            return None
        value = np.array(_STATIC_SIZES[reader.op](shape), np.int64)
        return self._graph.constant(value, reader.output.dtype, name).name
