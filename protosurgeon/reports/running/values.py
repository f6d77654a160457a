"""Runs a model, and reports the values of its tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from protosurgeon.errors import SurgeryError
from protosurgeon.execute.feeds import images
from protosurgeon.execute.runner import as_array
from protosurgeon.execute.taps import can_tap
from protosurgeon.formats import npz
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.analyses.order import execution_order
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.reports.running import nonfinite
from protosurgeon.reports.running.execution import Execution, Feeds, inner_nodes, open_calls
from protosurgeon.reports.running.nonfinite import Culprit, Watch
from protosurgeon.support import terminal
from protosurgeon.support.files import replacing
from protosurgeon.support.paths import as_path
from protosurgeon.support.wording import count, not_found
from protosurgeon.verification.settings import Settings

_MAX_TENSORS_PRINTED = 4
"""Of more tensors than this, only the ranges are printed."""
_MAX_ELEMENTS_PRINTED = 40


@dataclass(frozen=True)
class Range:
    """What one tensor held.

    The minimum, the maximum and the mean are of its finite numbers, or of their magnitudes where
    they are complex.
    """

    dtype: str
    shape: tuple[int, ...]
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    nans: int = 0
    infinities: int = 0


class Values(Mapping[str, Array]):
    """The arrays that `run` computed, by `node` or `node:1`. `str()` gives their ranges."""

    def __init__(
        self,
        arrays: dict[str, Array],
        inputs: dict[str, Array],
        first_nan: str | None,
        notes: list[str],
    ) -> None:
        self._arrays = arrays
        self.inputs = inputs
        """The arrays that were fed, given or generated."""
        self.first_nan = first_nan
        """The name of the node in which a NaN or an infinity first arose, or None."""
        self.notes = notes
        """Notes on what was guessed, generated or found."""

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Each array's `dtype`, `shape`, `min`, `max`, `mean`, `nans` and `infinities`."""
        return {name: _range_of(array) for name, array in self._arrays.items()}

    def __getitem__(self, name: str) -> Array:
        key = _key(str(name))
        if key not in self._arrays:
            raise not_found("value", key, self._arrays)
        return self._arrays[key]

    def __contains__(self, name: object) -> bool:
        return _key(str(name)) in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"<Values of {count(len(self), 'tensor')}>"

    def __str__(self) -> str:
        rows = [["", "", "", "min", "max", "mean", ""]]
        rows += [_row(name, found) for name, found in self.ranges.items()]
        lines = terminal.table(rows, indent="")
        if len(self) <= _MAX_TENSORS_PRINTED:
            for name, array in self._arrays.items():
                lines += [f"{name} =", *_show(array).splitlines()]
        return terminal.lines([*lines, *self.notes])


def _key(name: str) -> str:
    return name.removesuffix(":0")


def is_glob(name: str) -> bool:
    """Tells whether a name is a pattern. No node's name has these characters."""
    return any(character in name for character in "*?[")


def compute(model: Model, named: Sequence[str], globs: Sequence[str], settings: Settings) -> Values:
    """Returns some of a model's declared outputs, and the tensors before them that match globs."""
    open_calls(model)
    fetched = _declared(model, named)
    wanted = _matching(model, globs) | fetched
    ends = [model.outputs[key] for key in named] + [tensor.name for tensor in wanted.values()]
    execution = Execution(model, list(dict.fromkeys(ends)), settings)
    _require_pixel_range(settings, execution.inputs)
    recorder = _Recorder(execution, wanted, [model.outputs[key] for key in named])
    try:
        runs = list(execution.each_sample(recorder.run))
    finally:
        execution.runner.close()

    notes = [*model.notes, *execution.notes]
    if len(runs) > 1:
        notes.append(
            f"The feeds took {len(runs):,} runs, "
            "which are stacked along the first axis of each value."
        )
    culprit = next((run.culprit for run in runs if run.culprit), None)
    if culprit:
        notes.append(str(culprit))
    arrays = _joined([run.arrays for run in runs])
    inputs = _joined([run.inputs for run in runs])
    return Values(arrays, inputs, culprit.node.name if culprit else None, notes)


def _require_pixel_range(settings: Settings, inputs: Mapping[str, Tensor]) -> None:
    """Refuses images for a float input without their range, on which the values depend."""
    if not isinstance(settings.feeds, Mapping) and as_path(settings.feeds).is_dir():
        next(images.read_folder(as_path(settings.feeds), inputs, settings.pixels()))


def _declared(model: Model, keys: Sequence[str]) -> dict[str, Tensor]:
    """Returns the tensors of some outputs. A node stands for all of its own."""
    found = {}
    for key in keys:
        tensors = model.tensors_of(model.outputs[key])
        if tensors and tensors[0].dtype and tensors[0].dtype.is_opaque:
            raise SurgeryError(
                f"'{key}' is a {tensors[0].dtype}, which has no value outside TensorFlow. "
                "Name a tensor that is read from it."
            )
        for index, tensor in enumerate(tensors):
            if index == 0 or can_tap(tensor):
                found[f"{key}:{index}" if index else _key(key)] = tensor
    return found


