"""Opens whatever a user calls a model. Loading never freezes, and reads no weights."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import assets, checkpoint, metagraph, protos, restores, saved_model
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model, require_graph
from protosurgeon.model.origin import Origin
from protosurgeon.model.package import Package
from protosurgeon.model.signatures.interface import DEFAULT_SIGNATURE
from protosurgeon.ops.shapes import Shape
from protosurgeon.runtime.checkpoints import Checkpoint
from protosurgeon.runtime.schemas import GraphDef, MetaGraphDef, SavedModel
from protosurgeon.support.files import explained, require_no_exchange
from protosurgeon.support.paths import PathLike, as_path, stays_in
from protosurgeon.support.wording import listing, not_found

Source: TypeAlias = PathLike | Model | GraphDef | MetaGraphDef | Callable[..., Any]
"""A callable is a Keras model, a tf.function or a concrete function."""

_MODEL_SUFFIXES = (".pb", ".bytes", ".pbtxt", ".meta", ".keras", ".h5", ".hdf5")
_HDF5_MAGIC = b"\x89HDF"
_HEAD_BYTES = 64
_ZIP_MAGIC = b"PK\x03\x04"


@dataclass(frozen=True)
class How:
    """Holds the options that say how to load one model."""

    checkpoint: PathLike | None = None
    signature: str | None = None
    tags: Sequence[str] | None = None
    assets: PathLike | None = None
    allow_code: bool = False
    custom_objects: PathLike | None = None
    input_shape: Mapping[str, Shape] = field(default_factory=dict, compare=False)
    """The shapes at which a Keras file is built anew. Other sources are loaded as they are."""


def load(source: Source, how: How) -> Model:
    """Returns a model that can be edited without changing the source."""
    if how.checkpoint and _is_npz(as_path(how.checkpoint)):
        from protosurgeon.formats import npz

        model = load(source, replace(how, checkpoint=None))
        require_graph(model)
        npz.restore(model, as_path(how.checkpoint))
        return model
    if isinstance(source, Model):
        model = source.copy()
        if how.signature:
            metagraph.choose_signature(model, how.signature)
        if how.checkpoint or how.assets:
            _attach_files(model, how)
        return model
    if isinstance(source, GraphDef | MetaGraphDef):
        content = protos.Content(copy.deepcopy(source), is_text=False)
        model = _model_of(content, None, how)
        _attach_files(model, how)
        return model
    if not isinstance(source, str | os.PathLike):
        return _open_live(source, how)
    path = as_path(source)
    with explained("read", path):
        model = _open(path, how)
        model.origin.learn_permissions(model.files())
        return model


def view(source: Source, how: How) -> Model:
    """Returns a model only to look at, which may be the source itself."""
    if isinstance(source, Model) and how == How():
        return source
    return load(source, how)


def path_of(source: Source) -> Path | None:
    """Returns the path that a source is or was loaded from."""
    if isinstance(source, Model):
        return source.origin.path
    return as_path(source) if isinstance(source, str | os.PathLike) else None


def _open(path: Path, how: How) -> Model:
    require_no_exchange(path if path.is_dir() else path.parent)
    if _is_npz(path) and path.is_file():
        from protosurgeon.formats import npz

        return npz.read(path)
    file, prefix = _locate(path, how)
    if file is None:
        model = Model(Graph(), Origin("checkpoint", path))
        _attach_files(model, how, prefix)
        return model
    if _is_keras(file):
        return _open_keras(file, how)

    content = protos.read(file)
    model = _model_of(content, path, how)
    model.origin.file = file
    if isinstance(content.message, SavedModel):
        prefix = _variables_of_saved_model(model, file, is_folder_given=path.is_dir())
    elif isinstance(content.message, MetaGraphDef) and not prefix and not how.checkpoint:
        prefix = checkpoint.later_step_of(file) or checkpoint.without_index(file)
    _attach_files(model, how, prefix, file.parent)
    if isinstance(content.message, SavedModel):
        saved_model.remember(model, content.message, file)
    return model


def _locate(path: Path, how: How) -> tuple[Path | None, Path | None]:
    """Returns the graph's file and the checkpoint's prefix. At least one of the two is found."""
    if path.is_dir():
        file = saved_model.file_in(path) or _graph_of_named_checkpoint(path, how)
        if file:
            return file, None
    prefix = checkpoint.prefix_of(path)
    if prefix is None:
        return _file_at(path), None
    if path.suffix == ".meta" and path.is_file():
        return path, prefix
    return checkpoint.graph_of(prefix), prefix


def _graph_of_named_checkpoint(folder: Path, how: How) -> Path | None:
    """Returns the graph of the checkpoint that --checkpoint names, if that is in the folder."""
    if not how.checkpoint:
        return None
    prefix = _named_checkpoint(how.checkpoint)
    return checkpoint.graph_of(prefix) if prefix.parent.samefile(folder) else None


def _file_at(path: Path) -> Path:
    """Returns the model file that a path means, where it means no checkpoint."""
    if path.is_dir():
        return _only_model_in(path)
    if path.is_file():
        return path
    if path.exists():
        raise SurgeryError(f"'{path}' is not a regular file. Save the model to a file first.")
    if Path(f"{path}.meta").is_file():
        return Path(f"{path}.meta")
    if path.is_symlink():
        raise SurgeryError(
            f"'{path}' is a link to '{path.readlink()}', which does not exist. "
            "Fetch or restore that file."
        )
    beside = [str(file) for file in path.parent.iterdir()] if path.parent.is_dir() else []
    raise not_found("model", str(path), beside)


def _only_model_in(folder: Path) -> Path:
    files = [path for path in folder.iterdir() if path.suffix in _MODEL_SUFFIXES and path.is_file()]
    if not files:
        raise SurgeryError(
            f"The folder '{folder}' holds no model. "
            "Name a GraphDef, a checkpoint, a SavedModel or a Keras file."
        )
    if len(files) > 1:
        found = listing(path.name for path in sorted(files))
        raise SurgeryError(f"The folder '{folder}' holds {found}. Name the one you mean.")
    return files[0]


def _model_of(content: protos.Content, path: Path | None, how: How) -> Model:
    message = content.message
    if isinstance(message, GraphDef):
        graph = Graph(message)
        nodes = graph.operations()
        for index, deferred in content.deferred.items():
            nodes[index].deferred = deferred
        return Model(graph, Origin("pbtxt" if content.is_text else "pb", path))
    if isinstance(message, SavedModel):
        meta = saved_model.pick(message, how.tags, path)
        model = metagraph.to_model(meta, Origin("saved-model", path))
    else:
        model = metagraph.to_model(message, Origin("meta", path))
    if model.package.has_objects:
        _read_objects(model, how.signature)
    metagraph.choose_signature(model, how.signature)
    return model


def _read_objects(model: Model, signature: str | None) -> None:
    """Adds to a model of TensorFlow 2 what only its object graph says."""
    from protosurgeon.formats.objects import calling, captures, wrappers

    with suppress(SurgeryError):  # A broken graph must still open.
        captures.unite_copied_variables(model)
    if not model.signatures and signature in (None, DEFAULT_SIGNATURE):
        calling.add_default_signatures(model)
    if signature and signature not in model.signatures:
        calling.add_named_signature(model, signature)
    metagraph.choose_signature(model, signature)  # The chosen one is to stand for its twins.
    wrappers.link_signatures(model)


def _variables_of_saved_model(model: Model, file: Path, is_folder_given: bool) -> Path | None:
    """Returns the prefix of a SavedModel's checkpoint, even where that is wrongly missing."""
    expected = file.parent / saved_model.VARIABLES_PREFIX
    if prefix := checkpoint.prefix_of(expected):
        return prefix
    # A saved_model.pb on its own is a structure without values, as a .meta is.
    is_on_its_own = not is_folder_given and not expected.parent.exists()
    has_saver = model.collections.proto.HasField("saver_def")
    return expected if has_saver and model.variables and not is_on_its_own else None


