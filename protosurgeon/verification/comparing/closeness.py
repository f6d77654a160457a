"""Says whether two arrays are equal but for rounding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.verification.settings import DEFAULT_TOLERANCE

ROUNDING_STEPS = {"bfloat16": 2**-7, "float16": 2**-10}
"""The relative distance between neighboring values of each narrow float, widest step first."""

_TINY_PEAK = 0.01
"""Below this, the absolute tolerance shrinks with the values, or anything would pass."""
_SHARE_OF_SCALE = 0.1
"""How much of the relative tolerance applies to the scale of the whole tensor."""
_SMALLEST_PERCENT = 1
_SPREAD_WITHIN_A_SCALE = 300
_CLEARLY = 10
_NOISE_MARGIN = 2
_SPREAD_OF_SHARED_NOISE = 100
_NOISE_THAT_HIDES_NOTHING = 2e-3
_FLIPS_THAT_HIDE_NOTHING = 0.05


class Tolerance(NamedTuple):
    """How far apart the values of one tensor may be."""

    absolute: float
    relative: float
    step: float = 0.0
    """The rounding step of the narrowest float on the way to the tensor, if one is narrow."""
    usual: Array | None = None
    """Some of its values on usual inputs, so that tiny inputs do not shrink its scale."""
    blur: float = 0.0
    """The share of a pixel by which rounding may move a sampling position on its way."""

    def times(self, factor: float) -> Tolerance:
        return self._replace(absolute=self.absolute * factor, relative=self.relative * factor)

    @property
    def jitter(self) -> float:
        """The relative change of weights and inputs that is a little worse than rounding."""
        if not self.relative:
            return 0.0
        return self.step / 2 or min(self.relative, DEFAULT_TOLERANCE) / 20

    def allowed(self, expected: Array) -> Array:
        """Returns the error that each element may have.

        A sum of large terms is uncertain by a share of those terms, however small it comes out. So
        a small element may be off by a share of the tensor's scale.
        """
        magnitudes = np.abs(widened(expected))
        known = [magnitudes[np.isfinite(magnitudes)]]
        if self.usual is not None:
            known.append(np.abs(widened(self.usual[finite(self.usual)])))
        peak = max(float(values.max(initial=0)) for values in known)
        floor = self.absolute * min(1, peak / _TINY_PEAK) if peak else self.absolute
        if not self.relative:
            return np.full(expected.shape, floor)
        share = max(self.relative * _SHARE_OF_SCALE, self.step, self.blur)
        floor = max(floor, share * max(_scale(values) for values in known))
        return np.asarray(floor + max(self.relative, 2 * self.step) * magnitudes)


class Difference(NamedTuple):
    """How far two arrays are apart."""

    description: str | None
    """How they differ, as the predicate of a sentence. It is None if they agree."""
    error: float | None
    """The largest absolute difference, if there is one to measure."""


def is_exact(array: Array) -> bool:
    return array.dtype.kind in "biuO"


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def finite(array: Array) -> Array:
    return np.ones(array.shape, bool) if is_exact(array) else np.isfinite(array)


def has_nan(array: Array) -> bool:
    return not is_exact(array) and bool(np.isnan(array).any())


def _scale(magnitudes: Array) -> float:
    """Returns the largest magnitude, unless the tensor mixes values of very different scales."""
    nonzero = magnitudes[magnitudes > 0]
    if not nonzero.size:
        return 0.0
    small = np.percentile(nonzero, _SMALLEST_PERCENT)
    return float(min(nonzero.max(), small * _SPREAD_WITHIN_A_SCALE))


def close(expected: Array, actual: Array, tolerance: Tolerance) -> Array:
    """Tells for each element whether it agrees. NaN agrees with NaN."""
    if is_exact(expected):
        return np.asarray(expected == actual)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(widened(expected) - widened(actual))
        is_near = np.isfinite(errors) & (errors <= tolerance.allowed(expected))
        return np.asarray(is_near | (expected == actual) | (np.isnan(expected) & np.isnan(actual)))


def compare(expected: Array, actual: Array, tolerance: Tolerance) -> Difference:
    """Compares values and shapes. Floats of different widths are comparable."""
    if expected.shape != actual.shape or is_exact(expected) != is_exact(actual):
        return Difference(other_type(expected, actual), None)
    if np.array_equal(expected, actual):
        is_measurable = expected.dtype != object and bool(finite(expected).any())
        return Difference(None, 0.0 if is_measurable else None)
    agrees = close(expected, actual, tolerance)
    wrong = agrees.size - int(np.count_nonzero(agrees))
    description = f"differs in {wrong:,} of {agrees.size:,} values" if wrong else None
    measurable = finite(expected) & finite(actual)
    if object in (expected.dtype, actual.dtype) or not measurable.any():
        return Difference(description, None)
    if (~agrees & ~measurable).any():
        return Difference(description, None)
    errors = np.abs(widened(expected[measurable]) - widened(actual[measurable]))
    return Difference(description, float(errors.max()))


def other_type(expected: Array, actual: Array) -> str:
    """Describes an array of the wrong dtype or shape."""
    return (
        f"is {actual.dtype}{shapes.show(actual.shape)} where the reference gives "
        f"{expected.dtype}{shapes.show(expected.shape)}"
    )


def clearly_differ(before: Array, after: Array) -> bool:
    """Tells whether a tensor has moved so far that a slight fault on the way would show in it."""
    if is_exact(before):
        return not np.array_equal(before, after)
    usable = finite(before) & finite(after)
    old = widened(before[usable])
    new = widened(after[usable])
    peak = max(np.abs(old).max(initial=0), np.abs(new).max(initial=0))
    threshold = _CLEARLY * DEFAULT_TOLERANCE * (min(1, peak / _TINY_PEAK) + np.abs(old))
    with np.errstate(over="ignore"):
        return bool((np.abs(new - old) > threshold).any())


def is_within_noise(
    expected: Array, actual: Array, shaken: Sequence[Array], tolerance: Tolerance
) -> bool:
    """Tells whether two arrays are no further apart than those of two shaken runs."""
    first, second = shaken
    if expected.shape != actual.shape:
        spread = max(abs(run.size - expected.size) for run in shaken)
        return 0 < abs(actual.size - expected.size) <= _NOISE_MARGIN * spread
    if first.shape != expected.shape or second.shape != expected.shape:
        return True
    if is_exact(expected):
        flips = np.count_nonzero((first != expected) | (second != expected))
        return bool(np.count_nonzero(expected != actual) <= _NOISE_MARGIN * flips)
    usable = finite(expected) & finite(first) & finite(second)
    wrong = ~close(expected, actual, tolerance)
    if (wrong & ~(usable & finite(actual))).any():
        return False
    with np.errstate(invalid="ignore"):
        errors = np.abs(widened(expected) - widened(actual))
        excess = np.where(wrong, errors - tolerance.allowed(expected), 0)
        noise = _NOISE_MARGIN * np.where(usable, np.abs(widened(first) - widened(second)), 0)
    # A channel of far smaller values does not share the noise of the others.
    peaks = _peak_of_each_channel(np.where(usable, np.abs(widened(expected)), 0))
    shares = np.minimum(1, _SPREAD_OF_SHARED_NOISE * peaks / (peaks.max() or 1))
    limits = np.maximum(_peak_of_each_channel(noise), shares * noise.max())
    return bool((_peak_of_each_channel(excess) <= limits).all() and excess.mean() <= noise.mean())


def _peak_of_each_channel(values: Array) -> Array:
    channels = values.shape[-1] if values.ndim > 1 else 1
    return np.asarray(values.reshape(-1, channels).max(axis=0))


def is_slight(shaken: Sequence[Array], tolerance: Tolerance) -> bool:
    """Tells whether two shaken runs are so close that a fault would still stand out."""
    first, second = shaken
    if first.shape != second.shape:
        return False
    if is_exact(first):
        return bool(np.mean(first != second) <= _FLIPS_THAT_HIDE_NOTHING)
    usable = finite(first) & finite(second)
    noise = np.abs(widened(first[usable]) - widened(second[usable])).sum()
    share = max(_NOISE_THAT_HIDES_NOTHING, _CLEARLY * tolerance.step)
    return bool(noise <= share * np.abs(widened(first[usable])).sum())