def _matching(model: Model, globs: Sequence[str]) -> dict[str, Tensor]:
    """Returns the tensors outside loops that the outputs need, and whose names match a glob."""
    if not globs:
        return {}
    nodes = execution_order(model.graph[name] for name in model.outputs.values())
    candidates = {
        tensor.reference: tensor
        for node in nodes
        for tensor in node.outputs
        if can_tap(tensor) and not frames_of(node)
    }
    candidates |= {_key(key): model.graph.tensor(name) for key, name in _tensor_outputs(model)}
    matches: set[str] = set()
    for glob in globs:
        found = [name for name in candidates if fnmatchcase(name, _key(glob))]
        if not found:
            raise not_found("tensor like", glob, candidates, "what the outputs need")
        matches.update(found)
    return {name: tensor for name, tensor in candidates.items() if name in matches}


def _tensor_outputs(model: Model) -> list[tuple[str, str]]:
    return [(key, name) for key, name in model.outputs.items() if model.tensors_of(name)]


class _Run(NamedTuple):
    inputs: dict[str, Array]
    arrays: dict[str, Array]
    culprit: Culprit | None


class _Recorder:
    """Keeps the wanted tensors of each run, and watches all the others."""

    def __init__(
        self, execution: Execution, wanted: Mapping[str, Tensor], outputs: Sequence[str]
    ) -> None:
        self._execution = execution
        self._wanted = wanted
        model = execution.runner.model
        graph = model.graph
        # A named output is fetched too, so that TensorFlow objects where it has no value.
        self._fetches = [
            graph.tensor(name).name if model.tensors_of(name) else name for name in outputs
        ]
        ends = [*(graph[name] for name in outputs), *(tensor.node for tensor in wanted.values())]
        self._outputs = [tensor for tensor in wanted.values() if tensor.node.is_exposed]
        nodes = [one for node in execution_order(ends) for one in (*inner_nodes(node), node)]
        self._watched = nonfinite.floats_of(nodes)
        kept = [tensor for tensor in wanted.values() if can_tap(tensor)]
        self._kept = set(kept)
        self._tapped = dict.fromkeys([*self._watched, *kept])
        execution.runner.tap(self._tapped)

    def run(self, feeds: Feeds) -> _Run:
        watch = Watch(self._watched)
        seen = {}

        def listen(tensor: Tensor, value: object) -> None:
            array = as_array(value)
            watch.listen(tensor, array)
            if tensor in self._kept:
                seen[tensor.name] = array.copy()  # TensorFlow may use its memory again.

        fetched = self._execution.runner.run(self._fetches, feeds, self._tapped, listen)
        seen |= dict(zip(self._fetches, fetched, strict=True))
        arrays = {key: seen[one.name] for key, one in self._wanted.items() if one.name in seen}
        tensors = self._execution.inputs
        inputs = {key: feeds[one.name] for key, one in tensors.items() if one.name in feeds}
        return _Run(inputs, arrays, watch.culprit(self._outputs))


def _joined(runs: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Returns the arrays of the only run, or those of several along a new first axis."""
    if len(runs) == 1:
        return runs[0]
    joined = {}
    for name in dict.fromkeys(name for run in runs for name in run):
        arrays = [run[name] for run in runs if name in run]
        if len(arrays) < len(runs) or len({array.shape for array in arrays}) > 1:
            raise SurgeryError(
                f"The feeds take {len(runs):,} runs, and '{name}' does not have one shape in all "
                "of them. Give one sample at a time."
            )
        joined[name] = np.stack(arrays)
    return joined


def _range_of(array: Array) -> Range:
    dtype = DType.of(array.dtype)
    if dtype == "string":
        return Range(dtype, array.shape)
    numbers = np.abs(array) if dtype.startswith("complex") else array
    numbers = np.asarray(numbers, np.float64)
    finite = numbers[np.isfinite(numbers)]
    nans = int(np.isnan(numbers).sum())
    infinities = array.size - finite.size - nans
    if not finite.size:
        return Range(dtype, array.shape, nans=nans, infinities=infinities)
    mean = float((finite / finite.size).sum())  # A plain sum could overflow.
    return Range(
        dtype, array.shape, float(finite.min()), float(finite.max()), mean, nans, infinities
    )


def _row(name: str, found: Range) -> list[str]:
    numbers = ["" if one is None else f"{one:.4g}" for one in (found.min, found.max, found.mean)]
    remarks = []
    if found.nans:
        remarks.append(f"{found.nans:,} NaN")
    if found.infinities:
        remarks.append(f"{found.infinities:,} infinite")
    return [name, found.dtype, shapes.show(found.shape), *numbers, ", ".join(remarks)]


def _show(array: Array) -> str:
    return np.array2string(
        array, max_line_width=100, precision=4, threshold=_MAX_ELEMENTS_PRINTED, edgeitems=2
    )


def save(values: Values, path: Path) -> None:
    """Writes the arrays as an .npz. It widens bfloat16, which plain numpy could not read."""
    arrays = {
        name: array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        for name, array in values.items()
    }
    with replacing(path) as file:
        npz.write_arrays(arrays, file)
