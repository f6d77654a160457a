"""Lowers ops to the few dtypes for which the runtimes of phones have kernels."""

from __future__ import annotations

from collections.abc import Sequence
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
from protosurgeon.targets.lowerings.expressions import cast

_GATHERS = frozenset({"Gather", "GatherNd", "GatherV2"})
_MOVING = _GATHERS | {
    "ConcatV2",
    "Fill",
    "MirrorPad",
    "OneHot",
    "OnesLike",
    "Pack",
    "Pad",
    "PadV2",
    "ResizeNearestNeighbor",
    "ReverseV2",
    "Select",
    "Slice",
    "Split",
    "SplitV",
    "StridedSlice",
    "Tile",
    "Transpose",
    "Unpack",
    "ZerosLike",
}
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
RESTRICTED_OPS = _MOVING | _CHOOSING | _ADDING
"""Names the ops whose mobile kernels exist only for float32, int32 and bool."""

_MOBILE_DTYPES = ("float32", "int32", "bool")
_EXTRA_KERNELS = {
    ("AvgPool", "float16"),
    ("ConcatV2", "quint8"),
    ("Fill", "quint8"),
    ("Pack", "string"),
    ("Split", "quint8"),
}
_COUNTING = frozenset({"ArgMax", "ArgMin", "Multinomial", "Shape", "Size", "Where"})
_RESHAPING = kinds.IDENTITIES | kinds.RESHAPES

# The tables above are TensorFlow Mobile's, and those below are LiteRT's.
_WIDER_DTYPES = {
    "bool": "int32",
    "int8": "int32",
    "int16": "int32",
    "uint8": "int32",
    "uint16": "int32",
    "uint32": "int64",
}
_IMAGE_OPS = frozenset({"MaxPool", "ResizeBilinear", "ResizeNearestNeighbor"})
"""Names the ops that LiteRT has only for floats, which hold every integer of sixteen bits."""
_ELEMENTWISE = frozenset(
    {
        *("Abs", "Neg", "Sign", "Square", "Invert", "Pow", "SquaredDifference"),
        *("Add", "AddV2", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "TruncateDiv"),
        *("Maximum", "Minimum", "ClipByValue", "SelectV2"),
        *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    }
)
_REARRANGING = frozenset(
    {
        *("BatchToSpaceND", "SpaceToBatchND", "DepthToSpace", "SpaceToDepth"),
        *("BroadcastTo", "ReverseSequence", "Unique", "Where"),
    }
)
WIDENED_OPS = RESTRICTED_OPS | _ELEMENTWISE | _REARRANGING | {"Cumsum"}
"""Names the ops whose LiteRT kernels lack the small integers, or take them for quantized floats."""

_COPYING = _GATHERS | {
    *("BroadcastTo", "ConcatV2", "Fill", "Pack", "Split", "SplitV", "StridedSlice", "Unpack")
}
_COPYING_BYTES = _COPYING | {"Slice", "Transpose"}
_LITERT_KERNELS = {"int8": _COPYING_BYTES, "uint8": _COPYING_BYTES, "int16": _COPYING}
_LACKING_BOOL = (_REARRANGING | {"MirrorPad", "Split", "SplitV"}) - {"BroadcastTo", "Where"}


def lacks_kernel(node: Node) -> bool:
    """Returns whether a node with one of the RESTRICTED_OPS has no kernel for its dtype."""
    dtype = dtype_of_data(node)
    return dtype not in _MOBILE_DTYPES and (node.op, dtype) not in _EXTRA_KERNELS


@rule(op(*sorted(RESTRICTED_OPS))(..., where=lacks_kernel))
def compute_in_mobile_dtype(root: Node) -> Any:
    """Computes a node in float32 or int32 between casts, where that can lose no value."""
    dtype = dtype_of_data(root)
    if dtype == "float16":
        return _computed_in("float32", root)
    if dtype.is_integer and _is_exact_in_int32(root, _data_inputs(root)):
        return _computed_in("int32", root)
    return None


def is_too_narrow(node: Node) -> bool:
    """Returns whether a node with one of the WIDENED_OPS has no LiteRT kernel for its dtype."""
    dtype = dtype_of_data(node)
    if dtype == "bool":
        return node.op in _LACKING_BOOL
    return dtype in _WIDER_DTYPES and node.op not in _LITERT_KERNELS.get(dtype, ())


@rule(op(*sorted(WIDENED_OPS))(..., where=is_too_narrow))
def compute_in_wider_dtype(root: Node) -> Any:
    """Computes a node between casts. The cast back overflows just as the node itself would."""
    wider = _WIDER_DTYPES[dtype_of_data(root)]
    if root.op in _IMAGE_OPS and wider == "int32":
        return _computed_in("float32", root)
    return _computed_in(wider, root)


def dtype_of_data(node: Node) -> DType:
    """Returns the dtype that a node computes in, as opposed to that of its indices."""
    dtype: DType = node.attrs[_dtype_attr(node)]
    return dtype


def _dtype_attr(node: Node) -> str:
    return "Tparams" if node.op in _GATHERS else "T"


def _attrs_for(dtype: str, node: Node) -> dict[str, Any]:
    return node.attrs.of_op(**{_dtype_attr(node): encode(dtype, "type")})


def _data_inputs(node: Node) -> list[Tensor]:
    """Returns the inputs that have the dtype of the data, as the registry says."""
    # No index is a string, so only the data become strings in this probe.
    probe = Node(node.graph, NodeDef(op=node.op, attr=_attrs_for("string", node)))
    assert probe.ports is not None
    pairs = zip(node.inputs, probe.ports.inputs, strict=True)
    return [tensor for tensor, wanted in pairs if DType.of(wanted) == "string"]


def _computed_in(dtype: str, node: Node) -> Any:
    """Returns the node's results as it would compute them in another dtype, cast back."""
    data = _data_inputs(node)
    operands = [cast(tensor, dtype) if tensor in data else tensor for tensor in node.inputs]
    computed = op(node.op)(*operands, **_attrs_for(dtype, node))
    results = tuple(op.Cast(computed[tensor.port], DstT=tensor.dtype) for tensor in node.outputs)
    return results if len(results) > 1 else results[0]


def _is_exact_in_int32(node: Node, cast_inputs: Sequence[Tensor]) -> bool:
    if node.op in _ADDING:
        return False  # It would overflow at other values.
    if node.op in ("OnesLike", "ZerosLike"):
        return True
    if all(_fits_int32(tensor) for tensor in cast_inputs):
        return True
    return node.op in _MOVING and _only_indexes(node)


def _fits_int32(tensor: Tensor) -> bool:
    while tensor.node.op in _RESHAPING or (tensor.node.op == "Cast" and tensor.dtype == "int64"):
        tensor = tensor.node.inputs[0]
    value = constants.value_of(tensor)
    if value is not None:
        return np.array_equal(value.astype(np.int32), value)
    if tensor.node.op in _COUNTING:
        return True
    return tensor.dtype is not None and np.can_cast(tensor.dtype.numpy, np.int32)


def _only_indexes(node: Node) -> bool:
    """Returns whether a node's values all end as indices, and so are smaller than 2**31."""
    if node.is_exposed:
        return False
    for tensor in node.outputs:
        for consumer, index in uses(tensor, _RESHAPING):
            passes_on = consumer.op in _RESHAPING and not consumer.is_exposed
            is_index = consumer.op in _GATHERS and index == 1
            if not (passes_on or is_index):
                return False
    return True
