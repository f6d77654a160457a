"""Where and how a model is written."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import graphdef
from protosurgeon.model.model import Model
from protosurgeon.runtime.checkpoints import SHARD
from protosurgeon.support.files import explained, replacing
from protosurgeon.support.paths import PathLike, as_path
from protosurgeon.support.wording import listing, not_found

BARE_FORMATS = ("pb", "pbtxt")
FOLDER_FORMATS = ("checkpoint", "saved-model")

_FORMATS = (*BARE_FORMATS, "meta", *FOLDER_FORMATS)
_SUFFIXES = {".pb": "pb", ".bytes": "pb", ".pbtxt": "pbtxt", ".meta": "meta"}
_SAVED_MODEL_FILES = rf"saved_model\.pb(txt)?|(fingerprint|keras_metadata)\.pb|variables/variables\.(index|data{SHARD})"


class Destination:
    """Made before the work starts, so that a path that will not do costs no time."""

    def __init__(
        self,
        output: PathLike,
        format: str | None = None,
        force: bool = False,
        name: str = "model",
        default_format: str = "",
    ) -> None:
        self.path, self._force, self._name = as_path(output), force, name
        self.side_files: Sequence[Path] = ()
        if format and format not in _FORMATS:
            raise not_found("format", format, _FORMATS)
        self.format = format or _SUFFIXES.get(self.path.suffix.lower(), default_format)
        if not self.format:
            raise SurgeryError(
                f"The name '{self.path}' does not say which format to write. End it in "
                f"{listing(_SUFFIXES, last='or')}, or give --format checkpoint or --format saved-model."
            )
        if Path(name).name != name or name in ("", ".", "..", "checkpoint"):
            raise SurgeryError(
                f"--name '{name}' cannot be the prefix of a checkpoint's files. Give a plain name."
            )
        with explained("write", self.path):
            if (
                self.format in FOLDER_FORMATS
                and self.path.exists()
                and any(self.path.iterdir())
                and not force
            ):
                raise SurgeryError(
                    f"The folder '{self.path}' is in use. Name another, or write into it with --force."
                )
            if self.format == "checkpoint" and any(self.path.glob("saved_model.pb*")):
                raise SurgeryError(
                    f"The SavedModel in '{self.path}' would hide a checkpoint. Name another folder."
                )

    def protect(self, inputs: Iterable[Path | None]) -> None:
        with explained("write", self.path):
            exists = self.path.exists()
            is_input = exists and any(
                path and path.exists() and path.samefile(self.path) for path in inputs
            )
        if is_input and not self._force:
            raise SurgeryError(
                f"'{self.path}' is an input. Write to another path, or replace it with --force."
            )

    def require_room_for(self, model: Model) -> None:
        """Trained values are never dropped unasked."""
        if self.format in BARE_FORMATS and (
            held := [
                name
                for name in (*model.weights.variables, *model.weights.tables, *model.weights.opaque)
                if name in model.outline
            ]
        ):
            raise SurgeryError(
                f"A bare GraphDef cannot hold the values of {listing(held, 2)}. Use `freeze` to put them into the "
                "graph, --format checkpoint or saved-model to keep them, or a .meta for the structure alone."
            )

    def write(self, model: Model) -> None:
        if self.format in BARE_FORMATS:
            with replacing(self.path) as file:
                (graphdef.write_binary if self.format == "pb" else graphdef.write_text)(model, file)
            return
        from protosurgeon.formats import packaging
        from protosurgeon.support import folders

        if self.format == "meta":
            with replacing(self.path) as file:
                packaging.write_meta(model, file)
            return
        is_checkpoint = self.format == "checkpoint"
        own = (
            rf"checkpoint|{re.escape(self._name)}\.(meta|index|data{SHARD})"
            if is_checkpoint
            else _SAVED_MODEL_FILES
        )
        with folders.replacing_in_folder(self.path, re.compile(own)) as draft:
            if is_checkpoint:
                packaging.write_checkpoint(model, draft, self.path, self._name)
            else:
                packaging.write_saved_model(model, draft)
            for side_file in self.side_files:
                if (draft / side_file.name).exists():
                    raise SurgeryError(
                        f"--copy '{side_file.name}' would replace a file of the model itself."
                    )
                shutil.copyfile(side_file, draft / side_file.name)
