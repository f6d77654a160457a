"""Lowers the ops on ragged tensors, which are flat values and the splits between their rows."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    as_int,
    cast,
    column,
    concat,
    dtype_of,
    flatten,
    head,
    indices_below,
    item,
    largest,
    size,
    tail,
    take,
    where,
)
from protosurgeon.targets.lowerings.features.grouping import Groups


def _row_lengths(splits: Any) -> Any:
    return tail(splits, 1) - head(splits, -1)


def _splits_of(lengths: Any) -> Any:
    return op.Cumsum(concat([0], lengths), 0)


def _rows_and_columns(splits: Any) -> tuple[Any, Any]:
    """Returns the row of each value, which is the number of rows that end before, and its place."""
    count = item(splits, -1)
    rows = tail(Groups(tail(splits, 1), count).splits, 1)
    return rows, indices_below(count) - take(splits, rows)


@rule(op.RaggedRange("starts", "limits", "deltas"))
def ragged_range(root: Node, starts: Any, limits: Any, deltas: Any) -> Any:
    """Rewrites RaggedRange as each value's index in its row, times that row's step."""
    dtype = dtype_of(starts)
    if dtype.is_float:
        steps = op.Ceil((limits - starts) / deltas)
    else:
        steps = -op.FloorDiv(starts - limits, deltas)
    steps = flatten(steps)
    splits = _splits_of(op.Maximum(as_int(steps), 0))
    rows, columns = _rows_and_columns(splits)
    zeros = op.ZerosLike(steps)
    values = take(starts + zeros, rows) + take(deltas + zeros, rows) * cast(columns, dtype)
    return cast(splits, root.attrs["Tsplits"]), values


@rule(op.RaggedGather(...))
def gather_ragged_rows(root: Node) -> Any:
    """Rewrites RaggedGather as a gather of ranges, from the outermost splits inward."""
    *nested_splits, values, indices = root.inputs
    if indices.shape is None or not indices.shape:
        return None
    shape = op.Shape(indices)
    results = [
        indices_below(op.Prod(head(shape, axis), 0) + 1) * item(shape, axis)
        for axis in range(1, len(indices.shape))
    ]
    chosen = as_int(flatten(indices))
    for splits in map(as_int, nested_splits):
        results.append(_splits_of(take(_row_lengths(splits), chosen)))
        rows, columns = _rows_and_columns(results[-1])
        chosen = take(take(splits, chosen), rows) + columns
    return *[cast(splits, root.attrs["Tsplits"]) for splits in results], take(values, chosen)


@rule(op.RaggedTensorToSparse(...))
def ragged_to_sparse(root: Node) -> Any:
    """Rewrites RaggedTensorToSparse as each value's index in its row, at every level."""
    *nested, values = root.inputs
    if not values.shape:
        return None
    nested_splits = [as_int(splits) for splits in nested]
    elements = indices_below(op.Size(values))
    coordinates: list[Any] = []
    for axis in range(len(values.shape) - 1, 0, -1):
        length = op.Maximum(size(values, axis), 1)
        coordinates.insert(0, op.FloorMod(elements, length))
        elements = op.FloorDiv(elements, length)
    for splits in reversed(nested_splits):
        rows, columns = _rows_and_columns(splits)
        coordinates.insert(0, take(columns, elements))
        elements = take(rows, elements)

    widths = [largest(_row_lengths(splits), 0) for splits in nested_splits]
    shape = concat(op.Pack(op.Size(nested_splits[0]) - 1, *widths), tail(op.Shape(values), 1))
    indices = op.Pack(elements, *coordinates, axis=1)
    return cast(indices, "int64"), flatten(values), cast(shape, "int64")


@rule(op.RaggedTensorToTensor("shape", "values", "default", ...))
def ragged_to_dense(root: Node, shape: Any, values: Any, default: Any) -> Any:
    """Rewrites RaggedTensorToTensor as a gather, in which padding reads a row of the default."""
    nested_splits = _nested_splits(root)
    if shape.shape is None or not _keeps_inner_shape(shape, values):
        return None

    def length(axis: int, natural: Any) -> Any:
        if not shape.shape:
            return natural
        wanted = as_int(item(shape, axis))
        return where(op.Less(wanted, 0), natural, wanted)

    # At each level, the number after the last row stands for padding, and is an empty row.
    row_count = op.Size(nested_splits[0]) - 1
    sources = op.Minimum(indices_below(length(0, row_count)), row_count)
    for axis, splits in enumerate(nested_splits, start=1):
        lengths = _row_lengths(splits)
        columns = indices_below(length(axis, largest(lengths, 0)))
        exists = op.Less(columns, column(take(concat(lengths, [0]), sources)))
        sources = where(exists, column(take(splits, sources)) + columns, item(splits, -1))
    padding = op.BroadcastTo(default, concat([1], tail(op.Shape(values), 1)))
    return take(concat(head(values, item(nested_splits[-1], -1)), padding), sources)


def _nested_splits(to_tensor: Node) -> list[Any]:
    """Returns the row splits of each level, however a RaggedTensorToTensor is given them."""
    partitions = zip(to_tensor.attrs["row_partition_types"], to_tensor.inputs[3:], strict=True)
    nested_splits = []
    row_count = None
    for kind, partition in partitions:
        if kind == "FIRST_DIM_SIZE":
            row_count = partition
            continue
        splits = as_int(partition) if kind == "ROW_SPLITS" else Groups(partition, row_count).splits
        nested_splits.append(splits)
        row_count = item(splits, -1)
    return nested_splits


def _keeps_inner_shape(shape: Tensor, values: Tensor) -> bool:
    """Returns whether a wanted shape is sure to neither pad nor crop the values' own axes."""
    if values.shape is None:
        return False
    inner = values.shape[1:]
    if not inner or not shape.shape:
        return True
    wanted = constants.value_of(shape)
    if wanted is None:
        return False
    pairs = zip(wanted[-len(inner) :].tolist(), inner, strict=True)
    return all(length in (-1, own) for length, own in pairs)
