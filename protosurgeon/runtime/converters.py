"""Holds what the ONNX runtime and the LiteRT converter have in common."""

from __future__ import annotations

import importlib.util
import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.runtime.engine import gist
from protosurgeon.support.silence import silenced

Labels: TypeAlias = Mapping[str, str]
"""Maps each input or output name of the converted file to a tensor's full name, in order."""

RunFile: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]
"""Runs a converted file. It takes the inputs and returns the outputs, both by label."""

_OP_IN_ERROR = re.compile(r"(?<='tf\.)\w+(?=' op)|(?<=No Op registered for )\w+")

_conversion_lock = threading.Lock()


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


@contextmanager
def converting(failure: str) -> Iterator[None]:
    """Runs one converter at a time, since they keep global state, and leaves no trace of it."""
    with _conversion_lock, _log_settings_kept(), third_party(failure):
        yield


@contextmanager
def _log_settings_kept() -> Iterator[None]:
    """Keeps absl from configuring logging."""
    # absl calls logging.basicConfig if the root has no handler. This is the one used in that case.
    handler = logging.lastResort or logging.NullHandler()
    needs_handler = not logging.root.handlers
    if needs_handler:
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        if needs_handler:
            logging.root.removeHandler(handler)
