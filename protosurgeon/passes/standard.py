"""The passes of `optimize`, in order. None changes what a graph computes, or emits a rare op."""

from __future__ import annotations

from protosurgeon.passes import algebra, batch_norm, duplicates, fold, identities, layout
from protosurgeon.passes.control_flow import branches, control, inline

PASSES = [
    control.dissolve_clusters,
    inline.INLINE_CALLS,
    branches.remove_dead_switches,
    branches.remove_dead_branches,
    control.drop_needless_controls,
    identities.remove_identities,
    branches.pass_constants_down,
    fold.fold_shapes,
    fold.fold_values,
    algebra.fold_reshape_targets,
    algebra.remove_no_ops,
    algebra.join_axis_changes,
    algebra.join_rearrangements,
    batch_norm.fold_norms,
    batch_norm.fold_scales,
    duplicates.merge_duplicates,
]

SINK_TRANSPOSES = layout.sink_transposes
"""The pass that joins them once a layout has been changed."""
