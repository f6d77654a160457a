"""Lowers the ops that search, sort or reorder elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    as_int,
    ascending_order,
    cast,
    column,
    concat,
    count_true,
    dtype_of,
    indices_below,
    is_real,
    item,
    size,
    tail,
    take,
    true_indices,
    where,
)
from protosurgeon.targets.lowerings.features.grouping import Groups


@rule(op.Bucketize("x"))
def bucketize(root: Node, x: Any) -> Any:
    """Rewrites Bucketize as the number of boundaries that are not above each value."""
    boundaries = np.array(root.attrs["boundaries"], np.float32)
    if not boundaries.size:
        return op.Fill(op.Shape(x), 0)
    if dtype_of(x).is_integer:
        x = cast(x, "float32")
    return boundaries.size - count_true(op.Less(column(x), boundaries), -1)


@rule(op("LowerBound", "UpperBound")("sorted_rows", "values", T=is_real))
def search_by_counting(root: Node, sorted_rows: Any, values: Any) -> Any:
    """Rewrites a search in sorted rows as the number of elements that come before each value."""
    elements = op.ExpandDims(sorted_rows, 1)
    if root.op == "LowerBound":
        comes_before = op.Less(elements, column(values))
    else:
        comes_before = op.LogicalNot(op.Less(column(values), elements))
    return cast(count_true(comes_before, 2), root.attrs["out_type"])


@rule(op.NthElement("x", "n"))
def nth_element(root: Node, x: Any, n: Any) -> Any:
    """Rewrites NthElement as the last value of a TopKV2."""
    count = n + 1 if root.attrs["reverse"] else size(x, -1) - n
    return take(op.TopKV2(x, count), count - 1, -1)


@rule(op.InvertPermutation("x"))
def invert_by_sorting(x: Any) -> Any:
    """Rewrites InvertPermutation as a sort."""
    return cast(ascending_order(as_int(x)), dtype_of(x))


@rule(op.ListDiff("x", "excluded", T=is_real))
def list_difference(root: Node, x: Any, excluded: Any) -> Any:
    """Rewrites ListDiff as a comparison of every pair."""
    matches = count_true(op.Equal(column(x), excluded), 1)
    kept = true_indices(op.Equal(matches, 0))
    return take(x, kept), cast(kept, root.attrs["out_idx"])


@rule(op("Unique", "UniqueWithCounts")("x", T=is_real))
def unique_by_comparing(root: Node, x: Any) -> Any:
    """Rewrites Unique as a search for the first element that equals each."""
    count = op.Size(x)
    places = indices_below(count)
    first_equal = op.Min(where(op.Equal(column(x), x), places, column(places)), 1)
    is_first = op.Equal(first_equal, places)
    firsts = true_indices(is_first)
    numbers = take(op.Cumsum(as_int(is_first), 0) - 1, first_equal)
    dtype = root.attrs["out_idx"]
    results = (take(x, firsts), cast(numbers, dtype))
    if root.op == "Unique":
        return results
    return *results, cast(Groups(numbers, op.Size(firsts)).sizes, dtype)


@rule(op.Roll("x", "shifts", const("axes")))
def roll_by_gathering(x: Any, shifts: Any, axes: Array) -> Any:
    """Rewrites Roll as a gather along each axis."""
    shifts = op.Reshape(as_int(shifts), [axes.size])
    for index, axis in enumerate(axes.ravel().tolist()):
        length = size(x, axis)
        sources = op.FloorMod(indices_below(length) - item(shifts, index), op.Maximum(length, 1))
        x = take(x, sources, axis)
    return x


@rule(op.ReverseSequence("x", "lengths"))
def reverse_sequences_by_gathering(root: Node, x: Any, lengths: Any) -> Any:
    """Rewrites ReverseSequence as a gather along the merged batch and time axes."""
    if x.shape is None:
        return None
    rank = len(x.shape)
    leading = [root.attrs["batch_dim"] % rank, root.attrs["seq_dim"] % rank]
    order = leading + [axis for axis in range(rank) if axis not in leading]
    x = op.Transpose(x, order)
    batch = size(x, 0)
    duration = size(x, 1)
    times = indices_below(duration)
    ends = column(as_int(lengths))
    sources = where(op.Less(times, ends), ends - 1 - times, times)
    steps = op.Reshape(x, concat(op.Pack(batch * duration), tail(op.Shape(x), 2)))
    result = take(steps, sources + column(indices_below(batch) * duration))
    return op.Transpose(result, np.argsort(order).tolist())


@rule(op.RandomShuffle("x"))
def shuffle_by_sorting(root: Node, x: Any) -> Any:
    """Rewrites RandomShuffle as a sort by random keys."""
    if x.shape == ():
        return x
    seeds = {name: root.attrs[name] for name in ("seed", "seed2")}
    keys = op.RandomUniform(op.Pack(size(x, 0)), dtype="float32", **seeds)
    return take(x, ascending_order(keys))


@rule(op.ParallelConcat(...))
def plain_concat(root: Node) -> Any:
    """Replaces ParallelConcat by ConcatV2."""
    parts = root.inputs
    return parts[0] if len(parts) == 1 else concat(*parts)


@rule(op.BroadcastArgs("first", "second"))
def broadcast_shapes(first: Any, second: Any) -> Any:
    """Rewrites BroadcastArgs as a Select between the sizes of two shapes, padded with ones."""
    dtype = dtype_of(first)
    rank = op.Maximum(op.Size(first), op.Size(second))

    def padded(shape: Any) -> Any:
        return concat(cast(op.Fill(op.Pack(rank - op.Size(shape)), 1), dtype), shape)

    sizes = padded(first)
    return where(op.Equal(sizes, 1), padded(second), sizes)
