"""Matrix products, decompositions and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact, ShapeRule, numbers
from protosurgeon.ops.kernels import Array, bounded, require
from protosurgeon.ops.records import Record, Trait, Weights
from protosurgeon.ops.rules import like_first, like_input, uncounted, with_range
from protosurgeon.ops.sizes import Size, Sizes

_ELLIPSIS = "..."

# Products


def _matmul_shape(attrs: Attrs, a: Fact, b: Fact, *_ranges: Fact) -> Sizes:
    rows = a.size_at(1 if attrs["transpose_a"] else 0)
    columns = b.size_at(0 if attrs["transpose_b"] else 1)
    return (rows, columns)


def _matmul(attrs: Attrs, a: Array, b: Array) -> Any:
    require(a.ndim == b.ndim == 2)
    left = a.T if attrs["transpose_a"] else a
    right = b.T if attrs["transpose_b"] else b
    bounded([left.shape[0], right.shape[1]])
    return left @ right


def _batch_matmul_shape(attrs: Attrs, a: Fact, b: Fact) -> Sizes:
    rows = a.sizes[-1 if attrs["adj_x"] else -2]
    columns = b.sizes[-2 if attrs["adj_y"] else -1]
    return (*sizes.broadcast(a.sizes[:-2], b.sizes[:-2]), rows, columns)


def _matmul_cost(attrs: Attrs, product: Fact, a: Fact, *_others: Fact) -> int:
    is_transposed = attrs.get("transpose_a") or attrs.get("adj_x")
    return product.element_count * a.fixed_shape[-2 if is_transposed else -1]


def _einsum_sizes(attrs: Attrs, operands: Sequence[Fact]) -> tuple[dict[str, Size], Sizes]:
    """Returns the size of each label, and the sizes that the ellipsis stands for."""
    inputs, _ = attrs["equation"].split("->")
    labeled: dict[str, Size] = {}
    batch: Sizes = ()
    for labels, operand in zip(inputs.split(","), operands, strict=True):
        before, ellipsis, after = labels.partition(_ELLIPSIS)
        shape = operand.sizes if ellipsis else operand.of_rank(len(labels))
        batch_end = len(shape) - len(after)
        batch = sizes.broadcast(batch, shape[len(before) : batch_end])
        named = shape[: len(before)] + shape[batch_end:]
        for label, size in zip(before + after, named, strict=True):
            labeled[label] = sizes.agreed(labeled.get(label), size)
    return labeled, batch


def _einsum_shape(attrs: Attrs, *operands: Fact) -> Sizes:
    labeled, batch = _einsum_sizes(attrs, operands)
    _, output = attrs["equation"].split("->")
    before, _, after = output.partition(_ELLIPSIS)
    return (*(labeled[label] for label in before), *batch, *(labeled[label] for label in after))


def _einsum_cost(attrs: Attrs, _output: Fact, *operands: Fact) -> int:
    if len(operands) == 1:
        return 0
    labeled, batch = _einsum_sizes(attrs, operands)
    return math.prod(numbers([*labeled.values(), *batch]))


# Diagonals and decompositions


def _shorter_side(matrices: Fact) -> Size:
    rows, columns = matrices.sizes[-2:]
    if isinstance(rows, int) and isinstance(columns, int):
        return min(rows, columns)
    return rows if rows == columns else None


def _square_shape(_: Attrs, matrices: Fact) -> Sizes:
    side = sizes.agreed(*matrices.sizes[-2:])
    return (*matrices.sizes[:-2], side, side)


def _diagonal_shape(_: Attrs, matrices: Fact, offsets: Fact | None = None, *_fill: Fact) -> Sizes:
    band = (0,) if offsets is None else offsets.integers
    *batch, rows, columns = matrices.sizes
    rows = sizes.add(rows, min(band[-1], 0))
    columns = sizes.subtract(columns, max(band[0], 0))
    length = _shorter_side(Fact((rows, columns)))
    count = band[-1] - band[0] + 1
    return (*batch, length) if count == 1 else (*batch, count, length)


def _from_diagonal_shape(_: Attrs, diagonal: Fact, *options: Fact) -> Sizes:
    *batch, side = diagonal.sizes
    if options:
        offset, rows, columns, _fill = options
        require(rows.integer == columns.integer == -1)
        side = sizes.add(side, abs(offset.integer))
    return (*batch, side, side)


def _solve_shape(_: Attrs, matrices: Fact, right: Fact, *_regularizer: Fact) -> Sizes:
    batch = sizes.broadcast(matrices.sizes[:-2], right.sizes[:-2])
    return (*batch, matrices.sizes[-1], right.sizes[-1])


def _qr_shape(attrs: Attrs, matrices: Fact) -> list[Sizes]:
    *batch, rows, columns = matrices.sizes
    inner = rows if attrs["full_matrices"] else _shorter_side(matrices)
    return [(*batch, rows, inner), (*batch, inner, columns)]


def _svd_shape(attrs: Attrs, matrices: Fact) -> list[Sizes]:
    *batch, rows, columns = matrices.sizes
    shorter = _shorter_side(matrices)
    singular_values = (*batch, shorter)
    if not attrs["compute_uv"]:
        return [singular_values]  # TensorFlow infers empty vectors for the rest, but gives scalars
    if attrs["full_matrices"]:
        return [singular_values, (*batch, rows, rows), (*batch, columns, columns)]
    return [singular_values, (*batch, rows, shorter), (*batch, columns, shorter)]


def _eigen_shape(attrs: Attrs, matrices: Fact) -> list[Sizes]:
    square = _square_shape(attrs, matrices)
    return [square[:-1], square] if attrs["compute_v"] else [square[:-1]]


# Signals


def _real_fft(rank: int) -> ShapeRule:
    def rule(_: Attrs, x: Fact, lengths: Fact) -> Sizes:
        *outer, last = lengths.as_sizes_of_rank(rank)
        bins = last // 2 + 1 if isinstance(last, int) and last else None
        return (*x.sizes[:-rank], *outer, bins)

    return rule


def _inverse_real_fft(rank: int) -> ShapeRule:
    return lambda _, x, lengths: (*x.sizes[:-rank], *lengths.as_sizes_of_rank(rank))


def _spectrogram_shape(attrs: Attrs, audio: Fact) -> Sizes:
    samples, channels = audio.of_rank(2)
    window = attrs["window_size"]
    frames = None
    if isinstance(samples, int):
        frames = max(0, 1 + (samples - window) // attrs["stride"])
    fft_length = 1 << (window - 1).bit_length()
    return (channels, frames, fft_length // 2 + 1)


def _mfcc_shape(attrs: Attrs, spectrogram: Fact, _rate: Fact) -> Sizes:
    return (*spectrogram.of_rank(3)[:2], attrs["dct_coefficient_count"])


_EITHER_OPERAND = Weights(inputs=(0, 1), channel_axes=(-1,))

RECORDS = [
    # Products
    Record(
        "MatMul",
        {Trait.SAFE, Trait.FLUSHES_INPUTS},
        _matmul_shape,
        kernel=_matmul,
        weights=_EITHER_OPERAND,
        cost=_matmul_cost,
    ),
    Record("SparseMatMul", shape=_matmul_shape, weights=_EITHER_OPERAND, cost=_matmul_cost),
    Record(
        "QuantizedMatMul",
        shape=with_range(_matmul_shape),
        weights=_EITHER_OPERAND,
        cost=_matmul_cost,
    ),
    Record(
        "BatchMatMul BatchMatMulV2 BatchMatMulV3",
        shape=_batch_matmul_shape,
        weights=_EITHER_OPERAND,
        cost=_matmul_cost,
    ),
    Record("Einsum", shape=_einsum_shape, weights=Weights(inputs=(0, 1)), cost=_einsum_cost),
    Record("*MatMul* *QuantizedDot* XlaDot* XlaEinsum", cost=uncounted),
    Record("Cross", shape=like_first),
    # Diagonals and decompositions
    Record("Diag", shape=lambda _, x: x.sizes + x.sizes),
    Record("DiagPart", shape=lambda _, x: x.sizes[: x.rank // 2]),
    Record("MatrixDiag MatrixDiagV2 MatrixDiagV3", shape=_from_diagonal_shape),
    Record("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", shape=_diagonal_shape),
    Record("MatrixBandPart MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", shape=like_first),
    Record(
        "Cholesky MatrixInverse MatrixLogarithm MatrixSquareRoot",
        shape=_square_shape,
        cost=uncounted,
    ),
    Record("MatrixDeterminant", shape=lambda _, x: x.sizes[:-2], cost=uncounted),
    Record("LogMatrixDeterminant", shape=lambda _, x: [x.sizes[:-2], x.sizes[:-2]], cost=uncounted),
    Record("MatrixSolve MatrixSolveLs MatrixTriangularSolve", shape=_solve_shape, cost=uncounted),
    Record("TridiagonalSolve", shape=like_input(1), cost=uncounted),
    Record("TridiagonalMatMul", shape=like_input(3), cost=uncounted),
    Record("Lu", shape=lambda _, x: [x.sizes, x.sizes[:-1]], cost=uncounted),
    Record("Qr", shape=_qr_shape, cost=uncounted),
    Record("Svd", shape=_svd_shape, cost=uncounted),
    Record("Eig SelfAdjointEigV2", shape=_eigen_shape, cost=uncounted),
    # Signals
    Record("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", shape=like_first, cost=uncounted),
    Record("RFFT", shape=_real_fft(1), cost=uncounted),
    Record("RFFT2D", shape=_real_fft(2), cost=uncounted),
    Record("RFFT3D", shape=_real_fft(3), cost=uncounted),
    Record("IRFFT", shape=_inverse_real_fft(1), cost=uncounted),
    Record("IRFFT2D", shape=_inverse_real_fft(2), cost=uncounted),
    Record("IRFFT3D", shape=_inverse_real_fft(3), cost=uncounted),
    Record("AudioSpectrogram", shape=_spectrogram_shape, cost=uncounted),
    Record("Mfcc", shape=_mfcc_shape, cost=uncounted),
]
