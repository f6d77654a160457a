"""Lowers Fourier transforms to products with constant matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import concat, dtype_of, head, size, take
from protosurgeon.targets.lowerings.signal.pairs import Pair

_MAX_UNSPLIT_LENGTH = 512
"""A longer transform is split into two shorter ones, whose matrices are far smaller."""
_MAX_PRIME_FACTOR = 4096
_FORWARD = -1
_INVERSE = 1


def _versions(name: str) -> list[str]:
    return [name, f"{name}2D", f"{name}3D"]


@rule(op(*_versions("FFT"), *_versions("IFFT"))("x"))
def complex_transform(root: Node, x: Tensor) -> Any:
    """Rewrites FFT and IFFT over axes of static length as ops on real tensors."""
    if x.shape is None:
        return None
    axis_count = int(root.op[-2]) if root.op.endswith("D") else 1
    lengths = [length or 0 for length in x.shape[-axis_count:]]
    if not _are_feasible(lengths):
        return None
    sign = _INVERSE if root.op.startswith("I") else _FORWARD
    pair = _transform_axes(Pair.of(x), len(x.shape), lengths, len(x.shape) - axis_count, sign)
    return pair.joined(dtype_of(x))


@rule(op(*_versions("RFFT"))("x", const("fft_length")))
def real_transform(root: Node, x: Tensor, fft_length: Array) -> Any:
    """Rewrites RFFT as the first half of the transform of a signal without an imaginary part."""
    lengths = fft_length.tolist()
    if x.shape is None or not _are_feasible(lengths):
        return None
    rank = len(x.shape)
    *outer, length = lengths
    transform = partial(_transform_rows, length=length, sign=_FORWARD, bins=length // 2 + 1)
    signal = Pair(_cropped(x, rank, lengths), None)
    pair = _along_axis(signal, rank, rank - 1, length, length // 2 + 1, transform)
    pair = _transform_axes(pair, rank, outer, rank - len(lengths), _FORWARD)
    return pair.joined(dtype_of(root.output))


@rule(op(*_versions("IRFFT"))("x", const("fft_length")))
def inverse_real_transform(x: Tensor, fft_length: Array) -> Any:
    """Rewrites IRFFT as the real part of an inverse FFT, in which mirrored bins count twice."""
    lengths = fft_length.tolist()
    if x.shape is None or not _are_feasible(lengths):
        return None
    rank = len(x.shape)
    *outer, length = lengths
    bins = length // 2 + 1
    pair = Pair.of(x).each(lambda part: _cropped(part, rank, [*outer, bins]))
    pair = _transform_axes(pair, rank, outer, rank - len(lengths), _INVERSE)

    def transform(rows: Pair) -> Pair:
        places = np.arange(length, dtype=np.int32)
        counts = np.where(places < bins, 2.0, 0.0)
        counts[places * 2 % length == 0] = 1
        sources = np.minimum(places, bins - 1)
        spectrum = rows.each(lambda part: take(part, sources, 1) * (counts / length))
        return _transform_rows(spectrum, length, _INVERSE, length)

    return _along_axis(pair, rank, rank - 1, bins, length, transform).real


def _are_feasible(lengths: list[int]) -> bool:
    return all(length > 0 and _largest_matrix(length) <= _MAX_PRIME_FACTOR for length in lengths)


def _largest_matrix(length: int) -> int:
    factor = _first_factor(length)
    return length if factor == 1 else max(map(_largest_matrix, (factor, length // factor)))


def _first_factor(length: int) -> int:
    """Returns the factor at which to split a transform, or 1 where it stays whole."""
    if length <= _MAX_UNSPLIT_LENGTH:
        return 1
    return max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)


def _cropped(x: Any, rank: int, lengths: list[int]) -> Any:
    return op.Slice(x, [0] * rank, [-1] * (rank - len(lengths)) + lengths)


def _transform_axes(pair: Pair, rank: int, lengths: list[int], first_axis: int, sign: int) -> Pair:
    """Transforms consecutive axes. The inverse divides by their lengths."""
    for axis, length in enumerate(lengths, start=first_axis):
        transform = partial(_transform_rows, length=length, sign=sign, bins=length)
        pair = _along_axis(pair, rank, axis, length, length, transform)
    if sign == _INVERSE and lengths:
        return pair.each(lambda part: part / math.prod(lengths))
    return pair


def _along_axis(
    pair: Pair,
    rank: int,
    axis: int,
    length: int,
    new_length: int,
    transform: Callable[[Pair], Pair],
) -> Pair:
    """Applies a function of the rows of a matrix along any axis."""
    order = list(range(rank))
    order[axis] = rank - 1
    order[-1] = axis
    swapped = _each_present(pair, lambda part: op.Transpose(part, order))
    rows = transform(_each_present(swapped, lambda part: op.Reshape(part, [-1, length])))
    shape = concat(head(op.Shape(swapped.real), -1), [new_length])
    return rows.each(lambda part: op.Transpose(op.Reshape(part, shape), order))


def _each_present(pair: Pair, function: Callable[[Any], Any]) -> Pair:
    """Applies a function to a pair whose imaginary part may be None, which stands for zeros."""
    return Pair(function(pair.real), None) if pair.imag is None else pair.each(function)


def _transform_rows(rows: Pair, length: int, sign: int, bins: int) -> Pair:
    """Returns the first bins of each row's transform, by Cooley and Tukey's split if it is long."""
    first = _first_factor(length)
    if first == 1:
        matrix = _roots_of_unity(length, bins, length, sign)
        if rows.imag is None:
            return matrix.each(lambda part: op.MatMul(rows.real, part))
        return rows.times(matrix, op.MatMul)

    second = length // first
    columns = _each_present(rows, partial(_transposed_blocks, height=first, width=second))
    columns = _transform_rows(columns, first, sign, first)
    blocks = columns.each(lambda part: op.Reshape(part, [-1, second, first]))
    blocks = blocks.times(_roots_of_unity(second, first, length, sign))
    columns = blocks.each(partial(_transposed_blocks, height=second, width=first))
    columns = _transform_rows(columns, second, sign, second)

    def in_order(part: Any) -> Any:
        ordered = _transposed_blocks(part, first, second)
        whole_rows = op.Reshape(ordered, op.Pack(size(rows.real, 0), length))
        return op.Slice(whole_rows, [0, 0], [-1, bins])

    return columns.each(in_order)


def _transposed_blocks(x: Any, height: int, width: int) -> Any:
    """Reads x as a stack of matrices, and returns the columns of them all as rows."""
    blocks = op.Transpose(op.Reshape(x, [-1, height, width]), [0, 2, 1])
    return op.Reshape(blocks, [-1, height])


def _roots_of_unity(rows: int, columns: int, length: int, sign: int) -> Pair:
    steps = np.outer(np.arange(rows), np.arange(columns)) % length
    angles = sign * 2 * np.pi * steps / length
    # An exact zero keeps the phase of a real bin from flipping between pi and minus pi.
    sines = np.where(steps * 2 % length == 0, 0, np.sin(angles))
    return Pair(np.cos(angles), sines)
