"""Finds the layers of a file, which are the operators that hold its weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.quantization.tflite.network import ABSENT, Operator, Subgraph, Tensor

_NARROWEST_EMBEDDING = 8
"""Tells an embedding from a table of coordinates, such as a detector's anchors."""


class Layout(NamedTuple):
    """Says which input of an op is which, and where its weights have their output channels."""

    data: int
    weights: int
    bias: int | None = None
    channel_axis: int | None = None
    """Is None where the kernel takes a single scale for all the weights."""


_LAYOUTS = {
    "CONV_2D": Layout(data=0, weights=1, bias=2, channel_axis=0),
    "DEPTHWISE_CONV_2D": Layout(data=0, weights=1, bias=2, channel_axis=3),
    "FULLY_CONNECTED": Layout(data=0, weights=1, bias=2, channel_axis=0),
    "TRANSPOSE_CONV": Layout(data=2, weights=1, bias=3, channel_axis=0),
    "CONV_3D": Layout(data=0, weights=1, channel_axis=4),
    "BATCH_MATMUL": Layout(data=0, weights=1),
    "GATHER": Layout(data=1, weights=0),
}
WEIGHTED_KINDS = frozenset(kind for kind, layout in _LAYOUTS.items() if layout.bias is not None)
"""Names the ops whose int8 kernels need their weights and biases to be constants."""


@dataclass(frozen=True)
class Layer:
    """Is a view of an operator that has constant float weights."""

    operator: Operator

    @property
    def layout(self) -> Layout:
        """Returns the meaning of the operator's inputs."""
        return _LAYOUTS[self.operator.kind]

    @property
    def name(self) -> str:
        """Returns the name of the last of the graph's nodes that the converter fused into it."""
        return self.operator.output.name

    @property
    def data(self) -> Tensor:
        """Returns the input that the weights are applied to."""
        return self.operator.inputs[self.layout.data]

    @property
    def weights(self) -> Tensor:
        """Returns the kernel, matrix or table."""
        return self.operator.inputs[self.layout.weights]

    @property
    def weight_values(self) -> Array:
        """Returns the numbers in the weights."""
        assert self.weights.value is not None
        return self.weights.value

    @property
    def weights_of_an_output(self) -> int:
        """Returns how many weights go into one element of the output."""
        if self.operator.kind == "GATHER":
            return 1
        channels: int = self.weight_values.shape[self.layout.channel_axis or 0]
        return self.weight_values.size // channels

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """Returns the axes of the weights that add up to one output channel."""
        axes = range(len(self.weights.shape))
        return tuple(axis for axis in axes if axis != self.layout.channel_axis)

    @property
    def bias(self) -> Tensor:
        """Returns the bias, which may be absent."""
        index = self.layout.bias
        if index is None or index >= len(self.operator.inputs):
            return ABSENT
        return self.operator.inputs[index]

    @property
    def is_depthwise(self) -> bool:
        """Returns whether each output channel has one input channel."""
        return self.operator.kind == "DEPTHWISE_CONV_2D"

    @property
    def reads_by_channel(self) -> bool:
        """Returns whether the last axis of the weights goes with the last axis of the data."""
        return self.operator.kind in WEIGHTED_KINDS and self.weights.channels == self.data.channels

    def along_channels(self, values: Array) -> Array:
        """Returns a value for each output channel, in a shape that broadcasts to the weights."""
        shape = [1] * len(self.weights.shape)
        shape[self.layout.channel_axis or 0] = -1
        return values.reshape(shape)


def layer_of(operator: Operator) -> Layer | None:
    """Returns the view of an operator, if it is a layer."""
    if operator.kind not in _LAYOUTS:
        return None
    layer = Layer(operator)
    weights = layer.weights
    if not weights.is_float or weights.value is None or layer.bias.is_activation:
        return None
    if operator.kind == "GATHER":
        is_embedding = len(weights.shape) > 1 and (weights.channels or 0) >= _NARROWEST_EMBEDDING
        return layer if is_embedding else None
    return layer


def layers_of(subgraph: Subgraph) -> list[Layer]:
    """Returns the layers of a subgraph, in the order in which they run."""
    found = [layer_of(operator) for operator in subgraph.operators]
    return [layer for layer in found if layer is not None]
