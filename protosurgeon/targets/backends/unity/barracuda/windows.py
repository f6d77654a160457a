"""Lists the pitfalls of convolutions and pools.

Barracuda reads strides, pool windows and output padding width first, so they must be square.
"""

from __future__ import annotations

import math

import numpy as np

from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import END, Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.onnx.mappings.slicing import Cut, sliced
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey

_POOLS = ("MaxPool", "AveragePool")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_FIRST_PIXEL_AXIS = 2
_SWAP_PIXEL_AXES = [0, 1, 3, 2]


def _is_oblong(operation: Operation, attr: str) -> bool:
    return len(set(operation.attrs.get(attr, ()))) > 1


def _is_three_dimensional(operation: Operation, survey: Survey) -> bool:
    return len(operation.attrs["kernel_shape"]) > 2


def _has_unusual_groups(convolution: Operation, survey: Survey) -> bool:
    groups = convolution.attrs["group"]
    kernel_shape = convolution.input(1).shape or ()
    is_depthwise = kernel_shape[:2] == (groups, 1)
    return groups > 1 and (not is_depthwise or _is_three_dimensional(convolution, survey))


def _pads(operation: Operation) -> tuple[list[int], list[int]]:
    """Returns the padding before each axis of pixels, and that behind each."""
    if "auto_pad" in operation.attrs:
        raise UnmappableError("has padding that depends on a dynamic size")
    count = len(operation.attrs["kernel_shape"])
    pads = operation.attrs.get("pads", [0, 0] * count)
    return pads[:count], pads[count:]


def _every_nth(onnx: Builder, x: Value, axis: int, step: int, count: int | None) -> Value:
    if count is None:
        raise UnmappableError("has a dynamic size")
    return onnx.op("Gather", x, range(0, count * step, step), axis=axis)


