"""Lowers the ops that read an image at computed points."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    as_float,
    as_int,
    cast,
    clamp,
    column,
    dtype_of,
    indices_below,
    is_between,
    item,
    round_half_up,
    size,
    take,
    unstack,
    where,
)

_TRANSFORM_PARAMETERS = 8


class _Pixels:
    """Reads a batch of images at whole coordinates, given as floats that broadcast to rank 3."""

    def __init__(self, images: Any, image_numbers: Any) -> None:
        self._height = size(images, 1)
        self._width = size(images, 2)
        count = size(images, 0) * self._height * self._width
        self._pixels = op.Reshape(images, op.Pack(count, size(images, 3)))
        self._first_rows = column(column(image_numbers * self._height))
        self.last_y = as_float(self._height - 1)
        self.last_x = as_float(self._width - 1)

    def contains(self, y: Any, x: Any) -> Any:
        """Returns whether each point lies in the image, with an axis for the channels."""
        return column(op.LogicalAnd(is_between(y, 0, self.last_y), is_between(x, 0, self.last_x)))

    def at(self, y: Any, x: Any) -> Any:
        """Returns the pixels as float32. A point outside the image reads some pixel inside it."""
        row = as_int(where(is_between(y, 0, self.last_y), y, 0))
        place = as_int(where(is_between(x, 0, self.last_x), x, 0))
        return as_float(take(self._pixels, (self._first_rows + row) * self._width + place))


@rule(op.CropAndResize("images", "boxes", "image_numbers", "crop_size"))
def crop_by_gathering(
    root: Node, images: Any, boxes: Any, image_numbers: Any, crop_size: Any
) -> Any:
    """Rewrites CropAndResize as gathers of the pixels around each point of each box."""
    pixels = _Pixels(images, image_numbers)
    y1, x1, y2, x2 = unstack(boxes, 4, axis=1)
    y = op.ExpandDims(_crop_points(y1, y2, pixels.last_y, item(crop_size, 0)), 2)
    x = op.ExpandDims(_crop_points(x1, x2, pixels.last_x, item(crop_size, 1)), 1)

    def along_row(row: Any) -> Any:
        left = pixels.at(row, op.Floor(x))
        return left + (pixels.at(row, op.Ceil(x)) - left) * column(x - op.Floor(x))

    if root.attrs["method"] == "nearest":
        crops = pixels.at(round_half_up(y), round_half_up(x))
    else:
        top = along_row(op.Floor(y))
        crops = top + (along_row(op.Ceil(y)) - top) * column(y - op.Floor(y))
    return where(pixels.contains(y, x), crops, root.attrs["extrapolation_value"])


def _crop_points(start: Any, end: Any, last_pixel: Any, count: Any) -> Any:
    """Returns the coordinates that each box reads along one axis. A lone point is the middle."""
    step = (end - start) * last_pixel / as_float(op.Maximum(count - 1, 1))
    first = where(op.Greater(count, 1), start, (start + end) * 0.5) * last_pixel
    return column(first) + as_float(indices_below(count)) * column(step)


@rule(
    op.ImageProjectiveTransformV2("images", "transforms", "new_size")
    | op.ImageProjectiveTransformV3("images", "transforms", "new_size", "fill")
)
def transform_by_gathering(
    root: Node, images: Any, transforms: Any, new_size: Any, fill: Any
) -> Any:
    """Rewrites a projective transform as gathers of the pixels around each projected point."""
    dtype = dtype_of(images)
    fill = 0.0 if fill is None else as_float(cast(fill, dtype))
    pixels = _Pixels(images, indices_below(size(images, 0)))
    parameters = unstack(transforms, _TRANSFORM_PARAMETERS, axis=1)
    a0, a1, a2, b0, b1, b2, c0, c1 = [column(column(parameter)) for parameter in parameters]
    new_y = column(as_float(indices_below(item(new_size, 0))))
    new_x = as_float(indices_below(item(new_size, 1)))
    projection = c0 * new_x + c1 * new_y + 1
    mode = root.attrs["fill_mode"]
    x = _fold_into_image((a0 * new_x + a1 * new_y + a2) / projection, pixels.last_x, mode)
    y = _fold_into_image((b0 * new_x + b1 * new_y + b2) / projection, pixels.last_y, mode)

    def read(row: Any, place: Any) -> Any:
        return where(pixels.contains(row, place), pixels.at(row, place), fill)

    def along_row(row: Any) -> Any:
        left = op.Floor(x)
        return column(left + 1 - x) * read(row, left) + column(x - left) * read(row, left + 1)

    if root.attrs["interpolation"] == "NEAREST":
        result = read(op.Sign(y) * round_half_up(op.Abs(y)), op.Sign(x) * round_half_up(op.Abs(x)))
    else:
        top = op.Floor(y)
        result = column(top + 1 - y) * along_row(top) + column(y - top) * along_row(top + 1)
    return cast(where(column(op.Equal(projection, 0)), fill, result), dtype)


def _fold_into_image(x: Any, last: Any, mode: str) -> Any:
    """Returns the coordinates that stand for those outside the image, in a fill mode."""
    if mode == "CONSTANT":
        return x
    length = last + 1
    before = x
    after = x
    if mode == "REFLECT":
        period = length * 2
        rest = op.Abs(x) - period * op.Floor(op.Abs(x) / period)
        before = where(op.Greater(rest, length), period - rest, rest - 1)
        after = where(op.Less(rest, length), rest, period - rest - 1)
    elif mode == "WRAP":
        periods = op.Floor(op.Abs(x) / op.Maximum(last, 1))
        before = x + length * (periods + 1)
        after = x - length * periods
    folded = where(op.Less(x, 0), before, where(op.Greater(x, last), after, x))
    return clamp(folded, 0, last)
