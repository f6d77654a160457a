"""Ops on sparse and ragged tensors, each of which is passed as several dense ones."""

from __future__ import annotations

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact, Output, open_shape
from protosurgeon.ops.families.reductions import reduced_shape
from protosurgeon.ops.kernels import require
from protosurgeon.ops.records import Record, Weights
from protosurgeon.ops.rules import MATRIX, VECTOR, fixed, like_input, repeated, sized_by_input
from protosurgeon.ops.sizes import Size, Sizes


def _sparse(rank: Size) -> list[Output]:
    """Returns the shapes of the indices, the values and the shape of a sparse tensor."""
    return [(None, rank), VECTOR, (rank,)]


def _reshape_shape(_: Attrs, indices: Fact, _shape: Fact, target: Fact) -> list[Sizes]:
    return [(indices.size_at(0), target.size_at(0)), target.of_rank(1)]


def _filled_rows_shape(
    _: Attrs, indices: Fact, values: Fact, shape: Fact, _fill: Fact
) -> list[Sizes]:
    rank = sizes.agreed(indices.size_at(1), shape.size_at(0))
    count = sizes.agreed(indices.size_at(0), values.size_at(0))
    return [(None, rank), VECTOR, (shape.as_size,), (count,)]


def _matmul_cost(_: Attrs, product: Fact, _indices: Fact, values: Fact, *_others: Fact) -> int:
    return values.element_count * product.fixed_shape[-1]


def _matmul_shape(attrs: Attrs, _indices: Fact, _values: Fact, shape: Fact, b: Fact) -> Sizes:
    rows = shape.as_sizes_of_rank(2)[1 if attrs["adjoint_a"] else 0]
    return (rows, b.size_at(0 if attrs["adjoint_b"] else 1))


def _split_shape(
    attrs: Attrs, _axis: Fact, indices: Fact, _values: Fact, shape: Fact
) -> list[Output]:
    parts = _sparse(sizes.agreed(indices.size_at(1), shape.size_at(0)))
    return [output for part in parts for output in repeated(part, attrs["num_split"])]


def _reduced_shape(attrs: Attrs, _indices: Fact, _values: Fact, shape: Fact, axes: Fact) -> Sizes:
    return reduced_shape(attrs, Fact(shape.as_sizes), axes)


def _bincount_shape(
    _: Attrs, _ids: Fact, _values: Fact, shape: Fact, size: Fact, _weights: Fact
) -> Sizes:
    return (*shape.as_sizes[:-1], size.as_size)


def _ragged_bincount_shape(
    _: Attrs, splits: Fact, _values: Fact, size: Fact, _weights: Fact
) -> Sizes:
    return (sizes.subtract(splits.size_at(0), 1), size.as_size)


def _set_operation_shape(_: Attrs, first: Fact, *_others: Fact) -> list[Output]:
    return _sparse(None if first.shape is None else first.rank)


def _ragged_gather_shape(attrs: Attrs, *inputs: Fact) -> list[Output]:
    values = inputs[-2]
    splits = repeated(VECTOR, attrs["OUTPUT_RAGGED_RANK"])
    return [*splits, None if values.shape is None else (None, *values.shape[1:])]


def _ragged_to_sparse_shape(attrs: Attrs, *inputs: Fact) -> list[Output]:
    values = inputs[-1]
    return _sparse(None if values.shape is None else values.rank + attrs["RAGGED_RANK"])


def _ragged_to_dense_shape(attrs: Attrs, shape: Fact, values: Fact, *_: Fact) -> Sizes:
    partitions = [kind for kind in attrs["row_partition_types"] if kind != "FIRST_DIM_SIZE"]
    found = (*open_shape(len(partitions) + 1), *values.sizes[1:])
    if shape.values == (-1,) and shape.rank == 0:
        return found
    require(shape.rank == 1)
    pairs = zip(shape.as_sizes_of_rank(len(found)), found, strict=True)
    return tuple(size if wanted == -1 else wanted for wanted, size in pairs)


RECORDS = [
    # Sparse tensors
    Record("SparseToDense", shape=sized_by_input(1)),
    Record("SparseReshape", shape=_reshape_shape),
    Record(
        "SparseReorder", shape=lambda _, ids, values, _shape: [ids.of_rank(2), values.of_rank(1)]
    ),
    Record("SparseFillEmptyRows", shape=_filled_rows_shape),
    Record(
        "SparseFillEmptyRowsGrad", shape=lambda _, positions, _gradient: [positions.of_rank(1), ()]
    ),
    Record("SparseTensorDenseAdd", shape=like_input(3)),
    Record(
        "SparseTensorDenseMatMul",
        shape=_matmul_shape,
        weights=Weights(inputs=(3,)),
        cost=_matmul_cost,
    ),
    Record(
        "SparseDenseCwise* SparseSoftmax", shape=lambda _, _ids, values, *_others: values.of_rank(1)
    ),
    Record("SparseAdd SparseSlice", shape=lambda _, indices, *_others: _sparse(indices.size_at(1))),
    Record("SparseConcat", shape=lambda _, indices, *_others: _sparse(indices.size_at(1))),
    Record("SparseCross SparseCrossV2 SparseCrossHashed", shape=lambda *_: _sparse(2)),
    Record("SparseSparseMaximum SparseSparseMinimum", shape=fixed(MATRIX, VECTOR)),
    Record("DeserializeManySparse DeserializeSparse", shape=lambda *_: _sparse(None)),
    Record("SparseToSparseSetOperation", shape=lambda *_: _sparse(None)),
    Record("DenseToDenseSetOperation DenseToSparseSetOperation", shape=_set_operation_shape),
    Record("SparseSplit", shape=_split_shape),
    Record(
        "SparseAddGrad", shape=lambda _, _gradient, a, b, _sum: [(a.size_at(0),), (b.size_at(0),)]
    ),
    Record("SparseReduceMax SparseReduceSum", shape=_reduced_shape),
    Record("SparseBincount", shape=_bincount_shape),
    Record("SerializeSparse", shape=fixed((3,))),
    Record("SerializeManySparse", shape=fixed((None, 3))),
    # Ragged tensors
    Record("RaggedBincount", shape=_ragged_bincount_shape),
    Record("RaggedRange", shape=fixed(VECTOR, VECTOR)),
    Record("RaggedGather", shape=_ragged_gather_shape),
    Record("RaggedTensorToSparse", shape=_ragged_to_sparse_shape),
    Record("RaggedTensorToTensor", shape=_ragged_to_dense_shape),
]
