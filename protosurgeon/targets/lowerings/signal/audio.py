"""Lowers the two ops of TensorFlow's speech front end."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    as_float,
    column,
    indices_below,
    is_between,
    size,
    take,
    where,
)
from protosurgeon.targets.lowerings.signal.pairs import Pair

_MEL_SCALE = 1127
_MEL_BREAK_HERTZ = 700
_LEAST_ENERGY = 1e-12


@rule(op.AudioSpectrogram("samples"))
def spectrogram(root: Node, samples: Any) -> Any:
    """Rewrites AudioSpectrogram as the RFFT of frames under a periodic Hann window."""
    width = root.attrs["window_size"]
    stride = root.attrs["stride"]
    fft_length = 2 ** (width - 1).bit_length()
    frame_count = op.FloorDiv(op.Maximum(size(samples, 0) - width + stride, 0), stride)
    places = np.arange(width, dtype=np.int32)
    sources = column(indices_below(frame_count) * stride) + places
    frames = take(op.Transpose(samples, [1, 0]), sources, 1)
    windowed = frames * (0.5 - 0.5 * np.cos(2 * np.pi * places / width))
    spectrum = op.RFFT(op.Pad(windowed, [[0, 0], [0, 0], [0, fft_length - width]]), [fft_length])
    power = Pair(op.Real(spectrum), op.Imag(spectrum)).squared_magnitude()
    return power if root.attrs["magnitude_squared"] else op.Sqrt(power)


@rule(op.Mfcc("power", "sample_rate"))
def mel_cepstrum(root: Node, power: Any, sample_rate: Any) -> Any:
    """Rewrites Mfcc as a product with a filter bank, a logarithm and a cosine transform."""
    channels = root.attrs["filterbank_channel_count"]
    coefficients = root.attrs["dct_coefficient_count"]
    bins = size(power, 2)
    magnitudes = op.Reshape(op.Sqrt(power), op.Pack(size(power, 0) * size(power, 1), bins))
    energies = op.MatMul(magnitudes, _filter_bank(root, bins, as_float(sample_rate)))
    angles = np.outer(np.arange(channels) + 0.5, np.arange(coefficients)) * np.pi / channels
    cosines = math.sqrt(2 / channels) * np.cos(angles)
    cepstrum = op.MatMul(op.Log(op.Maximum(energies, _LEAST_ENERGY)), cosines)
    return op.Reshape(cepstrum, op.Pack(size(power, 0), size(power, 1), coefficients))


def _filter_bank(mfcc: Node, bin_count: Any, sample_rate: Any) -> Any:
    """Returns each bin's weight in each channel, under triangles evenly spaced in mels."""
    low = mfcc.attrs["lower_frequency_limit"]
    high = mfcc.attrs["upper_frequency_limit"]
    channels = mfcc.attrs["filterbank_channel_count"]
    low_mel, high_mel = _MEL_SCALE * np.log1p(np.array([low, high]) / _MEL_BREAK_HERTZ)
    spacing = (high_mel - low_mel) / (channels + 1)
    centers = low_mel + spacing * np.arange(1, channels + 1)

    bins = column(as_float(indices_below(bin_count)))
    bin_width = sample_rate * 0.5 / as_float(bin_count - 1)
    mels = op.Log(bins * bin_width / _MEL_BREAK_HERTZ + 1) * _MEL_SCALE
    weights = op.Maximum(1 - op.Abs(mels - centers) / spacing, 0)
    is_used = is_between(bins, op.Floor(low / bin_width + 1.5), high / bin_width)
    return where(is_used, weights, 0)
