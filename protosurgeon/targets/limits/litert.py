"""Lists the ops that LiteRT has no builtin for, or whose builtin differs from TensorFlow's."""

from __future__ import annotations

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.limits.spelled_out import ON_COMPLEX, ON_REAL
from protosurgeon.targets.lowerings.signal import pairs
from protosurgeon.targets.lowerings.vision import suppression

_BUILTINS = {
    "AddN",
    "Atan2",
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
    "ReverseSequence",
    "SparseToDense",
    "Unique",
}
"""Names the ops that could be spelled out, but that the converter takes as they are."""

_COMPLEX_READERS = ("Real", "Imag", "ComplexAbs")


def _is_unfitted(node: Node) -> bool:
    return suppression.RANKED_ATTR not in node.attrs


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
        test=_is_unfitted,
        lowerings=[*ON_REAL, suppression.suppress_by_rank],
    ),
    Limit(
        "computes on complex numbers",
        ops={op for rule in ON_COMPLEX for op in rule.ops},
        test=_lacks_complex_kernel,
        lowerings=ON_COMPLEX,
    ),
)
