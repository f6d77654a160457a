"""Fuses what surrounds a convolution into it, for runtimes that prefer the fused ops."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.limits import MAX_CONSTANT_BYTES
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.rewrite.patterns import Call, Pattern, capture, const, op
from protosurgeon.rewrite.pipeline import rule_pass

_PLAIN: dict[str, Any] = {"data_format": "NHWC", "dilations": [1, 1, 1, 1]}
"""The only attrs that the fused ops can express."""
_UNIT_STRIDES = [1, 1, 1, 1]
_CACHE_BYTES = 2**23
"""The size of the cache in which a fused kernel keeps the rows under its window."""
_LONGEST_VALID_STRIDE = 3


def _is_one_image(tensor: Tensor) -> bool:
    """The fused kernels give the later images of a batch rows of the first."""
    shape = tensor.shape
    return shape is not None and shape[:1] == (1,)


def _suits_fused_kernels(convolution: Node) -> bool:
    """Tells whether the fused kernels, which take no groups, would get a Conv2D right."""
    image, kernel = (tensor.shape for tensor in convolution.inputs)
    if not image or not kernel:
        return False
    height, width, depth = kernel[:3]
    under_window = shapes.size((height, *image[2:]))
    if not height or not width or not under_window or image[3] != depth:
        return False
    attrs = convolution.attrs
    if 2 * under_window * attrs["T"].itemsize > _CACHE_BYTES:  # twice, for the padding of SAME
        return False
    # At longer strides, they shift the image.
    longest_strides = {"VALID": _LONGEST_VALID_STRIDE, "SAME": min(height, width) + 1}
    return bool(max(attrs["strides"]) <= longest_strides.get(attrs["padding"], 0))


def _convolution(source: Pattern) -> Call:
    def is_float(dtype: str) -> bool:
        return dtype in ("float16", "float32", "float64")

    return op.Conv2D(source, "kernel", where=_suits_fused_kernels, T=is_float, **_PLAIN)


def _mirrored(source: Pattern) -> Call:
    def is_spatial(tensor: Tensor) -> bool:
        paddings = constants.value_of(tensor)
        return paddings is not None and not paddings[[0, -1]].any()

    return op.MirrorPad(source, capture("paddings", is_spatial), Tpaddings="int32", name="pad")


_IMAGE = capture("x", _is_one_image)
_RESIZED = op.ResizeBilinear(_IMAGE, "size", half_pixel_centers=False, T="float32", name="resize")


def _window(convolution: Node) -> dict[str, Any]:
    return {name: convolution.attrs[name] for name in ("strides", "padding")}


@rule_pass(_convolution(_mirrored(_IMAGE)))
def fuse_pad_and_conv(root: Node, x: Tensor, paddings: Tensor, kernel: Tensor, pad: Node) -> Any:
    """Fuses MirrorPad and Conv2D into FusedPadConv2D."""
    return op.FusedPadConv2D(x, paddings, kernel, mode=pad.attrs["mode"], **_window(root))


def _resizing_convolution(root: Node, resize: Node, paddings: Any, mode: str) -> Call:
    image, size = resize.inputs
    attrs = {"mode": mode, "resize_align_corners": resize.attrs["align_corners"], **_window(root)}
    return op.FusedResizeAndPadConv2D(image, size, paddings, root.input(1), **attrs)


@rule_pass(_convolution(_RESIZED))
def fuse_resize_and_conv(root: Node, resize: Node) -> Any:
    """Fuses ResizeBilinear and Conv2D into FusedResizeAndPadConv2D."""
    return _resizing_convolution(root, resize, np.zeros((4, 2), np.int32), "REFLECT")


@rule_pass(_convolution(_mirrored(_RESIZED)))
def fuse_resize_pad_and_conv(root: Node, resize: Node, pad: Node, paddings: Tensor) -> Any:
    """Fuses ResizeBilinear, MirrorPad and Conv2D into FusedResizeAndPadConv2D."""
    return _resizing_convolution(root, resize, paddings, pad.attrs["mode"])


_IN_BATCHES = op("Conv2D", "DepthwiseConv2dNative")(
    op.SpaceToBatchND("x", const("rates"), "paddings"),
    const("kernel"),
    padding="VALID",
    strides=_UNIT_STRIDES,
    name="convolution",
    **_PLAIN,
)


@rule_pass(op.BatchToSpaceND(_IN_BATCHES, const("rates"), "crops"))
def flatten_atrous_conv(
    x: Tensor, rates: Array, paddings: Tensor, kernel: Array, convolution: Node, crops: Tensor
) -> Any:
    """Turns a convolution between SpaceToBatchND and BatchToSpaceND into one of a larger kernel."""
    if rates.shape != (2,):
        return None
    kernel = dilated(kernel, rates)

    def convolve(image: Any, padding: str) -> Call:
        return op(convolution.op)(image, kernel, strides=_UNIT_STRIDES, padding=padding)

    unpadded_axis = np.zeros((1, 2), rates.dtype)
    added = constants.value_of(paddings)
    cropped = constants.value_of(crops)
    if added is None or cropped is None:
        computed = op.ConcatV2(unpadded_axis, op.Sub(paddings, crops), unpadded_axis, 0)
        return convolve(op.Pad(x, computed), "VALID")
    net = added - cropped
    if (net < 0).any():
        return None
    window = np.array(kernel.shape[:2])
    if np.array_equal(net, np.stack([(window - 1) // 2, window // 2], axis=1)):
        return convolve(x, "SAME")
    if net.any():
        return convolve(op.Pad(x, np.concatenate([unpadded_axis, net, unpadded_axis])), "VALID")
    return convolve(x, "VALID")


def dilated(kernel: Array, rates: Any) -> Array:
    """Returns a kernel with zeros between its taps."""
    rates = [int(rate) for rate in rates]
    window = [(size - 1) * rate + 1 for size, rate in zip(kernel.shape[:2], rates, strict=True)]
    bytes_per_tap = kernel[:1, :1].nbytes
    if min(rates) < 1 or math.prod(window) * bytes_per_tap > MAX_CONSTANT_BYTES:
        raise SurgeryError(
            f"A kernel cannot be dilated by {rates}. Fix the convolution's dilation rates."
        )
    result = np.zeros((*window, *kernel.shape[2:]), kernel.dtype)
    result[:: rates[0], :: rates[1]] = kernel
    return result