def _stride_alike(onnx: Builder, operation: Operation) -> list[Value]:
    """Takes the same stride along all axes, and then leaves out the pixels that are too many."""
    before, behind = _pads(operation)
    output = operation.outputs[0]
    strides = dict(enumerate(operation.attrs["strides"], start=_FIRST_PIXEL_AXIS))
    # The stride does not matter where a window has one position, as in a 1-D layer's height.
    that_matter = [stride for axis, stride in strides.items() if output.size(axis) != 1]
    common = math.gcd(*that_matter) or max(strides.values())
    attrs = {"strides": [common] * len(strides), "pads": before + behind}
    (result,) = rewriting.copy(onnx, operation, operation.inputs, **attrs)
    for axis, stride in strides.items():
        if stride > common:
            result = _every_nth(onnx, result, axis, stride // common, output.size(axis))
    return [result]


def _pool_by_squares(onnx: Builder, pool: Operation) -> list[Value]:
    """Pools along the rows and then along the columns, which gives the same maximum or mean."""
    before, behind = _pads(pool)
    windows = pool.attrs["kernel_shape"]
    strides = pool.attrs["strides"]
    if len(windows) != 2 or len(pool.outputs) > 1:
        raise UnmappableError("is not a plain 2-D pooling")

    def along_rows(x: Value, index: int) -> Value:
        """Makes each row an image of its own, in which all but one row of a window is padding."""
        window = windows[index]
        if window == strides[index] == 1:
            return x
        attrs = {
            "kernel_shape": [window, window],
            "strides": [strides[index]] * 2,
            "pads": [0, before[index], window - 1, behind[index]],
        }
        channels, height, width = (x.size(axis) for axis in (1, 2, 3))
        pooled_width = pool.outputs[0].size(_FIRST_PIXEL_AXIS + index)
        if height == 1:
            pooled = onnx.op(pool.op, x, **attrs)
            pooled.shape = (x.size(0), channels, height, pooled_width)
            return pooled
        if not (channels and height and width and pooled_width):
            raise UnmappableError("has a dynamic size")
        rows = onnx.reshape(x, [-1, channels * height, 1, width])
        return onnx.reshape(onnx.op(pool.op, rows, **attrs), [-1, channels, height, pooled_width])

    x = along_rows(pool.input(0), 1)
    if windows[0] == strides[0] == 1:
        return [x]
    columns = along_rows(onnx.transpose(x, _SWAP_PIXEL_AXES), 0)
    return [onnx.transpose(columns, _SWAP_PIXEL_AXES)]


def _has_a_column_in_the_padding(convolution: Operation, survey: Survey) -> bool:
    """Barracuda's CPU backend fails on a column of a kernel that meets nothing but padding."""
    attrs = convolution.attrs
    width = convolution.input(0).size(-1)
    if "pads" not in attrs or len(attrs["kernel_shape"]) != 2 or attrs["group"] > 1 or not width:
        return False
    _, left, _, right = attrs["pads"]
    stride = attrs["strides"][1]
    span = (attrs["kernel_shape"][1] - 1) * attrs.get("dilations", [1, 1])[1] + 1
    last_start = (left + width + right - span) // stride * stride
    return bool(last_start < left or span > left + width)


def _pad_beforehand(onnx: Builder, convolution: Operation) -> list[Value]:
    image, *weights = convolution.operands
    before, behind = _pads(convolution)
    padded = onnx.op("Pad", image, pads=[0, 0, *before, 0, 0, *behind])
    return rewriting.copy(onnx, convolution, [padded, *weights], pads=[0, 0, 0, 0])


def _is_cropped_unevenly(convolution: Operation, survey: Survey) -> bool:
    before, behind = _pads(convolution)
    if _is_oblong(convolution, "strides"):
        return any([*before, *behind, *convolution.attrs["output_padding"]])
    return before != behind or _is_oblong(convolution, "output_padding")


def _crop_afterwards(onnx: Builder, convolution: Operation) -> list[Value]:
    """Rewrites output padding as zeros at the end of the kernel, and padding as a Slice."""
    kernel = convolution.input(1)
    if kernel.constant is None or "dilations" in convolution.attrs:
        raise UnmappableError("has no plain kernel")
    extra = convolution.attrs["output_padding"]
    zeros = [(0, 0), (0, 0), *((0, amount) for amount in extra)]
    longer = onnx.derive(kernel, ("extend", *extra), lambda weights: np.pad(weights, zeros))
    none = [0] * len(extra)
    whole = both.with_kernel(onnx, convolution, longer, pads=none + none, output_padding=none)
    per_axis = enumerate(zip(*_pads(convolution), strict=True), start=_FIRST_PIXEL_AXIS)
    cuts = [Cut(axis, before, -behind or END) for axis, (before, behind) in per_axis]
    return [sliced(onnx, whole, cuts)]


def _enlarge_alike(onnx: Builder, convolution: Operation) -> list[Value]:
    """Enlarges by the same stride along all axes, with a kernel that is dilated to match."""
    strides = convolution.attrs["strides"]
    if any(convolution.attrs.get("pads", ())) or any(convolution.attrs["output_padding"]):
        raise UnmappableError("is padded")
    common = math.lcm(*strides)
    rates = [common // stride for stride in strides]
    kernel = both.dilated(onnx, convolution.input(1), rates)
    result = both.with_kernel(onnx, convolution, kernel, strides=[common] * len(strides))
    for axis, rate in enumerate(rates, start=_FIRST_PIXEL_AXIS):
        size = convolution.outputs[0].size(axis)
        if rate > 1 and size != 1:
            result = _every_nth(onnx, result, axis, rate, size)
    return [result]


PITFALLS = (
    Pitfall(
        "has weights that are not constant",
        _CONVOLUTIONS,
        lambda convolution, _: any(x.constant is None for x in convolution.operands[1:]),
    ),
    Pitfall("is a grouped convolution", ["Conv"], _has_unusual_groups),
    Pitfall("has three dimensions", ["ConvTranspose", *_POOLS], _is_three_dimensional),
    Pitfall(
        "has padding that depends on a dynamic size",
        ["Conv", *_POOLS],
        lambda operation, _: "auto_pad" in operation.attrs,
        needs_sizes=True,
    ),
    Pitfall(
        "is dilated unevenly",
        ["Conv"],
        lambda convolution, _: _is_oblong(convolution, "dilations"),
        both.dilate_the_kernel,
    ),
    Pitfall(
        "has a window that is not square",
        _POOLS,
        lambda pool, _: _is_oblong(pool, "kernel_shape"),
        _pool_by_squares,
        needs_sizes=True,
    ),
    Pitfall(
        "has strides that are not square",
        ["Conv", *_POOLS],
        lambda operation, _: _is_oblong(operation, "strides"),
        _stride_alike,
        needs_sizes=True,
    ),
    Pitfall("is padded beyond its width", ["Conv"], _has_a_column_in_the_padding, _pad_beforehand),
    Pitfall("is padded unevenly", ["ConvTranspose"], _is_cropped_unevenly, _crop_afterwards),
    Pitfall(
        "enlarges by strides that are not square",
        ["ConvTranspose"],
        lambda convolution, _: _is_oblong(convolution, "strides"),
        _enlarge_alike,
        needs_sizes=True,
    ),
)
