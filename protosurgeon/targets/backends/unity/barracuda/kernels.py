"""Lists the pitfalls of Barracuda's kernels, which work on float32 tensors that are never empty."""

from __future__ import annotations

import numpy as np

from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey, always

_MAX_FLOAT64 = 2**31
"""Barracuda clamps a constant of float64 to the range of int32."""
_MAX_K = 100
"""Bounds the size of a file, in which each of the k elements takes some operations."""


def _has_inexact_constant(operation: Operation, survey: Survey) -> bool:
    doubles = [x.constant for x in operation.operands if x.dtype == "float64"]
    if any(array is not None and (np.abs(array) > _MAX_FLOAT64).any() for array in doubles):
        return True
    return both.has_integers_above(both.MAX_EXACT_INTEGER, operation)


def _round_the_quotient(onnx: Builder, division: Operation) -> list[Value]:
    quotient = onnx.op("Div", *(onnx.cast(operand, "float32") for operand in division.operands))
    # For a negative quotient the maximum is its ceiling, and otherwise it is the quotient.
    ceiling_or_zero = onnx.op("Min", onnx.op("Ceil", quotient), 0)
    rounded = onnx.op("Floor", onnx.op("Max", quotient, ceiling_or_zero))
    return [onnx.cast(rounded, division.outputs[0].dtype)]


def _is_empty(value: Value) -> bool:
    return value.shape is not None and 0 in value.shape


def _leave_out_empty_parts(onnx: Builder, concat: Operation) -> list[Value]:
    parts = [part for part in concat.operands if not _is_empty(part)]
    if not parts:
        raise UnmappableError("is empty")
    return parts if len(parts) == 1 else rewriting.copy(onnx, concat, parts)


def _pick_one_by_one(onnx: Builder, top_k: Operation) -> list[Value]:
    """Computes TopK with ArgMax. Barracuda cannot read opset 9's TopK, and its own skips ties."""
    x = top_k.input(0)
    (count,) = top_k.attrs["k"]
    size = x.size(-1)
    if size is None or not 0 < count <= _MAX_K:
        raise UnmappableError("has a dynamic size, or a large k")
    axis = top_k.attrs["axis"]
    positions = onnx.constant(np.arange(size))
    lowest = onnx.op("ReduceMin", x, axes=[axis], keepdims=1)
    is_taken = onnx.op("Less", x, x)
    values = []
    indices = []
    for _ in range(count):
        best = onnx.op("ReduceMax", onnx.op("Where", is_taken, lowest, x), axes=[axis], keepdims=1)
        is_passed_over = onnx.cast(onnx.op("Or", is_taken, onnx.op("Less", x, best)), "float32")
        index = onnx.op("ArgMin", is_passed_over, axis=axis, keepdims=1)
        is_taken = onnx.op("Or", is_taken, onnx.op("Equal", index, positions))
        values.append(best)
        indices.append(index)
    return [onnx.op("Concat", *parts, axis=axis) for parts in (values, indices)]


PITFALLS = (
    Pitfall("has a constant that would lose its value", None, _has_inexact_constant),
    Pitfall(
        "would not truncate an integer quotient",
        ["Div"],
        lambda division, _: division.outputs[0].dtype.is_integer,
        _round_the_quotient,
    ),
    Pitfall(
        "concatenates an empty tensor",
        ["Concat"],
        lambda concat, _: any(_is_empty(part) for part in concat.operands),
        _leave_out_empty_parts,
    ),
    Pitfall(
        "gives an empty tensor",
        None,
        lambda operation, _: any(_is_empty(value) for value in operation.outputs),
    ),
    Pitfall("has an output size that depends on the data", ["NonZero"], always),
    Pitfall(
        f"takes more than {_MAX_K} elements, or from an axis of dynamic size",
        ["TopK"],
        always,
        _pick_one_by_one,
    ),
    Pitfall(
        "would interpolate differently than TensorFlow does",
        ["Upsample"],
        lambda resize, _: resize.attrs["mode"] != "nearest",
    ),
)
