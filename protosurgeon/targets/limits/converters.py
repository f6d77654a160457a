"""Lists what tf2onnx and the LiteRT converter refuse or get wrong."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds, shapes
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets.limits import common, control_flow
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowerings import (
    activations,
    arithmetic,
    arrays,
    assertions,
    layers,
    resizing,
)

_LITERT_EPSILON = 1e-12
_EPSILON_GUARDS = kinds.ADDITIONS | {"Maximum"}
_NOISE = ("RandomStandardNormal", "RandomUniform")
_INEXACT_RATIO = "resizes by other than a fixed whole factor"


def unconverted(ops: Collection[str], *lowerings: Rule) -> Limit:
    """Returns the limit that keeps some ops from reaching a converter, unless they are inputs."""
    return Limit("does not convert", ops, lambda node: not node.is_fed, lowerings)


def _is_quantized(node: Node) -> bool:
    return "Quantize" in node.op or "Requantiz" in node.op


def _is_dilated_over_an_open_size(convolution: Node) -> bool:
    if not layers.is_dilated(convolution) or convolution.attrs["padding"] != "SAME":
        return False
    image = convolution.inputs[0].shape
    return not image or shapes.size(image[1:3]) is None


def _shifts_scaled_noise(addition: Node) -> bool:
    products = [node for node in addition.producers if node.op == "Mul"]
    return any(factor.op in _NOISE for product in products for factor in product.producers)


def _epsilons_behind(square: Node) -> Iterator[float]:
    """Yields the epsilon of each L2 normalization that begins with this Square."""
    sums = [node for node in square.consumers if node.op == "Sum"]
    guards = [node for total in sums for node in total.consumers if node.op in _EPSILON_GUARDS]
    for guard in guards:
        for tensor in guard.inputs:
            value = constants.value_of(tensor)
            if value is not None and value.size == 1:
                yield value.item()


def _has_own_epsilon(square: Node) -> bool:
    """Returns whether LiteRT would fuse a normalization into its op with a fixed epsilon."""
    if square.inputs[0].node.op == "Abs":
        return False  # The converter's pattern does not look through an Abs.
    epsilons = _epsilons_behind(square)
    return any(not math.isclose(epsilon, _LITERT_EPSILON, rel_tol=1e-3) for epsilon in epsilons)


ERF = unconverted(["Erf"], activations.erf)
SOFTPLUS = unconverted(["Softplus"], activations.softplus)

_EVERY_CONVERTER = (
    common.VARIABLES,
    Limit("is an assertion", ops=["Assert"], lowerings=[assertions.drop_assertions]),
    common.CHANNELS_FIRST,
    *control_flow.TENSORFLOW_1,
    Limit("computes in eight bits", test=_is_quantized),
    unconverted(["DynamicStitch", "ParallelDynamicStitch"], arrays.stitch_by_gathering),
    unconverted(["DynamicPartition"], arrays.partition_by_gathering),
    *control_flow.RECURRENT_OPS,
    unconverted(kinds.FUSED_BATCH_NORMS, layers.spell_out_batch_norm),
    unconverted(["Erfc"], activations.erfc),
    unconverted(["EnsureShape", "GuaranteeConst", "PlaceholderWithDefault"], arrays.plain_identity),
)

TF2ONNX = (
    *_EVERY_CONVERTER,
    control_flow.LISTS,
    Limit(
        "is dilated over an image of open size",
        ops=["Conv2D"],
        test=_is_dilated_over_an_open_size,
        lowerings=[layers.dilate_kernel],
    ),
    Limit(
        "has half-pixel centers",
        ops=["ResizeNearestNeighbor"],
        test=lambda node: bool(node.attrs["half_pixel_centers"]),
        lowerings=[resizing.repeat_pixels, resizing.resize_by_gathering],
    ),
    Limit(
        _INEXACT_RATIO,
        ops=["ResizeNearestNeighbor"],
        test=resizing.has_inexact_ratio,
        lowerings=[resizing.resize_by_gathering],
    ),
    Limit(
        "shifts random numbers, which tf2onnx misreads",
        ops=["Add"],
        test=_shifts_scaled_noise,
        lowerings=[arithmetic.newer_add],
    ),
    Limit(
        "rounds an integer quotient down",
        ops=["FloorDiv", "FloorMod"],
        test=arithmetic.has_signed_integers,
        lowerings=[arithmetic.floor_from_truncation],
    ),
    unconverted(["OneHot"], arrays.one_hot_by_comparing),
)

BEFORE_OPSET_11 = (
    Limit(
        _INEXACT_RATIO,
        ops=["ResizeBilinear"],
        test=resizing.has_inexact_ratio,
        lowerings=[resizing.resize_by_gathering],
    ),
    unconverted(["Round", "Rint"], arithmetic.round_to_even),
)

LITERT = (
    *_EVERY_CONVERTER,
    control_flow.LISTS,
    common.FLOAT64,
    Limit(
        "begins a normalization with an epsilon of its own",
        ops=["Square"],
        test=_has_own_epsilon,
        lowerings=[arithmetic.square_of_magnitude],
    ),
    ERF,
    SOFTPLUS,
)
