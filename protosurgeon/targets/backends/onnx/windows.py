"""Spells the layout, windows and padding of convolutions and pools as ONNX has them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.targets.backends.onnx import layout, lengths
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.operators import UnmappableError


class Window(NamedTuple):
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


def is_channels_last(node: Node) -> bool:
    """Returns whether a node's images have their channels on the last axis."""
    data_format = node.attrs.get("data_format", "NHWC")
    if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise UnmappableError(f"has the layout {data_format}")
    return bool(data_format.endswith("C"))


def channels_first(onnx: Builder, node: Node, x: Value, rank: int = 4) -> Value:
    """Returns a node's image in ONNX's layout."""
    return onnx.transpose(x, layout.to_channels_first(rank)) if is_channels_last(node) else x


def as_in_source(onnx: Builder, node: Node, x: Value, rank: int = 4) -> Value:
    """Returns a channels-first result in the node's own layout."""
    return onnx.transpose(x, layout.to_channels_last(rank)) if is_channels_last(node) else x


def channels_of(node: Node, image: Tensor) -> int | None:
    """Returns the number of channels of an image that a node takes or gives, if it is known."""
    return image.shape[-1 if is_channels_last(node) else 1] if image.shape else None


def spatial(node: Node, per_axis: Sequence[Any]) -> list[Any]:
    """Returns the items that belong to neither the batch nor the channels."""
    return list(per_axis[1:-1] if is_channels_last(node) else per_axis[2:])


def windows_of(node: Node, kernel_shape: Sequence[int], strides: Sequence[int]) -> list[Window]:
    """Returns a window for each spatial axis. `strides` has a number for every axis."""
    dilations = spatial(node, node.attrs.get("dilations", [1] * len(strides)))
    per_axis = zip(kernel_shape, spatial(node, strides), dilations, strict=True)
    return [Window(*numbers) for numbers in per_axis]


def window_attrs(windows: Sequence[Window]) -> dict[str, Any]:
    """Returns the attributes that describe the windows."""
    dilations = [window.dilation for window in windows]
    return {
        "kernel_shape": [window.size for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": dilations if max(dilations) > 1 else None,
    }


def fixed_pads(
    node: Node, windows: Sequence[Window], image_sizes: Sequence[int | None]
) -> list[int] | None:
    """Returns the padding before each axis and then behind each, unless open sizes decide it."""
    padding = node.attrs["padding"]
    if padding == "VALID":
        return [0, 0] * len(windows)
    if padding == "EXPLICIT":
        explicit = node.attrs["explicit_paddings"]
        return spatial(node, explicit[::2]) + spatial(node, explicit[1::2])
    before = []
    behind = []
    for window, length in zip(windows, image_sizes, strict=True):
        total = window.same_padding(length)
        if total is None:
            return None
        before.append(total // 2)
        behind.append(total - total // 2)
    return before + behind


def padding_attrs(node: Node, x: Value, windows: Sequence[Window]) -> dict[str, Any] | None:
    """Returns the attributes that pad a channels-first image as the node does, if any do."""
    pads = fixed_pads(node, windows, [x.size(2 + axis) for axis in range(len(windows))])
    if pads is not None:
        return {"pads": pads}
    # onnxruntime would crop where the stride exceeds the kernel, and refuses dilations here.
    if all(window.stride <= window.size and window.dilation == 1 for window in windows):
        return {"auto_pad": "SAME_UPPER"}
    return None


def pad_to_same(onnx: Builder, x: Value, windows: Sequence[Window], value: float) -> Value:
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
