"""What is known about a tensor before the graph runs, as the shape rules take and give it.

A shape rule takes a node's attrs and a Fact for each input. It returns a shape or a Fact, or a list
of them for several outputs. What it says must hold on every run in which the node succeeds.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from protosurgeon.ops.sizes import OpenSize, Size, Sizes, either_shape

MAX_VALUES = 64
"""The elements of a tensor are followed only if it has at most this many."""

MAX_RANK = 254

Attrs: TypeAlias = Mapping[str, Any]
Value: TypeAlias = Size | float
"""One element of a tensor. Booleans are 0 and 1."""


class NotKnownError(ValueError):
    """A rule needs something that is not known, so it says nothing."""


class Contents(NamedTuple):
    """What is known about the tensors in a variable, table, list, array or queue."""

    declared: tuple[Sizes | None, ...]
    """The shape that every element must have, for each of its components."""
    length: Size = None
    written: tuple[Sizes | None, ...] = (None,)
    """The shape that the elements written so far share, or an empty tuple if there are none."""

    def after_writing(self, shape: Sizes | None) -> Contents:
        """Returns the contents once an element of this shape has been written."""
        if self.written:
            shape = either_shape(self.written[0], shape)
        return self._replace(written=(shape,))


class Fact(NamedTuple):
    """What is known about one tensor. Its accessors raise NotKnownError where it is too little."""

    shape: Sizes | None = None
    values: tuple[Value, ...] | None = None
    """The elements in row-major order, if the tensor is small and any of them is known."""
    contents: Contents | None = None
    strings: tuple[bytes, ...] | None = None
    """The elements of a constant vector of strings."""

    @property
    def sizes(self) -> Sizes:
        """The shape, whose rank must be known."""
        if self.shape is None:
            raise NotKnownError
        return self.shape

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.sizes)

    def of_rank(self, rank: int) -> Sizes:
        """Returns the shape of an input that the op requires to have this rank."""
        if self.shape is None:
            return open_shape(rank)
        if len(self.shape) != rank:
            raise NotKnownError
        return self.shape

    def size_at(self, axis: int) -> Size:
        """Returns the size of one axis, which is None if the rank is not known."""
        return None if self.shape is None else self.shape[axis]

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape, all of whose sizes must be numbers."""
        return numbers(self.sizes)

    @property
    def element_count(self) -> int:
        """The number of elements, which must be known."""
        return math.prod(self.fixed_shape)

    @property
    def elements(self) -> tuple[Value, ...]:
        """The elements of a small tensor, with None for each that is not known."""
        if self.values is not None:
            return self.values
        return open_shape(self.element_count)

    @property
    def as_sizes(self) -> Sizes:
        """The elements of a small tensor of integers."""
        return cast("Sizes", self.elements)

    def as_sizes_of_rank(self, rank: int) -> Sizes:
        """Returns the elements of a vector that the op requires to have this length."""
        return open_shape(rank) if self.values is None else self.as_sizes

    @property
    def as_size(self) -> Size:
        """The one element of a tensor of integers, or None if it is not known."""
        return self.as_sizes[0] if self.values else None

    @property
    def integers(self) -> tuple[int, ...]:
        """The elements, all of which must be numbers."""
        return numbers(self.elements)

    @property
    def integer(self) -> int:
        """The one element, which must be a number."""
        (integer,) = self.integers
        return integer

    @property
    def is_known(self) -> bool:
        """Whether every element is a known number."""
        if self.values is None:
            return self.shape is not None and 0 in self.shape
        return all(isinstance(value, int | float) for value in self.values)

    @property
    def held(self) -> Contents:
        """The contents of a handle."""
        if self.contents is None:
            raise NotKnownError
        return self.contents


UNKNOWN = Fact()

Output: TypeAlias = Fact | Sizes | None
ShapeRule: TypeAlias = Callable[..., Output | list[Any]]
ValueRule: TypeAlias = Callable[..., Sequence[Value]]
CostRule: TypeAlias = Callable[..., int]
"""Takes a node's attrs, and a Fact for its first output and then for each input."""


def checked_shape(value: object) -> Sizes | None:
    """Returns a shape that comes from an attr, which in a broken graph may hold anything."""
    if value is not None and not isinstance(value, tuple):
        raise NotKnownError
    return value


def ranked(shape: Sizes | None) -> Sizes:
    """Returns a shape whose rank must be known."""
    if shape is None:
        raise NotKnownError
    return shape


def number(value: Value) -> int:
    """Returns a value that must be a known integer."""
    if not isinstance(value, int):
        raise NotKnownError
    return value


def numbers(values: Iterable[Value]) -> tuple[int, ...]:
    """Returns values that must all be known integers."""
    return tuple([number(value) for value in values])


def open_shape(rank: int) -> Sizes:
    """Returns a shape of which only the rank is known."""
    if not 0 <= rank <= MAX_RANK:
        raise NotKnownError
    return (None,) * rank


def vector(values: Sequence[Value]) -> Fact:
    """Returns the fact of a vector with these elements."""
    return Fact((len(values),), tuple(values) if 0 < len(values) <= MAX_VALUES else None)


def either(a: Fact, b: Fact) -> Fact:
    """Returns what is known about a tensor that is one of two."""
    if a == b:
        return a
    values = None
    if a.values and b.values and a.shape == b.shape:
        values = tuple(x if x == y else None for x, y in zip(a.values, b.values, strict=True))
        if all(value is None for value in values):
            values = None
    return Fact(either_shape(a.shape, b.shape), values, _either_contents(a.contents, b.contents))


def _either_contents(a: Contents | None, b: Contents | None) -> Contents | None:
    if a is None or b is None or len(a.declared) != len(b.declared):
        return None
    declared = tuple(either_shape(x, y) for x, y in zip(a.declared, b.declared, strict=True))
    length = a.length if a.length == b.length else None
    contents = Contents(declared, length, a.written)
    return contents.after_writing(b.written[0]) if b.written else contents


_INTEGER_RANGES = {"int32": range(-(2**31), 2**31), "int64": range(-(2**63), 2**63)}
_FLOAT_FORMATS = {"float32": "f", "float64": "d"}
_SMALLEST_NORMAL_FLOAT32 = 2.0**-126
_LARGEST_SAFE_FLOAT32 = 2.0**127


def stored_as(value: Value, dtype: str) -> Value:
    """Returns a value as a tensor of this dtype holds it, or None where that is in doubt."""
    if value is None:
        return None
    if isinstance(value, OpenSize):
        return value if value.factor in _INTEGER_RANGES.get(dtype, ()) else None
    if dtype == "bool":
        return int(value != 0)
    if value and not _SMALLEST_NORMAL_FLOAT32 <= abs(value) <= _LARGEST_SAFE_FLOAT32:
        return None
    if dtype in _INTEGER_RANGES:
        return int(value) if int(value) in _INTEGER_RANGES[dtype] else None
    if dtype in _FLOAT_FORMATS:
        code = _FLOAT_FORMATS[dtype]
        rounded: float = struct.unpack(code, struct.pack(code, value))[0]
        return rounded
    return None
