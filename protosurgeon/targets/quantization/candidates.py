"""Prepares a float file for eight bits once, and then writes it with any layers left in float."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.execute.feeds.images import PixelRange
from protosurgeon.runtime import litert_files
from protosurgeon.runtime.converters import RunFile
from protosurgeon.support.wording import listing
from protosurgeon.targets.quantization.calibration import clipping, rounding
from protosurgeon.targets.quantization.calibration.equalization import equalize
from protosurgeon.targets.quantization.calibration.ranges import choose_grids, sensitive_ranges
from protosurgeon.targets.quantization.calibration.rewrites import suit_to_int8
from protosurgeon.targets.quantization.calibration.statistics import observe
from protosurgeon.targets.quantization.report import Layers
from protosurgeon.targets.quantization.samples import Samples
from protosurgeon.targets.quantization.tflite.grids import Grid, Range
from protosurgeon.targets.quantization.tflite.layers import Layer, layers_of
from protosurgeon.targets.quantization.tflite.network import Network, Operator, Subgraph, Tensor
from protosurgeon.targets.quantization.tflite.placement import Placement
from protosurgeon.targets.quantization.tflite.writing import Precision, Recipe, rewritten


@dataclass(frozen=True)
class Candidates:
    """Holds a float file, and all the integers that it may get."""

    network: Network
    recipe: Recipe
    placement: Placement

    @classmethod
    def dynamic(cls, network: Network) -> Candidates:
        """Returns the candidates with int8 weights and float activations."""
        placement = Placement(network, ranged=(), is_thorough=False)
        return cls(network, Recipe(rounding.round_weights(placement.layers, {})), placement)

    @classmethod
    def int8(
        cls,
        network: Network,
        trained: Mapping[Tensor, Grid],
        samples: Samples,
        io: str | None,
        is_thorough: bool,
    ) -> Candidates:
        """Returns the candidates that compute in int8, and changes the network to suit that.

        `trained` holds the grids that the model was trained with. `Placement` explains the rest.
        """
        main = network.main
        suit_to_int8(main)
        inputs = dict(zip(samples.values[0], main.inputs, strict=True))
        if samples.are_real:
            observable = [tensor for tensor in main.tensors() if tensor.is_activation]
        else:
            observable = _preprocessed(main, [inputs[label] for label in samples.pixels])
        limits = sensitive_ranges(main)
        observed = observe(network, observable, samples.values)
        statistics = {tensor: seen.clipped(limits[tensor]) for tensor, seen in observed.items()}
        if not trained:
            equalize(main, statistics)
        ranges = {tensor: seen.range for tensor, seen in statistics.items()}
        if samples.are_real:
            ranges.update(clipping.narrowed(network, ranges, samples.values))

        fixed = dict(trained)
        if io:
            floats = [label for label in samples.pixels if inputs[label].is_float]
            fixed.update({inputs[label]: _pixel_grid(samples.pixels[label]) for label in floats})
        grids = choose_grids(main, ranges, fixed)
        if io:
            _require_grids(main, grids, io)

        placement = Placement(network, grids, is_thorough)
        weights = rounding.round_weights(placement.layers, grids)
        means = statistics if samples.are_real else {}
        biases = rounding.corrected_biases(placement.layers, weights, means)
        recipe = Recipe(weights, grids, biases, set(trained), io or "float32")
        return cls(network, recipe, placement)

    def precisions(self, kept: Collection[Layer]) -> dict[Operator, Precision]:
        """Returns the precisions with which some layers stay in float, with float16 weights."""
        quantized = [layer for layer in self.placement.layers if layer not in kept]
        precisions = self.placement.precisions(quantized)
        precisions.update({layer.operator: "float16" for layer in kept})
        return precisions

    def keeping(self, kept: Collection[Layer]) -> Network:
        """Returns the quantized file in which some layers stay in float."""
        return rewritten(self.network, self.precisions(kept), self.recipe)

    def layer_names(self, kept: Collection[Layer]) -> Layers:
        """Returns what becomes of each layer in that file."""
        names = Layers()
        for layer in self.placement.all_layers:
            precision = self.placement.precision_of(layer)
            if layer in kept:
                names.kept_in_float.append(layer.name)
            elif precision == "int8":
                names.int8.append(layer.name)
            elif precision == "dynamic":
                names.dynamic.append(layer.name)
            else:
                names.unquantized.append(layer.name)
        return names


def runner(network: Network, outputs: Collection[str], pixels: Mapping[str, PixelRange]) -> RunFile:
    """Returns a function that runs a file in this process, on floats even where it has --io."""
    data = network.serialized()
    main = network.main

    def run(sample: Mapping[str, Any]) -> dict[str, Any]:
        inputs = zip(main.inputs, sample, strict=True)
        feeds = [_encoded(tensor, sample[label], pixels.get(label)) for tensor, label in inputs]
        results = litert_files.run_here(data, feeds)
        values = [_decoded(*pair) for pair in zip(main.outputs, results, strict=True)]
        return dict(zip(outputs, values, strict=True))

    return run


def _encoded(tensor: Tensor, value: Any, pixels: PixelRange | None) -> Any:
    if not isinstance(tensor.grid, Grid):
        return value
    if pixels is None:
        return tensor.grid.levels(value, tensor.dtype)
    # An app gives black the lowest level, even where the grid is half a level off.
    from_black = tensor.grid._replace(zero_point=np.iinfo(tensor.dtype).min)
    return from_black.levels(value - pixels.black, tensor.dtype)


def _decoded(tensor: Tensor, value: Any) -> Any:
    return tensor.grid.values(value) if isinstance(tensor.grid, Grid) else value


def _preprocessed(main: Subgraph, images: Collection[Tensor]) -> list[Tensor]:
    """Returns the activations that come from images alone and from no layer.

    Black, white and noise show the whole range of those, so they need no real samples.
    """
    layers = {layer.operator for layer in layers_of(main)}
    known = dict.fromkeys(images)
    for operator in main.operators:
        is_known = all(one in known or one.value is not None for one in operator.inputs)
        if is_known and operator not in layers:
            known.update(dict.fromkeys(operator.outputs))
    return [tensor for tensor in known if tensor.is_activation]


def _pixel_grid(pixels: PixelRange) -> Grid:
    """Returns the grid whose levels are the pixel values, to within half a level."""
    if not pixels.black <= 0 <= pixels.white:
        raise SurgeryError(
            "An integer input holds raw pixels only if --pixel-range goes upward and includes 0. "
            "Drop --io, or give the feeds as an .npz and drop --pixel-range."
        )
    return Grid.covering(Range(pixels.black, pixels.white))


def _require_grids(main: Subgraph, grids: Mapping[Tensor, Grid], io: str) -> None:
    ends = [tensor for tensor in (*main.inputs, *main.outputs) if tensor.is_activation]
    if unknown := [tensor.name for tensor in ends if tensor not in grids]:
        raise SurgeryError(
            f"--io {io} needs a finite range for {listing(unknown)}. Give --feeds that show it."
        )
