"""Turns channels-first ops, which few CPU kernels take, into channels-last ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.ops.catalog import record_of
from protosurgeon.ops.records import Layout
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.matching import other_outputs_in_use
from protosurgeon.rewrite.patterns import Call, const, op
from protosurgeon.rewrite.pipeline import Pass, rule_pass
from protosurgeon.rewrite.rules import rule

_IMAGE_RANK = 4
_ATTRS_BY_AXIS = ("strides", "ksize", "dilations")


def is_channels_first(node: Node) -> bool:
    return "data_format" in node.header.attr and node.attrs["data_format"] in ("NCHW", "NCDHW")


@rule_pass(op(*kinds.WITH_LAYOUT)(..., where=is_channels_first))
def to_channels_last(root: Node) -> Any:
    """Rewrites NCHW ops as NHWC. Inputs and outputs keep their layout."""
    if root.op == "BiasAdd" and len(root.input(0).shape or ()) != _IMAGE_RANK:
        return _bias_of_any_rank(*root.inputs)
    rank = len(root.attrs["data_format"])
    order = [0, *range(2, rank), 1]
    operands = _reordered_inputs(root, order)
    converted = op(root.op)(*operands, name="channels_last", **_reordered_attrs(root, order))
    result = op.Transpose(converted, np.argsort(order).tolist())
    if other_outputs_in_use(root):
        return (result, *(converted[tensor.port] for tensor in root.outputs[1:]))
    return result


def _reordered_inputs(node: Node, order: list[int]) -> list[Any]:
    layout = record_of(node.op).layout or Layout()
    inputs: list[Any] = list(node.inputs)
    inputs[layout.image] = op.Transpose(inputs[layout.image], order)
    for index in layout.size_inputs:
        holds_only_height_and_width = inputs[index].shape == (2,)
        if not holds_only_height_and_width:
            inputs[index] = op.GatherV2(inputs[index], order, 0)
    return inputs


def _reordered_attrs(node: Node, order: list[int]) -> dict[str, Any]:
    attrs = node.attrs
    data_format = attrs["data_format"]
    changes: dict[str, Any] = {"data_format": "".join(data_format[axis] for axis in order)}
    for name in _ATTRS_BY_AXIS:
        if name in attrs:
            changes[name] = [attrs[name][axis] for axis in order]
    if paddings := attrs.get("explicit_paddings"):
        changes["explicit_paddings"] = np.reshape(paddings, (-1, 2))[order].ravel().tolist()
    return attrs.of_op(**changes) | gradients.override_of(node)


def _bias_of_any_rank(x: Tensor, bias: Tensor) -> Call:
    """Returns a sum, in which the bias has an axis of size one for each after the channels."""
    spatial_rank = op.Sub(op.Rank(x), 2)
    ones = op.Fill(op.Reshape(spatial_rank, [1]), 1)
    return op.Add(x, op.Reshape(bias, op.ConcatV2([-1], ones, 0)))


def _inverse(order: Array) -> Array:
    return np.argsort(order % order.size)  # an axis may count from the end


def _keeps_dtype(node: Node) -> bool:
    """A transpose stays in the dtype that it has, since a target may lack it in another."""
    return node.output.dtype == node.input(0).dtype


def _sunk(root: Node, operands: list[Any], order: Array) -> Call:
    """Returns the root's op on untransposed operands, with the transpose after it."""
    return op.Transpose(op(root.op)(*operands, **root.attrs.of_op()), order)


def _in_order(root: Node, transpose: Node, x: Tensor, other: Any) -> list[Any]:
    """Returns two operands in the root's order, where `x` takes the place of the transpose."""
    return [x, other] if root.input(0).node is transpose else [other, x]


def _is_transpose_by(node: Node, order: Array) -> bool:
    if node.op != "Transpose" or node.is_fed or node.controls or gradients.has_own_gradient(node):
        return False
    own = constants.value_of(node.input(1))
    return own is not None and np.array_equal(own, order)


_UNARY = op(*kinds.UNARY)
_BINARY = op(*kinds.BINARY - kinds.COMPARISONS)
_TRANSPOSED = op.Transpose("x", const("order"), name="transpose")
_SHARED_TRANSPOSED = op.Transpose("x", const("order"), name="transpose", shared=True)
_TRANSPOSED_ALIKE = op.Transpose("y", const("order"), shared=True)


@rule(_UNARY(_TRANSPOSED, where=_keeps_dtype))
def _sink_through_unary(root: Node, x: Tensor, order: Array) -> Any:
    return _sunk(root, [x], order)


@rule(_BINARY(_SHARED_TRANSPOSED, _TRANSPOSED_ALIKE, where=_keeps_dtype))
def _sink_both_operands(root: Node, transpose: Node, x: Tensor, y: Tensor, order: Array) -> Any:
    return _sunk(root, _in_order(root, transpose, x, y), order)


@rule(_BINARY(_TRANSPOSED, "other", where=_keeps_dtype))
def _sink_beside_inverse(
    root: Node, transpose: Node, x: Tensor, other: Tensor, order: Array
) -> Any:
    """Sinks a transpose where another node has already put the other operand in its layout."""
    inverse = _inverse(order)
    for consumer in other.consumers:
        if _is_transpose_by(consumer, inverse):
            return _sunk(root, _in_order(root, transpose, x, consumer.output), order)
    return None


@rule(_BINARY(_TRANSPOSED, const("value"), where=_keeps_dtype))
def _sink_beside_constant(
    root: Node, transpose: Node, x: Tensor, value: Array, order: Array
) -> Any:
    if value.ndim > order.size:
        return None
    if value.ndim:
        leading_axes = tuple(range(order.size - value.ndim))
        value = np.expand_dims(value, leading_axes).transpose(_inverse(order))
    return _sunk(root, _in_order(root, transpose, x, value), order)


sink_transposes = Pass.of_rules(
    "sink_transposes",
    _sink_through_unary,
    _sink_both_operands,
    _sink_beside_inverse,
    _sink_beside_constant,
    description="Moves transposes down through elementwise ops, toward those that cancel them.",
)
