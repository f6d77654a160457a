"""Ops that reduce, scan, sort or count along axes or segments."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact, Value, ValueRule, open_shape, stored_as
from protosurgeon.ops.kernels import Array, Kernel, np, require
from protosurgeon.ops.records import Record, Trait
from protosurgeon.ops.rules import VECTOR, axis_in, like_first, replaced, scalar
from protosurgeon.ops.sizes import Size, Sizes


def reduced_shape(attrs: Attrs, x: Fact, axes: Fact) -> Sizes:
    """Infers the shape of a reduction over the axes in its second input."""
    keeps_axes = attrs.get("keep_dims", False)
    if not axes.is_known:
        if keeps_axes:
            return tuple(1 if size == 1 else None for size in x.sizes)
        require(len(axes.elements) == 1)
        return open_shape(x.rank - 1)
    reduced = {axis_in(axis, x.rank) for axis in axes.integers}
    if keeps_axes:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(x.sizes))
    return tuple(size for axis, size in enumerate(x.sizes) if axis not in reduced)


def _top_k_shape(attrs: Attrs, x: Fact, k: Fact | None = None) -> list[Sizes]:
    shape = replaced(x.sizes, -1, attrs["k"] if k is None else k.as_size)
    return [shape, shape]


def _segment_shape(_: Attrs, data: Fact, *_ids: Fact) -> Sizes:
    return replaced(data.sizes, 0, None)


def _counted_segment_shape(_: Attrs, data: Fact, *others: Fact) -> Sizes:
    return replaced(data.sizes, 0, others[-1].as_size)


def _unsorted_segment_shape(_: Attrs, data: Fact, ids: Fact, count: Fact) -> Sizes:
    return (count.as_size, *data.sizes[ids.rank :])


def _unique_shape(_: Attrs, x: Fact) -> list[Sizes]:
    return [VECTOR, x.of_rank(1), VECTOR]


def _unique_slices_shape(_: Attrs, x: Fact, axis: Fact) -> list[Sizes]:
    along = axis.integers[0] if axis.integers else 0
    return [replaced(x.sizes, along, None), (x.sizes[along],), VECTOR]


def _dense_bincount_shape(_: Attrs, x: Fact, size: Fact, _weights: Fact) -> Sizes:
    return (*x.sizes[:-1], size.as_size)


def _groups(x: Fact, axes: Fact) -> list[list[Value]]:
    """Returns, for each element of a reduction's result, the elements that it combines."""
    reduced = {axis_in(axis, x.rank) for axis in axes.integers}
    positions = itertools.product(*(range(size) for size in x.fixed_shape))
    groups = defaultdict(list)
    for position, value in zip(positions, x.elements, strict=True):
        kept = tuple(index for axis, index in enumerate(position) if axis not in reduced)
        groups[kept].append(value)
    return list(groups.values())


def _of_sizes(combine: Callable[[Any], Size]) -> ValueRule:
    """Returns the rule of a reduction of integers, some of which may be open sizes."""

    def rule(attrs: Attrs, x: Fact, axes: Fact) -> list[Value]:
        require(x.values and attrs["T"].is_integer)
        return [stored_as(combine(group), attrs["T"]) for group in _groups(x, axes)]

    return rule


def _of_numbers(choose: Callable[[Any], Value]) -> ValueRule:
    """Returns the rule of a reduction that only compares, and so is exact on any numbers."""

    def rule(_: Attrs, x: Fact, axes: Fact) -> list[Value]:
        require(x.is_known)
        return [choose(group) for group in _groups(x, axes)]

    return rule


def _position_of(choose: Callable[[Any], Value]) -> ValueRule:
    """Returns the rule of ArgMax or ArgMin, which may pick any of several equal elements."""

    def position(group: list[Value]) -> Value:
        best = choose(group)
        return group.index(best) if group.count(best) == 1 else None

    return _of_numbers(position)


def _running_totals(attrs: Attrs, x: Fact, _axis: Fact) -> list[Value]:
    require(x.rank == 1 and attrs["T"].is_integer and not attrs["reverse"])
    totals = list(itertools.accumulate(x.as_sizes, sizes.add))
    if attrs["exclusive"]:
        totals = [0, *totals[:-1]]
    return [stored_as(total, attrs["T"]) for total in totals]


