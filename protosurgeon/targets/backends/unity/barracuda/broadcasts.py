"""Lists the pitfalls of broadcasting, and of reading a size while the model runs.

Barracuda folds a Shape as if the batch were 1. So a tensor that needs a dynamic size gets it by
broadcasting against a tensor that has it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from protosurgeon.ops import shapes
from protosurgeon.targets.backends.onnx import rewriting, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.onnx.mappings.slicing import Cut, sliced
from protosurgeon.targets.backends.onnx.operators import OPERATORS, UnmappableError
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey, always

_ELEMENTWISE = [op for op, operator in OPERATORS.items() if operator.is_elementwise]


class _OpenAxis(NamedTuple):
    """Stands for a multiple of the size of a tensor's axis."""

    tensor: Value
    axis: int
    factor: int


_Size: TypeAlias = int | _OpenAxis


def _sizes_in(vector: Value) -> list[_Size]:
    length = 1 if vector.rank == 0 else _length(vector)
    return [_size_at(vector, index) for index in range(length)]


def _size_at(vector: Value, index: int) -> _Size:
    """Follows an element of a vector back to a constant or a Shape."""
    while vector.constant is None:
        if reader := vector.made_by("Shape"):
            tensor = reader.input(0)
            size = tensor.size(index)
            return _OpenAxis(tensor, index, factor=1) if size is None else size
        product = vector.made_by("Mul", "ReduceProd")
        if product and vector.rank == 0:
            return _product([size for x in product.operands for size in _sizes_in(x)])
        vector, index = _source_of_element(vector, index)
    return int(vector.constant.flat[index])


def _product(sizes: Sequence[_Size]) -> _Size:
    factor = math.prod(size for size in sizes if isinstance(size, int))
    open_axes = [size for size in sizes if isinstance(size, _OpenAxis)]
    if not open_axes:
        return factor
    if len(open_axes) > 1 or factor < 1:
        raise UnmappableError("computes a size")
    (only,) = open_axes
    return only._replace(factor=only.factor * factor)


def _source_of_element(vector: Value, index: int) -> tuple[Value, int]:
    """Returns the input of a vector's producer that an element comes from, and its index there."""
    if moved := vector.made_by("Cast", "Reshape", "Squeeze", "Unsqueeze"):
        return moved.input(0), index
    if concat := vector.made_by("Concat"):
        for part in concat.operands:
            length = _length(part)
            if index < length:
                return part, index
            index -= length
    if gather := vector.made_by("Gather"):
        whole = gather.input(0)
        return whole, static.integers(gather.input(1), "indices")[index] % _length(whole)
    if cut := vector.made_by("Slice"):
        whole = cut.input(0)
        positions = range(_length(whole))[cut.attrs["starts"][0] :]
        return whole, positions[index]
    raise UnmappableError("computes a size")


def _length(vector: Value) -> int:
    if vector.rank != 1:
        raise UnmappableError("reads a size from a table")
    return static.shape(vector, "shape")[0]


def _all_false(onnx: Builder, like: Value) -> Value:
    """Returns bools in the shape of a value, whatever that holds."""
    if like.constant is not None:
        return onnx.constant(np.zeros(like.constant.shape), "bool")
    return onnx.op("Less", like, like)


def _broadcast(onnx: Builder, x: Value, sizes: Sequence[_Size]) -> Value:
    """Broadcasts a value against some sizes, by adding zeros."""
    rank = max(static.rank(x), len(sizes))
    x = onnx.with_rank(x, rank)
    sizes = [1] * (rank - len(sizes)) + list(sizes)
    lacking = [
        size if isinstance(size, int) and size != x.size(axis) else 1
        for axis, size in enumerate(sizes)
    ]
    zeros = np.zeros(lacking, x.dtype.numpy)
    if x.constant is not None:
        x = onnx.constant(x.constant + zeros, x.dtype)
    elif zeros.size != 1:
        x = onnx.op("Add", x, onnx.constant(zeros, x.dtype))
    for axis, size in enumerate(sizes):
        if isinstance(size, _OpenAxis):
            x = onnx.op("Add", onnx.cast(_false_line(onnx, size, axis, rank), x.dtype), x)
    return x


