"""Lowers the ops that broadcast, choose or rearrange elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.rewrite.patterns import capture, const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import ascending_order

_UNBOUNDED = np.iinfo(np.int32).max


@rule(op("EnsureShape", "GuaranteeConst", "PlaceholderWithDefault")("x"))
def plain_identity(x: Tensor) -> Any:
    """Replaces an op that passes its input on by an Identity."""
    return x


@rule(op.BroadcastTo("x", "shape"))
def broadcast_by_adding(x: Tensor, shape: Tensor) -> Any:
    """Rewrites BroadcastTo as an addition of zeros that have the wanted shape."""
    if x.dtype is None or x.dtype == "string":
        return None
    zeros = op.Fill(op.Cast(shape, DstT="int32"), np.zeros((), x.dtype.numpy))
    if x.dtype == "bool":
        return op.LogicalOr(x, zeros)
    return op.AddV2(x, zeros)


@rule(op.SelectV2("condition", "x", "y"))
def older_select(condition: Tensor, x: Tensor, y: Tensor) -> Any:
    """Replaces SelectV2 by Select. That does not broadcast, so zeros are added to its operands."""
    is_fixed = shapes.size(x.shape) is not None
    if is_fixed and x.shape == y.shape and condition.shape in ((), x.shape):
        return op.Select(condition, x, y)
    if x.dtype == "bool":
        return op.LogicalOr(op.LogicalAnd(condition, x), op.LogicalAnd(op.LogicalNot(condition), y))
    if x.dtype == "string":
        return None
    flags = op.Cast(condition, DstT=x.dtype)
    zeros = op.ZerosLike(flags) + op.ZerosLike(x) + op.ZerosLike(y)
    return op.Select(op.Greater(flags + zeros, 0), zeros + x, zeros + y)


@rule(op.ReverseV2("x", const("axes")))
def reverse_by_gathering(x: Any, axes: Array) -> Any:
    """Rewrites ReverseV2 as a gather of descending indices along each axis."""
    shape = op.Shape(x)
    for axis in axes.tolist():
        position = axis if axis >= 0 else op.Size(shape) + axis
        last = op.Gather(shape, position) - 1
        x = op.GatherV2(x, op.Range(last, -1, -1), axis)
    return x


@rule(op.MatrixBandPart("x", const("lower"), const("upper")))
def band_as_mask(x: Tensor, lower: Array, upper: Array) -> Any:
    """Rewrites MatrixBandPart as a Select on each element's distance from the diagonal."""
    shape = op.Shape(x)
    rows = op.Range(0, op.Gather(shape, op.Size(shape) - 2), 1)
    columns = op.Range(0, op.Gather(shape, op.Size(shape) - 1), 1)
    below_diagonal = op.Sub(op.ExpandDims(rows, 1), columns)
    in_band = op.LogicalAnd(
        op.LessEqual(below_diagonal, _band_width(lower)),
        op.LessEqual(-below_diagonal, _band_width(upper)),
    )
    return op.SelectV2(in_band, x, op.ZerosLike(x))


def _band_width(diagonals: Array) -> int:
    """Returns the number of diagonals to keep. A negative number stands for all."""
    return _UNBOUNDED if diagonals < 0 else int(diagonals)


@rule(op.OneHot("ids", "depth", "on", "off"))
def one_hot_by_comparing(root: Node, ids: Any, depth: Tensor, on: Tensor, off: Tensor) -> Any:
    """Rewrites OneHot as a comparison with each class, so that a negative id matches none.

    ONNX's own OneHot would count such an id from the end.
    """
    axis = root.attrs["axis"]
    classes = op.Range(0, depth, 1)
    if axis >= 0:
        if ids.shape is None:
            return None
        later_axes = [1] * (len(ids.shape) - axis)
        classes = op.Reshape(classes, np.array([-1, *later_axes], np.int32))
    if ids.dtype == "int64":
        classes = op.Cast(classes, DstT="int64")  # To narrow an id could wrap it into the range.
    else:
        ids = op.Cast(ids, DstT="int32")
    is_hot = op.Equal(op.ExpandDims(ids, axis), classes)
    return op.SelectV2(is_hot, on, off)


def _is_vector(tensor: Tensor) -> bool:
    return len(tensor.shape or ()) == 1


@rule(op.DynamicPartition("x", capture("partitions", _is_vector)))
def partition_by_gathering(root: Node, x: Tensor, partitions: Tensor) -> Any:
    """Rewrites DynamicPartition as a gather of each partition's rows."""
    parts = []
    for partition in range(root.attrs["num_partitions"]):
        rows = op.Reshape(op.Where(op.Equal(partitions, partition)), [-1])
        parts.append(op.GatherV2(x, op.Cast(rows, DstT="int32"), 0))
    return tuple(parts)


@rule(op("DynamicStitch", "ParallelDynamicStitch")(...))
def stitch_by_gathering(root: Node) -> Any:
    """Rewrites DynamicStitch as a sort, where its indices are a DynamicPartition of a range.

    That is how a lookup in a partitioned embedding ends.
    """
    part_count = root.attrs["N"]
    indices = root.inputs[:part_count]
    data = root.inputs[part_count:]
    partition = indices[0].node
    if partition.op != "DynamicPartition" or indices != partition.outputs:
        return None
    positions = partition.inputs[0]
    if not _counts_from_zero(positions):
        return None
    order = ascending_order(op.ConcatV2(*indices, 0))
    return op.GatherV2(op.ConcatV2(*data, 0), order, 0)


def _counts_from_zero(tensor: Tensor) -> bool:
    if tensor.node.op == "Range":
        start, _, step = tensor.node.inputs
        return bool(constants.value_of(start) == 0 and constants.value_of(step) == 1)
    values = constants.value_of(tensor)
    return values is not None and np.array_equal(values, np.arange(values.size))
