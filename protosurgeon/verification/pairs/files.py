"""Verifies a converted file against the graph that it was made from."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.errors import RunError
from protosurgeon.execute import draws
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.runner import Runner, as_array
from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.runtime.converters import RunFile
from protosurgeon.runtime.file_graphs import FileGraph, FileOp
from protosurgeon.verification import cuts
from protosurgeon.verification.comparing import closeness
from protosurgeon.verification.comparing.glimpses import Glimpse, Recorder, glimpse_of
from protosurgeon.verification.pair import Outcome, Pair, blaming_the_result
from protosurgeon.verification.proof import prove, spot_check
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.structure.dataflow import Dataflow, is_layer
from protosurgeon.verification.trials import Input, Trial
from protosurgeon.verification.verdicts import Verdict, Verification

_KINDS_OF_DRAW = {
    "StatelessRandomUniform": "uniform",
    "StatelessRandomNormal": "normal",
    "StatelessMultinomial": "categorical",
}
_STEPS_FROM_LAYER_TO_BIAS = 3
_LARGEST_DISTANCE_OF_A_TWIN = 0.05


def verify_file(
    model: Model, run: RunFile, file: FileGraph, outputs: Mapping[str, str], settings: Settings
) -> Verification:
    """Tells whether a file computes what a model does. `outputs` go by their names in the file."""
    return prove(_GraphAndFile(model.copy(), run, file, outputs, settings), settings)


def measure_file(
    model: Model, run: RunFile, file: FileGraph, outputs: Mapping[str, str], settings: Settings
) -> Verification:
    """Returns the error of each output of a file on the user's feeds, or on usual inputs."""
    return spot_check(_GraphAndFile(model.copy(), run, file, outputs, settings), settings)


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


class _Twin(NamedTuple):
    """A tensor of the file that holds the values of one of the graph."""

    name: str
    shape: tuple[int, ...]
    has_channels_first: bool

    def from_file(self, value: Array) -> Array:
        return np.moveaxis(value, 1, -1) if self.has_channels_first else value

    def to_file(self, value: Array) -> Array:
        if not self.has_channels_first:
            return value.reshape(self.shape)
        batch, channels, *sizes = self.shape
        return np.ascontiguousarray(np.moveaxis(value.reshape(batch, *sizes, channels), -1, 1))


