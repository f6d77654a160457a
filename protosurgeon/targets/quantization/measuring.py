"""Measures how far the outputs of a quantized file are from those of the float file."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from protosurgeon.execute.feeds.given import Sample
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.runtime.converters import RunFile
from protosurgeon.targets.quantization.detections import Detector, are_whole
from protosurgeon.targets.quantization.outputs import OutputRoles
from protosurgeon.targets.quantization.samples import Samples

_RUINED = 0.2
"""Is the default budget, as a share of the error that a constant output would have."""
_RUINED_ON_NOISE = 0.5
"""Is the same for generated inputs, which were not trained on and so are less stable."""
_LEAST_SPREAD = 0.05
"""Gives an output that hardly varies a budget, as a share of its magnitude or of its labels."""
_TIMED_RUNS = 5
_MASK_THRESHOLD = 0.5


@dataclass(frozen=True)
class OutputError:
    """Says how far one output, or a detector's outputs together, are from the float file's."""

    output: str
    kind: Literal["values", "labels", "detections"]
    mean: float
    """Is the mean absolute difference of values, or the share of labels or detections changed."""
    worst_sample: float
    """Is the same for the sample in which it is largest."""
    budget: float | None
    """Is the largest mean error that is accepted, if there is a limit."""
    largest: float | None = None
    """Is the largest absolute difference of any one value."""
    labels_changed: float | None = None
    """Is the share of changed decisions, where the values are probabilities."""

    @property
    def is_within_budget(self) -> bool:
        """Returns whether the mean error is accepted."""
        return self.budget is None or self.mean <= self.budget


class Yardstick:
    """Holds what the float file gives for each sample, and the budget that follows from it."""

    def __init__(
        self, run: RunFile, samples: Samples, roles: OutputRoles, max_error: float | None
    ) -> None:
        self._samples = samples.values
        self._expected = [run(sample) for sample in samples.values]
        self.tolerated_share = _RUINED if samples.are_real else _RUINED_ON_NOISE
        """Is the default budget, as a share of the spread of an output's values."""
        self._max_error = max_error
        self.unmeasured = self._varying(run, roles.random)
        """Names the outputs that differ from one run of the float file to the next."""
        labels = [label for label in self._expected[0] if label not in self.unmeasured]
        values = {label: [outputs[label] for outputs in self._expected] for label in labels}
        suppressed = {label: values[label] for label in labels if label in roles.suppressed}
        self._detector = Detector.among(suppressed)
        self._outputs = [
            _Output.of(label, values[label], may_be_labels=label in roles.chosen)
            for label in labels
            if not self._detector or label not in suppressed
        ]
        if self._detector and self._detector.scores:
            # Scores are sorted, so they stay comparable where detections change places.
            scores = _Output(self._detector.scores, spread=self._detector.best_score)
            self._outputs.append(scores)

    def errors(self, run: RunFile) -> list[OutputError]:
        """Returns the errors of a file on all samples."""
        pairs = self._pairs(run)
        errors = [output.error(pairs, self._budget(output.spread)) for output in self._outputs]
        if self._detector:
            errors.append(_detection_error(self._detector, pairs, self._budget(spread=1)))
        return errors

    def _varying(self, run: RunFile, random: Collection[str]) -> list[str]:
        """Returns the outputs in which draws show, as those of a dropout that keeps all do not."""
        if not random:
            return []
        pairs = self._pairs(run)
        return [
            label
            for label in sorted(random)
            if not all(np.array_equal(first[label], again[label]) for first, again in pairs)
        ]

    def _pairs(self, run: RunFile) -> list[tuple[Sample, Sample]]:
        actual = [run(sample) for sample in self._samples]
        return list(zip(self._expected, actual, strict=True))

    def _budget(self, spread: float) -> float | None:
        if self._max_error is None:
            return self.tolerated_share * spread
        return None if self._max_error == math.inf else self._max_error


def are_within_budget(errors: Sequence[OutputError]) -> bool:
    """Returns whether each output's error is accepted."""
    return all(error.is_within_budget for error in errors)


