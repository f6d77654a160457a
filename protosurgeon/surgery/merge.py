"""Puts several models side by side in one graph, so that they cannot interfere."""

from __future__ import annotations

from collections.abc import Mapping

from protosurgeon.formats.saver import remove_savers
from protosurgeon.graph import versions
from protosurgeon.graph.edit.splice import absorb
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Scoping
from protosurgeon.model.model import Model


def side_by_side(parts: Mapping[str, Model]) -> Model:
    """One model with each part under its scope. The parts are used up."""
    merged = Model(Graph())
    common_versions = versions.reconcile([part.graph for part in parts.values()])
    for scope, part in parts.items():
        if part.weights.checkpoint:
            remove_savers(part)
        inputs, outputs = part.inputs, part.outputs
        part.graph.unchecked.apply(Scoping(scope))
        merged.inputs |= {f"{scope}/{key}": f"{scope}/{name}" for key, name in inputs.items()}
        merged.outputs |= {f"{scope}/{key}": f"{scope}/{name}" for key, name in outputs.items()}
        merged.graph.rest.MergeFrom(part.graph.rest)
        absorb(merged.graph, part.graph, scope)
    merged.graph.versions.CopyFrom(common_versions)
    return merged
