"""Removes arithmetic, reshapes, casts and transposes that change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.ops.shapes import Shape
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.patterns import Call, capture, const, op
from protosurgeon.rewrite.pipeline import Pass, rule_pass
from protosurgeon.rewrite.rules import rule

_AXIS_CHANGES = ("ExpandDims", "Squeeze")
_KEEP_SIGN_OF_ZERO = kinds.MOVING | kinds.IDENTITIES | {"Cast", "Neg", "Sqrt"}
_SHOW_SIGN_OF_ZERO = {
    **dict.fromkeys(("AsString", "Bitcast", "Inv", "Pow", "Reciprocal", "Rsqrt"), (0,)),
    **dict.fromkeys(("Div", "RealDiv"), (1,)),
    **dict.fromkeys(("Atan2", "Complex"), (0, 1)),
}
"""Holds the inputs at which each op may give another result for -0 than for 0."""


def _shape(tensor: Tensor) -> Shape:
    return tensor.node.graph.analyses.proven_shapes[tensor]


def _unchanged(x: Tensor) -> Tensor | None:
    """Returns what can stand for a copy of a tensor, or None where later writes would show."""
    # Each rewrite leaves an Identity. To read past those keeps a long series from piling up.
    source = walks.origin(x, stop=lambda node: not _is_plain_identity(node))
    return None if walks.is_alias(source) else source


def _is_plain_identity(node: Node) -> bool:
    """Tells whether a node is an Identity that does nothing for a branch, a feed or a gradient."""
    if node.op != "Identity" or len(node.header.input) != 1 or node.is_fed:
        return False
    return node.input(0).node.op not in kinds.SWITCHES and not gradients.has_own_gradient(node)


def _filled_with(number: int) -> Callable[[Tensor], bool]:
    def test(tensor: Tensor) -> bool:
        constant = constants.known(tensor)
        return constant is not None and constant.is_filled_with(number)

    return test


def _broadcasts_into(constant: Tensor, x: Tensor) -> bool:
    """Tells whether broadcasting a constant with a tensor is sure to keep the tensor's shape."""
    small = _shape(constant)
    if small == ():
        return True
    large = _shape(x)
    if small is None or large is None or len(small) > len(large):
        return False
    trailing = large[len(large) - len(small) :]
    return all(size in (1, other) for size, other in zip(small, trailing, strict=True))


@rule(
    op(*kinds.ADDITIONS, "BiasAdd", "Sub")("x", capture("neutral", _filled_with(0)))
    | op("Mul", "Div", "RealDiv", "Pow")("x", capture("neutral", _filled_with(1)))
)
def _skip_neutral_operand(root: Node, x: Tensor, neutral: Tensor) -> Any:
    if root.op != "BiasAdd" and not _broadcasts_into(neutral, x):
        return None
    is_sum = root.op not in ("Mul", "Div", "RealDiv", "Pow")
    return None if is_sum and _shows_sign_of_zero(root.output) else _unchanged(x)


def _shows_sign_of_zero(tensor: Tensor) -> bool:
    """Tells whether an op that reads a tensor tells -0 from 0, which adding 0 makes of it."""
    if tensor.dtype and tensor.dtype.is_integer:
        return False
    readers = uses(tensor, _KEEP_SIGN_OF_ZERO)
    return any(index in _SHOW_SIGN_OF_ZERO.get(reader.op, ()) for reader, index in readers)


@rule(
    op.AddN("x")
    | op.ConcatV2("x", "axis")
    | op.Split("axis", "x", num_split=1)
    | op.Cast("x", where=lambda cast: cast.attrs["SrcT"] == cast.attrs["DstT"])
    | op.Pad("x", const(where=lambda paddings: not paddings.any()))
    | op.Tile("x", const(where=lambda multiples: (multiples == 1).all()))
    | op.Transpose("x", const(where=lambda order: order.tolist() == list(range(order.size))))
)
def _skip_copy(x: Tensor) -> Any:
    return _unchanged(x)


def _is_reshape_target(shape: Shape) -> bool:
    """Tells whether the number of elements settles the one size that a shape may leave open."""
    return shape is not None and shape.count(None) <= 1 and 0 not in shape


@rule(op.Reshape("x", "target"))
def _skip_reshape(root: Node, x: Tensor) -> Any:
    known = root.graph.analyses.proven_shapes
    shape = known[x]
    has_one_solution = _is_reshape_target(shape) and shape == known[root.output]
    return _unchanged(x) if has_one_solution or known.have_same_shape(x, root.output) else None


remove_no_ops = Pass.of_rules(
    "remove_no_ops",
    _skip_neutral_operand,
    _skip_copy,
    _skip_reshape,
    description=(
        "Turns x+0, x*1, and reshapes, casts and transposes that change nothing into an Identity."
    ),
)


@rule_pass(op(*_AXIS_CHANGES)(op(*_AXIS_CHANGES, "Reshape")("x", ...), ...))
def join_axis_changes(root: Node, x: Tensor) -> Any:
    """Turns a series of ExpandDims and Squeeze into one Reshape, where its last shape is known."""
    return _reshaped_like(root.output, x, "int32")


def _is_assembled(target: Tensor) -> bool:
    return target.node.op in ("Pack", "ConcatV2")


@rule_pass(op.Reshape("x", capture("target", _is_assembled)))
def fold_reshape_targets(root: Node, x: Tensor, target: Tensor) -> Any:
    """Makes the shape input of a Reshape constant, where -1 can stand for its one unknown size."""
    return _reshaped_like(root.output, x, str(target.dtype))


def _reshaped_like(result: Tensor, x: Tensor, index_dtype: str) -> Call | None:
    """Returns a Reshape by a constant that gives `x` the shape of a result, if there is one."""
    shape = _shape(result)
    if shape is None or not _is_reshape_target(shape):
        return None
    target = [-1 if size is None else size for size in shape]
    return op.Reshape(x, np.array(target, index_dtype))


@rule(op.Reshape(op("Reshape", *_AXIS_CHANGES)("x", ...), "target"))
def _join_reshapes(x: Tensor, target: Tensor) -> Any:
    if target.node.op == "Pack":
        sizes = [constants.value_of(size) for size in target.node.inputs]
        if any(size is None for size in sizes) and any(size == -1 for size in sizes):
            return None  # beside a size of zero, what -1 stands for depends on the shape before
    return op.Reshape(x, target)


@rule(op.Transpose(op.Transpose("x", const("first"), shared=True), const("second")))
def _join_transposes(x: Tensor, first: Array, second: Array) -> Any:
    order = first[second] % first.size
    cancels = np.array_equal(order, np.arange(order.size))
    return (_unchanged(x) if cancels else None) or op.Transpose(x, order)


@rule(op.Neg(op.Neg("x", shared=True)) | op.LogicalNot(op.LogicalNot("x", shared=True)))
def _cancel_negations(x: Tensor) -> Any:
    return _unchanged(x)


join_rearrangements = Pass.of_rules(
    "join_rearrangements",
    _join_reshapes,
    _join_transposes,
    _cancel_negations,
    description="Joins two reshapes or two transposes into one, and cancels two negations.",
)
