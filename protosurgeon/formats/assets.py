"""Finds the files that a model's nodes name, such as vocabularies, and copies them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.model import collections
from protosurgeon.model.assets import Asset
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.support.fingerprints import Fingerprint
from protosurgeon.support.paths import stays_in

FOLDER = "assets"


def find(model: Model, home: Path | None, named: Path | None) -> None:
    """Fills in `model.assets` from the folder that the user named, or else from the model's own."""
    for name, stored_path in _stored_paths(model).items():
        if name not in model.graph:
            continue
        if path := _locate(stored_path, home, named):
            model.assets[name] = Asset(stored_path, Fingerprint(path.absolute()))
        else:
            model.assets.setdefault(name, Asset(stored_path, None))
    # From here on `model.assets` owns these, and saving declares them anew.
    model.collections.proto.ClearField("asset_file_def")
    model.collections.set_names(collections.ASSETS, [])


def _stored_paths(model: Model) -> dict[str, str]:
    """Returns the path that each node stands for: declared assets, and files that are read."""
    paths = {}
    for declared in model.collections.asset_files():
        paths[names.node_of(declared.tensor_info.name)] = declared.filename
    for name, asset in model.assets.items():
        paths[name] = asset.name
    for reader in model.graph.find(op=kinds.TEXT_FILE_INITIALIZERS | {"ReadFile"}):
        with suppress(SurgeryError):  # A broken graph must still open.
            for node in _producers_of_path(reader):
                if node.op == "Const" and node.output.dtype == "string" and node.value.size == 1:
                    paths.setdefault(node.name, node.value.item().decode(errors="surrogateescape"))
    return paths


def _producers_of_path(reader: Node) -> list[Node]:
    """Returns the nodes that give a reader its path. TensorFlow 2 passes it through a variable."""
    if not reader.inputs:
        return []
    producer = walks.origin(reader.inputs[-1]).node
    if producer.op != "ReadVariableOp":
        return [producer]
    variable = walks.origin(producer.inputs[0])
    assignments = [node for node in variable.consumers if node.op == "AssignVariableOp"]
    return [walks.origin(assignment.inputs[-1]).node for assignment in assignments]


def _locate(stored_path: str, home: Path | None, named: Path | None) -> Path | None:
    """Returns the file for a stored path. Only in the named folder may a link lead out."""
    matches: list[Path] = []
    if named:
        matches += _matches_in(named, stored_path)
    if home:
        at_home = [*_matches_in(home / FOLDER, stored_path), *_matches_in(home, stored_path)]
        matches += [path for path in at_home if stays_in(path, home)]
    return matches[0] if matches else None


def _matches_in(folder: Path, stored_path: str) -> Iterator[Path]:
    """Yields the files in a folder that the end of a stored path leads to, longest end first."""
    # A Windows path splits at both kinds of slash.
    parts = PureWindowsPath(stored_path).parts
    plain_parts = [part for part in parts if part != ".." and not PureWindowsPath(part).anchor]
    for start in range(len(plain_parts)):
        path = folder.joinpath(*plain_parts[start:])
        # Unlike Path.is_file, this takes a name that is too long for one that is absent.
        if os.path.isfile(path):  # noqa: PTH113
            yield path


def copy_into(model: Model, folder: Path) -> dict[str, str]:
    """Copies the assets into a model's new folder, and returns each node's new file name.

    Different files of one name are numbered.
    """
    file_names: dict[Path, str] = {}
    for asset in model.assets.values():
        path = asset.found()
        if path not in file_names:
            file_names[path] = names.unique(path.name, file_names.values())
            (folder / FOLDER).mkdir(exist_ok=True)
            shutil.copyfile(path, folder / FOLDER / file_names[path])
    return {node: file_names[asset.found()] for node, asset in model.assets.items()}
