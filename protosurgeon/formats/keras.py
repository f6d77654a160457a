"""Has Keras turn one of its files into a temporary SavedModel."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import zipfile
from collections import deque
from pathlib import Path
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.model.model import Model
from protosurgeon.runtime.checkpoints import Checkpoint
from protosurgeon.runtime.keras_export import OUTCOME, REQUEST, Request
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
            f"'{path}' is an archive or a .keras file, and is truncated or corrupt. "
            "Download it again."
        ) from error


def is_keras_json(path: Path) -> bool:
    """Tells whether a file holds what a Keras model's `to_json` returns."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and {"class_name", "config"} <= content.keys()


def export(request: Request) -> Export:
    """Returns the export of a Keras file as it is now."""
    for recent in list(_recent_exports):
        if recent.is_of(request):
            return recent
    new = Export(request)
    if not request.custom_objects:  # That file may import others, which may change unnoticed.
        _recent_exports.append(new)
    return new


class Export:
    """A temporary SavedModel, which lasts as long as this object."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._sources = [Fingerprint(path, whole=True) for path in _files_of(request)]
        self._folder = tempfile.TemporaryDirectory(prefix="protosurgeon-")
        outcome = _run_keras(request, Path(self._folder.name))
        for source in self._sources:
            source.require_match()
        if "refusal" in outcome:
            raise SurgeryError(f"Cannot load '{request.file}': {outcome['refusal']}.")
        self.path = Path(self._folder.name, "saved_model")
        self.is_built_anew: bool = outcome.pop("is_built_anew")
        self.layers: dict[str, list[str]] = outcome

    def is_of(self, request: Request) -> bool:
        """Tells whether exporting those files now would give the same."""
        return request == self._request and all(source.matches() for source in self._sources)


def name_after_layers(model: Model, layers: dict[str, list[str]]) -> None:
    """Replaces the keys in0, ... and out0, ... by layers' names, numbered where they repeat."""
    model.inputs = _by_layer(model.inputs, "in", layers["inputs"])
    model.outputs = _by_layer(model.outputs, "out", layers["outputs"])


def _by_layer(tensors: dict[str, str], prefix: str, layers: list[str]) -> dict[str, str]:
    renamed: dict[str, str] = {}
    for index, layer in enumerate(layers):
        renamed[names.unique(layer, renamed)] = tensors[f"{prefix}{index}"]
    return renamed


def _files_of(request: Request) -> list[Path]:
    if request.weights is None:
        return [Path(request.file)]
    weights = Path(request.weights)
    weight_files = [weights] if weights.is_file() else Checkpoint(weights).files
    return [Path(request.file), *weight_files]


def _run_keras(request: Request, folder: Path) -> Any:
    """Runs runtime/keras_export.py, and returns its outcome."""
    (folder / REQUEST).write_text(json.dumps(request))
    command = [sys.executable, "-m", "protosurgeon.runtime.keras_export", str(folder)]
    # It runs in its own folder, so that no module beside the model gets imported.
    subprocess.run(command, cwd=folder, capture_output=True)
    if not (folder / OUTCOME).exists():
        return {"refusal": "Keras crashed on it"}
    return json.loads((folder / OUTCOME).read_text())
