"""Stores weights in fewer bits. The graph still computes in float32."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.passes.batch_norm import channel_axes
from protosurgeon.rewrite.pipeline import graph_pass

MINIMUM_SIZE = 1024

_LAYERS = (
    "Conv",
    "DepthwiseConv",
    "MatMul",
    "BatchMatMul",
    "Einsum",
    "Gather",
    "BlockLSTM",
    "LSTMBlockCell",
)


def _float_constants(graph: Graph, minimum_size: int) -> Iterator[Node]:
    for node in graph.find(op="Const", where=lambda node: node.attrs["dtype"] == "float32"):
        is_large = constants.measure(node.proto)[0] >= minimum_size
        if is_large and constants.known(node.output) and np.isfinite(node.value).all():
            yield node


def _weights(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each large constant that a layer uses, with the layer. Anchors, masks and the like keep their bits."""
    for node in _float_constants(graph, MINIMUM_SIZE):
        readers = (
            reader
            for reader, _ in uses(node.output, kinds.IDENTITIES | kinds.ENTERS | kinds.SWITCHES)
        )
        if layer := next((reader for reader in readers if reader.op.startswith(_LAYERS)), None):
            yield node, layer


def _beside(node: Node, suffix: str, value: Any, dtype: str | None = None) -> Node:
    constant = node.graph.constant(value, dtype, node.graph.unique_name(node.name + suffix))
    constant.controls = node.controls
    return constant


@graph_pass()
def quantize_float16(graph: Graph) -> int:
    """Stores the weights of layers as half floats, behind a Cast."""
    fitting = [
        node for node, _ in _weights(graph) if np.abs(node.value).max() <= np.finfo(np.float16).max
    ]
    for node in fitting:
        node.unchecked.become(
            "Cast", [_beside(node, "/float16", node.value.astype(np.float16))], DstT="float32"
        )
    return len(fitting)


@graph_pass()
def quantize_int8(graph: Graph) -> int:
    """Stores the weights of layers as bytes, with one scale for each output channel."""
    found = list(_weights(graph))
    for node, layer in found:
        value = node.value
        channels = (0,) if layer.op.startswith("Gather") else channel_axes(layer, value.ndim)
        others = tuple(axis for axis in range(value.ndim) if axis not in channels) or None
        scale = np.maximum(
            np.abs(value).max(others, keepdims=True) / 127, np.finfo(np.float32).tiny
        )
        stored = _beside(node, "/int8", np.rint(value / scale).astype(np.int8))
        widened = graph.add_under(node, "Cast", stored, DstT="float32")
        node.unchecked.become("Mul", [widened, _beside(node, "/scale", scale)])
    return len(found)


def quantize_quint8(graph: Graph, minimum_size: int = MINIMUM_SIZE) -> int:
    """Stores every large float constant as bytes with one range, behind a Dequantize."""
    found = list(_float_constants(graph, minimum_size))
    for node in found:
        value = node.value
        low, high = np.float32(min(value.min(), 0)), np.float32(max(value.max(), 0))
        high = high if high - low > 1e-30 else low + 1  # an empty range would dequantize to NaN
        steps = 255 / (np.float64(high) - low)
        stored = np.clip(np.rint(value * steps) - np.rint(low * steps), 0, 255).astype(np.uint8)
        parts = (
            _beside(node, "_quantized_const", stored, "quint8"),
            _beside(node, "_quantized_min", low),
            _beside(node, "_quantized_max", high),
        )
        node.unchecked.become("Dequantize", parts, mode="MIN_FIRST")
    return len(found)


def round_weights(graph: Graph, num_steps: int = 256) -> int:
    """Snaps float constants of 16 or more elements to the middles of evenly spaced buckets, so that they zip well."""
    found = [node for node in _float_constants(graph, 16) if np.ptp(node.value) > 0]
    for node in found:
        low, width = node.value.min(), np.ptp(node.value) / np.float32(num_steps)
        node.value = low + (np.floor((node.value - low) / width) + 0.5) * width
    return len(found)
