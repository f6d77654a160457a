"""Narrows the range of a tensor where its extremes are so rare that finer steps are worth more."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from protosurgeon.execute.feeds.given import Sample
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.quantization.calibration.statistics import values_of
from protosurgeon.targets.quantization.tflite.grids import STEPS, Range
from protosurgeon.targets.quantization.tflite.layers import layers_of
from protosurgeon.targets.quantization.tflite.network import Network, Tensor

_BINS = 512
_SHARES = np.geomspace(1, 0.25, 17)
"""Lists the shares of each end of a range that are tried."""
_WEIGHT_OF_CLIPPING = 8
"""Makes clipping count for more than rounding, since its errors do not cancel each other."""
_VALUES_OF_A_SAMPLE = 16_384
_STRIDES = (1, 7, 13, 31, 61, 127, 251)
"""Lists primes, so that a stride through a tensor meets all of its channels."""


def narrowed(
    network: Network, ranges: Mapping[Tensor, Range], samples: Iterable[Sample]
) -> dict[Tensor, Range]:
    """Returns the best range of each tensor between layers.

    What the last layers give is left whole, since a rare large score is what a model is run for.
    """
    main = network.main
    layers = {layer.operator for layer in layers_of(main)}
    inner = main.upstream(layers) & (main.downstream(layers) | layers)
    computed = [tensor for op in main.operators if op in inner for tensor in op.outputs]
    tensors = [one for one in computed if one in ranges and ranges[one].low < ranges[one].high]

    histograms = {tensor: np.zeros(_BINS) for tensor in tensors}
    for tensor, value in values_of(network, tensors, samples):
        histograms[tensor] += _histogram(value, ranges[tensor])
    return {tensor: _best_range(histograms[tensor], ranges[tensor]) for tensor in tensors}


def _histogram(value: Array, limits: Range) -> Array:
    """Counts some of the values. Zeros are left out, since every grid holds them exactly."""
    fitting = (one for one in _STRIDES if value.size <= one * _VALUES_OF_A_SAMPLE)
    stride = next(fitting, _STRIDES[-1])
    some = value.ravel()[::stride]
    positions = (some[some != 0] - limits.low) / (limits.high - limits.low)
    bins = np.clip(positions * _BINS, 0, _BINS - 1).astype(np.intp)
    return stride * np.bincount(bins, minlength=_BINS)


def _best_range(histogram: Array, whole: Range) -> Range:
    """Returns the range with the least squared error of rounding and clipping together."""
    edges = np.linspace(whole.low, whole.high, _BINS + 1)
    centers = (edges[:-1] + edges[1:]) / 2
    lows = min(whole.low, 0) * _SHARES[:, None]
    highs = max(whole.high, 0) * _SHARES[:, None]
    clipped_below = np.maximum(lows - centers, 0) ** 2 @ histogram
    clipped_above = np.maximum(centers - highs, 0) ** 2 @ histogram

    # Each row of these tables is for one low end, and each column for one high end.
    clipping = clipped_below[:, None] + clipped_above
    steps = (highs.T - lows) / STEPS
    rounding = histogram.sum() * steps**2 / 12
    errors = rounding + _WEIGHT_OF_CLIPPING * clipping
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return Range(lows[row].item(), highs[column].item())
