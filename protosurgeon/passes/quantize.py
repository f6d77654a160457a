"""Stores weights in fewer bits. The graph still computes in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.ops.catalog import record_of
from protosurgeon.passes.batch_norm import channel_axes
from protosurgeon.rewrite.pipeline import graph_pass

MINIMUM_SIZE = 1024
"""The number of elements below which a constant is not worth quantizing."""

_MINIMUM_SIZE_TO_ROUND = 16
_INT8_MAX = 127
_UINT8_MAX = 255
_NARROWEST_RANGE = 1e-30
_PASSING = kinds.IDENTITIES | kinds.ENTERS | kinds.SWITCHES


@graph_pass(["Const"])
def quantize_float16(graph: Graph) -> int:
    """Stores the weights of layers as half floats, behind a Cast."""
    largest = np.finfo(np.float16).max
    fitting = [node for node in _layers_by_weights(graph) if np.abs(node.value).max() <= largest]
    for node in fitting:
        stored = _constant_beside(node, "/float16", node.value.astype(np.float16))
        node.unchecked.become("Cast", [stored], DstT="float32")
    return len(fitting)


@graph_pass(["Const"])
def quantize_int8(graph: Graph) -> int:
    """Stores the weights of layers as bytes, with one scale for each output channel."""
    layers = _layers_by_weights(graph)
    for node, layer in layers.items():
        value = node.value
        is_table = layer.op in kinds.GATHERS or layer.op == "GatherNd"
        channels = (0,) if is_table else channel_axes(layer, value.ndim)
        other_axes = tuple(axis for axis in range(value.ndim) if axis not in channels)
        peaks = np.abs(value).max(other_axes or None, keepdims=True)
        scale = np.maximum(peaks / _INT8_MAX, np.finfo(np.float32).tiny)
        stored = _constant_beside(node, "/int8", np.rint(value / scale).astype(np.int8))
        widened = graph.add_under(node, "Cast", stored, DstT="float32")
        node.unchecked.become("Mul", [widened, _constant_beside(node, "/scale", scale)])
    return len(layers)


@graph_pass(["Const"])
def quantize_quint8(graph: Graph, minimum_size: int = MINIMUM_SIZE) -> int:
    """Stores every large float constant as bytes with one range, behind a Dequantize."""
    found = _float_constants(graph, minimum_size)
    for node in found:
        value = node.value
        low = np.float32(min(value.min(), 0))
        high = np.float32(max(value.max(), 0))
        if high - low <= _NARROWEST_RANGE:
            high = low + 1  # an empty range would dequantize to NaN
        steps_per_unit = _UINT8_MAX / (np.float64(high) - low)
        levels = np.rint(value * steps_per_unit) - np.rint(low * steps_per_unit)
        stored = np.clip(levels, 0, _UINT8_MAX).astype(np.uint8)
        parts = [
            _constant_beside(node, "_quantized_const", stored, "quint8"),
            _constant_beside(node, "_quantized_min", low),
            _constant_beside(node, "_quantized_max", high),
        ]
        node.unchecked.become("Dequantize", parts, mode="MIN_FIRST")
    return len(found)


@graph_pass(["Const"])
def round_weights(graph: Graph, num_steps: int) -> int:
    """Snaps float constants to the middles of evenly spaced buckets, so that they zip well."""
    candidates = _float_constants(graph, _MINIMUM_SIZE_TO_ROUND)
    found = [node for node in candidates if np.ptp(node.value) > 0]
    for node in found:
        value = node.value
        low = value.min()
        width = np.ptp(value) / np.float32(num_steps)
        node.value = low + (np.floor((value - low) / width) + 0.5) * width
    return len(found)


def _float_constants(graph: Graph, minimum_size: int) -> list[Node]:
    """Returns the finite float32 constants of at least some elements, less those that are fed."""

    def qualifies(node: Node) -> bool:
        if node.attrs["dtype"] != "float32" or node.is_fed:
            return False
        is_large = constants.measure(node.header).elements >= minimum_size
        return is_large and bool(np.isfinite(node.value).all())

    return graph.find(op="Const", where=qualifies)


def _layers_by_weights(graph: Graph) -> dict[Node, Node]:
    """Maps each large constant that a layer takes as weights to that layer.

    Anchors, masks and the like are not among them, and so keep their bits.
    """
    layers = {}
    for node in _float_constants(graph, MINIMUM_SIZE):
        for consumer, index in uses(node.output, _PASSING):
            weights = record_of(consumer.op).weights
            if weights and index in weights.inputs:
                layers[node] = consumer
                break
    return layers


def _constant_beside(node: Node, suffix: str, value: Any, dtype: str | None = None) -> Node:
    """Adds a constant in the branch and the loop of another."""
    constant = node.graph.constant(value, dtype, node.graph.unique_name(node.name + suffix))
    constant.controls = node.controls
    return constant
