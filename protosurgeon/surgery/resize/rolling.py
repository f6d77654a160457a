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
from protosurgeon.ops import kinds, shapes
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
_IN_A_BRANCH = _LAYERS | kinds.ELEMENTWISE | {"Identity", "Cast", "Reshape", "Mean", "Max"}
_REPEATABLE = _IN_A_BRANCH | {"Const", "ReadVariableOp", "Squeeze", "ExpandDims"}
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
    targets = {node: _with_any_rows(node.output) for node in branches[0] if node.op == "Reshape"}
    merged = _with_any_rows(slices[0].output)
    split: list[Any] = [shape[0], shape[1] or _ANY, *_with_any_rows(rows)[1:]]
    if None in merged or None in split:
        return False

    graph = stack.graph
    graph.analyses.recorded_shapes.forget_downstream([slices[0]])
    operands = [tensor.node for branch in branches for node in branch for tensor in node.inputs]
    slices[0].unchecked.become("Reshape", [steps, merged])
    for node, target in targets.items():
        node.unchecked.become("Reshape", [node.input(0), target])
    stack.unchecked.become("Reshape", [rows, split])
    graph.unchecked.discard([node for branch in branches[1:] for node in branch])
    unused = [node for node in operands if node.op == "Const" and not node.has_consumers]
    graph.unchecked.discard([node for node in dict.fromkeys(unused) if not node.is_exposed])
    return True


def _with_any_rows(tensor: Tensor) -> list[Any]:
    """Returns the shape of a tensor as the target of a Reshape that takes any number of rows."""
    return [_ANY, *(tensor.shape or ())[1:]]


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

    def following(node: Node) -> list[Node]:
        return [consumer for consumer in node.consumers if consumer.op in _IN_A_BRANCH]

    return walks.reach([first], following)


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
    if node.op == "Reshape":
        return _is_reshape_of_rows(node)
    if node.op in kinds.REDUCTIONS:
        axes = constants.value_of(node.input(1))
        operand_rank = _rank(node.input(0).shape)
        return axes is not None and operand_rank > 0 and bool((axes % operand_rank).all())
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


def _is_reshape_of_rows(node: Node) -> bool:
    """Tells whether a Reshape only gives each row another shape, which is known."""
    old = node.input(0).shape
    new = node.output.shape
    if not old or not new or constants.value_of(node.input(1)) is None:
        return False
    row_size = shapes.size(old[1:])
    return row_size is not None and row_size == shapes.size(new[1:])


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
