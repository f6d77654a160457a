"""The symbols that stand for the sizes which change, and for the constants that may hold one.

A size is told by where it comes from and never by its number, so that one which equals the old
size by chance stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar, cast

from protosurgeon.graph.node import Node
from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Fact, Value
from protosurgeon.ops.sizes import OpenSize, Size, Sizes

Symbol = TypeVar("Symbol")


class InputAxis(NamedTuple):
    """An axis of an input whose fixed size is to change."""

    placeholder: Node
    axis: int
    old: int

    @property
    def is_of_a_vector(self) -> bool:
        """True where the input has no other axis, so that it may be a signal as well as a batch."""
        return len(self.placeholder.output.shape or ()) == 1


@dataclass(frozen=True)
class Changing:
    """A size that changes with an input's, or a number that the graph computes from one."""

    key: Hashable
    """The axis of an input, or a tuple that starts with the node where the size first appears."""
    old: Value
    new: Value
    """The new number, or None where it is open."""
    is_batch: bool = False
    parts: Sizes = ()
    """The axes that a Reshape has merged into this one, outermost first."""


@dataclass(frozen=True)
class Slot:
    """A constant size in an input of a node. It changes once it has to match one that does."""

    node: Node
    index: int
    position: int
    """The element that holds the size or, for the kind `axis`, the axis that has it."""
    old: int
    kind: Literal["count", "extent", "axis"]
    """A `count` says how often something repeats, as in a Fill. An `extent` says how far to go,
    as in a Range. An `axis` is that of a constant whose elements are all the same."""


def size_of(symbol: Hashable) -> OpenSize:
    """Returns the size that a symbol stands for."""
    return OpenSize(frozenset([symbol]))


def symbol_of(value: Value, kind: type[Symbol]) -> Symbol | None:
    """Returns the symbol that a value is, if it is just one of this class."""
    if not isinstance(value, OpenSize) or value.factor != 1 or len(value.symbols) != 1:
        return None
    (symbol,) = value.symbols
    return symbol if isinstance(symbol, kind) else None


def changing_in(value: Value) -> list[Changing]:
    """Returns the changing sizes that a value is a product of."""
    if not isinstance(value, OpenSize):
        return []
    return [symbol for symbol in value.symbols if isinstance(symbol, Changing)]


def changes(value: Value) -> bool:
    """Tells whether a size, or an element of a tensor, changes with an input's size."""
    return bool(changing_in(value))


def changes_of(fact: Fact) -> list[Value]:
    """Returns the sizes and the elements of a tensor that change."""
    values = (*(fact.shape or ()), *(fact.values or ()))
    return [value for value in values if changes(value)]


def changing_axes(fact: Fact) -> list[int]:
    """Returns the axes of a tensor whose sizes change."""
    return [axis for axis, size in enumerate(fact.shape or ()) if changes(size)]


def is_batch(value: Value) -> bool:
    """Tells whether the rows of a batch lie along an axis of this size."""
    return any(symbol.is_batch for symbol in changing_in(value))


def has_one_old_row(size: Size) -> bool:
    """Tells whether all that changes in an axis is its outermost part, a batch that was 1."""
    batch, *others = unmerged(size)
    is_alone = not any(changes(other) for other in others)
    return is_alone and is_batch(batch) and old_value(batch) == 1


def merged(parts: Sizes) -> Size:
    """Returns the size of the axis that some axes are merged into, outermost first."""
    product = sizes.product(parts)
    has_batch = any(is_batch(part) for part in parts)
    return size_of(Changing(parts, old_value(product), new_value(product), has_batch, parts))


def unmerged(size: Size) -> list[Size]:
    """Returns the axes that were merged into one of this size, or else the size itself."""
    symbol = symbol_of(size, Changing)
    return list(symbol.parts) if symbol and symbol.parts else [size]


def expanded(size: Size) -> Size:
    """Returns a size in which each merged axis is the product of its parts."""

    def expand(symbol: Hashable) -> Value:
        return sizes.product(unmerged(size_of(symbol)))

    return cast("Size", _substituted(size, expand))


def old_value(value: Value) -> Value:
    """Returns what a size or an element is in the source."""

    def old(symbol: Hashable) -> Value:
        return symbol.old if isinstance(symbol, Changing | Slot) else size_of(symbol)

    return _substituted(value, old)


def new_value(value: Value) -> Value:
    """Returns what a size or an element is in the result, which is None where it is open."""

    def new(symbol: Hashable) -> Value:
        return symbol.new if isinstance(symbol, Changing) else old_value(size_of(symbol))

    return _substituted(value, new)


def without_slots(value: Value) -> Value:
    """Returns a size or an element with each slot as the constant that it is."""

    def constant(symbol: Hashable) -> Value:
        return symbol.old if isinstance(symbol, Slot) else size_of(symbol)

    return _substituted(value, constant)


def converted(fact: Fact, convert: Callable[[Value], Value]) -> Fact:
    """Returns a fact with each of its sizes and elements converted."""
    if fact.shape is not None:
        fact = fact._replace(shape=cast("Sizes", tuple(convert(size) for size in fact.shape)))
    if fact.values is not None:
        fact = fact._replace(values=tuple(convert(value) for value in fact.values))
    return fact


def _substituted(value: Value, value_of: Callable[[Hashable], Value]) -> Value:
    if not isinstance(value, OpenSize):
        return value
    factors = [value_of(symbol) for symbol in value.symbols]
    if value.factor == 1 and len(factors) == 1:
        return factors[0]
    if any(isinstance(factor, float) for factor in factors):
        return None
    return sizes.product([value.factor, *cast("list[Size]", factors)])
