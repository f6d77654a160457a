"""Keeps the converter from turning a division into a product, where the last bit matters.

It multiplies by the reciprocal of a constant divisor, so that `floor(41 / 41)` comes to 0, and the
last row of a crop that ends at the border falls outside the image.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

_EXACT = (kinds.ELEMENTWISE | kinds.MOVING) - kinds.INEXACT
"""Names the ops that LiteRT rounds just as TensorFlow does."""
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_IMAGE_RANK = 4


def keep_exact_divisions(graph: Graph) -> int:
    """Hides the divisor of each division whose result is rounded or compared."""

    def exact_producers(node: Node) -> list[Node]:
        return [tensor.node for tensor in node.inputs if tensor.node.op in _EXACT]

    deciding = walks.reach(graph.find(op=kinds.DISCONTINUOUS, where=_decides), exact_producers)
    # A feature map has lost its last bit already, and is too large to be divided in vain.
    behind_layers = walks.downstream(graph.find(op=_CONVOLUTIONS))
    feature_maps = {node for node in behind_layers if node in deciding and _is_image(node)}
    return _hide_divisor(graph, where=lambda node: node in deciding and node not in feature_maps)


def _is_image(node: Node) -> bool:
    return len(node.output.shape or ()) == _IMAGE_RANK


def _decides(node: Node) -> bool:
    return node.op != "Cast" or not node.attrs["DstT"].is_float


@rule(op("RealDiv", "Div")("x", "divisor", T="float32"))
def _hide_divisor(x: Any, divisor: Any) -> Any:
    """Adds a zero to a constant divisor, which is computed from x and so cannot be folded."""
    value = constants.value_of(divisor)
    if value is None or x.shape is None or _are_powers_of_two(value):
        return None
    largest = op.Max(x, np.arange(len(x.shape), dtype=np.int32))
    zero = op.Cast(op.Greater(largest, math.inf), DstT="float32")
    return op.RealDiv(x, op.AddV2(divisor, zero))


def _are_powers_of_two(value: Any) -> bool:
    fractions, _ = np.frexp(value)
    return bool(np.all(np.abs(fractions) == 0.5))
