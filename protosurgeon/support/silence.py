"""Keeps TensorFlow and the converters from printing, while the program's other threads still can.

Their C++ code logs to file descriptor 2 whatever their settings say, and that descriptor is one for
the whole process. So it leads nowhere for as long as any thread is silenced. Meanwhile `sys.stderr`
takes what the other threads write to a duplicate of the original descriptor.
"""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TextIO

_STDERR = 2

_lock = threading.RLock()
_silenced_threads: list[int] = []
"""Holds a thread's id once for each `silenced` block that it is in."""
_undo = ExitStack()


@contextmanager
def silenced() -> Iterator[None]:
    """Discards what this thread prints in the block, and what any C++ code logs meanwhile."""
    thread = threading.get_ident()
    try:
        with _lock:
            _silenced_threads.append(thread)
            if len(_silenced_threads) == 1:
                _divert_output()
        yield
    finally:
        with _lock:
            _silenced_threads.remove(thread)
            if not _silenced_threads:
                _undo.close()


def _divert_output() -> None:
    try:
        original = os.dup(_STDERR)
    except OSError:  # The program has no standard error, as under pythonw.
        return
    _undo.callback(os.close, original)

    # A log handler may still hold the stream that the program began with.
    for stream in {sys.stdout, sys.stderr, sys.__stderr__}:
        # A stream may be None or closed, or take no attributes.
        with suppress(AttributeError, OSError, ValueError):
            _filter_writes(stream, original)

    _undo.callback(os.dup2, original, _STDERR)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, _STDERR)
    os.close(nowhere)


def _filter_writes(stream: Any, original: int) -> None:
    """Replaces the stream's `write` and not the stream, since log handlers keep hold of streams."""
    plain_write = stream.write
    bypass = _bypass_for(stream, original)

    def write(text: str) -> Any:
        if threading.get_ident() in _silenced_threads:
            return len(text)
        with _lock:
            if bypass and not bypass.closed:
                bypass.write(text)
                bypass.flush()
                return len(text)
        return plain_write(text)

    had_own_write = "write" in vars(stream)
    stream.write = write
    if had_own_write:
        _undo.callback(setattr, stream, "write", plain_write)
    else:
        _undo.callback(delattr, stream, "write")
    if bypass:
        stream.flush()


def _bypass_for(stream: Any, original: int) -> TextIO | None:
    """Opens a stream to the original standard error, if that is where this stream writes."""
    if not isinstance(stream, io.TextIOWrapper):
        return None
    with suppress(io.UnsupportedOperation):
        if stream.fileno() == _STDERR:
            return _undo.enter_context(
                open(original, "w", encoding=stream.encoding, errors=stream.errors, closefd=False)
            )
    return None
