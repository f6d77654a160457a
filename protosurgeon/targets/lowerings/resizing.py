"""Lowers the resizing of images."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

_IMAGE_RANK = 4
_SPATIAL_AXES = (1, 2)
_TRIAL_SIZES = (7, 11)
"""Stand in for open sizes. They are primes, so that no fixed size is a like multiple of both."""


def has_inexact_ratio(resize: Node) -> bool:
    """Returns whether a resize by a float ratio, as ONNX does it, may differ from TensorFlow's."""
    first, second = (_whole_factors(resize, size) for size in _TRIAL_SIZES)
    if first is None or first != second:
        return True
    # Where float32 rounds 1 / factor down, the position of a pixel falls just short of it.
    return any(float(np.float32(1 / factor)) < 1 / factor for factor in first)


def _whole_factors(resize: Node, open_size: int) -> list[int] | None:
    """Returns the whole factors by which height and width grow, given a value for open sizes."""
    image, size = resize.inputs
    shape = image.shape or (None,) * _IMAGE_RANK
    if len(shape) != _IMAGE_RANK:
        return None
    trial_shape = np.array([length or open_size for length in shape], np.int32)
    shape_nodes = [node for node in image.consumers if node.op == "Shape"]
    new = evaluate(size, dict.fromkeys(shape_nodes, trial_shape))
    old = trial_shape[1:3]
    if new is None or new.shape != old.shape or (new <= 0).any() or (new % old).any():
        return None
    return [int(factor) for factor in new // old]


@rule(op.ResizeNearestNeighbor("x", "size", half_pixel_centers=True))
def repeat_pixels(root: Node, x: Tensor, size: Tensor) -> Any:
    """Turns half_pixel_centers off in a nearest resize by a whole factor, which ignores it."""
    if has_inexact_ratio(root):
        return None
    return op.ResizeNearestNeighbor(x, size, half_pixel_centers=False)


@rule(op("ResizeBilinear", "ResizeNearestNeighbor")("x", "size"))
def resize_by_gathering(root: Node, x: Any, size: Tensor) -> Any:
    """Rewrites a resize as gathers along each axis, at the positions that TensorFlow would read."""
    shape = op.Shape(x)
    is_bilinear = root.op == "ResizeBilinear"
    if is_bilinear:
        x = op.Cast(x, DstT="float32")
    for index, axis in enumerate(_SPATIAL_AXES):
        old_size = op.Cast(op.Gather(shape, axis), DstT="float32")
        positions = _source_positions(root, old_size, op.Gather(size, index))
        if is_bilinear:
            x = _interpolate(x, axis, old_size, positions, root.attrs["half_pixel_centers"])
        else:
            nearest = op.Floor(positions + 0.5 if root.attrs["align_corners"] else positions)
            x = _gather_clamped(x, axis, old_size, nearest)
    return x


def _source_positions(resize: Node, old_size: Any, new_count: Any) -> Any:
    """Returns where each new pixel lies along an axis of the old image."""
    new_size = op.Cast(new_count, DstT="float32")
    if resize.attrs["align_corners"]:
        ratio = (old_size - 1) / op.Maximum(new_size - 1, 1)
    else:
        ratio = old_size / new_size
    pixels = op.Cast(op.Range(0, new_count, 1), DstT="float32")
    if resize.attrs["half_pixel_centers"]:
        pixels += 0.5
    return pixels * ratio


def _interpolate(x: Any, axis: int, size: Any, positions: Any, half_pixel_centers: bool) -> Any:
    """Returns a linear blend of the two pixels around each position along an axis."""
    if half_pixel_centers:
        positions -= 0.5
    floor = op.Floor(positions)
    later_axes = [1] * (_IMAGE_RANK - 1 - axis)
    weight = op.Reshape(positions - floor, np.array([-1, *later_axes], np.int32))
    before = _gather_clamped(x, axis, size, floor)
    after = _gather_clamped(x, axis, size, floor + 1)
    return before + (after - before) * weight


def _gather_clamped(x: Any, axis: int, size: Any, positions: Any) -> Any:
    inside = op.Minimum(op.Maximum(positions, 0), size - 1)
    return op.GatherV2(x, op.Cast(inside, DstT="int32"), axis)
