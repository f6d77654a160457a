"""Patterns, written as the expressions that they match. Replacements are written the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.arithmetic import MATRIX_PRODUCT, Expression
from protosurgeon.support.arguments import require, show

if TYPE_CHECKING:
    from protosurgeon.graph.tensor_protos import Array


class Pattern(Expression["Call"]):
    """An expression over ops, in which operators stand for theirs, and `a | b` matches either."""

    def _apply(self, ops: tuple[str, ...], *operands: Any) -> Call:
        where = _transposes_nothing if ops == MATRIX_PRODUCT else None
        return Call(ops, operands, where=where)

    def __or__(self, other: Any) -> Either:
        return Either((self, other))

    def __ror__(self, other: Any) -> Either:
        return Either((other, self))


def _transposes_nothing(product: Node) -> bool:
    flags = ("transpose_a", "transpose_b", "adj_x", "adj_y")
    return not any(product.attrs.get(flag) for flag in flags)


@dataclass(frozen=True, eq=False)
class Capture(Pattern):
    """A pattern that matches any tensor which meets its condition."""

    name: str | None
    where: Callable[[Tensor], object] | None = None


@dataclass(frozen=True, eq=False)
class Constant(Pattern):
    """A pattern that matches a constant whose value meets its condition."""

    name: str | None
    where: Callable[[Array], object] | None = None


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    """A pattern that matches whatever one of its options does."""

    options: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Call(Pattern):
    """A pattern of one node and its inputs. In a replacement, it stands for the first op."""

    ops: tuple[str, ...]
    operands: tuple[Any, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    where: Callable[[Node], object] | None = None
    shared: bool = False
    port: int = 0

    def __getitem__(self, port: int) -> Call:
        """Returns the pattern of another output than the first."""
        return replace(self, port=port)


@dataclass(frozen=True)
class _Op:
    """One op or a choice of several, which makes a pattern when it is called."""

    ops: tuple[str, ...]

    def __call__(
        self,
        *operands: Any,
        name: str | None = None,
        where: Callable[[Node], object] | None = None,
        shared: bool = False,
        **attrs: Any,
    ) -> Call:
        _require_name_and_test(name, where)
        return Call(self.ops, operands, attrs, name, where, shared)


class _Ops:
    """`op.Relu(x)` is one op, and `op("Add", "AddV2")(x, y)` any of several.

    An operand is a pattern; a string, which captures a tensor; a number or list, which matches a
    constant of that value; or a last `...` for any further inputs. Keywords are attrs, given as
    values or as tests. `name` captures the node, `where` tests it, and `shared=True` lets it have
    consumers outside the match.
    """

    def __getattr__(self, name: str) -> _Op:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Op((name,))

    def __call__(self, *names: str) -> _Op:
        require("names", names, Iterable[str])
        return _Op(names)


op = _Ops()


def capture(name: str | None = None, where: Callable[[Tensor], object] | None = None) -> Capture:
    """Matches any tensor. A name that occurs twice must be the same tensor twice."""
    _require_name_and_test(name, where)
    return Capture(name, where)


def const(name: str | None = None, where: Callable[[Array], object] | None = None) -> Constant:
    """Matches a constant, also behind identities, and captures its value."""
    _require_name_and_test(name, where)
    return Constant(name, where)


def optional(call: Call) -> Either:
    """Matches the call, or else its first operand alone."""
    if not isinstance(call, Call) or not call.operands:
        raise TypeError(f"Expected an op with inputs, such as op.Relu('x'), not {show(call)}.")
    return Either((call, call.operands[0]))


def _require_name_and_test(name: object, where: object) -> None:
    if name is not None or where is not None:
        require("name", name, str | None)
        require("where", where, Callable[..., object] | None)


def parts(pattern: Any) -> Iterator[Any]:
    """Yields a pattern and all that it is made of."""
    yield pattern
    if isinstance(pattern, Call):
        for operand in pattern.operands:
            yield from parts(operand)
    elif isinstance(pattern, Either):
        for option in pattern.options:
            yield from parts(option)


def root_ops(pattern: Any) -> set[str]:
    """Returns the ops that the last node of a match can have."""
    if isinstance(pattern, Either):
        return {name for option in pattern.options for name in root_ops(option)}
    return set(pattern.ops) if isinstance(pattern, Call) else set()


def capture_names(pattern: Any) -> set[str]:
    """Returns the names under which a pattern captures tensors, values and nodes."""
    found = set()
    for part in parts(pattern):
        if isinstance(part, str):
            found.add(part)
        elif isinstance(part, Call | Capture | Constant) and part.name:
            found.add(part.name)
    return found
