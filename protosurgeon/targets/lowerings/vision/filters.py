"""Lowers the resizes that blend several pixels along each axis: bicubic, area and antialiased."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    as_float,
    as_int,
    clamp,
    column,
    indices_below,
    is_between,
    item,
    size,
    take,
    where,
)

_SPATIAL_AXES = (1, 2)
_BICUBIC_TABLE_SIZE = 1024
"""TensorFlow looks its weights up, at positions rounded to this many steps of a pixel."""
_LEAST_TOTAL_WEIGHT = 1000 * float(np.finfo(np.float32).tiny)
_LANCZOS_FLAT_TOP = 1e-3
_GAUSSIAN_SIGMA = 0.5


def _blend(x: Any, axis: int, sources: Any, weights: Any) -> Any:
    """Returns weighted sums along an axis. Sources and weights have a row for each new pixel."""
    inside = as_int(clamp(sources, 0, as_float(size(x, axis) - 1)))
    weights = column(column(weights)) if axis == 1 else column(weights)
    return op.Sum(take(x, inside, axis) * weights, axis + 1)


def _normalized(weights: Any) -> Any:
    total = op.Sum(weights, 1, keep_dims=True)
    return where(op.Less(op.Abs(total), _LEAST_TOTAL_WEIGHT), 0, weights / total)


def _counting(count: Any) -> Any:
    return as_float(indices_below(as_int(count)))


def _ratio(resize: Node, old: Any, new: Any) -> Any:
    """Returns the distance between new pixels, in old pixels."""
    if not resize.attrs["align_corners"]:
        return old / new
    return where(op.Greater(new, 1), (old - 1) / op.Maximum(new - 1, 1), old)


def _cubic(distance: Any, a: float) -> Any:
    """Returns Keys's cubic kernel, whose slope at a distance of 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return _piecewise(distance, near, far)


def _piecewise(distance: Any, near: Any, far: Any) -> Any:
    return where(op.Less(distance, 1), near, where(op.Less(distance, 2), far, 0))


@rule(op.ResizeBicubic("images", "new_size"))
def resize_bicubic(root: Node, images: Any, new_size: Any) -> Any:
    """Rewrites ResizeBicubic as a blend of four pixels along each axis."""
    has_half_pixels = root.attrs["half_pixel_centers"]
    offsets = np.arange(-1, 3, dtype=np.float32)
    x = as_float(images)
    for axis in _SPATIAL_AXES:
        old = as_float(size(images, axis))
        new = as_float(item(new_size, axis - 1))
        pixels = column(_counting(new))
        ratio = _ratio(root, old, new)
        positions = (pixels + 0.5) * ratio - 0.5 if has_half_pixels else pixels * ratio
        floor = op.Floor(positions)
        fraction = op.Round((positions - floor) * _BICUBIC_TABLE_SIZE) / _BICUBIC_TABLE_SIZE
        distance = op.Abs(fraction - offsets)
        sources = floor + offsets
        if has_half_pixels:
            weights = _normalized(where(is_between(sources, 0, old - 1), _cubic(distance, -0.5), 0))
        else:
            weights = _cubic(distance, -0.75)
        x = _blend(x, axis, sources, weights)
    return x


@rule(op.ResizeArea("images", "new_size"))
def resize_area(root: Node, images: Any, new_size: Any) -> Any:
    """Rewrites ResizeArea as a blend of the old pixels, by how much of each a new one covers."""
    x = as_float(images)
    for axis in _SPATIAL_AXES:
        new = as_float(item(new_size, axis - 1))
        ratio = _ratio(root, as_float(size(images, axis)), new)
        pixels = column(_counting(new))
        start = pixels * ratio
        end = (pixels + 1) * ratio
        sources = op.Floor(start) + _counting(op.Ceil(ratio) + 1)
        covered = op.Maximum(op.Minimum(sources + 1, end) - op.Maximum(sources, start), 0)
        x = _blend(x, axis, sources, covered / ratio)
    return x


class _Kernel(NamedTuple):
    radius: float
    weight: Callable[[Any], Any]


def _lanczos(distance: Any, radius: float) -> Any:
    angle = distance * math.pi
    weight = radius * op.Sin(angle) * op.Sin(angle / radius) / (angle * angle)
    weight = where(op.Greater(distance, _LANCZOS_FLAT_TOP), weight, 1)
    return where(op.Greater(distance, radius), 0, weight)


def _gaussian(distance: Any) -> Any:
    weight = op.Exp(distance * distance / (-2 * _GAUSSIAN_SIGMA**2))
    return where(op.Less(distance, 3 * _GAUSSIAN_SIGMA), weight, 0)


def _box(distance: Any) -> Any:
    return (op.Sign(0.5 - distance) + 1) * 0.5


def _triangle(distance: Any) -> Any:
    return op.Maximum(1 - distance, 0)


def _mitchell(distance: Any) -> Any:
    near = (7 / 6 * distance - 2) * distance * distance + 8 / 9
    far = ((-7 / 18 * distance + 2) * distance - 10 / 3) * distance + 16 / 9
    return _piecewise(distance, near, far)


_KERNELS = {
    "lanczos1": _Kernel(1, partial(_lanczos, radius=1)),
    "lanczos3": _Kernel(3, partial(_lanczos, radius=3)),
    "lanczos5": _Kernel(5, partial(_lanczos, radius=5)),
    "gaussian": _Kernel(3 * _GAUSSIAN_SIGMA, _gaussian),
    "box": _Kernel(1, _box),
    "triangle": _Kernel(1, _triangle),
    "keyscubic": _Kernel(2, partial(_cubic, a=-0.5)),
    "mitchellcubic": _Kernel(2, _mitchell),
}


@rule(op.ScaleAndTranslate("images", "new_size", "scales", "shifts"))
def scale_and_translate(root: Node, images: Any, new_size: Any, scales: Any, shifts: Any) -> Any:
    """Rewrites ScaleAndTranslate as a blend under its kernel, which antialiasing widens."""
    kernel = _KERNELS.get(root.attrs["kernel_type"].lower())
    if kernel is None:
        return None
    x = as_float(images)
    for axis in _SPATIAL_AXES:
        old = as_float(size(images, axis))
        ratio = 1 / item(scales, axis - 1)
        centers = column(_counting(item(new_size, axis - 1))) + 0.5
        positions = centers * ratio - ratio * item(shifts, axis - 1)
        widening = op.Maximum(ratio, 1) if root.attrs["antialias"] else as_float(1)
        reach = widening * kernel.radius
        sources = op.Ceil(positions - reach - 0.5) + _counting(op.Ceil(reach) * 2 + 1)
        weights = kernel.weight(op.Abs((sources + 0.5 - positions) * (1 / widening)))
        counts = op.LogicalAnd(is_between(sources, 0, old - 1), is_between(positions, 0, old))
        x = _blend(x, axis, sources, _normalized(where(counts, weights, 0)))
    return x
