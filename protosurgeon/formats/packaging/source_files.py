"""Copies files from the SavedModel that a model was loaded from, and names those left behind."""

from __future__ import annotations

import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from protosurgeon.formats import saver
from protosurgeon.formats.packaging import variables
from protosurgeon.formats.packaging.unedited import Unedited
from protosurgeon.formats.saved_model import VARIABLES_PREFIX
from protosurgeon.model.model import Model
from protosurgeon.support.files import explained
from protosurgeon.support.fingerprints import Fingerprint
from protosurgeon.support.paths import stays_in
from protosurgeon.support.wording import listing

_FOLDERS = ("variables", "assets", "assets.extra", "debug")
_DESCRIPTIONS = ("keras_metadata.pb", "tfhub_module.pb")
"""These files describe the model as it was saved, to Keras and to TensorFlow Hub."""
_OF_THE_VALUES = ("variables", "fingerprint.pb")
_STILL_TRUE = re.compile(r"assets(\.extra)?/.*", re.DOTALL)


def copy_all(model: Model, unedited: Unedited, draft: Path) -> list[str]:
    """Copies an unedited SavedModel, and returns notes on what it leaves out."""
    checkpoint = model.store.checkpoint
    if checkpoint is None or not checkpoint.entries:  # Listing them refuses a damaged checkpoint.
        saver.with_values(model, saver.tensors_to_save(model, keep_keys=True))
    source = unedited.file
    folder = source.path.parent
    names = list(_files_of(source.path))
    if unedited.new_values:
        names = [name for name in names if name.parts[0] not in _OF_THE_VALUES]
    notes = _copy(source, names, draft)
    for name in _FOLDERS:
        if (folder / name).is_dir():
            (draft / name).mkdir(exist_ok=True)
            (draft / name).chmod((folder / name).stat().st_mode | stat.S_IRWXU)
    if unedited.new_values:
        variables.write(draft / VARIABLES_PREFIX, unedited.new_values)

    # Only now is it certain that the copies are of the files as they were loaded.
    source.require_match()
    if checkpoint:
        checkpoint.require_unchanged()
    for asset in model.assets.values():
        if asset.file:
            asset.file.require_match()
    return notes


def copy_what_stays_true(model: Model, draft: Path) -> list[str]:
    """Copies the assets that no node names, and returns notes on what an edited model loses."""
    source = model.package.file
    if source is None:
        return []
    if not source.matches():
        return [
            f"'{source.path}' has changed or was deleted, "
            "so the other files of its SavedModel were not copied."
        ]
    folder = source.path.parent
    declared = {Path("assets", name) for name in model.package.asset_names}
    unnamed = [
        name
        for name in _files_of(source.path)
        if _STILL_TRUE.fullmatch(name.as_posix())
        and name not in declared
        and not (draft / name).exists()
    ]
    notes = _copy(source, unnamed, draft)
    if stale := [name for name in _DESCRIPTIONS if (folder / name).exists()]:
        notes.append(f"Left out {listing(stale)}, which would describe the unedited model.")
    return notes + _other_graphs(model, "which would still compute the unedited model")


def name_losses(model: Model) -> list[str]:
    """Returns notes on what only a SavedModel can hold, for a result in another format."""
    source = model.package.file
    if source is None:
        return []
    names = (*_DESCRIPTIONS, "assets.extra")
    lost = [f"'{name}'" for name in names if (source.path.parent / name).exists()]
    if model.package.has_objects:
        lost.insert(0, "the object graph")
    notes = [f"Left out what only a SavedModel holds: {', '.join(lost)}."] if lost else []
    return notes + _other_graphs(model, "since this format holds only one graph")


def _other_graphs(model: Model, why: str) -> list[str]:
    others = model.package.other_tags
    if not others:
        return []
    noun = "graph" if len(others) == 1 else "graphs"
    return [f"Left out the {noun} tagged {listing(others)}, {why}."]


def _files_of(graph_file: Path) -> Iterator[Path]:
    """Yields the paths of a SavedModel's files, relative to its folder."""
    folder = graph_file.parent
    paths = [graph_file, *(folder / name for name in (*_DESCRIPTIONS, "fingerprint.pb"))]
    for name in _FOLDERS:
        paths += sorted((folder / name).rglob("*"))
    for path in paths:
        if path.is_file():
            yield path.relative_to(folder)


def _copy(source: Fingerprint, names: list[Path], draft: Path) -> list[str]:
    """Copies files with their modes. A link may lead out only where the graph's own does."""
    folder = source.path.parent
    is_download_cache = not stays_in(source.path, folder)
    linked = []
    for name in names:
        if not is_download_cache and not stays_in(folder / name, folder):
            linked.append(name.as_posix())
            continue
        target = draft / name
        if name == Path(source.path.name):
            target = draft / f"saved_model.{'pbtxt' if name.suffix == '.pbtxt' else 'pb'}"
        target.parent.mkdir(parents=True, exist_ok=True)
        with explained("read", folder / name):
            original = (folder / name).open("rb")
        with original, target.open("wb") as copy:
            shutil.copymode(folder / name, target)
            shutil.copyfileobj(original, copy)
    if linked:
        return [
            f"Left out {listing(linked)}, "
            "since a symbolic link there leads out of the model's folder."
        ]
    return []