def _attach_files(
    model: Model, how: How, prefix: Path | None = None, folder: Path | None = None
) -> None:
    """Binds variables to their checkpoint, and finds assets. What `how` names comes first."""
    if how.checkpoint:
        _bind(model, Checkpoint(_named_checkpoint(how.checkpoint)))
        _follow_objects(model, how.checkpoint)
    elif prefix:
        _bind(model, Checkpoint(prefix, _home_of(model.origin.file)))

    asset_folder = as_path(how.assets) if how.assets else None
    if asset_folder and not asset_folder.is_dir():
        raise SurgeryError(f"--assets names '{how.assets}', which is not a folder.")
    assets.find(model, folder, asset_folder)


def _bind(model: Model, values: Checkpoint) -> None:
    restores.bind(model, values)
    if model.origin.format == "saved-model":
        saved_model.remember_keys(model)
    else:
        model.origin.format = "checkpoint"


def _follow_objects(model: Model, named: PathLike) -> None:
    """Finds the model's values in a checkpoint that may hold other objects too."""
    _, part = _split_off_part(named)
    if model.collections.proto.HasField("object_graph_def"):
        from protosurgeon.formats.objects.matching import follow_objects

        follow_objects(model, part)
    elif part:
        raise SurgeryError(
            f"'#{part}' names an object in a checkpoint, "
            "which works only for a TensorFlow 2 model. Leave it out."
        )


