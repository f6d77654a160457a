"""The entry point of the command line."""

import ctypes
import gc
import io
import os
import sys
from typing import NoReturn

from protosurgeon.errors import SurgeryError
from protosurgeon.support.terminal import printable

_EXIT_REFUSED = 2

# These are options of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_RETAINED_BYTES = 32 * 2**20


def main() -> None:
    _tune_process()
    from .parser import make_app  # Importing typer is quicker once the process is tuned.

    app = make_app(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # On Windows, typer would expand `--nodes '*'` into the names of files.
        app(prog_name="protosurgeon", windows_expand_args=False)
    except SurgeryError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse(
            "There is not enough memory for this model. "
            "Take a smaller part of it with `extract`, or use a larger machine."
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


def _refuse(message: str) -> NoReturn:
    print(printable(message), file=sys.stderr)
    sys.exit(_EXIT_REFUSED)
