"""Rounds the weights of layers to int8, and corrects their biases for that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.quantization.calibration.statistics import Statistics
from protosurgeon.targets.quantization.tflite.grids import HIGHEST, STEPS, ChannelGrids, Grid
from protosurgeon.targets.quantization.tflite.layers import Layer
from protosurgeon.targets.quantization.tflite.network import Operator, Tensor

_LARGEST_BIAS_LEVEL = 2**26
"""Leaves room in an int32 for the sum, and for an input that comes on a finer grid."""
_SMALLEST_MULTIPLIER = 2**-26
"""Keeps the factor from a sum to the output's grid within what the kernels can represent."""
_SMALLEST_SCALE = 1e-20
_ON_A_LEVEL = 0.02
_LEVELS = STEPS + 1
_FIRST_LOOK = 1024
"""Is how many weights show that most layers were never rounded, without sorting them all."""


def round_weights(layers: Iterable[Layer], grids: Mapping[Tensor, Grid]) -> dict[Tensor, Tensor]:
    """Returns the int8 form of each layer's weights. `grids` holds those of the activations."""
    users = defaultdict(list)
    for layer in layers:
        users[layer.weights].append(layer)
    return {weights: _rounded(sharing, grids) for weights, sharing in users.items()}


def _rounded(sharing: Sequence[Layer], grids: Mapping[Tensor, Grid]) -> Tensor:
    layer = sharing[0]
    weights = layer.weight_values
    axis = layer.layout.channel_axis
    if axis is None:
        grid = Grid(max(float(np.abs(weights).max()) / HIGHEST, _SMALLEST_SCALE), 0)
        return Tensor.constant(layer.weights.name, grid.levels(weights), grid)

    scales = np.abs(weights).max(axis=layer.summed_axes) / HIGHEST
    scales = np.maximum(scales, _common_step(weights))
    for user in sharing:
        scales = np.maximum(scales, _least_scales(user, grids))
    scales = scales.astype(np.float32)
    levels = np.rint(weights / layer.along_channels(scales)).astype(np.int8)
    return Tensor.constant(layer.weights.name, levels, ChannelGrids(scales, axis))


def _common_step(weights: Array) -> float:
    """Returns the step of weights that were rounded to eight bits before, or else 0.

    A channel that is narrow enough keeps that step, and so loses nothing.
    """
    if len(np.unique(weights.flat[:_FIRST_LOOK])) > _LEVELS:
        return 0
    distinct = np.unique(weights)
    if not 1 < len(distinct) <= _LEVELS:
        return 0
    step = float(np.diff(distinct).min())
    levels = distinct / step
    return step if np.allclose(levels, np.rint(levels), atol=_ON_A_LEVEL) else 0


def _least_scales(layer: Layer, grids: Mapping[Tensor, Grid]) -> Array:
    """Returns the scales below which a channel of tiny weights would overflow an int8 kernel."""
    least = np.array(_SMALLEST_SCALE)
    data = grids.get(layer.data)
    output = grids.get(layer.operator.output)
    if data and output:
        least = np.maximum(least, _SMALLEST_MULTIPLIER * output.scale / data.scale)
    if data and layer.bias.value is not None:
        least = np.maximum(least, np.abs(layer.bias.value) / data.scale / _LARGEST_BIAS_LEVEL)
    return least


def corrected_biases(
    layers: Iterable[Layer],
    rounded: Mapping[Tensor, Tensor],
    statistics: Mapping[Tensor, Statistics],
) -> dict[Operator, Array]:
    """Returns biases with which each layer's mean output is what it was before rounding."""
    biases = {}
    for layer in layers:
        # A transposed convolution applies only some of its weights at each position.
        applies_all_weights = layer.reads_by_channel and layer.operator.kind != "TRANSPOSE_CONV"
        if applies_all_weights and layer.data in statistics:
            weights = rounded[layer.weights]
            assert weights.value is not None
            assert isinstance(weights.grid, ChannelGrids)
            errors = weights.value * layer.along_channels(weights.grid.scales) - layer.weight_values
            shift = (errors * statistics[layer.data].mean).sum(axis=layer.summed_axes)
            bias = 0 if layer.bias.value is None else layer.bias.value
            biases[layer.operator] = bias - shift
    return biases
