"""Lets the input of a swish be scaled, by scaling it back for the gate alone.

A swish is `x * gate(x)`. The gate is flat outside of a narrow range, so it gets a fine grid of its
own, and the product carries the factors of `x` on.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.quantization.calibration.ranges import SENSITIVE_RANGES
from protosurgeon.targets.quantization.calibration.rewrites import arithmetic
from protosurgeon.targets.quantization.calibration.statistics import Statistics
from protosurgeon.targets.quantization.tflite.grids import STEPS, Range
from protosurgeon.targets.quantization.tflite.network import Operator, Tensor

_RAMP = Range(-3, 3)
"""Is where the gate of a hard swish rises from 0 to 1."""


def exactly_reversible(factors: Array) -> Array:
    """Returns slightly smaller factors, whose reciprocals an int8 constant holds exactly."""
    smallest = factors.min()
    return np.asarray(smallest * STEPS / np.ceil(STEPS * smallest / factors))


def for_scaled_input(
    gate: Operator, factors: Array, statistics: dict[Tensor, Statistics]
) -> list[Operator]:
    """Returns what replaces a LOGISTIC or a HARD_SWISH once its input is scaled.

    The statistics are those before scaling, and get entries for the new tensors.
    """
    (scaled,) = gate.inputs
    unscaled = replace(scaled)
    unscale = arithmetic("MUL", scaled, 1 / factors, unscaled)
    if gate.kind == "LOGISTIC":
        statistics[unscaled] = statistics[scaled].clipped(SENSITIVE_RANGES["LOGISTIC"])
        return [unscale, replace(gate, inputs=[unscaled])]

    ramp = replace(scaled)
    share = replace(scaled)
    seen = statistics[scaled].clipped(_RAMP)
    statistics[unscaled] = seen
    statistics[ramp] = seen._replace(low=seen.low + 3, high=seen.high + 3)
    statistics[share] = statistics[ramp].scaled(np.array(1 / 6))
    return [
        unscale,
        arithmetic("ADD", unscaled, np.array(3), ramp, "RELU6"),
        arithmetic("MUL", ramp, np.array(1 / 6), share),
        arithmetic("MUL", scaled, share, gate.output),
    ]
