"""Lowers the ops with which quantization-aware training rounds floats."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import as_float, clamp, round_half_up, where


@rule(
    op.FakeQuantWithMinMaxArgs("x")
    | op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")("x", "low", "high")
)
def fake_quantize(root: Node, x: Any, low: Any, high: Any) -> Any:
    """Spells FakeQuant in the very steps of TensorFlow's kernels, so that ties fall alike.

    The range is first nudged, so that zero is one of its levels.
    """
    if low is None:
        low = as_float(root.attrs["min"])
        high = as_float(root.attrs["max"])
    first_level = 1 if root.attrs["narrow_range"] else 0
    last_level = 2 ** root.attrs["num_bits"] - 1
    is_unset = op.LogicalAnd(op.Equal(low, 0), op.Equal(high, 0))  # Such a range gives zeros.
    width = where(is_unset, 1, high - low)
    scale = width / (last_level - first_level)
    inverse_scale = (last_level - first_level) / width

    zero_level = round_half_up(clamp(first_level - low / scale, first_level, last_level))
    nudged_low = (first_level - zero_level) * scale
    nudged_high = where(is_unset, 0, (last_level - zero_level) * scale)
    levels_below_zero = op.Floor(-nudged_low * inverse_scale + 0.5)

    shifted = clamp(x, nudged_low, nudged_high) - nudged_low
    # Only this kernel divides, which rounds differently.
    levels = shifted / scale if root.op == "FakeQuantWithMinMaxVars" else shifted * inverse_scale
    return op.Floor(levels - levels_below_zero + 0.5) * scale
