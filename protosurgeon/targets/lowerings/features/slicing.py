"""Lowers the slices and gathers that some runtimes misread or lack."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.ops.families.slicing import strided_index
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import indices_below, size, take, unstack

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _constant_index(node: Node) -> list[Any] | None:
    """Returns what a StridedSlice puts between the brackets, where its bounds are constants."""
    bounds = []
    for tensor in node.inputs[1:]:
        value = constants.value_of(tensor)
        if value is None:
            return None
        bounds.append(value.tolist())
    return list(strided_index(node.attrs, *bounds))


def _ends_at_zero(part: Any) -> bool:
    return isinstance(part, slice) and part.stop == 0 and part.step > 0


def slices_up_to_zero(node: Node) -> bool:
    """Returns whether a StridedSlice has a constant part such as `:0`."""
    return any(_ends_at_zero(part) for part in _constant_index(node) or ())


@rule(op.StridedSlice("x", ...))
def slice_by_gathering(root: Node, x: Any) -> Any:
    """Rewrites a StridedSlice with constant bounds as a gather along each axis that it touches."""
    index = _constant_index(root)
    if index is None or x.shape is None:
        return None
    indexed_axes = [part for part in index if part is not None and part is not ...]
    untouched_count = len(x.shape) - len(indexed_axes)
    axis = 0
    for part in index:
        if part is ...:
            axis += untouched_count
        elif part is None:
            x = op.ExpandDims(x, axis)
            axis += 1
        elif isinstance(part, slice):
            if part != slice(None, None, 1):
                x = take(x, _sliced_indices(size(x, axis), part), axis)
            axis += 1
        else:
            x = take(x, part if part >= 0 else size(x, axis) + part, axis)
    return x


def _sliced_indices(length: Any, part: slice) -> Any:
    if _ends_at_zero(part):
        return indices_below(0)
    return op.StridedSlice(
        indices_below(length),
        [part.start or 0],
        [part.stop or 0],
        [part.step],
        begin_mask=int(part.start is None),
        end_mask=int(part.stop is None),
    )


def adds_axes(node: Node) -> bool:
    """Returns whether a StridedSlice has a `None` between its brackets."""
    return bool(node.attrs["new_axis_mask"])


@rule(op.StridedSlice("x", "begin", "end", "strides", where=adds_axes))
def add_axes_after_slicing(root: Node, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    """Rewrites a StridedSlice as one without new axes, and an ExpandDims for each new axis."""
    length = shapes.size(begin.shape)
    if length is None:
        return None
    index = strided_index(root.attrs, [0] * length, [0] * length, [1] * length)
    kept = [position for position, part in enumerate(index) if part is not None]
    if any(part is not None and part is not ... for part in index):
        bounds = [take(vector, kept) for vector in (begin, end, strides)]
        masks: dict[str, Any] = {name: _bits_at(root.attrs[name], kept) for name in _MASKS}
        x = op.StridedSlice(x, *bounds, **masks)

    # Behind an ellipsis, the axes are counted from the end.
    axes = [part for part in index if not isinstance(part, int)]
    ellipsis = axes.index(...) if ... in axes else len(axes)
    for axis, part in enumerate(axes[:ellipsis]):
        if part is None:
            x = op.ExpandDims(x, axis)
    for from_end, part in enumerate(reversed(axes[ellipsis:]), start=1):
        if part is None:
            x = op.ExpandDims(x, -from_end)
    return x


def _bits_at(mask: int, positions: list[int]) -> int:
    """Returns a mask of only some of another's bits."""
    return sum((mask >> old & 1) << new for new, old in enumerate(positions))


def has_both_bounds(node: Node) -> bool:
    """Returns whether every part of a StridedSlice is a constant such as `2:10`."""
    index = _constant_index(node)
    if not index or any(node.attrs[name] for name in _MASKS):
        return False
    return all(part.start >= 0 and part.step == 1 for part in index)


@rule(op.StridedSlice("x", const("begin"), "end", "strides", where=has_both_bounds))
def slice_in_two_steps(x: Any, begin: Array, end: Any, strides: Any) -> Any:
    """Rewrites `x[a:b]` as `x[:b][a:]`."""
    every_axis = 2 ** len(begin) - 1
    heads = op.StridedSlice(x, begin, end, strides, begin_mask=every_axis)
    return op.StridedSlice(heads, begin, end, strides, end_mask=every_axis)


def reverses_several_axes(node: Node) -> bool:
    """Returns whether a ReverseV2 is known to have more than one axis."""
    return (shapes.size(node.input(1).shape) or 0) > 1


@rule(op.ReverseV2("x", const("axes"), where=reverses_several_axes))
def reverse_each_axis(x: Any, axes: Array) -> Any:
    """Rewrites a ReverseV2 of several axes as one ReverseV2 for each axis."""
    for axis in axes.tolist():
        x = op.ReverseV2(x, [axis])
    return x


@rule(op.Tile("x", const("multiples")))
def tile_by_gathering(x: Any, multiples: Array) -> Any:
    """Rewrites Tile as a gather along each axis that it repeats."""
    for axis, multiple in enumerate(multiples.tolist()):
        if multiple != 1:
            length = size(x, axis)
            x = take(x, op.FloorMod(indices_below(length * multiple), op.Maximum(length, 1)), axis)
    return x


@rule(op.Unpack("x"))
def unpack_by_gathering(root: Node, x: Any) -> Any:
    """Rewrites Unpack as a gather of each slice."""
    return tuple(unstack(x, root.attrs["num"], root.attrs["axis"]))


@rule(op.Split("axis", "x"))
def split_by_sizes(root: Node, axis: Any, x: Any) -> Any:
    """Replaces Split by SplitV."""
    count = root.attrs["num_split"]
    length = take(op.Shape(x), op.FloorMod(axis, op.Rank(x)))
    sizes = op.Fill([count], op.FloorDiv(length, count))
    parts = op.SplitV(x, sizes, axis, num_split=count)
    return tuple(parts[port] for port in range(count))
