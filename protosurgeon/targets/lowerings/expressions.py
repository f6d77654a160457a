"""Builds the small expressions that many lowerings share.

Sizes and indices are int32, which every runtime has. They are read from the graph, so a lowering
serves open sizes, and the optimizer folds those that are fixed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.patterns import op

_HALF_FLOATS = ("float16", "bfloat16")


def dtype_of(tensor: Tensor) -> DType:
    """Returns the dtype of an input or output of a registered op, which is always known."""
    assert tensor.dtype is not None
    return tensor.dtype.base


def is_real(dtype: DType) -> bool:
    """Returns whether a dtype is a float or an integer."""
    return dtype.is_float or dtype.is_integer


def wide_float(tensor: Tensor) -> str:
    """Returns the dtype in which to compute for a float tensor: its own, and at least float32."""
    dtype = dtype_of(tensor)
    return "float32" if dtype in _HALF_FLOATS else dtype


def scalar(value: Any, dtype: DType) -> Any:
    """Returns a number as a constant of this dtype."""
    return np.array(value, dtype.numpy)


def finite(infinity: Any) -> Any:
    """Returns the finite scalar that is nearest to an infinite one."""
    return np.nextafter(infinity, np.zeros_like(infinity))


def cast(x: Any, dtype: str) -> Any:
    """Returns x in another dtype."""
    return op.Cast(x, DstT=dtype)


def as_int(x: Any) -> Any:
    """Returns x as int32."""
    return cast(x, "int32")


def as_float(x: Any) -> Any:
    """Returns x as float32."""
    return cast(x, "float32")


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Chooses between two values for each element, with broadcasting."""
    return op.SelectV2(condition, if_true, if_false)


def clamp(x: Any, low: Any, high: Any) -> Any:
    """Returns x, limited to a range."""
    return op.Minimum(op.Maximum(x, low), high)


def is_between(x: Any, low: Any, high: Any) -> Any:
    """Returns whether each element lies in a range, which includes both ends."""
    return op.LogicalAnd(op.GreaterEqual(x, low), op.LessEqual(x, high))


def round_half_up(x: Any) -> Any:
    """Rounds to the nearest whole number, and a tie upward. Adding 0.5 first could round too."""
    floor = op.Floor(x)
    return where(op.GreaterEqual(x - floor, 0.5), floor + 1, floor)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Evaluates a polynomial whose coefficients begin with the constant."""
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = x * result + coefficient
    return result


def indices_below(count: Any) -> Any:
    """Returns the vector 0, 1, ..., count - 1."""
    return op.Range(0, count, 1)


def item(x: Any, index: int) -> Any:
    """Returns `x[index]`."""
    return op.StridedSlice(x, [index], [index + 1], [1], shrink_axis_mask=1)


def tail(x: Any, start: Any) -> Any:
    """Returns `x[start:]`."""
    return op.StridedSlice(x, op.Pack(start), [0], [1], end_mask=1)


def head(x: Any, end: Any) -> Any:
    """Returns `x[:end]`."""
    return op.StridedSlice(x, [0], op.Pack(end), [1], begin_mask=1)


def size(x: Any, axis: int) -> Any:
    """Returns the size of an axis, which may count from the end."""
    return item(op.Shape(x), axis)


def concat(*parts: Any, axis: int = 0) -> Any:
    """Joins tensors along an axis."""
    return op.ConcatV2(*parts, axis)


def take(x: Any, indices: Any, axis: int = 0) -> Any:
    """Gathers along an axis."""
    return op.GatherV2(x, indices, axis)


def flatten(x: Any) -> Any:
    """Returns the elements of x as a vector."""
    return op.Reshape(x, op.Pack(op.Size(x)))


def column(x: Any) -> Any:
    """Returns x with a last axis of size 1, along which it broadcasts."""
    return op.ExpandDims(x, -1)


def unstack(x: Any, count: int, axis: int = 0) -> list[Any]:
    """Returns the slices of x along an axis. LiteRT's Unpack would fail where x is empty."""
    return [take(x, index, axis) for index in range(count)]


def count_true(flags: Any, axis: int) -> Any:
    """Counts the true elements along an axis."""
    return op.Sum(as_int(flags), axis)


def true_indices(flags: Any) -> Any:
    """Returns the indices at which a vector is true."""
    return as_int(flatten(op.Where(flags)))


def largest(vector: Any, at_least: int) -> Any:
    """Returns the largest integer in a vector that may be empty."""
    return op.Max(concat(vector, [at_least]), 0)


def ascending_order(keys: Any) -> Any:
    """Returns the indices that sort a vector of signed numbers. Equal keys keep their order."""
    return op.TopKV2(op.Neg(keys), op.Size(keys))[1]


def append_row(x: Any, value: Any) -> Any:
    """Returns x with one more row, filled with a scalar, for indices that stand for no row."""
    return concat(x, op.Fill(concat([1], tail(op.Shape(x), 1)), value))


def as_rows(x: Any, indices: Any) -> Any:
    """Merges the leading axes of x, which have the shape of `indices`, into one."""
    row_shape = tail(op.Shape(x), op.Rank(indices))
    return op.Reshape(x, concat(op.Pack(op.Size(indices)), row_shape))


def along_rows(vector: Any, x: Any) -> Any:
    """Reshapes a vector so that it broadcasts along the first axis of x."""
    ones = op.Fill(op.Pack(op.Rank(x) - 1), 1)
    return op.Reshape(vector, concat(op.Shape(vector), ones))
