"""Lists the limits that targets of several kinds share."""

from __future__ import annotations

from protosurgeon.ops import kinds
from protosurgeon.passes.layout import is_channels_first, sink_transposes, to_channels_last
from protosurgeon.passes.precision import computes_in_doubles, narrow_doubles
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import layers

VARIABLES = Limit("is a variable", ops=kinds.VARIABLES)

CHANNELS_FIRST = Limit(
    "is channels-first",
    test=is_channels_first,
    lowerings=[to_channels_last],
    cleanups=[sink_transposes],
)

FLOAT64 = Limit("computes in float64", test=computes_in_doubles, lowerings=[narrow_doubles])

GROUPED_CONVOLUTIONS = Limit(
    "is a grouped convolution",
    ops=["Conv2D"],
    test=layers.is_grouped,
    lowerings=[layers.split_groups],
)
