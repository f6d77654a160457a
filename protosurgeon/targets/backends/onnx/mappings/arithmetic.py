"""Maps elementwise arithmetic and activations."""

from __future__ import annotations

from functools import reduce

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.targets.backends.onnx import static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps

_SAME_NAME = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "Exp", "Log", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"),
    *("Asinh", "Acosh", "Atanh", "Sigmoid", "Elu", "Selu", "Softplus", "Softsign"),
    *("Sub", "Div", "BitwiseOr", "BitwiseXor"),
)
_COUNTERPARTS = {
    **{op: op for op in _SAME_NAME},
    "Rint": "Round",
    "Inv": "Reciprocal",
    "RealDiv": "Div",
}
_RELU6_LIMIT = 6


@maps(*_COUNTERPARTS)
def counterpart(onnx: Builder, node: Node, *inputs: Value) -> Value:
    return onnx.op(_COUNTERPARTS[node.op], *inputs)


@maps("Add", "AddV2", "Mul")
def commutative(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    # A constant comes last, where `fusion` looks for a bias.
    operands = (x, y) if x.constant is None else (y, x)
    return onnx.op(node.op.removesuffix("V2"), *operands)


@maps("AddN")
def add_n(onnx: Builder, node: Node, *terms: Value) -> Value:
    return reduce(lambda total, term: onnx.op("Add", total, term), terms)


@maps("BiasAdd", "BiasAddV1")
def bias_add(onnx: Builder, node: Node, x: Value, bias: Value) -> Value:
    if node.attrs.get("data_format") == "NCHW":
        bias = onnx.unsqueeze(bias, list(range(1, static.rank(x) - 1)))
    return onnx.op("Add", x, bias)


@maps("Cast")
def cast(onnx: Builder, node: Node, x: Value) -> Value:
    dtype = node.attrs["DstT"]
    if node.attrs["Truncate"] and x.dtype.is_float and dtype.is_float:
        raise UnmappableError("truncates where ONNX rounds")
    return onnx.cast(x, dtype)


@maps("Square")
def square(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.op("Mul", x, x)


@maps("SquaredDifference")
def squared_difference(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    return square(onnx, node, onnx.op("Sub", x, y))


@maps("Rsqrt")
def rsqrt(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.op("Reciprocal", onnx.op("Sqrt", x))


@maps("Pow")
def power(onnx: Builder, node: Node, x: Value, exponent: Value) -> Value:
    is_one_number = exponent.constant is not None and exponent.rank == 0
    if x.dtype.is_float or not is_one_number or static.integer(exponent, "exponent") < 1:
        return onnx.op("Pow", x, exponent)
    # onnxruntime raises integers as doubles, which drops the low bits of a large result.
    result = x
    for bit in f"{static.integer(exponent, 'exponent'):b}"[1:]:
        result = onnx.op("Mul", result, result)
        if bit == "1":
            result = onnx.op("Mul", result, x)
    return result


@maps("BitwiseAnd")
def bitwise_and(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    bits = node.input(0).node
    if bits.op == "Bitcast" and not bits.is_fed:
        # ONNX has no Bitcast, and a lowering can replace the two only together.
        raise UnmappableError("reads the bits of another dtype")
    return onnx.op("BitwiseAnd", x, y)


@maps("Invert")
def invert(onnx: Builder, node: Node, x: Value) -> Value:
    all_ones = np.invert(np.zeros((), x.dtype.numpy))
    return onnx.op("Sub", onnx.constant(all_ones, x.dtype), x)


@maps("TruncateDiv")
def truncate_div(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    quotient = onnx.op("Div", x, y)
    return quotient if x.dtype.is_integer else _truncated(onnx, quotient)


def _truncated(onnx: Builder, x: Value) -> Value:
    return onnx.op("Where", onnx.op("Less", x, 0), onnx.op("Ceil", x), onnx.op("Floor", x))


@maps("Mod", "TruncateMod")
def truncate_mod(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    if onnx.dialect.has("Mod"):
        return onnx.op("Mod", x, y, fmod=1)
    return onnx.op("Sub", x, onnx.op("Mul", truncate_div(onnx, node, x, y), y))


@maps("FloorDiv")
def floor_div(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    quotient = onnx.op("Div", x, y)
    if x.dtype.is_float:
        return onnx.op("Floor", quotient)
    remainder = onnx.op("Sub", x, onnx.op("Mul", quotient, y))
    return onnx.op("Sub", quotient, onnx.cast(_differ_in_sign(onnx, remainder, y), x.dtype))


@maps("FloorMod")
def floor_mod(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    if x.dtype.is_integer and onnx.dialect.has("Mod"):
        return onnx.op("Mod", x, y)
    remainder = truncate_mod(onnx, node, x, y)
    shifted = onnx.op("Add", remainder, y)
    return onnx.op("Where", _differ_in_sign(onnx, remainder, y), shifted, remainder)


def _differ_in_sign(onnx: Builder, x: Value, y: Value) -> Value:
    """Returns where one is negative and the other positive."""
    only_x_is_negative = onnx.op("And", onnx.op("Less", x, 0), onnx.op("Greater", y, 0))
    only_y_is_negative = onnx.op("And", onnx.op("Greater", x, 0), onnx.op("Less", y, 0))
    return onnx.op("Or", only_x_is_negative, only_y_is_negative)


@maps("Maximum", "Minimum")
def extreme(onnx: Builder, node: Node, x: Value, y: Value) -> Value:
    return _extreme(onnx, "Max" if node.op == "Maximum" else "Min", x, y)


def _extreme(onnx: Builder, op: str, x: Value, y: Value | float) -> Value:
    if x.dtype != "int64" or onnx.dialect.has(op, x.dtype):
        return onnx.op(op, x, y)
    # The older Max and Min take only floats, and none of those holds every int64.
    return onnx.op("Where", onnx.op("Greater" if op == "Max" else "Less", x, y), x, y)


@maps("ClipByValue")
def clip(onnx: Builder, node: Node, x: Value, low: Value, high: Value) -> Value:
    return _extreme(onnx, "Max", _extreme(onnx, "Min", x, high), low)


@maps("Relu")
def relu(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.op("Relu", x) if x.dtype.is_float else _extreme(onnx, "Max", x, 0)


@maps("Relu6")
def relu6(onnx: Builder, node: Node, x: Value) -> Value:
    if onnx.dialect.has("Clip", x.dtype):
        return onnx.op("Clip", x, min=0, max=_RELU6_LIMIT)
    return _extreme(onnx, "Min", relu(onnx, node, x), _RELU6_LIMIT)


@maps("LeakyRelu")
def leaky_relu(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.op("LeakyRelu", x, alpha=node.attrs["alpha"])
