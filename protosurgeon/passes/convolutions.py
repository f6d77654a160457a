"""Fuses what surrounds a convolution into it, for runtimes that have the fused ops or lack the others."""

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
from protosurgeon.rewrite.patterns import capture, const, op
from protosurgeon.rewrite.rules import rule

_PLAIN: dict[str, Any] = {"data_format": "NHWC", "dilations": [1, 1, 1, 1]}
"""All that the fused ops can express."""

_ONE_IMAGE = capture("x", lambda x: (x.shape or (None,))[0] == 1)
"""The fused kernels give later images of a batch rows of the first."""

_CACHE_BYTES = 2**23
_RESIZE = op.ResizeBilinear(
    _ONE_IMAGE, "size", half_pixel_centers=False, T="float32", name="resize"
)


def _convolution(source: Any) -> Any:
    is_float = ("float16", "float32", "float64").__contains__
    return op.Conv2D(source, "kernel", where=_suits_fused_kernels, T=is_float, **_PLAIN)


def _suits_fused_kernels(node: Node) -> bool:
    """They shift the image at long strides, take no groups, and keep the rows under a window in a small cache."""
    image, kernel = (tensor.shape for tensor in node.inputs)
    if (
        not image
        or not kernel
        or not (rows := shapes.size((kernel[0], *image[2:])))
        or not kernel[1]
    ):
        return False
    longest = {"VALID": 3, "SAME": min(kernel[0] or 0, kernel[1]) + 1}.get(node.attrs["padding"], 0)
    fits_cache = (
        2 * rows * node.attrs["T"].itemsize <= _CACHE_BYTES
    )  # twice, for the margins of SAME
    return max(node.attrs["strides"]) <= longest and image[3] == kernel[2] and fits_cache


def _mirrored(source: Any) -> Any:
    def is_spatial(tensor: Tensor) -> bool:
        margins = constants.value_of(tensor)
        return margins is not None and not margins[[0, -1]].any()

    return op.MirrorPad(source, capture("margins", is_spatial), Tpaddings="int32", name="pad")


def _window(convolution: Node) -> dict[str, Any]:
    return {key: convolution.attrs[key] for key in ("strides", "padding")}


@rule(_convolution(_mirrored(_ONE_IMAGE)))
def fuse_pad_and_conv(root: Node, x: Tensor, margins: Tensor, kernel: Tensor, pad: Node) -> Any:
    """MirrorPad and Conv2D become FusedPadConv2D."""
    return op.FusedPadConv2D(x, margins, kernel, mode=pad.attrs["mode"], **_window(root))


@rule(_convolution(_RESIZE))
def fuse_resize_and_conv(root: Node, x: Tensor, size: Tensor, kernel: Tensor, resize: Node) -> Any:
    """ResizeBilinear and Conv2D become FusedResizeAndPadConv2D."""
    corners, margins = resize.attrs["align_corners"], np.zeros((4, 2), np.int32)
    return op.FusedResizeAndPadConv2D(
        x, size, margins, kernel, mode="REFLECT", resize_align_corners=corners, **_window(root)
    )


@rule(_convolution(_mirrored(_RESIZE)))
def fuse_resize_pad_and_conv(
    root: Node, x: Tensor, size: Tensor, margins: Tensor, kernel: Tensor, resize: Node, pad: Node
) -> Any:
    """ResizeBilinear, MirrorPad and Conv2D become FusedResizeAndPadConv2D."""
    attrs = {
        "mode": pad.attrs["mode"],
        "resize_align_corners": resize.attrs["align_corners"],
        **_window(root),
    }
    return op.FusedResizeAndPadConv2D(x, size, margins, kernel, **attrs)


@rule(
    op.BatchToSpaceND(
        op("Conv2D", "DepthwiseConv2dNative")(
            op.SpaceToBatchND("x", const("rates"), "margins"),
            const("kernel"),
            padding="VALID",
            strides=[1, 1, 1, 1],
            name="convolution",
            **_PLAIN,
        ),
        const("rates"),
        "crops",
    )
)
def flatten_atrous_conv(
    x: Any, rates: Array, margins: Tensor, kernel: Array, convolution: Node, crops: Tensor
) -> Any:
    """SpaceToBatchND, a convolution and BatchToSpaceND become one convolution with zeros between its taps."""
    if rates.shape != (2,):
        return None
    spread = dilated(kernel, rates)
    extent = np.array(spread.shape[:2])
    convolve, none = op(convolution.op), np.zeros((1, 2), rates.dtype)
    added, cropped = constants.value_of(margins), constants.value_of(crops)
    if added is None or cropped is None:
        x = op.Pad(x, op.ConcatV2(none, op.Sub(margins, crops), none, 0))
    elif (added < cropped).any():
        return None
    elif np.array_equal(added - cropped, np.stack([(extent - 1) // 2, extent // 2], 1)):
        return convolve(x, spread, strides=[1, 1, 1, 1], padding="SAME")
    elif (added - cropped).any():
        x = op.Pad(x, np.concatenate([none, added - cropped, none]))
    return convolve(x, spread, strides=[1, 1, 1, 1], padding="VALID")


def dilated(kernel: Array, rates: Any) -> Array:
    """A kernel with zeros between its taps."""
    window = [
        (size - 1) * int(rate) + 1 for size, rate in zip(kernel.shape[:2], rates, strict=True)
    ]
    if min(rates) < 1 or math.prod(window) * kernel[:1, :1].nbytes > MAX_CONSTANT_BYTES:
        raise SurgeryError(
            f"A kernel cannot be dilated by {list(map(int, rates))}. Mend the convolution's rates."
        )
    spread = np.zeros((*window, *kernel.shape[2:]), kernel.dtype)
    spread[:: rates[0], :: rates[1]] = kernel
    return spread
