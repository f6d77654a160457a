"""Calls functions in a child process, so that a crash in native code cannot end the program.

One child serves all calls, one at a time, since it takes seconds to load TensorFlow. It is replaced
after a crash, and ends with the program.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

Result = TypeVar("Result")

_STDOUT = 1
_STDERR = 2
_CHILD_CODE = f"""
import sys
sys.path[:] = sys.argv[2:]
from {__name__} import serve
serve(sys.argv[1])
"""


class CrashError(Exception):
    """The child process ended before it had answered."""


class _Child:
    """Holds a running process, and the pipes to it."""

    def __init__(self, first_import: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _CHILD_CODE, first_import, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        atexit.register(self.stop)

    @property
    def is_running(self) -> bool:
        """Returns False also in a fork of the program, which thus starts a child of its own."""
        return self._process.poll() is None

    def ask(self, request: object) -> Any:
        """Sends a request, and waits for the answer."""
        process = self._process
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise CrashError(_describe_end(self.stop())) from error
        except BaseException:
            # After an interrupt, the next request would get the answer to this one.
            self.stop()
            raise

    def stop(self) -> int:
        """Ends the process if it still runs, and returns its exit code."""
        atexit.unregister(self.stop)
        self._process.kill()
        with suppress(OSError), self._process:  # Leaving the block closes the pipes.
            pass
        return self._process.wait()


_lock = threading.Lock()
_is_child = threading.Event()
_children: list[_Child] = []
"""Holds the latest child, once there is one."""


def warm_up(module: str) -> None:
    """Starts the child unless it runs, and lets it import a module while the program goes on."""
    with _lock:
        _running_child(module)


def call_in_child(function: Callable[..., Result], *arguments: Any) -> Result:
    """Returns what a module-level function returns in the child, or raises what it raises."""
    if _is_child.is_set():
        return function(*arguments)
    with _lock:
        result, error = _running_child(__name__).ask((function, arguments))
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _running_child(first_import: str) -> _Child:
    if _children and not _children[0].is_running:
        _children.pop().stop()
    if not _children:
        _children.append(_Child(first_import))
    return _children[0]


def _describe_end(exit_code: int) -> str:
    if exit_code < 0:
        return f"it crashed with signal {-exit_code}"
    return f"it crashed with exit code {exit_code}"


def serve(first_import: str) -> None:
    """Answers requests until the program closes the pipe. This is all that the child does."""
    _is_child.set()
    with os.fdopen(os.dup(_STDOUT), "wb") as answers, suppress(EOFError):
        os.dup2(_STDERR, _STDOUT)  # What a library prints must not end up among the answers.
        import_module(first_import)
        while True:
            pickle.dump(_answer(), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


def _answer() -> tuple[Any, Exception | None]:
    """Reads a request, and returns its result and its error, of which one is None."""
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error
