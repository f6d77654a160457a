"""Collects the inputs that a quantized file is calibrated and measured on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.execute.feeds import images
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.feeds.given import Sample, read_samples
from protosurgeon.execute.feeds.images import PixelRange
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.runtime.converters import RunFile
from protosurgeon.support.wording import count, listing
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.trials import Input, Plan, Trial

_GENERATED = 8
_MOST_BYTES = 2**30
_ROWS_TO_TRY = 3
_ROUNDING = 1e-3
_BYTES = PixelRange(0, 255)


class Samples(NamedTuple):
    """Holds the inputs of many runs of a file. Each has them by label, in the file's order."""

    values: list[Sample]
    are_real: bool
    pixels: Mapping[str, PixelRange]
    """Says what black and white are to each input whose values are known to lie between them."""
    notes: list[str]


def collect(model: Model, run: RunFile, settings: Settings) -> Samples:
    """Returns the user's feeds one example at a time, or generated inputs if there are none."""
    inputs = _inputs_of(model)
    generators = {label: Input(one, Generator(label, one, model)) for label, one in inputs.items()}
    plan = Plan(generators, settings)
    pixels = _pixel_ranges(inputs, settings)
    first, by_row = _first_that_runs(plan.attempts(), inputs, run)
    if not first.is_given:
        return Samples(_generated(plan, first, pixels), False, pixels, [])

    batches = (trial.feeds for trial in chain([first], plan.further_samples(first)))
    examples = (example for batch in batches for example in _examples(batch, by_row))
    values = _as_many_as_fit(examples)
    _carry_state(values, _state_among(plan.generated, model), run)
    notes = []
    if next(examples, None):
        notes.append(f"Took only the first {count(len(values), 'sample')}, which fill 1 GiB.")
    return Samples(values, True, pixels, notes)


def require_complete_feeds(model: Model, settings: Settings) -> None:
    """Refuses feeds that leave open what an input holds, since calibration must not guess."""
    inputs = _inputs_of(model)
    feeds = read_samples(
        settings.feeds, inputs, pixel_range=settings.pixels(), ignored=settings.ignored_feeds
    )
    first = next(feeds, {})
    carried = _state_among(inputs, model)
    if missing := [label for label in inputs if label not in first and label not in carried]:
        raise SurgeryError(f"--feeds has nothing to calibrate the input {listing(missing)} with.")


def _inputs_of(model: Model) -> dict[str, Tensor]:
    return {key.removesuffix(":0"): model.graph.tensor(name) for key, name in model.inputs.items()}


def _state_among(labels: Iterable[str], model: Model) -> dict[str, str]:
    """Returns the output that follows each of these inputs, where that is exposed state."""
    return {label: model.state[label] for label in labels if label in model.state}


def _carry_state(samples: list[Sample], state: Mapping[str, str], run: RunFile) -> None:
    """Gives each sample the state that the one before it leaves, and the first one zeros."""
    if not state:
        return
    carried = {label: np.zeros_like(samples[0][label]) for label in state}
    for sample in samples:
        sample.update(carried)
        outputs = run(sample)
        carried = {label: outputs[output] for label, output in state.items()}


def _pixel_ranges(inputs: Mapping[str, Tensor], settings: Settings) -> dict[str, PixelRange]:
    ranges = {label: _BYTES for label, tensor in inputs.items() if tensor.dtype == "uint8"}
    if given := settings.pixels():
        for label, tensor in inputs.items():
            if tensor.dtype == "float32" and images.axes_of(tensor):
                ranges[label] = given
    return ranges


def _first_that_runs(
    attempts: Iterable[Trial], inputs: Mapping[str, Tensor], run: RunFile
) -> tuple[Trial, list[str]]:
    """Returns the first inputs that the file takes, and which of them hold a row an example."""
    errors = []
    for trial in attempts:
        by_row = _inputs_with_rows(trial.feeds, inputs, run)
        try:
            run(next(_examples(trial.feeds, by_row)))
        except RunError as error:
            errors.append(error)
        else:
            return trial, by_row
    raise SurgeryError(f"{errors[0]} Quantizing needs inputs that it runs on, in --feeds.")


def _generated(plan: Plan, first: Trial, pixels: Mapping[str, PixelRange]) -> list[Sample]:
    """Returns random inputs. Images get noise between black and white, and then those two."""
    recipes = [first.recipe._replace(round=index) for index in range(1, _GENERATED)]
    trials = [first, *(plan.make(recipe) for recipe in recipes)]
    samples = [dict(trial.feeds) for trial in trials if trial]
    if not pixels:
        return samples
    black = dict(first.feeds)
    white = dict(first.feeds)
    for label, ends in pixels.items():
        like = first.feeds[label]
        black[label] = np.full_like(like, ends.black)
        white[label] = np.full_like(like, ends.white)
        for sample in samples:
            noise = plan.random.uniform(min(ends), max(ends), like.shape)
            sample[label] = noise.astype(like.dtype)
    return [*samples, black, white]


def _inputs_with_rows(
    batch: Mapping[str, Array], inputs: Mapping[str, Tensor], run: RunFile
) -> list[str]:
    """Returns the inputs whose first axis is a batch of examples.

    An open first axis may as well be time, so the file has to show that its rows are independent.
    """
    is_open = [label for label, tensor in inputs.items() if tensor.shape and not tensor.shape[0]]
    # A vector is a batch only beside a tensor of higher rank. Alone, it may be a sound.
    sizes = [len(batch[label]) for label in is_open if batch[label].ndim > 1]
    rows = max(sizes, default=0)
    labels = [label for label in is_open if len(batch[label]) == rows]
    if rows <= 1:
        return []
    few = {**batch, **{label: batch[label][:_ROWS_TO_TRY] for label in labels}}
    try:
        together = run(few)
        apart = [run(example) for example in _examples(few, labels)]
    except RunError:
        return []
    are_independent = all(
        _is_stack_of(value, [outputs[label] for outputs in apart])
        for label, value in together.items()
    )
    return labels if are_independent else []


def _is_stack_of(whole: Array, rows: list[Array]) -> bool:
    if any(row.shape != (1, *whole.shape[1:]) for row in rows) or len(whole) != len(rows):
        return False
    stacked = np.concatenate(rows)
    if whole.dtype.kind != "f":
        return np.array_equal(whole, stacked)
    tolerance = _ROUNDING * np.abs(whole).max(initial=0)
    return np.allclose(whole, stacked, rtol=0, atol=tolerance)


def _examples(batch: Mapping[str, Array], by_row: list[str]) -> Iterator[Sample]:
    """Yields each row of the inputs in `by_row`, with the whole of every other input."""
    rows = {len(batch[label]) for label in by_row}
    if len(rows) != 1:
        yield dict(batch)
        return
    for row in range(rows.pop()):
        yield {**batch, **{label: batch[label][row : row + 1] for label in by_row}}


def _as_many_as_fit(examples: Iterator[Sample]) -> list[Sample]:
    taken = []
    size = 0
    for example in examples:
        taken.append(example)
        size += sum(value.nbytes for value in example.values())
        if size > _MOST_BYTES:
            break
    return taken
