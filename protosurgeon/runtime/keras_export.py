"""Exports a Keras file as a SavedModel.

    python -m protosurgeon.runtime.keras_export FILE FOLDER [--allow-code]

This runs in a process of its own, because Keras keeps global counters and may be set to another
backend. It writes FOLDER/saved_model, and FOLDER/outcome.json with either the names of the input
and output layers or a refusal.
"""

from __future__ import annotations

import io
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import gist
from protosurgeon.support.files import link_or_copy

_RUNS_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "FlaxLayer", "JaxLayer")
_KERAS_MODULES = ("keras", "tf_keras", "builtins")


class _Description(NamedTuple):
    """Holds what a Keras file says about itself."""

    version: str
    config: Any
    suffix: str


def export(path: Path, folder: Path, allow_code: bool) -> dict[str, list[str]]:
    """Writes the SavedModel, and returns the names of the input and output layers."""
    description = _describe(path)
    code = next(_code_in(description.config), None)
    if code and not allow_code:
        raise SurgeryError(
            f"it would run Python code of its own, in {code}. If you trust it, give --allow-code"
        )

    keras = _keras_for(description.version)
    # Keras tells the format by the suffix, and may unpack weights beside the file.
    alias = folder / f"model{description.suffix}"
    link_or_copy(path, alias)
    if allow_code and description.suffix == ".h5" and keras.__name__ == "keras":
        keras.config.enable_unsafe_deserialization()
    model = keras.models.load_model(str(alias), compile=False, safe_mode=not allow_code)

    _write_saved_model(keras, model, folder / "saved_model")
    return _layer_names(keras, model)


def _keras_for(version: str) -> Any:
    """Imports the Keras of that version. Keras 3 computes other numbers from some Keras 2 files."""
    major_version = int(version.split(".")[0])
    try:
        return import_module("keras" if major_version >= 3 else "tf_keras")
    except ModuleNotFoundError as error:
        raise SurgeryError(
            f"a Keras {version} file needs tf-keras: pip install 'protosurgeon[keras2]'"
        ) from error


def _write_saved_model(keras: Any, model: Any, folder: Path) -> None:
    """Writes a signature with the inputs in0, in1, ... and the outputs out0, out1, ..."""
    tf = import_module("tensorflow")

    def serve(*tensors: Any) -> dict[str, Any]:
        if isinstance(model, keras.Sequential):
            inputs = tensors[0]
        else:
            inputs = tf.nest.pack_sequence_as(model.input, list(tensors))
        outputs = tf.nest.flatten(model(inputs, training=False))
        return {f"out{index}": output for index, output in enumerate(outputs)}

    specs = [
        tf.TensorSpec(tensor.shape, tensor.dtype, f"in{index}")
        for index, tensor in enumerate(model.inputs)
    ]
    archive = keras.export.ExportArchive()
    archive.track(model)
    endpoint = tf.autograph.experimental.do_not_convert(serve)
    archive.add_endpoint("serve", endpoint, input_signature=specs)
    archive.write_out(str(folder))


def _layer_names(keras: Any, model: Any) -> dict[str, list[str]]:
    """Returns the name of the layer behind each of the model's inputs and outputs."""
    config = model.get_config()
    if isinstance(model, keras.Sequential):
        input_layer = config["layers"][0]["config"]["name"]
        return {"inputs": [input_layer], "outputs": [model.layers[-1].name] * len(model.outputs)}

    # A tensor is given as [layer name, call index, output index], in the model's own nesting.
    flatten = import_module("tensorflow").nest.flatten
    return {
        "inputs": [item for item in flatten(config["input_layers"]) if isinstance(item, str)],
        "outputs": [item for item in flatten(config["output_layers"]) if isinstance(item, str)],
    }


def _describe(path: Path) -> _Description:
    """Reads what a file says about itself, without building the model."""
    h5py = import_module("h5py")
    try:
        if zipfile.is_zipfile(path) and not h5py.is_hdf5(path):
            return _describe_archive(h5py, path)
        return _describe_hdf5(h5py, path)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise SurgeryError(
            f"it is cut short or corrupt ({gist(error)}). Save or download it again"
        ) from error


def _describe_archive(h5py: Any, path: Path) -> _Description:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".h5"):
                _require_self_contained(h5py, h5py.File(io.BytesIO(archive.read(name))))
        metadata = json.loads(archive.read("metadata.json"))
        config = json.loads(archive.read("config.json"))
    return _Description(metadata["keras_version"], config, ".keras")


def _describe_hdf5(h5py: Any, path: Path) -> _Description:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise SurgeryError(
                "it holds weights but no model. Load them into the model in Keras, and save that"
            )
        _require_self_contained(h5py, file)
        version = file.attrs.get("keras_version", "2")
        backend = str(file.attrs.get("backend"))
        config = json.loads(file.attrs["model_config"])
    if isinstance(version, bytes):
        version = version.decode()
    _require_same_meaning(version, backend, json.dumps(config))
    return _Description(version, config, ".h5")


def _require_same_meaning(version: str, backend: str, config: str) -> None:
    """Refuses files from which tf-keras computes other numbers than the Keras that wrote them."""
    advice = (
        "Export a SavedModel from the Keras that wrote it, "
        "or save it again with tf-keras to accept that"
    )
    if "theano" in backend and re.search(r'"class_name": "\w*Conv', config):
        raise SurgeryError(
            f"its convolutions are Theano's, which today's Keras would run mirrored. {advice}"
        )
    has_old_resizing = re.match(r"2\.[0-2]\.|2\.3\.\d+$", version)
    if has_old_resizing and '"interpolation": "bilinear"' in config:
        raise SurgeryError(
            f"Keras {version} may have placed the pixels of a bilinear UpSampling2D otherwise. "
            f"{advice}"
        )


def _require_self_contained(h5py: Any, file: Any) -> None:
    """Refuses an HDF5 file that would have Keras read other files."""

    def name_if_outside(name: str, link: Any) -> str | None:
        if isinstance(link, h5py.ExternalLink):
            return name
        if isinstance(link, h5py.HardLink):
            entry = file[name]
            if isinstance(entry, h5py.Dataset) and (entry.external or entry.is_virtual):
                return name
        return None

    if name := file.visititems_links(name_if_outside):
        raise SurgeryError(f"its entry '{name}' points to another file. Save the model whole")


def _code_in(config: Any) -> Iterator[str]:
    """Yields a phrase for each part of a configuration that runs code which is not Keras's."""
    if isinstance(config, list):
        for part in config:
            yield from _code_in(part)
    elif isinstance(config, dict):
        module = config.get("module")
        if config.get("class_name") in _RUNS_CODE:
            yield f"a {config['class_name'].strip('_')}"
        elif isinstance(module, str) and module.split(".")[0] not in _KERAS_MODULES:
            yield f"module '{module}'"
        yield from _code_in(list(config.values()))


def main(file: str, folder: str, *flags: str) -> None:
    """Exports the file, and writes down how that went."""
    outcome: dict[str, Any]
    try:
        outcome = export(Path(file), Path(folder), allow_code="--allow-code" in flags)
    except SurgeryError as refusal:
        outcome = {"refusal": str(refusal)}
    except Exception as error:  # Keras raises errors of every kind about a file.
        advice = "If it has layers of your own, load it in Python and call its export()"
        outcome = {"refusal": f"Keras says: {gist(error)}. {advice}"}
    Path(folder, "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
