"""Makes the limits that follow from a TensorFlow's op registry, or from its list of kernels."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial

from protosurgeon.graph import attrs, names
from protosurgeon.graph.node import Node
from protosurgeon.ops.registry import Op
from protosurgeon.rewrite.pipeline import Pass
from protosurgeon.rewrite.rules import Rule
from protosurgeon.support.wording import listing
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.limits.spelled_out import SPELLED_OUT
from protosurgeon.targets.lowerings import (
    activations,
    arithmetic,
    arrays,
    casts,
    einsums,
    layers,
    products,
    recurrences,
    resizing,
)
from protosurgeon.targets.lowerings.numeric import elementwise
from protosurgeon.targets.lowerings.vision import suppression

_FOR_MISSING_OPS = (
    arrays.stitch_by_gathering,
    arrays.partition_by_gathering,
    recurrences.unroll_block_lstm,
    recurrences.spell_out_lstm_cell,
    recurrences.spell_out_gru_cell,
    products.product_with_a_matrix,
    products.older_batch_product,
    products.product_as_sum,
    einsums.einsum,
    arithmetic.cumsum_by_masking,
    layers.spell_out_batch_norm,
    resizing.resize_by_gathering,
    activations.leaky_relu,
    activations.erfc,
    activations.erf,
    activations.softplus,
    activations.softsign,
    arrays.broadcast_by_adding,
    arrays.older_select,
    arrays.plain_identity,
    arrays.reverse_by_gathering,
    arrays.band_as_mask,
    arithmetic.floor_from_truncation,
    arithmetic.round_to_even,
    arrays.one_hot_by_comparing,
    *SPELLED_OUT,
)

_FOR_MISFITTING_ATTRS = (
    layers.pad_before_convolution,
    layers.dilate_kernel,
    resizing.repeat_pixels,
    casts.narrow_indices,
    casts.wide_band_indices,
    casts.narrow_fill_shape,
    elementwise.compare_fitting_shapes,
)


def kernel_limit(kernels: Container[str]) -> Limit:
    """Returns the limit of a runtime that has kernels only for these ops."""

    def lacks_kernel(node: Node) -> bool:
        return node.op != "Placeholder" and _is_missing(kernels, node)  # A fed node does not run.

    return _replacing("has no kernel", lacks_kernel, kernels)


def registry_limits(registry: Mapping[str, Op]) -> list[Limit]:
    """Returns the limits of a runtime that defines its ops as this registry does."""
    is_missing = partial(_is_missing, registry)
    missing_ops = _replacing("is an op that the target lacks", is_missing, registry)
    replacements = missing_ops.lowerings
    return [
        missing_ops,
        # Where no rule mends the attr, the ops that replace the node may do without it.
        _definition_limit(registry, _misfitting_attr, [*_FOR_MISFITTING_ATTRS, *replacements]),
        _definition_limit(registry, _retirement, replacements),
        # These attrs are at their defaults, so the backend's last spelling drops them.
        _definition_limit(registry, _unknown_attrs, []),
    ]


def _replacing(reason: str, test: Callable[[Node], bool], known_ops: Container[str]) -> Limit:
    """Returns a limit whose lowerings replace a node by other ops."""
    # Each of these two undoes the other, so a runtime gets only the one that can help it.
    addition = arithmetic.older_add if "Add" in known_ops else arithmetic.newer_add
    lowerings = [*_FOR_MISSING_OPS, addition]
    if "NonMaxSuppressionV2" in known_ops:  # Otherwise that would become the third version again.
        lowerings.append(suppression.suppress_without_threshold)
    return Limit(
        reason,
        test=test,
        lowerings=lowerings,
        last_lowerings=[arithmetic.bias_add_as_add, addition],
    )


def _is_missing(known_ops: Container[str], node: Node) -> bool:
    return node.op not in known_ops and node.op != "NoOp" and node.op not in node.graph.library


def _definition_limit(
    registry: Mapping[str, Op],
    objection: Callable[[Node, Op], str],
    lowerings: Sequence[Rule | Pass],
) -> Limit:
    """Returns a limit on the nodes against which `objection` finds something in the registry."""

    def reason(node: Node) -> str:
        return objection(node, registry[node.op])

    return Limit(reason, ops=registry, test=lambda node: bool(reason(node)), lowerings=lowerings)


def _retirement(node: Node, theirs: Op) -> str:
    version = node.graph.library.main.versions.producer
    is_retired = theirs.refused_from is not None and version >= theirs.refused_from
    return "is an op that the target has removed" if is_retired else ""


def _misfitting_attr(node: Node, theirs: Op) -> str:
    """Describes the first attr whose value the runtime cannot be given, if there is one."""
    our_defaults = node.facts.defaults if node.facts else {}
    for name, value in sorted(node.header.attr.items()):
        if name in theirs.attrs:
            if not _is_allowed(node, name, theirs):
                return f"has {name}={attrs.show(value)}, which the target does not support"
        elif not names.is_annotation(name) and value != our_defaults.get(name):
            return f"has {name}={attrs.show(value)}, an attr that the target lacks"
    return ""


def _is_allowed(node: Node, name: str, theirs: Op) -> bool:
    definition = theirs.attrs[name]
    if not definition.HasField("allowed_values"):
        return True
    allowed = attrs.decode(definition.allowed_values)
    given = node.attrs[name]
    values = given if isinstance(given, list) else [given]
    return not allowed or all(value in allowed for value in values)


def _unknown_attrs(node: Node, theirs: Op) -> str:
    """Describes the attrs that the runtime does not know, if there are any."""
    unknown = [
        name
        for name in node.header.attr
        if name not in theirs.attrs and not names.is_annotation(name)
    ]
    if not unknown:
        return ""
    return f"has {listing(sorted(unknown))} among its attrs, which the target lacks"
