"""Ops that take parts of tensors, or put parts in place."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import (
    MAX_VALUES,
    Attrs,
    Fact,
    Output,
    Value,
    number,
    numbers,
    open_shape,
    ranked,
    vector,
)
from protosurgeon.ops.kernels import Array, bounded, np, require
from protosurgeon.ops.records import Record, Trait, Weights
from protosurgeon.ops.registry import MAX_LIST_ARGUMENT
from protosurgeon.ops.rules import (
    VECTOR,
    axis_in,
    like_first,
    repeated,
    replaced,
    sized_by_input,
    taken,
    taken_along,
)
from protosurgeon.ops.sizes import Size, Sizes

_Index: TypeAlias = Any
"""One item between brackets: a number, a slice, an ellipsis, or None for a new axis."""

_UNKNOWN_BOUND = object()
"""Stands for a bound that is not known, since None in a slice means that there is none."""

# Slices


def strided_index(
    attrs: Attrs, begin: Iterable[Any], end: Iterable[Any], strides: Iterable[Any]
) -> tuple[_Index, ...]:
    """Returns what a StridedSlice puts between the brackets."""
    ellipses = attrs["ellipsis_mask"]
    new_axes = attrs["new_axis_mask"]
    shrunk_axes = attrs["shrink_axis_mask"]
    open_starts = attrs["begin_mask"]
    open_stops = attrs["end_mask"]
    index: list[_Index] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipses & bit:
            index.append(...)
        elif new_axes & bit:
            index.append(None)
        elif shrunk_axes & bit:
            require(not isinstance(step, int) or step > 0)
            index.append(start)
        else:
            first = None if open_starts & bit else start
            last = None if open_stops & bit else stop
            index.append(slice(first, last, step))
    return tuple(index)


def _index_by_axis(attrs: Attrs, rank: int, bounds: Sequence[Fact]) -> list[_Index]:
    """Returns the index of a StridedSlice, with its ellipsis spelled out as full slices."""
    lengths = [bound.size_at(0) for bound in bounds]
    length = number(sizes.agreed(*lengths))
    columns = [
        [_UNKNOWN_BOUND if value is None else value for value in bound.as_sizes_of_rank(length)]
        for bound in bounds
    ]
    index = list(strided_index(attrs, *columns))
    if ... not in index:
        index.append(...)
    indexed_axes = [part for part in index if part is not None and part is not ...]
    require(len(indexed_axes) <= rank)
    position = index.index(...)
    index[position : position + 1] = [slice(None, None, 1)] * (rank - len(indexed_axes))
    return index


def _slice_length(size: Size, part: slice) -> Size:
    bounds = (part.start, part.stop, part.step)
    if isinstance(size, int) and all(bound is None or isinstance(bound, int) for bound in bounds):
        return len(range(size)[part])
    if part.step == 1 and part.start in (None, 0) and part.stop in (None, size):
        return size
    if part.step == -1 and part.start is None and part.stop is None:
        return size
    return None


def _strided_slice_shape(attrs: Attrs, x: Fact, *bounds: Fact) -> Sizes:
    remaining = list(x.sizes)
    shape: list[Size] = []
    for part in _index_by_axis(attrs, x.rank, bounds):
        if part is None:
            shape.append(1)
            continue
        size = remaining.pop(0)
        if isinstance(part, slice):
            shape.append(_slice_length(size, part))
    return tuple(shape)


def _strided_slice_values(attrs: Attrs, x: Fact, *bounds: Fact) -> list[Value]:
    require(x.values and all(bound.is_known for bound in bounds))
    parts = [part for part in _index_by_axis(attrs, x.rank, bounds) if part is not None]
    indices: list[Iterable[int]] = []
    for size, part in zip(x.fixed_shape, parts, strict=True):
        positions = range(size)
        indices.append(positions[part] if isinstance(part, slice) else [positions[part]])
    return taken(x, indices)


def _strided_slice(attrs: Attrs, x: Array, *bounds: Array) -> Any:
    return x[strided_index(attrs, *(bound.tolist() for bound in bounds))]


def _slice_shape(_: Attrs, x: Fact, begin: Fact, size: Fact) -> Sizes:
    shape = x.shape
    if shape is None:
        shape = open_shape(number(sizes.agreed(size.size_at(0), begin.size_at(0))))
    starts = begin.as_sizes_of_rank(len(shape))
    lengths = size.as_sizes_of_rank(len(shape))
    return tuple(
        sizes.subtract(whole, start) if length == -1 else length
        for whole, start, length in zip(shape, starts, lengths, strict=True)
    )


def _slice_values(attrs: Attrs, x: Fact, begin: Fact, size: Fact) -> list[Value]:
    lengths = numbers(_slice_shape(attrs, x, begin, size))
    pairs = zip(begin.integers, lengths, strict=True)
    return taken(x, [range(start, start + length) for start, length in pairs])


def _slice(_: Attrs, x: Array, begin: Array, size: Array) -> Array:
    require(begin.shape == size.shape == (x.ndim,))
    end = np.where(size == -1, x.shape, begin + size)
    require(((begin >= 0) & (begin <= end) & (end <= x.shape)).all())
    return x[tuple(slice(start, stop) for start, stop in zip(begin, end, strict=True))]


# Splits


def _pieces(x: Fact, axis: int, lengths: Sequence[Size]) -> list[Output]:
    """Returns the outputs of a split into pieces of these lengths."""
    shapes = [replaced(x.sizes, axis, length) for length in lengths]
    if x.values is None or not all(isinstance(length, int) for length in lengths):
        return list(shapes)
    edges = [0, *itertools.accumulate(numbers(lengths))]
    spans = [range(start, stop) for start, stop in itertools.pairwise(edges)]
    return [
        Fact(shape, tuple(taken_along(x, axis, span)))
        for shape, span in zip(shapes, spans, strict=True)
    ]


def _split_shape(attrs: Attrs, axis: Fact, x: Fact) -> list[Output]:
    count = attrs["num_split"]
    if not axis.is_known:
        return repeated(open_shape(x.rank), count)
    require(count <= MAX_LIST_ARGUMENT)
    length = sizes.divide(x.sizes[axis.integer], count)
    return _pieces(x, axis.integer, [length] * count)


def _split_v_shape(attrs: Attrs, x: Fact, lengths: Fact, axis: Fact) -> list[Output]:
    count = attrs["num_split"]
    if not axis.is_known:
        return repeated(open_shape(x.rank), count)
    if lengths.values is None:
        return repeated(replaced(x.sizes, axis.integer, None), count)
    given = lengths.as_sizes
    others = sizes.total(length for length in given if length != -1)
    rest = sizes.subtract(x.sizes[axis.integer], others)
    return _pieces(x, axis.integer, [rest if length == -1 else length for length in given])


def _unpack_shape(attrs: Attrs, x: Fact) -> list[Output]:
    axis = attrs["axis"]
    shape = replaced(x.sizes, axis)
    if x.values is None:
        return repeated(shape, attrs["num"])
    return [Fact(shape, tuple(taken_along(x, axis, [index]))) for index in range(attrs["num"])]


# Gathers


def gathered_shape(table: Fact, ids: Fact, axis: int, batch_dims: int) -> Sizes:
    """Infers the shape of the slices of a table along an axis."""
    axis = axis_in(axis, table.rank)
    if batch_dims < 0:
        batch_dims += ids.rank
    pairs = zip(table.sizes[:batch_dims], ids.sizes[:batch_dims], strict=True)
    batch = [sizes.agreed(*pair) for pair in pairs]
    return (
        *batch,
        *table.sizes[batch_dims:axis],
        *ids.sizes[batch_dims:],
        *table.sizes[axis + 1 :],
    )


def _gather_shape(attrs: Attrs, table: Fact, ids: Fact, axis: Fact | None = None) -> Sizes:
    if axis is None:
        return gathered_shape(table, ids, 0, 0)
    batch_dims = attrs["batch_dims"]
    if axis.is_known:
        return gathered_shape(table, ids, axis.integer, batch_dims)
    require(batch_dims >= 0)
    return open_shape(table.rank + ids.rank - 1 - batch_dims)


def _gather_values(attrs: Attrs, table: Fact, ids: Fact, axis: Fact | None = None) -> list[Value]:
    require(not attrs.get("batch_dims"))
    return taken_along(table, 0 if axis is None else axis.integer, ids.integers)


def _gather(attrs: Attrs, table: Array, ids: Array, axis: Any = 0) -> Any:
    require(not attrs.get("batch_dims") and (ids >= 0).all())
    bounded([table.size // max(table.shape[axis], 1), ids.size])
    return np.take(table, ids, int(axis))


def gather_nd_shape(_: Attrs, table: Fact, ids: Fact) -> Sizes:
    """Infers the shape of the slices of a table whose positions are the rows of `ids`."""
    depth = number(ids.sizes[-1])
    return (*ids.sizes[:-1], *table.sizes[depth:])


# Partitions and searches


def _partition_shape(attrs: Attrs, data: Fact, partitions: Fact) -> list[Output]:
    count = attrs["num_partitions"]
    slice_shape = data.sizes[partitions.rank :]
    if not partitions.is_known or count > MAX_VALUES:
        return repeated((None, *slice_shape), count)
    if slice_shape or data.values is None:
        return [(partitions.integers.count(part), *slice_shape) for part in range(count)]
    pairs = list(zip(partitions.integers, data.values, strict=True))
    return [vector([value for own, value in pairs if own == part]) for part in range(count)]


def _stitch_shape(attrs: Attrs, *inputs: Fact) -> Sizes:
    count = attrs["N"]
    indices = inputs[:count]
    slices = [
        data.sizes[ids.rank :]
        for ids, data in zip(indices, inputs[count:], strict=True)
        if ids.shape is not None and data.shape is not None
    ]
    length = None
    if all(ids.is_known for ids in indices):
        length = 1 + max((index for ids in indices for index in ids.integers), default=-1)
    return (length, *ranked(sizes.agreed_shape(*slices)))


def _stitch_values(attrs: Attrs, *inputs: Fact) -> list[Value]:
    count = attrs["N"]
    values: dict[int, Value] = {}
    for ids, data in zip(inputs[:count], inputs[count:], strict=True):
        values.update(zip(ids.integers, data.elements, strict=True))
    return [values.get(index) for index in range(max(values) + 1)]


def _list_diff_shape(_: Attrs, x: Fact, y: Fact) -> list[Output]:
    if not (x.is_known and y.is_known):
        return [VECTOR, VECTOR]
    kept = {index: value for index, value in enumerate(x.elements) if value not in y.elements}
    return [vector(list(kept.values())), vector(list(kept))]


def _where_shape(_: Attrs, condition: Fact) -> Sizes:
    return (None, None if condition.shape is None else condition.rank)


def _where(_: Attrs, condition: Array) -> Array:
    require(condition.dtype == bool and condition.ndim > 0)
    return np.argwhere(condition).astype(np.int64)


_MOVES = {Trait.MOVES_VALUES}
_SIZED = _MOVES | {Trait.SAFE_IF_SIZES_FIT}

RECORDS = [
    # Slices
    Record("Slice", _MOVES, _slice_shape, _slice_values, _slice),
    Record("StridedSlice", _MOVES, _strided_slice_shape, _strided_slice_values, _strided_slice),
    Record("StridedSliceGrad", shape=sized_by_input(0)),
    # Splits
    Record(
        "Split",
        _SIZED,
        _split_shape,
        kernel=lambda attrs, axis, x: np.split(x, attrs["num_split"], int(axis)),
    ),
    Record("SplitV", _MOVES, _split_v_shape),
    Record(
        "Unpack",
        _SIZED,
        _unpack_shape,
        kernel=lambda attrs, x: list(np.moveaxis(x, attrs["axis"], 0)),
    ),
    # Gathers
    Record(
        "Gather GatherV2",
        _MOVES | {Trait.GATHER},
        _gather_shape,
        _gather_values,
        _gather,
        weights=Weights(inputs=(0,)),
    ),
    Record("GatherNd", _MOVES, gather_nd_shape, weights=Weights(inputs=(0,))),
    # Scatters
    Record("ScatterNd", shape=sized_by_input(2)),
    Record("ScatterNdNonAliasingAdd TensorScatter* TensorStridedSliceUpdate", shape=like_first),
    Record("InplaceAdd InplaceSub InplaceUpdate", {Trait.IN_PLACE}, like_first),
    # Partitions and searches
    Record("DynamicPartition", _MOVES, _partition_shape),
    Record("DynamicStitch", _MOVES, _stitch_shape, _stitch_values),
    Record("ParallelDynamicStitch", _MOVES, _stitch_shape),
    Record("ListDiff", shape=_list_diff_shape),
    Record("Where", shape=_where_shape, kernel=_where),
    Record("UnravelIndex", shape=lambda _, ids, shape: (shape.size_at(0), *ids.sizes)),
]
