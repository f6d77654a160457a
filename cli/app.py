"""The entry point of the command line."""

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

_EXIT_REFUSED = 2

# These are options of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_RETAINED_BYTES = 32 * 2**20

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for command in COMMANDS:
    app.command(command.__name__)(command)
for drop_in in DROP_INS:
    register = app.command(
        drop_in.__name__,
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
        add_help_option=False,
        rich_help_panel="TensorFlow's tools, with their own flags",
    )
    register(drop_in)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"protosurgeon {version('protosurgeon')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, help="Show the version.")


@app.callback()
def protosurgeon(version: Annotated[bool, _VERSION] = False) -> None:
    """A scalpel for TensorFlow graphs."""


def main() -> None:
    _tune_process()
    _drop_other_commands()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="protosurgeon")
    except SurgeryError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse(
            "There is not enough memory for this model. "
            "Cut it down with `extract`, or use a larger machine."
        )
    finally:
        gc.freeze()  # The collector would run once more at exit.


def _tune_process() -> None:
    """Makes the settings that save time, and that a library must leave to its program."""
    if sys.platform == "linux":
        # glibc would hand a freed weight's pages back, and fault them in again for the next one.
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _RETAINED_BYTES)
    # A graph is a million long-lived objects, which the collector would scan again and again.
    gc.disable()
    # numpy would start threads that only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _drop_other_commands() -> None:
    """Spares typer the flags of all other commands, which would take a tenth of a small merge."""
    named = [command for command in app.registered_commands if command.name in sys.argv[1:2]]
    if named:
        app.registered_commands = named


def _refuse(message: str) -> NoReturn:
    print(printable(message), file=sys.stderr)
    sys.exit(_EXIT_REFUSED)
