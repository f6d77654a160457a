"""Lists what Unity's runtimes lack or get wrong, where it is best avoided in TensorFlow's ops.

The rest is avoided in the ONNX graph, by `backends/unity/`.
"""

from __future__ import annotations

from protosurgeon.targets.limits import common, control_flow, converters
from protosurgeon.targets.limits.converters import unconverted
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import casts, einsums, layers, resizing

_BOTH = (
    control_flow.UNSTACKED_LISTS,
    Limit(
        "would give values other than 0 and 1",
        ops=["Cast"],
        test=casts.casts_to_bool,
        lowerings=[casts.bool_by_comparing],
    ),
    unconverted(["Einsum"], einsums.einsum),
)

SENTIS = (
    *converters.EVERY_CONVERTER,
    control_flow.FUNCTIONAL_BUT_LSTM,
    *_BOTH,
    Limit(
        "resizes integers",
        ops=["ResizeNearestNeighbor"],
        test=lambda resize: resize.attrs["T"].is_integer,
        lowerings=[resizing.resize_by_gathering],
    ),
)

BARRACUDA = (
    # Barracuda holds integers as floats.
    Limit(
        "would not truncate to an integer",
        ops=["Cast"],
        test=casts.drops_fraction,
        lowerings=[casts.round_before_cast],
    ),
    *converters.EVERY_CONVERTER,
    control_flow.FUNCTIONAL,
    *_BOTH,
    common.GROUPED_CONVOLUTIONS,
    Limit(
        "has a channel multiplier above 1",
        ops=["DepthwiseConv2dNative"],
        test=layers.multiplies_channels,
        lowerings=[layers.repeat_channels],
    ),
    Limit("has a dynamic length, which --input-shape may make static", ops=["Range"]),
    unconverted(["ResizeBilinear"], resizing.resize_by_gathering),
)
