"""Arithmetic for runtimes that lack a dtype: Barracuda holds only floats, and TensorFlow Mobile three types."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph import constants, kinds
from protosurgeon.graph.attrs import encode
from protosurgeon.graph.dtypes import DType
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.runtime.schemas import NodeDef

_MOVING = frozenset(
    {"ConcatV2", "Fill", "Gather", "GatherNd", "GatherV2", "MirrorPad", "OneHot", "OnesLike", "Pack", "Pad", "PadV2"}
    | {"ResizeNearestNeighbor", "ReverseV2", "Select", "Slice", "Split", "SplitV", "StridedSlice", "Tile", "Transpose"}
    | {"Unpack", "ZerosLike"}
)
_CHOOSING = frozenset({"ArgMax", "ArgMin", "Max", "MaxPool", "Min", "Relu", "Relu6", "ResizeBilinear", "TopKV2"})
_ADDING = frozenset(
    {"AddN", "AvgPool", "BiasAdd", "Conv2D", "DepthwiseConv2dNative", "MatMul", "Mean", "Prod", "Softmax", "Sum"}
)
SLIM_OPS = _MOVING | _CHOOSING | _ADDING
"""Those whose mobile kernels are compiled only for float32, int32 and bool."""

QUOTIENTS = ("Div", "FloorDiv", "Mean", "TruncateDiv")

_SINGLED_OUT = {("Pack", "string"), ("ConcatV2", "quint8")}
_COUNTING = frozenset({"ArgMax", "ArgMin", "Multinomial", "Shape", "Size", "Where"})
_RESHAPING = kinds.IDENTITIES | {"ExpandDims", "Reshape", "Squeeze"}


def _typing(node: Node) -> str:
    return "Tparams" if node.op.startswith("Gather") else "T"


def lacks_slim_kernel(node: Node) -> bool:
    dtype = node.attrs[_typing(node)]
    return dtype not in ("float32", "int32", "bool") and (node.op, dtype) not in _SINGLED_OUT


def _fits_int32(tensor: Tensor) -> bool:
    while tensor.node.op in _RESHAPING:
        tensor = tensor.node.inputs[0]
    node, value = tensor.node, constants.value_of(tensor)
    if value is not None:
        return np.array_equal(value.astype(np.int32), value)
    source = node.inputs[0] if node.op == "Cast" else tensor
    return node.op in _COUNTING or bool(source.dtype and np.can_cast(source.dtype.numpy, np.int32))


@rule(op(*SLIM_OPS)(..., where=lacks_slim_kernel))
def compute_in_slim_dtype(root: Node) -> Any:
    """Between casts, where no value can be lost."""
    typing, given = _typing(root), root.inputs
    dtype = root.attrs[typing]
    slim = "float32" if dtype.is_float else "int32"
    attrs = root.attrs.of_op(**{typing: encode(slim, "type")})
    ports = Node(root.graph, NodeDef(op=root.op, attr=attrs)).ports
    narrowed = [
        t for t, wanted in zip(given, ports.inputs if ports else (), strict=False) if t.dtype != DType.of(wanted)
    ]
    if dtype != "float16" and not (dtype.is_integer and root.op not in _ADDING and all(map(_fits_int32, narrowed))):
        return None
    inner = op(root.op)(*(op.Cast(tensor, DstT=slim) if tensor in narrowed else tensor for tensor in given), **attrs)
    results = tuple(op.Cast(inner[tensor.port], DstT=tensor.dtype) for tensor in root.outputs)
    return results if len(results) > 1 else results[0]


def cast_changes_values(cast: Node) -> bool:
    source, result = cast.attrs["SrcT"], cast.attrs["DstT"]
    if result == "bool":
        return bool(source != "bool")
    return bool(source.is_float and not result.is_float and cast.inputs[0].node.op not in ("Floor", "Ceil"))


@rule(op.Cast("x", where=cast_changes_values))
def round_before_cast(root: Node, x: Any) -> Any:
    if root.attrs["DstT"] == "bool":
        return op.Greater(op.Abs(op.Cast(x, DstT="float32")), 0)
    return op.Cast(op.Floor(op.Maximum(x, op.Minimum(op.Ceil(x), 0))), DstT=root.attrs["DstT"])


@rule(op(*QUOTIENTS)("x", "y", T=lambda dtype: dtype.is_integer))
def divide_as_floats(root: Node, x: Tensor, y: Tensor) -> Any:
    dividend = op.Cast(x, DstT="float32")
    if root.op == "Mean":
        return op.Cast(op.Mean(dividend, y, keep_dims=root.attrs["keep_dims"]), DstT=x.dtype)
    quotient = op.RealDiv(dividend, op.Cast(y, DstT="float32"))
    return op.Cast(op.Floor(quotient) if root.op == "FloorDiv" else quotient, DstT=x.dtype)
