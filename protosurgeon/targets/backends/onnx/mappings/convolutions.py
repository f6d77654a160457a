"""Maps plain, dilated and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds, sizes
from protosurgeon.targets.backends.onnx import lengths, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.mappings.slicing import Cut, sliced
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps, value_of
from protosurgeon.targets.backends.onnx.windows import (
    Window,
    as_in_source,
    channels_first,
    channels_of,
    fixed_pads,
    is_channels_last,
    pad_to_same,
    padding_attrs,
    spatial,
    window_attrs,
    windows_of,
)

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def _kernel_for_onnx(onnx: Builder, kernel: Value) -> Value:
    """Moves the two channel axes from the end of a kernel to its front, in reverse."""
    *pixels, first, second = range(static.rank(kernel))
    return onnx.transpose(kernel, [second, first, *pixels])


@maps(*_CONVOLUTIONS)
def convolution(onnx: Builder, node: Node, image: Value, kernel: Value) -> Value:
    kernel_shape = static.shape(kernel, "kernel")
    x = channels_first(onnx, node, image, len(kernel_shape))
    windows = windows_of(node, kernel_shape[:-2], node.attrs["strides"])
    padding = padding_attrs(node, x, windows)
    if padding is None:
        x = pad_to_same(onnx, x, windows, 0)
    return _convolve(onnx, node, x, kernel, window_attrs(windows) | (padding or {}))


def _convolve(onnx: Builder, node: Node, x: Value, kernel: Value, attrs: dict[str, Any]) -> Value:
    """Convolves a channels-first image, and returns the result in the node's own layout."""
    *kernel_shape, depth, filters = static.shape(kernel, "kernel")
    if node.op == "DepthwiseConv2dNative":
        groups = depth
        kernel = onnx.reshape(kernel, [*kernel_shape, 1, depth * filters])
    else:
        groups = (channels_of(node, node.input(0)) or depth) // depth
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
        raise UnmappableError("is not part of a dilated convolution")

    added = lengths.elements(onnx, spread.input(2), paddings, 2 * len(rates))
    removed = lengths.elements(onnx, node.input(2), crops, 2 * len(rates))
    amounts = [lengths.compute(onnx, "Sub", *pair) for pair in zip(added, removed, strict=True)]
    before = [0] * len(extra_axes) + amounts[::2]
    behind = [0] * len(extra_axes) + amounts[1::2]
    x = channels_first(onnx, layer, onnx.unsqueeze(image, extra_axes), len(kernel_shape) + 2)
    per_axis = zip(kernel_shape, extra_axes + rates, strict=True)
    attrs = window_attrs([Window(size, stride=1, dilation=rate) for size, rate in per_axis])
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
    if layer.op in _CONVOLUTIONS and is_channels_last(layer) and layer.attrs["padding"] == "VALID":
        is_plain = {*layer.attrs["strides"], *layer.attrs["dilations"]} == {1}
        fits = len(layer.attrs["strides"]) - 2 == max(axes, 2)
        if is_plain and fits and producer(layer).op == "SpaceToBatchND":
            return producer(layer), layer
    raise UnmappableError("is not part of a dilated convolution")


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
    if channels_of(node, node.output) not in (None, channels):
        raise UnmappableError("is a grouped transposed convolution")
    windows = windows_of(node, kernel_shape, node.attrs["strides"])
    x = channels_first(onnx, node, image, rank)
    weights = _kernel_for_onnx(onnx, kernel)

    if cropping := _fixed_cropping(node, windows):
        result = onnx.op("ConvTranspose", x, weights, **window_attrs(windows), **cropping)
        return as_in_source(onnx, node, result, rank)
    # The largest result that the input allows is cut down to the sizes that a run asks for.
    extra = [window.stride - 1 for window in windows]
    largest = onnx.op("ConvTranspose", x, weights, output_padding=extra, **window_attrs(windows))
    wanted = lengths.elements(onnx, node.input(0), output_sizes)
    wanted = spatial(node, wanted) if len(wanted) == rank else wanted
    cuts = _computed_cropping(onnx, node, largest, windows, wanted)
    return as_in_source(onnx, node, sliced(onnx, largest, cuts), rank)


def _fixed_cropping(node: Node, windows: Sequence[Window]) -> dict[str, list[int]] | None:
    """Returns the attributes that give a transposed convolution its size, if constants can."""
    shapes = node.graph.analyses.shapes
    unknown = (None,) * (len(windows) + 2)
    inputs = spatial(node, shapes.sizes(node.input(2)) or unknown)
    outputs = spatial(node, shapes.sizes(node.output) or unknown)
    output_lengths = []
    for window, size_in, size_out in zip(windows, inputs, outputs, strict=True):
        is_multiple = sizes.are_equal(size_out, sizes.multiply(size_in, window.stride))
        if isinstance(size_out, int):
            output_lengths.append(size_out)
        elif is_multiple or window.stride == 1:
            output_lengths.append(window.span * window.stride)  # All multiples are cropped alike.
        else:
            return None

    # These pad the forward convolution, whose last window may end before its padded input does.
    pads = fixed_pads(node, windows, output_lengths)
    assert pads is not None
    extra = []
    for axis, window in enumerate(windows):
        end = len(windows) + axis
        unreached = (pads[axis] + output_lengths[axis] + pads[end] - window.span) % window.stride
        extra.append(max(unreached - pads[end], 0))
        pads[end] = max(pads[end] - unreached, 0)
    return {"pads": pads, "output_padding": extra}


def _computed_cropping(
    onnx: Builder, node: Node, largest: Value, windows: Sequence[Window], wanted: Sequence[Length]
) -> list[Cut]:
    """Returns the cuts that take the wanted sizes out of the largest result."""
    pads = fixed_pads(node, windows, [None] * len(windows))
    cuts = []
    for index, (window, length) in enumerate(zip(windows, wanted, strict=True)):
        axis = 2 + index
        start: Length
        if pads is None:
            size = lengths.of_axis(onnx, largest, axis)
            reached = lengths.compute(onnx, "Sub", size, window.stride - 1)
            excess = lengths.compute(onnx, "Sub", reached, length)
            start = lengths.compute(onnx, "Div", lengths.if_negative(onnx, excess, 0, excess), 2)
        else:
            start = pads[index]
        cuts.append(Cut(axis, start, lengths.compute(onnx, "Add", length, start)))
    return cuts
