"""Lowers segment reductions, bincounts and histograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    along_rows,
    as_int,
    as_rows,
    cast,
    column,
    concat,
    count_true,
    dtype_of,
    finite,
    flatten,
    head,
    indices_below,
    is_real,
    scalar,
    size,
    take,
    unstack,
    where,
)
from protosurgeon.targets.lowerings.features.grouping import Groups, count_for

_REDUCTIONS = ("Sum", "Prod", "Max", "Min")
_SPARSE_OPS = [f"SparseSegment{name}" for name in ("Sum", "Mean", "SqrtN")]


def neutral(reduction: str, dtype: DType) -> Any:
    """Returns the scalar that changes no result of a Sum, a Prod, a Max or a Min."""
    if reduction in ("Sum", "Prod"):
        return scalar(0 if reduction == "Sum" else 1, dtype)
    if dtype.is_float:
        return scalar(-math.inf if reduction == "Max" else math.inf, dtype)
    limits = np.iinfo(dtype.numpy)
    return scalar(limits.min if reduction == "Max" else limits.max, dtype)


@rule(op(*[f"UnsortedSegment{name}" for name in _REDUCTIONS])("x", "ids", "count", T=is_real))
def reduce_unsorted_segments(root: Node, x: Any, ids: Any, count: Any) -> Any:
    """Decomposes an unsorted segment reduction into basic ops. It drops rows with a negative id."""
    reduction = root.op.removeprefix("UnsortedSegment")
    start = neutral(reduction, dtype_of(x))
    if np.isinf(start):
        start = finite(start)  # TensorFlow starts from a finite value.
    return Groups(ids, count).reduce(reduction, as_rows(x, ids), start)


@rule(op(*[f"Segment{name}" for name in (*_REDUCTIONS, "Mean")])("x", "ids", T=is_real))
def reduce_sorted_segments(root: Node, x: Any, ids: Any) -> Any:
    """Decomposes a sorted segment reduction into basic ops. An empty segment's max or min is 0."""
    reduction = root.op.removeprefix("Segment")
    groups = Groups(ids, count_for(ids))
    result = _reduce(groups, reduction, x, dtype_of(x))
    if reduction in ("Max", "Min"):
        return where(along_rows(op.Equal(groups.sizes, 0), x), 0, result)
    return result


@rule(
    op(*_SPARSE_OPS)("x", "indices", "ids")
    | op(*[f"{name}WithNumSegments" for name in _SPARSE_OPS])("x", "indices", "ids", "count")
)
def reduce_sparse_segments(root: Node, x: Any, indices: Any, ids: Any, count: Any) -> Any:
    """Rewrites a sparse segment reduction, as in a bag of embeddings, as one of gathered rows."""
    reduction = root.op.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    groups = Groups(ids, count_for(ids) if count is None else count)
    return _reduce(groups, reduction, take(x, indices), dtype_of(x))


def _reduce(groups: Groups, reduction: str, rows: Any, dtype: DType) -> Any:
    if reduction in _REDUCTIONS:
        return groups.reduce(reduction, rows, neutral(reduction, dtype))
    total = groups.reduce("Sum", rows, neutral("Sum", dtype))
    divisor = along_rows(cast(op.Maximum(groups.sizes, 1), dtype), rows)
    if reduction == "SqrtN":
        divisor = op.Sqrt(divisor)
    return total / divisor if dtype.is_float else op.Div(total, divisor)


@rule(op("Bincount", "DenseBincount")("values", "bin_count", "weights"))
def count_into_bins(root: Node, values: Any, bin_count: Any, weights: Any) -> Any:
    """Rewrites a bincount as the sizes or sums of segments. DenseBincount counts each row."""
    bin_count = as_int(bin_count)
    if root.op == "DenseBincount" and values.shape is None:
        return None
    if root.op == "Bincount" or len(values.shape) < 2:
        return _bin_totals(root, values, bin_count, weights)
    rows = size(values, 0)
    bins = as_int(values) + column(indices_below(rows) * bin_count)
    bins = where(op.Less(as_int(values), bin_count), bins, -1)
    totals = _bin_totals(root, bins, rows * bin_count, weights)
    return op.Reshape(totals, op.Pack(rows, bin_count))


def _bin_totals(bincount: Node, bins: Any, count: Any, weights: Any) -> Any:
    dtype = dtype_of(weights)
    groups = Groups(bins, count)
    if bincount.attrs.get("binary_output"):
        return cast(op.Minimum(groups.sizes, 1), dtype)
    if shapes.size(weights.shape) == 0:
        return cast(groups.sizes, dtype)
    # Weights that turn out to be empty stand for ones.
    ones = op.Fill(op.Pack(op.Size(bins)), scalar(1, dtype))
    addends = head(concat(flatten(weights), ones), op.Size(bins))
    return groups.reduce("Sum", addends, neutral("Sum", dtype))


@rule(op.HistogramFixedWidth("values", const("limits"), const("bin_count")))
def histogram_by_edges(root: Node, values: Any, limits: Array, bin_count: Array) -> Any:
    """Rewrites a histogram of fixed bins as comparisons with their edges, which need no float64."""
    if bin_count < 1 or not -math.inf < limits[0] < limits[1] < math.inf:
        return None
    edges = _lowest_values_of_bins(limits, int(bin_count))
    bins = count_true(op.GreaterEqual(column(flatten(values)), edges), 1)
    return cast(Groups(bins, op.Identity(bin_count)).sizes, root.attrs["dtype"])


def _lowest_values_of_bins(limits: Array, bin_count: int) -> Array:
    """Bisects for the lowest value that TensorFlow puts into each bin but the first."""
    low, high = limits.astype(np.float64)
    step = high / bin_count - low / bin_count
    bins = np.arange(1, bin_count)
    outside = np.full(bins.shape, limits[0])
    inside = np.full(bins.shape, limits[1])
    while True:
        middle = (outside / np.float64(2) + inside / np.float64(2)).astype(limits.dtype)
        is_between = (outside < middle) & (middle < inside)
        if not is_between.any():
            return inside
        is_inside = (middle.astype(np.float64) - low) / step >= bins
        inside = np.where(is_between & is_inside, middle, inside)
        outside = np.where(is_between & ~is_inside, middle, outside)


@rule(op.HistogramFixedWidth("values", "limits", "bin_count"))
def histogram(root: Node, values: Any, limits: Any, bin_count: Any) -> Any:
    """Rewrites a histogram as the sizes of groups. TensorFlow finds each value's bin in float64."""
    low, high = unstack(cast(limits, "float64"), 2)
    bins = cast(bin_count, "float64")
    step = high / bins - low / bins
    position = (op.Maximum(cast(values, "float64"), low) - low) / step
    groups = Groups(op.Floor(op.Minimum(position, bins - 1)), bin_count)
    return cast(groups.sizes, root.attrs["dtype"])
