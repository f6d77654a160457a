"""What the kernels of a runtime, or its converter, lack or get wrong, though no registry says so."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.ops import shapes
from protosurgeon.passes.batch_norm import FUSED_NORMS
from protosurgeon.passes.layout import is_channels_first
from protosurgeon.passes.precision import computes_in_doubles
from protosurgeon.rewrite.matching import other_outputs_in_use
from protosurgeon.targets.lowerings.elementwise import INDEXED_OPS, REDUCTIONS, drops_many_axes
from protosurgeon.targets.lowerings.images import (
    channel_groups,
    has_inexact_ratio,
    is_dilated,
    multiplies_channels,
    uneven_margins,
)
from protosurgeon.targets.lowerings.numbers import (
    QUOTIENTS,
    SLIM_OPS,
    drops_fraction,
    lacks_slim_kernel,
    makes_flag,
)

_LITERT_EPSILON = 1e-12


class Limit(NamedTuple):
    reason: str
    """What to say of a node that is over it."""
    ops: Collection[str] = ()
    """The ops that it concerns. None named means all."""
    test: Callable[[Node], object] = lambda _: True


def _rank(node: Node) -> int:
    return len(node.inputs[0].shape or ())


def _is_dilated_over_an_open_size(node: Node) -> bool:
    is_padded = is_dilated(node) and node.attrs["padding"] == "SAME"
    return is_padded and shapes.size((node.inputs[0].shape or (None,) * 4)[1:3]) is None


def _counts_across_the_batch(pool: Node) -> bool:
    return other_outputs_in_use(pool) is not None and (pool.inputs[0].shape or (None,))[0] != 1


def _shifts_noise(node: Node) -> bool:
    above = (
        source for product in node.producers if product.op == "Mul" for source in product.producers
    )
    return any(source.op in ("RandomStandardNormal", "RandomUniform") for source in above)


def _has_own_epsilon(square: Node) -> bool:
    """Whether it begins an L2 normalisation, which LiteRT would fuse into an op with a fixed epsilon."""
    sums = (
        reader
        for reader in square.consumers
        if reader.op == "Sum" and square.inputs[0].node.op != "Abs"
    )
    guards = (
        guard
        for total in sums
        for guard in total.consumers
        if guard.op in ("Maximum", "Add", "AddV2")
    )
    values = (constants.value_of(tensor) for guard in guards for tensor in guard.inputs)
    epsilons = (value.item() for value in values if value is not None and value.size == 1)
    return any(not math.isclose(epsilon, _LITERT_EPSILON, rel_tol=1e-3) for epsilon in epsilons)


_UNEVEN = "resizes by other than a fixed whole factor"
LIMITS = {
    "argmax pooling": Limit("has no kernel", ["MaxPoolWithArgmax"]),
    "assertions": Limit("is an assertion", ["Assert"]),
    "batch statistics": Limit(
        "is in training mode", FUSED_NORMS, lambda node: node.attrs["is_training"]
    ),
    "batched argmax": Limit(
        "would count its indices across the batch", ["MaxPoolWithArgmax"], _counts_across_the_batch
    ),
    "branches": Limit("is a TensorFlow 1 cond", ["Merge"], lambda node: not frames_of(node)),
    "centred nearest": Limit(
        "has half-pixel centres",
        ["ResizeNearestNeighbor"],
        lambda node: node.attrs["half_pixel_centers"],
    ),
    "channel multiplier": Limit(
        "has several kernels for a channel", ["DepthwiseConv2dNative"], multiplies_channels
    ),
    "channels first": Limit("is channels-first", test=is_channels_first),
    "contrib": Limit("has its kernel in tf.contrib", ["BlockLSTM"]),
    "dilation": Limit("is dilated", ["Conv2D"], is_dilated),
    "doubles": Limit("computes in float64", test=computes_in_doubles),
    "eight-bit": Limit(
        "computes in eight bits", test=lambda node: "Quantize" in node.op or "Requantiz" in node.op
    ),
    "flags": Limit("would give other numbers than 0 and 1", ["Cast"], makes_flag),
    "frames": Limit("is a TensorFlow 1 loop", ["LoopCond"]),
    "functions": Limit(
        "is functional control flow",
        test=lambda node: calls.callees(node) or node.op.startswith("TensorList"),
    ),
    "groups": Limit("is a grouped convolution", ["Conv2D"], lambda node: channel_groups(node) > 1),
    "high rank": Limit(
        "has a rank above 5", ["ArgMax", "ArgMin", "BiasAdd"], lambda node: _rank(node) > 5
    ),
    "idle casts": Limit("would keep its fraction", ["Cast"], drops_fraction),
    "integer quotients": Limit(
        "would keep its fraction", QUOTIENTS, lambda node: node.attrs["T"].is_integer
    ),
    "many axes": Limit("drops more than two axes", REDUCTIONS, drops_many_axes),
    "nearest by ratio": Limit(_UNEVEN, ["ResizeNearestNeighbor"], has_inexact_ratio),
    "norm epsilon": Limit(
        "begins a normalisation with an epsilon of its own", ["Square"], _has_own_epsilon
    ),
    "open dilation": Limit(
        "is dilated over an image of open size", ["Conv2D"], _is_dilated_over_an_open_size
    ),
    "open range": Limit("has a length that only --input-shape could fix", ["Range"]),
    "resize by ratio": Limit(
        _UNEVEN, ["ResizeBilinear", "ResizeNearestNeighbor"], has_inexact_ratio
    ),
    "shifted noise": Limit("shifts random numbers, which tf2onnx misreads", ["Add"], _shifts_noise),
    "signed division": Limit(
        "rounds an integer quotient down",
        ["FloorDiv", "FloorMod"],
        lambda node: node.attrs["T"].startswith("int"),
    ),
    "slim dtypes": Limit(
        "has a kernel only for float32, int32 and bool", SLIM_OPS, lacks_slim_kernel
    ),
    "softmax rank": Limit(
        "may have another rank than 2", ["Softmax", "LogSoftmax"], lambda node: _rank(node) != 2
    ),
    "uneven margins": Limit("is padded unevenly", ["Conv2DBackpropInput"], uneven_margins),
    "wide indices": Limit(
        "has int64 indices", INDEXED_OPS, lambda node: node.inputs[-1].dtype == "int64"
    ),
}
