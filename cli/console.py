"""What the commands print."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError, VerificationError
from protosurgeon.support import terminal
from protosurgeon.support.wording import count

if TYPE_CHECKING:
    from protosurgeon.model.model import Model

_PATIENCE_SECONDS = 0.7


def report(result: Any, as_json: bool) -> None:
    say(json.dumps(_plain(result), indent=2) if as_json else result)


def say(*lines: object) -> None:
    try:
        print(*lines, sep="\n", flush=True)
    except BrokenPipeError:
        raise  # typer ends quietly on that
    except OSError as error:
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
        )  # or Python would try again at exit
        raise SurgeryError(
            f"The work is done, but its report cannot be printed: {error.strerror}."
        ) from error


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _plain({"ok": value.ok, **fields} if hasattr(value, "ok") else fields)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def free_default(name: str, force: bool) -> str:
    if os.path.lexists(name) and not force:
        raise SurgeryError(
            f"'{name}' exists already. Name the output with -o, or replace it with --force."
        )
    return name


def make(
    verb: Callable[..., Model], options: dict[str, Any], as_json: bool, default: str | None = None
) -> None:
    """Runs a verb that writes a model, and reports on it."""
    if options["output"] is None:
        if default is None:
            raise SurgeryError("Say where to write the result, with -o.")
        format = options.get("format")
        suffix = (
            ""
            if format in ("checkpoint", "saved-model")
            else f".{format}"
            if format
            else Path(default).suffix
        )
        options["output"] = free_default(Path(default).stem + suffix, options["force"])
    try:
        with progress():
            model = verb(**options)
    except VerificationError as error:
        report({"output": None, "verification": error.verification} if as_json else error, as_json)
        sys.exit(1)
    nodes = len(model.outline)
    if as_json:
        facts = {
            "output": options["output"],
            "nodes": nodes,
            "inputs": model.inputs,
            "outputs": model.outputs,
        }
        report(
            {
                **facts,
                "notes": model.notes,
                "steps": model.steps,
                "costs": model.costs,
                "verification": model.verification,
            },
            as_json,
        )
        return
    written = terminal.printable(f"Wrote {options['output']}: {count(nodes, 'node')}.")
    say(*map(terminal.printable, model.notes), *filter(None, [model.verification]), written)


@contextmanager
def progress() -> Iterator[None]:
    """On a terminal, shows a bar once the work has taken long enough to need one."""
    if not sys.stderr.isatty():
        yield
        return
    with ExitStack() as stack:
        # A descriptor of its own, since standard error is shut while TensorFlow runs.
        terminal = stack.enter_context(os.fdopen(os.dup(2), "w"))

        def show() -> None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TimeElapsedColumn

            console = Console(file=terminal)
            bar = Progress(
                "Working", BarColumn(), TimeElapsedColumn(), console=console, transient=True
            )
            stack.enter_context(bar).add_task("", total=None)

        timer = threading.Timer(_PATIENCE_SECONDS, show)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
