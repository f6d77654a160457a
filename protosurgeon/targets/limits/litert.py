"""Lists the ops that LiteRT has no builtin for, or whose builtin differs from TensorFlow's."""

from __future__ import annotations

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.limits.spelled_out import ON_COMPLEX, ON_REAL
from protosurgeon.targets.lowerings.signal import pairs
from protosurgeon.targets.lowerings.vision import fake_quantization, suppression

_BUILTINS = {
    "AddN",
    "Atan2",
    "ReverseSequence",
    "SparseToDense",
    "Unique",
}
"""Names the ops that could be spelled out, but that the converter takes as they are."""

_QUANTIZED_BITS = 8
_NEAR_TIE = 1e-4
_COMPLEX_READERS = ("Real", "Imag", "ComplexAbs")


def _lacks_builtin(node: Node) -> bool:
    if node.op in fake_quantization.fake_quantize.ops:
        return not _is_plain_quantization(node)
    return suppression.RANKED_ATTR not in node.attrs


def _is_plain_quantization(node: Node) -> bool:
    """Returns whether the converter, which nudges a range in its own way, finds the same levels."""
    x, *limits = node.inputs
    is_per_channel = node.op.endswith("PerChannel")
    if node.attrs["num_bits"] != _QUANTIZED_BITS or (is_per_channel and not constants.known(x)):
        return False
    if limits:
        low, high = [constants.value_of(limit) for limit in limits]
    else:
        low, high = np.array([node.attrs["min"], node.attrs["max"]])
    if low is None or high is None or not np.all((low <= 0) & (high >= 0) & (low < high)):
        return False
    steps = 2**_QUANTIZED_BITS - (2 if node.attrs["narrow_range"] else 1)
    steps_below_zero = steps * low / (low - high)
    return not np.isclose(steps_below_zero % 1, 0.5, atol=_NEAR_TIE).any()


def _is_builtin_transform(node: Node) -> bool:
    """Returns whether a node is an RFFT whose lengths are powers of two."""
    if node.op not in ("RFFT", "RFFT2D"):
        return False
    lengths = constants.value_of(node.input(1))
    return lengths is not None and all(length.bit_count() == 1 for length in lengths.tolist())


def _lacks_complex_kernel(node: Node) -> bool:
    if node.op in _COMPLEX_READERS:
        return not _is_builtin_transform(node.input(0).node)
    return pairs.is_on_complex(node) and not _is_builtin_transform(node)


MISSING_OPS = (
    Limit(
        "has no builtin",
        ops={op for rule in ON_REAL for op in rule.ops} - _BUILTINS | {"NonMaxSuppressionV3"},
        test=_lacks_builtin,
        lowerings=[*ON_REAL, suppression.suppress_by_rank],
    ),
    Limit(
        "computes on complex numbers",
        ops={op for rule in ON_COMPLEX for op in rule.ops},
        test=_lacks_complex_kernel,
        lowerings=ON_COMPLEX,
    ),
)
