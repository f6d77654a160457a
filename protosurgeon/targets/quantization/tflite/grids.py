"""Defines the 256 values that an eight-bit tensor can hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protosurgeon.graph.tensor_protos import Array

LOWEST = -128
HIGHEST = 127
STEPS = HIGHEST - LOWEST
UNSIGNED_OFFSET = 128
"""Is what a uint8 level is above the int8 level of the same value."""


class Range(NamedTuple):
    """Holds the least and the greatest value of a tensor."""

    low: float
    high: float

    @classmethod
    def around(cls, ranges: Sequence[Range]) -> Range:
        """Returns the narrowest range that holds all of these."""
        return cls(min(one.low for one in ranges), max(one.high for one in ranges))


class Grid(NamedTuple):
    """Says that the level `q` of a tensor stands for the value `scale * (q - zero_point)`."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, values: Range) -> Grid:
        """Returns the int8 grid for a range, on which zero is exact, as padding needs it."""
        low = min(values.low, 0)
        high = max(values.high, 0)
        scale = float(np.float32((high - low) / STEPS))
        if scale < np.finfo(np.float32).tiny:
            return cls(1 / STEPS, 0)
        return cls(scale, LOWEST + round(-low / scale))

    @property
    def range(self) -> Range:
        """Returns the values of the lowest and the highest int8 level."""
        low = (LOWEST - self.zero_point) * self.scale
        return Range(low, low + STEPS * self.scale)

    def unsigned(self) -> Grid:
        """Returns the uint8 grid that has the same values."""
        return Grid(self.scale, self.zero_point + UNSIGNED_OFFSET)

    def levels(self, values: Array, dtype: str = "int8") -> Array:
        """Returns the level that is nearest to each value."""
        limits = np.iinfo(dtype)
        levels = np.rint(values / self.scale) + self.zero_point
        return np.asarray(np.clip(levels, limits.min, limits.max), dtype)

    def values(self, levels: Array) -> Array:
        """Returns the value that each level stands for."""
        return np.asarray((levels.astype(np.float32) - self.zero_point) * self.scale, np.float32)


@dataclass(frozen=True, eq=False)
class ChannelGrids:
    """Holds a scale for each channel of a constant. Its zero points are all 0."""

    scales: Array
    axis: int
