"""Runs one trial after another on a pair, and keeps what they show."""

from __future__ import annotations

import time
from collections.abc import Collection, Hashable
from typing import NamedTuple

from protosurgeon.errors import RunError
from protosurgeon.execute.taps import can_tap
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.support.wording import listing
from protosurgeon.verification.comparing import closeness
from protosurgeon.verification.comparing.glimpses import Evidence, Recorder, glimpse_of
from protosurgeon.verification.coverage import Comparisons, Coverage
from protosurgeon.verification.judge import Finding, Judge, Tolerances
from protosurgeon.verification.pair import Outcome, Pair, ResultError
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.structure.windows import open_windows
from protosurgeon.verification.trials import Plan, Summary, Trial

_USUAL_TRIALS_KEPT = 2
_SECONDS_FOR_A_FIRST_TRIAL = 5
_ENDLESS_ATTEMPTS = 4
"""Generated values may keep a loop from ending. After so many tries, the model is just slow."""
_TIMES_AS_LONG = 10


class Mismatch(NamedTuple):
    """A difference, and how to see it again."""

    finding: Finding
    trials: list[Trial]
    """The last one shows it. Those before it build up the state that it needs."""
    tensor: Tensor | None
    """The output or seam that differs. It is None where the result failed to run."""


class Base(NamedTuple):
    """A trial that others are derived from."""

    trial: Trial
    shapes: dict[Hashable, tuple[int, ...]]
    """The shape that each recorded tensor had in it."""

    def is_fuller_than(self, other: Base) -> bool:
        """Tells whether it left fewer of the tensors empty that both have recorded."""
        common = self.shapes.keys() & other.shapes.keys()
        empty_here = [key for key in common if 0 in self.shapes[key]]
        empty_there = [key for key in common if 0 in other.shapes[key]]
        return len(empty_here) < len(empty_there)


