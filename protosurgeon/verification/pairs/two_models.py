"""A pair of two models that should compute the same."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from protosurgeon.execute import draws
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.runner import Runner
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes.inputs import value_for
from protosurgeon.verification.comparing.glimpses import Recorder
from protosurgeon.verification.pair import Outcome, Pair, blaming_the_result, inline
from protosurgeon.verification.pairs.ends import Ends, Matching, full_name
from protosurgeon.verification.structure.dataflow import Dataflow
from protosurgeon.verification.structure.twins import Twins
from protosurgeon.verification.trials import Input, Trial


class TwoModels(Pair):
    """The reference is the guide. Making the pair uses both models up."""

    def __init__(
        self,
        matching: Matching,
        input_shapes: Mapping[str, ShapeLike],
        values: Mapping[str, Any],
        allow_side_effects: bool,
        inlines: bool = True,
    ) -> None:
        ours = matching.reference
        self._theirs = theirs = matching.result
        ours.model.resolve(input_shapes, ours.model.inputs)
        self.guide = _runner(ours, "the reference", input_shapes, allow_side_effects)
        self._result = _runner(theirs, "the result", input_shapes, allow_side_effects)
        self.runners = [self.guide, self._result]
        self.held: list[str] = []
        """The training inputs that only the reference has, and that keep their inference value."""
        self._carried: dict[str, Array] = {}

        self.inputs = {label: self._input(label, ours, values) for label in ours.inputs}
        for label in theirs.inputs.keys() - ours.inputs.keys():
            self.inputs[label] = self._input(label, theirs, values)
        if inlines:
            self.inline_guide()
            inline(self._result)
        self._fix_draws()
        self.outputs = {
            label: self.guide.graph.tensor(name) for label, name in ours.outputs.items()
        }
        self.flows = [self._dataflow(ours), self._dataflow(theirs)]
        self._find_twins(ours)

    def run(self, trial: Trial, recorder: Recorder) -> Outcome:
        expected = self.run_guide(trial, recorder)
        feeds = {name: trial.feeds[label] for label, name in self._theirs.inputs.items()}
        feeds |= self._carried
        feeds |= {self._twins.of[seam].name: value for seam, value in trial.cut.items()}
        state = {full_name(old): full_name(new) for old, new in self._result.model.state.items()}
        fetches = [*self._theirs.outputs.values(), *state.values()]
        with blaming_the_result():
            values = self._result.run(fetches, feeds, recorder.tensors, recorder.take)
        actual = dict(zip(self._theirs.outputs, values, strict=False))
        self._carried = dict(zip(state, values[len(actual) :], strict=True))
        return Outcome(expected, actual, recorder.glimpses())

    def ends_of(self, label: str) -> set[Tensor]:
        their_flow = self.flows[1]
        theirs = their_flow.plain(their_flow.graph.tensor(self._theirs.outputs[label]))
        return {*super().ends_of(label), theirs}

    def restart(self) -> None:
        super().restart()
        self._carried = {}

    def _input(self, label: str, side: Ends, values: Mapping[str, Any]) -> Input:
        tensor = side.model.graph.tensor(side.inputs[label])
        generator = Generator(label, tensor, side.model)
        if label in values:
            return Input(tensor, generator, value_for(tensor, values[label]))
        if label in self._theirs.inputs:
            twin = self._theirs.model.graph.tensor(self._theirs.inputs[label])
            return Input(tensor, generator, hint=twin.shape)
        if generator.is_for_training:
            self.held.append(label)
            return Input(tensor, generator, generator.usual_setting())
        return Input(tensor, generator)

    def _fix_draws(self) -> None:
        ours, theirs = (draws.random_nodes(runner.graph) for runner in self.runners)
        self.has_draws = bool(ours or theirs)
        shared = {node.name for node in ours} & {node.name for node in theirs}
        draws.fix_draws([*ours, *theirs], shared)

    def _dataflow(self, side: Ends) -> Dataflow:
        graph = side.model.graph
        fed = {label: graph.tensor(name) for label, name in side.inputs.items()}
        free = [tensor for label, tensor in fed.items() if self.inputs[label].pinned is None]
        outputs = [graph.tensor(name) for name in side.outputs.values()]
        return Dataflow(graph, outputs, fed.values(), free)

    def _find_twins(self, ours: Ends) -> None:
        our_flow, their_flow = self.flows
        ends: dict[Tensor, Tensor] = {}
        for our_names, their_names in (
            (ours.inputs, self._theirs.inputs),
            (ours.outputs, self._theirs.outputs),
        ):
            for label, name in our_names.items():
                if label in their_names:
                    twin = their_flow.graph.tensor(their_names[label])
                    ends.setdefault(our_flow.graph.tensor(name), twin)
        self._twins = Twins(our_flow, [their_flow], ends, their_flow.graph.get)
        self.twins = self._twins.of
        self.named = self._twins.named
        self.identical = self._twins.identical
        self.seams = self._twins.seams()


def _runner(
    side: Ends, title: str, input_shapes: Mapping[str, ShapeLike], allow_side_effects: bool
) -> Runner:
    model = side.model
    found = {side.find(label, model.inputs): shape for label, shape in input_shapes.items()}
    fed: Collection[str] = side.inputs.values()
    return Runner(
        model,
        model.origin.quoted_path or title,
        fed,
        side.outputs.values(),
        input_shapes={name: shape for name, shape in found.items() if name and name in fed},
        allow_side_effects=allow_side_effects,
    )
