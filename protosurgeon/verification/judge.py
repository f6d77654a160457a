"""Decides whether what two sides gave in a trial is the same, a fault, or beyond telling."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from protosurgeon.errors import RunError
from protosurgeon.execute.feeds.ranges import USUAL
from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.verification.comparing import closeness, ties
from protosurgeon.verification.comparing.closeness import Tolerance
from protosurgeon.verification.comparing.glimpses import Glimpse, Recorder, glimpse_of
from protosurgeon.verification.pair import Outcome, Pair
from protosurgeon.verification.settings import DEFAULT_TOLERANCE, Settings
from protosurgeon.verification.structure.dataflow import Dataflow
from protosurgeon.verification.trials import Trial

_SLACK_AT_SEAMS = 10
"""A seam counts as different only where it clearly is, since the outputs have the last word."""
_SCALE_OF_LARGE_INPUTS = 100
_USUAL_VALUES_KEPT = 256
_NEARBY_TRIALS = 3
_DISTANCE_OF_NEARBY_VALUES = 1e-3
_INTERPOLATIONS = ("ResizeBilinear", "ResizeBicubic")
_SIDE_OF_AN_OPEN_IMAGE = 1024
_TWO_ROUNDINGS = 2**-22
_SCALINGS = ("Mul", "Div", "RealDiv")


class Finding(NamedTuple):
    """What one trial says about one tensor. `unclear` is evidence neither for nor against."""

    status: Literal["same", "different", "unclear"]
    description: str | None = None
    error: float | None = None
    is_in_values: bool = True
    """Whether the difference lies in the values, and not in the shapes."""


class Tolerances:
    """Gives each tensor a tolerance that suits its scale, and the narrowest float on its way."""

    def __init__(self, pair: Pair, settings: Settings) -> None:
        self._pair = pair
        self._plain = Tolerance(settings.atol, settings.rtol)
        self._usual: dict[Hashable, Array] = {}
        self._steps: dict[Hashable, float] = {}
        for flow in pair.flows:
            dtypes = {tensor: tensor.dtype for tensor in flow.edges}
            for dtype, step in closeness.ROUNDING_STEPS.items():
                narrow = [tensor for tensor, own in dtypes.items() if own == dtype]
                for tensor in flow.downstream(narrow):
                    self._steps.setdefault(tensor, step)
        self._blurs = {} if pair.knows_structure else _blurs(pair.flow)

    def of(self, tensor: Tensor) -> Tolerance:
        tensor = self._pair.flow.plain(tensor)
        step = max(self._steps.get(tensor, 0), self._steps.get(self._pair.twins.get(tensor), 0))
        blur = self._blurs.get(tensor, 0)
        return self._plain._replace(step=step, usual=self._usual.get(tensor), blur=blur)

    def widest(self) -> Tolerance:
        return self._plain._replace(step=max(self._steps.values(), default=0))

    def learn_scales(self, outcome: Outcome) -> None:
        """Notes the values of the first trial."""
        samples = {key: glimpse.sample for key, glimpse in outcome.glimpses.items()}
        for label, tensor in self._pair.outputs.items():
            samples[self._pair.flow.plain(tensor)] = outcome.expected[label]
        for key, sample in samples.items():
            if not closeness.is_exact(sample):
                self._usual[key] = glimpse_of(sample, _USUAL_VALUES_KEPT).sample


def _blurs(flow: Dataflow) -> dict[Tensor, float]:
    """Returns how far a runtime may sample beside TensorFlow, for each tensor behind a resize.

    Each rounds a position in its own way, and a position is as large as the image.
    """
    resized_by_side: dict[int, list[Tensor]] = {}
    for tensor in flow.edges:
        if tensor.node.op in _INTERPOLATIONS:
            sizes = tensor.node.inputs[0].shape or (None, None, None)
            side = max(size or _SIDE_OF_AN_OPEN_IMAGE for size in sizes[1:3])
            resized_by_side.setdefault(side, []).append(tensor)
    blurs: dict[Tensor, float] = {}
    for side in sorted(resized_by_side):
        blurs |= dict.fromkeys(flow.downstream(resized_by_side[side]), side * _TWO_ROUNDINGS)
    return blurs


class _Shaken(NamedTuple):
    outputs: dict[str, Array]
    glimpses: dict[Hashable, Glimpse]


class Judge:
    """Judges the outcome of one trial.

    Some models turn a last bit into a large difference: a saturated softmax, a rounding step, a
    long recurrence. So before it calls a difference a fault, the judge *shakes* the guide. It runs
    it twice more, with weights and inputs moved both ways by a little more than rounding. What
    moves as far by shaking is no fault.
    """

    def __init__(
        self, pair: Pair, tolerances: Tolerances, trial: Trial, outcome: Outcome, heard: Recorder
    ) -> None:
        self._pair = pair
        self._flow = pair.flow
        self._tolerances = tolerances
        self._trial = trial
        self._outcome = outcome
        self._recorder = heard

    def output(self, label: str) -> Finding:
        finding = self._output_in_this_trial(label)
        if finding.status != "different" or self._pair.has_state:
            return finding
        if self._pair.outputs[label] not in ties.behind_suppressions(self._flow):
            return finding
        # Among many boxes, rounding alone decides some. A fault shows on nearby inputs too.
        nearby = [judge._output_in_this_trial(label).status for judge in self._nearby]
        is_accident = "same" in nearby or nearby.count("unclear") > nearby.count("different")
        return Finding("unclear") if is_accident else finding

    def _output_in_this_trial(self, label: str) -> Finding:
        tensor = self._pair.outputs[label]
        expected = self._outcome.expected[label]
        actual = self._outcome.actual[label]
        if (expected.dtype, expected.ndim) != (actual.dtype, actual.ndim):
            return Finding("different", closeness.other_type(expected, actual))
        tolerance = self._tolerances.of(tensor)
        if self._trial.recipe.values is not USUAL and tolerance.absolute > DEFAULT_TOLERANCE:
            # The user accepts an approximation, whose error grows with unusual inputs.
            tolerance = tolerance._replace(absolute=tolerance.absolute * _SCALE_OF_LARGE_INPUTS)
        description, error = closeness.compare(expected, actual, tolerance)
        if description is None:
            return Finding("same", None, error)
        if self._is_spoiled(tensor, expected, actual, tolerance):
            return Finding("unclear")

        if ranking := ties.ranking_behind(tensor, self._flow):
            if self._picks_equal_scores(ranking, expected, actual):
                return Finding("same")
        elif label in self._reordered:
            actual = self._reordered[label]
            remaining, remaining_error = closeness.compare(expected, actual, tolerance)
            if remaining is None:
                return Finding("same", None, remaining_error)
            as_given = self._outcome.actual
            if ties.differs_behind_a_tie(label, self._ranked, as_given, self._tolerance_of):
                return Finding("unclear")
        shaken = [run.outputs[label] for run in self._shaken]
        return _weigh(Finding("different", description, error), expected, actual, shaken, tolerance)

    def seam(self, tensor: Tensor) -> Finding:
        ours = self._outcome.glimpses.get(tensor)
        theirs = self._outcome.glimpses.get(self._pair.twins[tensor])
        if ours is None or theirs is None:
            return Finding("unclear")
        if ours.shape != theirs.shape or ours.sample.shape != theirs.sample.shape:
            if self._is_spoiled(tensor, ours.sample, theirs.sample, self._tolerances.of(tensor)):
                return Finding("unclear")
            return Finding("different", is_in_values=False)
        tolerance = self._tolerances.of(tensor)
        if self._flow.is_constant(tensor):
            tolerance = tolerance._replace(absolute=0)  # A small epsilon may matter much.
        else:
            tolerance = tolerance.times(_SLACK_AT_SEAMS)
        description, error = closeness.compare(ours.sample, theirs.sample, tolerance)
        if description is None:
            is_whole = None in (ours.checksum, theirs.checksum) or ours.checksum == theirs.checksum
            return Finding("same" if is_whole else "unclear")
        found = Finding("different", description, error)
        if tensor not in self._flow.varying:
            return found
        if self._is_spoiled(tensor, ours.sample, theirs.sample, tolerance):
            return Finding("unclear")
        shaken = [run.glimpses[tensor].sample for run in self._shaken if tensor in run.glimpses]
        return _weigh(found, ours.sample, theirs.sample, shaken, tolerance)

    def finds_a_difference(self, known: Collection[Tensor]) -> bool:
        """Tells whether an output differs, or a seam other than those that are known to."""
        seams = [seam for seam in self._pair.seams if seam in self._outcome.glimpses]
        findings = [self.output(label) for label in self._pair.outputs]
        findings += [self.seam(seam) for seam in seams if seam not in known]
        return any(finding.status == "different" for finding in findings)

    def differs_at(self, tensor: Tensor) -> bool:
        """Tells whether a tensor differs from its twin by more than an output may."""
        ours = self._outcome.glimpses.get(tensor)
        theirs = self._outcome.glimpses.get(self._pair.twins[tensor])
        if ours is None or theirs is None:
            return False
        if ours.shape != theirs.shape:
            return True
        tolerance = self._tolerances.of(tensor)
        if self._flow.is_constant(tensor):
            tolerance = tolerance._replace(absolute=0)
        return closeness.compare(ours.sample, theirs.sample, tolerance).description is not None

    def _is_spoiled(
        self, tensor: Tensor, expected: Array, actual: Array, tolerance: Tolerance
    ) -> bool:
        """Tells whether generated values lie outside what the reference can compute with."""
        if tensor in self._pair.drawn_apart:
            return True
        if self._trial.is_given:
            return False
        if closeness.has_nan(expected) or tensor in self._behind_nan:
            return True
        if self._trial.is_usual:
            return False
        if self._trial.recipe.values.is_exact and tensor in self._left_to_chance:
            return True
        has_overflowed = bool(tolerance.step) and not closeness.finite(actual).all()
        return has_overflowed or not closeness.finite(expected).all()

    @cached_property
    def _left_to_chance(self) -> dict[Tensor, None]:
        return ties.left_to_chance(self._flow)

    @cached_property
    def _behind_nan(self) -> dict[Tensor, None]:
        """The tensors that a NaN goes into, other than on a side that may not be chosen."""

        def reached(tensor: Tensor) -> list[Tensor]:
            consumers = self._flow.consumers.get(tensor, ())
            return [
                reader for reader, edge in consumers if edge.carries_values and not edge.choices
            ]

        with_nan = [
            key
            for key, glimpse in self._outcome.glimpses.items()
            if isinstance(key, Tensor) and key in self._flow.varying
            if closeness.has_nan(glimpse.sample)
        ]
        return walks.reach(with_nan, reached)

    def _picks_equal_scores(self, ranking: Tensor, expected: Array, actual: Array) -> bool:
        if self._pair.has_state:
            return False
        scored = ranking.node.inputs[0]
        (scores,) = self._pair.guide.run([scored.name], self._pair.feeds_of_guide(self._trial))
        tolerance = self._tolerances.of(scored)
        return ties.picks_equal_scores(ranking, scores, expected, actual, tolerance)

    def _tolerance_of(self, label: str) -> Tolerance:
        return self._tolerances.of(self._pair.outputs[label])

    @cached_property
    def _ranked(self) -> dict[str, Array]:
        """The expected values of the outputs whose rows are in the order of some scores."""
        labels = ties.ranked_outputs(self._pair.outputs, self._flow)
        return {label: self._outcome.expected[label] for label in labels}

    @cached_property
    def _reordered(self) -> dict[str, Array]:
        """The actual values of those outputs, with tied rows in the expected order."""
        actual = {label: self._outcome.actual[label] for label in self._ranked}
        return actual | ties.reorder_tied_rows(self._ranked, actual, self._tolerance_of)

    @cached_property
    def _nearby(self) -> list[Judge]:
        """The judges of a few trials whose values are close to those of this one."""
        random = np.random.default_rng(0)
        judges = []
        for _ in range(_NEARBY_TRIALS):
            feeds = dict(self._trial.feeds)
            for label in self._inexact_inputs():
                feeds[label] = _nearby_value(feeds[label], random)
            cut = {seam: _nearby_value(value, random) for seam, value in self._trial.cut.items()}
            trial = replace(self._trial, feeds=feeds, cut=cut)
            recorder = self._recorder.fresh()
            with suppress(RunError):
                outcome = self._pair.run(trial, recorder)
                judges.append(Judge(self._pair, self._tolerances, trial, outcome, recorder))
        return judges

    @cached_property
    def _shaken(self) -> list[_Shaken]:
        """Two runs of the guide that are shaken in opposite directions, or none."""
        jitter = self._tolerances.widest().jitter
        if not jitter or self._pair.has_state:  # Further runs would put the sides out of step.
            return []
        trial = self._trial
        runs = []
        try:
            weights = self._weights()
            for direction in (jitter, -jitter):
                random = np.random.default_rng(0)
                cut = {
                    tensor: _moved(value, direction, random) for tensor, value in weights.items()
                }
                feeds = dict(trial.feeds)
                for label in self._inexact_inputs():
                    feeds[label] = _moved(feeds[label], direction, random)
                for tensor, value in trial.cut.items():
                    is_exact = trial.recipe.values.is_exact
                    cut[tensor] = value if is_exact else _moved(value, direction, random)
                recorder = self._recorder.fresh()
                outputs = self._pair.run_guide(replace(trial, feeds=feeds, cut=cut), recorder)
                runs.append(_Shaken(outputs, recorder.glimpses()))
        except RunError:
            return []
        return runs

    def _inexact_inputs(self) -> Iterable[str]:
        if self._trial.recipe.values.is_exact:
            return []
        inputs = self._pair.inputs.items()
        return [
            label for label, item in inputs if item.pinned is None and not item.generator.is_setting
        ]

    def _weights(self) -> dict[Tensor, Array]:
        """Returns the floats that are computed with the inputs, and whose rounding is free."""
        flow = self._flow
        found: dict[Tensor, None] = {}
        for tensor in flow.varying:
            if tensor.node.op in kinds.COMPARISONS:
                continue
            for source in flow.sources(tensor):
                weight = walks.origin(source)
                is_float = weight.dtype is not None and weight.dtype.base.is_float
                if not is_float or weight in flow.varying or weight in flow.fed:
                    continue
                is_a_weight = weight.shape != () or tensor.node.op in _SCALINGS
                if is_a_weight and weight in flow.edges and flow.can_be_fed(weight):
                    found[weight] = None
        if not found:
            return {}
        feeds = self._pair.feeds_of_guide(self._trial)
        values = self._pair.guide.run([weight.name for weight in found], feeds)
        return dict(zip(found, values, strict=True))


def _moved(value: Array, jitter: float, random: np.random.Generator) -> Array:
    """Returns floats that are each moved up or down by a share of themselves."""
    if closeness.is_exact(value):
        return value
    signs = random.integers(0, 2, value.shape, np.int8) * 2 - 1
    return np.asarray(value * (1 + signs * np.float32(jitter)), value.dtype)


def _nearby_value(value: Array, random: np.random.Generator) -> Array:
    """Returns floats that are moved by far more than rounding, or pixels moved by a level."""
    if value.dtype == np.uint8:
        return np.asarray(value ^ random.integers(0, 2, value.shape, np.uint8))
    return _moved(value, _DISTANCE_OF_NEARBY_VALUES, random)


def _weigh(
    found: Finding, expected: Array, actual: Array, shaken: list[Array], tolerance: Tolerance
) -> Finding:
    """Holds a difference against the noise of two shaken runs."""
    if len(shaken) < 2 or not closeness.is_within_noise(expected, actual, shaken, tolerance):
        return found
    if closeness.is_slight(shaken, tolerance):
        return Finding("same", None, found.error)
    return Finding("unclear")
