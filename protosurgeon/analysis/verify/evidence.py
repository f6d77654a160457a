"""Runs a pair through a series of trials, and records what each tensor shows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.analysis.verify.pairs import Pair, ResultError
from protosurgeon.errors import RunError
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes


class Tolerance(NamedTuple):
    absolute: float
    relative: float


_CLEARLY = Tolerance(1e-2, 1e-2)
_ROUNDING_STEPS = {"float16": 2**-10, "bfloat16": 2**-7}
"""These dtypes cannot come closer than that, unless they are equal."""


class Trial(NamedTuple):
    feeds: Mapping[str, Array]
    varied: str | None = None
    """The one input that differs from the first trial's."""
    is_repeat: bool = False


@dataclass
class Evidence:
    error: float | None = None
    difference: str | None = None
    """How the result differs from the reference, if it does."""
    other_type: str | None = None
    """How its dtype or rank differs. An output's never may, whereas an inner float may have another width."""
    has_values: bool = False
    """False where it was always empty, NaN or infinite."""
    repeats: bool = True
    """Whether the same feeds gave the same value again."""
    reacts_to: set[str] = field(default_factory=set)
    """The inputs that changed it by more than the tolerance."""
    follows: set[str] = field(default_factory=set)
    """Those that changed it so much that a slightly wrong weight would show."""


def gather(
    pair: Pair, tensors: Sequence[str], trials: Sequence[Trial], tolerance: Tolerance
) -> dict[str, Evidence]:
    evidence = {name: Evidence() for name in tensors}
    first: dict[str, Array] = {}
    pending = list(trials)
    while pending:
        with pair.started() as run:
            try:
                while pending:
                    trial = pending.pop(0)
                    for name, *values in zip(tensors, *run(tensors, trial.feeds), strict=True):
                        expected, actual = map(_as_array, values)
                        _record(
                            evidence[name],
                            trial,
                            first.setdefault(name, expected),
                            expected,
                            actual,
                            tolerance,
                        )
            except RunError as error:
                if trial.feeds is trials[0].feeds or isinstance(error, ResultError):
                    raise
                # A variation made the input invalid. Both sides start afresh, so that their state stays in step.
                pending = pending if trial.varied else []
    return evidence


def _record(
    found: Evidence,
    trial: Trial,
    first: Array,
    expected: Array,
    actual: Array,
    tolerance: Tolerance,
) -> None:
    if expected.dtype == actual.dtype and expected.size and np.array_equal(expected, actual):
        found.error = None if expected.dtype == object else found.error or 0.0
    else:
        _compare(found, expected, actual, _scaled(tolerance, expected))
    found.has_values = found.has_values or bool(_usable(expected).any())
    is_same = first is expected or np.array_equal(first, expected)
    is_changed = not is_same and _changed(first, expected, _scaled(tolerance, expected))
    if trial.is_repeat:
        found.repeats &= not is_changed
    elif trial.varied and is_changed:
        found.reacts_to.add(trial.varied)
        if not _is_exact(expected) and _changed(first, expected, _CLEARLY):
            found.follows.add(trial.varied)


def _scaled(tolerance: Tolerance, expected: Array) -> Tolerance:
    """Among values that are all tiny, a fixed absolute tolerance would let anything pass."""
    if tolerance.relative and (step := _ROUNDING_STEPS.get(expected.dtype.name)):
        tolerance = tolerance._replace(relative=max(tolerance.relative, 2 * step))
    peak = (
        0
        if _is_exact(expected)
        else np.max(np.abs(_wide(expected)), where=_usable(expected), initial=0)
    )
    return (
        tolerance._replace(absolute=tolerance.absolute * min(1, 100 * float(peak)))
        if peak
        else tolerance
    )


def _as_array(value: Any) -> Array:
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array[array.dtype.names[0]] if array.dtype.names else array


def _is_exact(array: Array) -> bool:
    return array.dtype.kind in "biuO"


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _usable(array: Array) -> Array:
    return np.ones(array.shape, bool) if _is_exact(array) else np.isfinite(array)


def _close(expected: Array, actual: Array, tolerance: Tolerance) -> Array:
    if _is_exact(expected):
        return np.asarray(expected == actual)
    return np.isclose(
        _wide(actual), _wide(expected), tolerance.relative, tolerance.absolute, equal_nan=True
    )


def _changed(before: Array, after: Array, tolerance: Tolerance) -> bool:
    if before.shape != after.shape:
        return True
    return bool((~_close(before, after, tolerance) & _usable(before) & _usable(after)).any())


def _compare(found: Evidence, expected: Array, actual: Array, tolerance: Tolerance) -> None:
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        was, now = (f"{array.dtype}{shapes.show(array.shape)}" for array in (expected, actual))
        described = f"is {now} where the reference gives {was}"
        if (expected.dtype, expected.ndim) != (actual.dtype, actual.ndim):
            found.other_type = described
        if expected.shape != actual.shape or _is_exact(expected) or _is_exact(actual):
            found.difference = described
            return
    close = _close(expected, actual, tolerance)
    if not close.all() and found.difference is None:
        found.difference = f"differs in {close.size - int(close.sum()):,} of {close.size:,} values"
    if expected.dtype == object:
        return
    measurable = _usable(expected) & _usable(actual)
    if (~close & ~measurable).any():
        found.error = math.inf
    elif measurable.any():
        error = float(np.abs(_wide(expected[measurable]) - _wide(actual[measurable])).max())
        found.error = max(found.error or 0.0, error)
