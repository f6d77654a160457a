"""Lowers every form of non-maximum suppression to NonMaxSuppressionV3, or to a loop."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.counted_loops import Variable, repeat
from protosurgeon.targets.lowerings.expressions import (
    append_row,
    as_float,
    cast,
    clamp,
    column,
    concat,
    count_true,
    dtype_of,
    head,
    indices_below,
    size,
    take,
    unstack,
    where,
)

RANKED_ATTR = "_has_distinct_scores"
"""Marks the nodes that `suppress_by_rank` has made."""

_FLOAT32 = np.finfo(np.float32)
_NO_BOX = -1
_INPUTS = ("boxes", "scores", "limit", "max_overlap", "min_score")


@rule(
    op.NonMaxSuppression("boxes", "scores", "limit")
    | op.NonMaxSuppressionV2("boxes", "scores", "limit", "max_overlap")
)
def suppress_at_any_score(root: Node, boxes: Any, scores: Any, limit: Any, max_overlap: Any) -> Any:
    """Replaces NonMaxSuppression and its V2 by V3, with the lowest possible score threshold."""
    if max_overlap is None:
        max_overlap = root.attrs["iou_threshold"]
    return _suppress(boxes, scores, limit, max_overlap, _FLOAT32.min)


@rule(op.NonMaxSuppressionV4(*_INPUTS) | op.NonMaxSuppressionV5(*_INPUTS, 0))
def suppress_and_count(root: Node) -> Any:
    """Replaces NonMaxSuppressionV4, and V5 without soft suppression, by NonMaxSuppressionV3."""
    boxes, scores, limit, max_overlap, min_score = root.inputs[: len(_INPUTS)]
    selected = _suppress(boxes, scores, limit, max_overlap, min_score)
    results = [selected]
    if root.op == "NonMaxSuppressionV5":
        results.append(take(scores, selected))
    return *_padded_if_asked(root, results), op.Size(selected)


def _suppress(boxes: Any, scores: Any, limit: Any, max_overlap: Any, min_score: Any) -> Any:
    return op.NonMaxSuppressionV3(
        as_float(boxes), as_float(scores), limit, as_float(max_overlap), as_float(min_score)
    )


def _padded_if_asked(root: Node, vectors: list[Any]) -> list[Any]:
    if not root.attrs["pad_to_max_output_size"]:
        return vectors
    return [_pad_to(vector, root.input(2), 0) for vector in vectors]


def _pad_to(vector: Any, length: Any, value: int) -> Any:
    """Pads by a gather, so that the result has a fixed shape wherever its length is fixed."""
    return take(concat(vector, [value]), op.Minimum(indices_below(length), op.Size(vector)))


def _ranked(boxes: Any, scores: Any, min_score: Any) -> tuple[Any, Any, Any]:
    """Returns the boxes from the best down, their former indices, and distinct scores for them.

    The new score of a box at or below the threshold is 0. One more such box is added, so that no
    tensor is empty.
    """
    boxes = append_row(as_float(boxes), 0.0)
    scores = concat(as_float(scores), [-math.inf])
    count = op.Size(scores)
    is_candidate = op.Greater(scores, as_float(min_score))
    order = op.TopKV2(where(is_candidate, scores, -math.inf), count)[1]
    ranks = where(take(is_candidate, order), as_float(count - indices_below(count)), 0)
    return take(boxes, order), order, ranks


@rule(op.NonMaxSuppressionV3(*_INPUTS))
def suppress_without_threshold(
    boxes: Any, scores: Any, limit: Any, max_overlap: Any, min_score: Any
) -> Any:
    """Replaces NonMaxSuppressionV3 by V2, and drops the low scores from its result."""
    boxes, order, ranks = _ranked(boxes, scores, min_score)
    selected = op.NonMaxSuppressionV2(boxes, ranks, limit, as_float(max_overlap))
    return head(take(order, selected), count_true(op.Greater(take(ranks, selected), 0), 0))


@rule(op.NonMaxSuppressionV3(*_INPUTS))
def suppress_by_rank(boxes: Any, scores: Any, limit: Any, max_overlap: Any, min_score: Any) -> Any:
    """Adapts NonMaxSuppressionV3 to LiteRT's kernel, which differs from TensorFlow's.

    It pads its result, takes equal scores in any order, suppresses at the threshold itself, and
    selects a box again and again if that does not overlap itself.
    """
    boxes, order, ranks = _ranked(boxes, scores, min_score)
    just_above = op.Minimum(as_float(max_overlap) * (1 + _FLOAT32.eps) + _FLOAT32.tiny, 1)
    padded = op.NonMaxSuppressionV4(
        _with_stand_ins(boxes, as_float(max_overlap)),
        ranks,
        limit,
        just_above,
        0.0,
        pad_to_max_output_size=True,
        _has_distinct_scores=True,
    )
    return head(take(order, padded[0]), padded[1])


def _with_stand_ins(boxes: Any, max_overlap: Any) -> Any:
    """Replaces each box that can suppress none by one that has an area, and overlaps no other."""
    y1, x1, y2, x2 = unstack(boxes, 4, axis=1)
    has_area = op.Greater(op.Abs((y2 - y1) * (x2 - x1)), 0)
    can_suppress = column(op.LogicalAnd(has_area, op.Less(max_overlap, 1)))
    beyond = op.Max(where(can_suppress, op.Abs(boxes), 0), [0, 1]) + 1
    left = as_float(indices_below(size(boxes, 0)))
    top = op.ZerosLike(left) + beyond
    return where(can_suppress, boxes, op.Pack(top, left, top * 2, left + 1, axis=1))


@rule(op.NonMaxSuppressionV5(*_INPUTS, "sigma"))
def suppress_softly(root: Node, sigma: Any) -> Any:
    """Rewrites soft non-max suppression as a loop that picks a box and lowers nearby scores."""
    if constants.value_of(sigma) == 0:
        return None
    boxes, scores, limit, max_overlap, min_score = root.inputs[: len(_INPUTS)]
    # One more box, which is never a candidate, keeps every tensor from being empty.
    corners = append_row(as_float(boxes), 0.0)
    given = concat(as_float(scores), [-math.inf])
    steps = op.Minimum(limit, size(scores, 0))
    state = [
        Variable(where(op.Greater(given, as_float(min_score)), given, -math.inf), "float32"),
        Variable(op.Fill(op.Pack(steps), _NO_BOX), "int32"),
        Variable(op.Fill(op.Pack(steps), 0.0), "float32"),
    ]
    settings = [corners, given, as_float(max_overlap), as_float(min_score), as_float(sigma)]
    invariants = [Variable(value, "float32") for value in settings]
    _, selected, new_scores = repeat(root, steps, _select_softly, state, invariants)

    count = count_true(op.NotEqual(selected, _NO_BOX), 0)
    results = [head(selected, count), cast(head(new_scores, count), dtype_of(scores))]
    return *_padded_if_asked(root, results), count


def _select_softly(step: Any, scores: Any, selected: Any, new_scores: Any, *settings: Any) -> Any:
    """Selects the best box. A box that is selected or suppressed has a score of minus infinity."""
    boxes, given, max_overlap, min_score, sigma = settings
    is_candidate = op.Greater(scores, -math.inf)
    # Decay raises a negative score, which TensorFlow notices only once the box's turn has come.
    priorities = where(is_candidate, op.Minimum(scores, given), -math.inf)
    best = op.ArgMax(priorities, 0, output_type="int32")
    is_slot = op.Equal(indices_below(op.Size(selected)), step)
    is_slot = op.LogicalAnd(is_slot, take(is_candidate, best))

    overlaps = _overlaps(boxes, best)
    is_soft = op.Greater(sigma, 0)
    decayed = scores * op.Exp(where(is_soft, -0.5 / sigma, 0) * overlaps * overlaps)
    stays = op.LogicalAnd(is_candidate, op.Greater(decayed, min_score))
    stays = op.LogicalAnd(stays, op.LogicalOr(is_soft, op.LessEqual(overlaps, max_overlap)))
    stays = op.LogicalAnd(stays, op.NotEqual(indices_below(op.Size(scores)), best))
    return [
        where(stays, decayed, -math.inf),
        where(is_slot, best, selected),
        where(is_slot, take(scores, best), new_scores),
    ]


def _overlaps(boxes: Any, index: Any) -> Any:
    """Returns the intersection over union of each box with one of them."""
    y1, x1, y2, x2 = unstack(boxes, 4, axis=1)
    areas: Any = 1
    intersections: Any = 1
    for first, second in ((y1, y2), (x1, x2)):
        low = op.Minimum(first, second)
        high = op.Maximum(first, second)
        shared = op.Minimum(high, take(high, index)) - op.Maximum(low, take(low, index))
        areas *= high - low
        intersections *= op.Maximum(shared, 0)
    unions = areas + take(areas, index) - intersections
    return where(op.Greater(intersections, 0), intersections / unions, 0)


@rule(op.CombinedNonMaxSuppression("boxes", "scores", "limit", "total", ...))
def suppress_each_class(root: Node, boxes: Any, scores: Any, limit: Any, total: Any) -> Any:
    """Rewrites CombinedNonMaxSuppression as a suppression for each image and class, and a top-k."""
    batch = size(scores, 0)
    box_count = size(scores, 1)
    class_count = size(scores, 2)
    if root.attrs["pad_per_class"]:
        total = op.Minimum(total, limit * class_count)
    slots = op.Maximum(op.Minimum(limit, box_count), 1)

    # A task is one class of one image. Its last box is all zeros, and stands for none.
    tasks = batch * class_count
    box_sets = batch * size(boxes, 2)
    boxes = op.Reshape(op.Transpose(boxes, [0, 2, 1, 3]), op.Pack(box_sets, box_count, 4))
    boxes = op.Pad(boxes, [[0, 0], [0, 1], [0, 0]])
    scores = op.Reshape(op.Transpose(scores, [0, 2, 1]), op.Pack(tasks, box_count))
    scores = concat(scores, op.Fill(op.Pack(tasks, 1), -math.inf), axis=1)
    tasks_per_set = op.FloorDiv(class_count, size(root.input(0), 2))
    selected = _suppress_in_tasks(root, boxes, scores, tasks_per_set, slots)

    places = column(indices_below(tasks) * (box_count + 1)) + selected
    places = op.Reshape(places, op.Pack(batch, class_count * slots))
    places = concat(places, op.Fill(op.Pack(batch, total), box_count), axis=1)
    best = op.TopKV2(take(op.Reshape(scores, [-1]), places), total)
    row_starts = column(indices_below(batch) * size(places, 1))
    places = take(op.Reshape(places, [-1]), row_starts + best[1])

    task = op.FloorDiv(places, box_count + 1)
    box = op.FloorMod(places, box_count + 1)
    is_valid = op.Less(box, box_count)
    box_places = op.FloorDiv(task, tasks_per_set) * (box_count + 1) + box
    corners = take(op.Reshape(boxes, [-1, 4]), box_places)
    return (
        clamp(corners, 0, 1) if root.attrs["clip_boxes"] else corners,
        where(is_valid, best[0], 0),
        as_float(where(is_valid, op.FloorMod(task, class_count), 0)),
        count_true(is_valid, 1),
    )


def _suppress_in_tasks(root: Node, boxes: Any, scores: Any, tasks_per_set: Any, slots: Any) -> Any:
    """Returns the boxes that each task selects, padded with the number of its last box."""

    def run_task(task: Any, selected: Any, *invariants: Any) -> list[Any]:
        boxes, scores, tasks_per_set, limit, max_overlap, min_score = invariants
        own_boxes = take(boxes, op.FloorDiv(task, tasks_per_set))
        own = op.NonMaxSuppressionV3(own_boxes, take(scores, task), limit, max_overlap, min_score)
        own = _pad_to(own, size(selected, 1), _NO_BOX)
        is_own_row = column(op.Equal(indices_below(size(selected, 0)), task))
        return [where(op.LogicalAnd(is_own_row, op.NotEqual(own, _NO_BOX)), own, selected)]

    tasks = size(scores, 0)
    nothing = op.Fill(op.Pack(tasks, slots), size(scores, 1) - 1)
    invariants = [
        Variable(boxes, "float32"),
        Variable(scores, "float32"),
        Variable(tasks_per_set, "int32"),
        Variable(root.input(2), "int32"),
        Variable(root.input(4), "float32"),
        Variable(root.input(5), "float32"),
    ]
    return repeat(root, tasks, run_task, [Variable(nothing, "int32")], invariants)[0]
