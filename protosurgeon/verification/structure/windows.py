"""Finds the convolutions and pools that a generated input may be too small for.

Some kernels do not refuse an input that is smaller than their window, and return garbage.
"""

from __future__ import annotations

from typing import NamedTuple

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.verification.structure.dataflow import Dataflow

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_POOLS = ("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")


class Window(NamedTuple):
    """An op without padding, and the least shape that its input must have."""

    node: Node
    least_shape: tuple[int, ...]

    @property
    def input(self) -> Tensor:
        return self.node.inputs[0]

    def fits_into(self, shape: tuple[int, ...]) -> bool:
        return all(size >= least for size, least in zip(shape, self.least_shape, strict=True))


def open_windows(flow: Dataflow) -> list[Window]:
    """Returns the windows that read a tensor of open sizes, once in every run."""
    windows = []
    for node in flow.nodes:
        if node.op not in (*_CONVOLUTIONS, *_POOLS) or node.attrs["padding"] != "VALID":
            continue
        if node.output in flow.fed or not flow.can_be_fed(node.inputs[0]):
            continue
        shape = node.inputs[0].shape
        least_shape = _least_shape(node)
        if least_shape and (shape is None or None in shape[1:]):
            windows.append(Window(node, least_shape))
    return windows


def _least_shape(node: Node) -> tuple[int, ...] | None:
    """Returns 0 for the batch and the channels, and the window's extent for the other axes."""
    axes = node.attrs["data_format"]
    if node.op in _POOLS:
        extents = zip(axes, node.attrs["ksize"], strict=False)
        return tuple(0 if axis in "NC" else extent for axis, extent in extents)
    kernel = node.inputs[1].shape
    if kernel is None:
        return None
    sizes = iter(kernel)
    least_shape = []
    for axis, dilation in zip(axes, node.attrs["dilations"], strict=False):
        if axis in "NC":
            least_shape.append(0)
        else:
            size = next(sizes) or 1
            least_shape.append((size - 1) * dilation + 1)
    return tuple(least_shape)
