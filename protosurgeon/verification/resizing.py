"""Proves that a model whose fixed sizes were changed still computes what its source does.

The source cannot run at the new sizes. So a new batch is compared with it row by row, and any
other size is opened and compared at the old number.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from protosurgeon.errors import VerificationError
from protosurgeon.execute.feeds.generated import Generator
from protosurgeon.execute.feeds.ranges import USUAL
from protosurgeon.execute.feeds.shapes import Sizes
from protosurgeon.execute.runner import Runner
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops.shapes import Shape
from protosurgeon.surgery.endpoints import adjust_inputs
from protosurgeon.surgery.resize.resizing import changed_axes
from protosurgeon.surgery.simplify import make_runnable
from protosurgeon.verification.comparing.closeness import Tolerance, compare, other_type
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.verdicts import Verdict, Verification

Values = dict[str, Array]

_OPEN_LENGTH = 32
"""The size of an axis that is open in the source too. It survives five halvings."""
_MORE_ROWS = 2
"""An open batch is tried with so many rows more than the source takes."""


def prove_rewritten(
    source: Model, input_shape: Mapping[str, Shape], values: Mapping[str, Any], settings: Settings
) -> str:
    """Refuses constants that were rewritten wrongly, and returns a note on what was compared."""
    old_shapes = {name: source.tensor(name, source.inputs).shape for name in input_shape}
    as_source = {}
    opened = {}
    for name, new in input_shape.items():
        axes = changed_axes(old_shapes[name], new)
        as_source[name] = _with_sizes(new, axes, old_shapes[name]) if axes else new
        opened[name] = _with_sizes(new, axes, None) if axes else new

    def adjusted(shapes: Mapping[str, Shape]) -> tuple[Model, list[str]]:
        model = source.copy()
        resized = adjust_inputs(model, shapes, values, model.likely_outputs().values())
        return model, [node.name for node in resized.batched_inputs]

    unchanged, _ = adjusted(as_source)
    general, batched = adjusted(opened)
    _compare_rows(unchanged, general.copy(), batched, settings)
    if opened != input_shape:
        result, _ = adjusted(input_shape)
        _compare_rows(result, general, [], settings)
    return _note_on(batched)


def prove_rebuilt(source: Model, rebuilt: Model, settings: Settings) -> list[str]:
    """Refuses a Keras model that differs from its source, if it still takes the source's rows."""
    batched = []
    for key, name in rebuilt.inputs.items():
        shape = rebuilt.tensor(name).shape or ()
        axes = changed_axes(source.tensor(key, source.inputs).shape, shape)
        if any(shape[axis] is not None for axis in axes if axis > 0):
            return []
        if 0 in axes:
            batched.append(rebuilt.graph[name].name)
    _compare_rows(source, rebuilt, batched, settings)
    return [_note_on(batched)]


def _note_on(batched: Collection[str]) -> str:
    if batched:
        return "The new batch gives the source's numbers, row by row."
    return "The rewritten model gives the source's numbers at the old size."


def _with_sizes(shape: Shape, axes: Collection[int], other: Shape) -> Shape:
    """Returns a shape that has another's sizes at some axes, or open ones."""
    sizes = list(shape or ())
    for axis in axes:
        sizes[axis] = other[axis] if other else None
    return tuple(sizes)


class _Side:
    """A model that is ready to run, with its inputs and outputs by key. It uses the model up."""

    def __init__(self, model: Model, title: str, settings: Settings) -> None:
        make_runnable(model)
        self.outputs = model.likely_outputs()
        self.inputs = model.needed_inputs(self.outputs.values())
        self.tensors = {key: model.graph.tensor(name) for key, name in self.inputs.items()}
        self._fetches = [model.graph.tensor(name).name for name in self.outputs.values()]
        self.runner = Runner(
            model,
            title,
            self.inputs.values(),
            self.outputs.values(),
            allow_side_effects=settings.allow_side_effects,
        )

    def run(self, feeds: Values) -> Values:
        """Returns each output."""
        by_name = {self.tensors[key].name: value for key, value in feeds.items()}
        return dict(zip(self.outputs, self.runner.run(self._fetches, by_name), strict=True))

    def close(self) -> None:
        self.runner.close()


def _compare_rows(
    source: Model, result: Model, batched: Collection[str], settings: Settings
) -> None:
    """Runs the source on several batches of its own size, and the result on them all at once."""
    with (
        closing(_Side(source, "the source", settings)) as ours,
        closing(_Side(result, "the resized model", settings)) as theirs,
    ):
        keys = [key for key, tensor in theirs.tensors.items() if tensor.node.name in batched]
        batches, rows = _draw_batches(ours, theirs, keys, settings)
        feeds = dict(batches[0])
        for key in keys:
            feeds[key] = np.concatenate([batch[key] for batch in batches])[:rows]
        actual = theirs.run(feeds)
        expected = [ours.run(batch) for batch in batches]
        again = ours.run(batches[0])

    share = rows / len(batches[0][keys[0]]) if keys else 1
    where = "row by row" if keys else "at the same size"
    tolerance = Tolerance(settings.atol, settings.rtol)
    for key, value in actual.items():
        whole = _joined([outputs[key] for outputs in expected], value, share)
        if compare(expected[0][key], again[key], tolerance).description:
            # It is random, or has a state, so only its shape can be compared.
            description = other_type(whole, value) if whole.shape != value.shape else None
            error = None
        else:
            description, error = compare(whole, value, tolerance)
        if description:
            detail = f"Compared with the source {where}, the resized output {description}."
            raise VerificationError(Verification([Verdict(key, "mismatch", error, detail)]))


def _draw_batches(
    ours: _Side, theirs: _Side, keys: list[str], settings: Settings
) -> tuple[list[Values], int]:
    """Returns feeds for the source that differ in the batched inputs, and the result's rows."""
    random = np.random.default_rng(settings.seed)
    model = ours.runner.model
    generators = {key: Generator(key, tensor, model) for key, tensor in ours.tensors.items()}
    old_rows = _fixed_batch(ours, keys) or settings.batch_size
    rows = _fixed_batch(theirs, keys) or old_rows + _MORE_ROWS
    sizes = Sizes(old_rows, (_OPEN_LENGTH,))
    first = {key: generator.draw(sizes, USUAL, random) for key, generator in generators.items()}
    batches = [first]
    while keys and len(batches) * old_rows < rows:
        batches.append(first | {key: generators[key].draw(sizes, USUAL, random) for key in keys})
    return batches, rows


def _fixed_batch(side: _Side, keys: list[str]) -> int | None:
    shapes = [side.tensors[key].shape for key in keys]
    return next((shape[0] for shape in shapes if shape and shape[0]), None)


def _joined(parts: list[Array], actual: Array, share: float) -> Array:
    """Returns what the source gave for all rows, along the axis on which the result has them."""
    first = parts[0]
    sizes = zip(first.shape, actual.shape, strict=False)
    axis = next((axis for axis, (ours, theirs) in enumerate(sizes) if ours != theirs), None)
    if axis is None:
        # An output that has no rows must be the same for each batch.
        return next((part for part in parts if not np.array_equal(part, first)), first)
    count = math.ceil(round(first.shape[axis] * share, 6))
    return np.concatenate(parts, axis).take(range(count), axis)
