"""Turns channels-first ops, which few CPU kernels take, into channels-last ones between transposes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.rewrite.matching import other_outputs_in_use
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.rewrite.rules import rule

_IMAGE_INPUT = {
    **dict.fromkeys(
        (
            "AvgPool",
            "AvgPool3D",
            "MaxPool",
            "MaxPool3D",
            "MaxPoolV2",
            "DepthToSpace",
            "SpaceToDepth",
        ),
        0,
    ),
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative", "BiasAdd"), 0),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), 0),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), 2),
}
_SIZE_INPUTS = {"Conv2DBackpropInput": (0,), "Conv3DBackpropInputV2": (0,), "MaxPoolV2": (1, 2)}
_UNARY = (
    "Relu",
    "Relu6",
    "LeakyRelu",
    "Elu",
    "Selu",
    "Sigmoid",
    "Tanh",
    "Softplus",
    "Neg",
    "Square",
    "Abs",
)
_BINARY = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum")


def is_channels_first(node: Node) -> bool:
    return "data_format" in node.proto.attr and node.attrs["data_format"] in ("NCHW", "NCDHW")


@graph_pass(kinds.WITH_LAYOUT)
def to_channels_last(graph: Graph) -> int:
    """Rewrites NCHW ops as NHWC. Inputs and outputs keep their layout."""
    nodes = graph.find(op=_IMAGE_INPUT, where=is_channels_first)
    for node in nodes:
        (
            _spell_out_bias
            if node.op == "BiasAdd" and len(node.inputs[0].shape or ()) != 4
            else _convert
        )(node)
    return len(nodes)


def _convert(node: Node) -> None:
    graph, layout = node.graph, node.attrs["data_format"]
    inward = [0, *range(2, len(layout)), 1]
    add = partial(graph.add_under, node)
    inputs: list[Any] = list(node.inputs)
    inputs[_IMAGE_INPUT[node.op]] = add("Transpose", inputs[_IMAGE_INPUT[node.op]], inward)
    for index in _SIZE_INPUTS.get(node.op, ()):
        if inputs[index].shape != (2,):
            inputs[index] = add("GatherV2", inputs[index], inward, 0)
    twin = graph.unchecked.duplicate(node, f"{node.name}/channels_last")
    attrs = {
        key: [node.attrs[key][axis] for axis in inward]
        for key in ("strides", "ksize", "dilations")
        if key in node.attrs
    }
    if margins := node.attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = np.reshape(margins, (-1, 2))[inward].ravel().tolist()
    twin.unchecked.become(node.op, inputs, data_format=f"N{layout[2:]}C", **attrs)
    results = [add("Transpose", twin, np.argsort(inward).tolist()).output, *twin.outputs[1:]]
    if node.is_exposed and other_outputs_in_use(node):
        node.unchecked.become("IdentityN", results)
        return
    graph.unchecked.redirect(dict(zip(node.outputs[1:], results[1:], strict=True)))
    node.unchecked.become("Identity", results[:1])


def _spell_out_bias(node: Node) -> None:
    """For any rank, known or not: the bias gets an axis of size one for each after the channels."""
    graph, (x, bias) = node.graph, node.inputs
    add = partial(graph.add_under, node)
    ones = add("Fill", add("Reshape", add("Sub", add("Rank", x), 2), [1]), 1)
    node.unchecked.become("Add", [x, add("Reshape", bias, add("ConcatV2", [-1], ones, 0))])


def _inverse(order: Any) -> Any:
    return np.argsort(order % order.size)  # an axis may count from the end


@rule(op(*_UNARY)(op.Transpose("x", const("order"))))
def sink_through_unary(root: Node, x: Tensor, order: Any) -> Any:
    """Moves a transpose down, toward the one that cancels it."""
    return op.Transpose(op(root.op)(x, **root.attrs.of_op()), order)


@rule(op(*_BINARY)(op.Transpose("x", const("order"), shared=True, name="moved"), "other"))
def sink_through_binary(root: Node, x: Tensor, order: Any, moved: Node, other: Tensor) -> Any:
    """The other operand is at hand in the same layout: before a like transpose, or after the opposite one."""

    def transposes(node: Node, wanted: Any) -> bool:
        own = constants.value_of(node.inputs[1]) if node.op == "Transpose" else None
        return own is not None and np.array_equal(own, wanted)

    opposite = (
        reader.output
        for reader in other.consumers
        if transposes(reader, _inverse(order)) and not reader.controls
    )
    y = other.node.inputs[0] if transposes(other.node, order) else next(opposite, None)
    return y and op.Transpose(
        op(root.op)(*((x, y) if root.inputs[0].node is moved else (y, x))), order
    )


@rule(op(*_BINARY)(op.Transpose("x", const("order"), name="moved"), const("value")))
def sink_through_constant(root: Node, x: Tensor, order: Any, moved: Node, value: Any) -> Any:
    """The other operand is a constant, which is transposed back."""
    if value.ndim > order.size:
        return None
    value = (
        value.reshape((1,) * (order.size - value.ndim) + value.shape).transpose(_inverse(order))
        if value.ndim
        else value
    )
    return op.Transpose(
        op(root.op)(*((x, value) if root.inputs[0].node is moved else (value, x))), order
    )
