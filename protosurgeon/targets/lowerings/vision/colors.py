"""Lowers the conversions and adjustments of colors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    as_float,
    cast,
    clamp,
    column,
    dtype_of,
    unstack,
    where,
)

_SECTORS = 6
_PRIMARY_SECTORS = np.array([0, 2, 4])
"""Holds the hues of red, green and blue, in sixths of the circle."""


class _Color(NamedTuple):
    hue: Any
    """Lies between 0 and 1."""
    chroma: Any
    """Is the largest component minus the smallest."""
    value: Any
    """Is the largest component."""

    @staticmethod
    def of(rgb: Any) -> _Color:
        red, green, blue = unstack(rgb, 3, axis=-1)
        value = op.Maximum(op.Maximum(red, green), blue)
        chroma = value - op.Minimum(op.Minimum(red, green), blue)
        sector = where(
            op.Equal(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4
        )
        sector = where(op.Equal(red, value), (green - blue) / chroma, sector)
        hue = where(op.Greater(chroma, 0), sector / _SECTORS, 0)
        return _Color(where(op.Less(hue, 0), hue + 1, hue), chroma, value)

    @property
    def saturation(self) -> Any:
        return where(op.Greater(self.value, 0), self.chroma / self.value, 0)

    def to_rgb(self) -> Any:
        """Returns the components, each of which falls off with the hue's distance from its own."""
        offset = op.Abs(column(self.hue * _SECTORS) - _PRIMARY_SECTORS)
        distance = op.Minimum(offset, op.Abs(_SECTORS - offset))
        return column(self.value) - column(self.chroma) * clamp(distance - 1, 0, 1)


@rule(op.RGBToHSV("rgb"))
def rgb_to_hsv(rgb: Any) -> Any:
    """Rewrites RGBToHSV as elementwise ops."""
    color = _Color.of(rgb)
    return op.Pack(color.hue, color.saturation, color.value, axis=-1)


@rule(op.HSVToRGB("hsv"))
def hsv_to_rgb(hsv: Any) -> Any:
    """Rewrites HSVToRGB as elementwise ops. A hue outside [0, 1] does not wrap around."""
    hue, saturation, value = unstack(hsv, 3, axis=-1)
    sector = hue * _SECTORS
    red = op.Abs(sector - 3) - 1
    green = 2 - op.Abs(sector - 2)
    blue = 2 - op.Abs(sector - 4)
    pure = clamp(op.Pack(red, green, blue, axis=-1), 0, 1)
    return (column(1 - saturation) + column(saturation) * pure) * column(value)


@rule(op.AdjustHue("rgb", "delta"))
def adjust_hue(rgb: Any, delta: Any) -> Any:
    """Rewrites AdjustHue as a rotation of the hue."""
    color = _Color.of(as_float(rgb))
    hue = color.hue + delta
    return cast(color._replace(hue=hue - op.Floor(hue)).to_rgb(), dtype_of(rgb))


@rule(op.AdjustSaturation("rgb", "factor"))
def adjust_saturation(rgb: Any, factor: Any) -> Any:
    """Rewrites AdjustSaturation as a scaling of the chroma."""
    color = _Color.of(as_float(rgb))
    chroma = clamp(color.saturation * factor, 0, 1) * color.value
    return cast(color._replace(chroma=chroma).to_rgb(), dtype_of(rgb))


@rule(op.AdjustContrastv2("images", "factor"))
def adjust_contrast(images: Any, factor: Any) -> Any:
    """Rewrites AdjustContrastv2 as a scaling about each channel's mean."""
    x = as_float(images)
    mean = op.Mean(x, [-3, -2], keep_dims=True)
    return cast((x - mean) * factor + mean, dtype_of(images))
