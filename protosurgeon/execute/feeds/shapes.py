"""Works out an input's rank and sizes from its uses, and fills in those that stay open."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import SAME_CHANNELS, SAME_SHAPE, uses
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.shapes import Shape

_IMAGE_RANK = 4
_COLORS = 3

_SCALAR_ARGUMENTS = frozenset(
    {
        *("axis", "concat_dim", "split_dim", "dimension", "dim", "depth", "k", "num_samples"),
        *("start", "stop", "limit", "delta", "num", "num_segments", "num_lower", "num_upper"),
        *("pred", "cond", "branch_index", "on_value", "off_value", "constant_values"),
        *("contents", "sample_rate", "max_output_size", "iou_threshold", "score_threshold"),
    }
)
"""The names that TensorFlow's op registry gives to arguments that are scalars."""

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_IMAGE_OPS = ("AvgPool", "MaxPool", "LRN", "DepthToSpace", "SpaceToDepth", "ExtractImagePatches")


class Sizes(NamedTuple):
    """What to put where an input's shape is open."""

    batch: int
    """The size of the first axis."""
    lengths: tuple[int, ...]
    """The sizes of the other open axes in turn. The last one repeats."""
    rank: int | None = None
    """The rank where it is open. With None, an input that was saved as a scalar is one."""
    apart: tuple[str, Sizes] | None = None
    """The name of one input that has sizes of its own, and those sizes."""

    def of(self, label: str) -> Sizes:
        """Returns the sizes for one input."""
        if self.apart is None:
            return self
        name, own = self.apart
        return own if name == label else self

    def except_for(self, label: str, own: Sizes) -> Sizes:
        """Returns these sizes for all inputs but one."""
        return self._replace(apart=(label, own))


def expected_shape(tensor: Tensor) -> Shape:
    """Returns the declared shape, narrowed by what the first ops that read the tensor demand."""
    shape = tensor.shape
    if shape is not None and None not in shape[1:]:
        return shape
    for demanded in _demands(tensor):
        if shapes.compatible(shape, demanded):
            shape = shapes.narrowest(shape, demanded)
    return shape


def was_saved_as_scalar(tensor: Tensor) -> bool:
    """Tells whether the shape is `[]` in a file so old that TensorFlow takes that for unknown."""
    attr = tensor.node.proto.attr
    return "shape" in attr and shapes.from_proto(attr["shape"].shape) == ()


def fill(shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    """Returns the shape with a size for each open axis."""
    if shape is None:
        rank = 1 if sizes.rank is None else sizes.rank
        shape = (None, None, None, _COLORS) if rank == _IMAGE_RANK else (None,) * rank
    lengths = iter(sizes.lengths)
    filled = []
    for axis, size in enumerate(shape):
        if size is None:
            size = sizes.batch if axis == 0 else next(lengths, sizes.lengths[-1])
        filled.append(size)
    return tuple(filled)


def _demands(tensor: Tensor) -> Iterator[Shape]:
    for consumer, index in uses(tensor, kinds.IDENTITIES | kinds.ENTERS | {"Cast"}):
        if argument_name(consumer, index) in _SCALAR_ARGUMENTS:
            yield ()
    if was_saved_as_scalar(tensor):
        # A scalar may be broadcast on its way to a layer, so only its direct uses say otherwise.
        through = kinds.IDENTITIES | kinds.ENTERS
    else:
        through = SAME_CHANNELS
    for consumer, index in uses(tensor, through):
        if index == 0:
            yield _demand_of_layer(consumer)
    for consumer, index in uses(tensor, through & SAME_SHAPE):
        if index == 0 and consumer.op == "Reshape" and tensor.shape is None:
            if consumer.output.shape != (None,):  # Any input can be flattened.
                yield consumer.output.shape
        elif index == 0 and consumer.op == "EnsureShape":
            yield consumer.attrs["shape"]


def argument_name(node: Node, index: int) -> str | None:
    """Returns the registry's name for an input. It counts from the end behind a list of inputs."""
    arguments = list(node.facts.proto.input_arg) if node.facts else []
    if node.op in node.graph.library:
        return None
    from_end = index - len(node.inputs)
    lists = [
        position
        for position, argument in enumerate(arguments)
        if argument.number_attr or argument.type_list_attr
    ]
    if index < min(lists, default=len(arguments)):
        return arguments[index].name
    if lists and len(arguments) + from_end > lists[-1]:
        return arguments[from_end].name
    return None


def _demand_of_layer(layer: Node) -> Shape:
    """Returns what an op demands of the shape of its first input."""
    if layer.op in _CONVOLUTIONS:
        kernel = layer.inputs[1].shape
        channels = kernel[-2] if kernel else None
        return tuple(channels if axis == "C" else None for axis in layer.attrs["data_format"])
    if layer.op == "MatMul" and not layer.attrs["transpose_a"]:
        rows, columns = layer.inputs[1].shape or (None, None)
        return (None, columns if layer.attrs["transpose_b"] else rows)
    if layer.op in _IMAGE_OPS or layer.op.startswith("Resize"):
        return (None,) * _IMAGE_RANK
    if layer.op == "Transpose":
        order = constants.value_of(layer.inputs[1])
        return None if order is None else (None,) * order.size
    if layer.op == "AudioSpectrogram":
        return (None, 1)
    return None
