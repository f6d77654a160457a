"""Batch norm, convolutions and resizing."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.passes.batch_norm import FUSED_NORMS
from protosurgeon.passes.convolutions import dilated
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule

_CONVOLUTION = op("Conv2D", "DepthwiseConv2dNative")


@rule(
    op(*FUSED_NORMS)(
        "x", "gamma", "beta", "mean", "variance", data_format=("NHWC", "NDHWC").__contains__
    )
)
def spell_out_batch_norm(
    root: Node, x: Tensor, gamma: Tensor, beta: Tensor, mean: Any, variance: Any
) -> Any:
    if x.dtype != gamma.dtype:
        return None
    if not root.attrs["is_training"]:
        scale = op.Rsqrt(op.AddV2(variance, root.attrs["epsilon"])) * gamma
        return op.Mul(x, scale) + op.Sub(beta, scale * mean)
    axes = np.arange(len(root.attrs["data_format"]) - 1, dtype=np.int32)
    centred = op.Sub(x, op.Mean(x, axes))
    return (
        centred * (op.Rsqrt(op.Mean(centred * centred, axes) + root.attrs["epsilon"]) * gamma)
        + beta
    )


@rule(_CONVOLUTION("x", "kernel", padding="EXPLICIT", data_format="NHWC"))
def pad_before_convolution(root: Node, x: Tensor, kernel: Tensor) -> Any:
    margins = np.reshape(root.attrs["explicit_paddings"], (4, 2)).astype(np.int32)
    return op(root.op)(
        op.Pad(x, margins), kernel, **root.attrs.of_op(padding="VALID", explicit_paddings=[])
    )


def is_dilated(node: Node) -> bool:
    return any(rate > 1 for rate in node.attrs["dilations"])


@rule(op.Conv2D("x", const("kernel"), where=is_dilated, data_format="NHWC"))
def dilate_kernel(root: Node, x: Tensor, kernel: Array) -> Any:
    return op.Conv2D(
        x, dilated(kernel, root.attrs["dilations"][1:3]), **root.attrs.of_op(dilations=[1] * 4)
    )


def channel_groups(node: Node) -> int:
    image, kernel = (tensor.shape for tensor in node.inputs)
    if not (
        image and kernel and len(image) == len(kernel) == 4 and node.attrs["data_format"] == "NHWC"
    ):
        return 1
    return (image[3] or 0) // (kernel[2] or 1)


@rule(op.Conv2D("x", const("kernel"), where=lambda node: channel_groups(node) > 1))
def split_groups(root: Node, x: Tensor, kernel: Array) -> Any:
    groups = channel_groups(root)
    if kernel.shape[3] % groups:
        return None
    parts = op.Split(3, x, num_split=groups)
    kernels = enumerate(np.split(kernel, groups, 3))
    return op.ConcatV2(
        *(op.Conv2D(parts[index], own, **root.attrs.of_op()) for index, own in kernels), 3
    )


def is_grouped(node: Node) -> bool:
    return channel_groups(node) > 1


def is_padded_unevenly(node: Node) -> bool:
    return bool(uneven_margins(node))


def multiplies_channels(node: Node) -> bool:
    return ((node.inputs[1].shape or (1,))[-1] or 1) > 1


@rule(op.DepthwiseConv2dNative("x", const("kernel"), where=multiplies_channels, data_format="NHWC"))
def repeat_channels(root: Node, x: Tensor, kernel: Array) -> Any:
    height, width, channels, multiplier = kernel.shape
    repeated = op.GatherV2(x, np.arange(channels, dtype=np.int32).repeat(multiplier), 3)
    return op.DepthwiseConv2dNative(
        repeated, kernel.reshape(height, width, -1, 1), **root.attrs.of_op()
    )


def uneven_margins(node: Node) -> list[int]:
    """What a transposed convolution crops from its height and width, unless that is the same on both sides."""
    (_, kernel, image), result = (tensor.shape for tensor in node.inputs), node.output.shape
    if node.attrs["padding"] != "SAME" or is_dilated(node) or not (kernel and image and result):
        return []
    axes = zip(image[1:3], node.attrs["strides"][1:3], kernel[:2], result[1:3], strict=True)
    margins = [
        (old - 1) * step + reach - new if old and reach and new else -1
        for old, step, reach, new in axes
    ]
    return margins if min(margins) >= 0 and any(margin % 2 for margin in margins) else []


@rule(op.Conv2DBackpropInput("sizes", "kernel", "x", where=uneven_margins, data_format="NHWC"))
def crop_after_transposed_convolution(root: Node, sizes: Tensor, kernel: Tensor, x: Tensor) -> Any:
    (rows, columns), (_, height, width, channels) = (
        uneven_margins(root),
        cast("Any", root.output.shape),
    )
    batch = op.StridedSlice(sizes, [0], [1], [1], shrink_axis_mask=1)
    whole = op.Pack(batch, height + rows, width + columns, channels)
    uncropped = op.Conv2DBackpropInput(whole, kernel, x, **root.attrs.of_op(padding="VALID"))
    return op.Slice(uncropped, [0, rows // 2, columns // 2, 0], [-1, height, width, -1])


def has_inexact_ratio(resize: Node) -> bool:
    """ONNX resizes by a ratio in floats, which may land on another pixel or size than TensorFlow's does."""
    image, size = resize.inputs
    asking = [reader for reader in image.consumers if reader.op == "Shape"]
    factors = set()
    for guess in (7, 11):  # an open size is exact where the new one is a multiple of it
        old = np.array([length or guess for length in image.shape or (None,) * 4], np.int32)
        new = evaluate(size, dict.fromkeys(asking, old))
        if (
            new is None
            or new.shape != (2,)
            or len(old) != 4
            or (new % old[1:3]).any()
            or (new <= 0).any()
        ):
            return True
        factors.add(tuple(new // old[1:3]))
    return len(factors) > 1 or any(
        float(np.float32(1 / factor)) < 1 / factor for factor in factors.pop()
    )


@rule(
    op.ResizeNearestNeighbor(
        "x", "size", half_pixel_centers=True, where=lambda node: not has_inexact_ratio(node)
    )
)
def repeat_pixels(x: Tensor, size: Tensor) -> Any:
    """At a whole factor, the centres make no difference."""
    return op.ResizeNearestNeighbor(x, size, half_pixel_centers=False)


@rule(op("ResizeBilinear", "ResizeNearestNeighbor")("x", "size"))
def resize_by_gathering(root: Node, x: Any, size: Tensor) -> Any:
    """One axis at a time, at the positions that TensorFlow's kernel would read."""
    is_nearest, shape = root.op == "ResizeNearestNeighbor", op.Shape(x)
    is_aligned, is_centred = root.attrs["align_corners"], root.attrs["half_pixel_centers"]
    x = x if is_nearest else op.Cast(x, DstT="float32")
    for axis in (1, 2):
        old, new = (
            op.Cast(length, DstT="float32")
            for length in (op.Gather(shape, axis), op.Gather(size, axis - 1))
        )
        steps = op.Cast(op.Range(0, op.Gather(size, axis - 1), 1), DstT="float32")
        ratio = (old - 1) / op.Maximum(new - 1, 1) if is_aligned else old / new
        positions = (steps + 0.5 if is_centred else steps) * ratio

        def at(position: Any, x: Any = x, axis: int = axis, old: Any = old) -> Any:
            return op.GatherV2(
                x, op.Cast(op.Minimum(op.Maximum(position, 0), old - 1), DstT="int32"), axis
            )

        if is_nearest:
            x = at(op.Floor(positions + 0.5 if is_aligned else positions))
        else:
            positions = positions - 0.5 if is_centred else positions
            below = op.Floor(positions)
            weight = op.Reshape(positions - below, np.array([-1, *[1] * (3 - axis)], np.int32))
            x = (low := at(below)) + (at(below + 1) - low) * weight
    return x
