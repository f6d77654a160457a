"""Arithmetic for runtimes that lack some dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.attrs import encode
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.runtime.schemas import NodeDef

_GATHERS = frozenset({"Gather", "GatherNd", "GatherV2"})
_MOVING = _GATHERS.union(
    {"ConcatV2", "Fill", "MirrorPad", "OneHot", "OnesLike", "Pack", "Pad", "PadV2"}
    | {
        "ResizeNearestNeighbor",
        "ReverseV2",
        "Select",
        "Slice",
        "Split",
        "SplitV",
        "StridedSlice",
        "Tile",
        "Transpose",
    }
    | {"Unpack", "ZerosLike"}
)
_CHOOSING = frozenset(
    {"ArgMax", "ArgMin", "Max", "MaxPool", "Min", "Relu", "Relu6", "ResizeBilinear", "TopKV2"}
)
_ADDING = frozenset(
    {
        "AddN",
        "AvgPool",
        "BiasAdd",
        "Conv2D",
        "DepthwiseConv2dNative",
        "MatMul",
        "Mean",
        "Prod",
        "Softmax",
        "Sum",
    }
)
SLIM_OPS = _MOVING | _CHOOSING | _ADDING
"""Those whose mobile kernels are compiled only for float32, int32 and bool."""

QUOTIENTS = ("Div", "FloorDiv", "Mean", "TruncateDiv")

_SINGLED_OUT = {
    ("Pack", "string"),
    ("AvgPool", "float16"),
    *((name, "quint8") for name in ("ConcatV2", "Fill", "Split")),
}
_COUNTING = frozenset({"ArgMax", "ArgMin", "Multinomial", "Shape", "Size", "Where"})
_RESHAPING = kinds.IDENTITIES | {"ExpandDims", "Reshape", "Squeeze"}


def _typing(node: Node) -> str:
    return "Tparams" if node.op in _GATHERS else "T"


def lacks_slim_kernel(node: Node) -> bool:
    dtype = node.attrs[_typing(node)]
    return dtype not in ("float32", "int32", "bool") and (node.op, dtype) not in _SINGLED_OUT


def _fits_int32(tensor: Tensor) -> bool:
    while tensor.node.op in _RESHAPING or (tensor.node.op == "Cast" and tensor.dtype == "int64"):
        tensor = tensor.node.inputs[0]
    if (value := constants.value_of(tensor)) is not None:
        return np.array_equal(value.astype(np.int32), value)
    return tensor.node.op in _COUNTING or bool(
        tensor.dtype and np.can_cast(tensor.dtype.numpy, np.int32)
    )


def _only_indexes(node: Node) -> bool:
    """Whether its values end as indices into tables, which are all shorter than an int32 counts."""
    readers = [use for tensor in node.outputs for use in uses(tensor, _RESHAPING)]
    is_seen = any(
        one.is_exposed
        for one in [node, *(reader for reader, _ in readers if reader.op in _RESHAPING)]
    )
    return not is_seen and all(
        one.op in _RESHAPING or (one.op in _GATHERS and index == 1) for one, index in readers
    )


@rule(op(*SLIM_OPS)(..., where=lacks_slim_kernel))
def compute_in_slim_dtype(root: Node) -> Any:
    """Between casts, where no value can be lost."""
    typing, given = _typing(root), root.inputs
    dtype = root.attrs[typing]
    slim = "float32" if dtype.is_float else "int32"
    attrs = root.attrs.of_op(**{typing: encode(slim, "type")})
    ports = Node(root.graph, NodeDef(op=root.op, attr=attrs)).ports
    wanted = map(DType.of, ports.inputs if ports else ())
    narrowed = {
        index: one
        for index, (one, new) in enumerate(zip(given, wanted, strict=False))
        if one.dtype != new
    }
    fits = dtype.is_integer and (
        root.op in ("OnesLike", "ZerosLike")
        or all(map(_fits_int32, narrowed.values()))
        or (root.op in _MOVING and _only_indexes(root))
    )
    if dtype != "float16" and not (fits and root.op not in _ADDING):
        return None
    inner = op(root.op)(
        *(op.Cast(one, DstT=slim) if i in narrowed else one for i, one in enumerate(given)), **attrs
    )
    results = tuple(op.Cast(inner[tensor.port], DstT=tensor.dtype) for tensor in root.outputs)
    return results if len(results) > 1 else results[0]


def casts_to_bool(cast: Node) -> bool:
    return bool(cast.attrs["DstT"] == "bool" != cast.attrs["SrcT"])


@rule(op.Cast("x", where=casts_to_bool))
def flag_by_comparing(x: Tensor) -> Any:
    return op.Greater(op.Abs(op.Cast(x, DstT="float32")), 0)


def drops_fraction(cast: Node) -> bool:
    is_whole = not cast.attrs["SrcT"].is_float or cast.inputs[0].node.op in ("Floor", "Ceil")
    return bool(cast.attrs["DstT"].is_integer) and not is_whole


@rule(op.Cast("x", where=drops_fraction))
def round_before_cast(root: Node, x: Any) -> Any:
    return op.Cast(op.Floor(op.Maximum(x, op.Minimum(op.Ceil(x), 0))), DstT=root.attrs["DstT"])


@rule(op(*QUOTIENTS)("x", "y", T=lambda dtype: dtype.is_integer))
def divide_as_floats(root: Node, x: Tensor, y: Tensor) -> Any:
    dividend = op.Cast(x, DstT="float32")
    if root.op == "Mean":
        return op.Cast(op.Mean(dividend, y, keep_dims=root.attrs["keep_dims"]), DstT=x.dtype)
    quotient = op.RealDiv(dividend, op.Cast(y, DstT="float32"))
    return op.Cast(op.Floor(quotient) if root.op == "FloorDiv" else quotient, DstT=x.dtype)
