"""Maps the ops that make tensors, read their shapes, or rearrange them whole."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.ops import sizes
from protosurgeon.targets.backends.onnx import lengths, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.mappings.slicing import Cut, sliced
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps

_FIRST_OPSET_WITH_ALLOWZERO = 14
_FIRST_OPSET_WITH_NUM_OUTPUTS = 18


@maps("Const")
def constant(onnx: Builder, node: Node) -> Value:
    dtype = node.attrs["dtype"]
    if dtype.is_opaque:
        raise UnmappableError(f"holds a {dtype}")
    array = node.value
    return Value(dtype, array.shape, array, name=onnx.source)


@maps("Identity", "IdentityN", "Snapshot", "StopGradient", "PreventGradient", "NoOp")
@maps("CheckNumerics", "EnsureShape", "GuaranteeConst", "PlaceholderWithDefault", "Print")
def identity(onnx: Builder, node: Node, *inputs: Value) -> Sequence[Value]:
    return inputs


@maps("Shape", "ShapeN")
def shape(onnx: Builder, node: Node, *inputs: Value) -> list[Value]:
    return [onnx.cast(onnx.op("Shape", x), node.attrs["out_type"]) for x in inputs]


@maps("Size")
def size(onnx: Builder, node: Node, x: Value) -> Value:
    if onnx.dialect.has("Size"):
        count = onnx.op("Size", x)
    else:
        count = onnx.op("ReduceProd", onnx.op("Shape", x), keepdims=0)
    return onnx.cast(count, node.attrs["out_type"])


@maps("Rank")
def rank(onnx: Builder, node: Node, x: Value) -> Value:
    return onnx.cast(onnx.op("Size", onnx.op("Shape", x)), "int32")


@maps("Reshape")
def reshape(onnx: Builder, node: Node, x: Value, target: Value) -> Value:
    known = node.output.shape
    if known is not None and known.count(None) <= 1 and 0 not in known:
        return onnx.reshape(x, [size or -1 for size in known])
    if known is not None and None not in known:
        return onnx.constant(np.zeros(known), x.dtype)

    if onnx.dialect.opset < _FIRST_OPSET_WITH_ALLOWZERO and (kept := _keeping_sizes(node)):
        return onnx.reshape(x, kept)
    return reshape_to(onnx, x, onnx.cast(target, "int64"))


def _keeping_sizes(reshape: Node) -> list[int] | None:
    """Returns a constant target, with 0 for each open size that stays on its axis."""
    shapes = reshape.graph.analyses.shapes
    before = shapes.sizes(reshape.input(0)) or ()
    target = []
    for axis, size in enumerate(shapes.sizes(reshape.output) or ()):
        if isinstance(size, int) and size > 0:
            target.append(size)
        elif axis < len(before) and sizes.are_equal(size, before[axis]):
            target.append(0)
        else:
            target.append(-1)
    return target if target.count(-1) <= 1 else None


def reshape_to(onnx: Builder, x: Value, target: Value) -> Value:
    """Reshapes to a vector in which 0 is a size like any other, where the opset can say so."""
    may_hold_zero = target.constant is None or 0 in target.constant
    allows_zero = may_hold_zero and onnx.dialect.opset >= _FIRST_OPSET_WITH_ALLOWZERO
    return onnx.op("Reshape", x, target, allowzero=1 if allows_zero else None)


@maps("ExpandDims")
def expand_dims(onnx: Builder, node: Node, x: Value, axis: Value) -> Value:
    if axis.constant is None:
        return onnx.op("Unsqueeze", x, axes=onnx.reshape(onnx.cast(axis, "int64"), [1]))
    return onnx.unsqueeze(x, static.integers(axis, "axis"))


@maps("Squeeze")
def squeeze(onnx: Builder, node: Node, x: Value) -> Value:
    if axes := node.attrs["squeeze_dims"]:
        return onnx.squeeze(x, axes)
    if x.shape is None or None in x.shape:
        return onnx.op("Squeeze", x)
    return onnx.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1])


@maps("Transpose")
def transpose(onnx: Builder, node: Node, x: Value, perm: Value) -> Value:
    axes = static.integers(perm, "permutation")
    return onnx.transpose(x, [axis % len(axes) for axis in axes])


@maps("Fill")
def fill(onnx: Builder, node: Node, shape: Value, value: Value) -> Value:
    return filled(onnx, onnx.cast(shape, "int64"), value)


def filled(onnx: Builder, shape: Value, value: Value) -> Value:
    """Returns a tensor that holds one scalar throughout."""
    if value.constant is None or value.dtype in ("string", "bfloat16"):
        return onnx.op("Expand", value, shape)
    onnx.dialect.kernel_dtype("Identity", value.dtype)
    return onnx.add("ConstantOfShape", [shape], [value.dtype], value=value.constant.reshape(1))[0]


@maps("ZerosLike", "OnesLike")
def filled_like(onnx: Builder, node: Node, x: Value) -> Value:
    if x.dtype.is_opaque or x.dtype == "string":
        raise UnmappableError(f"makes a {x.dtype}")
    value = onnx.constant(1 if node.op == "OnesLike" else 0, x.dtype)
    return filled(onnx, onnx.op("Shape", x), value)


@maps("BroadcastTo")
def broadcast_to(onnx: Builder, node: Node, x: Value, shape: Value) -> Value:
    return onnx.op("Expand", x, onnx.cast(shape, "int64"))


@maps("Range")
def range_(onnx: Builder, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    if onnx.dialect.has("Range", start.dtype):
        return onnx.op("Range", start, limit, delta)
    # Floats come here too, since onnxruntime would add up the rounding errors of all steps.
    dtype = start.dtype if start.dtype.is_float else "float64"
    span = onnx.cast(onnx.op("Sub", limit, start), dtype)
    count = onnx.cast(onnx.op("Ceil", onnx.op("Div", span, onnx.cast(delta, dtype))), "int64")
    steps = onnx.cast(_count_to(onnx, count), start.dtype)
    return onnx.op("Add", onnx.op("Mul", steps, delta), start)


def _count_to(onnx: Builder, count: Value) -> Value:
    if onnx.dialect.has("Range"):
        return onnx.op("Range", 0, count, 1)
    flags = filled(onnx, onnx.unsqueeze(count, [0]), onnx.constant(True, "bool"))
    return onnx.squeeze(onnx.op("NonZero", flags), [0])


@maps("Tile")
def tile(onnx: Builder, node: Node, x: Value, multiples: Value) -> Value:
    return x if x.rank == 0 else onnx.op("Tile", x, onnx.cast(multiples, "int64"))


@maps("ConcatV2", "Concat")
def concat(onnx: Builder, node: Node, *inputs: Value) -> Value:
    if node.op == "Concat":
        axis, *parts = inputs
    else:
        *parts, axis = inputs
    rank = next((part.rank for part in parts if part.rank is not None), None)
    return onnx.op("Concat", *parts, axis=onnx.axis(static.integer(axis, "axis"), rank))


@maps("Pack")
def pack(onnx: Builder, node: Node, *inputs: Value) -> Value:
    parts = [onnx.unsqueeze(x, [node.attrs["axis"]]) for x in inputs]
    if len(parts) == 1:
        return parts[0]
    return onnx.op("Concat", *parts, axis=onnx.axis(node.attrs["axis"], parts[0].rank))


@maps("Unpack")
def unpack(onnx: Builder, node: Node, x: Value) -> list[Value]:
    axis = onnx.axis(node.attrs["axis"], x.rank)
    return [onnx.squeeze(part, [axis]) for part in _split(onnx, x, axis, [1] * node.attrs["num"])]


@maps("Split")
def split_evenly(onnx: Builder, node: Node, axis: Value, x: Value) -> list[Value]:
    index = onnx.axis(static.integer(axis, "axis"), x.rank)
    count = node.attrs["num_split"]
    size = x.size(index)
    if size is not None:
        return _split(onnx, x, index, [size // count] * count)
    states_count = onnx.dialect.opset >= _FIRST_OPSET_WITH_NUM_OUTPUTS
    num_outputs = count if states_count else None
    return onnx.op_with_outputs("Split", count, x, axis=index, num_outputs=num_outputs)


@maps("SplitV")
def split_by_sizes(onnx: Builder, node: Node, x: Value, parts: Value, axis: Value) -> list[Value]:
    index = onnx.axis(static.integer(axis, "axis"), x.rank)
    given = lengths.elements(onnx, node.input(1), parts, node.attrs["num_split"])
    # One size may be -1, which stands for the rest and makes the sum too small by that plus 1.
    rest = lengths.compute(onnx, "Sub", lengths.of_axis(onnx, x, index), 1)
    for size in given:
        rest = lengths.compute(onnx, "Sub", rest, size)
    return _split(onnx, x, index, [lengths.if_negative(onnx, size, rest, size) for size in given])


def _split(onnx: Builder, x: Value, axis: int, parts: Sequence[Length]) -> list[Value]:
    if len(parts) <= 1:
        return [x for _ in parts]
    split = lengths.vector(onnx, parts)
    if split.constant is not None or onnx.dialect.has_computed_attrs("Split"):
        return onnx.op_with_outputs("Split", len(parts), x, axis=axis, split=split)
    results = []
    start: Length = 0
    for size in parts:
        end = lengths.compute(onnx, "Add", start, size)
        results.append(sliced(onnx, x, [Cut(axis, start, end)]))
        start = end
    return results
