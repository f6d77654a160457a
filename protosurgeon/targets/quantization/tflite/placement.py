"""Decides which operators compute in int8, given the layers that are to."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.targets.quantization.tflite.kernels import kernel_of
from protosurgeon.targets.quantization.tflite.layers import (
    WEIGHTED_KINDS,
    Layer,
    layer_of,
    layers_of,
)
from protosurgeon.targets.quantization.tflite.network import Network, Operator, Subgraph, Tensor
from protosurgeon.targets.quantization.tflite.writing import Precision

_FEWEST_DYNAMIC_WEIGHTS = 1024
"""Is the size below which the scales take most of the bytes that int8 weights save."""


class Placement:
    """Knows the layers of a file that can be quantized, and the operators that follow each."""

    def __init__(self, network: Network, ranged: Collection[Tensor], is_thorough: bool) -> None:
        """Takes the activations that have a grid.

        Unless `is_thorough`, what comes before the first layers and after the last stays in float,
        and so do the ops that int8 serves badly.
        """
        main = network.main
        self._in_int8 = _int8_operators(main, ranged, is_thorough)
        self._leaders = _leaders(main)
        self.all_layers = [layer for one in network.subgraphs for layer in layers_of(one)]
        self.layers = [layer for layer in self.all_layers if self.precision_of(layer)]
        """Lists the layers that can be quantized."""

    def precision_of(self, layer: Layer) -> Precision | None:
        """Returns the precision that a layer gets when it is quantized."""
        if layer.operator in self._in_int8:
            return "int8"
        weights = layer.weight_values
        if weights.size >= _FEWEST_DYNAMIC_WEIGHTS and np.isfinite(weights).all():
            return "dynamic"
        return None

    def precisions(self, quantized: Iterable[Layer]) -> dict[Operator, Precision]:
        """Returns the precisions of some layers, and of the operators that follow them."""
        chosen: dict[Operator, Precision] = {}
        for layer in quantized:
            if precision := self.precision_of(layer):
                chosen[layer.operator] = precision
        for operator in self._in_int8:
            leader = self._leaders.get(operator)
            if leader is None or leader in chosen:
                chosen[operator] = "int8"
        return chosen


def _int8_operators(main: Subgraph, ranged: Collection[Tensor], is_thorough: bool) -> set[Operator]:
    layers = {layer.operator for layer in layers_of(main)}
    able = {op for op in main.operators if _can_compute_in_int8(op, ranged, is_thorough)}
    if not is_thorough:
        between_layers = main.downstream(layers) & main.upstream(layers)
        able &= between_layers | layers

    # Floats that never meet a layer may be sizes or labels, which must stay exact.
    consumers = main.consumers()
    producers = main.producers()

    def neighbors(operator: Operator) -> list[Operator]:
        before = [producers.get(tensor) for tensor in operator.inputs if tensor.is_float]
        after = [op for tensor in operator.outputs if tensor.is_float for op in consumers[tensor]]
        return [op for op in (*before, *after) if op in able]

    return set(walks.reach(able & layers, neighbors))


def _can_compute_in_int8(operator: Operator, ranged: Collection[Tensor], is_thorough: bool) -> bool:
    kernel = kernel_of(operator)
    if kernel is None or (kernel.is_coarse and not is_thorough):
        return False
    if operator.kind in WEIGHTED_KINDS and layer_of(operator) is None:
        return False
    floats = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor.is_float]
    return all(_has_range(tensor, ranged) for tensor in floats)


def _has_range(tensor: Tensor, ranged: Collection[Tensor]) -> bool:
    if tensor.value is None:
        return tensor in ranged
    return bool(np.isfinite(tensor.value).all())


def _leaders(main: Subgraph) -> dict[Operator, Operator]:
    """Returns the latest layer that each operator depends on, which for a layer is itself."""
    positions = {operator: index for index, operator in enumerate(main.operators)}
    producers = main.producers()
    leaders: dict[Operator, Operator] = {}
    for operator in main.operators:
        sources = [producers[tensor] for tensor in operator.inputs if tensor in producers]
        earlier = [leaders[source] for source in sources if source in leaders]
        if layer_of(operator):
            leaders[operator] = operator
        elif earlier:
            leaders[operator] = max(earlier, key=lambda leader: positions[leader])
    return leaders
