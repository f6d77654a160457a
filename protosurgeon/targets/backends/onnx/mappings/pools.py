"""Maps pools, and the normalization over a window of channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.targets.backends.onnx import lengths, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.mappings.shapes import filled
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps
from protosurgeon.targets.backends.onnx.windows import (
    Window,
    as_in_source,
    channels_first,
    pad_to_same,
    padding_attrs,
    spatial,
    window_attrs,
    windows_of,
)


@maps("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(onnx: Builder, node: Node, image: Value) -> Value:
    return _pool(onnx, node, image, node.attrs["ksize"], node.attrs["strides"])


@maps("MaxPoolV2")
def pool_with_inputs(onnx: Builder, node: Node, image: Value, size: Value, strides: Value) -> Value:
    window = static.integers(size, "window")
    return _pool(onnx, node, image, window, static.integers(strides, "strides"))


def _pool_windows(node: Node, size: Sequence[int], strides: Sequence[int]) -> list[Window]:
    windows = windows_of(node, spatial(node, size), strides)
    if math.prod(window.size * window.stride for window in windows) != math.prod([*size, *strides]):
        raise UnmappableError("pools over channels")
    return windows


def _pool(
    onnx: Builder, node: Node, image: Value, size: Sequence[int], strides: Sequence[int]
) -> Value:
    windows = _pool_windows(node, size, strides)
    x = channels_first(onnx, node, image, len(size))
    attrs = window_attrs(windows)
    op = "MaxPool" if node.op.startswith("Max") else "AveragePool"
    if padding := padding_attrs(node, x, windows):
        result = onnx.op(op, x, **attrs, **padding)
    elif op == "MaxPool":
        lowest = -math.inf if x.dtype.is_float else np.iinfo(x.dtype.numpy).min
        result = onnx.op(op, pad_to_same(onnx, x, windows, lowest), **attrs)
    else:
        # Padding does not count toward an average, so divide by the share of real pixels.
        ones = filled(onnx, onnx.op("Shape", x), onnx.constant(1, x.dtype))
        share = onnx.op(op, pad_to_same(onnx, ones, windows, 0), **attrs)
        result = onnx.op("Div", onnx.op(op, pad_to_same(onnx, x, windows, 0), **attrs), share)
    return as_in_source(onnx, node, result, len(size))


@maps("MaxPoolWithArgmax")
def pool_with_indices(onnx: Builder, node: Node, image: Value) -> list[Value]:
    windows = _pool_windows(node, node.attrs["ksize"], node.attrs["strides"])
    x = channels_first(onnx, node, image)
    padding = padding_attrs(node, x, windows)
    if padding is None:
        raise UnmappableError(
            "has padding that depends on a dynamic size, which --input-shape may make static"
        )
    pooled, flat = onnx.op_with_outputs("MaxPool", 2, x, **window_attrs(windows), **padding)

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
