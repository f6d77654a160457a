"""Checks an argument against a type, and says in words what was expected."""

from __future__ import annotations

import numbers
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from types import NoneType, UnionType
from typing import Any, ForwardRef, Literal, Union, get_args, get_origin

_LISTS = (Iterable, Sequence, tuple)
_NUMBERS: dict[type, type] = {int: numbers.Integral, float: numbers.Real}
_NOUNS: dict[Any, str] = {
    str: "string",
    Literal: "string",
    int: "whole number",
    float: "number",
    os.PathLike: "path",
    re.Pattern: "compiled regex",
    Callable: "function",
    Any: "value",
}


def require(parameter: str, value: object, annotation: Any) -> None:
    """Raises a TypeError where a value is not of a type, such as `str | Iterable[str] | None`."""
    if type(value) is not annotation and not fits(value, annotation):
        raise TypeError(f"Expected {describe(annotation)} for '{parameter}', not {show(value)}.")


def fits(value: Any, annotation: Any) -> bool:
    """Tells whether a value is of a type. The items of an iterator are taken on trust."""
    if annotation is Any or type(value) is annotation:
        return True
    if isinstance(annotation, UnionType) and type(value) in annotation.__args__:
        return True
    origin = get_origin(annotation)
    parts = get_args(annotation)
    if origin in (Union, UnionType):
        return any(fits(value, part) for part in parts)
    if origin is Mapping:
        if not isinstance(value, Mapping):
            return False
        return _all_fit(value.keys(), parts[0]) and _all_fit(value.values(), parts[1])
    if origin in _LISTS:
        return _is_list_of(value, parts[0])
    if isinstance(annotation, ForwardRef):
        return any(one.__name__ == annotation.__forward_arg__ for one in type(value).__mro__)
    if origin is Literal:
        return isinstance(value, str)
    return isinstance(value, _NUMBERS.get(annotation, origin or annotation))


def _is_list_of(value: Any, item: Any) -> bool:
    if isinstance(value, Iterator):
        return True
    is_a_collection = isinstance(value, Iterable) and isinstance(value, Sized)
    return is_a_collection and not isinstance(value, str | bytes) and _all_fit(value, item)


def _all_fit(values: Iterable[Any], annotation: Any) -> bool:
    return all(type(value) is annotation or fits(value, annotation) for value in values)


def describe(annotation: Any) -> str:
    """Returns a phrase such as `a string or a list of strings`."""
    return _either([f"a {noun}" for noun in _nouns(annotation, suffix="")])


def _nouns(annotation: Any, suffix: str) -> list[str]:
    """Returns a noun for each alternative of a type but None. The suffix makes them plural."""
    origin = get_origin(annotation)
    parts = get_args(annotation)
    if origin in (Union, UnionType):
        nouns = [noun for part in parts if part is not NoneType for noun in _nouns(part, suffix)]
        return list(dict.fromkeys(nouns))
    if origin is Mapping:
        keys, values = (_either(_nouns(part, "s")) for part in parts)
        return [f"dict{suffix} (from {keys} to {values})"]
    if origin in _LISTS:
        return [f"list{suffix} of {_either(_nouns(parts[0], 's'))}"]
    if isinstance(annotation, ForwardRef):
        return [annotation.__forward_arg__ + suffix]
    kind = origin or annotation
    return [(_NOUNS.get(kind) or kind.__name__) + suffix]


def _either(phrases: Sequence[str]) -> str:
    *first, last = phrases
    return f"{', '.join(first)} or {last}" if first else last


def show(value: object) -> str:
    """Returns a short form of a wrong value."""
    return reprlib.repr(value)
