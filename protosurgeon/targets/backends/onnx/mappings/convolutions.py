"""Maps convolutions and pools, which ONNX has only for channels-first images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, sizes
from protosurgeon.targets.backends.onnx import layout, lengths, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.mappings.shapes import filled
from protosurgeon.targets.backends.onnx.mappings.slicing import Cut, sliced
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps, value_of

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


class _Window(NamedTuple):
    """Describes how a kernel moves along one axis of an image."""

    size: int
    stride: int
    dilation: int = 1

    @property
    def span(self) -> int:
        """Returns the number of pixels from the first that the kernel reads to the last."""
        return (self.size - 1) * self.dilation + 1

    def same_padding(self, length: int | None) -> int | None:
        """Returns all that SAME adds to an axis, or None if that depends on an open length."""
        if self.stride == 1 or self.span == 1:
            return self.span - 1
        if length is None:
            return None
        return max(self.span - 1 - (length - 1) % self.stride, 0)


def _is_channels_last(node: Node) -> bool:
    data_format = node.attrs.get("data_format", "NHWC")
    if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise UnmappableError(f"has the layout {data_format}")
    return bool(data_format.endswith("C"))


def channels_first(onnx: Builder, node: Node, x: Value, rank: int = 4) -> Value:
    """Returns a node's image in ONNX's layout."""
    return onnx.transpose(x, layout.to_channels_first(rank)) if _is_channels_last(node) else x


def as_in_source(onnx: Builder, node: Node, x: Value, rank: int = 4) -> Value:
    """Returns a channels-first result in the node's own layout."""
    return onnx.transpose(x, layout.to_channels_last(rank)) if _is_channels_last(node) else x


def _channels(node: Node, image: Tensor) -> int | None:
    return image.shape[-1 if _is_channels_last(node) else 1] if image.shape else None


def _spatial(node: Node, per_axis: Sequence[Any]) -> list[Any]:
    return list(per_axis[1:-1] if _is_channels_last(node) else per_axis[2:])


def _windows(node: Node, kernel_shape: Sequence[int], strides: Sequence[int]) -> list[_Window]:
    dilations = _spatial(node, node.attrs.get("dilations", [1] * len(strides)))
    per_axis = zip(kernel_shape, _spatial(node, strides), dilations, strict=True)
    return [_Window(*numbers) for numbers in per_axis]


