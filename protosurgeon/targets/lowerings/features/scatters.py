"""Lowers the ops that write rows to computed places, to gathers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import capture, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    append_row,
    as_int,
    as_rows,
    concat,
    dtype_of,
    flatten,
    head,
    indices_below,
    is_real,
    item,
    scalar,
    tail,
    take,
    true_indices,
    unstack,
    where,
)
from protosurgeon.targets.lowerings.features.grouping import Groups, count_for
from protosurgeon.targets.lowerings.features.segments import neutral

_JOINS = {
    "TensorScatterAdd": ("Sum", "AddV2"),
    "TensorScatterSub": ("Sum", "Sub"),
    "TensorScatterMax": ("Max", "Maximum"),
    "TensorScatterMin": ("Min", "Minimum"),
}
"""Holds how each op reduces the updates of one place, and how it joins them to the old value."""


class _Scatter(NamedTuple):
    """Describes a scatter into a tensor whose indexed axes are merged into one."""

    groups: Groups
    updates: Any
    merged_shape: Any


def flat_index(coordinates: Sequence[Any], shape: Any) -> Any:
    """Returns the row-major index of some coordinates along the leading axes of a shape."""
    index = coordinates[0]
    for axis in range(1, len(coordinates)):
        index = index * item(shape, axis) + coordinates[axis]
    return index


def _has_fixed_depth(indices: Tensor) -> bool:
    return bool(indices.shape and (len(indices.shape) == 1 or indices.shape[-1]))


def _scatter(shape: Any, indices: Any, updates: Any) -> _Scatter:
    if len(indices.shape) == 1:
        coordinates = [as_int(indices)]  # TensorFlow reads a vector as a column.
    else:
        coordinates = unstack(as_int(indices), indices.shape[-1], axis=-1)
    places = flat_index(coordinates, shape)
    for axis, coordinate in enumerate(coordinates):
        is_inside = op.LogicalAnd(op.Less(-1, coordinate), op.Less(coordinate, item(shape, axis)))
        places = where(is_inside, places, -1)
    count = op.Prod(head(shape, len(coordinates)), 0)
    merged_shape = concat(op.Pack(count), tail(shape, len(coordinates)))
    return _Scatter(Groups(places, count), as_rows(updates, places), merged_shape)


@rule(op.ScatterNd(capture("indices", _has_fixed_depth), "updates", "shape", T=is_real))
def scatter_as_sums(indices: Any, updates: Any, shape: Any) -> Any:
    """Rewrites ScatterNd as the sum of the updates at each index."""
    scatter = _scatter(as_int(shape), indices, updates)
    sums = scatter.groups.reduce("Sum", scatter.updates, neutral("Sum", dtype_of(updates)))
    return op.Reshape(sums, as_int(shape))


@rule(op(*_JOINS)("x", capture("indices", _has_fixed_depth), "updates", T=is_real))
def scatter_as_reduction(root: Node, x: Any, indices: Any, updates: Any) -> Any:
    """Rewrites a scatter that adds or compares as a reduction of the updates at each index."""
    reduction, join = _JOINS[root.op]
    scatter = _scatter(op.Shape(x), indices, updates)
    reduced = scatter.groups.reduce(reduction, scatter.updates, neutral(reduction, dtype_of(x)))
    return op(join)(x, op.Reshape(reduced, op.Shape(x)))


@rule(op.TensorScatterUpdate("x", capture("indices", _has_fixed_depth), "updates"))
def scatter_as_gather(x: Any, indices: Any, updates: Any) -> Any:
    """Rewrites TensorScatterUpdate as a gather of each index's last update, or of its old value."""
    scatter = _scatter(op.Shape(x), indices, updates)
    groups = scatter.groups
    own_rows = indices_below(item(scatter.merged_shape, 0))
    sources = groups.last_rows() + where(op.Equal(groups.sizes, 0), own_rows, 0)
    rows = concat(scatter.updates, op.Reshape(x, scatter.merged_shape))
    return op.Reshape(take(rows, sources), op.Shape(x))


@rule(op("DynamicStitch", "ParallelDynamicStitch")(..., T=is_real))
def stitch_last_rows(root: Node) -> Any:
    """Rewrites any DynamicStitch as a gather of the last row that has each index."""
    part_count = root.attrs["N"]
    parts = list(zip(root.inputs[:part_count], root.inputs[part_count:], strict=True))
    places = _joined([flatten(indices) for indices, _ in parts])
    rows = _joined([as_rows(data, indices) for indices, data in parts])
    sources = Groups(places, count_for(places)).last_rows()
    return take(append_row(rows, scalar(0, root.attrs["T"])), sources)


def _joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else concat(*parts)


@rule(op.DynamicPartition("x", "partitions"))
def partition_rows(root: Node, x: Any, partitions: Any) -> Any:
    """Rewrites DynamicPartition, with partitions of any rank, as a gather for each partition."""
    rows = as_rows(x, partitions)
    numbers = flatten(partitions)
    count = root.attrs["num_partitions"]
    return tuple(take(rows, true_indices(op.Equal(numbers, number))) for number in range(count))
