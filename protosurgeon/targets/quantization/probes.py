"""Measures errors at the last layers, where they grow smoothly and are not yet decisions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from protosurgeon.execute.feeds.given import Sample
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.runtime import litert_files
from protosurgeon.targets.quantization.calibration.ranges import sensitive_ranges
from protosurgeon.targets.quantization.calibration.statistics import values_of
from protosurgeon.targets.quantization.measuring import spread_of
from protosurgeon.targets.quantization.tflite.grids import Range
from protosurgeon.targets.quantization.tflite.layers import layers_of
from protosurgeon.targets.quantization.tflite.network import Network, Operator, Subgraph, Tensor
from protosurgeon.targets.quantization.tflite.writing import Precision, Recipe, rewritten

_UNSTEADY = (
    *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TOPK_V2"),
    *("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
)
"""Names the ops after which values jump, so that two files cannot be compared."""
_MOST_SAMPLES = 32
_MOST_WORK = 1.2e12
"""Bounds the multiply-adds of all runs together, which takes a laptop about half a minute."""
_WORK_OF_AN_ELEMENT = 20


class _Probe(NamedTuple):
    """Holds what one of the last layers gives in the float file, as far as that matters."""

    expected: Array
    limits: Range
    spread: float

    @classmethod
    def of(cls, values: Array, limits: Range) -> _Probe:
        clipped = np.clip(values, *limits)
        return cls(clipped, limits, spread_of([clipped]))

    def error(self, actual: Array) -> float:
        if actual.shape != self.expected.shape or not self.spread:
            return 0
        differences = np.clip(actual, *self.limits) - self.expected
        share = float(np.abs(differences).mean()) / self.spread
        return share if math.isfinite(share) else 1


class Probes:
    """Compares a partly quantized file with the float one, on as many samples as time allows."""

    def __init__(self, network: Network, recipe: Recipe, samples: Sequence[Sample]) -> None:
        main = network.main
        tensors = _last_layers(network)
        self._network = network.with_main(main.giving(tensors))
        self._recipe = _with_float_ends(recipe, main)
        affordable = _MOST_WORK // _work_of_search(network, samples[0])
        number = int(np.clip(affordable, 1, min(_MOST_SAMPLES, len(samples))))
        self._samples = [samples[index * len(samples) // number] for index in range(number)]
        limits = sensitive_ranges(main)
        self._probes = [
            _Probe.of(values, limits[tensor])
            for tensor, values in zip(tensors, self._values({}), strict=True)
        ]

    def error(self, precisions: Mapping[Operator, Precision]) -> float:
        """Returns the mean error that some precisions cause, as a share of the values' spread."""
        values = self._values(precisions)
        shares = [probe.error(actual) for probe, actual in zip(self._probes, values, strict=True)]
        return float(np.mean(shares)) if shares else 0

    def _values(self, precisions: Mapping[Operator, Precision]) -> list[Array]:
        """Returns the values of each probe in all samples, in one vector."""
        if not self._network.main.outputs:
            return []
        data = rewritten(self._network, precisions, self._recipe).serialized()
        runs = [litert_files.run_here(data, list(sample.values())) for sample in self._samples]
        by_probe = zip(*runs, strict=True)
        return [np.concatenate([value.ravel() for value in values]) for values in by_probe]


def _with_float_ends(recipe: Recipe, main: Subgraph) -> Recipe:
    """Returns a recipe that takes floats, but still rounds the inputs that --io would."""
    if recipe.io == "float32":
        return recipe
    inputs = [tensor for tensor in main.inputs if tensor.is_float]
    return replace(recipe, io="float32", always_rounded={*recipe.always_rounded, *inputs})


def _last_layers(network: Network) -> list[Tensor]:
    """Returns the outputs of the last layers, short of those whose values jump."""
    main = network.main
    unsteady = {operator for operator in main.operators if operator.kind in _UNSTEADY}
    jumping = main.downstream(unsteady)
    layers = [layer.operator for layer in layers_of(main) if layer.operator not in jumping]
    inner = main.upstream(layers)
    last = [operator.output for operator in layers if operator not in inner]
    if any(layers_of(subgraph) for subgraph in network.subgraphs[1:]):
        producers = main.producers()
        floats = [tensor for tensor in main.outputs if tensor.is_activation]
        last += [tensor for tensor in floats if producers.get(tensor) not in jumping]
    return list(dict.fromkeys(last))


def _work_of_search(network: Network, sample: Sample) -> float:
    """Returns about how many multiply-adds it takes to run one sample once for each layer."""
    layers = layers_of(network.main)
    by_output = {layer.operator.output: layer for layer in layers}
    work = 0
    for tensor, value in values_of(network, list(by_output), [sample]):
        work += value.size * (by_output[tensor].weights_of_an_output + _WORK_OF_AN_ELEMENT)
    return max(work * len(layers), 1)
