"""Lowers inverses, determinants and solutions of small matrices, by unrolled elimination."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import capture, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    column,
    concat,
    dtype_of,
    head,
    indices_below,
    size,
    take,
    where,
)

_MAX_ORDER = 16


class _Elimination(NamedTuple):
    solution: Any
    determinant: Any


def _order(matrices: Tensor) -> int:
    """Returns the number of rows of square matrices, or 0 where it is open."""
    shape = matrices.shape
    return (shape[-1] or shape[-2] or 0) if shape else 0


def _is_small(matrices: Tensor) -> bool:
    return dtype_of(matrices).is_float and 0 < _order(matrices) <= _MAX_ORDER


@rule(op.MatrixInverse(capture("matrices", _is_small)))
def invert_by_elimination(root: Node, matrices: Any) -> Any:
    """Rewrites MatrixInverse as solving a linear system for the identity matrix."""
    identity = op.ZerosLike(matrices) + np.eye(_order(matrices))
    return _eliminate(matrices, identity, root.attrs["adjoint"]).solution


@rule(op.MatrixSolve(capture("matrices", _is_small), "right_sides"))
def solve_by_elimination(root: Node, matrices: Any, right_sides: Any) -> Any:
    """Rewrites MatrixSolve as a Gauss-Jordan elimination."""
    return _eliminate(matrices, right_sides, root.attrs["adjoint"]).solution


@rule(op.MatrixDeterminant(capture("matrices", _is_small)))
def determinant_by_elimination(matrices: Any) -> Any:
    """Rewrites MatrixDeterminant as the product of the pivots."""
    return _eliminate(matrices, matrices, transpose=False).determinant


def _eliminate(matrices: Any, right_sides: Any, transpose: bool) -> _Elimination:
    """Reduces matrices to the identity, and takes the largest pivot that each column has left."""
    order = _order(matrices)
    rank = len(matrices.shape)
    batch_shape = head(op.Shape(matrices), -2)
    if transpose:
        matrices = op.Transpose(matrices, [*range(rank - 2), rank - 1, rank - 2])
    rows = concat(matrices, right_sides, axis=rank - 1)
    rows = op.Reshape(rows, op.Pack(op.Prod(batch_shape, 0), order, size(rows, -1)))

    numbers = column(indices_below(order))
    determinant: Any = 1
    for step in range(order):
        candidates = where(op.Less(numbers, step), -1, op.Abs(take(rows, [step], 2)))
        best = column(op.ArgMax(candidates, 1, output_type="int32"))
        is_best = op.Equal(numbers, best)
        pivot_row = op.Sum(where(is_best, rows, 0), 1, keep_dims=True)
        pivot = take(pivot_row, [step], 2)
        determinant = where(op.Equal(best, step), pivot, -pivot) * determinant

        swapped = where(is_best, take(rows, [step], 1), rows)
        unit_row = pivot_row / where(op.Equal(pivot, 0), 1, pivot)
        cleared = swapped - take(swapped, [step], 2) * unit_row
        rows = where(op.Equal(numbers, step), unit_row, cleared)

    solution = op.Slice(rows, [0, 0, order], [-1, -1, -1])
    return _Elimination(
        op.Reshape(solution, op.Shape(right_sides)), op.Reshape(determinant, batch_shape)
    )