def seconds_of_a_run(run: RunFile, sample: Sample) -> float:
    """Returns the shortest time of a few runs, which other work has disturbed the least."""
    times = []
    for _ in range(_TIMED_RUNS):
        start = time.perf_counter()
        run(sample)
        times.append(time.perf_counter() - start)
    return min(times)


def spread_of(values: Sequence[Array]) -> float:
    """Returns the mean error that a constant in place of these numbers would have."""
    numbers = np.concatenate([value.ravel() for value in values])
    numbers = numbers[np.isfinite(numbers)]
    if not numbers.size:
        return 0
    deviation = np.abs(numbers - numbers.mean()).mean()
    return float(max(deviation, _LEAST_SPREAD * np.abs(numbers).mean()))


class _Output(NamedTuple):
    """Describes an output that is compared element by element."""

    label: str
    spread: float
    holds_labels: bool = False
    holds_probabilities: bool = False

    @classmethod
    def of(cls, label: str, values: Sequence[Array], may_be_labels: bool) -> _Output:
        holds_numbers = values[0].dtype.kind in "iufc"
        if not holds_numbers or (may_be_labels and all(are_whole(value) for value in values)):
            return cls(label, _share_of_rarer_labels(values), holds_labels=True)
        holds_probabilities = all(_are_probabilities(value) for value in values)
        return cls(label, spread_of(values), holds_probabilities=holds_probabilities)

    def error(self, pairs: Sequence[tuple[Sample, Sample]], budget: float | None) -> OutputError:
        values = [(expected[self.label], actual[self.label]) for expected, actual in pairs]
        means = []
        largest = 0.0
        for expected, actual in values:
            differences = self._differences(expected, actual)
            means.append(float(differences.mean()) if differences.size else 0)
            largest = max(largest, float(differences.max(initial=0)))
        mean = statistics.fmean(means)
        if self.holds_labels:
            return OutputError(self.label, "labels", mean, max(means), budget)
        changed = None
        if self.holds_probabilities:
            changed = statistics.fmean(_share_of_changed_decisions(*pair) for pair in values)
        return OutputError(self.label, "values", mean, max(means), budget, largest, changed)

    def _differences(self, expected: Array, actual: Array) -> Array:
        if expected.shape != actual.shape:
            return np.array(1 if self.holds_labels else self.spread)
        if self.holds_labels:
            rounded = np.rint(actual) if actual.dtype.kind == "f" else actual
            return np.asarray(expected != rounded)
        dtype = np.promote_types(expected.dtype, np.float32)
        with np.errstate(invalid="ignore"):
            differences = np.abs(actual.astype(dtype) - expected)
        agrees = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        return np.where(agrees, 0, np.nan_to_num(differences, nan=np.inf, posinf=np.inf))


def _share_of_rarer_labels(values: Sequence[Array]) -> float:
    """Returns the share of labels that would be wrong if all were the commonest one."""
    labels = np.concatenate([value.ravel() for value in values])
    _, counts = np.unique(labels, return_counts=True)
    share = 1 - counts.max() / labels.size if labels.size else 0
    return max(float(share), _LEAST_SPREAD)


def _are_probabilities(value: Array) -> bool:
    """Returns whether a value looks like a softmax, or like a sigmoid with one channel."""
    if value.dtype.kind != "f" or value.ndim == 0 or value.size == 0:
        return False
    if value.min() < 0 or value.max() > 1:
        return False
    return value.shape[-1] == 1 or np.allclose(value.sum(axis=-1), 1, atol=1e-3)


def _share_of_changed_decisions(expected: Array, actual: Array) -> float:
    if expected.shape != actual.shape:
        return 1
    if expected.shape[-1] == 1:
        return float(np.mean((expected > _MASK_THRESHOLD) != (actual > _MASK_THRESHOLD)))
    return float(np.mean(expected.argmax(axis=-1) != actual.argmax(axis=-1)))


def _detection_error(
    detector: Detector, pairs: Sequence[tuple[Sample, Sample]], budget: float | None
) -> OutputError:
    changed, totals = np.transpose([detector.changes(*pair) for pair in pairs])
    mean = changed.sum() / max(totals.sum(), 1)
    worst = np.max(changed / np.maximum(totals, 1))
    return OutputError(detector.boxes, "detections", float(mean), float(worst), budget)
