"""Partly known shapes: a tuple with None for an unknown size, or None for an unknown rank."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias, cast

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.schemas import TensorShapeProto

Shape: TypeAlias = tuple[int | None, ...] | None
ShapeLike: TypeAlias = str | Iterable[int | None] | None


def from_proto(proto: TensorShapeProto) -> Shape:
    return (
        None
        if proto.unknown_rank
        else tuple([length if (length := dim.size) >= 0 else None for dim in proto.dim[:]])
    )


def to_proto(shape: Iterable[int | None] | None) -> TensorShapeProto:
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(
        dim=[TensorShapeProto.Dim(size=-1 if size is None else size) for size in shape]
    )


def parse(shape: ShapeLike) -> Shape:
    """From sizes, or from text such as `?,224,224,3`, which is empty for a scalar."""
    if shape is None:
        return None
    if not isinstance(shape, str):
        return tuple(None if size is None or size < 0 else int(size) for size in shape)
    text = shape.strip().strip("[]()").strip().removesuffix(",")
    sizes = [size.strip() for size in text.split(",")] if text else []
    unknown = ("?", "-1", "None")
    if not all(size in unknown or (size.isdecimal() and len(size) < 19) for size in sizes):
        raise SurgeryError(
            f"'{shape}' is not a shape. Write sizes between commas, and ? for unknown: ?,224,224,3."
        )
    return tuple(None if size in unknown else int(size) for size in sizes)


def show(shape: Shape) -> str:
    return (
        "[...]"
        if shape is None
        else f"[{','.join('?' if size is None else str(size) for size in shape)}]"
    )


def size(shape: Shape) -> int | None:
    """The number of elements, where it is known."""
    return None if shape is None or None in shape else math.prod(cast("tuple[int, ...]", shape))


def compatible(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(
        x is None or y is None or x == y for x, y in zip(a, b, strict=True)
    )


def narrowest(a: Shape, b: Shape) -> Shape:
    """All that two compatible shapes say."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def implies(a: Shape, b: Shape) -> bool:
    """Whether every tensor of shape `a` also has shape `b`."""
    return compatible(a, b) and narrowest(a, b) == a
