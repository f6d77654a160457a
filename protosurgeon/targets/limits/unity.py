"""Lists what Unity's runtimes lack or get wrong, where a rewrite of the graph can avoid it."""

from __future__ import annotations

from protosurgeon.ops import kinds
from protosurgeon.targets.limits import common, control_flow, converters
from protosurgeon.targets.limits.converters import unconverted
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import arithmetic, casts, einsums, layers, resizing
from protosurgeon.targets.lowerings.features import slicing

SENTIS = (
    *converters.EVERY_CONVERTER,
    control_flow.FUNCTIONAL_BUT_LSTM,
    control_flow.UNSTACKED_LISTS,
    Limit(
        "would give other numbers than 0 and 1",
        ops=["Cast"],
        test=casts.casts_to_bool,
        lowerings=[casts.bool_by_comparing],
    ),
    unconverted(["Einsum"], einsums.einsum),
)

BARRACUDA = (
    # Barracuda holds integers as floats.
    Limit(
        "would keep its fraction",
        ops=["Cast"],
        test=casts.drops_fraction,
        lowerings=[casts.round_before_cast],
    ),
    *SENTIS,
    common.GROUPED_CONVOLUTIONS,
    Limit(
        "has constant indices of several axes",
        ops=["GatherV2"],
        test=slicing.has_table_of_indices,
        lowerings=[slicing.gather_by_flat_indices],
    ),
    Limit(
        "has several kernels for a channel",
        ops=["DepthwiseConv2dNative"],
        test=layers.multiplies_channels,
        lowerings=[layers.repeat_channels],
    ),
    Limit(
        "is padded unevenly",
        ops=["Conv2DBackpropInput"],
        test=layers.is_padded_unevenly,
        lowerings=[layers.crop_after_transposed_convolution],
    ),
    Limit(
        "drops more than two axes",
        ops=kinds.REDUCTIONS,
        test=arithmetic.drops_many_axes,
        lowerings=[arithmetic.squeeze_after_reduction],
    ),
    Limit("has a length that only --input-shape could fix", ops=["Range"]),
    unconverted(["ResizeBilinear"], resizing.resize_by_gathering),
)
