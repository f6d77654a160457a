"""Reads the facts that a mapping needs before the graph runs, or refuses the node."""

from __future__ import annotations

from typing import cast

from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError


def integers(value: Value, role: str) -> list[int]:
    """Returns the elements of a constant, flat. `role` names the input in a refusal."""
    if value.constant is None:
        raise UnmappableError(f"computes its {role} at run time")
    return cast("list[int]", value.constant.ravel().tolist())


def integer(value: Value, role: str) -> int:
    """Returns the one element of a constant."""
    return integers(value, role)[0]


def rank(value: Value) -> int:
    """Returns the rank of a value."""
    if value.rank is None:
        raise UnmappableError("has an input of unknown rank")
    return value.rank


def shape(value: Value, role: str) -> tuple[int, ...]:
    """Returns a shape in which every size is known."""
    if value.shape is None or None in value.shape:
        raise UnmappableError(f"has a {role} of dynamic size")
    return cast("tuple[int, ...]", value.shape)
