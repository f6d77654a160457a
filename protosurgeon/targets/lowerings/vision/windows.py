"""Lowers the ops that slide a window over an image or a volume."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    column,
    concat,
    dtype_of,
    finite,
    indices_below,
    is_between,
    is_real,
    scalar,
    size,
    take,
    where,
)


class _Windows(NamedTuple):
    values: Any
    """Has the axes batch, window, place in the window, and channel."""
    counts: list[Any]
    """Holds the number of windows along each spatial axis."""


def _windows(node: Node, x: Any, extents: Sequence[int], padding_value: Any) -> _Windows:
    """Gathers the windows of a node's strides, rates and padding, from the flattened pixels."""
    strides = node.attrs["strides"]
    rates = node.attrs.get("rates", [1] * len(strides))
    offsets_by_axis = np.indices(extents, np.int32).reshape(len(extents), -1)
    sources: Any = np.zeros(math.prod(extents), np.int32)
    is_inside: Any = True
    pixel_count: Any = 1
    counts: list[Any] = []
    for axis, offsets in enumerate(offsets_by_axis, start=1):
        length = size(x, axis)
        span = (extents[axis - 1] - 1) * rates[axis] + 1
        starts = _window_starts(length, span, strides[axis], node.attrs["padding"])
        places = column(starts) + offsets * rates[axis]
        if counts:
            sources = op.ExpandDims(sources, -2)
            is_inside = op.ExpandDims(is_inside, -2)
        sources = length * sources + places
        is_inside = op.LogicalAnd(is_inside, is_between(places, 0, length - 1))
        pixel_count *= length
        counts.append(op.Size(starts))

    batch = size(x, 0)
    channels = size(x, -1)
    pixels = op.Reshape(x, op.Pack(batch, pixel_count, channels))
    if node.attrs["padding"] == "SAME":
        pixels = concat(pixels, op.Fill(op.Pack(batch, 1, channels), padding_value), axis=1)
        sources = where(is_inside, sources, pixel_count)
    return _Windows(take(pixels, op.Reshape(sources, [-1, math.prod(extents)]), 1), counts)


def _window_starts(length: Any, span: int, stride: int, padding: str) -> Any:
    if padding == "VALID":
        return indices_below(op.FloorDiv(op.Maximum(length - span + stride, 0), stride)) * stride
    count = op.FloorDiv(length + (stride - 1), stride)
    total_padding = op.Maximum((count - 1) * stride + span - length, 0)
    return indices_below(count) * stride - op.FloorDiv(total_padding, 2)


@rule(op("ExtractImagePatches", "ExtractVolumePatches")("x"))
def patches_by_gathering(root: Node, x: Any) -> Any:
    """Rewrites the extraction of patches as one gather."""
    extents = root.attrs["ksizes"][1:-1]
    windows = _windows(root, x, extents, scalar(0, dtype_of(x)))
    depth = size(x, -1) * math.prod(extents)
    return op.Reshape(windows.values, op.Pack(size(x, 0), *windows.counts, depth))


@rule(op.Dilation2D("x", "kernel", T=lambda dtype: dtype.is_float))
def dilate_by_gathering(root: Node, x: Any, kernel: Any) -> Any:
    """Rewrites a morphological dilation as the maximum of each window plus the kernel."""
    if not kernel.shape or None in kernel.shape[:2]:
        return None
    extents = kernel.shape[:2]
    infinity = scalar(-math.inf, dtype_of(x))
    windows = _windows(root, x, extents, infinity)
    maxima = op.Max(windows.values + op.Reshape(kernel, [math.prod(extents), -1]), 2)
    maxima = op.Maximum(maxima, finite(infinity))
    return op.Reshape(maxima, op.Pack(size(x, 0), *windows.counts, size(x, -1)))


@rule(op("MaxPool3D", "AvgPool3D")("x", data_format="NDHWC", T=is_real))
def pool_in_two_steps(root: Node, x: Any) -> Any:
    """Rewrites a 3-D pool as a 2-D pool of each slice, and another across the slices."""
    pool = op(root.op.removesuffix("3D"))
    _, depth_extent, *extents, channel_extent = root.attrs["ksize"]
    _, depth_stride, *strides, channel_stride = root.attrs["strides"]
    if channel_extent != 1 or channel_stride != 1:
        return None
    padding = root.attrs["padding"]
    batch, depth, height, width, channels = [size(x, axis) for axis in range(5)]

    slices = op.Reshape(x, op.Pack(batch * depth, height, width, channels))
    slices = pool(slices, ksize=[1, *extents, 1], strides=[1, *strides, 1], padding=padding)
    height = size(slices, 1)
    width = size(slices, 2)
    stacks = op.Reshape(slices, op.Pack(batch, depth, height * width, channels))
    stacks = pool(
        stacks, ksize=[1, depth_extent, 1, 1], strides=[1, depth_stride, 1, 1], padding=padding
    )
    return op.Reshape(stacks, op.Pack(batch, size(stacks, 1), height, width, channels))
