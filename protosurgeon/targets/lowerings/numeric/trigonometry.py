"""Lowers the circular and hyperbolic functions to Sin, Cos, Atan2, Exp and Log."""

from __future__ import annotations

import math
from typing import Any

from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import is_real, where

_HUGE = 1e9
"""Above this magnitude, adding 1 to a square changes nothing, and the square may overflow."""


@rule(op.Tan("x", T=is_real))
def tangent(x: Any) -> Any:
    """Rewrites Tan as a quotient."""
    return op.Sin(x) / op.Cos(x)


@rule(op.Atan("x", T=is_real))
def arctangent(x: Any) -> Any:
    """Rewrites Atan as an Atan2 whose operands have one shape."""
    return op.Atan2(x, op.OnesLike(x))


@rule(op.Asin("x", T=is_real))
def arcsine(x: Any) -> Any:
    """Rewrites Asin as the angle of a point on the unit circle."""
    return op.Atan2(x, _other_coordinate(x))


@rule(op.Acos("x", T=is_real))
def arccosine(x: Any) -> Any:
    """Rewrites Acos as the angle of a point on the unit circle."""
    return op.Atan2(_other_coordinate(x), x)


def _other_coordinate(x: Any) -> Any:
    return op.Sqrt((1 - x) * (1 + x))


@rule(op.Cosh("x", T=is_real))
def hyperbolic_cosine(x: Any) -> Any:
    """Computes Cosh from exp(x / 2), which overflows only where Cosh does."""
    root = op.Exp(op.Abs(x) * 0.5)
    return root * 0.5 * root + op.Exp(-op.Abs(x)) * 0.5


@rule(op.Sinh("x", T=is_real))
def hyperbolic_sine(x: Any) -> Any:
    """Computes Sinh with Expm1, which is accurate near zero."""
    return op.Sign(x) * op.Cosh(x) * _hyperbolic_tangent(op.Abs(x))


def _hyperbolic_tangent(magnitude: Any) -> Any:
    decay = op.Expm1(magnitude * -2)
    return -decay / (decay + 2)


@rule(op.Asinh("x", T=is_real))
def inverse_hyperbolic_sine(x: Any) -> Any:
    """Computes Asinh with Log1p, which is accurate near zero."""
    magnitude = op.Abs(x)
    square = magnitude * magnitude
    usual = op.Log1p(magnitude + square / (op.Sqrt(square + 1) + 1))
    return op.Sign(x) * where(op.Greater(magnitude, _HUGE), _log_of_twice(magnitude), usual)


@rule(op.Acosh("x", T=is_real))
def inverse_hyperbolic_cosine(x: Any) -> Any:
    """Computes Acosh with Log1p, which is accurate near 1."""
    usual = op.Log1p(x - 1 + op.Sqrt(x - 1) * op.Sqrt(x + 1))
    return where(op.Greater(x, _HUGE), _log_of_twice(x), usual)


def _log_of_twice(x: Any) -> Any:
    return op.Log(x) + math.log(2)


@rule(op.Atanh("x", T=is_real))
def inverse_hyperbolic_tangent(x: Any) -> Any:
    """Computes Atanh with Log1p, which is accurate near zero."""
    return (op.Log1p(x) - op.Log1p(-x)) * 0.5
