"""Verifies a converted file against the graph that it was made from."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from protosurgeon.execute import draws
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.runner import Runner, as_array
from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes.inputs import feedable_dtype
from protosurgeon.runtime.converters import RunFile
from protosurgeon.runtime.file_graphs import FileGraph
from protosurgeon.verification import cuts
from protosurgeon.verification.comparing.glimpses import Recorder
from protosurgeon.verification.pair import Outcome, Pair, blaming_the_result
from protosurgeon.verification.pairs.file_twins import FileTwins
from protosurgeon.verification.proof import prove
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.structure.dataflow import Dataflow, is_layer
from protosurgeon.verification.trials import Input, Trial
from protosurgeon.verification.verdicts import Verdict, Verification

_MOVES = kinds.IDENTITIES | kinds.RESHAPES | {"Transpose"}


def verify_file(
    model: Model, run: RunFile, file: FileGraph, outputs: Mapping[str, str], settings: Settings
) -> Verification:
    """Tells whether a file computes what a model does. `outputs` go by their names in the file."""
    return prove(_GraphAndFile(model.copy(), run, file, outputs, settings), settings)


def chained(of_graph: Verification, of_file: Verification) -> Verification:
    """Returns what is known of a file and its source, given each one's link to the graph between.

    Both must begin with the same outputs in the same order.
    """
    verdicts = [
        _chained_verdict(first, second)
        for first, second in zip(of_graph.outputs, of_file.outputs, strict=False)
    ]
    verdicts += of_graph.outputs[len(verdicts) :]
    return Verification(verdicts, of_graph.notes, of_graph.tried.followed_by(of_file.tried))


def _chained_verdict(of_graph: Verdict, of_file: Verdict) -> Verdict:
    by_weight = ["mismatch", "unproved", "upstream", "match"]
    worse = min(of_file, of_graph, key=lambda verdict: by_weight.index(verdict.status))
    if worse.status == "mismatch":
        return replace(worse, output=of_graph.output)
    errors = [verdict.error for verdict in (of_graph, of_file) if verdict.error is not None]
    return replace(
        worse,
        output=of_graph.output,
        error=sum(errors) if errors else None,
        unexercised=tuple(dict.fromkeys([*of_file.unexercised, *of_graph.unexercised])),
    )


class _GraphAndFile(Pair):
    """The graph is the guide, and none of its nodes counts as identical.

    The outputs come from the file as it is. A copy of it gives the tensors at the seams too, takes
    values at a cut, and takes the graph's random draws in place of its own.
    """

    knows_structure = False

    def __init__(
        self,
        model: Model,
        run: RunFile,
        file: FileGraph,
        outputs: Mapping[str, str],
        settings: Settings,
    ) -> None:
        graph = model.graph
        fed = {key.removesuffix(":0"): graph.tensor(name) for key, name in model.inputs.items()}
        model.state.clear()  # To a file, state is an input and an output like any other.
        self.guide = Runner(
            model,
            "the lowered graph",
            [tensor.name for tensor in fed.values()],
            outputs.values(),
            allow_side_effects=settings.allow_side_effects,
        )
        self.runners = [self.guide]
        self.inputs = {
            label: Input(tensor, Generator(label, tensor, model)) for label, tensor in fed.items()
        }
        random_nodes = draws.random_nodes(graph)
        draws.fix_draws(random_nodes, {node.name for node in random_nodes})
        self.outputs = {label: graph.tensor(name) for label, name in outputs.items()}
        self.flows = [Dataflow(graph, self.outputs.values(), fed.values(), fed.values())]

        self._run_file = run
        self._file = file
        self._copies: dict[tuple[tuple[str, ...], ...], RunFile] = {}
        self._twins = FileTwins(file)
        self._logits: set[Tensor] = set()
        self._pair_draws(self.flow.tensors_of(random_nodes))
        layers = [layer for layer in self._last_layers() if layer not in self._logits]
        self._twins.look_among_last_layers(layers)
        self.named = list(self._twins.candidates)
        self._note_seams()

    @property
    def work(self) -> int:
        """The work of the graph's runs, and as much again for those of the file."""
        return 2 * super().work

    def look_closer(self, tensors: Collection[Tensor]) -> None:
        flow = self.flow
        computed = [tensor for tensor in tensors if tensor in flow.varying]
        self._twins.look_by_name(
            tensor for tensor in computed if tensor not in flow.fed and flow.can_be_fed(tensor)
        )
        self._note_seams()

    def tap(self, tensors: Collection[Tensor]) -> None:
        super().tap({*tensors, *self._twins.draws})

    def run(self, trial: Trial, recorder: Recorder) -> Outcome:
        expected, fed = self._run_graph(trial, recorder)
        for seam, value in trial.cut.items():
            if seam not in self._logits:  # What logits lead to is fed already.
                fed |= self._twins.feed_for(seam, value)
        glimpses = recorder.glimpses()
        seams = [seam for seam in self.seams if seam in glimpses]
        exposed = self._twins.names_for(seams)

        with blaming_the_result():
            actual = {} if trial.cut else self._run_file(trial.feeds)
        inside = self._run_copy(exposed, fed, trial) if exposed or fed else {}
        if fed:
            actual = {label: inside[label] for label in self.outputs}
        for seam in seams:
            theirs = self._twins.value_for(seam, glimpses[seam], inside, recorder)
            if theirs is not None:
                glimpses[self.twins[seam]] = recorder.glimpse(theirs)
        return Outcome(expected, actual, glimpses)

    def _note_seams(self) -> None:
        self.seams = self._twins.candidates
        self.twins = {seam: f"twin of {seam.name}" for seam in self.seams}

    def _run_graph(
        self, trial: Trial, recorder: Recorder
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Returns the graph's outputs, and what it drew by the names of the file's draws."""
        names = {draw: op.outputs[0] for draw, op in self._twins.draws.items()}
        drawn = {}
        for draw, name in names.items():  # A draw in a branch that is not taken needs a feed too.
            drawn[name] = np.zeros((), feedable_dtype(draw).numpy)

        def listen(tensor: Tensor, value: Any) -> None:
            if tensor in names:
                drawn[names[tensor]] = as_array(value).copy()
            if tensor in recorder.tensors:
                recorder.take(tensor, value)

        fetches = [tensor.name for tensor in self.outputs.values()]
        tapped = {*recorder.tensors, *names}
        values = self.guide.run(fetches, self.feeds_of_guide(trial), tapped, listen)
        return dict(zip(self.outputs, values, strict=True)), drawn

    def _run_copy(
        self, exposed: list[str], fed: Mapping[str, Array], trial: Trial
    ) -> dict[str, Array]:
        key = (tuple(exposed), tuple(fed))
        if key not in self._copies:
            self._copies.clear()  # Each holds all the weights.
            self._copies[key] = self._file.open_copy(exposed, fed)
        return self._copies[key]({**trial.feeds, **fed})

    def _last_layers(self) -> list[Tensor]:
        """Returns the graph's last layers, where something that may hide a fault comes after."""
        flow = self.flow

        def is_cut_point(tensor: Tensor) -> bool:
            return is_layer(tensor) and flow.can_be_fed(tensor)

        def moved_from(tensor: Tensor) -> list[Tensor]:
            return flow.sources(tensor) if tensor.node.op in _MOVES else []

        ends = [one for one in walks.reach(flow.outputs, moved_from) if not moved_from(one)]
        return cuts.frontier(flow, [end for end in ends if not is_cut_point(end)], is_cut_point)

    def _pair_draws(self, ours: Iterable[Tensor]) -> None:
        """Pairs the draws. A sampled class is fed to the file, so its logits become a seam."""
        unpaired = []
        for draw in ours:
            twin = self._twins.pair_draw(draw)
            logits = self.flow.plain(draw.node.inputs[0])
            if twin is None:
                unpaired.append(draw)
            elif twin.kind == "categorical" and self.flow.can_be_fed(logits):
                self._logits.add(logits)
                self._twins.look_at(logits, twin.inputs[0])
        self.drawn_apart = self.flow.downstream(unpaired)