def _false_line(onnx: Builder, size: _OpenAxis, axis: int, rank: int) -> Value:
    """Returns bools that have a dynamic size along one axis, and size 1 along the others."""
    others = [other for other in range(static.rank(size.tensor)) if other != size.axis]
    part = sliced(onnx, size.tensor, [Cut(other, end=1) for other in others])
    line = onnx.reshape(part, [-1 if other == axis else 1 for other in range(rank)])
    if size.factor > 1:
        line = onnx.op("Tile", line, [size.factor if other == axis else 1 for other in range(rank)])
    return _all_false(onnx, line)


def _has_computed_shape(operation: Operation, survey: Survey) -> bool:
    return operation.operands[-1].constant is None


def _fill_by_adding(onnx: Builder, fill: Operation) -> list[Value]:
    value = onnx.constant(fill.attrs["value"].item(), fill.outputs[0].dtype)
    return [_broadcast(onnx, value, _sizes_in(fill.input(0)))]


def _states_other_than_its_result(expand: Operation, survey: Survey) -> bool:
    x, target = expand.operands
    shape = expand.outputs[0].shape
    return target.constant is None or tuple(target.constant) != shape or x.rank != len(shape)


def _expand_by_adding(onnx: Builder, expand: Operation) -> list[Value]:
    return [_broadcast(onnx, expand.input(0), _sizes_in(expand.input(1)))]


def _tile_by_adding(onnx: Builder, tile: Operation) -> list[Value]:
    x = tile.input(0)
    counts = _sizes_in(tile.input(1))
    if any(isinstance(count, _OpenAxis) and x.size(axis) != 1 for axis, count in enumerate(counts)):
        raise UnmappableError("repeats more than one element a dynamic number of times")
    fixed_counts = [count if isinstance(count, int) else 1 for count in counts]
    open_counts = [1 if isinstance(count, int) else count for count in counts]
    result = _broadcast(onnx, x, open_counts)
    return [onnx.op("Tile", result, fixed_counts) if set(fixed_counts) != {1} else result]


def _has_input_of_lower_rank(operation: Operation, survey: Survey) -> bool:
    rank = operation.outputs[0].rank
    lower = [x for x in operation.operands if x.rank != rank]
    return any(x.constant is None or shapes.size(x.shape) != 1 for x in lower)


def _is_wider(value: Value, condition: Value) -> bool:
    if value.shape is None or condition.shape is None:
        return False
    pairs = zip(reversed(value.shape), reversed(condition.shape), strict=False)
    has_more_axes = len(value.shape) > len(condition.shape)
    return has_more_axes or any(size != 1 and own_size == 1 for size, own_size in pairs)


def _broadcasts_its_condition(where: Operation, survey: Survey) -> bool:
    condition, *choices = where.operands
    return any(_is_wider(choice, condition) for choice in choices)


def _widen_the_condition(onnx: Builder, where: Operation) -> list[Value]:
    condition, *choices = where.operands
    for choice in choices:
        if _is_wider(choice, condition):
            condition = onnx.op("Or", condition, _all_false(onnx, choice))
    return rewriting.copy(onnx, where, [condition, *choices])


PITFALLS = (
    Pitfall("reads a dynamic size", ["Shape"], always, needs_sizes=True),
    Pitfall("has a computed shape", ["Reshape"], _has_computed_shape, needs_sizes=True),
    Pitfall(
        "fills a computed shape",
        ["ConstantOfShape"],
        _has_computed_shape,
        _fill_by_adding,
        needs_sizes=True,
    ),
    Pitfall(
        "has computed multiples", ["Tile"], _has_computed_shape, _tile_by_adding, needs_sizes=True
    ),
    Pitfall(
        "expands to a higher rank or a dynamic size",
        ["Expand"],
        _states_other_than_its_result,
        _expand_by_adding,
        needs_sizes=True,
    ),
    Pitfall(
        "has an input of lower rank", _ELEMENTWISE, _has_input_of_lower_rank, both.equalize_ranks
    ),
    Pitfall("broadcasts its condition", ["Where"], _broadcasts_its_condition, _widen_the_condition),
    Pitfall(
        "splits an axis of dynamic size",
        ["Split"],
        lambda split, _: "split" not in split.attrs,
        needs_sizes=True,
    ),
)
