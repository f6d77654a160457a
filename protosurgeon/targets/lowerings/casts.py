"""Lowers casts, and the ops whose operands have a dtype that a runtime mishandles."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

INDEXED_OPS = kinds.REDUCTIONS | {
    "ArgMax",
    "ArgMin",
    "ConcatV2",
    "Cumsum",
    "ExpandDims",
    "MirrorPad",
    "Pad",
    "Reshape",
    "ReverseV2",
    "Tile",
    "Transpose",
}
"""Names the ops whose last input holds axes or sizes."""


def has_int64_indices(node: Node) -> bool:
    """Returns whether a node with one of the INDEXED_OPS has int64 axes or sizes."""
    return node.inputs[-1].dtype == "int64"


@rule(op(*sorted(INDEXED_OPS))(..., where=has_int64_indices))
def narrow_indices(root: Node) -> Any:
    """Casts int64 axes or sizes to int32."""
    assert root.facts is not None
    index_dtype_attr = root.facts.proto.input_arg[-1].type_attr
    attrs = root.attrs.of_op(**{index_dtype_attr: "int32"})
    *operands, indices = root.inputs
    return op(root.op)(*operands, op.Cast(indices, DstT="int32"), **attrs)


@rule(op.MatrixBandPart("x", "lower", "upper", Tindex="int32"))
def wide_band_indices(x: Tensor, lower: Tensor, upper: Tensor) -> Any:
    """Casts the bounds of a MatrixBandPart to int64, as old TensorFlow versions require."""
    return op.MatrixBandPart(x, op.Cast(lower, DstT="int64"), op.Cast(upper, DstT="int64"))


@rule(op.Fill("shape", "value", index_type="int64"))
def narrow_fill_shape(shape: Tensor, value: Tensor) -> Any:
    """Casts the shape of a Fill to int32, the only dtype that old TensorFlow versions accept."""
    return op.Fill(op.Cast(shape, DstT="int32"), value)


def casts_to_bool(node: Node) -> bool:
    """Returns whether a Cast turns numbers into bools."""
    return bool(node.attrs["DstT"] == "bool" and node.attrs["SrcT"] != "bool")


@rule(op.Cast("x", where=casts_to_bool))
def bool_by_comparing(x: Tensor) -> Any:
    """Rewrites a cast to bool as |x| > 0, for runtimes that hold bools as numbers."""
    return op.Greater(op.Abs(op.Cast(x, DstT="float32")), 0)


def drops_fraction(node: Node) -> bool:
    """Returns whether a Cast turns floats that may have a fraction into integers."""
    is_rounded = node.inputs[0].node.op in ("Floor", "Ceil")
    return bool(node.attrs["SrcT"].is_float and node.attrs["DstT"].is_integer and not is_rounded)


@rule(op.Cast("x", where=drops_fraction))
def round_before_cast(root: Node, x: Tensor) -> Any:
    """Rounds toward zero before a cast to integers, for runtimes that hold those as floats."""
    # For a negative x the maximum is ceil(x), and otherwise it is x.
    truncated = op.Floor(op.Maximum(x, op.Minimum(op.Ceil(x), 0)))
    return op.Cast(truncated, DstT=root.attrs["DstT"])
