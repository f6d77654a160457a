"""Finds the layers that cost the most accuracy in eight bits, to leave those in float.

Each layer is quantized alone once. The errors of different layers are nearly independent, so their
squares add up, and that predicts what any set of layers costs.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from protosurgeon.targets.quantization.probes import Probes
from protosurgeon.targets.quantization.tflite.layers import Layer
from protosurgeon.targets.quantization.tflite.placement import Placement

_SHARE_OF_LAYERS = 0.25
"""Bounds the layers that are left in float to improve a file that meets its budget."""
_SHARE_OF_WEIGHTS = 0.2
"""Bounds their weights, each of which then takes a byte more."""
_STANDS_OUT = 1.5
"""Is how many times the average a layer must cost, to be worth leaving in float."""
_MOST_LAYERS = 0.5
"""Bounds the layers that are left in float to meet a budget."""
_GROWTH = 1.25
NEGLIGIBLE = 0.005
"""Is the error at the last layers that is not worth a layer in float."""


class Suspect(NamedTuple):
    """Holds the layers that share one tensor of weights, and what quantizing them costs."""

    layers: list[Layer]
    squared_error: float

    @property
    def weights(self) -> int:
        """Returns the number of weights."""
        return self.layers[0].weight_values.size


def ranked(placement: Placement, probes: Probes) -> list[Suspect]:
    """Returns all layers that can be quantized, the costliest first."""
    sharing = defaultdict(list)
    for layer in placement.layers:
        sharing[layer.weights].append(layer)
    suspects = [
        Suspect(layers, probes.error(placement.precisions(layers)) ** 2)
        for layers in sharing.values()
    ]
    return sorted(suspects, key=lambda suspect: -suspect.squared_error)


def standing_out(ranking: Sequence[Suspect]) -> list[Layer]:
    """Returns the layers that buy much accuracy for little size."""
    layers_left = _SHARE_OF_LAYERS * sum(len(suspect.layers) for suspect in ranking)
    weights_left = _SHARE_OF_WEIGHTS * sum(suspect.weights for suspect in ranking)
    remaining = sum(suspect.squared_error for suspect in ranking)
    kept = []
    for index, suspect in enumerate(ranking):
        average = remaining / (len(ranking) - index)
        if remaining <= NEGLIGIBLE**2 or suspect.squared_error < _STANDS_OUT * average:
            break
        if len(suspect.layers) <= layers_left and suspect.weights <= weights_left:
            kept += suspect.layers
            layers_left -= len(suspect.layers)
            weights_left -= suspect.weights
            remaining -= suspect.squared_error
    return kept


def ever_more(ranking: Sequence[Suspect]) -> Iterator[list[Layer]]:
    """Yields growing numbers of the costliest layers, up to half of all."""
    layers = [layer for suspect in ranking for layer in suspect.layers]
    most = int(_MOST_LAYERS * len(layers))
    number = 1
    while number < most:
        yield layers[:number]
        number = math.ceil(number * _GROWTH)
    yield layers[:most]
