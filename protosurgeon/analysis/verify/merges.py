"""Verifies each part of a merged model against its source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from protosurgeon.analysis.verify.models import needed_placeholders
from protosurgeon.analysis.verify.pairs import Merged, full_name
from protosurgeon.analysis.verify.proof import Input, Settings, prove
from protosurgeon.analysis.verify.subject import Subject
from protosurgeon.analysis.verify.verdicts import Verification
from protosurgeon.graph import names, walks
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes.inputs import is_input

Combination = tuple[Callable[[list[Any]], Any], list[str]]

COMBINERS: dict[str, Callable[[list[Any]], Any]] = {
    "sum": lambda arrays: np.sum(arrays, axis=0, dtype=arrays[0].dtype),
    "mean": lambda arrays: np.mean(arrays, axis=0),
    "max": lambda arrays: np.max(arrays, axis=0),
    "concat": lambda arrays: np.concatenate(arrays, axis=-1),
}


def verify_merge(
    merged: Model,
    sources: Mapping[str, Model],
    connections: Mapping[str, str],
    combinations: Mapping[str, Combination],
    reshaped: Sequence[str],
    settings: Settings,
) -> Verification:
    """All models are used up. Names are full tensor names of the merged model.

    The merged model runs once for all its outputs, so parts that interfere are caught. Each source then
    runs alone, with its connected tensors fed what the merged model computed at their other ends.
    """
    graph = merged.graph
    outputs = {label: full_name(name) for label, name in merged.outputs.items()}
    inner = [
        *(name for _, operands in combinations.values() for name in operands),
        *connections.values(),
    ]
    for name in (
        name for name in inner if name not in outputs.values() and names.node_of(name) in graph
    ):
        origin = walks.origin(graph.tensor(name)).node
        if origin.op != "Const" and not is_input(origin):
            outputs[names.canonical(name)] = name
    keys = {full_name(name): key for key, name in merged.inputs.items()}
    fed = [node.output.name for node in needed_placeholders(merged, [], outputs.values())]

    parts, wiring = {}, {}
    for scope, source in sources.items():
        prefix = f"{scope}/"
        wanted = [
            name.removeprefix(prefix)
            for name in (*outputs.values(), *inner)
            if name.startswith(prefix)
        ]
        wires = {
            name.removeprefix(prefix): wire
            for name, wire in connections.items()
            if name.startswith(prefix)
        }
        open_shapes: dict[str, ShapeLike] = dict.fromkeys(
            wires
        )  # a connection may bring another batch size
        wires |= {name: prefix + name for name in _placeholders(source, list(wires), wanted)}
        open_shapes |= dict.fromkeys(name for name in wires if prefix + name in reshaped)
        parts[scope] = Subject(
            source,
            f"'{source.origin.path or scope}'",
            wires,
            wanted,
            open_shapes,
            settings.allow_side_effects,
        )
        wiring[scope] = wires

    wires_read = [wire for wires in wiring.values() for wire in wires.values()]
    whole = Subject(
        merged,
        "the merged graph",
        fed,
        [*outputs.values(), *wires_read],
        {},
        settings.allow_side_effects,
    )
    inputs = {
        keys.get(name, names.canonical(name)): Input(name, graph.tensor(name)) for name in fed
    }
    return Verification(
        prove(Merged(whole, parts, wiring, combinations), inputs, outputs, settings)
    )


def _placeholders(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    graph = model.graph
    fed = list(map(graph.tensor, inputs))
    needed = walks.upstream(
        (graph[name] for name in outputs if graph.tensor(name) not in fed), stop=fed
    )
    return [
        node.output.name
        for node in needed
        if node.op in kinds.PLACEHOLDERS and node.name not in model.assets
    ]


def weighted_sum(weights: Sequence[float]) -> Callable[[list[Any]], Any]:
    return lambda arrays: np.asarray(
        np.tensordot(weights, np.array(arrays, np.float64), 1), arrays[0].dtype
    )
