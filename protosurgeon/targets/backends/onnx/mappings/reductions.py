"""Maps the ops that reduce, accumulate or rank along axes."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.node import Node
from protosurgeon.targets.backends.onnx import lengths, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps

_COUNTERPARTS = {
    "Sum": "ReduceSum",
    "Prod": "ReduceProd",
    "Mean": "ReduceMean",
    "Max": "ReduceMax",
    "Min": "ReduceMin",
}


@maps(*_COUNTERPARTS, "Any", "All")
def reduction(onnx: Builder, node: Node, x: Value, indices: Value) -> Value:
    axes = None
    if not _reduces_all_axes(node):
        if indices.constant is None and node.op in _COUNTERPARTS:
            return _over_computed_axes(onnx, node, x, indices)
        axes = sorted({onnx.axis(axis, x.rank) for axis in static.integers(indices, "axes")})
    if axes == []:
        return x

    def reduced(op: str, value: Value) -> Value:
        return onnx.op(op, value, axes=axes, keepdims=int(node.attrs["keep_dims"]))

    if node.op == "Any":
        return onnx.op("Greater", reduced("ReduceSum", onnx.cast(x, "float32")), 0)
    if node.op == "All":
        return onnx.op("Less", reduced("ReduceSum", onnx.cast(onnx.op("Not", x), "float32")), 1)
    if node.op == "Mean" and x.dtype.is_integer:
        total = reduced("ReduceSum", onnx.cast(x, "int64"))
        return onnx.cast(onnx.op("Div", total, _count(onnx, x, axes)), x.dtype)
    return reduced(_COUNTERPARTS[node.op], x)


def _over_computed_axes(onnx: Builder, node: Node, x: Value, indices: Value) -> Value:
    axes = onnx.reshape(onnx.cast(indices, "int64"), [-1])
    keepdims = int(node.attrs["keep_dims"])
    if node.op == "Mean" and x.dtype.is_integer:
        raise UnmappableError("computes its axes at run time")
    return onnx.op(_COUNTERPARTS[node.op], x, axes=axes, keepdims=keepdims, noop_with_empty_axes=1)


def _reduces_all_axes(reduction: Node) -> bool:
    """Recognizes how TensorFlow spells all axes of a tensor of unknown rank."""
    x, axes = reduction.inputs
    if axes.node.op != "Range":
        return False
    start, limit, delta = axes.node.inputs
    shapes = reduction.graph.analyses.shapes
    counts_up = shapes.integers_in(start) == (0,) and shapes.integers_in(delta) == (1,)
    return counts_up and limit.node.op == "Rank" and limit.node.input(0) == x


def _count(onnx: Builder, x: Value, axes: Sequence[int] | None) -> Value:
    """Returns the number of elements that go into each result, as a scalar."""
    if axes is None:
        return onnx.op("Size", x)
    count: Length = 1
    for axis in axes:
        count = lengths.compute(onnx, "Mul", lengths.of_axis(onnx, x, axis), count)
    return onnx.reshape(lengths.vector(onnx, [count]), [])


@maps("ArgMax", "ArgMin")
def arg_extreme(onnx: Builder, node: Node, x: Value, axis: Value) -> Value:
    index = onnx.axis(static.integer(axis, "axis"), x.rank)
    return onnx.cast(onnx.op(node.op, x, axis=index, keepdims=0), node.attrs["output_type"])


@maps("Cumsum")
def cumsum(onnx: Builder, node: Node, x: Value, axis: Value) -> Value:
    exclusive = int(node.attrs["exclusive"])
    return onnx.op("CumSum", x, axis, exclusive=exclusive, reverse=int(node.attrs["reverse"]))


@maps("TopKV2")
def top_k(onnx: Builder, node: Node, x: Value, k: Value) -> list[Value]:
    count = onnx.unsqueeze(onnx.cast(k, "int64"), [0])
    axis = None if x.rank is None else x.rank - 1
    values, indices = onnx.op_with_outputs("TopK", 2, x, k=count, axis=axis)
    return [values, onnx.cast(indices, node.attrs["index_type"])]


@maps("Softmax", "LogSoftmax")
def softmax(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.op(node.op, x, axis=onnx.axis(-1, x.rank))
