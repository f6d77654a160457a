"""Finds the constants in arithmetic that may stand for an old size, and refuses them.

Any number can equal a size by chance. So a constant counts only where it meets positions along a
changing axis, or a sum over one.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, sizes
from protosurgeon.ops.sizes import Size, Sizes
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.plan import Edge, Plan
from protosurgeon.surgery.resize.step import Loop, Step, Walk

_ROUNDING = 1e-3
_MOVING = walks.PASSING | {
    *("Cast", "Reshape", "ExpandDims", "Squeeze", "Transpose", "Tile", "StridedSlice")
}
"""These give the values of their first input, in another arrangement or dtype."""
_SUMS = ("Sum", "MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
_SCALINGS = ("Mul", "RealDiv", "Div", "FloorDiv", "DivNoNan")


def require_no_old_sizes(walk: Walk) -> None:
    """Refuses a constant that equals an old size, where it may well stand for that size."""
    lengths: dict[Tensor, set[int]] = {}
    counts: dict[Tensor, set[int]] = {}
    for tensor in walk.plan.facts:
        node = tensor.node
        lengths[tensor] = _lengths_indexed(walk.plan, tensor, lengths)
        counts[tensor] = _counts_summed(walk.plan, tensor, counts)
        if node.op in _SUMS:
            scaling = walks.origin(node.input(0)).node
            _require_no_mean(walk, scaling, counts[tensor])
        elif node.op in kinds.BINARY:
            for operand in node.inputs:
                _require_no_mean(walk, node, counts[operand])
                _require_no_length(walk, node, lengths[operand])


def _lengths_indexed(plan: Plan, tensor: Tensor, known: dict[Tensor, set[int]]) -> set[int]:
    """Returns the old sizes of the changing axes along which a tensor holds positions."""
    node = tensor.node
    fact = plan.facts[tensor]
    if loop := symbols.symbol_of(fact.as_size, Loop):
        return _old_numbers([loop.length])
    if node.op == "Range":
        return _old_numbers(fact.shape or ())
    if node.op in ("ArgMax", "ArgMin") or (node.op == "TopKV2" and tensor.port == 1):
        return _old_numbers(_consumed_axes(plan, tensor))
    if node.op in _MOVING:
        return known.get(node.input(0), set())
    if node.op in kinds.ADDITIONS and tensor.dtype and tensor.dtype.is_integer:
        return {length for operand in node.inputs for length in known[operand]}
    return set()


def _counts_summed(plan: Plan, tensor: Tensor, known: dict[Tensor, set[int]]) -> set[int]:
    """Returns the old numbers of terms in a sum over changing axes, with or without the others."""
    node = tensor.node
    if node.op in _MOVING:
        return known.get(node.input(0), set())
    if node.op not in _SUMS:
        return set()
    summed = _consumed_axes(plan, tensor)
    earlier = known[node.input(0)] if node.op == "Sum" else set()
    if not summed and not earlier:
        return set()
    own = [symbols.old_value(sizes.product(summed))]
    if node.op == "Sum":
        own.append(_old_terms(plan, node))
    return {count * other for count in own if isinstance(count, int) for other in earlier or {1}}


def _old_terms(plan: Plan, total: Node) -> Size:
    """Returns how many terms a Sum adds up in the source."""
    operand, axes = (plan.facts[tensor] for tensor in total.inputs)
    if not operand.shape or not axes.is_known:
        return None
    old = symbols.converted(operand, symbols.old_value).sizes
    return sizes.product([old[axis] for axis in axes.integers])


def _consumed_axes(plan: Plan, result: Tensor) -> Sizes:
    """Returns the changing sizes of a node's first input that its result does not have."""
    remaining = list(plan.facts[result].shape or ())
    consumed = []
    for size in plan.facts[result.node.input(0)].shape or ():
        if size in remaining:
            remaining.remove(size)
        elif symbols.changes(size):
            consumed.append(size)
    return tuple(consumed)


def _old_numbers(axes: Collection[Size]) -> set[int]:
    """Returns the old sizes of those axes that change, and of the axes that were merged in them."""
    parts = [part for size in axes for part in (size, *symbols.unmerged(size))]
    olds = [symbols.old_value(part) for part in parts if symbols.changes(part)]
    return {old for old in olds if isinstance(old, int)}


def _require_no_mean(walk: Walk, node: Node, counts: set[int]) -> None:
    if node.op not in _SCALINGS:
        return
    for count in sorted(counts - {1}):
        in_a_mean = 1 / count if node.op == "Mul" else count
        _require_none_of(walk, node, [in_a_mean], f"it computes the mean of the {count} terms")


def _require_no_length(walk: Walk, node: Node, lengths: set[int]) -> None:
    for length in sorted(lengths):
        numbers = [length, 1 / length] if node.op == "Mul" else [length, length - 1]
        telling = [number for number in numbers if number not in (0, 1)]
        _require_none_of(walk, node, telling, f"it follows from the old size of {length}")


def _require_none_of(walk: Walk, node: Node, numbers: list[float], doubt: str) -> None:
    """Refuses a node that has one of some numbers in a constant which is not rewritten."""
    for index, operand in enumerate(node.inputs):
        if Edge(node, index) in walk.plan.elements:
            continue
        for value in _numbers_in(walk.plan, operand):
            if any(math.isclose(abs(value), number, rel_tol=_ROUNDING) for number in numbers):
                raise Step(walk, node, []).ambiguity(index, doubt)


def _numbers_in(plan: Plan, tensor: Tensor) -> list[float]:
    """Returns the value of a constant scalar, or the values of a short constant of integers."""
    value = constants.value_of(tensor)
    if value is not None and value.size == 1:
        return [value.item()]
    values = plan.facts[tensor].values or ()
    is_scalar = len(values) == 1
    return [one for one in values if isinstance(one, int) or (is_scalar and isinstance(one, float))]
