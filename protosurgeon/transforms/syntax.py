"""Parses recipes such as `remove_nodes(op=Identity, op=CheckNumerics) fold_constants`."""

from __future__ import annotations

import re
from typing import NamedTuple

from protosurgeon.errors import SurgeryError

_NAME = re.compile(r"\w+", re.ASCII)
_VALUE = re.compile(r""""((?:\\.|[^"\\])*)"|'([^']*)'|([^\s,()="']+)""")
_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,]*")


class Argument(NamedTuple):
    key: str
    value: str
    position: int


class Invocation(NamedTuple):
    name: str
    arguments: list[Argument]
    position: int


def error_at(recipe: str, position: int, problem: str) -> SurgeryError:
    before, after = (
        " ".join(part.split()) for part in (recipe[:position][-40:], recipe[position:][:30])
    )
    return SurgeryError(f"{problem} The spot in --transforms: {before} >>>{after or '(the end)'}")


def parse(recipe: str) -> list[Invocation]:
    position = 0

    def skip(pattern: re.Pattern[str] = _SPACE) -> str:
        """Moves past the pattern, and returns the next character."""
        take(pattern, "")
        return recipe[position : position + 1]

    def take(pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        nonlocal position
        found = pattern.match(recipe, position)
        if not found:
            raise error_at(recipe, position, f"Expected {wanted}.")
        position = found.end()
        return found

    invocations = []
    while skip(_SEPARATOR):
        name = take(_NAME, "the name of a transform")
        arguments = []
        if skip() == "(":
            position += 1
            while skip(_SEPARATOR) != ")":
                key = take(_NAME, "a parameter or a closing bracket")
                take(
                    re.compile(r"\s*=\s*"), f"'=' after '{key[0]}', or a closing bracket before it"
                )
                value = take(_VALUE, "a value, with its closing quote if it has an opening one")
                arguments.append(Argument(key[0], value[value.lastindex or 0], key.start()))
            position += 1
        invocations.append(Invocation(name[0], arguments, name.start()))
    return invocations
