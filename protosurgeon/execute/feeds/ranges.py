"""The ranges of values that models meet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Draw: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], Any]
"""Takes a source of randomness and a shape, and returns numbers."""

_THRESHOLDS_WITH_A_RANGE = 4
_NEAR = 0.01
"""How far from a threshold a float is put, as a share of the threshold."""


class Range(NamedTuple):
    """A way to draw values. An input of a kind that it leaves open gets its usual values."""

    name: str
    floats: Draw | None = None
    integers: Draw | None = None
    is_exact: bool = False
    """Whether the values are aimed at ties, so that rounding them would change the question."""
    is_large: bool = False
    """Whether the values are too large to serve as sizes."""
    share_true: float | None = None
    """How much of a boolean input is true."""


def normal(center: float, spread: float) -> Draw:
    return lambda random, shape: random.normal(center, spread, shape)


def _uniform(low: float, high: float) -> Draw:
    return lambda random, shape: random.uniform(low, high, shape)


def _integers(low: int, high: int) -> Draw:
    return lambda random, shape: random.integers(low, high, shape, endpoint=True)


def _halves(random: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return random.integers(-6, 6, shape, endpoint=True) / 2


def _permutation(random: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return random.random(shape).argsort() if shape else 0


def _positive(random: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return random.lognormal(0, 1, shape)


USUAL = Range("usual")
UNIT = Range("0 to 1", _uniform(0, 1))
PIXELS = Range("0 to 255", _uniform(0, 255), is_large=True)
WIDE = Range("wide", normal(0, 20), is_large=True)
POSITIVE = Range("positive", _positive)
TIES = Range("ties", _halves, is_exact=True)
ZEROS = Range("zeros", _integers(0, 0), _integers(0, 0), is_exact=True, share_true=0)
SIGNED_INTEGERS = Range("negative integers", integers=_integers(-9, 9))
SMALL_INTEGERS = Range("integers from 0", integers=_integers(0, 1))
ONES = Range("ones", _integers(1, 1), _integers(1, 1), is_exact=True)
HUGE_INTEGERS = Range("huge integers", integers=_integers(2**24, 2**24 + 9), is_large=True)
"""A float32 cannot tell these apart."""
PERMUTATION = Range("a permutation", integers=_permutation)

FURTHER = (
    SIGNED_INTEGERS,
    SMALL_INTEGERS,
    Range("integers to 9", integers=_integers(0, 9)),
    WIDE,
    POSITIVE,
    TIES,
    Range("tiny", normal(0, 1e-3)),
    ZEROS,
    Range("integers to 255", integers=_integers(0, 255), is_large=True),
    Range("large integers", integers=_integers(-100_000, 100_000), is_large=True),
    HUGE_INTEGERS,
    Range("all true", share_true=1),
    Range("mostly true", share_true=0.95),
    Range("mostly false", share_true=0.05),
)
"""The ranges to try after the usual one, `UNIT` and `PIXELS`, the most telling first."""


def around(thresholds: Sequence[float]) -> list[Range]:
    """Returns ranges that put values on the thresholds, and on both sides of them."""
    if not thresholds:
        return []
    exact = np.array(thresholds)
    step = _NEAR * np.where(exact == 0, 1, np.abs(exact))
    floats = np.concatenate([exact, exact - step, exact + step, exact * 2, exact / 2])
    integers = np.concatenate([np.rint(exact) + offset for offset in (-1, 0, 1)])
    largest = max(1.0, float(np.abs(exact).max()))
    return [
        Range("at thresholds", floats=_one_of(floats), is_exact=True, is_large=True),
        Range("at integer thresholds", integers=_one_of(integers), is_large=True),
        *(_below(value) for value in thresholds[:_THRESHOLDS_WITH_A_RANGE]),
        Range("beyond thresholds", floats=normal(0, 2 * largest), is_large=True),
    ]


def _below(threshold: float) -> Range:
    """Returns a range that ends at a threshold, so that no larger value crowds the others out."""
    floats = _uniform(threshold - max(1, abs(threshold)), threshold)
    return Range(f"below {threshold:.3g}", floats, is_large=True)


def _one_of(values: Any) -> Draw:
    """Returns a draw that uses every value before it repeats one."""
    return lambda random, shape: np.resize(random.permutation(values), shape)
