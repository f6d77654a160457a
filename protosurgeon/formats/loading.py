"""Opens whatever a user calls a model. Loading never freezes, and reads no weights."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import checkpoint, metagraph, protos, restores, saved_model
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.model.origin import Origin
from protosurgeon.runtime.checkpoints import Checkpoint
from protosurgeon.runtime.schemas import GraphDef, MetaGraphDef, SavedModel
from protosurgeon.support.files import explained
from protosurgeon.support.paths import PathLike, as_path, stays_in
from protosurgeon.support.wording import listing, not_found

Source: TypeAlias = PathLike | Model | GraphDef | MetaGraphDef

_MODEL_SUFFIXES = (".pb", ".bytes", ".pbtxt", ".meta", ".keras", ".h5", ".hdf5")
_NO_MODEL = "no model. Name a GraphDef, a checkpoint, a SavedModel or a Keras file"


@dataclass(frozen=True)
class How:
    checkpoint: PathLike | None = None
    signature: str | None = None
    tags: Sequence[str] | None = None
    assets: PathLike | None = None
    allow_code: bool = False


def load(source: Source, how: How) -> Model:
    """A model of its own: editing it changes nothing that was passed in."""
    if isinstance(source, Model):
        model = source.copy()
        if how.signature:
            metagraph.choose_signature(model, how.signature)
        return _completed(model, how) if how.checkpoint or how.assets else model
    if isinstance(source, GraphDef | MetaGraphDef):
        return _completed(_model_of(copy.deepcopy(source), None, False, how), how)
    if not isinstance(source, str | os.PathLike):
        raise SurgeryError(
            f"A model is a path, ps.Model, GraphDef or MetaGraphDef, not a {type(source).__name__}. Save it first."
        )
    path = as_path(source)
    with explained("read", path):
        return _open(path, how)


def view(source: Source, how: How) -> Model:
    """A model to look at, which spares the copy."""
    return source if isinstance(source, Model) and how == How() else load(source, how)


def path_of(source: Source) -> Path | None:
    if isinstance(source, Model):
        return source.origin.path
    return as_path(source) if isinstance(source, str | os.PathLike) else None


def _open(path: Path, how: How) -> Model:
    file = saved_model.file_in(path) if path.is_dir() else None
    if path.is_dir() and not file and how.checkpoint:
        named = _named_checkpoint(how.checkpoint)
        file = checkpoint.graph_of(named) if named.parent.samefile(path) else None
    prefix = None if file else checkpoint.prefix_of(path)
    if prefix:
        file = path if path.suffix == ".meta" and path.is_file() else checkpoint.graph_of(prefix)
        if file is None:
            return _completed(Model(Graph(), Origin("checkpoint", path)), how, prefix)
    file = file or _file_at(path)
    with file.open("rb") as opened:
        if opened.read(4) in (b"\x89HDF", b"PK\x03\x04") and (model := _from_keras(file, how)):
            return model
    message, is_text = protos.read(file)
    model = _model_of(message, path, is_text, how)
    if isinstance(message, SavedModel):
        variables = file.parent / "variables" / "variables"
        is_whole = (
            path.is_dir() or variables.parent.exists()
        )  # saved_model.pb alone is a structure, as a .meta is
        is_expected = is_whole and model.collections.proto.HasField("saver_def") and model.variables
        prefix = checkpoint.prefix_of(variables) or (variables if is_expected else None)
    elif isinstance(message, MetaGraphDef) and not prefix and not how.checkpoint:
        prefix = checkpoint.later_step_of(file) or checkpoint.without_index(file)
    model.origin.file = file
    return _completed(model, how, prefix, file.parent)


def _file_at(path: Path) -> Path:
    if path.is_dir():
        files = sorted(
            file for file in path.iterdir() if file.suffix in _MODEL_SUFFIXES and file.is_file()
        )
        if len(files) == 1:
            return files[0]
        found = (
            f"{listing(file.name for file in files)}. Name the one you mean" if files else _NO_MODEL
        )
        raise SurgeryError(f"The folder '{path}' holds {found}.")
    if Path(f"{path}.meta").is_file() and not path.exists():
        return Path(f"{path}.meta")
    if path.is_symlink() and not path.exists():
        raise SurgeryError(
            f"'{path}' is a link to '{path.readlink()}', which is not there. Fetch or restore that."
        )
    if not path.exists():
        beside = [str(file) for file in path.parent.iterdir()] if path.parent.is_dir() else []
        raise not_found("model", str(path), beside)
    if not path.is_file():
        raise SurgeryError(f"'{path}' is not an ordinary file. Save the model to one.")
    return path


def _model_of(message: protos.ModelProto, path: Path | None, is_text: bool, how: How) -> Model:
    if isinstance(message, GraphDef):
        return Model(Graph(message), Origin("pbtxt" if is_text else "pb", path))
    is_saved = isinstance(message, SavedModel)
    meta = saved_model.pick(message, how.tags, path) if isinstance(message, SavedModel) else message
    model = metagraph.model_of(meta, "saved-model" if is_saved else "meta", path)
    metagraph.choose_signature(model, how.signature)
    return model


def _completed(
    model: Model, how: How, prefix: Path | None = None, folder: Path | None = None
) -> Model:
    """With its variables bound to their checkpoint, and its assets found."""
    prefix = _named_checkpoint(how.checkpoint) if how.checkpoint else prefix
    if prefix:
        restores.bind(
            model, Checkpoint(prefix, None if how.checkpoint else _home(model.origin.file))
        )
        model.origin.format = (
            model.origin.format if model.origin.format == "saved-model" else "checkpoint"
        )
    assets = as_path(how.assets) if how.assets else None
    if assets and not assets.is_dir():
        raise SurgeryError(f"--assets names '{how.assets}', which is not a folder.")
    metagraph.find_assets(model, folder, assets)
    return model


def _home(graph_file: Path | None) -> Path | None:
    """The folder that links to weights may not leave. None in a download cache, where the graph is such a link too."""
    if graph_file is None:
        return None
    home = graph_file.parent.resolve()
    return home if stays_in(graph_file, home) else None


def _named_checkpoint(named: PathLike) -> Path:
    path = as_path(named)
    with explained("read", path):
        prefix = checkpoint.prefix_of(path) or checkpoint.prefix_of(path / "variables")
    if prefix is None:
        raise SurgeryError(
            f"There is no checkpoint at '{path}'. Give its prefix, one of its files, or its folder."
        )
    return prefix


def _from_keras(path: Path, how: How) -> Model | None:
    from protosurgeon.formats import keras

    if not keras.is_keras(path):
        return None
    export = keras.export(path, how.allow_code)
    model = _open(export.path, replace(how, signature=None, tags=None))
    model.origin.format, model.origin.path, model.origin.file, model.origin.temporary_files = (
        "keras",
        path,
        path,
        (export,),
    )
    model.inputs = {layer: model.inputs[key] for layer, key in export.inputs.items()}
    model.outputs = {layer: model.outputs[key] for layer, key in export.outputs.items()}
    model.collections.proto.ClearField("signature_def")
    return model
