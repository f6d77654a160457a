"""Lowers the elementwise functions that take only a few simpler ops."""

from __future__ import annotations

import math
from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    cast,
    dtype_of,
    finite,
    is_real,
    polynomial,
    scalar,
    unstack,
    where,
)

_NEAR_ZERO = 0.25
"""Below this magnitude, adding or subtracting 1 would round too much away."""


def _series_length(x: Any) -> int:
    return 13 if dtype_of(x) == "float64" else 7


@rule(op.Log1p("x", T=is_real))
def log1p(x: Any) -> Any:
    """Rewrites Log1p as a Log, and near zero as the series of 2 * atanh(x / (x + 2))."""
    ratio = x / (x + 2)
    coefficients = [2 / (2 * n + 1) for n in range(_series_length(x))]
    series = ratio * polynomial(ratio * ratio, coefficients)
    return where(op.Less(op.Abs(x), _NEAR_ZERO), series, op.Log(x + 1))


@rule(op.Expm1("x", T=is_real))
def expm1(x: Any) -> Any:
    """Rewrites Expm1 as an Exp, and near zero as its Taylor series."""
    coefficients = [1 / math.factorial(n + 1) for n in range(_series_length(x))]
    return where(op.Less(op.Abs(x), _NEAR_ZERO), x * polynomial(x, coefficients), op.Exp(x) - 1)


@rule(op.DivNoNan("x", "y", T=is_real))
def divide_unless_zero(x: Any, y: Any) -> Any:
    """Rewrites DivNoNan as a division and a Select."""
    return where(op.Equal(y, 0), 0, x / y)


@rule(op.MulNoNan("x", "y", T=is_real))
def multiply_unless_zero(x: Any, y: Any) -> Any:
    """Rewrites MulNoNan as a product and a Select."""
    return where(op.Equal(y, 0), 0, x * y)


@rule(op("Xdivy", "Xlogy", "Xlog1py")("x", "y", T=is_real))
def zero_where_x_is(root: Node, x: Any, y: Any) -> Any:
    """Rewrites Xdivy, Xlogy and Xlog1py as their formula, and a Select for where x is zero."""
    formulas = {"Xdivy": x / y, "Xlogy": x * op.Log(y), "Xlog1py": x * op.Log1p(y)}
    return where(op.Equal(x, 0), 0, formulas[root.op])


@rule(op.ClipByValue("x", "low", "high", T=is_real))
def clip_by_comparing(x: Any, low: Any, high: Any) -> Any:
    """Rewrites ClipByValue as a Minimum and a Maximum."""
    return op.Maximum(op.Minimum(x, high), low)


@rule(op.Atan2("y", "x"))
def atan2(y: Any, x: Any) -> Any:
    """Rewrites Atan2 as an Atan in the first quadrant, which the signs then mirror."""
    height = op.Abs(y)
    width = op.Abs(x)
    # The quotient of two zeros, or of two infinities, would be NaN.
    slope = where(op.Equal(height, width), op.Sign(height), height / width)
    angle = op.Atan(slope)
    angle = where(_has_minus_sign(x), math.pi - angle, angle)
    return where(_has_minus_sign(y), -angle, angle)


def _has_minus_sign(x: Any) -> Any:
    """Returns whether x is negative, or is the zero whose reciprocal is."""
    return op.Less(x + 1 / x, 0)


@rule(op.ApproximateEqual("x", "y", T=lambda dtype: dtype.is_float))
def approximately_equal(root: Node, x: Any, y: Any) -> Any:
    """Rewrites ApproximateEqual as a comparison of the distance with the tolerance."""
    return op.Less(op.Abs(x - y), root.attrs["tolerance"])


@rule(op("Equal", "NotEqual")("x", "y", incompatible_shape_error=False))
def compare_fitting_shapes(root: Node, x: Any, y: Any) -> Any:
    """Sets incompatible_shape_error on Equal and NotEqual where the shapes surely broadcast."""
    known = root.graph.analyses.proven_shapes
    if () not in (known[x], known[y]) and not known.have_same_shape(x, y):
        return None
    return op(root.op)(x, y, incompatible_shape_error=True)


@rule(op("TruncateMod", "Mod")("x", "y"))
def truncated_remainder(x: Any, y: Any) -> Any:
    """Rewrites the remainder that has the sign of x as a FloorMod of the magnitudes."""
    magnitude = op.FloorMod(op.Abs(x), op.Abs(y))
    return where(op.Less(x, 0), -magnitude, magnitude)


@rule(op.TruncateDiv("x", "y", T=is_real))
def truncated_quotient(x: Any, y: Any) -> Any:
    """Rewrites TruncateDiv as a FloorDiv of the magnitudes."""
    magnitude = op.FloorDiv(op.Abs(x), op.Abs(y))
    return where(op.NotEqual(op.Less(x, 0), op.Less(y, 0)), -magnitude, magnitude)


@rule(op("IsNan", "IsInf", "IsFinite")("x"))
def classify_by_comparing(root: Node, x: Any) -> Any:
    """Rewrites the tests for NaN and infinity as comparisons."""
    if root.op == "IsNan":
        return op.NotEqual(x, x)
    compare = op.Greater if root.op == "IsInf" else op.LessEqual
    return compare(op.Abs(x), finite(scalar(math.inf, dtype_of(x))))


@rule(op("AccumulateNV2", "AddN")(..., T=is_real))
def add_in_pairs(root: Node) -> Any:
    """Rewrites a sum of several tensors as a balanced tree of additions."""
    terms: list[Any] = list(root.inputs)
    while len(terms) > 1:
        terms = [*terms[2:], op.AddV2(terms[0], terms[1])]
    return terms[0]


@rule(op.Cross("a", "b"))
def cross_product(a: Any, b: Any) -> Any:
    """Rewrites Cross as products and differences of its components."""
    a0, a1, a2 = unstack(a, 3, axis=-1)
    b0, b1, b2 = unstack(b, 3, axis=-1)
    return op.Pack(a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0, axis=-1)


@rule(op.LinSpace("start", "stop", "count"))
def evenly_spaced(start: Any, stop: Any, count: Any) -> Any:
    """Rewrites LinSpace as multiples of a step. The last value is exactly `stop`."""
    dtype = dtype_of(start)
    indices = op.Range(0, cast(count, "int32"), 1)
    last = op.Maximum(cast(count, "int32") - 1, 1)
    step = (stop - start) / cast(last, dtype)
    return where(op.Equal(indices, last), stop, start + step * cast(indices, dtype))
