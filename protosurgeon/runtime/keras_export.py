"""Exports a Keras file as a SavedModel: python -m protosurgeon.runtime.keras_export FILE FOLDER [--allow-code]

It runs in a process of its own, because Keras keeps global counters and may be set to another backend.
The outcome goes to FOLDER/outcome.json: the names of the input and output layers, or a refusal.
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
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import gist

_RUNS_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "FlaxLayer", "JaxLayer")
_KERAS_MODULES = ("keras", "tf_keras", "builtins")


def export(path: Path, folder: Path, allow_code: bool) -> dict[str, list[str]]:
    try:
        version, config, suffix = _describe(path)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise SurgeryError(
            f"it is cut short or corrupt ({gist(error)}). Save or download it again"
        ) from error
    if not allow_code and (culprit := next(_code_in(config), None)):
        raise SurgeryError(
            f"it would run Python code of its own, in {culprit}. If you trust it, give --allow-code"
        )
    try:
        # Keras 3 opens some Keras 2 files and silently computes other numbers.
        keras = import_module("keras" if int(version.split(".")[0]) >= 3 else "tf_keras")
    except ModuleNotFoundError as error:
        raise SurgeryError(
            f"a Keras {version} file needs tf-keras: pip install 'protosurgeon[keras2]'"
        ) from error
    tf = import_module("tensorflow")
    link = folder / f"model{suffix}"  # Keras goes by the suffix
    link.symlink_to(path.absolute())
    if allow_code and suffix == ".h5" and keras.__name__ == "keras":
        keras.config.enable_unsafe_deserialization()
    model = keras.models.load_model(str(link), compile=False, safe_mode=not allow_code)

    def serve(*tensors: Any) -> dict[str, Any]:
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        is_nested = isinstance(structure, dict | list | tuple)
        inputs = tf.nest.pack_sequence_as(structure, list(tensors)) if is_nested else tensors[0]
        return {
            f"out{index}": y
            for index, y in enumerate(tf.nest.flatten(model(inputs, training=False)))
        }

    specs = [tf.TensorSpec(x.shape, x.dtype, f"in{index}") for index, x in enumerate(model.inputs)]
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serve", tf.autograph.experimental.do_not_convert(serve), input_signature=specs
    )
    archive.write_out(str(folder / "saved_model"))
    layers = {"inputs": model.inputs, "outputs": model.outputs}
    return {
        role: [tensor._keras_history[0].name for tensor in tensors]
        for role, tensors in layers.items()
    }


def _describe(path: Path) -> tuple[str, Any, str]:
    """The Keras version, the model's configuration and the right suffix, without building the model."""
    h5py = import_module("h5py")
    if zipfile.is_zipfile(path) and not h5py.is_hdf5(path):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith(".h5"):
                    _require_self_contained(h5py, h5py.File(io.BytesIO(archive.read(name))))
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            return version, json.loads(archive.read("config.json")), ".keras"
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise SurgeryError(
                "it holds weights but no model. Load them into the model in Keras, and save that"
            )
        _require_self_contained(h5py, file)
        version = file.attrs.get("keras_version", "2")
        version, config = (
            version.decode() if isinstance(version, bytes) else version,
            json.loads(file.attrs["model_config"]),
        )
        _require_same_meaning(
            version, "theano" in str(file.attrs.get("backend")), json.dumps(config)
        )
        return version, config, ".h5"


def _require_same_meaning(version: str, is_theano: bool, config: str) -> None:
    """tf-keras opens these files, and silently computes other numbers than the Keras that wrote them."""
    advice = "Export a SavedModel from the Keras that wrote it, or save it again with tf-keras to accept that"
    if is_theano and re.search(r'"class_name": "\w*Conv', config):
        raise SurgeryError(
            f"its convolutions are Theano's, which today's Keras would run mirrored. {advice}"
        )
    if re.match(r"2\.[0-2]\.|2\.3\.\d+$", version) and '"interpolation": "bilinear"' in config:
        raise SurgeryError(
            f"Keras {version} may have placed the pixels of a bilinear UpSampling2D otherwise. {advice}"
        )


def _require_self_contained(h5py: Any, file: Any) -> None:
    def points_outside(name: str, link: Any) -> str | None:
        is_hard = isinstance(link, h5py.HardLink)
        is_elsewhere = is_hard and (
            getattr(file[name], "external", None) or getattr(file[name], "is_virtual", False)
        )
        return name if is_elsewhere or isinstance(link, h5py.ExternalLink) else None

    if name := file.visititems_links(points_outside):
        raise SurgeryError(f"its entry '{name}' points to another file. Save the model whole")


def _code_in(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        module = config.get("module")
        if config.get("class_name") in _RUNS_CODE:
            yield f"a {config['class_name'].strip('_')}"
        elif isinstance(module, str) and module.split(".")[0] not in _KERAS_MODULES:
            yield f"module '{module}'"
    for part in (
        config.values() if isinstance(config, dict) else config if isinstance(config, list) else ()
    ):
        yield from _code_in(part)


if __name__ == "__main__":
    outcome: Any
    try:
        outcome = export(Path(sys.argv[1]), Path(sys.argv[2]), "--allow-code" in sys.argv[3:])
    except SurgeryError as refusal:
        outcome = {"refusal": str(refusal)}
    except Exception as failure:  # whatever Keras raises about a file
        advice = "If it has layers of your own, load it in Python and call its export()"
        outcome = {"refusal": f"Keras says: {gist(failure)}. {advice}"}
    Path(sys.argv[2], "outcome.json").write_text(json.dumps(outcome))
