"""The symbols that stand for open sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

from protosurgeon.ops.facts import MAX_RANK, UNKNOWN, Contents, Fact, Value
from protosurgeon.ops.sizes import OpenSize, Size, Sizes

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

Facts: TypeAlias = tuple[Fact, ...]
"""The facts about the outputs of a node. Nothing is known about those past the end."""

_SIZE_LIMIT = 2**63


class Axis(NamedTuple):
    """The symbol for the size of one axis of a tensor, where that size first appears."""

    node: Node
    port: int
    axis: int


class Returned(NamedTuple):
    """The symbol for a size that first appears inside the function that a node calls."""

    node: Node
    function: str
    number: int


class Argument(NamedTuple):
    """The symbol for a size that a function gets from its caller, whichever that is."""

    number: int


def at_port(facts: Facts, port: int) -> Fact:
    """Returns the fact about one output of a node."""
    return facts[port] if 0 <= port < len(facts) else UNKNOWN


def origin(symbol: Hashable) -> Node | None:
    """Returns the node at which a symbol first appears, or None if it comes from a caller."""
    return symbol.node if isinstance(symbol, Axis | Returned) else None


def is_settled(shape: Sizes | None) -> bool:
    """Tells whether the only open sizes in a shape are those of placeholders."""
    if shape is None:
        return False
    open_sizes = [size for size in shape if isinstance(size, OpenSize)]
    origins = [origin(symbol) for size in open_sizes for symbol in size.symbols]
    return all(node is not None and node.op == "Placeholder" for node in origins)


def named(fact: Fact, node: Node, port: int) -> Fact:
    """Returns a fact in which each size that is unknown, or invalid, has a symbol of its own."""
    shape = fact.shape
    if shape is None:
        return fact
    if len(shape) > MAX_RANK:
        return UNKNOWN
    if all(map(_is_valid, shape)):
        return fact
    sizes = [
        size if _is_valid(size) else OpenSize(frozenset([Axis(node, port, axis)]))
        for axis, size in enumerate(shape)
    ]
    return Fact(tuple(sizes), None, fact.contents)


def _is_valid(size: Size) -> bool:
    if isinstance(size, int):
        return 0 <= size < _SIZE_LIMIT
    return isinstance(size, OpenSize) and size.factor < _SIZE_LIMIT


def renamed(facts: Iterable[Fact], rename: Callable[[Hashable], Hashable]) -> Facts:
    """Returns facts with other symbols. Different symbols must get different names."""

    def change(size: OpenSize) -> Size:
        return OpenSize(frozenset([rename(symbol) for symbol in size.symbols]), size.factor)

    return tuple(_changed(fact, change) for fact in facts)


def across_iterations(fact: Fact, is_invariant: Callable[[Hashable], bool]) -> Fact:
    """Returns what still holds of a container in the next iteration of a loop.

    A symbol from inside the loop stands for another size in each iteration, so it says nothing
    about the elements that earlier iterations wrote.
    """
    if fact.contents is None:
        return fact

    def change(size: OpenSize) -> Size:
        return size if all(is_invariant(symbol) for symbol in size.symbols) else None

    return fact._replace(contents=_changed_contents(fact.contents, change))


_Change: TypeAlias = Callable[[OpenSize], Size]


def _changed(fact: Fact, change: _Change) -> Fact:
    values = None if fact.values is None else _changed_values(fact.values, change)
    contents = None if fact.contents is None else _changed_contents(fact.contents, change)
    return Fact(_changed_shape(fact.shape, change), values, contents)


def _changed_contents(contents: Contents, change: _Change) -> Contents:
    length = contents.length
    return Contents(
        tuple(_changed_shape(shape, change) for shape in contents.declared),
        change(length) if isinstance(length, OpenSize) else length,
        tuple(_changed_shape(shape, change) for shape in contents.written),
    )


def _changed_shape(shape: Sizes | None, change: _Change) -> Sizes | None:
    return None if shape is None else cast("Sizes", _changed_values(shape, change))


def _changed_values(values: tuple[Value, ...], change: _Change) -> tuple[Value, ...]:
    return tuple([change(value) if isinstance(value, OpenSize) else value for value in values])
