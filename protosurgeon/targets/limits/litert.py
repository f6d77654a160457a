"""Lists the ops that LiteRT has no builtin for, or whose builtin differs from TensorFlow's."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.limits.spelled_out import ON_COMPLEX, ON_REAL
from protosurgeon.targets.lowerings.features import slicing
from protosurgeon.targets.lowerings.signal import pairs
from protosurgeon.targets.lowerings.vision import fake_quantization, suppression

_BUILTINS = {"AddN", "Atan2", "ReverseSequence", "SparseToDense", "Unique"}
"""Names the ops that could be spelled out, but that the converter takes as they are."""

_REAL_RULES = (*ON_REAL, suppression.suppress_by_rank)
_FAKE_QUANTS = fake_quantization.fake_quantize.ops
_MAX_SLICED_RANK = 5
_COMPLEX_READERS = ("Real", "Imag", "ComplexAbs")


def _ops_of(rules: Iterable[Rule]) -> set[str]:
    return {op for rule in rules for op in rule.ops}


def _slices_many_axes(node: Node) -> bool:
    return any(len(x.shape or ()) > _MAX_SLICED_RANK for x in (node.input(0), node.output))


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


FAKE_QUANTIZATION = Limit(
    "would round ties the other way", ops=_FAKE_QUANTS, lowerings=[fake_quantization.fake_quantize]
)

MISSING_OPS = (
    Limit(
        "ends at 0, which LiteRT takes for the end of the axis",
        ops=["StridedSlice"],
        test=slicing.slices_up_to_zero,
        lowerings=[slicing.slice_by_gathering],
    ),
    Limit(
        f"has a rank above {_MAX_SLICED_RANK}",
        ops=["StridedSlice"],
        test=_slices_many_axes,
        lowerings=[slicing.slice_by_gathering],
    ),
    Limit(
        "is no quantization to eight bits",
        ops=_FAKE_QUANTS,
        test=lambda node: not fake_quantization.fits_eight_bits(node),
        lowerings=[fake_quantization.spell_out_odd_quantization],
    ),
    Limit(
        "has zero halfway between two levels",
        ops=_FAKE_QUANTS,
        test=fake_quantization.has_tied_zero,
        lowerings=[fake_quantization.nudge_range],
    ),
    Limit(
        "has no builtin",
        ops=_ops_of(_REAL_RULES) - _BUILTINS - _FAKE_QUANTS,
        test=_is_unfitted,
        lowerings=_REAL_RULES,
    ),
    Limit(
        "computes on complex numbers",
        ops=_ops_of(ON_COMPLEX),
        test=_lacks_complex_kernel,
        lowerings=ON_COMPLEX,
    ),
)