class Bench:
    """Holds a pair under test."""

    def __init__(self, pair: Pair, settings: Settings) -> None:
        self.pair = pair
        self.tolerances = Tolerances(pair, settings)
        self.evidence = Evidence(self._predicates())
        self.comparisons = Comparisons()
        self.coverages = [
            Coverage(flow, pair.identical, self.evidence, self.comparisons) for flow in pair.flows
        ]
        self.trials: list[Summary] = []
        """The trials that both sides ran."""
        self.usual_trials: list[Trial] = []
        """The first few trials whose inputs have the shapes of the very first."""
        self.fullest: Base
        """The first of the whole trials that left the fewest tensors empty."""
        self.errors: dict[str, float] = {}
        """The largest error of each output on usual inputs."""
        self.mismatches: dict[str, Mismatch] = {}
        self.differing_seams: dict[Tensor, Mismatch] = {}
        self.tapped: set[Tensor] = set()
        self._listened_to: Collection[Tensor] = ()
        self._constants: set[Tensor] = set()
        self._seconds_allowed: float | None = None
        self._seen_in_full: set[Tensor] = set()
        self._since_start: list[Trial] = []
        self._windows = open_windows(pair.flow)
        self._roomy_sizes: list[list[int]] = []

    @property
    def is_decided(self) -> bool:
        """Whether every output is known to differ."""
        return len(self.mismatches) == len(self.pair.outputs)

    def tap(self, tensors: Collection[Tensor]) -> None:
        """Sets the tensors that trials record."""
        tapped = {tensor for tensor in tensors if can_tap(tensor)}
        self.pair.tap(tapped)
        self._since_start = []
        self.tapped = self._listened_to = tapped
        outputs = {end for label in self.pair.outputs for end in self.pair.ends_of(label)}
        for coverage in self.coverages:
            coverage.watched = tapped | outputs
        flow = self.pair.flow
        constants = [one for one in tapped if one in flow.edges and flow.is_constant(one)]
        self._constants = self.pair.with_twins(constants)

    def listen_to(self, tensors: Collection[Tensor]) -> None:
        """Records only some of the tapped tensors from now on."""
        self._listened_to = {tensor for tensor in self._listened_to if tensor in tensors}

    def begin(self, plan: Plan) -> Trial:
        """Runs the first trial that the reference accepts, and returns it."""
        refusals: list[tuple[Trial, RunError]] = []
        meter = self.pair.guide.meter
        may_never_end = self.pair.flow.has_a_loop_that_values_end()
        for runner in self.pair.runners:
            runner.meter.follows_values = may_never_end
        deadline = time.monotonic() + _ENDLESS_ATTEMPTS * _SECONDS_FOR_A_FIRST_TRIAL
        for trial in plan.attempts():
            start = time.monotonic()
            is_limited = may_never_end and start < deadline and not trial.is_given
            meter.seconds_allowed = _SECONDS_FOR_A_FIRST_TRIAL if is_limited else None
            try:
                self._run(trial, self._listened_to)
            except RunError as error:
                refusals.append((trial, error))
                self._recover()
            else:
                if may_never_end:
                    self._seconds_allowed = 1 + _TIMES_AS_LONG * (time.monotonic() - start)
                return trial
        trial, refusal = refusals[0]
        fed = [f"{label}{shapes.show(trial.feeds[label].shape)}" for label in plan.generated]
        hint = f" It was fed generated {listing(fed)}; give --feeds or --input-shape if those "
        hint += "do not suit."
        raise RunError(f"{refusal}{hint if fed else ''}") from refusal

    def attempt(self, trial: Trial, listens: bool = True) -> bool:
        """Runs a trial, and tells whether the reference accepted it."""
        if trial.cut:
            self._recover()
        self.pair.guide.meter.seconds_allowed = None if trial.is_given else self._seconds_allowed
        try:
            self._run(trial, self._listened_to if listens else ())
        except RunError:
            if trial.is_given:
                raise
            self._recover()
            return False
        if trial.cut or trial.recipe.settings:  # A flag may have let the reference train.
            self._recover()
        return True

    def replay(self, trials: list[Trial], recorder: Recorder) -> Outcome:
        """Runs trials again without taking note of them, and returns the outcome of the last."""
        self._recover()
        for trial in trials[:-1]:
            self.pair.run(trial, Recorder())
        return self.pair.run(trials[-1], recorder)

    def recorder(self, trial: Trial, tensors: Collection[Tensor] | None = None) -> Recorder:
        """Returns one for the tensors that a trial computes. Above a cut, nothing need run."""
        tensors = self._listened_to if tensors is None else tensors
        if trial.cut:
            fed = self.pair.with_twins(trial.cut)
            behind: set[Tensor] = set()
            for coverage in self.coverages:
                behind.update(coverage.behind([one for one in fed if one in coverage.flow.edges]))
            behind |= self.pair.with_twins(behind)
            predicates = {tensor for tensor in fed if tensor.dtype and not tensor.dtype.is_float}
            if not predicates:
                tensors = {tensor for tensor in tensors if tensor in behind and tensor not in fed}
        return Recorder(tensors, self._constants)

    def _recover(self) -> None:
        """Puts both sides in step again, if a run can have changed them."""
        if self.pair.has_state:
            self.pair.restart()
            self._since_start = []

    def _run(self, trial: Trial, listened_to: Collection[Tensor]) -> None:
        self._require_room_for_windows(trial)
        recorder = self.recorder(trial, listened_to)
        history = [*self._since_start, trial]
        try:
            outcome = self.pair.run(trial, recorder)
        except ResultError as error:
            if trial.cut or self._is_degenerate(trial):
                raise
            failure = Mismatch(Finding("different", str(error)), history, None)
            for label in self.pair.outputs:
                self.mismatches.setdefault(label, failure)
            return
        if self.pair.has_state:
            self._since_start = history
        if not self.trials:
            self.tolerances.learn_scales(outcome)
        judge = Judge(self.pair, self.tolerances, trial, outcome, recorder)
        if not trial.is_plausible and judge.finds_a_difference(self.differing_seams):
            raise RunError("The sides differ on values that no input may give.")
        self._note(trial)
        self._note_shapes(trial, outcome)
        unclear = self._judge_outputs(judge, outcome, history)
        agreeing = [] if self.is_decided else self._judge_seams(judge, outcome, history)
        self.evidence.add(outcome.glimpses, self._hidden_by(unclear, agreeing))

    def _hidden_by(self, unclear: list[str], agreeing: list[Tensor]) -> set[Tensor]:
        """Returns the tensors in which a fault would have passed for noise, in one trial.

        They lie above an output that could not be judged, and behind the last seams that agreed.
        """
        if not unclear:
            return set()
        ends = {end for label in unclear for end in self.pair.ends_of(label)}
        cleared = self.pair.with_twins(agreeing)
        hidden: set[Tensor] = set()
        for flow in self.pair.flows:
            hidden.update(flow.varying_above([end for end in ends if end in flow.edges], cleared))
        return hidden

    def _require_room_for_windows(self, trial: Trial) -> None:
        """Refuses generated inputs that are too small for a convolution or a pool."""
        if trial.is_given or trial.cut or not self._windows:
            return
        sizes = [size for value in trial.feeds.values() for size in value.shape[1:]]
        for roomy in self._roomy_sizes:
            if all(size >= least for size, least in zip(sizes, roomy, strict=False)):
                return
        fetches = [window.input.name for window in self._windows]
        values = self.pair.guide.run(fetches, self.pair.feeds_of_guide(trial))
        self._recover()
        for window, value in zip(self._windows, values, strict=True):
            if not window.fits_into(value.shape):
                raise RunError(f"The input of '{window.node.name}' is smaller than its window.")
        self._roomy_sizes.append(sizes)

    def _is_degenerate(self, trial: Trial) -> bool:
        """Tells whether the reference computes nothing from generated inputs, though it runs."""
        if trial.is_given or not self.trials:
            return False
        outputs = self.pair.run_guide(trial, Recorder())
        flow = self.pair.flow
        for label, value in outputs.items():
            output = self.pair.outputs[label]
            usual_shape = self.evidence.shapes.get(flow.plain(output), (0,))
            if not shapes.compatible(value.shape, output.shape):
                return True  # A kernel has returned garbage for an input that is too small.
            if closeness.has_nan(value) or (value.size == 0 and 0 not in usual_shape):
                return True
        return False

    def _note(self, trial: Trial) -> None:
        self.trials.append(trial.without_values())
        is_like_the_first = self.trials[-1].shapes == self.trials[0].shapes
        if is_like_the_first and trial.is_usual and len(self.usual_trials) < _USUAL_TRIALS_KEPT:
            self.usual_trials.append(trial)

    def _note_shapes(self, trial: Trial, outcome: Outcome) -> None:
        base = Base(trial, {key: glimpse.shape for key, glimpse in outcome.glimpses.items()})
        if len(self.trials) == 1:
            self.fullest = base
        elif trial is self.fullest.trial:
            self.fullest.shapes.update(base.shapes)
        elif not trial.cut and not trial.recipe.settings and base.is_fuller_than(self.fullest):
            self.fullest = base

    def _judge_outputs(self, judge: Judge, outcome: Outcome, history: list[Trial]) -> list[str]:
        """Compares the outputs, and returns those of which the trial has shown nothing."""
        trial = history[-1]
        unclear = []
        for label, output in self.pair.outputs.items():
            finding = judge.output(label) if label not in self.mismatches else Finding("unclear")
            if finding.status == "different":
                self.mismatches[label] = Mismatch(finding, history, output)
            if finding.error is not None and (trial.is_usual or label not in self.errors):
                self.errors[label] = max(finding.error, self.errors.get(label, 0.0))
            if finding.status == "unclear":
                unclear.append(label)
            if finding.status != "same":
                continue
            both = self.pair.ends_of(label)
            self.comparisons.agreed |= both
            if both.isdisjoint(trial.cut):
                self.evidence.add(dict.fromkeys(both, glimpse_of(outcome.expected[label])))
        return unclear

    def _judge_seams(self, judge: Judge, outcome: Outcome, history: list[Trial]) -> list[Tensor]:
        """Compares the seams that have not differed yet, and returns those that agree."""
        outputs = set(self._plain_outputs())
        agreeing = []
        for seam in self.pair.seams:
            is_open = seam not in self.differing_seams and seam not in outputs
            if not is_open or seam not in outcome.glimpses:
                continue
            finding = judge.seam(seam)
            if finding.status == "unclear" and outcome.glimpses[seam].checksum is not None:
                finding = self._judge_in_full(seam, history[-1])
            if finding.status == "same":
                agreeing.append(seam)
                self.comparisons.agreed |= self.pair.with_twins([seam])
            elif finding.status == "different":
                self.comparisons.refuted.add(seam)
                self.comparisons.agreed -= self.pair.with_twins([seam])
                self.differing_seams[seam] = Mismatch(finding, history, seam)
        return agreeing

    def _judge_in_full(self, constant: Tensor, trial: Trial) -> Finding:
        """Compares all of a large constant, in which only the checksum has shown a difference."""
        if self.pair.has_state or constant in self._seen_in_full:
            return Finding("unclear")
        self._seen_in_full.add(constant)
        recorder = Recorder(self.pair.with_twins([constant]), keeps_all=True)
        outcome = self.pair.run(trial, recorder)
        return Judge(self.pair, self.tolerances, trial, outcome, recorder).seam(constant)

    def _plain_outputs(self) -> list[Tensor]:
        return [self.pair.flow.plain(output) for output in self.pair.outputs.values()]

    def _predicates(self) -> set[Tensor]:
        return {
            choice.predicate
            for flow in self.pair.flows
            for edges in flow.edges.values()
            for edge in edges
            for choice in edge.choices
        }
