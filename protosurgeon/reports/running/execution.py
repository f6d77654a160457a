"""Runs one model on the user's feeds, or on generated inputs that it accepts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import TypeAlias, TypeVar

from protosurgeon.errors import RunError
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.feeds.given import Sample
from protosurgeon.execute.runner import Runner
from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import shapes
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.passes.inputs import placeholder_behind
from protosurgeon.support.wording import listing
from protosurgeon.surgery.simplify import make_runnable
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.trials import Input, Plan, Trial

_WITH_DEFAULT = "PlaceholderWithDefault"

Result = TypeVar("Result")
Feeds: TypeAlias = Sample
"""The values for one run, by the names of their tensors."""


def open_calls(model: Model) -> None:
    """Inlines a model's calls, so that each layer has a name in the graph."""
    graph = model.graph
    if graph.library:
        inline_calls(graph, keep={node.name for node in graph}, keep_gradients=False)
    make_runnable(model)


def inner_nodes(node: Node) -> list[Node]:
    """Returns the nodes of the loop or the branches that a node runs, at any depth."""
    bodies = walks.reach(
        [callee.function.body for callee in calls.callees(node)],
        lambda body: [callee.function.body for one in body for callee in calls.callees(one)],
    )
    return [inner for body in bodies for inner in body.topological()]


class Execution:
    """Holds a model that is ready to run up to some outputs. It uses the model up."""

    def __init__(self, model: Model, outputs: Collection[str], settings: Settings) -> None:
        needed = model.needed_inputs(outputs)
        tensors = {key: model.graph.tensor(name) for key, name in needed.items()}
        self.inputs = {key: placeholder_behind(tensor).output for key, tensor in tensors.items()}
        """The placeholder of each input."""
        self.notes: list[str] = []
        unneeded = [key for key in model.inputs if key not in needed]
        unneeded += [model.graph.tensor(model.inputs[key]).reference for key in unneeded]
        settings = replace(settings, ignored_feeds=[*settings.ignored_feeds, *unneeded])
        self.runner = Runner(
            model,
            model.origin.quoted_path or "the model",
            [placeholder.name for placeholder in self.inputs.values()],
            outputs,
            allow_side_effects=settings.allow_side_effects,
        )
        planned = {
            key: Input(tensor, Generator(key, tensor, model)) for key, tensor in tensors.items()
        }
        self._plan = Plan(planned, settings)
        self._with_default = [
            key for key in self._plan.generated if self.inputs[key].node.op == _WITH_DEFAULT
        ]
        self._generated = [key for key in self._plan.generated if key not in self._with_default]

    def each_sample(self, run: Callable[[Feeds], Result]) -> Iterator[Result]:
        """Yields what a function makes of each sample. It raises a RunError for unfit feeds."""
        first, result = self._first_sample(run)
        if self._generated:
            self.notes.append(f"Generated {self._describe(first)}. Pass real inputs with --feeds.")
        yield result
        for trial in self._plan.further_samples(first):
            yield run(self._feeds(trial))

    def _first_sample(self, run: Callable[[Feeds], Result]) -> tuple[Trial, Result]:
        refusals = []
        for trial in self._plan.attempts():
            try:
                return trial, run(self._feeds(trial))
            except RunError as error:
                if not self._generated:
                    raise
                refusals.append((self._describe(trial), error))
        generated, refusal = refusals[0]
        raise RunError(
            f"{refusal} It was fed generated {generated}. "
            "Give --feeds or --input-shape if those values are not suitable."
        ) from refusal

    def _feeds(self, trial: Trial) -> Feeds:
        return {
            self.inputs[key].name: value
            for key, value in trial.feeds.items()
            if key not in self._with_default
        }

    def _describe(self, trial: Trial) -> str:
        return listing(f"{key}{shapes.show(trial.feeds[key].shape)}" for key in self._generated)
