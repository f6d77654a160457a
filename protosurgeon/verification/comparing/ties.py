"""Recognizes from the graph where a ranking may come out otherwise because its scores tie."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.verification.comparing import closeness
from protosurgeon.verification.comparing.closeness import Tolerance
from protosurgeon.verification.structure.dataflow import Dataflow, is_identity

_SAME_ELEMENTS = kinds.RESHAPES | {"Cast"}
_STEPS = kinds.DISCONTINUOUS - {"Cast"}
_ERROR_OF_A_FAST_SIGMOID = 1e-6
"""Runtimes approximate a sigmoid to an absolute error, so tiny scores come in any order."""
_TOP_K = ("TopK", "TopKV2")
_ROW_RANKINGS = (*_TOP_K, "NonMaxSuppression", "CombinedNonMaxSuppression")


def ranking_behind(output: Tensor, flow: Dataflow) -> Tensor | None:
    """Returns the indices of an ArgMax, ArgMin or top-k, if the output holds nothing else."""
    tensor = output
    while tensor not in flow.fed and (is_identity(tensor.node) or tensor.node.op in _SAME_ELEMENTS):
        tensor = tensor.node.inputs[tensor.port]
    node = tensor.node
    is_ranking = node.op in ("ArgMax", "ArgMin") or (node.op in _TOP_K and tensor.port == 1)
    return tensor if is_ranking and flow.can_be_fed(node.inputs[0]) else None


def picks_equal_scores(
    ranking: Tensor, scores: Array, expected: Array, actual: Array, tolerance: Tolerance
) -> bool:
    """Tells whether two sets of indices pick scores that are equal but for rounding."""
    node = ranking.node
    axis = -1 if node.op in _TOP_K else constants.value_of(node.inputs[1])
    if axis is None or expected.shape != actual.shape or not scores.size:
        return False
    rows = np.moveaxis(scores, int(axis), -1).reshape(-1, scores.shape[int(axis)])
    our_picks = expected.astype(np.int64).reshape(len(rows), -1)
    their_picks = actual.astype(np.int64).reshape(len(rows), -1)
    if their_picks.min(initial=0) < 0 or their_picks.max(initial=0) >= rows.shape[1]:
        return False
    if (np.diff(np.sort(their_picks)) == 0).any():
        return False
    if closeness.is_exact(scores):
        return False  # Integers tie exactly, and the op says which of them comes first.
    ours = np.take_along_axis(rows, our_picks, axis=1)
    theirs = np.take_along_axis(rows, their_picks, axis=1)
    return bool(closeness.close(ours, theirs, tolerance).all())


def ranked_outputs(outputs: Mapping[str, Tensor], flow: Dataflow) -> list[str]:
    """Returns the outputs whose rows a top-k or a non-max suppression has put in order."""
    ranked = behind_rankings(flow)
    return [label for label, tensor in outputs.items() if tensor in ranked]


def behind_rankings(flow: Dataflow) -> dict[Tensor, None]:
    """Returns the tensors that a top-k or a non-max suppression goes into."""
    return flow.downstream(one for one in flow.edges if one.node.op.startswith(_ROW_RANKINGS))


def left_to_chance(flow: Dataflow) -> dict[Tensor, None]:
    """Returns the tensors that values aimed at ties may give either way.

    These lie behind a suppression, or behind a step that reads the result of a math library.
    """
    inexact = flow.downstream([one for one in flow.varying if one.node.op in kinds.INEXACT])
    steps = [tensor for tensor in inexact if tensor.node.op in _STEPS]
    return flow.downstream(steps) | behind_suppressions(flow)


def behind_suppressions(flow: Dataflow) -> dict[Tensor, None]:
    """Returns the tensors that a non-max suppression goes into."""
    return flow.downstream(one for one in flow.varying if "NonMaxSuppression" in one.node.op)


def reorder_tied_rows(
    expected: Mapping[str, Array],
    actual: Mapping[str, Array],
    tolerance_of: Callable[[str], Tolerance],
) -> dict[str, Array]:
    """Returns ranked outputs, with rows whose scores tie put in the order that was expected.

    The scores are the output that descends along its last axis on both sides. Where the list
    ends amid tied rows, either side may have kept others of them, so those count as expected.
    """
    label = _label_of_scores(expected, actual)
    if label is None:
        return {}
    scores = expected[label]
    columns = [
        other
        for other, value in expected.items()
        if value.shape[: scores.ndim] == scores.shape and value.shape == actual[other].shape
    ]
    reordered = {column: actual[column].copy() for column in columns}
    tolerances = {column: tolerance_of(column) for column in columns}
    for image in np.ndindex(scores.shape[:-1]):
        ours = {column: expected[column][image] for column in columns}
        theirs = {column: reordered[column][image] for column in columns}
        _reorder(label, ours, theirs, tolerances)
    return reordered


def differs_behind_a_tie(
    label: str,
    expected: Mapping[str, Array],
    actual: Mapping[str, Array],
    tolerance_of: Callable[[str], Tolerance],
) -> bool:
    """Tells whether the rows of an output differ only from a tie of the scores on.

    Which of two tied boxes comes first decides which others are suppressed, and so all later rows.
    """
    scores_label = _label_of_scores(expected, actual)
    if scores_label is None or expected[label].shape != actual[label].shape:
        return False
    scores = expected[scores_label]
    if expected[label].shape[: scores.ndim] != scores.shape:
        return False
    agrees = closeness.close(expected[label], actual[label], tolerance_of(label))
    is_wrong = ~agrees.reshape(*scores.shape, -1).all(axis=-1)
    ties_with_next = ~_is_apart_from_next(scores, tolerance_of(scores_label))
    is_padding = (scores == 0) & (actual[scores_label] == 0)
    ties_with_next &= ~is_padding[..., :-1]
    is_behind_a_tie = np.logical_or.accumulate(ties_with_next, axis=-1)
    is_behind_a_tie = np.concatenate([is_behind_a_tie, is_behind_a_tie[..., -1:]], axis=-1)
    return not (is_wrong & ~is_behind_a_tie).any()


def _label_of_scores(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> str | None:
    return next((label for label in expected if _are_scores(expected[label], actual[label])), None)


def _is_apart_from_next(scores: Array, tolerance: Tolerance) -> Array:
    if not tolerance.relative:
        return np.asarray(np.diff(scores) != 0)
    share = max(tolerance.relative, 2 * tolerance.step)
    gaps = _ERROR_OF_A_FAST_SIGMOID + share * np.abs(scores[..., 1:])
    return np.asarray(np.abs(np.diff(scores)) > gaps)


def _are_scores(expected: Array, actual: Array) -> bool:
    if expected.dtype.kind != "f" or expected.shape != actual.shape or expected.ndim == 0:
        return False
    are_whole = bool((expected == np.rint(expected)).all()) and expected.max(initial=0) > 1
    descends = bool((np.diff(expected) <= 0).all() and (np.diff(actual) <= 0).all())
    return expected.shape[-1] > 1 and descends and not are_whole


def _reorder(
    label: str,
    expected: Mapping[str, Array],
    actual: Mapping[str, Array],
    tolerances: Mapping[str, Tolerance],
) -> None:
    """Reorders the rows of one image in place. `label` names the scores."""
    scores = expected[label]
    is_apart = _is_apart_from_next(scores, tolerances[label])
    for tied in np.split(np.arange(len(scores)), np.flatnonzero(is_apart) + 1):
        ours = {column: rows[tied] for column, rows in expected.items()}
        theirs = {column: rows[tied] for column, rows in actual.items()}
        may_be_cut_off = tied[-1] == len(scores) - 1 and tied[0] > 0 and scores[-1] != 0
        for position, partner in enumerate(_partners(ours, theirs, tolerances)):
            for column, rows in actual.items():
                if partner is not None:
                    rows[tied[position]] = theirs[column][partner]
                elif may_be_cut_off and column != label:
                    rows[tied[position]] = ours[column][position]


def _partners(
    ours: Mapping[str, Array], theirs: Mapping[str, Array], tolerances: Mapping[str, Tolerance]
) -> list[int | None]:
    """Returns for each of our rows one of theirs that is equal to it, each at most once."""
    row_count = len(next(iter(ours.values())))
    is_free = np.ones(row_count, bool)
    partners: list[int | None] = []
    for position in range(row_count):
        is_equal = is_free.copy()
        for column, rows in theirs.items():
            wanted = np.broadcast_to(ours[column][position], rows.shape)
            agrees = closeness.close(wanted, rows, tolerances[column])
            is_equal &= agrees.reshape(row_count, -1).all(axis=1)
        partner = int(is_equal.argmax()) if is_equal.any() else None
        if partner is not None:
            is_free[partner] = False
        partners.append(partner)
    return partners
