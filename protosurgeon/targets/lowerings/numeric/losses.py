"""Lowers losses, norms and other reductions."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    as_int,
    cast,
    column,
    concat,
    count_true,
    dtype_of,
    flatten,
    indices_below,
    is_between,
    is_real,
    size,
    take,
    where,
)


@rule(op.L2Loss("x"))
def l2_loss(x: Any) -> Any:
    """Rewrites L2Loss as half the sum of squares."""
    return op.Sum(flatten(x * x * 0.5), 0)


@rule(op.EuclideanNorm("x", "axes", T=lambda dtype: dtype.is_float))
def euclidean_norm(root: Node, x: Any, axes: Any) -> Any:
    """Rewrites EuclideanNorm as the root of a sum of squares."""
    return op.Sqrt(op.Sum(x * x, axes, keep_dims=root.attrs["keep_dims"]))


@rule(op.SoftmaxCrossEntropyWithLogits("logits", "labels"))
def cross_entropy(logits: Any, labels: Any) -> Any:
    """Rewrites softmax cross-entropy and its gradient as numerically stable basic ops."""
    logits += op.ZerosLike(labels)  # Either may broadcast.
    loss = op.Sum(labels * _surprisals(logits), 1)
    return loss, op.Softmax(logits) - labels


@rule(op.SparseSoftmaxCrossEntropyWithLogits("logits", "labels"))
def sparse_cross_entropy(logits: Any, labels: Any) -> Any:
    """Rewrites sparse softmax cross-entropy and its gradient as basic ops."""
    is_label = _is_class(labels, logits)
    loss = op.Sum(where(is_label, _surprisals(logits), 0), 1)
    return loss, op.Softmax(logits) - cast(is_label, dtype_of(logits))


def _surprisals(logits: Any) -> Any:
    """Returns minus the log-probabilities, which stay finite where a probability underflows."""
    shifted = logits - op.Max(logits, 1, keep_dims=True)
    return op.Log(op.Sum(op.Exp(shifted), 1, keep_dims=True)) - shifted


def _is_class(labels: Any, scores: Any) -> Any:
    return op.Equal(column(as_int(labels)), indices_below(size(scores, 1)))


@rule(op.InTopK("scores", "targets") | op.InTopKV2("scores", "targets", "k"))
def in_top_k(root: Node, scores: Any, targets: Any, k: Any) -> Any:
    """Rewrites InTopK as a count of the higher scores. A row with NaN or infinity gives False."""
    own = op.Sum(where(_is_class(targets, scores), scores, 0), 1, keep_dims=True)
    better = count_true(op.Greater(scores, own), 1)
    is_in_top = op.Less(better, root.attrs["k"] if k is None else as_int(k))
    is_known = is_between(as_int(targets), 0, size(scores, 1) - 1)
    return op.LogicalAnd(op.LogicalAnd(is_in_top, is_known), op.All(op.IsFinite(scores), 1))


@rule(op.Cumprod("x", const("along"), T=is_real))
def cumulative_product(root: Node, x: Any, along: Array) -> Any:
    """Rewrites Cumprod as a parallel scan, or as a masked product if the length is dynamic."""
    if not x.shape:
        return None
    axis = int(along) % len(x.shape)
    length = size(x, axis)
    positions = indices_below(length)
    direction = -1 if root.attrs["reverse"] else 1
    nearest = 1 if root.attrs["exclusive"] else 0
    ones = op.OnesLike(op.Sum(x, axis, keep_dims=True))

    def earlier(values: Any, distance: Any) -> Any:
        """Returns the values that lie some way back, and 1 beyond the start."""
        sources = distance * -direction + positions
        sources = where(is_between(sources, 0, length - 1), sources, length)
        return take(concat(values, ones, axis=axis), sources, axis)

    fixed_length = x.shape[axis]
    if fixed_length is None:
        return op.Prod(earlier(x, column(positions) + nearest), axis)
    result = earlier(x, nearest)
    for doubling in range((fixed_length - 1).bit_length()):
        result *= earlier(result, 2**doubling)
    return result
