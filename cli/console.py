"""Prints reports, as text or as JSON, and shows progress."""

from __future__ import annotations

import dataclasses
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from protosurgeon.errors import SurgeryError

_PATIENCE_SECONDS = 0.7
_STDERR_DESCRIPTOR = 2


def report(result: Any, as_json: bool) -> None:
    if as_json:
        import json

        result = json.dumps(_plain(result), indent=2)
    say(result)


def report_finding(result: Any, as_json: bool, has_found: bool) -> NoReturn:
    """Prints a report, and exits with 1 where it tells of a fault or a difference."""
    report(result, as_json)
    sys.exit(1 if has_found else 0)


def say(*lines: object) -> None:
    """Prints lines, and makes a refusal of a failure to."""
    try:
        print(*lines, sep="\n", flush=True)
    except BrokenPipeError:
        raise  # typer ends quietly on that.
    except OSError as error:
        # Python would try the same stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SurgeryError(
            f"The work is done, but its report cannot be printed: {error.strerror}."
        ) from error


def _plain(value: Any) -> Any:
    """Returns a value as the dicts and lists that JSON can hold."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(value, "ok"):
            fields = {"ok": value.ok, **fields}
        return _plain(fields)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


@contextmanager
def progress() -> Iterator[None]:
    """Shows a bar on a terminal, once the work has taken long enough to need one."""
    if not sys.stderr.isatty():
        yield
        return
    with ExitStack() as stack:
        # The bar needs its own descriptor, since standard error is shut while TensorFlow runs.
        terminal = stack.enter_context(os.fdopen(os.dup(_STDERR_DESCRIPTOR), "w"))

        def show() -> None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TimeElapsedColumn

            columns = ("Working", BarColumn(), TimeElapsedColumn())
            bar = Progress(*columns, console=Console(file=terminal), transient=True)
            stack.enter_context(bar).add_task("", total=None)

        timer = threading.Timer(_PATIENCE_SECONDS, show)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
