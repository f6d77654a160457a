"""What the kernels of a runtime, or its converter, lack or get wrong, though no registry says so."""

from __future__ import annotations

import math
from collections.abc import Callable

from protosurgeon.graph import calls, constants, shapes
from protosurgeon.graph.node import Node
from protosurgeon.passes.batch_norm import FUSED_NORMS
from protosurgeon.passes.layout import is_channels_first
from protosurgeon.passes.precision import computes_in_doubles
from protosurgeon.targets.lowerings.elementwise import INDEXED_OPS
from protosurgeon.targets.lowerings.images import channel_groups

_LITERT_EPSILON = 1e-12


def _is_dilated(node: Node) -> bool:
    return node.op == "Conv2D" and max(node.attrs["dilations"]) > 1


def _has_open_size(node: Node) -> bool:
    return shapes.size((node.inputs[0].shape or (None,) * 4)[1:3]) is None


def _has_inexact_ratio(node: Node) -> bool:
    """ONNX resizes by a ratio in floats, which may land on another pixel or size than TensorFlow's does."""
    if node.op not in ("ResizeBilinear", "ResizeNearestNeighbor"):
        return False
    old, new = node.inputs[0].shape, constants.value_of(node.inputs[1])
    return not old or new is None or not all(a and b % a == 0 for a, b in zip(old[1:3], new, strict=False))


def _scales_noise(node: Node) -> bool:
    above = (source for product in node.producers if product.op == "Mul" for source in product.producers)
    return node.op == "Add" and any(source.op in ("RandomStandardNormal", "RandomUniform") for source in above)


def _has_own_epsilon(node: Node) -> bool:
    """Whether a Square begins an L2 normalisation, which LiteRT fuses into an op with a fixed epsilon."""
    sums = [reader for reader in node.consumers if reader.op == "Sum"] if node.op == "Square" else []
    if not sums or node.inputs[0].node.op == "Abs":
        return False
    guards = (guard for total in sums for guard in total.consumers if guard.op in ("Maximum", "Add", "AddV2"))
    values = (constants.value_of(tensor) for guard in guards for tensor in guard.inputs)
    epsilons = (value.item() for value in values if value is not None and value.size == 1)
    return any(not math.isclose(epsilon, _LITERT_EPSILON, rel_tol=1e-3) for epsilon in epsilons)


LIMITS: dict[str, tuple[Callable[[Node], object], str]] = {
    "channels first": (is_channels_first, "is channels-first"),
    "groups": (lambda node: node.op == "Conv2D" and channel_groups(node) > 1, "is a grouped convolution"),
    "dilation": (_is_dilated, "is dilated"),
    "softmax rank": (
        lambda node: node.op in ("Softmax", "LogSoftmax") and len(node.inputs[0].shape or ()) != 2,
        "may have another rank than 2",
    ),
    "batch statistics": (lambda node: node.op in FUSED_NORMS and node.attrs["is_training"], "is in training mode"),
    "functions": (lambda node: calls.callees(node) or node.op.startswith("TensorList"), "is functional control flow"),
    "frames": (lambda node: node.op == "LoopCond", "is a TensorFlow 1 loop"),
    "branches": (lambda node: node.op == "Merge" and not node.graph.frames.of(node), "is a TensorFlow 1 cond"),
    "doubles": (computes_in_doubles, "computes in float64"),
    "eight-bit": (lambda node: "Quantize" in node.op or node.op.startswith("Requantiz"), "computes in eight bits"),
    "signed division": (
        lambda node: node.op in ("FloorDiv", "FloorMod") and node.attrs["T"].startswith("int"),
        "rounds an integer quotient down",
    ),
    "assertions": (lambda node: node.op == "Assert", "is an assertion"),
    "open dilation": (
        lambda node: _is_dilated(node) and node.attrs["padding"] == "SAME" and _has_open_size(node),
        "is dilated over an image of open size",
    ),
    "resize by ratio": (_has_inexact_ratio, "resizes by other than a fixed whole factor"),
    "nearest by ratio": (
        lambda node: node.op == "ResizeNearestNeighbor" and _has_inexact_ratio(node),
        "resizes by other than a fixed whole factor",
    ),
    "scaled noise": (_scales_noise, "shifts random numbers, which tf2onnx misreads"),
    "norm epsilon": (_has_own_epsilon, "begins a normalisation with an epsilon of its own"),
    "contrib": (lambda node: node.op == "BlockLSTM", "has its kernel in tf.contrib"),
    "wide indices": (lambda node: node.op in INDEXED_OPS and node.inputs[-1].dtype == "int64", "has int64 indices"),
    "high rank": (
        lambda node: node.op in ("ArgMax", "ArgMin", "BiasAdd") and len(node.inputs[0].shape or ()) > 5,
        "has a rank above 5",
    ),
    "argmax pooling": (lambda node: node.op == "MaxPoolWithArgmax", "has no kernel"),
    "batched argmax": (
        lambda node: node.op == "MaxPoolWithArgmax" and (node.inputs[0].shape or (None,))[0] != 1,
        "would count its indices across the batch",
    ),
}
"""From each limit's name to its test, and what to say of a node that fails it."""
