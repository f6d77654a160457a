"""The shapes that a graph records about itself. TensorFlow refuses a graph where they are stale."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from copy import deepcopy
from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape

if TYPE_CHECKING:
    from protosurgeon.graph.functions.function import Function
    from protosurgeon.graph.functions.library import Library
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

ATTR = "_output_shapes"

_FUNCTIONAL_ATTR = "output_shapes"
_INPUTS_ATTR = "_input_shapes"
_MAX_SCALE_FACTORS = 64
"""A float tensor this small may hold scale factors, from which sizes are computed."""


def recorded(tensor: Tensor) -> Shape:
    """Returns the shape that a tensor's node records for it, if any."""
    attr = tensor.node.header.attr
    if ATTR not in attr:
        return None
    listed = attr[ATTR].list.shape
    return shapes.from_proto(listed[tensor.port]) if tensor.port < len(listed) else None


def forget(nodes: Iterable[Node]) -> bool:
    """Drops the recorded shapes of some nodes, and those in the functions that they call.

    Returns whether there were any.
    """
    nodes = list(nodes)
    if not nodes:
        return False
    library = nodes[0].graph.library
    functions = library.reachable_from(node.header for node in nodes)
    had_shapes = [forget_input_shapes(library, function) for function in functions]
    for function in functions:
        nodes += function.body
    had_shapes += [_forget_own(node) for node in nodes]
    return any(had_shapes)


def forget_in_bodies(graph: Graph) -> None:
    """Drops what functions record of their tensors. Their arguments and loops keep their shapes."""
    for function in graph.library.values():
        forget_input_shapes(graph.library, function)
        for node in function.body:
            if node.op != "_Arg" and ATTR in node.header.attr:
                with node.unchecked.editing_header() as proto:
                    del proto.attr[ATTR]


def forget_input_shapes(library: Library, function: Function) -> bool:
    """Drops the shapes that a function records for its arguments, and tells if it had any."""
    if _INPUTS_ATTR not in function.attr:
        return False
    saved = deepcopy(function.attr[_INPUTS_ATTR])
    library.journal.record(lambda: function.attr[_INPUTS_ATTR].CopyFrom(saved))
    del function.attr[_INPUTS_ATTR]
    return True


def _forget_own(node: Node) -> bool:
    proto = node.header
    is_functional = proto.op in kinds.FUNCTIONAL_CONTROL_FLOW and _FUNCTIONAL_ATTR in proto.attr
    if not is_functional and ATTR not in proto.attr:
        return False
    node.graph.unchecked.remember([node])
    proto.attr.pop(ATTR, None)
    if is_functional:
        del proto.attr[_FUNCTIONAL_ATTR]
    node.graph.analyses.notice(node)
    return True


class RecordedShapes:
    """Drops the recorded shapes that an edit may have made stale.

    A series of edits visits each node only once, since the nodes that are done are remembered.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._has_any: bool | None = None
        self._done: set[Node] = set()
        """The nodes that record no shape, and have none downstream that does."""

    def forget_downstream(self, edited: Iterable[Node]) -> None:
        """Drops the recorded shapes of the edited nodes, and of all that is computed from them."""
        pending = [(self, list(edited))]
        for own, nodes in pending:
            for call in own._forget_in_graph(nodes):
                # The body's arguments keep their shapes, unless a loop feeds its results back.
                if call.op in kinds.WHILES:
                    stale = [call]
                else:
                    _forget_own(call)
                    stale = call.consumers
                pending.append((call.graph.analyses.recorded_shapes, stale))

    def notice_new_values(self, tensor: Tensor, shape: Shape, edited: Iterable[Node]) -> None:
        """Learns that some nodes have other values, of this shape, where they had a tensor's."""
        before = recorded(tensor)
        size = shapes.size(before)
        is_float = tensor.dtype is not None and tensor.dtype.is_float
        may_hold_sizes = not is_float or (size is not None and size <= _MAX_SCALE_FACTORS)
        if may_hold_sizes or before is None or not shapes.implies(shape, before):
            self.forget_downstream(edited)

    def _is_dead_end(self, node: Node) -> bool:
        return not node.has_consumers and not self._graph.library.called_by(node.header)

    def notice(self, node: Node) -> None:
        records = ATTR in node.header.attr
        if records:
            self._has_any = True
        if not self._done:
            return
        if node in self._done:
            if records:
                self._done.clear()
        elif not records and self._is_dead_end(node):
            self._done.add(node)
        elif any(producer in self._done for producer in node.producers):
            self._done.clear()

    def notice_addition(self, node: Node) -> None:
        self.notice(node)

    def notice_removal(self, node: Node) -> None:
        self._done.discard(node)

    def clear(self) -> None:
        self._has_any = None
        self._done.clear()

    def _forget_in_graph(self, edited: Collection[Node]) -> list[Node]:
        """Returns the calls of this graph, where it is a body whose results may have changed."""
        if not self._may_have_any():
            return []
        fresh = [node for node in edited if node not in self._done]
        stale = walks.reach(fresh, self._consumers_to_visit)
        self._done.update(stale)
        if forget(stale):
            self._graph.library.journal.record(self._done.clear)
        name = self._graph.analyses.function_name
        if name is not None and any(node.op == "_Retval" for node in stale):
            return self._graph.library.callers(name)
        return []

    def _consumers_to_visit(self, node: Node) -> list[Node]:
        return [consumer for consumer in node.consumers if consumer not in self._done]

    def _may_have_any(self) -> bool:
        if self._has_any is None:
            self._has_any = any(ATTR in node.header.attr for node in self._graph.index.order)
        return self._has_any or bool(self._graph.library)
