"""Lowers the ops for which a runtime has kernels of floats, but not of every integer dtype."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import as_float, as_int, cast, clamp

_LARGEST_FLOAT_IN_INT64 = float(2**63 - 2**39)
_CORRECTIONS = 2
"""A quotient in float32 has 22 right bits, so an estimate and two corrections give all 64."""


def _is_signed(dtype: DType) -> bool:
    return dtype.startswith("int")


@rule(op.Abs("x", T=_is_signed))
def magnitude(x: Any) -> Any:
    """Rewrites Abs as a Maximum."""
    return op.Maximum(x, -x)


@rule(op.Sign("x", T=_is_signed))
def sign(x: Any) -> Any:
    """Rewrites Sign as a clamp."""
    return clamp(x, -1, 1)


@rule(op.Invert("x", T=_is_signed))
def complement(x: Any) -> Any:
    """Rewrites Invert as a subtraction, which flips every bit in two's complement."""
    return -1 - x


@rule(op.Relu6("x"))
def relu6_by_clamping(x: Any) -> Any:
    """Rewrites Relu6 as a clamp."""
    return clamp(x, 0, 6)


@rule(op("ArgMax", "ArgMin")("x", "axis", T="int64"))
def index_of_extreme(root: Node, x: Any, axis: Any) -> Any:
    """Rewrites ArgMax or ArgMin as a search for the first index of the maximum or minimum."""
    reduce = op.Max if root.op == "ArgMax" else op.Min
    is_extreme = op.Equal(x, reduce(x, axis, keep_dims=True))
    return op.ArgMax(as_int(is_extreme), axis, output_type=root.attrs["output_type"])


@rule(op.Div("x", "y", T=_is_signed))
def truncating_division(x: Any, y: Any) -> Any:
    """Replaces a Div of integers by TruncateDiv, which is the same."""
    return op.TruncateDiv(x, y)


@rule(op.FloorDiv("x", "y", T="int64"))
def long_division(x: Any, y: Any) -> Any:
    """Rewrites FloorDiv exactly, as an estimate in float32 that products of integers correct."""
    divisor = as_float(y)
    estimate = clamp(as_float(x) / divisor, -_LARGEST_FLOAT_IN_INT64, _LARGEST_FLOAT_IN_INT64)
    quotient = cast(estimate, "int64")
    remainder = as_float(op.FloorMod(x, y))
    for _ in range(_CORRECTIONS):
        excess = as_float(x - quotient * y) - remainder
        quotient += cast(op.Round(excess / divisor), "int64")
    return quotient
