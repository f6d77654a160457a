"""Rewrites a float file so that each operator computes in the precision chosen for it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.quantization.tflite.grids import ChannelGrids, Grid, Range
from protosurgeon.targets.quantization.tflite.kernels import Kernel, kernel_of
from protosurgeon.targets.quantization.tflite.layers import Layer, layer_of
from protosurgeon.targets.quantization.tflite.network import Network, Operator, Subgraph, Tensor

Precision: TypeAlias = Literal["int8", "dynamic", "float16"]
"""Is `dynamic` for int8 weights on float data, and `float16` for float16 weights on float data."""

_DYNAMIC_VERSIONS = {"CONV_2D": 5, "FULLY_CONNECTED": 12}
_DEQUANTIZE_VERSIONS = {"uint8": 1, "int8": 2, "float16": 3}
_DEQUANTIZE_BY_CHANNEL_VERSION = 5
_INT8_GATHER_VERSION = 2
_RESCALING_MUL_VERSION = 3


@dataclass
class Recipe:
    """Holds the integers of a file, whichever of its operators come to use them."""

    weights: Mapping[Tensor, Tensor]
    """Maps the float weights of each layer to their int8 form."""
    grids: Mapping[Tensor, Grid] = field(default_factory=dict)
    """Holds a grid for each activation whose range is known."""
    biases: Mapping[Operator, Array] = field(default_factory=dict)
    """Holds the biases that make up for the rounding of the weights."""
    always_rounded: Collection[Tensor] = ()
    """Lists the activations that are rounded to their grid even between float operators."""
    io: str = "float32"
    """Is the dtype that the float inputs and outputs are to have."""


def rewritten(
    network: Network, precisions: Mapping[Operator, Precision], recipe: Recipe
) -> Network:
    """Returns a file that computes in these precisions. Other operators stay as they are."""
    main = _Writer(recipe).write(network.main, precisions)
    for_bodies = replace(recipe, io="float32")
    bodies = [_Writer(for_bodies).write(body, precisions) for body in network.subgraphs[1:]]
    return Network([main, *bodies], network.source)


class _Writer:
    """Writes operators one by one, and converts each tensor to the forms that its readers need."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._operators: list[Operator] = []
        self._written: dict[Tensor, Tensor] = {}
        """Maps a tensor of the float subgraph to the form in which it is produced."""
        self._conversions: dict[tuple[Tensor, str, Grid | None], Tensor] = {}

    def write(self, subgraph: Subgraph, precisions: Mapping[Operator, Precision]) -> Subgraph:
        inputs = [self._input(tensor) for tensor in subgraph.inputs]
        for operator in subgraph.operators:
            precision = precisions.get(operator)
            kernel = kernel_of(operator)
            layer = layer_of(operator)
            if precision == "int8" and kernel:
                self._write_int8(operator, kernel, layer)
            elif precision == "dynamic" and layer:
                self._write_dynamic(layer)
            elif precision == "float16" and layer:
                self._write_float(operator, {layer.weights: self._halved(layer.weights)})
            else:
                self._write_float(operator, {})
        outputs = [self._output(tensor) for tensor in subgraph.outputs]
        return Subgraph(subgraph.name, inputs, outputs, self._operators)

    def _input(self, tensor: Tensor) -> Tensor:
        fed = tensor
        if tensor.is_float and self._recipe.io != "float32":
            fed = tensor.twin(self._recipe.io, self._for_io(self._recipe.grids[tensor]))
        self._note_written(tensor, fed)
        return fed

    def _output(self, tensor: Tensor) -> Tensor:
        if not tensor.is_float or self._recipe.io == "float32":
            return self._as_float(tensor)
        signed = self._as_int8(tensor)
        return self._converted(signed, self._recipe.io, self._for_io(_grid_of(signed)))

    def _for_io(self, grid: Grid) -> Grid:
        return grid.unsigned() if self._recipe.io == "uint8" else grid

    def _note_written(self, tensor: Tensor, form: Tensor) -> None:
        if tensor in self._recipe.always_rounded:
            form = self._converted(form, "int8", self._recipe.grids[tensor])
        self._written[tensor] = form

    def _write_float(self, operator: Operator, constants: Mapping[Tensor, Tensor]) -> None:
        inputs = [constants.get(tensor) or self._as_float(tensor) for tensor in operator.inputs]
        self._operators.append(replace(operator, inputs=inputs))
        for tensor in operator.outputs:
            self._note_written(tensor, tensor)

    def _write_dynamic(self, layer: Layer) -> None:
        operator = layer.operator
        weights = self._recipe.weights[layer.weights]
        if operator.kind == "GATHER" and isinstance(weights.grid, Grid):
            # Only the rows that are looked up become floats.
            rows = operator.output.twin("int8", weights.grid)
            inputs = [weights, layer.data]
            lookup = replace(operator, inputs=inputs, outputs=[rows])
            self._operators.append(lookup.from_version(_INT8_GATHER_VERSION))
            self._note_written(operator.output, rows)
        elif operator.kind in _DYNAMIC_VERSIONS:
            options = copy(operator.options)
            if operator.kind == "FULLY_CONNECTED":
                options.asymmetricQuantizeInputs = True
            version = _DYNAMIC_VERSIONS[operator.kind]
            hybrid = replace(operator, options=options).from_version(version)
            self._write_float(hybrid, {layer.weights: weights})
        else:
            self._write_float(operator, {layer.weights: self._converted(weights, "float32")})

    def _write_int8(self, operator: Operator, kernel: Kernel, layer: Layer | None) -> None:
        if layer:
            inputs = self._layer_inputs(layer)
        else:
            shared = self._recipe.grids[operator.output] if kernel.grids == "of_output" else None
            inputs = [self._as_int8(tensor, shared) for tensor in operator.inputs]

        outputs = []
        for tensor in operator.outputs:
            form = tensor
            if tensor.is_float and kernel.grids == "of_input":
                first = next(one for one in inputs if one.grid)
                form = tensor.twin("int8", _grid_of(first))
            elif tensor.is_float:
                form = tensor.twin("int8", kernel.output_grid or self._recipe.grids[tensor])
            outputs.append(form)

        quantized = replace(operator, inputs=inputs, outputs=outputs).from_version(kernel.version)
        if operator.kind == "MUL" and _scales_up(inputs, outputs[0]):
            quantized = quantized.from_version(_RESCALING_MUL_VERSION)
        self._operators.append(quantized)
        for tensor, form in zip(operator.outputs, outputs, strict=True):
            self._note_written(tensor, form)

    def _layer_inputs(self, layer: Layer) -> list[Tensor]:
        layout = layer.layout
        inputs = list(layer.operator.inputs)
        data = self._as_int8(layer.data)
        weights = self._recipe.weights[layer.weights]
        inputs[layout.data] = data
        inputs[layout.weights] = weights
        bias = self._recipe.biases.get(layer.operator, layer.bias.value)
        if layout.bias is not None and bias is not None and isinstance(weights.grid, ChannelGrids):
            scales = weights.grid.scales * _grid_of(data).scale
            inputs[layout.bias :] = [_int32_bias(layer.bias.name, bias, scales)]
        return inputs

    def _as_float(self, tensor: Tensor) -> Tensor:
        if not tensor.is_float:
            return tensor
        return self._converted(self._written.get(tensor, tensor), "float32")

    def _as_int8(self, tensor: Tensor, grid: Grid | None = None) -> Tensor:
        """Returns a float tensor on the given grid, or else on the grid that it has already."""
        if not tensor.is_float:
            return tensor
        if tensor.value is not None:
            grid = grid or Grid.covering(Range(tensor.value.min(), tensor.value.max()))
            return replace(tensor, dtype="int8", grid=grid, value=grid.levels(tensor.value))
        form = self._written[tensor]
        if form.dtype == "int8":
            return self._converted(form, "int8", grid or _grid_of(form))
        return self._converted(form, "int8", grid or self._recipe.grids[tensor])

    def _halved(self, weights: Tensor) -> Tensor:
        """Returns float weights that are stored as float16, unless they are too large for that."""
        if weights.value is None or np.abs(weights.value).max() > np.finfo(np.float16).max:
            return weights
        key = (weights, "float16", None)
        if key not in self._conversions:
            value = weights.value.astype(np.float16)
            self._conversions[key] = replace(weights, dtype="float16", value=value)
        return self._converted(self._conversions[key], "float32")

    def _converted(self, form: Tensor, dtype: str, grid: Grid | None = None) -> Tensor:
        """Returns a tensor in another dtype or on another grid, which is computed only once."""
        if form.dtype == dtype and form.grid == grid:
            return form
        key = (form, dtype, grid)
        if key not in self._conversions:
            result = form.twin(dtype, grid)
            if dtype == "float32":
                operator = Operator("DEQUANTIZE", [form], [result], _dequantize_version(form))
            else:
                operator = Operator("QUANTIZE", [form], [result])
            self._operators.append(operator)
            self._conversions[key] = result
        return self._conversions[key]


def _grid_of(tensor: Tensor) -> Grid:
    assert isinstance(tensor.grid, Grid)
    return tensor.grid


def _scales_up(factors: list[Tensor], product: Tensor) -> bool:
    left, right = factors
    return _grid_of(left).scale * _grid_of(right).scale >= _grid_of(product).scale


def _dequantize_version(form: Tensor) -> int:
    if isinstance(form.grid, ChannelGrids):
        return _DEQUANTIZE_BY_CHANNEL_VERSION
    return _DEQUANTIZE_VERSIONS[form.dtype]


def _int32_bias(name: str, bias: Array, scales: Array) -> Tensor:
    limits = np.iinfo(np.int32)
    levels = np.clip(np.rint(bias.astype(np.float64) / scales), limits.min, limits.max)
    return Tensor.constant(name, levels.astype(np.int32), ChannelGrids(scales, axis=0))
