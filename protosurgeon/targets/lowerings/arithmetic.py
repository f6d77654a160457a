"""Lowers additions, divisions, rounding and reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule


@rule(op.AddV2("x", "y"))
def older_add(x: Tensor, y: Tensor) -> Any:
    """Replaces AddV2 by Add."""
    return op.Add(x, y)


@rule(op.Add("x", "y", T=lambda dtype: dtype.is_float))
def newer_add(x: Tensor, y: Tensor) -> Any:
    """Replaces an Add of floats by AddV2."""
    return op.AddV2(x, y)


@rule(op.BiasAdd("x", "bias", data_format="NHWC"))
def bias_add_as_add(x: Tensor, bias: Tensor) -> Any:
    """Replaces a channels-last BiasAdd by AddV2, which broadcasts the bias in the same way."""
    return op.AddV2(x, bias)


@rule(op.Square("x", T=lambda dtype: dtype.is_float))
def square_of_magnitude(x: Tensor) -> Any:
    """Puts an Abs before a Square, so that a converter's pattern over x no longer matches."""
    if x.node.op == "Abs":
        return None
    return op.Square(op.Abs(x))


def has_signed_integers(node: Node) -> bool:
    """Returns whether a node computes in a signed integer dtype."""
    return bool(node.attrs["T"].startswith("int"))


@rule(op("FloorDiv", "FloorMod")("x", "y", where=has_signed_integers))
def floor_from_truncation(root: Node, x: Any, y: Any) -> Any:
    """Rewrites an integer FloorDiv or FloorMod using a division that rounds toward zero."""
    quotient = op.Div(x, y)
    remainder = x - quotient * y
    signs_differ = op.LogicalOr(
        op.LogicalAnd(op.Less(remainder, 0), op.Greater(y, 0)),
        op.LogicalAnd(op.Less(y, 0), op.Greater(remainder, 0)),
    )
    excess = op.Cast(signs_differ, DstT=x.dtype)
    if root.op == "FloorDiv":
        return quotient - excess
    return remainder + excess * y


@rule(op("Round", "Rint")("x"))
def round_to_even(x: Any) -> Any:
    """Rewrites rounding with Floor. A tie goes to the even neighbor, as in TensorFlow."""
    if not x.dtype.is_float:
        return x
    floor = op.Floor(x)
    fraction = x - floor
    is_odd = op.Greater(floor, op.Floor(floor * 0.5) * 2)
    odd_goes_up = op.LogicalAnd(op.GreaterEqual(fraction, 0.5), is_odd)
    goes_up = op.LogicalOr(op.Greater(fraction, 0.5), odd_goes_up)
    return floor + op.Cast(goes_up, DstT=x.dtype)


@rule(op.Cumsum("x", const("along"), T="int32"))
def cumsum_by_masking(root: Node, x: Tensor, along: Array) -> Any:
    """Rewrites an integer Cumsum, as in Keras's causal masks, as a sum under a triangular mask.

    Floats are left alone, since the mask would turn an infinity into NaN.
    """
    if not x.shape:
        return None
    axis = int(along) % len(x.shape)
    length = x.shape[axis]
    if not length:
        return None
    diagonal = 1 if root.attrs["exclusive"] else 0
    mask = np.triu(np.ones((length, length), np.int32), diagonal)
    if root.attrs["reverse"]:
        mask = mask.T
    later_axes = [1] * (len(x.shape) - axis - 1)
    terms = op.ExpandDims(x, axis + 1) * mask.reshape(length, length, *later_axes)
    return op.Sum(terms, axis)
