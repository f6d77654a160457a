"""Lowers the ops that read or write the diagonals of matrices, to gathers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import (
    clamp,
    column,
    concat,
    dtype_of,
    flatten,
    head,
    indices_below,
    is_between,
    scalar,
    size,
    take,
    where,
)


@dataclass(frozen=True)
class _Band:
    """Describes how some diagonals of a matrix are packed: in rows, from the uppermost down.

    A diagonal's number is the column of its elements minus their row.
    """

    lowest: int
    highest: int
    alignment: str

    @staticmethod
    def of(node: Node, k: Array | None) -> _Band:
        numbers = [0] if k is None else k.ravel().tolist()
        return _Band(numbers[0], numbers[-1], node.attrs.get("align", "LEFT_LEFT"))

    @property
    def packed_rank(self) -> int:
        return 1 if self.lowest == self.highest else 2

    def longest(self, rows: Any, columns: Any) -> Any:
        return op.Minimum(rows + min(self.highest, 0), columns - max(self.lowest, 0))

    def padding_before(self, diagonal: Any, rows: Any, columns: Any) -> Any:
        """Returns where each diagonal starts in its packed row."""
        shortfall = self.longest(rows, columns) - _length(diagonal, rows, columns)
        above, below = [shortfall if side == "RIGHT" else 0 for side in self.alignment.split("_")]
        return where(op.GreaterEqual(diagonal, 0), above, below)


def _length(diagonal: Any, rows: Any, columns: Any) -> Any:
    return op.Minimum(rows + op.Minimum(diagonal, 0), columns - op.Maximum(diagonal, 0))


def _merge_last_axes(x: Any, count: int) -> Any:
    if count == 1:
        return x
    return op.Reshape(x, concat(head(op.Shape(x), -2), op.Pack(size(x, -2) * size(x, -1))))


@rule(
    op("MatrixDiagPart", "BatchMatrixDiagPart")("x")
    | op("MatrixDiagPartV2", "MatrixDiagPartV3")("x", const("k"), "padding")
)
def read_diagonals(root: Node, x: Any, k: Array | None, padding: Any) -> Any:
    """Rewrites MatrixDiagPart as a gather from the flattened matrices."""
    band = _Band.of(root, k)
    rows = size(x, -2)
    columns = size(x, -1)
    places = indices_below(band.longest(rows, columns))
    elements = _merge_last_axes(x, 2)
    if band.packed_rank == 1:
        first = max(-band.lowest, 0) * columns + max(band.lowest, 0)
        return take(elements, first + places * (columns + 1), -1)

    diagonal = column(np.arange(band.highest, band.lowest - 1, -1, dtype=np.int32))
    steps = places - band.padding_before(diagonal, rows, columns)
    exists = is_between(steps, 0, _length(diagonal, rows, columns) - 1)
    first = op.Maximum(-diagonal, 0) * columns + op.Maximum(diagonal, 0)
    sources = where(exists, first + steps * (columns + 1), 0)
    return where(exists, take(elements, sources, -1), padding)


@rule(
    op("MatrixSetDiag", "BatchMatrixSetDiag")("x", "packed")
    | op("MatrixSetDiagV2", "MatrixSetDiagV3")("x", "packed", const("k"))
)
def set_diagonals(root: Node, x: Any, packed: Any, k: Array | None) -> Any:
    """Rewrites MatrixSetDiag as a Select between the matrix and the gathered diagonals."""
    return _unpack(_Band.of(root, k), packed, size(x, -2), size(x, -1), x)


@rule(
    op("MatrixDiag", "BatchMatrixDiag")("packed")
    | op("MatrixDiagV2", "MatrixDiagV3")("packed", const("k"), "rows", "columns", "padding")
)
def matrix_of_diagonals(
    root: Node, packed: Any, k: Array | None, rows: Any, columns: Any, padding: Any
) -> Any:
    """Rewrites MatrixDiag as a Select between the padding and the gathered diagonals."""
    band = _Band.of(root, k)
    longest = size(packed, -1)
    if k is None:
        return _unpack(band, packed, longest, longest, _zero_like(packed))
    least_rows = longest - min(band.highest, 0)
    least_columns = longest + max(band.lowest, 0)
    # A size of -1 is the least that fits. Where both are, the matrix is square.
    is_square = op.Less(op.Maximum(rows, columns), 0)
    side = where(is_square, op.Maximum(least_rows, least_columns), 0)
    rows = op.Maximum(op.Maximum(rows, least_rows), side)
    columns = op.Maximum(op.Maximum(columns, least_columns), side)
    return _unpack(band, packed, rows, columns, padding)


def _unpack(band: _Band, packed: Any, rows: Any, columns: Any, background: Any) -> Any:
    """Returns matrices that have the packed diagonals in the band, and a background elsewhere."""
    row = column(indices_below(rows))
    diagonal = indices_below(columns) - row
    place = row + op.Minimum(diagonal, 0) + band.padding_before(diagonal, rows, columns)
    in_band = is_between(diagonal, band.lowest, band.highest)
    packed_row = band.highest - clamp(diagonal, band.lowest, band.highest)
    sources = where(in_band, packed_row * size(packed, -1) + place, 0)
    elements = _merge_last_axes(packed, band.packed_rank)
    return where(in_band, take(elements, sources, -1), background)


def _zero_like(x: Any) -> Any:
    return scalar(0, dtype_of(x))


@rule(op.Diag("x"))
def tensor_of_diagonal(x: Any) -> Any:
    """Rewrites Diag as a diagonal matrix of all the elements, reshaped."""
    indices = indices_below(op.Size(x))
    matrix = where(op.Equal(column(indices), indices), flatten(x), _zero_like(x))
    return op.Reshape(matrix, concat(op.Shape(x), op.Shape(x)))


@rule(op.DiagPart("x"))
def diagonal_of_tensor(x: Any) -> Any:
    """Rewrites DiagPart as a gather from the flattened tensor."""
    if x.shape is None:
        return None
    shape = head(op.Shape(x), len(x.shape) // 2)
    count = op.Prod(shape, 0)
    return op.Reshape(take(flatten(x), indices_below(count) * (count + 1)), shape)
