"""Holds what the ONNX runtime and the LiteRT converter have in common."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.runtime.engine import gist
from protosurgeon.support.isolation import CrashError, call_in_child
from protosurgeon.support.silence import silenced

Labels: TypeAlias = Mapping[str, str]
"""Maps each input or output name of the converted file to a tensor's full name, in order."""

RunFile: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]
"""Runs a converted file. It takes the inputs and returns the outputs, both by label."""

_OP_IN_ERROR = re.compile(r"(?<='tf\.)\w+(?=' op)|(?<=No Op registered for )\w+")

Result = TypeVar("Result")


class UnconvertedError(RunError):
    """A converter or its runtime failed. `ops` lists the ops that it blamed."""

    def __init__(self, message: str, ops: Iterable[str]) -> None:
        super().__init__(message)
        self.ops = sorted(set(ops))


def require(extra: str, *modules: str) -> None:
    """Refuses to go on unless the modules are installed, and names the extra that has them."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise SurgeryError(f"This target needs {module}: pip install 'protosurgeon[{extra}]'")


@contextmanager
def third_party(failure: str) -> Iterator[None]:
    """Silences the block, and turns its error into an UnconvertedError that says `failure`."""
    with silenced():
        try:
            yield
        except SurgeryError:
            raise
        except Exception as error:  # These libraries raise errors of every kind.
            ops = _OP_IN_ERROR.findall(str(error))
            raise UnconvertedError(f"{failure}: {gist(error)}.", ops) from error


def isolated(failure: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a module-level function in a child process, as `third_party` would in this one.

    That is for native code that may crash, which also becomes an UnconvertedError.
    """
    try:
        result: Result = call_in_child(_guarded, failure, function, arguments)
    except CrashError as error:
        raise UnconvertedError(f"{failure}: {error}.", []) from error
    return result


def _guarded(failure: str, function: Callable[..., Result], arguments: Iterable[Any]) -> Result:
    with third_party(failure):
        return function(*arguments)
