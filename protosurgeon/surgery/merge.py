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
    """Returns one model that has each part under its scope. The parts are used up."""
    merged = Model(Graph())
    common_versions = versions.reconcile([part.graph for part in parts.values()])
    for scope, part in parts.items():
        if part.store.checkpoint:
            remove_savers(part)
        merged.inputs |= _scoped(part.inputs, scope)
        merged.outputs |= _scoped(part.outputs, scope)
        part.graph.unchecked.apply(Scoping(scope))
        merged.graph.rest.MergeFrom(part.graph.rest)
        absorb(merged.graph, part.graph, scope)
    merged.graph.versions.CopyFrom(common_versions)
    return merged


def _scoped(endpoints: Mapping[str, str], scope: str) -> dict[str, str]:
    """Puts the keys under the scope as well as the names, since two parts may have equal keys."""
    return {f"{scope}/{key}": f"{scope}/{name}" for key, name in endpoints.items()}
