"""The shapes that a graph records about itself. TensorFlow refuses a graph in which they have gone stale."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node, Tensor


def recorded(tensor: Tensor) -> Shape:
    attr = tensor.node.proto.attr
    listed = attr["_output_shapes"].list.shape if "_output_shapes" in attr else ()
    return shapes.from_proto(listed[tensor.port]) if tensor.port < len(listed) else None


def forget(nodes: Iterable[Node]) -> None:
    """Drops the shapes of some nodes, and of the functions that they call."""
    nodes = list(nodes)
    stale = [node.proto for node in nodes]
    for function in nodes[0].graph.library.reachable_from(stale) if nodes else ():
        stale += [node.proto for node in function.body]
        function.attr.pop("_input_shapes", None)
    for proto in stale:
        proto.attr.pop("_output_shapes", None)
        if proto.op in kinds.IFS | kinds.CASES | kinds.WHILES:
            proto.attr.pop("output_shapes", None)


def forget_from(nodes: Iterable[Node]) -> None:
    """Drops shapes from these nodes on, as far as there are any. So a series of edits drops each only once."""
    pending = [node for node in nodes if "_output_shapes" in node.proto.attr]
    while pending:
        forget(pending)
        readers = dict.fromkeys(reader for node in pending for reader in node.consumers)
        pending = [reader for reader in readers if "_output_shapes" in reader.proto.attr]


def forget_if_changed(old: Tensor, new: Tensor, readers: Iterable[Node]) -> None:
    if recorded(old) is None or not shapes.implies(recorded(new), recorded(old)):
        forget_from(readers)
