"""Keeps a little of each tensor that a trial computes, and tells what the trials have shown."""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Container, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.execute.runner import as_array
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.verification.comparing import closeness
from protosurgeon.verification.structure.dataflow import Choice

_SAMPLE_SIZE = 2**14
_SAMPLE_SIZE_IN_A_LOOP = 2**6


class Glimpse(NamedTuple):
    """What one trial showed of one tensor."""

    shape: tuple[int, ...]
    sample: Array
    """Some evenly spaced elements. A loop's are sorted, since its iterations come unordered."""
    iterations: int = 1
    checksum: int | None = None
    """The checksum of all elements, for a constant that is larger than its sample."""
    changes_shape: bool = False
    """Whether its shape differed between the iterations of a loop."""


def glimpse_of(value: Array, size: int = _SAMPLE_SIZE) -> Glimpse:
    """Returns at most about `size` elements of an array."""
    stride = value.size // size + 1
    while math.gcd(stride, value.size or 1) > 1:  # Else it would meet some channels only.
        stride += 1
    return Glimpse(value.shape, value.reshape(-1)[::stride].copy())


class Recorder:
    """Listens to some tensors during one trial."""

    def __init__(
        self,
        tensors: Collection[Tensor] = (),
        constants: Collection[Tensor] = (),
        keeps_all: bool = False,
    ) -> None:
        self.tensors = tensors
        self._constants = constants
        self._keeps_all = keeps_all
        self._taken: dict[Hashable, list[Glimpse]] = {}

    def fresh(self) -> Recorder:
        """Returns a recorder for the same tensors that has heard nothing yet."""
        return Recorder(self.tensors, self._constants, self._keeps_all)

    def glimpse(self, value: Array) -> Glimpse:
        """Returns as much of a value as this recorder keeps."""
        return Glimpse(value.shape, value.flatten()) if self._keeps_all else glimpse_of(value)

    def take(self, key: Hashable, value: Any) -> None:
        array = as_array(value)
        earlier = self._taken.setdefault(key, [])
        glimpse = glimpse_of(array, _SAMPLE_SIZE_IN_A_LOOP) if earlier else self.glimpse(array)
        if key in self._constants and glimpse.sample.size < array.size:
            glimpse = glimpse._replace(checksum=_checksum(array))
        earlier.append(glimpse)

    def glimpses(self) -> dict[Hashable, Glimpse]:
        return {key: _joined(taken) for key, taken in self._taken.items()}


def _checksum(array: Array) -> int:
    if array.dtype == object:
        return zlib.crc32(b"\0".join(array.flat))
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _joined(iterations: list[Glimpse]) -> Glimpse:
    if len(iterations) == 1:
        return iterations[0]
    first, *later = iterations
    thinned = glimpse_of(first.sample, _SAMPLE_SIZE_IN_A_LOOP)
    samples = np.concatenate([thinned.sample, *(glimpse.sample for glimpse in later)])
    shapes = {glimpse.shape for glimpse in iterations}
    return Glimpse(max(shapes), np.sort(samples), len(iterations), changes_shape=len(shapes) > 1)


class Evidence:
    """What all trials so far have shown of the tensors that were listened to."""

    def __init__(self, predicates: Collection[Tensor]) -> None:
        self.shapes: dict[Hashable, tuple[int, ...]] = {}
        """The shape that each tensor had when it was first computed."""
        self.lively: set[Hashable] = set()
        """The tensors that have had clearly different values."""
        self.resized: set[Hashable] = set()
        """The tensors whose shape has changed between the iterations of a loop."""
        self._predicates = predicates
        self._first: dict[Hashable, Glimpse] = {}
        self._chosen: dict[Hashable, set[int]] = {}

    def add(self, glimpses: Mapping[Hashable, Glimpse], in_vain: Container[Hashable] = ()) -> None:
        """Takes note of one trial. Of the tensors that moved `in_vain`, only the shapes count."""
        for key, glimpse in glimpses.items():
            self.shapes.setdefault(key, glimpse.shape)
            if key in in_vain:
                continue
            if glimpse.changes_shape:
                self.resized.add(key)
            if key in self._predicates and glimpse.sample.dtype != object:
                values = np.unique(glimpse.sample[closeness.finite(glimpse.sample)])
                self._chosen.setdefault(key, set()).update(int(value) for value in values)
            if key not in self.lively and closeness.finite(glimpse.sample).any():
                first = self._first.setdefault(key, glimpse)
                if _is_mixed(glimpse) or _clearly_differ(first, glimpse):
                    self.lively.add(key)
                    del self._first[key]

    def was_computed(self, tensor: Tensor) -> bool:
        return tensor in self.shapes

    def was_always_empty(self, tensor: Tensor) -> bool:
        has_had_values = tensor in self.lively or tensor in self._first
        return 0 in self.shapes.get(tensor, ()) and not has_had_values

    def was_made(self, choice: Choice) -> bool:
        """Tells whether a predicate has gone this way."""
        values = self._chosen.get(choice.predicate, ())
        if choice.way < choice.ways - 1:
            return choice.way in values
        return any(not 0 <= value < choice.way for value in values)


def _is_mixed(glimpse: Glimpse) -> bool:
    """Tells whether one trial is enough: a mask had both values, or a loop's scalar has moved."""
    is_a_counter = glimpse.iterations > 1 and glimpse.shape == ()
    if glimpse.sample.dtype != bool and not is_a_counter:
        return False
    return bool((glimpse.sample != glimpse.sample[0]).any())


def _clearly_differ(first: Glimpse, later: Glimpse) -> bool:
    if first is later:
        return False
    if first.shape == later.shape and first.sample.shape == later.sample.shape:
        return closeness.clearly_differ(first.sample, later.sample)
    return closeness.clearly_differ(_extremes(first.sample), _extremes(later.sample))


def _extremes(sample: Array) -> Array:
    values = sample[closeness.finite(sample)]
    return np.array([values.min(), values.max()], sample.dtype)
