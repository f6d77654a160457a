"""What Unity's importers refuse or misread in an ONNX file, though their manuals list the op."""

from __future__ import annotations

from collections.abc import Iterator

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.runtime.onnx_files import OnnxNode

_SENTIS_POSITIONS = (b"half_pixel", b"pytorch_half_pixel", b"align_corners", b"asymmetric")


def _both(node: OnnxNode) -> Iterator[str]:
    if node.op == "ConvTranspose" and "output_shape" in node.attrs:
        yield "has margins that only --input-shape could fix"
    if node.op == "MaxPool" and node.outputs > 1:
        yield "gives its indices too"


def misread_by_sentis(node: OnnxNode) -> Iterator[str]:
    if node.attrs.get("coordinate_transformation_mode", b"half_pixel") not in _SENTIS_POSITIONS:
        yield "would read other pixels"
    if node.op == "Resize" and node.attrs.get("mode") == b"cubic":
        yield "is bicubic"
    yield from _both(node)


def misread_by_barracuda(node: OnnxNode) -> Iterator[str]:
    op, attrs, second = node.op, node.attrs, node.constant_shapes.get(1)
    groups, pads = attrs.get("group", 1), attrs.get("pads", [])
    if op in ("Conv", "ConvTranspose", "BatchNormalization") and second is None:
        yield "has weights that are not constant"
    if op == "Conv" and groups > 1 and (second or ())[:2] != (groups, 1):
        yield "is a grouped convolution"
    if op in ("ConvTranspose", "MaxPool", "AveragePool") and len(attrs.get("kernel_shape", ())) > 2:
        yield "has three dimensions"
    yield from _both(node)
    if op == "ConvTranspose" and pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
        yield "is padded unevenly"
    if op in ("ConvTranspose", "MaxPool") and max(attrs.get("dilations", [1])) > 1:
        yield "is dilated"
    if op == "Split" and "split" not in attrs:
        yield "splits an axis of open size"
    if op == "Gather" and len(second or ()) > 1:
        yield "has constant indices of several axes"
    if op == "Transpose" and len(attrs.get("perm", ())) > 6:
        yield "has a rank above 6"
    if op.startswith("Reduce") and len(attrs.get("axes", ())) > 2 and not attrs.get("keepdims", 1):
        yield "drops more than two axes"
    if op == "Gemm" and (
        not {1, 2} <= node.constant_shapes.keys()
        or {attrs.get("alpha", 1), attrs.get("beta", 1)} != {1}
    ):
        yield "is no plain dense layer"


def separate_products(graph: Graph) -> None:
    """tf2onnx fuses a MatMul with any sum or factor, and Barracuda keeps only a constant bias. An Identity stops it."""
    for product in graph.find(op="MatMul"):
        for reader, index in product.output.uses:
            is_bias = reader.op in ("Add", "AddV2", "BiasAdd") and constants.known(
                reader.inputs[1 - index]
            )
            if not (
                is_bias
                and constants.known(product.inputs[1])
                and len(reader.inputs[1 - index].shape or ()) == 1
            ):
                reader.set_input(index, graph.add_under(product, "Identity", product))
