"""Evens out the ranges of a tensor's channels, which all have to share one grid.

The layer that writes a narrow channel scales it up, and the layers that read it scale it down
again. Their weights have a scale for each output channel, so the first step costs nothing.

A Relu6 stays at 6. It then clips a scaled channel earlier, but no earlier than the grid does.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.quantization.calibration import gates
from protosurgeon.targets.quantization.calibration.ranges import is_gate_of_swish
from protosurgeon.targets.quantization.calibration.statistics import Statistics
from protosurgeon.targets.quantization.tflite.kernels import RESHAPES
from protosurgeon.targets.quantization.tflite.layers import WEIGHTED_KINDS, Layer, layer_of
from protosurgeon.targets.quantization.tflite.network import Operator, Subgraph, Tensor

_HEADROOM = 1.5
"""Lets a channel take larger values than the samples gave it, before it is clipped."""
_LARGEST_FACTOR = 32
_WORTH_A_GATE = 1.5
"""Is the median factor from which the further operators of a scaled swish pay off."""
_SHORTER_SIDE = 0.5
"""Is how far the shorter side of a range may grow, as a share of the longer one."""
_ENOUGH_OBSERVATIONS = 100
"""Is how many values it takes to tell a narrow channel from one that was small by chance."""

_CHANNELWISE = {
    "AVERAGE_POOL_2D",
    "BATCH_TO_SPACE_ND",
    "HARD_SWISH",
    "LEAKY_RELU",
    "MAX_POOL_2D",
    "RELU",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SPACE_TO_BATCH_ND",
    "PAD",
    *RESHAPES,
}
_SCALABLE_ACTIVATIONS = ("NONE", "RELU", "RELU6")


def equalize(subgraph: Subgraph, statistics: dict[Tensor, Statistics]) -> None:
    """Rescales the weights of a float subgraph in place, and its statistics with them."""
    wiring = _Wiring(subgraph)
    replacements = {}
    for group in wiring.groups():
        if not _is_well_known(group, statistics):
            continue
        readers = [layer for tensor in group for layer in wiring.readers(tensor)]
        factors = _factors([statistics[tensor] for tensor in group], readers)

        if swishes := [op for tensor in group for op in wiring.swishes(tensor)]:
            if np.median(factors) < _WORTH_A_GATE:
                continue
            factors = gates.exactly_reversible(factors)
            for swish in swishes:
                replacements[swish] = gates.for_scaled_input(swish, factors, statistics)
        for tensor in group:
            statistics[tensor] = statistics[tensor].scaled(factors)
            if writer := wiring.writer(tensor):
                _scale(writer, writer.weights, writer.along_channels(factors))
                _scale(writer, writer.bias, factors)
        for reader in readers:
            _scale(reader, reader.weights, 1 / factors)
    subgraph.operators = [new for old in subgraph.operators for new in replacements.get(old, [old])]


def _is_well_known(group: list[Tensor], statistics: Mapping[Tensor, Statistics]) -> bool:
    if any(tensor not in statistics for tensor in group):
        return False
    return any(statistics[tensor].observations >= _ENOUGH_OBSERVATIONS for tensor in group)


def _scale(layer: Layer, constant: Tensor, factors: Array) -> None:
    if constant.value is not None:
        scaled = replace(constant, value=(constant.value * factors).astype(np.float32))
        inputs = layer.operator.inputs
        inputs[inputs.index(constant)] = scaled


def _factors(group: list[Statistics], readers: list[Layer]) -> Array:
    """Returns a factor of at least 1 for each channel of the tensors."""
    shares = np.max([_shares_of_range(statistics) for statistics in group], axis=0)
    room: Array = 1 / np.clip(shares * _HEADROOM, 1 / _LARGEST_FACTOR, 1)
    if all(layer.is_depthwise for layer in readers):
        return room
    # Any other reader's weights become as uneven as the channels were, so the two meet halfway.
    return np.sqrt(room)


def _shares_of_range(statistics: Statistics) -> Array:
    """Returns how far each channel reaches toward an end of the tensor's range, from 0 to 1."""
    whole = statistics.range
    high = max(whole.high, -_SHORTER_SIDE * whole.low)
    low = min(whole.low, -_SHORTER_SIDE * whole.high)
    if high == 0:
        return np.zeros_like(statistics.high)
    return np.asarray(np.maximum(statistics.high / high, statistics.low / low))


