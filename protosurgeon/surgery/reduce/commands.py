"""Lets a shell command tell whether a model fails."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.model.model import Model

_PATH = "{}"
_CANNOT_START = (126, 127)
"""The exit codes with which a shell says that it could not start a program."""


class Command:
    """A model fails where the command exits as it did for the first one, and that is not with 0.

    The shell gets the user's command and the name of a temporary file, and no text of the model.
    """

    def __init__(self, command: str, write: Callable[[Model, Path], Path]) -> None:
        """`write` puts a model into a folder, and returns its path."""
        if _PATH not in command:
            raise SurgeryError(
                f"--fails needs {_PATH} for the model's path, as in 'python test.py {_PATH}'."
            )
        self._command = command
        self._write = write
        self._first_code: int | None = None

    def __call__(self, model: Model) -> bool:
        with tempfile.TemporaryDirectory(prefix="protosurgeon-") as folder:
            path = self._write(model, Path(folder))
            done = subprocess.run(
                self._command.replace(_PATH, shlex.quote(path.as_posix())),
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
        if self._first_code is None:
            self._first_code = done.returncode
            if done.returncode in _CANNOT_START:
                complaint = done.stderr.decode(errors="replace").strip()
                raise SurgeryError(f"The command of --fails cannot be started: {complaint}")
        return done.returncode != 0 and done.returncode == self._first_code