def _window_attrs(windows: Sequence[_Window]) -> dict[str, Any]:
    dilations = [window.dilation for window in windows]
    return {
        "kernel_shape": [window.size for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": dilations if max(dilations) > 1 else None,
    }


def _fixed_pads(
    node: Node, windows: Sequence[_Window], image_sizes: Sequence[int | None]
) -> list[int] | None:
    """Returns the padding before each axis and then behind each, unless open sizes decide it."""
    padding = node.attrs["padding"]
    if padding == "VALID":
        return [0, 0] * len(windows)
    if padding == "EXPLICIT":
        explicit = node.attrs["explicit_paddings"]
        return _spatial(node, explicit[::2]) + _spatial(node, explicit[1::2])
    before = []
    behind = []
    for window, length in zip(windows, image_sizes, strict=True):
        total = window.same_padding(length)
        if total is None:
            return None
        before.append(total // 2)
        behind.append(total - total // 2)
    return before + behind


def _padding_attrs(node: Node, x: Value, windows: Sequence[_Window]) -> dict[str, Any] | None:
    """Returns the attributes that pad a channels-first image as the node does, if any do."""
    pads = _fixed_pads(node, windows, [x.size(2 + axis) for axis in range(len(windows))])
    if pads is not None:
        return {"pads": pads}
    # onnxruntime would crop where the stride exceeds the kernel, and refuses dilations here.
    if all(window.stride <= window.size and window.dilation == 1 for window in windows):
        return {"auto_pad": "SAME_UPPER"}
    return None


def _pad_to_same(onnx: Builder, x: Value, windows: Sequence[_Window], value: float) -> Value:
    """Pads a channels-first image by amounts that are computed from its shape."""
    before: list[Length] = [0, 0]
    behind: list[Length] = [0, 0]
    for axis, window in enumerate(windows, start=2):
        last = lengths.compute(onnx, "Sub", lengths.of_axis(onnx, x, axis), 1)
        steps = lengths.compute(onnx, "Div", last, window.stride)
        last_start = lengths.compute(onnx, "Mul", steps, window.stride)
        reach = lengths.compute(onnx, "Add", last_start, window.span - 1)
        excess = lengths.compute(onnx, "Sub", reach, last)
        total = lengths.if_negative(onnx, excess, 0, excess)
        before.append(lengths.compute(onnx, "Div", total, 2))
        behind.append(lengths.compute(onnx, "Sub", total, before[-1]))
    return onnx.op("Pad", x, pads=lengths.vector(onnx, before + behind), value=value)


def _kernel_for_onnx(onnx: Builder, kernel: Value) -> Value:
    """Moves the two channel axes from the end of a kernel to its front, in reverse."""
    *pixels, first, second = range(static.rank(kernel))
    return onnx.transpose(kernel, [second, first, *pixels])


@maps(*_CONVOLUTIONS)
def convolution(onnx: Builder, node: Node, image: Value, kernel: Value) -> Value:
    kernel_shape = static.shape(kernel, "kernel")
    x = channels_first(onnx, node, image, len(kernel_shape))
    windows = _windows(node, kernel_shape[:-2], node.attrs["strides"])
    padding = _padding_attrs(node, x, windows)
    if padding is None:
        x = _pad_to_same(onnx, x, windows, 0)
    return _convolve(onnx, node, x, kernel, _window_attrs(windows) | (padding or {}))


def _convolve(onnx: Builder, node: Node, x: Value, kernel: Value, attrs: dict[str, Any]) -> Value:
    """Convolves a channels-first image, and returns the result in the node's own layout."""
    *kernel_shape, depth, filters = static.shape(kernel, "kernel")
    if node.op == "DepthwiseConv2dNative":
        groups = depth
        kernel = onnx.reshape(kernel, [*kernel_shape, 1, depth * filters])
    else:
        groups = (_channels(node, node.input(0)) or depth) // depth
    result = onnx.op("Conv", x, _kernel_for_onnx(onnx, kernel), group=groups, **attrs)
    return as_in_source(onnx, node, result, static.rank(kernel))


@maps("BatchToSpaceND", first=True)
def dilated_convolution(onnx: Builder, node: Node, _: Value, block: Value, crops: Value) -> Value:
    """Maps how TensorFlow dilates: SpaceToBatchND, a plain convolution and BatchToSpaceND."""
    rates = static.integers(block, "block shape")
    spread, layer = _nodes_of_dilation(node, len(rates))
    image, spread_block, paddings = (value_of(onnx, tensor) for tensor in spread.inputs)
    kernel = value_of(onnx, layer.input(1))
    kernel_shape = static.shape(kernel, "kernel")[:-2]
    extra_axes = [1] * (len(kernel_shape) - len(rates))
    is_one_row = kernel_shape[: len(extra_axes)] == tuple(extra_axes)
    if static.integers(spread_block, "block shape") != rates or not is_one_row:
        raise UnmappableError("is no dilated convolution")

    added = lengths.elements(onnx, spread.input(2), paddings, 2 * len(rates))
    removed = lengths.elements(onnx, node.input(2), crops, 2 * len(rates))
    amounts = [lengths.compute(onnx, "Sub", *pair) for pair in zip(added, removed, strict=True)]
    before = [0] * len(extra_axes) + amounts[::2]
    behind = [0] * len(extra_axes) + amounts[1::2]
    x = channels_first(onnx, layer, onnx.unsqueeze(image, extra_axes), len(kernel_shape) + 2)
    dilations = extra_axes + rates
    attrs = _window_attrs(
        [_Window(*pair) for pair in zip(kernel_shape, [1] * len(dilations), dilations, strict=True)]
    )
    if all(isinstance(amount, int) and amount >= 0 for amount in amounts):
        attrs["pads"] = before + behind
    else:
        x = onnx.op("Pad", x, pads=lengths.vector(onnx, [0, 0, *before, 0, 0, *behind]))
    return onnx.squeeze(_convolve(onnx, layer, x, kernel, attrs), extra_axes)


def _nodes_of_dilation(batch_to_space: Node, axes: int) -> tuple[Node, Node]:
    """Returns the SpaceToBatchND and the convolution. In one dimension, that has a dummy height."""

    def producer(node: Node) -> Node:
        before = node.input(0).node
        return before.input(0).node if axes == 1 and _changes_dummy_height(before) else before

    layer = producer(batch_to_space)
    if layer.op in _CONVOLUTIONS and _is_channels_last(layer) and layer.attrs["padding"] == "VALID":
        is_plain = {*layer.attrs["strides"], *layer.attrs["dilations"]} == {1}
        fits = len(layer.attrs["strides"]) - 2 == max(axes, 2)
        if is_plain and fits and producer(layer).op == "SpaceToBatchND":
            return producer(layer), layer
    raise UnmappableError("is no dilated convolution")


def _changes_dummy_height(node: Node) -> bool:
    """Returns whether a node only adds or drops a second axis of size 1, between ranks 3 and 4."""
    if node.op not in kinds.RESHAPES:
        return False
    shapes = node.graph.analyses.shapes
    row, image = sorted((shapes.sizes(one) or () for one in (node.input(0), node.output)), key=len)
    return len(row) == 3 and image == (row[0], 1, *row[1:])


@maps("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed_convolution(
    onnx: Builder, node: Node, output_sizes: Value, kernel: Value, image: Value
) -> Value:
    *kernel_shape, channels, _ = static.shape(kernel, "kernel")
    rank = static.rank(kernel)
    if _channels(node, node.output) not in (None, channels):
        raise UnmappableError("is a grouped transposed convolution")
    windows = _windows(node, kernel_shape, node.attrs["strides"])
    x = channels_first(onnx, node, image, rank)
    weights = _kernel_for_onnx(onnx, kernel)

    if cropping := _fixed_cropping(node, windows):
        result = onnx.op("ConvTranspose", x, weights, **_window_attrs(windows), **cropping)
        return as_in_source(onnx, node, result, rank)
    # The largest result that the input allows is cut down to the sizes that a run asks for.
    extra = [window.stride - 1 for window in windows]
    largest = onnx.op("ConvTranspose", x, weights, output_padding=extra, **_window_attrs(windows))
    wanted = lengths.elements(onnx, node.input(0), output_sizes)
    wanted = _spatial(node, wanted) if len(wanted) == rank else wanted
    cuts = _computed_cropping(onnx, node, largest, windows, wanted)
    return as_in_source(onnx, node, sliced(onnx, largest, cuts), rank)


def _fixed_cropping(node: Node, windows: Sequence[_Window]) -> dict[str, list[int]] | None:
    """Returns the attributes that give a transposed convolution its size, if constants can."""
    shapes = node.graph.analyses.shapes
    inputs = _spatial(node, shapes.sizes(node.input(2)) or (None,) * (len(windows) + 2))
    outputs = _spatial(node, shapes.sizes(node.output) or (None,) * (len(windows) + 2))
    lengths_out = []
    for window, size_in, size_out in zip(windows, inputs, outputs, strict=True):
        if isinstance(size_out, int):
            lengths_out.append(size_out)
        elif window.stride == 1 or sizes.are_equal(
            size_out, sizes.multiply(size_in, window.stride)
        ):
            lengths_out.append(window.span * window.stride)  # All multiples are cropped alike.
        else:
            return None

    pads = _fixed_pads(node, windows, lengths_out)
    assert pads is not None
    before = pads[: len(windows)]
    behind = []
    extra = []
    for window, length, first, last in zip(
        windows, lengths_out, before, pads[len(windows) :], strict=True
    ):
        unreached = (first + length + last - window.span) % window.stride
        behind.append(max(last - unreached, 0))
        extra.append(max(unreached - last, 0))
    return {"pads": before + behind, "output_padding": extra}


def _computed_cropping(
    onnx: Builder, node: Node, largest: Value, windows: Sequence[_Window], wanted: Sequence[Length]
) -> list[Cut]:
    starts: list[Length] = [*(_fixed_pads(node, windows, [None] * len(windows)) or ())]
    if not starts:
        for axis, (window, length) in enumerate(zip(windows, wanted, strict=True), start=2):
            size = lengths.of_axis(onnx, largest, axis)
            reached = lengths.compute(onnx, "Sub", size, window.stride - 1)
            excess = lengths.compute(onnx, "Sub", reached, length)
            total = lengths.if_negative(onnx, excess, 0, excess)
            starts.append(lengths.compute(onnx, "Div", total, 2))
    return [
        Cut(2 + index, starts[index], lengths.compute(onnx, "Add", length, starts[index]))
        for index, length in enumerate(wanted)
    ]


@maps("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(onnx: Builder, node: Node, image: Value) -> Value:
    return _pool(onnx, node, image, node.attrs["ksize"], node.attrs["strides"])


@maps("MaxPoolV2")
def pool_with_inputs(onnx: Builder, node: Node, image: Value, size: Value, strides: Value) -> Value:
    return _pool(
        onnx, node, image, static.integers(size, "window"), static.integers(strides, "strides")
    )


def _pool_windows(node: Node, size: Sequence[int], strides: Sequence[int]) -> list[_Window]:
    windows = _windows(node, _spatial(node, size), strides)
    if math.prod(window.size * window.stride for window in windows) != math.prod([*size, *strides]):
        raise UnmappableError("pools over channels")
    return windows


def _pool(
    onnx: Builder, node: Node, image: Value, size: Sequence[int], strides: Sequence[int]
) -> Value:
    windows = _pool_windows(node, size, strides)
    x = channels_first(onnx, node, image, len(size))
    attrs = _window_attrs(windows)
    op = "MaxPool" if node.op.startswith("Max") else "AveragePool"
    if padding := _padding_attrs(node, x, windows):
        result = onnx.op(op, x, **attrs, **padding)
    elif op == "MaxPool":
        lowest = -math.inf if x.dtype.is_float else np.iinfo(x.dtype.numpy).min
        result = onnx.op(op, _pad_to_same(onnx, x, windows, lowest), **attrs)
    else:
        # Padding does not count toward an average, so divide by the share of real pixels.
        ones = filled(onnx, onnx.op("Shape", x), onnx.constant(1, x.dtype))
        share = onnx.op(op, _pad_to_same(onnx, ones, windows, 0), **attrs)
        result = onnx.op("Div", onnx.op(op, _pad_to_same(onnx, x, windows, 0), **attrs), share)
    return as_in_source(onnx, node, result, len(size))


@maps("MaxPoolWithArgmax")
def pool_with_indices(onnx: Builder, node: Node, image: Value) -> list[Value]:
    windows = _pool_windows(node, node.attrs["ksize"], node.attrs["strides"])
    x = channels_first(onnx, node, image)
    padding = _padding_attrs(node, x, windows)
    if padding is None:
        raise UnmappableError("has padding that only --input-shape could fix")
    pooled, flat = onnx.op_with_outputs("MaxPool", 2, x, **_window_attrs(windows), **padding)

    def divide(dividend: Value, divisor: Length) -> tuple[Value, Value]:
        quotient = onnx.op("Div", dividend, divisor)
        return quotient, onnx.op("Sub", dividend, onnx.op("Mul", quotient, divisor))

    # ONNX counts through the batch channels-first, and TensorFlow channels-last.
    channels, height, width = (lengths.of_axis(onnx, x, axis) for axis in (1, 2, 3))
    area = lengths.compute(onnx, "Mul", height, width)
    plane, pixel = divide(flat, area)
    example, channel = divide(plane, channels)
    if node.attrs["include_batch_in_index"]:
        pixel = onnx.op("Add", onnx.op("Mul", example, area), pixel)
    indices = onnx.op("Add", onnx.op("Mul", pixel, channels), channel)
    indices = onnx.cast(indices, node.attrs["Targmax"])
    return [as_in_source(onnx, node, pooled), as_in_source(onnx, node, indices)]


@maps("LRN")
def local_response_normalization(onnx: Builder, node: Node, image: Value) -> Value:
    attrs = node.attrs
    size = 2 * attrs["depth_radius"] + 1
    x = channels_first(onnx, node, image)
    alpha = attrs["alpha"] * size  # ONNX takes the mean of the squares, not their sum.
    result = onnx.op("LRN", x, size=size, alpha=alpha, beta=attrs["beta"], bias=attrs["bias"])
    return as_in_source(onnx, node, result)