class _GraphAndFile(Pair):
    """The graph is the guide, and none of its nodes counts as identical.

    A converter renames and fuses nodes, so seams are found by value. The last layers of the file
    are made outputs of a copy of it, and each is the twin of the graph's layer that it agrees
    with. Another copy takes values there, and the graph's random draws in place of its own.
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
        self._found: dict[Tensor, _Twin] = {}
        self._logits: dict[Tensor, str] = {}
        self._draws: dict[Tensor, str] = {}
        self._pair_draws(self.flow.tensors_of(random_nodes))
        self._layers = self._last_layers()
        self._exposed_layers = _last_layers_of(file) if self._layers else []
        self._candidates = self._exposed_layers
        self.seams = self.named = [*self._layers, *self._logits]
        self.twins = {seam: f"twin of {seam.name}" for seam in self.seams}

    @property
    def work(self) -> int:
        """The work of the graph's runs, and as much again for those of the file."""
        return 2 * super().work

    def tap(self, tensors: Collection[Tensor]) -> None:
        super().tap([*tensors, *(draw for draw in self._draws if draw not in tensors)])

    def run(self, trial: Trial, recorder: Recorder) -> Outcome:
        expected, drawn = self._run_graph(trial, recorder)
        fed = {self._draws[draw]: value for draw, value in drawn.items()}
        for seam, value in trial.cut.items():
            if seam in self._found:
                fed[self._found[seam].name] = self._found[seam].to_file(value)
            elif seam not in self._logits:  # What logits lead to is fed already.
                raise RunError(f"The file cannot be fed at '{seam}'.")
        glimpses = recorder.glimpses()
        wanted = [seam for seam in self.seams if seam in glimpses]
        exposed = self._names_to_expose(wanted)

        with blaming_the_result():
            actual = {} if trial.cut else self._run_file(trial.feeds)
        inside = self._run_copy(exposed, fed, trial) if exposed or fed else {}
        if fed:
            actual = {label: inside[label] for label in self.outputs}
        for seam in wanted:
            theirs = self._twin_value(seam, glimpses[seam], inside)
            if theirs is not None:
                glimpses[self.twins[seam]] = glimpse_of(theirs)
        if wanted:
            self._candidates = []
        return Outcome(expected, actual, glimpses)

    def _run_graph(
        self, trial: Trial, recorder: Recorder
    ) -> tuple[dict[str, Array], dict[Tensor, Array]]:
        """Returns the graph's outputs, and the numbers that it drew."""
        drawn = {draw: np.zeros((), draw.dtype and draw.dtype.numpy) for draw in self._draws}

        def listen(tensor: Tensor, value: Any) -> None:
            if tensor in drawn:
                drawn[tensor] = as_array(value).copy()
            if tensor in recorder.tensors:
                recorder.take(tensor, value)

        fetches = [tensor.name for tensor in self.outputs.values()]
        tapped = {*recorder.tensors, *drawn}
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

    def _names_to_expose(self, seams: Collection[Tensor]) -> list[str]:
        names = [self._logits[seam] for seam in seams if seam in self._logits]
        if any(seam in self._found or self._candidates for seam in seams):
            names += self._exposed_layers
        return list(dict.fromkeys(names))

    def _twin_value(self, seam: Tensor, ours: Glimpse, inside: Mapping[str, Array]) -> Array | None:
        """Returns what the file computed for a seam, in the graph's shape."""
        if seam in self._logits:
            return inside[self._logits[seam]]
        if self._candidates and (twin := _nearest(ours, self._candidates, inside)):
            self._found[seam] = twin
        if seam not in self._found:
            return None
        value = self._found[seam].from_file(inside[self._found[seam].name])
        return value.reshape(ours.shape) if value.size == np.prod(ours.shape) else value

    def _last_layers(self) -> list[Tensor]:
        """Returns the graph's last layers, where something that may hide a fault comes after."""
        flow = self.flow

        def is_cut_point(tensor: Tensor) -> bool:
            return is_layer(tensor) and flow.can_be_fed(tensor)

        def moved_from(tensor: Tensor) -> list[Tensor]:
            only_moves = tensor.node.op in kinds.IDENTITIES | kinds.RESHAPES | {"Transpose"}
            return flow.sources(tensor) if only_moves else []

        ends = [one for one in walks.reach(flow.outputs, moved_from) if not moved_from(one)]
        tails = [end for end in ends if not is_cut_point(end)]
        return [one for one in cuts.frontier(flow, tails, is_cut_point) if one not in self._logits]

    def _pair_draws(self, ours: Iterable[Tensor]) -> None:
        """Pairs each draw with the file's draw of that kind whose name is most like its own."""
        unpaired = []
        for draw in ours:
            kind = _KINDS_OF_DRAW.get(draw.node.op)
            alike = [
                op
                for op in self._file.operations
                if op.kind == kind and op.outputs[0] not in self._draws.values()
            ]
            if not alike:
                unpaired.append(draw)
                continue
            twin = max(alike, key=lambda op: _likeness(op.name, draw.node.name))
            self._draws[draw] = twin.outputs[0]
            logits = draw.node.inputs[0]
            if twin.kind == "categorical" and self.flow.can_be_fed(logits):
                self._logits[self.flow.plain(logits)] = twin.inputs[0]
        self.drawn_apart = self.flow.downstream(unpaired)


def _likeness(name: str, other: str) -> float:
    return SequenceMatcher(None, name, other).ratio()


def _last_layers_of(file: FileGraph) -> list[str]:
    """Returns the tensors of a file that its last layers give, with and without a bias."""
    producers = {name: op for op in file.operations for name in op.outputs}

    def sources(name: str) -> list[str]:
        op = producers.get(name)
        return [] if op is None or op.kind == "layer" else list(op.inputs)

    def follows_a_layer(op: FileOp) -> bool:
        above = [op]
        for _ in range(_STEPS_FROM_LAYER_TO_BIAS):
            above = [producers[name] for one in above for name in one.inputs if name in producers]
            if any(one.kind == "layer" for one in above):
                return True
        return False

    tail = [producers[name] for name in walks.reach(file.outputs, sources) if name in producers]
    return [
        op.outputs[0]
        for op in tail
        if op.kind == "layer" or (op.kind == "addition" and follows_a_layer(op))
    ]


def _nearest(ours: Glimpse, candidates: Iterable[str], values: Mapping[str, Array]) -> _Twin | None:
    """Returns the candidate whose values are nearest to ours, if one is near enough."""
    sample = closeness.widened(ours.sample)
    spread = np.abs(sample - sample.mean()).sum() if sample.size > 1 else np.abs(sample).sum()
    distances = {}
    for name in candidates:
        value = values[name]
        if value.size != np.prod(ours.shape) or closeness.is_exact(value):
            continue
        for has_channels_first in (False, True) if value.ndim > 2 else (False,):
            twin = _Twin(name, value.shape, has_channels_first)
            distances[twin] = np.abs(glimpse_of(twin.from_file(value)).sample - sample).sum()
    near = [twin for twin in distances if distances[twin] < _LARGEST_DISTANCE_OF_A_TWIN * spread]
    return min(near, key=lambda twin: distances[twin], default=None)
