"""Lowers Einsum. In this file, a string of labels has one letter for each axis of a tensor."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule

_ELLIPSIS = "..."


class _Term:
    """Pairs an expression with the labels of its axes."""

    def __init__(self, value: Any, labels: str) -> None:
        self.value = value
        self.labels = labels
        self._shape = op.Shape(value)

    def sizes(self, labels: str) -> Any:
        """Returns a vector of the sizes of some axes."""
        return op.Gather(self._shape, self._axes(labels))

    def summed_except(self, kept: str) -> _Term:
        """Returns the term summed over all axes whose labels are not among those kept."""
        summed = _without(self.labels, kept)
        if not summed:
            return self
        return _Term(op.Sum(self.value, self._axes(summed)), _among(self.labels, kept))

    def transposed(self, labels: str) -> Any:
        """Returns the value with its axes in this order."""
        if labels == self.labels:
            return self.value
        return op.Transpose(self.value, self._axes(labels))

    def flattened(self, groups: Sequence[str]) -> Any:
        """Returns the value with one axis for each group of labels. An empty group has size 1."""
        sizes = [op.Prod(self.sizes(group), [0]) if group else 1 for group in groups]
        return op.Reshape(self.transposed("".join(groups)), op.Pack(*sizes))

    def _axes(self, labels: str) -> Array:
        return np.array([self.labels.index(label) for label in labels], np.int32)


@rule(op.Einsum("a") | op.Einsum("a", "b"))
def einsum(root: Node) -> Any:
    """Rewrites Einsum as sums over the axes that only one operand has, and one matrix product."""
    parsed = _parse(root.attrs["equation"], root.inputs)
    if parsed is None:
        return None
    terms, output = parsed
    if len(terms) == 1:
        return terms[0].summed_except(output).transposed(output)
    a, b = terms
    product = _product(
        a.summed_except(output + b.labels), b.summed_except(output + a.labels), output
    )
    return product.transposed(output)


def _product(a: _Term, b: _Term, output: str) -> _Term:
    """Multiplies two terms, and sums over the axes that both have and the output lacks."""
    shared = _among(a.labels, b.labels)
    batch = _among(shared, output)
    inner = _without(shared, output)
    rows = _without(a.labels, shared)
    columns = _without(b.labels, shared)
    if batch:
        flat = op.BatchMatMul(
            a.flattened([batch, rows, inner]), b.flattened([batch, inner, columns])
        )
    else:
        flat = op.MatMul(a.flattened([rows, inner]), b.flattened([inner, columns]))
    shape = op.ConcatV2(a.sizes(batch + rows), b.sizes(columns), 0)
    return _Term(op.Reshape(flat, shape), batch + rows + columns)


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], str] | None:
    """Returns the terms and the output's labels, with any ellipsis spelled out.

    It returns None for a diagonal, for a broadcast, and for an ellipsis of unknown rank.
    """
    inputs, _, output = equation.replace(" ", "").partition("->")
    unused_letters = _without(string.ascii_letters, equation)
    terms = []
    ellipsis_labels = ""
    for tensor, labels in zip(operands, inputs.split(","), strict=True):
        if _ELLIPSIS in labels:
            if tensor.shape is None:
                return None
            hidden_rank = len(tensor.shape) - len(labels.replace(_ELLIPSIS, ""))
            hidden = unused_letters[:hidden_rank][::-1]  # Broadcasting aligns the last axes.
            labels = labels.replace(_ELLIPSIS, hidden)
            ellipsis_labels = max(ellipsis_labels, hidden, key=len)
        if len(set(labels)) < len(labels):
            return None
        terms.append(_Term(tensor, labels))
    if any(_is_broadcast(label, terms) for label in ellipsis_labels):
        return None
    return terms, output.replace(_ELLIPSIS, ellipsis_labels)


def _is_broadcast(label: str, terms: Sequence[_Term]) -> bool:
    """Returns whether an axis has size 1 in one operand, and another size in the other."""
    sizes = {term.value.shape[term.labels.index(label)] for term in terms if label in term.labels}
    return 1 in sizes and len(sizes) > 1
