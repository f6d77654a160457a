"""What the proof needs of a reference and a result, whatever kind they are."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from protosurgeon.errors import RunError
from protosurgeon.execute.runner import Runner
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.passes.duplicates import find_duplicates
from protosurgeon.verification.comparing.glimpses import Glimpse, Recorder
from protosurgeon.verification.structure.dataflow import Dataflow
from protosurgeon.verification.trials import Input, Trial

_ADDED_BY_TRACING = re.compile(r"^__inference_|(_\d+)+$")


class ResultError(RunError):
    """The reference ran, and the result did not."""


class Outcome(NamedTuple):
    """What both sides gave in one trial."""

    expected: dict[str, Array]
    actual: dict[str, Array]
    glimpses: dict[Hashable, Glimpse]


class Pair(ABC):
    """A reference and a result that run on the same inputs.

    One of them is the *guide*, whose graph is walked and whose names are reported. A *seam* is a
    tensor of the guide that the other side has too, so that both can be compared and fed there.
    """

    guide: Runner
    inputs: dict[str, Input]
    outputs: dict[str, Tensor]
    """The guide's tensor for each name that the user knows."""
    flows: list[Dataflow]
    """The dataflow of the guide, and that of the other side if it is one graph."""
    twins: Mapping[Tensor, Hashable]
    """What the other side's glimpses go by, for each tensor of the guide that has a twin."""
    seams: Collection[Tensor]
    named: Collection[Tensor] = ()
    """The tensors that have the same name as their twins."""
    identical: Collection[Node] = ()
    knows_structure = True
    """Whether the other side is a graph too, without which no node can be found identical."""
    drawn_apart: Collection[Tensor] = ()
    """The tensors behind random numbers that the two sides do not share."""
    runners: list[Runner]
    source_names: Collection[str] = ()
    inner_names: Collection[tuple[str, str]] = ()
    """The name of each node in a function of the source, and the name of that function."""

    @property
    def flow(self) -> Dataflow:
        return self.flows[0]

    @property
    def has_state(self) -> bool:
        return any(runner.has_state for runner in self.runners)

    @property
    def work(self) -> int:
        """The work of all runs so far."""
        return sum(runner.meter.work for runner in self.runners)

    @abstractmethod
    def run(self, trial: Trial, recorder: Recorder) -> Outcome:
        """Runs both sides. It raises a ResultError where only the result fails."""

    def run_guide(self, trial: Trial, recorder: Recorder) -> dict[str, Array]:
        """Runs the guide alone, and returns its outputs."""
        fetches = [tensor.name for tensor in self.outputs.values()]
        values = self.guide.run(
            fetches, self.feeds_of_guide(trial), recorder.tensors, recorder.take
        )
        return dict(zip(self.outputs, values, strict=True))

    def feeds_of_guide(self, trial: Trial) -> dict[str, Array]:
        feeds = {
            item.tensor.name: trial.feeds[label]
            for label, item in self.inputs.items()
            if item.tensor.node.graph is self.guide.graph
        }
        for seam, value in trial.cut.items():
            feeds |= {tensor.name: value for tensor in self._merged_with(seam)}
        return feeds

    def _merged_with(self, seam: Tensor) -> list[Tensor]:
        """Returns a tensor, and its duplicates that have no twin of their own to stand for them."""
        nodes = self._duplicates.get(seam.node, [seam.node])
        duplicates = [Tensor(node, seam.port) for node in nodes]
        twin = self.twins.get(seam)
        return [one for one in duplicates if self.twins.get(one, twin) == twin]

    @cached_property
    def _duplicates(self) -> dict[Node, list[Node]]:
        return {node: group for group in find_duplicates(self.guide.graph) for node in group}

    def ends_of(self, label: str) -> set[Tensor]:
        """Returns the tensor that computes an output, in each of the flows."""
        return {self.flow.plain(self.outputs[label])}

    def with_twins(self, tensors: Collection[Tensor]) -> set[Tensor]:
        """Returns the tensors, and those of their twins that lie in a graph."""
        twins = [self.twins.get(tensor) for tensor in tensors]
        return {*tensors, *(twin for twin in twins if isinstance(twin, Tensor))}

    def look_closer(self, tensors: Collection[Tensor]) -> None:  # noqa: B027
        """Makes seams of as many of these tensors as it can, if it has not from the start."""

    def tap(self, tensors: Collection[Tensor]) -> None:
        """Makes these the tensors that recorders can listen to, and starts both sides afresh."""
        self.restart()
        for runner in self.runners:
            library = runner.graph.library
            runner.tap([tensor for tensor in tensors if tensor.node.graph.library is library])

    def name_in_source(self, node: Node) -> tuple[str, str]:
        """Returns the name that the source gives a node, and a phrase that names its function."""
        function = node.graph.analyses.function_name
        name = node.name
        if function is None and name not in self.source_names:
            inner = [
                (own, holder) for own, holder in self.inner_names if f"/{name}".endswith(f"/{own}")
            ]
            name, function = max(inner, key=lambda found: len(found[0]), default=(name, None))
        if function is None:
            return name, ""
        return name, f", in the function '{_as_written(function)}'"

    def inline_guide(self) -> None:
        """Brings the nodes of the guide's calls into its graph, and remembers where they were."""
        graph = self.guide.graph
        self.source_names = {node.name for node in graph}
        self.inner_names = [
            (proto.name, function.name)
            for function in graph.library.values()
            for proto in function.node_protos()
        ]
        inline(self.guide)

    def restart(self) -> None:
        """Frees the sessions. The next trial finds both sides as they were loaded."""
        for runner in self.runners:
            runner.close()


def _as_written(function: str) -> str:
    """Returns a function's name without the prefix and the serial numbers that tracing adds."""
    return _ADDED_BY_TRACING.sub("", function) or function


def inline(runner: Runner) -> None:
    """Brings the nodes of plain calls into the graph, where they can be paired and fed."""
    inline_calls(runner.graph, keep={node.name for node in runner.graph})


@contextmanager
def blaming_the_result() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise ResultError(str(error)) from error
