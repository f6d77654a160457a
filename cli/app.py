"""The entry point."""

import ctypes
import gc
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

from protosurgeon.errors import SurgeryError
from protosurgeon.support.terminal import printable

from .commands import COMMANDS
from .dropins import DROP_INS

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for command in COMMANDS:
    app.command(command.__name__)(command)
for drop_in in DROP_INS:
    settings = {"allow_extra_args": True, "ignore_unknown_options": True}
    panel = "TensorFlow's tools, with their own flags"
    app.command(
        drop_in.__name__, context_settings=settings, add_help_option=False, rich_help_panel=panel
    )(drop_in)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"protosurgeon {version('protosurgeon')}")
        raise typer.Exit


@app.callback()
def protosurgeon(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A scalpel for TensorFlow graphs."""


def _reuse_freed_memory() -> None:
    """glibc hands a freed weight's pages back at once, and then faults them in again for the next weight."""
    trim_threshold, mmap_threshold = -1, -3
    for option in (trim_threshold, mmap_threshold):
        ctypes.CDLL(None).mallopt(option, 2**25)


def _refuse(message: str) -> NoReturn:
    print(printable(message), file=sys.stderr)
    sys.exit(2)


def main() -> None:
    if sys.platform == "linux":
        _reuse_freed_memory()
    # A graph is a million long-lived objects, which the collector would scan again and again.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # else numpy starts threads that only spin
    # typer would prepare the flags of all commands, which takes a tenth of a small merge.
    named = [command for command in app.registered_commands if command.name in sys.argv[1:2]]
    app.registered_commands = named or app.registered_commands
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="protosurgeon")
    except SurgeryError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse(
            "There is not enough memory for this model. Cut it down with `extract`, or use a larger machine."
        )
    finally:
        gc.freeze()  # nor at exit
