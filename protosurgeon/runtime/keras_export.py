"""Exports a Keras file as a SavedModel.

    python -m protosurgeon.runtime.keras_export FOLDER

This runs in a process of its own, because Keras keeps global counters and may be set to another
backend. It reads FOLDER/request.json. It writes FOLDER/saved_model, and FOLDER/outcome.json with
either the names of the input and output layers or a refusal.
"""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import gist
from protosurgeon.runtime.keras_loading import files, lambdas, shapes, time_distributed, user_code
from protosurgeon.runtime.keras_loading.weights import load_weights

REQUEST = "request.json"
OUTCOME = "outcome.json"


class Request(NamedTuple):
    """Says what to export. Its paths are absolute."""

    file: str
    allow_code: bool
    custom_objects: str | None = None
    weights: str | None = None
    """A Keras file, or the prefix of a checkpoint."""
    part: str | None = None
    """The path of the model's object in that checkpoint."""
    input_shape: dict[str, Any] | None = None
    """The shapes to build the model at, by the names of its input layers."""


def export(request: Request, folder: Path) -> dict[str, Any]:
    """Writes the SavedModel, and returns the outcome."""
    description = files.describe(Path(request.file))
    if not request.allow_code:
        user_code.require_no_code(description.config)
    if description.suffix == ".json" and not request.weights:
        raise SurgeryError(
            "it holds a Keras model without weights. Name the weights file with --checkpoint"
        )

    keras = _keras_for(description)
    resized = shapes.with_shapes(description.config, request.input_shape or {})
    try:
        model = _load_model(keras, request, description, resized or description.config, folder)
        if request.weights:
            load_weights(model, Path(request.weights), request.part, folder)
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", serving_function(keras, model), input_specs(model))
        archive.write_out(str(folder / "saved_model"))
    except (ValueError, ArithmeticError) as error:
        if resized is None:
            raise
        raise SurgeryError(
            f"Keras cannot build it with that --input-shape: {_gist_of_cause(error)}"
        ) from error
    layers = _layer_names(keras, model)
    if resized:
        serve = import_module("tensorflow").function(serving_function(keras, model))
        traced = serve.get_concrete_function(*input_specs(model))
        outputs = traced.structured_outputs
        in_order = [outputs[f"out{index}"] for index in range(len(outputs))]
        shapes.require_batch(model.inputs, in_order, layers["outputs"])
        _require_open_sizes_to_work(keras, model, traced, layers["outputs"])
    return {**layers, "is_built_anew": resized is not None}


def _require_open_sizes_to_work(keras: Any, model: Any, traced: Any, names: list[str]) -> None:
    """Refuses a model whose graph gives other shapes than its layers do when they are called.

    A layer may have code of its own for a dynamic size.
    """
    tf = import_module("tensorflow")
    trial = shapes.trial_shapes([tuple(tensor.shape) for tensor in model.inputs])
    if trial is None:
        return
    pairs = zip(trial, model.inputs, strict=True)
    zeros = [tf.zeros(shape, tensor.dtype) for shape, tensor in pairs]
    try:
        expected = serving_function(keras, model)(*zeros)
    except (ValueError, tf.errors.OpError):  # The model does not take these sizes.
        return
    actual = traced(*zeros)
    for name, key in zip(names, expected, strict=True):
        if actual[key].shape != expected[key].shape:
            raise SurgeryError(
                f"with that --input-shape, Keras builds a graph whose output '{name}' has the "
                f"shape {actual[key].shape} instead of {expected[key].shape}, so a layer does "
                "not support a dynamic size. Give a number instead of '?'"
            )


def _keras_for(description: files.Description) -> Any:
    """Imports the Keras of that version. Keras 3 computes other numbers from some Keras 2 files."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ["TF_USE_LEGACY_KERAS"] = "0" if description.is_keras_3 else "1"
    try:
        return import_module("keras" if description.is_keras_3 else "tf_keras")
    except ImportError as error:
        raise SurgeryError(
            f"a Keras {description.version} file needs tf-keras: pip install 'protosurgeon[keras2]'"
        ) from error


def _load_model(
    keras: Any, request: Request, description: files.Description, config: Any, folder: Path
) -> Any:
    objects: dict[str, Any] = {}
    if request.allow_code:
        code_file = Path(request.custom_objects) if request.custom_objects else None
        objects = user_code.prepare(keras, code_file)
        config = lambdas.without_foreign_bytecode(config, objects)
        if description.is_keras_3:
            keras.config.enable_unsafe_deserialization()
        elif description.suffix != ".keras":
            user_code.name_activations(config)
    if description.suffix == ".json":
        return keras.models.model_from_json(json.dumps(config), objects)
    copy = files.copy_model(Path(request.file), description, config, folder)
    return keras.models.load_model(
        str(copy), objects, compile=False, safe_mode=not request.allow_code
    )


def serving_function(keras: Any, model: Any) -> Any:
    """Returns a function that takes a model's inputs in a row, and gives out0, out1, ..."""
    tf = import_module("tensorflow")

    def serve(*tensors: Any) -> dict[str, Any]:
        if isinstance(model, keras.Sequential):
            inputs = tensors[0]
        else:
            inputs = tf.nest.pack_sequence_as(model.input, list(tensors))
        with time_distributed.on_all_steps(keras):
            outputs = tf.nest.flatten(model(inputs, training=False))
        return {f"out{index}": output for index, output in enumerate(outputs)}

    return tf.autograph.experimental.do_not_convert(serve)


def input_specs(model: Any) -> list[Any]:
    """Returns the specs of a model's inputs, which are named in0, in1, ..."""
    tf = import_module("tensorflow")
    return [
        tf.TensorSpec(tensor.shape, tensor.dtype, f"in{index}")
        for index, tensor in enumerate(model.inputs)
    ]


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


def main(folder: Path) -> None:
    """Exports the requested file, and writes down how that went."""
    outcome: dict[str, Any]
    try:
        outcome = export(Request(*json.loads((folder / REQUEST).read_text())), folder)
    except SurgeryError as refusal:
        outcome = {"refusal": str(refusal)}
    except Exception as error:  # Keras raises errors of every kind about a file.
        advice = "If it has layers or functions of your own, define them with --custom-objects"
        outcome = {"refusal": f"Keras says: {_gist_of_cause(error)}. {advice}"}
    (folder / OUTCOME).write_text(json.dumps(outcome))


def _gist_of_cause(error: Exception) -> str:
    """Keras 3 wraps an error once for each nested layer, and quotes the whole configuration."""
    return gist(Exception(str(error).rpartition("Exception encountered: ")[2]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
