"""Lowers the ops with which quantization-aware training rounds floats."""

from __future__ import annotations

from typing import Any, NamedTuple

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import as_float, clamp, round_half_up, where

_PER_TENSOR = "FakeQuantWithMinMaxVars"
_PER_CHANNEL = "FakeQuantWithMinMaxVarsPerChannel"
_FAKE_QUANT = op("FakeQuantWithMinMaxArgs", _PER_TENSOR, _PER_CHANNEL)("x", ...)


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
    """Rewrites FakeQuant as the same steps as TensorFlow's kernels, so that ties round alike."""
    low, high, scale, inverse_scale = _nudged_range(root)
    levels_below_zero = op.Floor(-low * inverse_scale + 0.5)
    shifted = clamp(x, low, high) - low
    # Only this kernel divides, which rounds differently.
    levels = shifted / scale if root.op == _PER_TENSOR else shifted * inverse_scale
    return op.Floor(levels - levels_below_zero + 0.5) * scale
