"""Lowers the ops on sparse tensors, which are a matrix of indices, the values and a shape."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import capture, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    append_row,
    as_int,
    ascending_order,
    cast,
    column,
    concat,
    count_true,
    dtype_of,
    flatten,
    head,
    indices_below,
    is_real,
    item,
    largest,
    size,
    take,
    true_indices,
    unstack,
    where,
)
from protosurgeon.targets.lowerings.features.grouping import Groups
from protosurgeon.targets.lowerings.features.scatters import flat_index
from protosurgeon.targets.lowerings.features.segments import neutral


def _has_fixed_length(shape: Tensor) -> bool:
    return bool(shape.shape and shape.shape[0])


_SHAPE = capture("shape", _has_fixed_length)


@rule(op.SparseToDense("indices", _SHAPE, "values", "default"))
def sparse_to_dense(indices: Any, shape: Any, values: Any, default: Any) -> Any:
    """Rewrites SparseToDense as a scatter into a tensor of the default value."""
    if values.shape is None:
        return None
    rank = shape.shape[0]
    count = op.FloorDiv(op.Size(indices), rank)
    places = op.Reshape(indices, op.Pack(count, rank))
    updates = values if values.shape else op.Fill(op.Pack(count), values)
    return op.TensorScatterUpdate(op.Fill(as_int(shape), default), places, updates)


@rule(op.SparseTensorDenseAdd("indices", "values", _SHAPE, "dense"))
def add_sparse_to_dense(indices: Any, values: Any, shape: Any, dense: Any) -> Any:
    """Rewrites SparseTensorDenseAdd as a scatter that adds."""
    places = op.Reshape(indices, op.Pack(op.Size(values), shape.shape[0]))
    return op.TensorScatterAdd(dense, places, values)


@rule(op.SparseTensorDenseMatMul("indices", "values", "shape", "dense", T=is_real))
def sparse_product(root: Node, indices: Any, values: Any, shape: Any, dense: Any) -> Any:
    """Rewrites the product with a sparse matrix as sums of the weighted rows of the dense one."""
    row_axis = 1 if root.attrs["adjoint_a"] else 0
    if root.attrs["adjoint_b"]:
        dense = op.Transpose(dense, [1, 0])
    terms = take(dense, take(indices, 1 - row_axis, 1)) * column(values)
    groups = Groups(take(indices, row_axis, 1), item(shape, row_axis))
    return groups.reduce("Sum", terms, neutral("Sum", dtype_of(values)))


@rule(op.SparseReshape("indices", _SHAPE, capture("wanted", _has_fixed_length)))
def reshape_sparse(indices: Any, shape: Any, wanted: Any) -> Any:
    """Rewrites SparseReshape as arithmetic on each element's row-major index."""
    is_open = op.Less(wanted, 0)
    known_size = op.Maximum(op.Prod(where(is_open, 1, wanted), 0), 1)
    new_shape = where(is_open, op.FloorDiv(op.Prod(shape, 0), known_size), wanted)
    index = flat_index(unstack(indices, shape.shape[0], axis=1), shape)
    coordinates: list[Any] = []
    for axis in range(wanted.shape[0] - 1, 0, -1):
        length = op.Maximum(item(new_shape, axis), 1)
        coordinates.insert(0, op.FloorMod(index, length))
        index = op.FloorDiv(index, length)
    return op.Pack(index, *coordinates, axis=1), new_shape


@rule(op.SparseReorder("indices", "values", _SHAPE))
def reorder_sparse(indices: Any, values: Any, shape: Any) -> Any:
    """Rewrites SparseReorder as a sort by each element's row-major index."""
    order = ascending_order(flat_index(unstack(indices, shape.shape[0], axis=1), shape))
    return take(indices, order), take(values, order)


@rule(op.SparseFillEmptyRows("indices", "values", "shape", "default"))
def fill_empty_rows(indices: Any, values: Any, shape: Any, default: Any) -> Any:
    """Rewrites SparseFillEmptyRows as one more element for each empty row, and a sort by row."""
    count = op.Size(values)
    rows = as_int(take(indices, 0, 1))
    is_empty = op.Equal(Groups(rows, item(shape, 0)).sizes, 0)
    empty_rows = true_indices(is_empty)
    is_row_axis = op.Equal(indices_below(op.Size(shape)), 0)
    added = cast(column(empty_rows) * as_int(is_row_axis), "int64")
    order = ascending_order(concat(rows, empty_rows))
    return (
        take(concat(indices, added), order),
        take(append_row(values, default), op.Minimum(order, count)),
        is_empty,
        cast(head(ascending_order(order), count), "int64"),
    )


@rule(op.CTCGreedyDecoder("logits", "lengths"))
def decode_greedily(root: Node, logits: Any, lengths: Any) -> Any:
    """Rewrites CTCGreedyDecoder as the best class at each time, without the blanks and repeats."""
    logits = op.Transpose(logits, [1, 0, 2])
    times = indices_below(size(logits, 1))
    is_in_sequence = op.Less(times, column(lengths))
    classes = op.ArgMax(logits, 2, output_type="int32")
    blank = op.FloorMod(root.attrs["blank_index"], size(logits, 2))
    is_kept = op.LogicalAnd(is_in_sequence, op.NotEqual(classes, blank))
    if root.attrs["merge_repeated"]:
        previous = take(classes, op.Maximum(times - 1, 0), 1)
        is_new = op.LogicalOr(op.NotEqual(classes, previous), op.Equal(times, 0))
        is_kept = op.LogicalAnd(is_kept, is_new)

    kept = true_indices(flatten(is_kept))
    sequences = op.FloorDiv(kept, op.Maximum(op.Size(times), 1))
    places = take(flatten(op.Cumsum(as_int(is_kept), 1)), kept) - 1
    shape = op.Pack(size(logits, 0), largest(count_true(is_kept, 1), 0))
    return (
        cast(op.Pack(sequences, places, axis=1), "int64"),
        cast(take(flatten(classes), kept), "int64"),
        cast(shape, "int64"),
        -op.Sum(where(is_in_sequence, op.Max(logits, 2), 0), 1, keep_dims=True),
    )
