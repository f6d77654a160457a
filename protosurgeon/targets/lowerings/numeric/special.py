"""Lowers the gamma function's relatives, by their asymptotic series.

Each series is taken some steps further out, where it is accurate, and a recurrence leads back.
"""

from __future__ import annotations

import math
from typing import Any

from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import cast, dtype_of, polynomial, where, wide_float

_STEPS = 8
_BERNOULLI_NUMBERS = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


@rule(op.Lgamma("given"))
def log_gamma(given: Any) -> Any:
    """Computes Lgamma with Stirling's series, and with the reflection formula below zero."""
    x = cast(given, wide_float(given))
    magnitude = op.Abs(x)
    far = magnitude + _STEPS
    coefficients = [number / (n * (n - 1)) for n, number in _BERNOULLI_NUMBERS.items()]
    series = polynomial(1 / (far * far), coefficients) / far
    result = (magnitude - 0.5) * op.Log(far) - far + math.log(2 * math.pi) / 2 + series
    for step in range(_STEPS):
        result -= op.Log((magnitude + step) / far)

    sine = op.Abs(op.Sin(_from_nearest_integer(x) * math.pi))
    reflected = math.log(math.pi) - op.Log(sine * magnitude) - result
    result = where(op.Less(x, 0), reflected, result)
    return cast(where(op.Equal(magnitude, math.inf), math.inf, result), dtype_of(given))


@rule(op.Digamma("given"))
def digamma(given: Any) -> Any:
    """Computes Digamma with its asymptotic series, and with the reflection formula below zero."""
    x = cast(given, wide_float(given))
    is_reflected = op.LessEqual(x, 0)
    positive = where(is_reflected, 1 - x, x)
    far = positive + _STEPS
    inverse_square = 1 / (far * far)
    coefficients = [number / n for n, number in _BERNOULLI_NUMBERS.items()]
    result = op.Log(far) - 0.5 / far - polynomial(inverse_square, coefficients) * inverse_square
    for step in range(_STEPS):
        result -= 1 / (positive + step)

    angle = _from_nearest_integer(x) * math.pi
    reflected = result - math.pi * op.Cos(angle) / op.Sin(angle)
    reflected = where(op.Equal(angle, 0), math.nan, reflected)
    reflected = where(op.Equal(x, 0), -1 / x, reflected)
    return cast(where(is_reflected, reflected, result), dtype_of(given))


@rule(op.Zeta("x", "q"))
def hurwitz_zeta(x: Any, q: Any) -> Any:
    """Rewrites Zeta as its first terms and the Euler-Maclaurin formula for the others."""
    far = q + (_STEPS + 1)
    power = op.Pow(far, -x)
    result = power * far / (x - 1) + power * 0.5
    for step in range(_STEPS + 1):
        result += op.Pow(q + step, -x)
    derivative = power * x / far
    for n, number in _BERNOULLI_NUMBERS.items():
        result += derivative * (number / math.factorial(n))
        derivative = derivative * ((x + (n - 1)) / far) * ((x + n) / far)

    is_pole = op.LogicalAnd(op.LessEqual(q, 0), op.Equal(q, op.Floor(q)))
    is_even = op.Equal(op.Floor(x * 0.5) * 2, x)
    result = where(op.LogicalAnd(is_pole, is_even), math.inf, result)
    result = where(op.LogicalAnd(is_pole, op.LogicalNot(is_even)), math.nan, result)
    return where(op.Equal(x, 1), math.inf, where(op.Less(x, 1), math.nan, result))


def _from_nearest_integer(x: Any) -> Any:
    return x - op.Floor(x + 0.5)
