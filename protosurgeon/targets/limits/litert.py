"""Lists the ops that LiteRT has no builtin for, or whose builtin differs from TensorFlow's."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds, shapes
from protosurgeon.passes.control_flow.unused import drop_unused_ports
from protosurgeon.passes.precision import computes_in_halves, widen_halves
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets.limits import common, control_flow
from protosurgeon.targets.limits.converters import EVERY_CONVERTER
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.limits.spelled_out import ON_COMPLEX, ON_REAL
from protosurgeon.targets.lowerings import (
    activations,
    arithmetic,
    arrays,
    einsums,
    mobile_dtypes,
    products,
    resizing,
)
from protosurgeon.targets.lowerings.features import ordering, segments, slicing, tables
from protosurgeon.targets.lowerings.numeric import (
    broadcasts,
    elementwise,
    fused_activations,
    integers,
    trigonometry,
)
from protosurgeon.targets.lowerings.signal import pairs
from protosurgeon.targets.lowerings.vision import fake_quantization, suppression

_BUILTINS = {"AddN", "Atan2", "ReverseSequence", "SparseToDense", "Unique"}
"""Names the ops that could be spelled out, but that the converter takes as they are."""

_REAL_RULES = (
    # Without float64, a histogram is exact only where its edges are constants.
    *(rule for rule in ON_REAL if rule is not segments.histogram),
    activations.softplus,
    elementwise.clip_by_comparing,
    integers.complement,
    suppression.suppress_by_rank,
    trigonometry.tangent,
    trigonometry.arctangent,
    trigonometry.arcsine,
    trigonometry.arccosine,
    trigonometry.hyperbolic_cosine,
    trigonometry.hyperbolic_sine,
    trigonometry.inverse_hyperbolic_sine,
    trigonometry.inverse_hyperbolic_cosine,
    trigonometry.inverse_hyperbolic_tangent,
)
_INTEGER_RULES = (
    arithmetic.bias_add_as_add,
    integers.relu6_by_clamping,
    products.integer_product_as_sum,
    resizing.resize_by_gathering,
)
_INT64_RULES = (
    integers.magnitude,
    integers.sign,
    integers.index_of_extreme,
    integers.truncating_division,
    integers.long_division,
    slicing.split_by_sizes,
    slicing.unpack_by_gathering,
)
_MAX_SLICED_RANK = 5
_COMPLEX_READERS = ("Real", "Imag", "ComplexAbs")
_LITERT_EPSILON = 1e-12
_EPSILON_GUARDS = kinds.ADDITIONS | {"Maximum"}


def _ops_of(rules: Iterable[Rule]) -> set[str]:
    return {op for rule in rules for op in rule.ops}


def _slices_many_axes(node: Node) -> bool:
    return any(len(x.shape or ()) > _MAX_SLICED_RANK for x in (node.input(0), node.output))


def _has_open_size(node: Node) -> bool:
    return any(shapes.size(tensor.shape) is None for tensor in node.inputs)


def _may_be_empty(node: Node) -> bool:
    return not shapes.size(node.input(0).shape)


def _multiplies_open_rows_by_a_matrix(node: Node) -> bool:
    has_one_matrix = len(node.input(1).shape or ()) == 2 and shapes.size(node.input(1).shape)
    return bool(has_one_matrix and _may_be_empty(node) and not node.attrs["adj_x"])


def _may_broadcast(node: Node) -> bool:
    return not node.graph.analyses.shapes.have_same_shape(*node.inputs)


def _is_unfitted(node: Node) -> bool:
    return suppression.RANKED_ATTR not in node.attrs


def _is_unusual_einsum(node: Node) -> bool:
    """Returns False for the products of fixed shapes, which the converter takes."""
    return len(node.inputs) != 2 or _has_open_size(node)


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


_DTYPES = (
    common.FLOAT64,
    Limit("computes in half precision", test=computes_in_halves, lowerings=[widen_halves]),
    Limit(
        "has no kernel for its dtype",
        ops=mobile_dtypes.WIDENED_OPS,
        test=mobile_dtypes.is_too_narrow,
        lowerings=[mobile_dtypes.compute_in_wider_dtype],
    ),
    Limit(
        "has no kernel for integers",
        ops=_ops_of(_INTEGER_RULES),
        test=lambda node: node.attrs["T"].is_integer,
        lowerings=_INTEGER_RULES,
    ),
    Limit(
        "has no kernel for int64",
        ops=_ops_of(_INT64_RULES),
        test=lambda node: node.attrs["T"] == "int64",
        lowerings=_INT64_RULES,
    ),
    Limit(
        "looks up strings in a table that LiteRT may confuse with another table",
        ops=tables.LOOKUPS,
        test=tables.looks_up_strings,
        lowerings=[tables.look_up_rows],
    ),
    Limit(
        "is given a table or a variable",
        ops=kinds.FUNCTIONAL_CONTROL_FLOW,
        test=lambda node: any(tensor.dtype == "resource" for tensor in node.inputs),
        lowerings=[drop_unused_ports],
    ),
    Limit(
        "takes only int32 ids",
        ops=["OneHot"],
        test=lambda node: node.attrs["TI"] != "int32",
        lowerings=[arrays.one_hot_by_comparing],
    ),
)

_SHAPES = (
    Limit(
        "ends at 0, which LiteRT takes for the end of the axis",
        ops=["StridedSlice"],
        test=slicing.slices_up_to_zero,
        lowerings=[slicing.slice_by_gathering],
    ),
    Limit(
        "would fail on a tensor that is shorter than its bounds",
        ops=["StridedSlice"],
        test=lambda node: _has_open_size(node) and slicing.has_both_bounds(node),
        lowerings=[slicing.slice_in_two_steps],
    ),
    Limit(
        "adds an axis to a tensor of dynamic shape",
        ops=["StridedSlice"],
        test=lambda node: slicing.adds_axes(node) and _has_open_size(node),
        lowerings=[slicing.add_axes_after_slicing],
    ),
    Limit(
        f"has a rank above {_MAX_SLICED_RANK}",
        ops=["StridedSlice"],
        test=_slices_many_axes,
        lowerings=[slicing.slice_by_gathering],
    ),
    Limit(
        "would fail on an empty tensor",
        ops=["Unpack"],
        test=_may_be_empty,
        lowerings=[slicing.unpack_by_gathering],
    ),
    Limit(
        "has several axes",
        ops=["ReverseV2"],
        test=slicing.reverses_several_axes,
        lowerings=[slicing.reverse_each_axis],
    ),
    Limit(
        "has a dynamic size",
        ops=["ReverseSequence"],
        test=_has_open_size,
        lowerings=[ordering.reverse_sequences_by_gathering],
    ),
    Limit(
        "would fail on an empty tensor",
        ops=products.product_with_a_matrix.ops,
        test=_multiplies_open_rows_by_a_matrix,
        lowerings=[products.product_with_a_matrix],
    ),
    Limit(
        "could be mistaken for a broadcast, and be removed",
        ops=["Tile"],
        test=lambda node: _has_open_size(node) and constants.known(node.input(1)) is not None,
        lowerings=[slicing.tile_by_gathering],
    ),
    Limit("may broadcast", ops=["Atan2"], test=_may_broadcast, lowerings=[elementwise.atan2]),
    Limit(
        "is not a matrix product of static shapes",
        ops=["Einsum"],
        test=_is_unusual_einsum,
        lowerings=[einsums.einsum],
    ),
)

_BROADCASTS = (
    Limit(
        "would lose its dynamic size",
        ops=["Mul"],
        test=broadcasts.multiplies_open_size_by_zero,
        lowerings=[broadcasts.zero_by_subtracting],
    ),
    Limit(
        "would lose the shape of its bound",
        ops=["Maximum", "Minimum"],
        test=broadcasts.has_enlarging_bound,
        lowerings=[broadcasts.broadcast_before_bounding],
    ),
    Limit(
        "would lose the shape of the input that it never selects",
        ops=["SelectV2"],
        test=broadcasts.always_selects_one_side,
        lowerings=[broadcasts.broadcast_selected_side],
    ),
)

_OPS = (
    Limit(
        "begins an L2 normalization whose epsilon the converter would change",
        ops=["Square"],
        test=_has_own_epsilon,
        lowerings=[arithmetic.square_of_magnitude],
    ),
    Limit(
        "would round ties the other way",
        ops=fake_quantization.fake_quantize.ops,
        lowerings=[fake_quantization.fake_quantize],
    ),
    Limit(
        "has no builtin outside GELU",
        ops=["Erf"],
        test=lambda node: not fused_activations.is_part_of_gelu(node),
        lowerings=[activations.erf],
    ),
    Limit(
        "has no builtin",
        ops=_ops_of(_REAL_RULES) - _BUILTINS,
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

LIMITS = (*EVERY_CONVERTER, control_flow.LISTS, *_DTYPES, *_SHAPES, *_BROADCASTS, *_OPS)
