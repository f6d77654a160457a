"""Keeps edits valid in TensorFlow 1 while loops, where all inputs of a node must share a frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.tensor import Tensor

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node


def align(tensors: Sequence[Tensor], consumer: Node | None = None) -> list[Tensor]:
    """Returns the tensors, brought into the innermost of their frames and their consumer's."""
    if not tensors or not tensors[0].node.graph.analyses.places.has_loops:
        return list(tensors)
    present_input = consumer.producers[:1] if consumer else []
    innermost = max([*(tensor.node for tensor in tensors), *present_input], key=_depth)
    if not _depth(innermost):
        return list(tensors)
    would_move = bool(present_input) and _depth(present_input[0]) < _depth(innermost)
    if would_move and consumer and consumer.has_consumers:
        raise SurgeryError(
            f"'{innermost.name}' lies inside a while loop, where '{consumer.name}' cannot read it."
        )
    return [bring(tensor, innermost) for tensor in tensors]


def bring(tensor: Tensor, anchor: Node) -> Tensor:
    """Returns the tensor as it is read in the frame of the anchor's outputs."""
    node = tensor.node
    own = frames_of(node)
    wanted = frames_of(anchor)
    if own != wanted[: len(own)]:
        raise SurgeryError(
            f"'{tensor}' is inside the while loop '{own[-1].name}', so '{anchor}', "
            "which is outside it, cannot read it."
        )
    to_enter = wanted[len(own) :]
    if to_enter and node.op == "Const" and not node.header.input and not node.has_consumers:
        node.controls = [anchor]
        return tensor
    for frame in to_enter:
        enter = node.graph.add_under(
            node,
            "Enter",
            tensor,
            is_constant=True,
            frame_name=frame.name,
            parallel_iterations=frame.parallel_iterations,
        )
        tensor = enter.output
    return tensor


def _depth(node: Node) -> int:
    return len(frames_of(node))
