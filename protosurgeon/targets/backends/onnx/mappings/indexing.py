"""Maps the ops that gather, scatter or find elements by their indices."""

from __future__ import annotations

from protosurgeon.graph.node import Node
from protosurgeon.targets.backends.onnx import static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.mappings.shapes import filled, reshape_to
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps

_FIRST_OPSET_WITH_BATCH_DIMS = 12
_REDUCTIONS = {
    "TensorScatterAdd": ("add", 16),
    "TensorScatterSub": ("add", 16),
    "ScatterNd": ("add", 16),
    "TensorScatterMax": ("max", 18),
    "TensorScatterMin": ("min", 18),
}
"""Holds how ScatterElements joins the updates of each op, and the first opset in which it can."""


@maps("Gather", "GatherV2")
def gather(onnx: Builder, node: Node, x: Value, indices: Value, axis: Value | None = None) -> Value:
    index = onnx.axis(static.integer(axis, "axis"), x.rank) if axis else 0
    if indices.dtype not in ("int32", "int64"):
        indices = onnx.cast(indices, "int64")
    batch_dims = node.attrs.get("batch_dims", 0)
    if batch_dims == 0:
        return onnx.op("Gather", x, indices, axis=index)
    return _gather_in_batches(onnx, x, indices, index, onnx.axis(batch_dims, static.rank(indices)))


def _gather_in_batches(
    onnx: Builder, x: Value, indices: Value, axis: int, batch_dims: int
) -> Value:
    """Uses GatherND, for which the axis has to follow the batch axes."""
    onnx.dialect.require_opset(_FIRST_OPSET_WITH_BATCH_DIMS)
    batch = list(range(batch_dims))
    axis_first = [*batch, axis, *range(batch_dims, axis), *range(axis + 1, static.rank(x))]
    positions = onnx.unsqueeze(onnx.cast(indices, "int64"), [-1])
    gathered = onnx.op("GatherND", onnx.transpose(x, axis_first), positions, batch_dims=batch_dims)

    index_rank = static.rank(indices)
    skipped_end = index_rank + axis - batch_dims
    rank = index_rank + static.rank(x) - batch_dims - 1
    skipped = range(index_rank, skipped_end)
    perm = [*batch, *skipped, *range(batch_dims, index_rank), *range(skipped_end, rank)]
    return onnx.transpose(gathered, perm)


@maps("GatherNd")
def gather_nd(onnx: Builder, node: Node, x: Value, indices: Value) -> Value:
    _require_strict_indices(node)
    return onnx.op("GatherND", x, onnx.cast(indices, "int64"))


@maps("TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub")
@maps("TensorScatterMax", "TensorScatterMin")
def scatter(onnx: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    _require_strict_indices(node)
    reduction = None
    if node.op in _REDUCTIONS:
        reduction, opset = _REDUCTIONS[node.op]
        onnx.dialect.require_opset(opset)
    if node.op == "TensorScatterSub":
        updates = onnx.op("Neg", updates)
    positions = onnx.cast(indices, "int64")
    if indices.rank == 1:
        positions = onnx.unsqueeze(positions, [1])  # TensorFlow reads a vector as a column.
    if reduction is None and _is_one_position(positions):
        return onnx.op("ScatterND", x, positions, updates)
    return _scatter_in_order(onnx, x, positions, updates, reduction)


def _is_one_position(positions: Value) -> bool:
    return positions.shape is not None and set(positions.shape[:-1]) == {1}


def _scatter_in_order(
    onnx: Builder, x: Value, positions: Value, updates: Value, reduction: str | None
) -> Value:
    """Scatters single elements, since onnxruntime's ScatterND races where positions repeat."""
    shape = onnx.op("Shape", x)
    count = onnx.op("ReduceProd", shape, keepdims=0)
    offsets = reshape_to(onnx, onnx.op("Range", 0, count, 1), shape)
    places = onnx.op("GatherND", offsets, positions)
    flat = [onnx.reshape(value, [-1]) for value in (x, places, updates)]
    return reshape_to(onnx, onnx.op("ScatterElements", *flat, reduction=reduction), shape)


@maps("ScatterNd")
def scatter_into_zeros(
    onnx: Builder, node: Node, indices: Value, updates: Value, shape: Value
) -> Value:
    if updates.dtype == "string":
        raise UnmappableError("joins strings")
    zeros = filled(onnx, onnx.cast(shape, "int64"), onnx.constant(0, updates.dtype))
    return scatter(onnx, node, zeros, indices, updates)


def _require_strict_indices(node: Node) -> None:
    if node.attrs.get("bad_indices_policy") == "IGNORE":
        raise UnmappableError("ignores indices that are out of range")


@maps("Where")
def true_indices(onnx: Builder, node: Node, x: Value) -> Value:
    if x.rank == 0:
        raise UnmappableError("takes a scalar")
    flags = x if onnx.dialect.has("NonZero", x.dtype) else onnx.cast(x, "bool")
    return onnx.transpose(onnx.op("NonZero", flags), [1, 0])


@maps("Unique", "UniqueWithCounts")
def unique(onnx: Builder, node: Node, x: Value) -> list[Value]:
    values, _, positions, counts = onnx.op_with_outputs("Unique", 4, x, sorted=0)
    dtype = node.attrs["out_idx"]
    return [values, onnx.cast(positions, dtype), onnx.cast(counts, dtype)]