def _kernel(name: str) -> Kernel:
    """Returns the kernel that reduces with the numpy function of this name."""

    def kernel(attrs: Attrs, x: Array, axes: Array) -> Any:
        require(x.size or name in ("sum", "prod", "all", "any"))
        require(x.dtype.kind == "f" or name != "mean")
        result = getattr(np, name)(x, tuple(axes.flat), keepdims=attrs["keep_dims"])
        return np.asarray(result).astype(x.dtype)

    return kernel


def _top_k(attrs: Attrs, x: Array, k: Array) -> list[Array]:
    require(x.dtype.kind == "i" and attrs["sorted"] and x.ndim > 0 and k.ndim == 0)
    require(0 <= k <= x.shape[-1])
    # Inverting the bits reverses the order, and unlike negating it cannot overflow.
    indices = np.argsort(np.invert(x), axis=-1, kind="stable")[..., : int(k)]
    return [np.take_along_axis(x, indices, -1), indices.astype(attrs["index_type"].numpy)]


_REDUCTION = {Trait.REDUCTION, Trait.SAFE}

RECORDS = [
    # Booleans are followed as 0 and 1, so All is their minimum and Any their maximum.
    Record("All", _REDUCTION | {Trait.LOGICAL}, reduced_shape, _of_numbers(min), _kernel("all")),
    Record("Any", _REDUCTION | {Trait.LOGICAL}, reduced_shape, _of_numbers(max), _kernel("any")),
    Record("Max", _REDUCTION, reduced_shape, _of_numbers(max), _kernel("max")),
    Record("Min", _REDUCTION, reduced_shape, _of_numbers(min), _kernel("min")),
    Record("Mean", _REDUCTION, reduced_shape, kernel=_kernel("mean")),
    Record("Prod", _REDUCTION, reduced_shape, _of_sizes(sizes.product), _kernel("prod")),
    Record("Sum", _REDUCTION, reduced_shape, _of_sizes(sizes.total), _kernel("sum")),
    Record("ArgMax", shape=reduced_shape, values=_position_of(max)),
    Record("ArgMin", shape=reduced_shape, values=_position_of(min)),
    Record("EuclideanNorm", shape=reduced_shape),
    Record("L2Loss", shape=scalar),
    Record("Cumsum", shape=like_first, values=_running_totals),
    Record("Cumprod CumulativeLogsumexp", shape=like_first),
    # Order
    Record("TopK", shape=_top_k_shape),
    Record("TopKV2", shape=_top_k_shape, kernel=_top_k),
    Record("NthElement", shape=lambda _, x, _n: x.sizes[:-1]),
    Record(
        "InTopK InTopKV2",
        shape=lambda _, scores, ids, *_others: (sizes.agreed(scores.size_at(0), ids.size_at(0)),),
    ),
    Record("LowerBound UpperBound", shape=lambda _, _sorted, values: values.of_rank(2)),
    # Segments
    Record("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", shape=_segment_shape),
    Record("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum", shape=_segment_shape),
    Record("SegmentMaxV2 SegmentMinV2 SegmentProdV2 SegmentSumV2", shape=_counted_segment_shape),
    Record("SparseSegment*WithNumSegments SparseSegment*Grad", shape=_counted_segment_shape),
    Record(
        "SparseSegment*GradV2",
        shape=lambda attrs, *inputs: [_segment_shape(attrs, *inputs), VECTOR],
    ),
    Record("UnsortedSegment*", shape=_unsorted_segment_shape),
    # Counts
    Record("Unique UniqueWithCounts", shape=_unique_shape),
    Record("UniqueV2 UniqueWithCountsV2", shape=_unique_slices_shape),
    Record("Bincount", shape=lambda _, _x, size, _weights: (size.as_size,)),
    Record("DenseBincount", shape=_dense_bincount_shape),
    Record("HistogramFixedWidth", shape=lambda _, _x, _range, bins: (bins.as_size,)),
]
