"""Partly known shapes: a tuple with None for an unknown size, or None for an unknown rank."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TypeAlias, cast

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.schemas import TensorShapeProto

Shape: TypeAlias = tuple[int | None, ...] | None
ShapeLike: TypeAlias = str | Iterable[int | None] | None

_UNKNOWN_SIZES = ("?", "-1", "None")
_MAX_DIGITS = 18
"""Any number of this many digits fits the int64 that holds a size."""


def from_proto(proto: TensorShapeProto) -> Shape:
    """Returns the shape that a proto holds."""
    if proto.unknown_rank:
        return None
    sizes = [dim.size for dim in proto.dim[:]]  # a slice is quicker to iterate than the field
    return tuple([size if size >= 0 else None for size in sizes])


def to_proto(shape: Iterable[int | None] | None) -> TensorShapeProto:
    """Returns the proto of a shape."""
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(
        dim=[TensorShapeProto.Dim(size=-1 if size is None else size) for size in shape]
    )


def parse(shape: ShapeLike) -> Shape:
    """Returns a shape from sizes or from text like `?,224,224,3`, which is empty for a scalar."""
    if shape is None:
        return None
    if not isinstance(shape, str):
        return _from_sizes(shape)
    text = shape.strip().strip("[]()").strip().removesuffix(",")
    sizes = [size.strip() for size in text.split(",")] if text else []
    if not all(_is_size(size) for size in sizes):
        raise SurgeryError(
            f"'{shape}' is not a shape. "
            "Separate the sizes with commas, and write ? for an unknown size, as in ?,224,224,3."
        )
    return tuple(None if size in _UNKNOWN_SIZES else int(size) for size in sizes)


def _from_sizes(shape: Iterable[int | None]) -> Shape:
    try:
        sizes = [None if size is None else operator.index(size) for size in shape]
    except TypeError as error:
        raise TypeError(
            f"Expected a shape of whole numbers and None, such as [None, 3], not {shape!r}."
        ) from error
    return tuple(None if size is None or size < 0 else size for size in sizes)


def _is_size(text: str) -> bool:
    return text in _UNKNOWN_SIZES or (text.isdecimal() and len(text) <= _MAX_DIGITS)


def show(shape: Shape) -> str:
    """Returns a shape as people read it: `[?,3]`, or `[...]` for an unknown rank."""
    if shape is None:
        return "[...]"
    sizes = ["?" if size is None else str(size) for size in shape]
    return f"[{','.join(sizes)}]"


def size(shape: Shape) -> int | None:
    """Returns the number of elements, where it is known."""
    if shape is None or None in shape:
        return None
    return math.prod(cast("tuple[int, ...]", shape))


def compatible(a: Shape, b: Shape) -> bool:
    """Returns whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(
        x is None or y is None or x == y for x, y in zip(a, b, strict=True)
    )


def narrowest(a: Shape, b: Shape) -> Shape:
    """Returns all that two compatible shapes say."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def implies(a: Shape, b: Shape) -> bool:
    """Returns whether every tensor of shape `a` also has shape `b`."""
    return compatible(a, b) and narrowest(a, b) == a
