"""Computes with sizes and positions: at once where they are known, and otherwise in the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

from protosurgeon.graph.tensor import Tensor
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError

Length: TypeAlias = int | Value
"""A Value here is a vector of one int64."""

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,  # Nothing divides a negative length.
}


def of_axis(onnx: Builder, x: Value, axis: int) -> Length:
    """Returns the size of an axis."""
    size = x.size(axis)
    if size is not None:
        return size
    return _element(onnx, onnx.op("Shape", x), onnx.axis(axis, x.rank))


def elements(onnx: Builder, tensor: Tensor, value: Value, count: int | None = None) -> list[Length]:
    """Returns the elements of a small tensor of integers, flat. `value` is its translation."""
    if value.constant is not None:
        return cast("list[Length]", value.constant.ravel().tolist())
    known = tensor.node.graph.analyses.shapes.integers_in(tensor)
    if known is None:
        count = value.size(0) if count is None else count
        if count is None:
            raise UnmappableError("has an input of unknown rank")
        known = (None,) * count
    flat = onnx.cast(value if value.rank == 1 else onnx.reshape(value, [-1]), "int64")
    return [_element(onnx, flat, at) if one is None else one for at, one in enumerate(known)]


def _element(onnx: Builder, vector: Value, index: int) -> Value:
    element = vector if vector.shape == (1,) else onnx.op("Gather", vector, [index], axis=0)
    element.shape = (1,)
    return element


def compute(onnx: Builder, op: str, a: Length, b: Length) -> Length:
    """Returns the result of Add, Sub, Mul or Div on two lengths."""
    if isinstance(a, int) and isinstance(b, int):
        return _ARITHMETIC[op](a, b)
    neutral = 0 if op in ("Add", "Sub") else 1
    return a if b == neutral else onnx.op(op, a, b)


def if_negative(onnx: Builder, length: Length, then: Length, otherwise: Length) -> Length:
    """Returns one of two lengths, by the sign of a third."""
    if isinstance(length, int):
        return then if length < 0 else otherwise
    return onnx.op("Where", onnx.op("Less", length, 0), vector(onnx, [then]), otherwise)


def vector(onnx: Builder, lengths: Sequence[Length]) -> Value:
    """Returns the lengths as one vector of int64, which is a constant if they are all known."""
    if all(isinstance(length, int) for length in lengths):
        return onnx.constant(lengths)
    parts = [onnx.constant([one]) if isinstance(one, int) else one for one in lengths]
    return parts[0] if len(parts) == 1 else onnx.op("Concat", *parts, axis=0)
