"""Lowers the ops with a constant of equal elements, whose shape a converter would lose."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import is_real


def _is_uniform(value: Array) -> bool:
    return bool(value.size and (value == value.flat[0]).all())


def _is_zero(value: Array) -> bool:
    return _is_uniform(value) and value.flat[0] == 0


def _constant_and_other(node: Node) -> tuple[Array, Tensor] | None:
    """Returns the value of a binary op's constant operand, and its other operand."""
    first, second = node.inputs
    for constant, other in ((second, first), (first, second)):
        value = constants.value_of(constant)
        if value is not None:
            return value, other
    return None


def multiplies_open_size_by_zero(node: Node) -> bool:
    """Returns whether a Mul has a constant of zeros, and a result of open size."""
    if shapes.size(node.output.shape) is not None:
        return False
    operands = _constant_and_other(node)
    return operands is not None and _is_zero(operands[0])


@rule(op.Mul("x", const("zeros", _is_zero), T=is_real))
def zero_by_subtracting(x: Any, zeros: Array) -> Any:
    """Rewrites x * 0 as x - x, which is also NaN where x is NaN or infinite."""
    return (x - x) + zeros


def _may_enlarge(value: Array, x: Tensor) -> bool:
    if x.shape is None or value.ndim > len(x.shape):
        return value.ndim > 0
    pairs = zip(reversed(value.shape), reversed(x.shape), strict=False)
    return any(ours not in (1, theirs) for ours, theirs in pairs)


def has_enlarging_bound(node: Node) -> bool:
    """Returns whether a Maximum or Minimum may be broadcast by a constant of equal elements."""
    operands = _constant_and_other(node)
    return operands is not None and _is_uniform(operands[0]) and _may_enlarge(*operands)


@rule(op("Maximum", "Minimum")("x", const("bound", _is_uniform)))
def broadcast_before_bounding(root: Node, x: Any, bound: Array) -> Any:
    """Broadcasts x by adding zeros, so that a scalar can bound it."""
    return op(root.op)(x + np.zeros_like(bound), np.array(bound.flat[0]))


def always_selects_one_side(node: Node) -> bool:
    """Returns whether a SelectV2 of open size has a condition of equal, constant elements."""
    condition = constants.value_of(node.input(0))
    is_open = shapes.size(node.output.shape) is None
    return is_open and condition is not None and _is_uniform(condition)


@rule(op.SelectV2(const("condition", _is_uniform), "x", "y"))
def broadcast_selected_side(condition: Array, x: Any, y: Any) -> Any:
    """Replaces a SelectV2 by the side that it always takes, in the shape of all its operands."""
    sides = op.BroadcastArgs(op.Shape(x), op.Shape(y))
    shape = op.BroadcastArgs(sides, np.array(condition.shape, np.int32))
    return op.BroadcastTo(x if condition.flat[0] else y, shape)
