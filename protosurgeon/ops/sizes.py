"""Arithmetic on the sizes of axes, which may be numbers, symbols or unknown."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

_MAX_SYMBOLS = 8


class OpenSize(NamedTuple):
    """A size that only a run decides: a positive factor times the product of some symbols.

    Each symbol stands for the size of one axis of one tensor, so equal OpenSizes are equal numbers.
    """

    symbols: frozenset[Hashable]
    factor: int = 1


Size: TypeAlias = int | OpenSize | None
"""None is a size about which nothing is known, so two of them may differ."""

Sizes: TypeAlias = tuple[Size, ...]


def add(a: Size, b: Size) -> Size:
    """Returns the sum of two sizes."""
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if a == 0:
        return b
    if b == 0:
        return a
    if isinstance(a, OpenSize) and isinstance(b, OpenSize) and a.symbols == b.symbols:
        return OpenSize(a.symbols, a.factor + b.factor)
    return None


def subtract(a: Size, b: Size) -> Size:
    """Returns the difference of two sizes."""
    if isinstance(b, int):
        return add(a, -b)
    return 0 if are_equal(a, b) else None


def multiply(a: Size, b: Size) -> Size:
    """Returns the product of two sizes."""
    if a == 0 or b == 0:
        return 0
    if a is None or b is None:
        return None
    if isinstance(a, int):
        return a * b if isinstance(b, int) else multiply(b, a)
    if isinstance(b, int):
        return OpenSize(a.symbols, a.factor * b) if b > 0 else None
    symbols = a.symbols | b.symbols
    if a.symbols & b.symbols or len(symbols) > _MAX_SYMBOLS:
        return None
    return OpenSize(symbols, a.factor * b.factor)


def divide(a: Size, b: Size) -> Size:
    """Returns the quotient of two sizes, rounded down."""
    if not isinstance(b, int) or b <= 0 or a is None:
        return None
    if isinstance(a, int):
        return a // b
    return OpenSize(a.symbols, a.factor // b) if a.factor % b == 0 else None


def divide_up(a: Size, b: int) -> Size:
    """Returns the quotient of two sizes, rounded up."""
    return divide(a + b - 1, b) if isinstance(a, int) else divide(a, b)


def total(sizes: Iterable[Size]) -> Size:
    """Returns the sum of any number of sizes."""
    result: Size = 0
    for size in sizes:
        result = add(result, size)
    return result


def product(sizes: Iterable[Size]) -> Size:
    """Returns the product of any number of sizes."""
    result: Size = 1
    for size in sizes:
        result = multiply(result, size)
    return result


def are_equal(a: Size, b: Size) -> bool:
    """Returns whether two sizes are sure to be the same number."""
    return a is not None and a == b


def agreed(*sizes: Size) -> Size:
    """Returns the most telling of several sizes that an op requires to be equal."""
    best = None
    for size in sizes:
        if isinstance(size, int):
            return size
        if best is None:
            best = size
    return best


def agreed_shape(*shapes: Sizes | None) -> Sizes | None:
    """Returns all that is known about several shapes that an op requires to be equal."""
    ranked = [shape for shape in shapes if shape is not None]
    if not ranked:
        return None
    return tuple(agreed(*sizes) for sizes in zip(*ranked, strict=True))


def either_shape(a: Sizes | None, b: Sizes | None) -> Sizes | None:
    """Returns what is known about a tensor that has one of two shapes."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def broadcast(a: Sizes, b: Sizes) -> Sizes:
    """Returns the shape that two shapes broadcast to."""
    if a == b or not b:
        return a
    rank = max(len(a), len(b))
    pairs = zip(_with_rank(a, rank), _with_rank(b, rank), strict=True)
    return tuple(_broadcast_size(x, y) for x, y in pairs)


def _with_rank(shape: Sizes, rank: int) -> Sizes:
    return (1,) * (rank - len(shape)) + shape


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == 1:
        return b
    if b == 1 or a == b or isinstance(a, int):
        return a
    # Either of two different open sizes may turn out to be 1, so the result is neither.
    return b if isinstance(b, int) else None
