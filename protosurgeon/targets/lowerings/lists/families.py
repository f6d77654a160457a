"""Finds the tensors that stand for one list as it is written to and passed around."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType

UNIFORM = "_identical_element_shapes"
"""Marks a list that was a TensorArray which takes elements of only one shape."""

_PASS_FIRST_INPUT = kinds.IDENTITIES.union(
    kinds.SWITCHES, kinds.ENTERS, kinds.EXITS, kinds.NEXT_ITERATIONS
)
_CARRIERS = _PASS_FIRST_INPUT.union(kinds.MERGES, calls.CALLERS, {"IdentityN", "_Arg", "_Retval"})
"""The ops that pass a tensor on without looking at it."""

_STALE_ATTRS = (recorded_shapes.ATTR, "_handle_data", "_handle_dtypes", "_handle_shapes")


class Family(NamedTuple):
    """The tensors that must all change their dtype if one does, in any number of functions."""

    tensors: Sequence[Tensor]
    operations: Sequence[Node]
    """The nodes that make, write and read the list."""

    @property
    def is_exposed(self) -> bool:
        """True where the model feeds or fetches one of the tensors."""
        return any(tensor.node.is_exposed for tensor in self.tensors)

    @property
    def loops(self) -> list[Node]:
        nodes = dict.fromkeys(tensor.node for tensor in self.tensors)
        return [node for node in nodes if node.op in kinds.WHILES]

    def retype_carriers(self, dtype: DType) -> None:
        """Changes the dtype in the nodes that only pass the tensors on."""
        for tensor in self.tensors:
            node = tensor.node
            if node.op in _CARRIERS:
                _set_dtype(node, "Tout" if "Tout" in node.attrs else "T", tensor.port, dtype)
            for consumer, index in tensor.uses:
                if consumer.op == "_Retval":
                    _set_dtype(consumer, "T", index, dtype)
                elif consumer.op in calls.CALLERS and "Tin" in consumer.attrs:
                    first_input = calls.callees(consumer)[0].first_input
                    _set_dtype(consumer, "Tin", index - first_input, dtype)


def find_families(
    graph: Graph, starts: Iterable[Tensor], states_of: Callable[[Node], list[Tensor]]
) -> Iterator[Family]:
    """Yields the family of each start. `states_of` returns a write's list before and after it."""
    links: dict[Tensor, list[Tensor]] = {}
    for body in graph.with_bodies():
        for node in body:
            for group in _passed_through(node) or [states_of(node)]:
                for tensor in group[1:]:
                    links.setdefault(tensor, []).append(group[0])
                    links.setdefault(group[0], []).append(tensor)
    seen: set[Tensor] = set()
    for start in starts:
        if start not in seen:
            tensors = list(walks.reach([start], lambda tensor: links.get(tensor, ())))
            seen.update(tensors)
            nodes = dict.fromkeys(node for one in tensors for node in (one.node, *one.consumers))
            yield Family(tensors, [node for node in nodes if node.op not in _CARRIERS])


def in_order(nodes: Sequence[Node]) -> list[Node]:
    """Returns the nodes, each after those of them that it needs."""
    wanted = set(nodes)
    return [node for node in walks.topological(nodes) if node in wanted]


def _passed_through(node: Node) -> list[list[Tensor]]:
    """Returns the groups of tensors between which a node passes a value."""
    if node.op in _PASS_FIRST_INPUT:
        return [[node.input(0), *node.outputs]]
    if node.op in kinds.MERGES:
        return [[node.output, *node.inputs]]
    if node.op == "IdentityN":
        return [list(pair) for pair in zip(node.inputs, node.outputs, strict=True)]
    if node.op not in calls.CALLERS:
        return []
    groups: list[tuple[Tensor, Tensor]] = []
    for function, first_input, gives_outputs, _ in calls.callees(node):
        arguments = [argument.output for argument in function.body.arguments]
        groups += zip(node.inputs[first_input:], arguments, strict=True)
        if gives_outputs:
            results = [result.input(0) for result in function.body.results]
            groups += zip(node.outputs, results, strict=True)
    if node.op in kinds.WHILES:
        groups += zip(node.inputs, node.outputs, strict=True)
    return [list(group) for group in groups]


def _set_dtype(node: Node, attr: str, index: int, dtype: DType) -> None:
    """Sets a dtype attr, or one entry where it is a list, and drops what rested on the old one."""
    with node.unchecked.editing() as proto:
        if proto.attr[attr].HasField("list"):
            proto.attr[attr].list.type[index] = dtype.enum
        else:
            proto.attr[attr].type = dtype.enum
        for stale in (*_STALE_ATTRS, "output_shapes"):
            proto.attr.pop(stale, None)
        proto.ClearField("experimental_type")
    if node.op == "_Arg":
        function = node.graph.library[str(node.graph.analyses.function_name)]
        recorded_shapes.forget_input_shapes(node.graph.library, function)
