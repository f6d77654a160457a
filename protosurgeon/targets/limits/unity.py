"""Lists what Unity's runtimes lack or get wrong, where a rewrite of the graph can avoid it."""

from __future__ import annotations

from protosurgeon.ops import kinds
from protosurgeon.targets.limits import common, converters
from protosurgeon.targets.limits.converters import unconverted
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import elementwise, images, numbers, products, whole_graph

SENTIS = (
    *converters.TF2ONNX,
    common.FUNCTIONAL_CONTROL_FLOW,
    Limit(
        "would give other numbers than 0 and 1",
        ops=["Cast"],
        test=numbers.casts_to_bool,
        lowerings=[numbers.flag_by_comparing],
    ),
    unconverted(["Einsum"], products.einsum),
    unconverted(["ReverseV2"], elementwise.reverse_by_gathering),
    unconverted(["MatrixBandPart"], elementwise.band_as_mask, elementwise.wide_band_indices),
)

BARRACUDA = (
    # Barracuda holds integers as floats. These come first, so that they get FloorDiv.
    Limit(
        "would keep its fraction",
        ops=["Cast"],
        test=numbers.drops_fraction,
        lowerings=[numbers.round_before_cast],
    ),
    Limit(
        "would keep its fraction",
        ops=numbers.QUOTIENTS,
        test=lambda node: bool(node.attrs["T"].is_integer),
        lowerings=[numbers.divide_as_floats],
    ),
    *SENTIS,
    common.GROUPED_CONVOLUTIONS,
    Limit(
        "has several kernels for a channel",
        ops=["DepthwiseConv2dNative"],
        test=images.multiplies_channels,
        lowerings=[images.repeat_channels],
    ),
    Limit(
        "is padded unevenly",
        ops=["Conv2DBackpropInput"],
        test=images.is_padded_unevenly,
        lowerings=[images.crop_after_transposed_convolution],
    ),
    Limit(
        "drops more than two axes",
        ops=kinds.REDUCTIONS,
        test=elementwise.drops_many_axes,
        lowerings=[elementwise.squeeze_after_reduction],
    ),
    Limit(
        "has a length that only --input-shape could fix",
        ops=["Range"],
        lowerings=[whole_graph.fold_shapes],
    ),
    unconverted(["ResizeBilinear"], images.resize_by_gathering),
    unconverted(["Softsign"], elementwise.softsign),
    converters.ERF,
    converters.SOFTPLUS,
)
