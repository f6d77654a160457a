"""Lists the limits that targets of several kinds share."""

from __future__ import annotations

from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.selects import select_for_if
from protosurgeon.passes.control_flow.sequences import dissolve_sequences
from protosurgeon.passes.control_flow.unroll import unroll_while
from protosurgeon.passes.layout import is_channels_first, sink_transposes, to_channels_last
from protosurgeon.passes.precision import computes_in_doubles, narrow_doubles
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import layers


def _is_functional(node: Node) -> bool:
    return bool(calls.callees(node)) or node.op.startswith("TensorList")


VARIABLES = Limit("is a variable", ops=kinds.VARIABLES)

CHANNELS_FIRST = Limit(
    "is channels-first",
    test=is_channels_first,
    lowerings=[to_channels_last],
    cleanups=[sink_transposes],
)

FUNCTIONAL_CONTROL_FLOW = Limit(
    "is functional control flow",
    test=_is_functional,
    lowerings=[unroll_while, select_for_if, dissolve_sequences],
)

FLOAT64 = Limit("computes in float64", test=computes_in_doubles, lowerings=[narrow_doubles])

GROUPED_CONVOLUTIONS = Limit(
    "is a grouped convolution",
    ops=["Conv2D"],
    test=layers.is_grouped,
    lowerings=[layers.split_groups],
)
