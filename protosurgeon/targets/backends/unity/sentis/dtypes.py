"""Lists the pitfalls of Sentis's dtypes. It holds all integers as int32, and some ops take none."""

from __future__ import annotations

import numpy as np

from protosurgeon.targets.backends.onnx import lengths, rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey

_MAX_INTEGER = 2**31
_BITS_OF_AN_EXPONENT = 5
"""A larger exponent overflows an int32, unless the base is -1, 0 or 1."""
_READABLE_DTYPES = {
    **dict.fromkeys(("int16", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    "bfloat16": "float32",
}
"""Holds a wider dtype for each one of which Sentis cannot read a constant."""


def _works_on_integers(operation: Operation, survey: Survey) -> bool:
    return operation.outputs[0].dtype.is_integer


def _multiply_and_sum(onnx: Builder, product: Operation) -> list[Value]:
    """Rewrites a matrix product so that it is exact for integers, which floats would not be."""
    a, b = product.operands
    rows = onnx.unsqueeze(a, [-1])
    columns = onnx.unsqueeze(b, [-3])
    terms = onnx.op("Mul", rows, columns)
    return [onnx.op("ReduceSum", terms, axes=[onnx.axis(-2, terms.rank)], keepdims=0)]


def _square_and_multiply(onnx: Builder, power: Operation) -> list[Value]:
    base, exponent = power.operands
    largest_alike = onnx.op("Add", onnx.op("Mod", exponent, 2), 2**_BITS_OF_AN_EXPONENT - 2)
    exponent = onnx.op("Min", exponent, largest_alike)
    result = onnx.constant(1, base.dtype)
    for _ in range(_BITS_OF_AN_EXPONENT):
        is_odd = onnx.op("Equal", onnx.op("Mod", exponent, 2), 1)
        result = onnx.op("Where", is_odd, onnx.op("Mul", base, result), result)
        base = onnx.op("Mul", base, base)
        exponent = onnx.op("Div", exponent, 2)
    return [result]


def _sort_by_digits(onnx: Builder, top_k: Operation) -> list[Value]:
    """Sorts by the low bits and then by the high ones, each of which a float holds exactly.

    The second sort keeps the order of the first among its ties.
    """
    x = top_k.input(0)
    axis = top_k.attrs.get("axis", -1)

    def order_of(keys: Value, count: Value | list[int]) -> Value:
        return onnx.op_with_outputs("TopK", 2, onnx.cast(keys, "float64"), k=count, axis=axis)[1]

    def taken(values: Value, order: Value) -> Value:
        return onnx.op("GatherElements", values, order, axis=axis)

    low = onnx.op("Mod", x, both.MAX_EXACT_INTEGER)
    high = onnx.op("Div", onnx.op("Sub", x, low), both.MAX_EXACT_INTEGER)
    by_low = order_of(low, lengths.vector(onnx, [lengths.of_axis(onnx, x, axis)]))
    indices = taken(by_low, order_of(taken(high, by_low), top_k.attrs["k"]))
    return [taken(x, indices), indices]


def _is_unreadable(value: Value) -> bool:
    return value.constant is not None and value.dtype in _READABLE_DTYPES


def _widen_constants(onnx: Builder, operation: Operation) -> list[Value]:
    def readable(value: Value | None) -> Value | None:
        if value is None or not _is_unreadable(value):
            return value
        wide = onnx.cast(value, _READABLE_DTYPES[value.dtype])
        return onnx.add("Cast", [wide], [value.dtype], to=value.dtype)[0]

    return rewriting.copy(onnx, operation, [readable(value) for value in operation.inputs])


def _fill_in_a_wider_dtype(onnx: Builder, fill: Operation) -> list[Value]:
    dtype = fill.outputs[0].dtype
    wide = _READABLE_DTYPES[dtype]
    value = np.asarray(fill.attrs["value"], wide)
    (filled,) = onnx.add("ConstantOfShape", fill.inputs, [wide], value=value)
    return [onnx.cast(filled, dtype)]


PITFALLS = (
    Pitfall(
        "has a constant that int32 cannot hold",
        None,
        lambda operation, _: both.has_integers_above(_MAX_INTEGER, operation),
    ),
    Pitfall(
        "has a constant of a dtype that Sentis cannot read",
        None,
        lambda operation, _: any(_is_unreadable(value) for value in operation.operands),
        _widen_constants,
    ),
    Pitfall(
        "fills a tensor of a dtype that Sentis cannot read",
        ["ConstantOfShape"],
        lambda fill, _: fill.outputs[0].dtype in _READABLE_DTYPES,
        _fill_in_a_wider_dtype,
    ),
    Pitfall("multiplies matrices of integers", ["MatMul"], _works_on_integers, _multiply_and_sum),
    Pitfall("raises integers to a power", ["Pow"], _works_on_integers, _square_and_multiply),
    Pitfall("sorts integers", ["TopK"], _works_on_integers, _sort_by_digits),
    Pitfall("works on integers", ["ReduceMean", "Relu", "Resize", "Upsample"], _works_on_integers),
)
