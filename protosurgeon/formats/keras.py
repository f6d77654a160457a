"""Keras files, which Keras itself turns into a SavedModel."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names


def is_keras(path: Path) -> bool:
    """For a file that begins as HDF5 or as a zip archive does."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "metadata.json"} <= set(archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                raise SurgeryError(
                    f"'{path}' is an archive or a .keras file, and is cut short or corrupt. Download it again."
                ) from None
        return True


class Export:
    """A temporary SavedModel, which lasts as long as this object."""

    def __init__(self, path: Path, allow_code: bool) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="protosurgeon-")
        self.path = Path(self._folder.name, "saved_model")
        # It runs in the empty folder, so that no module beside the model gets imported.
        command = [
            sys.executable,
            "-m",
            "protosurgeon.runtime.keras_export",
            str(path),
            self._folder.name,
        ]
        environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "TF_USE_LEGACY_KERAS": "0"}
        subprocess.run(
            [*command, *["--allow-code"] * allow_code],
            env=environment,
            cwd=self._folder.name,
            capture_output=True,
        )
        report = Path(self._folder.name, "outcome.json")
        outcome: Any = (
            json.loads(report.read_text())
            if report.exists()
            else {"refusal": "Keras crashed on it"}
        )
        if "refusal" in outcome:
            raise SurgeryError(f"Cannot load '{path}': {outcome['refusal']}.")
        self.inputs, self.outputs = (
            _by_layer(outcome["inputs"], "in"),
            _by_layer(outcome["outputs"], "out"),
        )


def export(path: Path, allow_code: bool) -> Export:
    status = path.stat()
    return _export(path.absolute(), allow_code, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=2)
def _export(path: Path, allow_code: bool, _version: tuple[int, int]) -> Export:
    """Remembered, since verifying loads the source a second time."""
    return Export(path, allow_code)


def _by_layer(layers: list[str], prefix: str) -> dict[str, str]:
    """From each layer's name, numbered where it repeats, to its key in the signature."""
    keys: dict[str, str] = {}
    for index, layer in enumerate(layers):
        keys[names.unique(layer, keys)] = f"{prefix}{index}"
    return keys
