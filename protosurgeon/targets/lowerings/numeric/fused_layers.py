"""Lowers the layers that Grappler has fused with a bias or an activation."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

_CONVOLUTION_ATTRS = ("strides", "padding", "data_format", "dilations")
_ATTRS_OF_FUSED_LAYERS = {
    "_FusedConv2D": (*_CONVOLUTION_ATTRS, "explicit_paddings"),
    "_FusedDepthwiseConv2dNative": _CONVOLUTION_ATTRS,
    "_FusedMatMul": ("transpose_a", "transpose_b"),
}
_FUSED_ACTIVATIONS = ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid")
_FUSED_INPUT_COUNTS = {"BiasAdd": 1, "Add": 1, "FusedBatchNorm": 4}
"""Holds how many of a fused layer's further inputs each op reads."""


@rule(op(*_ATTRS_OF_FUSED_LAYERS)(...))
def unfuse_layer(root: Node) -> Any:
    """Rewrites a fused layer as the plain layer, followed by each of the ops that it lists."""
    x, weights, *others = root.inputs
    attrs = {name: root.attrs[name] for name in _ATTRS_OF_FUSED_LAYERS[root.op]}
    data_format = attrs.get("data_format", "NHWC")
    result = op(root.op.removeprefix("_Fused"))(x, weights, **attrs)
    for name in root.attrs["fused_ops"]:
        count = _FUSED_INPUT_COUNTS.get(name, 0)
        inputs = others[:count]
        others = others[count:]
        if name == "BiasAdd":
            result = op.BiasAdd(result, *inputs, data_format=data_format)
        elif name == "FusedBatchNorm":
            options = {"epsilon": root.attrs["epsilon"], "data_format": data_format}
            result = op.FusedBatchNorm(result, *inputs, is_training=False, **options)[0]
        elif name == "LeakyRelu":
            result = op.LeakyRelu(result, alpha=root.attrs["leakyrelu_alpha"])
        elif name == "Add" or name in _FUSED_ACTIVATIONS:
            result = op(name)(result, *inputs)
        else:
            return None
    return result
