"""The forms that the value of an option may take, and how each is read."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from protosurgeon.errors import SurgeryError
from protosurgeon.support.paths import PathLike

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node
    from protosurgeon.graph.tensor import Tensor
    from protosurgeon.ops.shapes import Shape

Name: TypeAlias = Union[str, "Node", "Tensor"]
Names: TypeAlias = Name | Iterable[Name] | None
"""One name, several between commas, or a list."""
Paths: TypeAlias = PathLike | Iterable[PathLike] | None
"""One path, or a list."""
Shares: TypeAlias = Mapping[str, Names] | str | Iterable[str] | None
"""The inputs to share, each with or without the tensors that it stands for."""


def name_list(names: Names) -> list[str]:
    """Returns the names one by one."""
    if names is None:
        return []
    # A tensor is iterable too: it unpacks into its node and its port.
    is_single = isinstance(names, str) or hasattr(names, "port")
    items = names if isinstance(names, Iterable) and not is_single else [names]
    parts = [part.strip() for item in items for part in str(item).split(",")]
    return [part for part in parts if part]


def path_list(paths: Paths) -> list[str]:
    """Returns the paths one by one. A comma is a part of its path."""
    if not paths:
        return []
    items = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(item) for item in items if item]


def number_list(given: str | Iterable[float | str], flag: str, example: str) -> list[float]:
    """Returns the numbers of a list, or of text with commas."""
    found = []
    for item in _as_list(given):
        parts = name_list(item) if isinstance(item, str) else [item]
        try:
            found += [float(part) for part in parts]
        except (TypeError, ValueError) as error:
            raise SurgeryError(
                f"{flag} takes comma-separated numbers, such as {example}, not '{item}'."
            ) from error
    return found


def assignments(
    given: Mapping[Any, Any] | Iterable[str] | None, flag: str, example: str
) -> dict[str, Any]:
    """Returns the values by name, from a mapping or from texts of the form `name=value`."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    found = {}
    for text in _as_list(given):
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise SurgeryError(f"{flag} cannot use '{text}'. Write it as in {flag} {example}.")
        if name in found:
            raise SurgeryError(f"{flag} names '{name}' twice. Give it once.")
        found[name] = value
    return found


def input_shapes(given: Any) -> dict[str, "Shape"]:
    """Returns the shapes that --input-shape gives, by the names of the inputs."""
    from protosurgeon.ops import shapes  # It loads protobuf, which --help does not need.

    typed = assignments(given, "--input-shape", "x=1,224,224,3")
    return {name: shapes.parse(shape) for name, shape in typed.items()}


def shared_inputs(given: Shares) -> dict[str, list[str]]:
    """Returns the tensors that each shared input stands for, as far as they are named."""
    if not isinstance(given, Mapping):
        texts = []
        for text in _as_list(given):
            texts += [text] if "=" in text else [f"{name}=" for name in name_list(text)]
        given = assignments(texts, "--share", "image=a/x,b/input")
    return {name: name_list(members) for name, members in given.items()}


def _as_list(given: str | Iterable[Any] | None) -> list[Any]:
    if given is None:
        return []
    return [given] if isinstance(given, str) else list(given)
