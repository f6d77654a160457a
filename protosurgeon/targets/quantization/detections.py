"""Counts the detections that one file finds and another does not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.execute.feeds.given import Sample
from protosurgeon.graph.tensor_protos import Array

_CORNERS = 4
_LEAST_OVERLAP = 0.5
_CONFIDENT = 0.5
"""Is the share of the best score in all samples from which a detection counts."""
_KEPT = 0.5
"""Is the share of its score that a detection must have in the other file."""


class _Rows(NamedTuple):
    boxes: Array
    scores: Array
    classes: Array


class Detector(NamedTuple):
    """Names the outputs that describe detections. Only the boxes are sure to be there."""

    boxes: str
    scores: str | None
    classes: str | None
    best_score: float

    @classmethod
    def among(cls, outputs: Mapping[str, Sequence[Array]]) -> Detector | None:
        """Recognizes the outputs by their values in all samples, if there are boxes among them."""
        boxes = next((label for label, values in outputs.items() if _are_boxes(values)), None)
        if boxes is None:
            return None
        shape = outputs[boxes][0].shape[:-1]
        columns = {
            label: np.concatenate([value.ravel() for value in values])
            for label, values in outputs.items()
            if values[0].shape == shape
        }
        # Classes take the fewest values. Indices of anchors take many too, but are whole.
        by_variety = sorted(columns, key=lambda label: len(np.unique(columns[label])))
        fractional = [label for label in by_variety if not are_whole(columns[label])]
        scores = fractional[-1] if fractional else None
        classes = next((label for label in by_variety if label != scores), None)
        best_score = float(columns[scores].max()) if scores else 1
        return cls(boxes, scores, classes, best_score)

    def changes(self, expected: Sample, actual: Sample) -> tuple[int, int]:
        """Returns how many confident detections are on one side only, and how many there are."""
        least_score = _CONFIDENT * self.best_score
        changed = 0
        total = 0
        for ours, theirs in zip(self._images(expected), self._images(actual), strict=True):
            for one, other in ((ours, theirs), (theirs, ours)):
                is_confident = (one.scores >= least_score) & (_areas(one.boxes) > 0)
                changed += int(np.sum(is_confident & ~_is_found(one, other)))
                total += int(np.sum(is_confident))
        return changed, total

    def _images(self, outputs: Sample) -> list[_Rows]:
        boxes = outputs[self.boxes]
        shape = boxes.shape[:-1]
        scores = outputs[self.scores] if self.scores else np.ones(shape)
        classes = np.rint(outputs[self.classes]) if self.classes else np.zeros(shape)
        images = np.ndindex(shape[:-1])
        return [_Rows(boxes[image], scores[image], classes[image]) for image in images]


def are_whole(values: Array) -> bool:
    """Returns whether an array of numbers holds no fractions."""
    return values.dtype.kind != "f" or bool(np.all(values == np.rint(values)))


def _are_boxes(values: Sequence[Array]) -> bool:
    first = values[0]
    return first.dtype.kind == "f" and first.ndim > 1 and first.shape[-1] == _CORNERS


def _areas(boxes: Array) -> Array:
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return np.asarray(sides.prod(axis=-1))


def _is_found(wanted: _Rows, among: _Rows) -> Array:
    """Returns for each wanted row whether another has its class, its place and enough score."""
    ours = wanted.boxes[:, None]
    theirs = among.boxes[None]
    starts = np.maximum(ours[..., :2], theirs[..., :2])
    ends = np.minimum(ours[..., 2:], theirs[..., 2:])
    intersections = _areas(np.concatenate([starts, ends], axis=-1))
    unions = _areas(ours) + _areas(theirs) - intersections
    overlaps = intersections >= _LEAST_OVERLAP * unions
    has_class = wanted.classes[:, None] == among.classes
    has_score = among.scores >= _KEPT * wanted.scores[:, None]
    return np.asarray((overlaps & has_class & has_score).any(axis=1))
