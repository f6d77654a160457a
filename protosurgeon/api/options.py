"""The keywords that several verbs share, and the forms that their values may take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.support.paths import PathLike

Names: TypeAlias = str | Node | Tensor | Iterable[str | Node | Tensor] | None
"""One name, several between commas, or a list."""


class Loading(TypedDict, total=False):
    """With several models, each of the first four is given once for all, or as a list with one for each."""

    checkpoint: PathLike | Sequence[PathLike | None] | None
    signature: str | Sequence[str | None] | None
    tags: str | Sequence[str | None] | None
    assets: PathLike | Sequence[PathLike | None] | None
    allow_code: bool


class Saving(TypedDict, total=False):
    output: PathLike | None
    format: str | None
    force: bool
    name: str


class Feeding(TypedDict, total=False):
    input_shape: Mapping[str, ShapeLike] | Iterable[str] | None
    set: Mapping[str, Any] | Iterable[str] | None


class Proving(TypedDict, total=False):
    feeds: PathLike | Mapping[str, Any] | None
    batch_size: int
    seed: int
    atol: float
    rtol: float
    allow_side_effects: bool


class Converting(Loading, Saving, Feeding, total=False):
    pass


class Checking(Loading, Feeding, total=False):
    pass


class Verifying(Checking, Proving, total=False):
    pass


class Rewriting(Saving, Verifying, total=False):
    verify: bool


def pick(group: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of one group that were given."""
    return {
        key: value
        for key, value in options.items()
        if key in group.__annotations__ and value is not None
    }


def require_known(group: type, options: Mapping[str, Any]) -> None:
    for key in options.keys() - group.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument '{key}'.")


def name_list(names: Names) -> list[str]:
    items = [names] if isinstance(names, str | Node | Tensor) else names or ()
    return [name for item in items for part in str(item).split(",") if (name := part.strip())]


def assignments(
    given: Mapping[Any, Any] | Iterable[str] | None, flag: str, example: str
) -> dict[str, Any]:
    """From a mapping, or from texts of the form `name=value`."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    found = {}
    for text in [given] if isinstance(given, str) else given or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise SurgeryError(f"{flag} cannot use '{text}'. Write it as in {flag} {example}.")
        if name in found:
            raise SurgeryError(f"{flag} names '{name}' twice. Give it once.")
        found[name] = value
    return found
