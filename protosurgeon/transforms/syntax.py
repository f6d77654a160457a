"""Parses recipes such as `remove_nodes(op=Identity, op=CheckNumerics) fold_constants`."""

from __future__ import annotations

import re
from typing import NamedTuple

from protosurgeon.errors import SurgeryError

_NAME = re.compile(r"\w+", re.ASCII)
_EQUALS = re.compile(r"\s*=\s*")
_VALUE = re.compile(
    r"""
    "((?:\\.|[^"\\])*)"     # in double quotes, where a backslash escapes one
    | '([^']*)'             # in single quotes
    | ([^\s,()="']+)        # bare
    """,
    re.VERBOSE,
)
_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,]*")
_SHOWN_BEFORE = 40
_SHOWN_AFTER = 30


class Argument(NamedTuple):
    """One `key=value` of a recipe, and where in the text it starts."""

    key: str
    value: str
    position: int


class Invocation(NamedTuple):
    """One transform of a recipe, and where in the text it starts."""

    name: str
    arguments: list[Argument]
    position: int


def parse(recipe: str) -> list[Invocation]:
    """Returns the transforms of a recipe, in order."""
    return _Parser(recipe).invocations()


def error_at(recipe: str, position: int, problem: str) -> SurgeryError:
    """Returns an error that points at a spot in a recipe."""
    before = " ".join(recipe[:position][-_SHOWN_BEFORE:].split())
    after = " ".join(recipe[position:][:_SHOWN_AFTER].split()) or "(the end)"
    return SurgeryError(f"{problem} The spot in --transforms: {before} >>>{after}")


class _Parser:
    def __init__(self, recipe: str) -> None:
        self._recipe = recipe
        self._position = 0

    def invocations(self) -> list[Invocation]:
        found = []
        while self._peek_past(_SEPARATOR):
            name = self._take(_NAME, "the name of a transform")
            arguments = self._arguments() if self._peek_past(_SPACE) == "(" else []
            found.append(Invocation(name[0], arguments, name.start()))
        return found

    def _arguments(self) -> list[Argument]:
        """Reads from an opening bracket to its closing one."""
        arguments = []
        self._position += len("(")
        while self._peek_past(_SEPARATOR) != ")":
            key = self._take(_NAME, "a parameter or a closing bracket")
            self._take(_EQUALS, f"'=' after '{key[0]}', or a closing bracket before it")
            value = self._take(_VALUE, "a value, with its closing quote if it has an opening one")
            unquoted = next(group for group in value.groups() if group is not None)
            arguments.append(Argument(key[0], unquoted, key.start()))
        self._position += len(")")
        return arguments

    def _peek_past(self, filler: re.Pattern[str]) -> str:
        """Moves past some filler, and returns the next character, or none at the end."""
        self._take(filler, "")
        return self._recipe[self._position : self._position + 1]

    def _take(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        found = pattern.match(self._recipe, self._position)
        if not found:
            raise error_at(self._recipe, self._position, f"Expected {expected}.")
        self._position = found.end()
        return found
