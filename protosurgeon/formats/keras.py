"""Has Keras turn one of its files into a temporary SavedModel."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections import deque
from pathlib import Path
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.support.fingerprints import Fingerprint

_recent_exports: deque[Export] = deque(maxlen=2)
"""Verifying loads its sources a second time, and an export takes seconds."""


def is_keras_archive(path: Path) -> bool:
    """Tells whether a zip archive is a .keras file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "metadata.json"} <= set(archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise SurgeryError(
            f"'{path}' is an archive or a .keras file, and is cut short or corrupt. "
            "Download it again."
        ) from error


def export(path: Path, allow_code: bool) -> Export:
    """Returns the export of a Keras file as it is now."""
    path = path.absolute()
    for recent in list(_recent_exports):
        if recent.is_of(path, allow_code):
            return recent
    new = Export(path, allow_code)
    _recent_exports.append(new)
    return new


class Export:
    """A temporary SavedModel, which lasts as long as this object.

    `inputs` and `outputs` map each layer's name to its key in the SavedModel's signature.
    """

    def __init__(self, source: Path, allow_code: bool) -> None:
        self._source = Fingerprint(source, whole=True)
        self._allow_code = allow_code
        self._folder = tempfile.TemporaryDirectory(prefix="protosurgeon-")
        outcome = _run_keras(source, Path(self._folder.name), allow_code)
        self._source.require_match()
        if "refusal" in outcome:
            raise SurgeryError(f"Cannot load '{source}': {outcome['refusal']}.")
        self.path = Path(self._folder.name, "saved_model")
        self.inputs = _keys_by_layer(outcome["inputs"], "in")
        self.outputs = _keys_by_layer(outcome["outputs"], "out")

    def is_of(self, source: Path, allow_code: bool) -> bool:
        """Tells whether exporting that file now would give the same."""
        is_same_request = source == self._source.path and allow_code == self._allow_code
        return is_same_request and self._source.matches()


def _run_keras(source: Path, folder: Path, allow_code: bool) -> Any:
    """Runs runtime/keras_export.py, and returns its outcome."""
    command = [sys.executable, "-m", "protosurgeon.runtime.keras_export", str(source), str(folder)]
    if allow_code:
        command.append("--allow-code")
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "TF_USE_LEGACY_KERAS": "0"}
    # It runs in the empty folder, so that no module beside the model gets imported.
    subprocess.run(command, env=environment, cwd=folder, capture_output=True)
    outcome_file = folder / "outcome.json"
    if not outcome_file.exists():
        return {"refusal": "Keras crashed on it"}
    return json.loads(outcome_file.read_text())


def _keys_by_layer(layers: list[str], prefix: str) -> dict[str, str]:
    """Maps each layer's name, numbered where it repeats, to its key in the signature."""
    keys: dict[str, str] = {}
    for index, layer in enumerate(layers):
        keys[names.unique(layer, keys)] = f"{prefix}{index}"
    return keys
