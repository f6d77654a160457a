"""Activations, and broadcasting."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule

REDUCTIONS = {"All", "Any", "Max", "Mean", "Min", "Prod", "Sum"}
INDEXED_OPS = {
    "Pad",
    "MirrorPad",
    "Tile",
    "Transpose",
    "ExpandDims",
    "Reshape",
    "ConcatV2",
    "ReverseV2",
    "Cumsum",
}
INDEXED_OPS |= REDUCTIONS | {"ArgMax", "ArgMin"}
"""Their last input holds axes or sizes."""


@rule(op.AddV2("x", "y"))
def older_add(x: Tensor, y: Tensor) -> Any:
    return op.Add(x, y)


@rule(op.Add("x", "y", T=lambda dtype: dtype.is_float))
def newer_add(x: Tensor, y: Tensor) -> Any:
    return op.AddV2(x, y)


@rule(op.BiasAdd("x", "y", data_format="NHWC"))
def bias_add_as_add(x: Tensor, y: Tensor) -> Any:
    return op.AddV2(x, y)


def has_int64_indices(node: Node) -> bool:
    return node.inputs[-1].dtype == "int64"


def is_signed_integer_op(node: Node) -> bool:
    return bool(node.attrs["T"].startswith("int"))


@rule(op.Square("x"))
def square_of_magnitude(x: Tensor) -> Any:
    """A converter no longer takes it for the start of a pattern over `x`."""
    return op.Square(op.Abs(x)) if x.dtype and x.dtype.is_float and x.node.op != "Abs" else None


@rule(op(*INDEXED_OPS)(..., where=lambda node: node.inputs[-1].dtype == "int64"))
def narrow_indices(root: Node) -> Any:
    *operands, indices = root.inputs
    typing = root.facts.proto.input_arg[-1].type_attr if root.facts else ""
    return op(root.op)(
        *operands, op.Cast(indices, DstT="int32"), **root.attrs.of_op(**{typing: "int32"})
    )


def drops_many_axes(reduction: Node) -> bool:
    return not reduction.attrs["keep_dims"] and (shapes.size(reduction.inputs[1].shape) or 0) > 2


@rule(op(*REDUCTIONS)("x", const("axes"), where=drops_many_axes))
def squeeze_after_reduction(root: Node, x: Tensor, axes: Any) -> Any:
    return op.Squeeze(op(root.op)(x, axes, keep_dims=True), squeeze_dims=axes.tolist())


@rule(op.LeakyRelu("x"))
def leaky_relu(root: Node, x: Tensor) -> Any:
    alpha = root.attrs["alpha"]
    return (op.Maximum if alpha <= 1 else op.Minimum)(x, op.Mul(x, alpha))


@rule(op.Erfc("x"))
def erfc(x: Tensor) -> Any:
    return 1 - op.Erf(x)


@rule(op.Erf("x"))
def erf(x: Tensor) -> Any:
    """Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""
    t = 1 / (op.Abs(x) * 0.3275911 + 1)
    coefficients = (-1.453152027, 1.421413741, -0.284496736, 0.254829592)
    series = reduce(
        lambda total, coefficient: (total + coefficient) * t, coefficients, t * 1.061405429
    )
    sign = op.Cast(op.Greater(x, 0), DstT=x.dtype) * 2 - 1
    return sign * (1 - series * op.Exp(-op.Mul(x, x)))


@rule(op.Softplus("x"))
def softplus(x: Tensor) -> Any:
    """Adding one rounds a tiny term away, so the logarithm is held between the first sums of its series."""
    term = op.Exp(-op.Abs(x))
    return op.Relu(x) + op.Minimum(op.Maximum(op.Log(term + 1), term - term * term * 0.5), term)


@rule(op.Softsign("x"))
def softsign(x: Tensor) -> Any:
    return op.RealDiv(x, op.Abs(x) + 1)


@rule(op("Softmax", "LogSoftmax")("x"))
def softmax_of_rows(root: Node, x: Tensor) -> Any:
    if len(x.shape or ()) == 2:
        return None
    shape = op.Shape(x)
    width = x.shape[-1] if x.shape else None
    rows = (
        np.array([-1, width], np.int32)
        if width
        else op.Pack(-1, op.Gather(shape, op.Size(shape) - 1))
    )
    return op.Reshape(op(root.op)(op.Reshape(x, rows)), shape)


