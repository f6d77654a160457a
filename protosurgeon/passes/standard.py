"""The passes of `optimize`, in order. None changes what a graph computes, or emits an unusual op."""

from __future__ import annotations

from protosurgeon.graph.graph import Graph
from protosurgeon.ops import kinds
from protosurgeon.passes import algebra, batch_norm, duplicates, fold, identities, layout
from protosurgeon.passes.control_flow import branches, control
from protosurgeon.passes.control_flow.inline import inline_here
from protosurgeon.rewrite.pipeline import Pass
from protosurgeon.rewrite.rules import Rule


def of_rules(name: str, *rules: Rule) -> Pass:
    def run(graph: Graph) -> int:
        return sum(rule(graph) for rule in rules)

    run.__doc__ = " ".join(str(rule.__doc__) for rule in rules)
    return Pass(name, run, set().union(*(rule.ops for rule in rules)))


NORMS = of_rules("fold_norms", batch_norm.fold_batch_norm, batch_norm.fold_batch_norm_of_concat)
SCALES = of_rules(
    "fold_scales", batch_norm.fold_scale, batch_norm.fold_standardization, batch_norm.fold_shift
)
SINK_TRANSPOSES = of_rules(
    "sink_transposes",
    layout.sink_through_unary,
    layout.sink_through_binary,
    layout.sink_through_constant,
)

PASSES = [
    Pass("dissolve_clusters", control.dissolve_clusters, ["XlaClusterOutput"]),
    Pass("inline_calls", inline_here),
    Pass("remove_dead_switches", branches.remove_dead_switches, kinds.SWITCHES),
    Pass("remove_dead_branches", branches.remove_dead_branches, branches.BRANCHING),
    Pass("drop_needless_controls", control.drop_needless_controls),
    Pass(
        "remove_identities",
        identities.remove_identities,
        identities.PASSING,
        leaves_dead_code=False,
    ),
    Pass("pass_constants_down", branches.pass_constants_down, branches.BRANCHING | kinds.WHILES),
    Pass("fold_shapes", fold.fold_shapes, fold.SHAPE_OPS),
    Pass("fold_values", fold.fold_constants, fold.FOLDABLE),
    Pass("fold_reshape_targets", fold.fold_reshape_targets, ["Pack", "ConcatV2"]),
    Pass("remove_no_ops", algebra.remove_no_ops, algebra.TRIVIAL_OPS),
    Pass("join_axis_changes", algebra.join_axis_changes, algebra.AXIS_CHANGES),
    of_rules(
        "join_rearrangements",
        algebra.join_reshapes,
        algebra.join_transposes,
        algebra.cancel_negations,
    ),
    NORMS,
    SCALES,
    Pass("merge_duplicates", duplicates.merge_duplicates, leaves_dead_code=False),
]
