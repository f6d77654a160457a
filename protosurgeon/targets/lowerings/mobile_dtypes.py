"""Lowers ops to the few dtypes for which TensorFlow Mobile compiles their kernels."""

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


def lacks_kernel(node: Node) -> bool:
    """Returns whether a node with one of the RESTRICTED_OPS has no kernel for its dtype."""
    dtype = node.attrs[_dtype_attr(node)]
    return dtype not in _MOBILE_DTYPES and (node.op, dtype) not in _EXTRA_KERNELS


@rule(op(*sorted(RESTRICTED_OPS))(..., where=lacks_kernel))
def compute_in_mobile_dtype(root: Node) -> Any:
    """Computes a node in float32 or int32 between casts, where that can lose no value."""
    dtype_attr = _dtype_attr(root)
    dtype = root.attrs[dtype_attr]
    mobile_dtype = "float32" if dtype.is_float else "int32"
    attrs = root.attrs.of_op(**{dtype_attr: encode(mobile_dtype, "type")})

    # The registry says which of the inputs take their dtype from that attr.
    ports = Node(root.graph, NodeDef(op=root.op, attr=attrs)).ports
    assert ports is not None
    operands: list[Any] = []
    cast_inputs = []
    for tensor, wanted in zip(root.inputs, ports.inputs, strict=True):
        if tensor.dtype == DType.of(wanted):
            operands.append(tensor)
        else:
            operands.append(op.Cast(tensor, DstT=mobile_dtype))
            cast_inputs.append(tensor)

    is_exact = dtype == "float16" or (dtype.is_integer and _is_exact_in_int32(root, cast_inputs))
    if not is_exact:
        return None
    computed = op(root.op)(*operands, **attrs)
    results = tuple(op.Cast(computed[tensor.port], DstT=tensor.dtype) for tensor in root.outputs)
    return results if len(results) > 1 else results[0]


def _dtype_attr(node: Node) -> str:
    return "Tparams" if node.op in _GATHERS else "T"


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