@rule(op.BroadcastTo("x", "shape"))
def broadcast_by_adding(x: Tensor, shape: Tensor) -> Any:
    if x.dtype is None or x.dtype == "string":
        return None
    nothing = op.Fill(op.Cast(shape, DstT="int32"), np.zeros((), x.dtype.numpy))
    return (op.LogicalOr if x.dtype == "bool" else op.AddV2)(x, nothing)


@rule(op.SelectV2("condition", "x", "y"))
def older_select(condition: Tensor, x: Tensor, y: Tensor) -> Any:
    """Select broadcasts nothing, so each operand is stretched by adding zeros."""
    if shapes.size(x.shape) is not None and x.shape == y.shape and condition.shape in ((), x.shape):
        return op.Select(condition, x, y)
    if x.dtype == "bool":
        return op.LogicalOr(op.LogicalAnd(condition, x), op.LogicalAnd(op.LogicalNot(condition), y))
    if x.dtype == "string":
        return None
    flags = op.Cast(condition, DstT=x.dtype)
    zeros = op.ZerosLike(flags) + op.ZerosLike(x) + op.ZerosLike(y)
    return op.Select(op.Greater(flags + zeros, 0), zeros + x, zeros + y)


@rule(op.MatrixBandPart("x", "lower", "upper", Tindex="int32"))
def wide_band_indices(x: Tensor, lower: Tensor, upper: Tensor) -> Any:
    return op.MatrixBandPart(x, op.Cast(lower, DstT="int64"), op.Cast(upper, DstT="int64"))


@rule(op.Fill("shape", "value", index_type="int64"))
def narrow_fill_shape(shape: Tensor, value: Tensor) -> Any:
    return op.Fill(op.Cast(shape, DstT="int32"), value)


@rule(op("EnsureShape", "GuaranteeConst", "PlaceholderWithDefault")("x"))
def plain_identity(x: Tensor) -> Any:
    return x


@rule(op.ReverseV2("x", const("axes")))
def reverse_by_gathering(x: Any, axes: Any) -> Any:
    shape = op.Shape(x)
    for axis in axes.tolist():
        last = op.Gather(shape, axis if axis >= 0 else op.Size(shape) + axis) - 1
        x = op.GatherV2(x, op.Range(last, -1, -1), axis)
    return x


@rule(op.MatrixBandPart("x", const("lower"), const("upper")))
def band_as_mask(x: Tensor, lower: Any, upper: Any) -> Any:
    shape = op.Shape(x)
    rows, columns = (op.Range(0, op.Gather(shape, op.Size(shape) - back), 1) for back in (2, 1))
    below = op.Sub(op.ExpandDims(rows, 1), columns)
    limits = (2**31 - 1 if limit < 0 else int(limit) for limit in (lower, upper))
    inside = op.LogicalAnd(
        *(
            op.LessEqual(distance, limit)
            for distance, limit in zip((below, -below), limits, strict=True)
        )
    )
    return op.SelectV2(inside, x, op.ZerosLike(x))


@rule(op("FloorDiv", "FloorMod")("x", "y", T=lambda dtype: dtype.startswith("int")))
def floor_from_truncation(root: Node, x: Any, y: Any) -> Any:
    quotient = op.Div(x, y)
    rest = x - quotient * y
    is_above = op.LogicalOr(
        *(op.LogicalAnd(op.Less(a, 0), op.Greater(b, 0)) for a, b in ((rest, y), (y, rest)))
    )
    excess = op.Cast(is_above, DstT=x.dtype)
    return quotient - excess if root.op == "FloorDiv" else rest + excess * y


@rule(op("Round", "Rint")("x"))
def round_to_even(x: Any) -> Any:
    if not x.dtype.is_float:
        return x
    below = op.Floor(x)
    fraction, is_odd = x - below, op.Greater(below, op.Floor(below * 0.5) * 2)
    goes_up = op.LogicalOr(
        op.Greater(fraction, 0.5), op.LogicalAnd(op.GreaterEqual(fraction, 0.5), is_odd)
    )
    return below + op.Cast(goes_up, DstT=x.dtype)


@rule(op.OneHot("ids", "depth", "on", "off"))
def one_hot_by_comparing(root: Node, ids: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Any:
    """ONNX counts a negative id from the end, where TensorFlow gives no class."""
    axis, classes = root.attrs["axis"], op.Range(0, depth, 1)
    if axis >= 0:
        if ids.shape is None:
            return None
        classes = op.Reshape(classes, np.array([-1] + [1] * (len(ids.shape) - axis), np.int32))
    return op.SelectV2(op.Equal(op.ExpandDims(op.Cast(ids, DstT="int32"), axis), classes), on, off)
