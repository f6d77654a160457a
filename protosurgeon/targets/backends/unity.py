"""Lists what Unity's importers refuse or misread in a file, although their manuals list the op."""

from __future__ import annotations

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.runtime.onnx_files import OnnxNode
from protosurgeon.targets.backends.onnx import NodeCheck, TensorCheck

_MAX_RANK = 8
_MAX_BARRACUDA_TRANSPOSE_RANK = 6
_SENTIS_COORDINATES = (b"half_pixel", b"pytorch_half_pixel", b"align_corners", b"asymmetric")
_REDUCTIONS = (
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
)

# The positions of an ONNX node's inputs.
_WEIGHTS = 1
_BIAS = 2
_GATHER_INDICES = 1


def _has_other_coordinates(resize: OnnxNode) -> bool:
    mode = resize.attrs.get("coordinate_transformation_mode", b"half_pixel")
    return mode not in _SENTIS_COORDINATES


def _is_grouped_but_not_depthwise(convolution: OnnxNode) -> bool:
    groups = convolution.attrs.get("group", 1)
    kernel_shape = convolution.constant_shapes.get(_WEIGHTS, ())
    return bool(groups > 1 and kernel_shape[:2] != (groups, 1))


def _is_padded_unevenly(node: OnnxNode) -> bool:
    pads = node.attrs.get("pads", [])
    rank = len(pads) // 2
    return bool(pads[:rank] != pads[rank:])


def _drops_many_axes(reduction: OnnxNode) -> bool:
    return len(reduction.attrs.get("axes", ())) > 2 and not reduction.attrs.get("keepdims", 1)


def _is_no_dense_layer(gemm: OnnxNode) -> bool:
    is_constant = _WEIGHTS in gemm.constant_shapes and _BIAS in gemm.constant_shapes
    is_scaled = gemm.attrs.get("alpha", 1) != 1 or gemm.attrs.get("beta", 1) != 1
    return is_scaled or not is_constant


TENSOR_CHECKS = (
    TensorCheck("holds strings", lambda tensor: tensor.is_string),
    TensorCheck(f"has a rank above {_MAX_RANK}", lambda tensor: tensor.rank > _MAX_RANK),
)

_SHARED_CHECKS = (
    NodeCheck(
        "has padding that only --input-shape could fix",
        ops=["ConvTranspose"],
        test=lambda node: "output_shape" in node.attrs,
    ),
    NodeCheck("gives its indices too", ops=["MaxPool"], test=lambda node: node.outputs > 1),
)

SENTIS_CHECKS = (
    NodeCheck("would read other pixels", ops=["Resize"], test=_has_other_coordinates),
    NodeCheck("is bicubic", ops=["Resize"], test=lambda node: node.attrs.get("mode") == b"cubic"),
    *_SHARED_CHECKS,
)

BARRACUDA_CHECKS = (
    NodeCheck(
        "has weights that are not constant",
        ops=["Conv", "ConvTranspose", "BatchNormalization"],
        test=lambda node: _WEIGHTS not in node.constant_shapes,
    ),
    NodeCheck("is a grouped convolution", ops=["Conv"], test=_is_grouped_but_not_depthwise),
    NodeCheck(
        "has three dimensions",
        ops=["ConvTranspose", "MaxPool", "AveragePool"],
        test=lambda node: len(node.attrs.get("kernel_shape", ())) > 2,
    ),
    *_SHARED_CHECKS,
    NodeCheck("is padded unevenly", ops=["ConvTranspose"], test=_is_padded_unevenly),
    NodeCheck(
        "is dilated",
        ops=["ConvTranspose", "MaxPool"],
        test=lambda node: any(rate > 1 for rate in node.attrs.get("dilations", ())),
    ),
    NodeCheck(
        "splits an axis of open size", ops=["Split"], test=lambda node: "split" not in node.attrs
    ),
    NodeCheck(
        "has constant indices of several axes",
        ops=["Gather"],
        test=lambda node: len(node.constant_shapes.get(_GATHER_INDICES, ())) > 1,
    ),
    NodeCheck(
        f"has a rank above {_MAX_BARRACUDA_TRANSPOSE_RANK}",
        ops=["Transpose"],
        test=lambda node: len(node.attrs.get("perm", ())) > _MAX_BARRACUDA_TRANSPOSE_RANK,
    ),
    NodeCheck("drops more than two axes", ops=_REDUCTIONS, test=_drops_many_axes),
    NodeCheck("is no plain dense layer", ops=["Gemm"], test=_is_no_dense_layer),
)


def separate_products(graph: Graph) -> None:
    """Puts an Identity behind each MatMul that is not part of a plain dense layer.

    tf2onnx fuses a MatMul with any sum or factor into a Gemm, of which Barracuda reads only a
    constant bias.
    """
    for product in graph.find(op="MatMul"):
        has_constant_weights = constants.known(product.inputs[1])
        for consumer, index in product.output.uses:
            if not (has_constant_weights and _adds_constant_bias(consumer, index)):
                consumer.set_input(index, graph.add_under(product, "Identity", product))


def _adds_constant_bias(node: Node, index: int) -> bool:
    """Returns whether a node adds a constant vector to its input at this index."""
    if node.op not in kinds.ADDITIONS and node.op != "BiasAdd":
        return False
    bias = node.inputs[1 - index]
    return bool(constants.known(bias)) and len(bias.shape or ()) == 1
