"""Batch norm, convolutions and resizing."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.arrays import Array
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.passes.batch_norm import FUSED_NORMS
from protosurgeon.passes.convolutions import dilated
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule

_CONVOLUTION = op("Conv2D", "DepthwiseConv2dNative")


@rule(op(*FUSED_NORMS)("x", "gamma", "beta", "mean", "variance", data_format=("NHWC", "NDHWC").__contains__))
def spell_out_batch_norm(root: Node, x: Tensor, gamma: Tensor, beta: Tensor, mean: Any, variance: Any) -> Any:
    if x.dtype != gamma.dtype:
        return None
    if not root.attrs["is_training"]:
        scale = op.Rsqrt(op.AddV2(variance, root.attrs["epsilon"])) * gamma
        return op.Mul(x, scale) + op.Sub(beta, scale * mean)
    axes = np.arange(len(root.attrs["data_format"]) - 1, dtype=np.int32)
    centred = op.Sub(x, op.Mean(x, axes))
    return centred * (op.Rsqrt(op.Mean(centred * centred, axes) + root.attrs["epsilon"]) * gamma) + beta


@rule(_CONVOLUTION("x", "kernel", padding="EXPLICIT", data_format="NHWC"))
def pad_before_convolution(root: Node, x: Tensor, kernel: Tensor) -> Any:
    margins = np.reshape(root.attrs["explicit_paddings"], (4, 2)).astype(np.int32)
    return op(root.op)(op.Pad(x, margins), kernel, **root.attrs.of_op(padding="VALID", explicit_paddings=[]))


@rule(op.Conv2D("x", const("kernel"), dilations=lambda rates: any(rate > 1 for rate in rates), data_format="NHWC"))
def dilate_kernel(root: Node, x: Tensor, kernel: Array) -> Any:
    return op.Conv2D(x, dilated(kernel, root.attrs["dilations"][1:3]), **root.attrs.of_op(dilations=[1] * 4))


def channel_groups(node: Node) -> int:
    image, kernel = (tensor.shape for tensor in node.inputs)
    if not (image and kernel and len(image) == len(kernel) == 4 and node.attrs["data_format"] == "NHWC"):
        return 1
    return (image[3] or 0) // (kernel[2] or 1)


@rule(op.Conv2D("x", const("kernel"), where=lambda node: channel_groups(node) > 1))
def split_groups(root: Node, x: Tensor, kernel: Array) -> Any:
    groups = channel_groups(root)
    if kernel.shape[3] % groups:
        return None
    parts = op.Split(3, x, num_split=groups)
    kernels = enumerate(np.split(kernel, groups, 3))
    return op.ConcatV2(*(op.Conv2D(parts[index], own, **root.attrs.of_op()) for index, own in kernels), 3)


@rule(op("ResizeBilinear", "ResizeNearestNeighbor")("x", "size"))
def resize_by_gathering(root: Node, x: Any, size: Tensor) -> Any:
    """One axis at a time, at the positions that TensorFlow's kernel would read."""
    is_nearest, shape = root.op == "ResizeNearestNeighbor", op.Shape(x)
    is_aligned, is_centred = root.attrs["align_corners"], root.attrs["half_pixel_centers"]
    x = x if is_nearest else op.Cast(x, DstT="float32")
    for axis in (1, 2):
        old, new = (op.Cast(length, DstT="float32") for length in (op.Gather(shape, axis), op.Gather(size, axis - 1)))
        steps = op.Cast(op.Range(0, op.Gather(size, axis - 1), 1), DstT="float32")
        ratio = (old - 1) / op.Maximum(new - 1, 1) if is_aligned else old / new
        positions = (steps + 0.5 if is_centred else steps) * ratio

        def at(position: Any, x: Any = x, axis: int = axis, old: Any = old) -> Any:
            return op.GatherV2(x, op.Cast(op.Minimum(op.Maximum(position, 0), old - 1), DstT="int32"), axis)

        if is_nearest:
            x = at(op.Floor(positions + 0.5 if is_aligned else positions))
        else:
            positions = positions - 0.5 if is_centred else positions
            below = op.Floor(positions)
            weight = op.Reshape(positions - below, np.array([-1, *[1] * (3 - axis)], np.int32))
            x = (low := at(below)) + (at(below + 1) - low) * weight
    return x
