"""Lowers batch normalization and convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.passes.convolutions import dilated
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule

_IMAGE_RANK = 4
_CHANNEL_AXIS = 3
_SPATIAL_AXES = (1, 2)
_NORM = op(*sorted(kinds.FUSED_BATCH_NORMS))


def _is_channels_last(data_format: str) -> bool:
    return data_format in ("NHWC", "NDHWC")


@rule(_NORM("x", "gamma", "beta", "mean", "variance", data_format=_is_channels_last))
def spell_out_batch_norm(
    root: Node, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor
) -> Any:
    """Decomposes a fused batch norm into arithmetic. In training mode, it uses batch statistics."""
    if x.dtype != gamma.dtype:
        return None
    epsilon = root.attrs["epsilon"]
    if not root.attrs["is_training"]:
        scale = op.Rsqrt(op.AddV2(variance, epsilon)) * gamma
        return op.Mul(x, scale) + op.Sub(beta, scale * mean)

    rank = len(root.attrs["data_format"])
    axes = np.arange(rank - 1, dtype=np.int32)
    centered = op.Sub(x, op.Mean(x, axes))
    batch_variance = op.Mean(centered * centered, axes)
    return centered * (op.Rsqrt(batch_variance + epsilon) * gamma) + beta


@rule(op("Conv2D", "DepthwiseConv2dNative")("x", "kernel", padding="EXPLICIT", data_format="NHWC"))
def pad_before_convolution(root: Node, x: Tensor, kernel: Tensor) -> Any:
    """Moves a convolution's explicit padding into a Pad before it."""
    padding = np.array(root.attrs["explicit_paddings"], np.int32).reshape(_IMAGE_RANK, 2)
    attrs = root.attrs.of_op(padding="VALID", explicit_paddings=[])
    return op(root.op)(op.Pad(x, padding), kernel, **attrs)


def is_dilated(convolution: Node) -> bool:
    """Returns whether a convolution is dilated along any axis."""
    return any(rate > 1 for rate in convolution.attrs["dilations"])


@rule(op.Conv2D("x", const("kernel"), where=is_dilated, data_format="NHWC"))
def dilate_kernel(root: Node, x: Tensor, kernel: Array) -> Any:
    """Replaces a convolution's dilation by zeros between the weights of its kernel."""
    rates = [root.attrs["dilations"][axis] for axis in _SPATIAL_AXES]
    attrs = root.attrs.of_op(dilations=[1] * _IMAGE_RANK)
    return op.Conv2D(x, dilated(kernel, rates), **attrs)


def is_grouped(convolution: Node) -> bool:
    """Returns whether a Conv2D is known to split its channels into groups."""
    return _group_count(convolution) > 1


def _group_count(convolution: Node) -> int:
    """Returns the number of groups in a channels-last Conv2D, or 1 where it is unknown."""
    if convolution.attrs["data_format"] != "NHWC":
        return 1
    image, kernel = convolution.inputs
    _, _, _, channels = _image_shape(image)
    _, _, group_channels, _ = _image_shape(kernel)
    if not channels or not group_channels:
        return 1
    return channels // group_channels


def _image_shape(tensor: Tensor) -> tuple[int | None, ...]:
    """Returns the four sizes of an image or a kernel, with None for those that are unknown."""
    shape = tensor.shape
    return shape if shape and len(shape) == _IMAGE_RANK else (None,) * _IMAGE_RANK


def _suits_depthwise(convolution: Node) -> bool:
    """Returns whether the depthwise kernel of every TensorFlow takes a convolution's attrs."""
    attrs = convolution.attrs
    has_square_strides = len({attrs["strides"][axis] for axis in _SPATIAL_AXES}) == 1
    is_plain = attrs["T"] == "float32" and attrs["padding"] != "EXPLICIT"
    return has_square_strides and is_plain and not is_dilated(convolution)


@rule(op.Conv2D("x", const("kernel"), where=is_grouped))
def split_groups(root: Node, x: Tensor, kernel: Array) -> Any:
    """Replaces a grouped convolution by a depthwise one, or else by one for each group."""
    groups = _group_count(root)
    height, width, group_channels, filters = kernel.shape
    if filters % groups:
        return None
    if group_channels == 1 and _suits_depthwise(root):
        by_channel = kernel.reshape(height, width, groups, -1)
        strides = root.attrs["strides"]
        return op.DepthwiseConv2dNative(
            x, by_channel, strides=strides, padding=root.attrs["padding"]
        )
    images = op.Split(_CHANNEL_AXIS, x, num_split=groups)
    kernels = np.split(kernel, groups, axis=-1)
    attrs = root.attrs.of_op()
    results = [op.Conv2D(images[group], kernels[group], **attrs) for group in range(groups)]
    return op.ConcatV2(*results, _CHANNEL_AXIS)


def multiplies_channels(convolution: Node) -> bool:
    """Returns whether a depthwise convolution has several kernels for each channel."""
    multiplier = _image_shape(convolution.inputs[1])[-1]
    return multiplier is not None and multiplier > 1


@rule(op.DepthwiseConv2dNative("x", const("kernel"), where=multiplies_channels, data_format="NHWC"))
def repeat_channels(root: Node, x: Tensor, kernel: Array) -> Any:
    """Repeats the input channels of a depthwise convolution, so that its multiplier becomes 1."""
    height, width, channels, multiplier = kernel.shape
    sources = np.arange(channels, dtype=np.int32).repeat(multiplier)
    repeated = op.GatherV2(x, sources, _CHANNEL_AXIS)
    single_kernels = kernel.reshape(height, width, -1, 1)
    return op.DepthwiseConv2dNative(repeated, single_kernels, **root.attrs.of_op())