class _Wiring:
    """Finds the groups of tensors whose channels can be scaled, and only all together."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._consumers = subgraph.consumers()
        self._producers = subgraph.producers()
        self._layers = {op: layer for op in subgraph.operators if (layer := self._scalable(op))}

    def groups(self) -> Iterator[list[Tensor]]:
        """Yields each group that can be scaled."""
        seen: set[Tensor] = set()
        for operator in self._layers:
            if operator.output not in seen:
                group = self._group_of(operator.output)
                seen.update(group)
                if all(self._can_be_scaled(tensor) for tensor in group):
                    yield group

    def writer(self, tensor: Tensor) -> Layer | None:
        """Returns the layer that computes a tensor, if its weights can scale it."""
        layer = self._layers.get(self._producers[tensor])
        return layer if layer and layer.operator.activation in _SCALABLE_ACTIVATIONS else None

    def readers(self, tensor: Tensor) -> list[Layer]:
        """Returns the layers whose weights can undo the scaling of a tensor."""
        layers = [self._layers[op] for op in self._consumers[tensor] if op in self._layers]
        return [layer for layer in layers if layer.reads_by_channel]

    def swishes(self, tensor: Tensor) -> list[Operator]:
        """Returns the gates that read a tensor, which `gates` can give the unscaled values."""
        return [op for op in self._consumers[tensor] if self._is_swish(op)]

    def _is_swish(self, operator: Operator) -> bool:
        return operator.kind == "HARD_SWISH" or is_gate_of_swish(operator, self._consumers)

    def _scalable(self, operator: Operator) -> Layer | None:
        layer = layer_of(operator)
        if layer is None or operator.kind not in WEIGHTED_KINDS:
            return None
        has_own_weights = len(self._consumers[layer.weights]) == 1
        return layer if has_own_weights else None

    def _group_of(self, start: Tensor) -> list[Tensor]:
        group = [start]
        for tensor in group:
            linked = [op.output for op in self._consumers[tensor] if tensor in self._carried(op)]
            if tensor in self._producers:
                linked += self._carried(self._producers[tensor])
            group += [other for other in dict.fromkeys(linked) if other not in group]
        return group

    def _can_be_scaled(self, tensor: Tensor) -> bool:
        is_inner = tensor in self._producers and tensor not in self._subgraph.outputs
        if not is_inner or tensor.channels is None:
            return False
        if not self.writer(tensor) and not self._carried(self._producers[tensor]):
            return False
        undoing = [*(layer.operator for layer in self.readers(tensor)), *self.swishes(tensor)]
        return all(op in undoing or tensor in self._carried(op) for op in self._consumers[tensor])

    def _carried(self, operator: Operator) -> list[Tensor]:
        """Returns the inputs whose factors an operator hands on to its output."""
        carried = self._linear_inputs(operator)
        if not carried or operator.activation not in ("NONE", "RELU"):
            return []
        channels = operator.output.channels
        keeps_channels = channels and all(tensor.channels == channels for tensor in carried)
        return carried if keeps_channels else []

    def _linear_inputs(self, operator: Operator) -> list[Tensor]:
        inputs = operator.inputs
        if operator.kind in _CHANNELWISE or (operator.kind == "MEAN" and _is_spatial(operator)):
            return inputs[:1]
        if operator.kind in ("ADD", "SUB"):
            return inputs
        if operator.kind == "MUL":
            gated = [tensor for tensor in inputs if not self._is_gate(tensor, operator.output)]
            return gated if len(gated) == 1 else []
        return []

    def _is_gate(self, factor: Tensor, product: Tensor) -> bool:
        """Returns whether a factor only weighs the other one, which then carries the scaling."""
        producer = self._producers.get(factor)
        return producer is None or producer.kind == "LOGISTIC" or factor.shape != product.shape


def _is_spatial(mean: Operator) -> bool:
    data, axes = mean.inputs
    if axes.value is None or axes.dtype != "int32":
        return False
    last_axis = len(data.shape) - 1
    return not np.isin(axes.value.view(np.int32), (-1, last_axis)).any()
