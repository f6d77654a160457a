"""Rolls up a layer that was applied to each step on its own, as Keras' TimeDistributed does.

`stack([f(x[0]), f(x[1]), ...])` becomes one `f` of all the rows, between two Reshapes.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.shapes import Shape
from protosurgeon.surgery.resize.plan import ResizeError

_ANY = -1
_LAYERS = frozenset(
    {
        *("MatMul", "BatchMatMulV2", "BiasAdd", "Softmax", "Conv2D", "Conv3D"),
        *("DepthwiseConv2dNative", "AvgPool", "MaxPool"),
    }
)
"""These treat each row of their first input alike, and take weights in the others."""
_REPEATABLE = _LAYERS | kinds.ELEMENTWISE | {"Const", "Identity", "Cast", "ReadVariableOp"}
"""Two nodes of one of these ops give the same value if their attrs and inputs are the same."""
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask")


class UnrolledError(ResizeError):
    """Each slice along a changing axis of a tensor is read by a node of its own."""

    def __init__(self, clause: str, tensor: Tensor) -> None:
        super().__init__(clause)
        self.tensor = tensor


def roll(steps: Tensor) -> bool:
    """Rolls up what is done to each slice of a tensor's first axis. Tells whether it could."""
    readers = {_step_read_by(node): node for node in steps.consumers}
    shape = steps.shape or ()
    if len(shape) < 3 or not shape[0] or not set(range(shape[0])) <= set(readers):
        return False
    slices = [readers[step] for step in range(shape[0])]
    branches = [_branch_of(node) for node in slices]
    consumers = {one for branch in branches for node in branch for one in node.consumers}
    ends = consumers.difference(*branches)
    if len(ends) != 1:
        return False
    (stack,) = ends
    if stack.op != "Pack" or stack.attrs["axis"] != 0 or len(stack.inputs) != len(slices):
        return False
    if not _can_roll(stack, slices, branches):
        return False

    rows = stack.input(0)
    merged = [_ANY, *shape[2:]]
    split = [shape[0], shape[1] or _ANY, *(rows.shape or ())[1:]]
    if None in merged or None in split:
        return False
    graph = stack.graph
    graph.analyses.recorded_shapes.forget_downstream([slices[0]])
    operands = [tensor.node for branch in branches for node in branch for tensor in node.inputs]
    slices[0].unchecked.become("Reshape", [steps, merged])
    stack.unchecked.become("Reshape", [rows, split])
    graph.unchecked.discard([node for branch in branches[1:] for node in branch])
    unused = [node for node in operands if node.op == "Const" and not node.has_consumers]
    graph.unchecked.discard([node for node in dict.fromkeys(unused) if not node.is_exposed])
    return True


def _step_read_by(node: Node) -> int | None:
    """Returns the `i` of a node that is `x[i]`."""
    if node.op != "StridedSlice" or node.attrs["shrink_axis_mask"] != 1:
        return None
    begin = constants.value_of(node.input(1))
    if begin is None or begin.size != 1 or any(node.attrs[mask] for mask in _MASKS):
        return None
    return int(begin.item())


def _branch_of(first: Node) -> dict[Node, None]:
    """Returns a slice, and the layers that follow it."""
    return walks.reach([first], lambda node: [n for n in node.consumers if n.op in _REPEATABLE])


def _can_roll(stack: Node, slices: list[Node], branches: list[dict[Node, None]]) -> bool:
    first = branches[0]
    if stack.input(0).node not in first or stack.input(0).shape is None:
        return False
    nodes = [node for branch in branches for node in branch]
    if any(node.is_exposed or node.controls or not node.has_consumers for node in nodes):
        return False
    if not all(_keeps_rows_apart(node, first) for node in first if node is not slices[0]):
        return False
    return all(
        _is_same(stack.input(0), stack.input(step), {slices[0]: slices[step]}, first)
        for step in range(1, len(slices))
    )


def _keeps_rows_apart(node: Node, branch: Collection[Node]) -> bool:
    """Tells whether a node works for any number of rows of its inputs from a branch."""
    rank = _rank(node.output.shape)
    for index, operand in enumerate(node.inputs):
        shape = operand.shape
        if shape is None:
            return False
        if operand.node in branch:
            if len(shape) != rank or (index > 0 and node.op in _LAYERS):
                return False
        elif node.op not in _LAYERS and len(shape) == rank and shape[0] != 1:
            return False
    if node.op == "BatchMatMulV2":
        return _rank(node.input(1).shape) < rank
    return not node.attrs.get("transpose_a")


def _rank(shape: Shape) -> int:
    return len(shape or ())


def _is_same(a: Tensor, b: Tensor, matched: dict[Node, Node], branch: Collection[Node]) -> bool:
    """Tells whether `b` is computed as `a` is, if the `matched` nodes stand for each other."""
    pending = [(a, b)]
    for ours, theirs in pending:
        node = ours.node
        other = theirs.node
        if ours == theirs and node not in branch:
            continue
        if node in matched:
            if matched[node] is not other:
                return False
            continue
        if node.op != other.op or node.op not in _REPEATABLE or node.controls != other.controls:
            return False
        if _settings(node) != _settings(other):
            return False
        matched[node] = other
        pending += zip(node.inputs, other.inputs, strict=True)
    return True


def _settings(node: Node) -> dict[str, Any]:
    """Returns the attrs that decide what a node computes."""
    return {name: attr for name, attr in node.proto.attr.items() if not name.startswith("_")}
