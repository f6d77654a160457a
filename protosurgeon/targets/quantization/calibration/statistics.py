"""Runs a float file on samples, and records what values each channel of each tensor takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.execute.feeds.given import Sample
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.runtime import litert_files
from protosurgeon.targets.quantization.tflite.grids import Range
from protosurgeon.targets.quantization.tflite.network import Network, Tensor


class Statistics(NamedTuple):
    """Describes each channel of a tensor. One whose last size is open has a single channel."""

    low: Array
    high: Array
    total: Array
    observations: int
    """Counts the values that were seen in each channel."""

    @classmethod
    def of(cls, value: Array, channels: int) -> Statistics:
        """Returns the statistics of one value."""
        # numpy reduces long rows several times faster than short ones.
        rows = value.reshape(-1, np.prod(value.shape[-2:], dtype=int))
        return cls(
            low=rows.min(axis=0).reshape(-1, channels).min(axis=0),
            high=rows.max(axis=0).reshape(-1, channels).max(axis=0),
            total=rows.sum(axis=0).reshape(-1, channels).sum(axis=0, dtype=np.float64),
            observations=value.size // channels,
        )

    @property
    def range(self) -> Range:
        """Returns the range of all channels together."""
        return Range(float(self.low.min()), float(self.high.max()))

    @property
    def mean(self) -> Array:
        """Returns the mean of each channel."""
        return self.total / self.observations

    def joined(self, other: Statistics) -> Statistics:
        """Returns the statistics of both sets of values."""
        return Statistics(
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            total=self.total + other.total,
            observations=self.observations + other.observations,
        )

    def clipped(self, limits: Range) -> Statistics:
        """Returns the statistics with each channel's range clipped to the limits."""
        return self._replace(low=np.clip(self.low, *limits), high=np.clip(self.high, *limits))

    def scaled(self, factors: Array) -> Statistics:
        """Returns the statistics after each channel is multiplied by a positive factor."""
        return self._replace(
            low=self.low * factors, high=self.high * factors, total=self.total * factors
        )


def observe(
    network: Network, tensors: Sequence[Tensor], samples: Iterable[Sample]
) -> dict[Tensor, Statistics]:
    """Returns the statistics of those tensors that are always finite, and not always empty."""
    found: dict[Tensor, Statistics] = {}
    for tensor, value in values_of(network, tensors, samples):
        if value.size:
            seen = Statistics.of(value, tensor.channels or 1)
            found[tensor] = found[tensor].joined(seen) if tensor in found else seen
    return {tensor: seen for tensor, seen in found.items() if np.isfinite(seen.total).all()}


def values_of(
    network: Network, tensors: Sequence[Tensor], samples: Iterable[Sample]
) -> Iterator[tuple[Tensor, Array]]:
    """Yields each of some tensors with its value, for one sample after another."""
    if not tensors:
        return
    data = network.with_main(network.main.giving(tensors)).serialized()
    for sample in samples:
        yield from zip(tensors, litert_files.run_here(data, list(sample.values())), strict=True)
