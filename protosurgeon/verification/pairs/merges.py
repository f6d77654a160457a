"""Verifies each part of a merged model against its source."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from protosurgeon.errors import RunError
from protosurgeon.execute import draws
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.runner import Runner
from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes.inputs import is_input
from protosurgeon.verification.comparing.glimpses import Recorder
from protosurgeon.verification.pair import Outcome, Pair, ResultError, inline
from protosurgeon.verification.pairs.ends import full_name, needed_placeholders
from protosurgeon.verification.proof import prove
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.structure.dataflow import Dataflow
from protosurgeon.verification.structure.twins import Twins
from protosurgeon.verification.trials import Input, Trial
from protosurgeon.verification.verdicts import Verification

Combiner: TypeAlias = Callable[[list[Any]], Any]
Combination: TypeAlias = tuple[Combiner, list[str]]
"""How an output is computed, and from which tensors."""

COMBINERS: dict[str, Combiner] = {
    "sum": lambda arrays: np.sum(arrays, axis=0, dtype=arrays[0].dtype),
    "mean": lambda arrays: np.mean(arrays, axis=0),
    "max": lambda arrays: np.max(arrays, axis=0),
    "concat": lambda arrays: np.concatenate(arrays, axis=-1),
}


def weighted_sum(weights: Sequence[float]) -> Combiner:
    def combine(arrays: list[Any]) -> Any:
        return np.asarray(np.tensordot(weights, np.array(arrays, np.float64), 1), arrays[0].dtype)

    return combine


def verify_merge(
    merged: Model,
    sources: Mapping[str, Model],
    connections: Mapping[str, str],
    combinations: Mapping[str, Combination],
    reshaped: Sequence[str],
    settings: Settings,
) -> Verification:
    """Tells whether each part of a merged model computes what its source does. All are used up.

    `sources` go by their scopes, and all names are full tensor names of the merged model.
    `connections` says which tensor each connected input reads, and `reshaped` which inputs were
    given another shape.
    """
    pair = _Merge(merged, sources, connections, combinations, reshaped, settings)
    return prove(pair, settings)


class _Part(NamedTuple):
    """One source, which runs in a session of its own."""

    prefix: str
    runner: Runner
    wires: dict[str, str]
    """For each of its inputs, the tensor of the merged model that gives the value."""
    outputs: list[str]


class _Merge(Pair):
    """The merged model is the guide, and runs once for all outputs, so parts can interfere.

    Each source then runs alone, and is fed what the merged model computed at its connections.
    """

    def __init__(
        self,
        merged: Model,
        sources: Mapping[str, Model],
        connections: Mapping[str, str],
        combinations: Mapping[str, Combination],
        reshaped: Sequence[str],
        settings: Settings,
    ) -> None:
        graph = merged.graph
        self._combinations = combinations
        operands = [name for _, own in combinations.values() for name in own]
        inner = [*operands, *connections.values()]
        outputs = _outputs_of(merged, inner)
        fed = [node.output.name for node in needed_placeholders(merged, [], outputs.values())]
        allow = settings.allow_side_effects
        self._parts = [
            _part(scope, source, [*outputs.values(), *inner], connections, reshaped, allow)
            for scope, source in sources.items()
        ]
        wires = [wire for part in self._parts for wire in part.wires.values()]
        self._computed_wires = [wire for wire in dict.fromkeys(wires) if wire not in fed]
        self.guide = Runner(
            merged, "the merged graph", fed, [*outputs.values(), *wires], allow_side_effects=allow
        )
        self.runners = [self.guide, *(part.runner for part in self._parts)]

        keys = {full_name(name): key for key, name in merged.inputs.items()}
        self.inputs = {}
        for name in fed:
            label = keys.get(name, names.canonical(name))
            tensor = graph.tensor(name)
            self.inputs[label] = Input(tensor, Generator(label, tensor, merged))
        self.inline_guide()
        for part in self._parts:
            inline(part.runner)
        self._fix_draws()
        self.outputs = {label: graph.tensor(name) for label, name in outputs.items()}
        inputs = [item.tensor for item in self.inputs.values()]
        self.flows = [Dataflow(graph, self.outputs.values(), inputs, inputs)]
        self._find_twins()

    def run(self, trial: Trial, recorder: Recorder) -> Outcome:
        feeds = self.feeds_of_guide(trial)
        fetches = [*(tensor.name for tensor in self.outputs.values()), *self._computed_wires]
        try:
            values = self.guide.run(fetches, feeds, recorder.tensors, recorder.take)
        except RunError as error:
            raise self._blame(error, feeds) from error
        actual = dict(zip(fetches, values, strict=True))

        known = feeds | actual
        expected = {}
        for part in self._parts:
            own_feeds = {name: known[wire] for name, wire in part.wires.items()}
            for seam, value in trial.cut.items():
                if self._twins.of[seam].node.graph is part.runner.graph:
                    own_feeds[self._twins.of[seam].name] = value
            values = part.runner.run(part.outputs, own_feeds, recorder.tensors, recorder.take)
            for name, value in zip(part.outputs, values, strict=True):
                expected[part.prefix + name] = value
        for name, (combine, operands) in self._combinations.items():
            expected[name] = np.asarray(combine([expected[operand] for operand in operands]))
        return Outcome(
            {label: expected[tensor.name] for label, tensor in self.outputs.items()},
            {label: actual[tensor.name] for label, tensor in self.outputs.items()},
            recorder.glimpses(),
        )

    def _blame(self, error: RunError, feeds: Mapping[str, Array]) -> RunError:
        """Returns the error to raise. The merge is at fault only if its parts take the feeds."""
        for part in self._parts:
            if all(wire in feeds for wire in part.wires.values()):
                own_feeds = {name: feeds[wire] for name, wire in part.wires.items()}
                part.runner.run(part.outputs, own_feeds)
        return error if self._computed_wires else ResultError(str(error))

    def _fix_draws(self) -> None:
        ours = draws.random_nodes(self.guide.graph)
        theirs = [(part.prefix, draws.random_nodes(part.runner.graph)) for part in self._parts]
        their_names = {
            draws.common_name(node, prefix) for prefix, nodes in theirs for node in nodes
        }
        shared = their_names & {node.name for node in ours}
        draws.fix_draws(ours, shared)
        for prefix, nodes in theirs:
            draws.fix_draws(nodes, shared, prefix)

    def _find_twins(self) -> None:
        graph = self.guide.graph
        their_flows = []
        ends: list[tuple[Tensor, Tensor]] = []
        for part in self._parts:
            own = part.runner.graph
            fed = [own.tensor(name) for name in part.wires]
            their_flows.append(Dataflow(own, [own.tensor(name) for name in part.outputs], fed, fed))
            ends += [(graph.tensor(wire), own.tensor(name)) for name, wire in part.wires.items()]
        self._twins = Twins(self.flow, their_flows, {}, self._namesake, also_fed=ends)
        self.twins = self._twins.of
        self.named = self._twins.named
        self.identical = self._twins.identical
        self.seams = self._twins.seams()

    def _namesake(self, name: str) -> Node | None:
        for part in self._parts:
            own_name = name.removeprefix(part.prefix)
            if name.startswith(part.prefix) and f"{own_name}:0" not in part.wires:
                return part.runner.graph.get(own_name)
        return None


def _outputs_of(merged: Model, inner: Collection[str]) -> dict[str, str]:
    """Returns the declared outputs, and the computed tensors that the parts pass on."""
    graph = merged.graph
    outputs = {label: full_name(name) for label, name in merged.outputs.items()}
    for name in inner:
        if name in outputs.values() or names.node_of(name) not in graph:
            continue
        origin = walks.origin(graph.tensor(name)).node
        if origin.op != "Const" and not is_input(origin):
            outputs[names.canonical(name)] = name
    return outputs


def _part(
    scope: str,
    source: Model,
    wanted: Collection[str],
    connections: Mapping[str, str],
    reshaped: Collection[str],
    allow_side_effects: bool,
) -> _Part:
    prefix = f"{scope}/"
    own = (name.removeprefix(prefix) for name in wanted if name.startswith(prefix))
    outputs = list(dict.fromkeys(own))
    wires = {
        name.removeprefix(prefix): wire
        for name, wire in connections.items()
        if name.startswith(prefix)
    }
    # A connection may bring another batch size than the input declares.
    open_shapes: dict[str, ShapeLike] = dict.fromkeys(wires)
    for name in _placeholders(source, list(wires), outputs):
        wires[name] = prefix + name
    open_shapes |= dict.fromkeys(name for name in wires if prefix + name in reshaped)
    runner = Runner(
        source,
        source.origin.quoted_path or f"'{scope}'",
        wires,
        outputs,
        input_shapes=open_shapes,
        allow_side_effects=allow_side_effects,
    )
    return _Part(prefix, runner, wires, outputs)


def _placeholders(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """Returns all placeholders that the outputs need besides the inputs, with a default or not."""
    graph = model.graph
    fed = [graph.tensor(name) for name in inputs]
    computed = [graph[name] for name in outputs if graph.tensor(name) not in fed]
    return [
        node.output.name
        for node in walks.upstream(computed, stop=fed)
        if node.op in kinds.PLACEHOLDERS and node.name not in model.assets
    ]