def _split_off_part(named: PathLike) -> tuple[Path, str | None]:
    """Splits `ckpt-9#generator` into the checkpoint and the path of an object in it."""
    whole = as_path(named)
    before, mark, part = os.fspath(named).rpartition("#")
    if mark and not whole.exists() and not checkpoint.prefix_of(whole):
        return as_path(before), part
    return whole, None


def _home_of(graph_file: Path | None) -> Path | None:
    """Returns the folder that links to weights may not leave.

    There is none in a download cache, where the graph is itself a link that leads out.
    """
    if graph_file and stays_in(graph_file, graph_file.parent):
        return graph_file.parent.resolve()
    return None


def _named_checkpoint(named: PathLike) -> Path:
    with explained("read", named):
        path, _ = _split_off_part(named)
        prefix = checkpoint.prefix_of(path) or checkpoint.prefix_of(path / "variables")
    if prefix is None:
        raise SurgeryError(
            f"There is no checkpoint at '{path}'. Give its prefix, one of its files, or its folder."
        )
    return prefix


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _is_keras(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(_ZIP_MAGIC):
        from protosurgeon.formats import keras

        return keras.is_keras_archive(path)
    if head.lstrip().startswith(b"{"):
        from protosurgeon.formats import keras

        return keras.is_keras_json(path)
    return head.startswith(_HDF5_MAGIC)


def _open_keras(path: Path, how: How) -> Model:
    from protosurgeon.formats import keras
    from protosurgeon.runtime.keras_export import Request

    request = Request(str(path.absolute()), how.allow_code, input_shape=dict(how.input_shape))
    if how.custom_objects:
        code = as_path(how.custom_objects)
        if not code.is_file():
            raise SurgeryError(f"--custom-objects names '{code}', which is not a file.")
        request = request._replace(custom_objects=str(code.absolute()), allow_code=True)
    if how.checkpoint:
        weights, part = _split_off_part(how.checkpoint)
        if not _is_keras_weights(weights):
            weights = _named_checkpoint(how.checkpoint)
        request = request._replace(weights=str(weights.absolute()), part=part)

    export = keras.export(request)
    model = _open(export.path, How(assets=how.assets))
    keras.name_after_layers(model, export.layers)
    origin = Origin("keras", path, file=path, temporary_files=(export,))
    if export.is_built_anew:
        origin.is_built_anew = True
        model.notes.append("Keras rebuilt the model with the new input shape.")
    return _detached(model, origin)


def _is_keras_weights(path: Path) -> bool:
    return path.is_file() and _is_keras(path)


def _open_live(source: object, how: How) -> Model:
    """Opens a Keras model or a function of this process, with the values that it has now."""
    import tempfile

    from protosurgeon.formats import keras
    from protosurgeon.runtime.live import saving

    if not saving.is_live(source):
        raise SurgeryError(
            "A model is a path, ps.Model, GraphDef, MetaGraphDef, Keras model or tf.function, "
            f"not a {type(source).__name__}. Save it first."
        )
    if how.checkpoint:
        raise SurgeryError(
            "--checkpoint cannot be used with a Keras model or tf.function in memory. "
            "Restore the checkpoint into it first."
        )
    folder = tempfile.TemporaryDirectory(prefix="protosurgeon-")
    layers = saving.save(source, Path(folder.name))
    model = _open(Path(folder.name), How(signature=saving.FUNCTION, assets=how.assets))
    if layers:
        keras.name_after_layers(model, layers)
    return _detached(model, Origin("keras" if layers else "function", temporary_files=(folder,)))


def _detached(model: Model, origin: Origin) -> Model:
    """Returns the model without what only tells of the temporary SavedModel that it came by."""
    model.origin = origin
    model.interface.drop(model.signatures)
    model.package = Package(has_objects=True)
    model.collections.proto.ClearField("object_graph_def")
    return model
