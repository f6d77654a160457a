"""Ops that reshape, reorder, join, repeat or pad whole tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact, Output, Value, open_shape, ranked, vector
from protosurgeon.ops.kernels import Array, bounded, np, require
from protosurgeon.ops.records import Record, Trait
from protosurgeon.ops.rules import (
    axis_in,
    broadcast_elements,
    element_at,
    from_attr,
    inserted,
    like_all,
    like_first,
    replaced,
    same_values,
    taken,
    with_range,
)
from protosurgeon.ops.sizes import Size, Sizes

# Reshaping


def _reshape_shape(_: Attrs, x: Fact, shape: Fact, *_range: Fact) -> Sizes:
    target = shape.as_sizes
    if x.shape is None:
        return target
    open_axes = [axis for axis, size in enumerate(target) if not _is_positive(size)]
    if len(open_axes) == 1:
        (axis,) = open_axes
        given = None if target[axis] == -1 else target[axis]
        rest = sizes.divide(sizes.product(x.shape), sizes.product(replaced(target, axis)))
        return replaced(target, axis, sizes.agreed(given, rest))
    if -1 in target:
        axis = target.index(-1)
        return replaced(target, axis, _size_beside_open_ones(x.shape, replaced(target, axis)))
    return target


def _is_positive(size: Size) -> bool:
    return isinstance(size, int) and size > 0


def _size_beside_open_ones(shape: Sizes, others: Sizes) -> Size:
    """Returns the size that -1 stands for in a target whose other sizes may be zero.

    TensorFlow then leaves the zeros on both sides out of the count. That gives the same result only
    if each open size cancels one axis of the input, and no other axis can be zero.
    """
    remaining = list(shape)
    divisors = []
    for size in others:
        if _is_positive(size):
            divisors.append(size)
        elif size is not None and size in remaining:
            remaining.remove(size)
        else:
            return None
    if not all(_is_positive(size) for size in remaining):
        return None
    return sizes.divide(sizes.product(remaining), sizes.product(divisors))


def _reshape(_: Attrs, x: Array, shape: Array) -> Array:
    require((shape >= -1).all())
    return x.reshape(shape.ravel())


def _expand_dims_shape(_: Attrs, x: Fact, axis: Fact) -> Sizes:
    return inserted(x.sizes, axis.integer, 1) if axis.is_known else open_shape(x.rank + 1)


def _squeeze_shape(attrs: Attrs, x: Fact) -> Sizes:
    axes = {axis_in(axis, x.rank) for axis in attrs["squeeze_dims"]}
    if not axes:
        return tuple(size for size in x.fixed_shape if size != 1)
    return tuple(size for axis, size in enumerate(x.sizes) if axis not in axes)


def _bitcast_shape(attrs: Attrs, x: Fact) -> Sizes | None:
    before = attrs["T"].itemsize
    after = attrs["type"].itemsize
    if before == after:
        return x.shape
    return (*x.sizes, before // after) if before > after else x.sizes[:-1]


# Reordering


def _transpose_shape(_: Attrs, x: Fact, order: Fact) -> Sizes:
    if order.is_known:
        shape = x.of_rank(len(order.integers))
        return tuple(shape[axis] for axis in order.integers)
    return open_shape(len(order.elements) if x.shape is None else x.rank)


def _transpose_values(_: Attrs, x: Fact, order: Fact) -> list[Value]:
    axes = [axis_in(axis, x.rank) for axis in order.integers]
    positions = itertools.product(*(range(x.fixed_shape[axis]) for axis in axes))
    places = [axes.index(axis) for axis in range(x.rank)]
    return [element_at(x, [position[place] for place in places]) for position in positions]


def _reverse_values(_: Attrs, x: Fact, axes: Fact) -> list[Value]:
    indices = [range(size) for size in x.fixed_shape]
    for axis in axes.integers:
        indices[axis] = indices[axis][::-1]
    return taken(x, indices)


def _inverse_permutation(_: Attrs, order: Fact) -> list[Value]:
    return [order.integers.index(axis) for axis in range(len(order.integers))]


# Joining


def _concatenated(parts: Sequence[Fact], axis: Fact) -> Sizes:
    ranks = [part.rank for part in parts if part.shape is not None]
    # Early graphs join scalars as if they were vectors, and the kernel still allows that.
    require(ranks and all(ranks))
    if not axis.is_known:
        return open_shape(ranks[0])
    along = axis_in(axis.integer, ranks[0])
    columns = zip(*(part.of_rank(ranks[0]) for part in parts), strict=True)
    return tuple(
        sizes.total(column) if index == along else sizes.agreed(*column)
        for index, column in enumerate(columns)
    )


def _interleaved(parts: Sequence[Fact], axis: int) -> list[Value]:
    """Returns the elements of small tensors that are joined along an axis."""
    rows = math.prod(parts[0].fixed_shape[:axis])
    values: list[Value] = []
    for row in range(rows):
        for part in parts:
            length = len(part.elements) // rows
            values += part.elements[row * length : (row + 1) * length]
    return values


def _pack_shape(attrs: Attrs, *parts: Fact) -> Sizes:
    return inserted(ranked(like_all(attrs, *parts)), attrs["axis"], len(parts))


def _pack_values(attrs: Attrs, *parts: Fact) -> list[Value]:
    shape = ranked(like_all(attrs, *parts))
    shaped = [Fact(shape, part.values) for part in parts]
    return _interleaved(shaped, axis_in(attrs["axis"], len(shape) + 1))


def _concat_offsets(_: Attrs, axis: Fact, *shapes: Fact) -> list[Output]:
    if not axis.is_known or any(shape.values is None for shape in shapes):
        return [shape.shape for shape in shapes]
    offsets: list[Output] = []
    offset: Size = 0
    for shape in shapes:
        zeros = (0,) * len(shape.as_sizes)
        offsets.append(vector(replaced(zeros, axis.integer, offset)))
        offset = sizes.add(offset, shape.as_sizes[axis.integer])
    return offsets


# Repeating and padding


def _tile_shape(_: Attrs, x: Fact, multiples: Fact) -> Sizes:
    rank = len(multiples.elements) if x.shape is None else x.rank
    pairs = zip(x.of_rank(rank), multiples.as_sizes_of_rank(rank), strict=True)
    return tuple(sizes.multiply(size, multiple) for size, multiple in pairs)


def _tile_values(_: Attrs, x: Fact, multiples: Fact) -> list[Value]:
    pairs = zip(x.fixed_shape, multiples.integers, strict=True)
    return taken(x, [list(range(size)) * multiple for size, multiple in pairs])


def _tile(_: Attrs, x: Array, multiples: Array) -> Array:
    require(multiples.shape == (x.ndim,))
    bounded([*x.shape, *multiples])
    return np.tile(x, multiples)


def _broadcast_to_shape(_: Attrs, x: Fact, shape: Fact) -> Sizes:
    target = list(shape.as_sizes)
    for axis, size in enumerate(reversed(x.shape or ()), start=1):
        if isinstance(size, int) and size != 1:
            target[-axis] = sizes.agreed(target[-axis], size)
    return tuple(target)


def padding_totals(padding: Fact, rank: int) -> list[Size]:
    """Returns what a matrix of paddings adds to each axis, before and after together."""
    amounts = padding.as_sizes_of_rank(2 * rank)
    return [sizes.add(amounts[2 * axis], amounts[2 * axis + 1]) for axis in range(rank)]


def _padded_rank(x: Fact, padding: Fact) -> int:
    return padding.fixed_shape[0] if x.shape is None else x.rank


def padded_shape(_: Attrs, x: Fact, padding: Fact, *_value: Fact) -> Sizes:
    """Infers the shape of a tensor once it is padded."""
    rank = _padded_rank(x, padding)
    pairs = zip(x.of_rank(rank), padding_totals(padding, rank), strict=True)
    return tuple(sizes.add(size, added) for size, added in pairs)


def _unpad_shape(_: Attrs, x: Fact, padding: Fact) -> Sizes:
    rank = _padded_rank(x, padding)
    pairs = zip(x.of_rank(rank), padding_totals(padding, rank), strict=True)
    return tuple(sizes.subtract(size, added) for size, added in pairs)


def _pad_values(attrs: Attrs, x: Fact, padding: Fact, fill: Fact | None = None) -> Sizes:
    require(x.rank == 1 and attrs["T"].is_integer)
    before, after = padding.integers
    value = 0 if fill is None else fill.as_size
    return (value,) * before + x.as_sizes + (value,) * after


def _pad(_: Attrs, x: Array, padding: Array) -> Array:
    require(padding.shape == (x.ndim, 2) and x.dtype != object)
    bounded(x.shape + padding.sum(1))
    return np.pad(x, padding)


_MOVES = {Trait.MOVES_VALUES}
_SAFE = _MOVES | {Trait.SAFE}
_SIZED = _MOVES | {Trait.SAFE_IF_SIZES_FIT}

RECORDS = [
    # Reshaping
    Record("Reshape", _SIZED | {Trait.RESHAPE}, _reshape_shape, same_values, _reshape),
    Record(
        "ExpandDims",
        _SAFE | {Trait.RESHAPE},
        _expand_dims_shape,
        same_values,
        lambda _, x, axis: np.expand_dims(x, axis.item()),
    ),
    Record(
        "Squeeze",
        _SIZED | {Trait.RESHAPE},
        _squeeze_shape,
        same_values,
        lambda attrs, x: np.squeeze(x, tuple(attrs["squeeze_dims"]) or None),
    ),
    Record("QuantizedReshape", shape=with_range(_reshape_shape)),
    Record("Bitcast", shape=_bitcast_shape),
    # Reordering
    Record(
        "Transpose",
        _SAFE,
        _transpose_shape,
        _transpose_values,
        lambda _, x, order: np.transpose(x, order),
    ),
    Record("ConjugateTranspose", shape=_transpose_shape),
    Record(
        "ReverseV2", _SAFE, like_first, _reverse_values, lambda _, x, axes: np.flip(x, tuple(axes))
    ),
    Record("Reverse ReverseSequence Roll", _MOVES, like_first),
    Record("InvertPermutation", shape=lambda _, x: x.of_rank(1), values=_inverse_permutation),
    Record("DataFormatDimMap DataFormatVecPermute", shape=like_first),
    # Joining
    Record(
        "Concat",
        _SAFE,
        lambda _, axis, *parts: _concatenated(parts, axis),
        lambda _, axis, *parts: _interleaved(parts, axis.integer),
        lambda _, axis, *parts: np.concatenate(parts, int(axis)),
    ),
    Record(
        "ConcatV2",
        _SAFE,
        lambda _, *inputs: _concatenated(inputs[:-1], inputs[-1]),
        lambda _, *inputs: _interleaved(inputs[:-1], inputs[-1].integer),
        lambda _, *inputs: np.concatenate(inputs[:-1], int(inputs[-1])),
    ),
    Record(
        "QuantizedConcat",
        shape=with_range(lambda attrs, axis, *rest: _concatenated(rest[: attrs["N"]], axis)),
    ),
    Record(
        "Pack",
        _SAFE,
        _pack_shape,
        _pack_values,
        lambda attrs, *parts: np.stack(parts, attrs["axis"]),
    ),
    Record("ParallelConcat", _MOVES, from_attr("shape")),
    Record("ConcatOffset", shape=_concat_offsets),
    # Repeating and padding
    Record("Tile", _SIZED, _tile_shape, _tile_values, _tile),
    Record(
        "BroadcastTo",
        _SIZED,
        _broadcast_to_shape,
        lambda _, x, shape: broadcast_elements(x, shape.integers),
        lambda _, x, shape: np.broadcast_to(x, bounded(shape)),
    ),
    Record("Pad", _SIZED, padded_shape, _pad_values, _pad),
    Record("PadV2", _MOVES, padded_shape, _pad_values),
    Record("MirrorPad", _MOVES, padded_shape),
    Record("MirrorPadGrad", shape=_unpad_shape),
]
