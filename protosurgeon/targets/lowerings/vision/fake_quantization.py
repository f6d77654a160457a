"""Lowers the ops with which quantization-aware training rounds floats."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import as_float, clamp, round_half_up, where

_PER_TENSOR = "FakeQuantWithMinMaxVars"
_PER_CHANNEL = "FakeQuantWithMinMaxVarsPerChannel"
_FAKE_QUANT = op("FakeQuantWithMinMaxArgs", _PER_TENSOR, _PER_CHANNEL)("x", ...)
_BITS_IN_A_BYTE = 8
_NEAR_TIE = 1e-4


class _Range(NamedTuple):
    """Describes a range that is nudged, so that zero is one of its levels."""

    low: Any
    high: Any
    scale: Any
    inverse_scale: Any


def _levels(node: Node) -> tuple[int, int]:
    """Returns the numbers of the first level and of the last."""
    return 1 if node.attrs["narrow_range"] else 0, 2 ** node.attrs["num_bits"] - 1


def _nudged_range(node: Node) -> _Range:
    limits = node.inputs[1:] or (node.attrs["min"], node.attrs["max"])
    low, high = [as_float(limit) for limit in limits]
    first, last = _levels(node)
    is_unset = op.LogicalAnd(op.Equal(low, 0), op.Equal(high, 0))  # Such a range gives zeros.
    width = where(is_unset, 1, high - low)
    scale = width / (last - first)
    zero_level = round_half_up(clamp(first - low / scale, first, last))
    nudged_high = where(is_unset, 0, (last - zero_level) * scale)
    return _Range((first - zero_level) * scale, nudged_high, scale, (last - first) / width)


@rule(_FAKE_QUANT)
def fake_quantize(root: Node, x: Any) -> Any:
    """Spells FakeQuant in the very steps of TensorFlow's kernels, so that ties fall alike."""
    low, high, scale, inverse_scale = _nudged_range(root)
    levels_below_zero = op.Floor(-low * inverse_scale + 0.5)
    shifted = clamp(x, low, high) - low
    # Only this kernel divides, which rounds differently.
    levels = shifted / scale if root.op == _PER_TENSOR else shifted * inverse_scale
    return op.Floor(levels - levels_below_zero + 0.5) * scale


def _limits_around_zero(node: Node) -> tuple[Array, Array] | None:
    """Returns the limits of a range, provided that they are constants and that zero lies in it."""
    if node.op in (_PER_TENSOR, _PER_CHANNEL):
        low, high = [constants.value_of(limit) for limit in node.inputs[1:]]
    else:
        low, high = np.array([node.attrs["min"], node.attrs["max"]])
    if low is None or high is None:
        return None
    return (low, high) if np.all((low <= 0) & (high >= 0) & (low < high)) else None


def fits_eight_bits(node: Node) -> bool:
    """Returns whether a FakeQuant describes a tensor that a runtime can hold in eight bits."""
    if node.op == _PER_CHANNEL and not constants.known(node.input(0)):
        return False
    return node.attrs["num_bits"] == _BITS_IN_A_BYTE and _limits_around_zero(node) is not None


@graph_pass(fake_quantize.ops)
def spell_out_odd_quantization(graph: Graph) -> int:
    """Spells every FakeQuant out, where one of them does not fit eight bits.

    Given only some, a converter would quantize the tensors between them by ranges of its own.
    """
    if all(fits_eight_bits(node) for node in graph.find(op=fake_quantize.ops)):
        return 0
    return fake_quantize(graph)


def has_tied_zero(node: Node) -> bool:
    """Returns whether zero lies halfway between two levels, so that a runtime may take either."""
    limits = _limits_around_zero(node)
    if limits is None:
        return False
    low, high = limits
    first, last = _levels(node)
    levels_below_zero = (last - first) * low / (low - high)
    return bool(np.isclose(levels_below_zero % 1, 0.5, atol=_NEAR_TIE).any())


@rule(_FAKE_QUANT)
def nudge_range(root: Node, x: Any) -> Any:
    """Gives a FakeQuant the range that TensorFlow would nudge its own to."""
    nudged = _nudged_range(root)
    quantize = op(_PER_CHANNEL if root.op == _PER_CHANNEL else _PER_TENSOR)
    attrs = {name: root.attrs[name] for name in ("num_bits", "narrow_range")}
    return quantize(x, nudged.low, nudged.high, **attrs)
