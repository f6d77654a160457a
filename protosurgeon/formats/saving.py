"""Decides where and how a model is written."""

from __future__ import annotations

import re
import shutil
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias, get_args

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import graphdef
from protosurgeon.formats.checkpoint import STATE_FILE
from protosurgeon.model.model import Model, require_graph
from protosurgeon.model.signatures.interface import left_out
from protosurgeon.runtime.checkpoints import SHARD
from protosurgeon.support.choices import Format
from protosurgeon.support.files import explained, replacing
from protosurgeon.support.paths import PathLike, as_path
from protosurgeon.support.wording import listing, not_found

Preparation: TypeAlias = Callable[[Model], None]

BARE_FORMATS = ("pb", "pbtxt")
_FORMATS_OF_WEIGHTS = ("checkpoint", "npz")
FOLDER_FORMATS = ("checkpoint", "saved-model")

_FORMATS = get_args(Format)
_FORMAT_BY_SUFFIX = {".pb": "pb", ".bytes": "pb", ".pbtxt": "pbtxt", ".meta": "meta", ".npz": "npz"}
_SAVED_MODEL_FILES = (
    r"saved_model\.pb(txt)?|fingerprint\.pb|keras_metadata\.pb|tfhub_module\.pb"
    rf"|variables/variables\.(index|data{SHARD})"
)


class Destination:
    """A path and a format to write. It is made first, so that a bad path costs no work.

    `name` is the prefix of a checkpoint's files, and `side_files` are copied into a folder.
    """

    def __init__(
        self,
        output: PathLike,
        format: str | None = None,
        force: bool = False,
        name: str = "model",
        default_format: str = "",
    ) -> None:
        self.path = as_path(output)
        self.format = _choose_format(self.path, format, default_format)
        self.side_files: Sequence[Path] = ()
        self._force = force
        self._name = name
        if Path(name).name != name or name in ("", ".", "..", STATE_FILE):
            raise SurgeryError(
                f"--name '{name}' cannot be the prefix of a checkpoint's files. Give a plain name."
            )
        if self.format in FOLDER_FORMATS:
            with explained("write", self.path):
                self._require_usable_folder()

    def _require_usable_folder(self) -> None:
        if self.path.exists() and any(self.path.iterdir()) and not self._force:
            raise SurgeryError(
                f"The folder '{self.path}' is not empty. "
                "Name another, or write into it with --force."
            )
        if self.format == "checkpoint" and any(self.path.glob("saved_model.pb*")):
            raise SurgeryError(
                f"The SavedModel in '{self.path}' would be loaded instead of a checkpoint written "
                "there. Name another folder."
            )

    def protect(self, inputs: Iterable[Path | None]) -> None:
        """Refuses to replace one of the inputs, unless that is forced."""
        with explained("write", self.path):
            if self._force or not self.path.exists():
                return
            if any(path and path.exists() and path.samefile(self.path) for path in inputs):
                raise SurgeryError(
                    f"'{self.path}' is an input. Write to another path, or replace it with --force."
                )

    def require_room_for(self, model: Model) -> None:
        """Refuses a format that would drop the model's trained values, or that needs its graph."""
        if self.format not in _FORMATS_OF_WEIGHTS:
            require_graph(model)
        if self.format not in BARE_FORMATS:
            return
        holders = [name for name in model.store.holders() if name in model.graph]
        if holders:
            raise SurgeryError(
                f"A bare GraphDef cannot hold the values of {listing(holders, 2)}. Use `freeze` to "
                "put them into the graph, --format checkpoint or saved-model to keep them, or a "
                ".meta for the structure alone."
            )

    def write(self, model: Model, prepare: Preparation | None = None) -> list[str]:
        """Writes a model, whole or not at all, and returns notes on what is left out.

        `prepare` edits the copy that is written into a folder, unless the source's files will do.
        """
        if self.format in FOLDER_FORMATS:
            return self._write_folder(model, prepare)
        with replacing(self.path) as file:
            _keep_private(Path(file.name), model)
            return self._write_file(model, file)

    def _write_file(self, model: Model, file: BinaryIO) -> list[str]:
        if self.format == "npz":
            from protosurgeon.formats import npz

            return npz.write(model, file)
        if self.format == "meta":
            from protosurgeon.formats.packaging import checkpoint, meta_graph, source_files

            copy = meta_graph.working_copy(model)
            checkpoint.write_meta(copy, file)
            return copy.notes + source_files.name_losses(model)
        if self.format == "pb":
            graphdef.write_binary(model.graph, file)
        else:
            graphdef.write_text(model.graph, file)
        keys = model.interface.other_keys()
        return [left_out(keys, "A GraphDef cannot hold signatures.")] if keys else []

    def _write_folder(self, model: Model, prepare: Preparation | None) -> list[str]:
        from protosurgeon.formats.packaging import source_files, unedited
        from protosurgeon.support.folders import replacing_in_folder

        same = unedited.compare_with_source(model) if self.format == "saved-model" else None
        with replacing_in_folder(self.path, self._own_files()) as draft:
            if same:
                notes = source_files.copy_all(model, same, draft)
                if same.new_values:
                    _keep_files_private(draft / "variables", model)
            else:
                notes = self._write_anew(model, prepare, draft)
            for side_file in self.side_files:
                if (draft / side_file.name).exists():
                    raise SurgeryError(
                        f"--copy '{side_file.name}' would replace a file of the model itself."
                    )
                shutil.copyfile(side_file, draft / side_file.name)
        return notes

    def _write_anew(self, model: Model, prepare: Preparation | None, draft: Path) -> list[str]:
        from protosurgeon.formats.packaging import checkpoint, meta_graph, saved_model, source_files

        if not model.has_graph:
            notes = checkpoint.write_without_graph(model, draft, self._name)
            _keep_files_private(draft, model)
            return notes
        copy = meta_graph.working_copy(model)
        copy.package.drop_duplicates(copy.graph)
        if prepare:
            prepare(copy)
        if self.format == "checkpoint":
            checkpoint.write_checkpoint(copy, draft, self.path, self._name)
        else:
            saved_model.write_saved_model(copy, draft)
        _keep_files_private(draft, model)
        if self.format == "checkpoint":
            return copy.notes + source_files.name_losses(model)
        return copy.notes + source_files.copy_what_stays_true(model, draft)

    def _own_files(self) -> re.Pattern[str]:
        """Returns a pattern for the files of a model that is already in the folder."""
        if self.format == "checkpoint":
            return re.compile(rf"{STATE_FILE}|{re.escape(self._name)}\.(meta|index|data{SHARD})")
        return re.compile(_SAVED_MODEL_FILES)


def _keep_files_private(folder: Path, model: Model) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            _keep_private(path, model)


def _keep_private(path: Path, model: Model) -> None:
    """Denies a new file to those who cannot read the files that the model came from."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & ~model.origin.permissions:
        path.chmod(mode & model.origin.permissions)


def _choose_format(path: Path, format: str | None, default: str) -> str:
    """Returns the format that was asked for, or that of the suffix, or the default."""
    if format and format not in _FORMATS:
        raise not_found("format", format, _FORMATS)
    chosen = format or _FORMAT_BY_SUFFIX.get(path.suffix.lower(), default)
    if not chosen:
        suffixes = listing(_FORMAT_BY_SUFFIX, last="or")
        raise SurgeryError(
            f"The name '{path}' does not say which format to write. End it in {suffixes}, "
            "or give --format checkpoint or --format saved-model."
        )
    return chosen
