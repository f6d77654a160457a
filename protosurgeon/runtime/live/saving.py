"""Saves a Keras model, a tf.function or a concrete function that lives in this process."""

from __future__ import annotations

import gc
import sys
from pathlib import Path
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime import keras_export
from protosurgeon.runtime.engine import gist
from protosurgeon.support.silence import silenced

FUNCTION = "function"
"""The attribute of the SavedModel that holds the function."""


def is_live(source: object) -> bool:
    """Tells whether `save` takes an object. It imports nothing, since its maker has done so."""
    tf = sys.modules.get("tensorflow")
    is_function = tf is not None and isinstance(source, tf.types.experimental.Callable)
    return is_function or _keras_of(source) is not None


def save(source: Any, folder: Path) -> dict[str, list[str]] | None:
    """Writes a SavedModel. For a Keras model, it returns the names of the inputs and outputs."""
    keras = _keras_of(source)
    if keras:
        _require_traceable(keras, source)
    tf = sys.modules["tensorflow"]
    try:
        with silenced():
            function = _trace_model(tf, keras, source) if keras else _trace_function(tf, source)
            root = tf.Module()
            root.variables_in_use = list(function.variables)
            root.resources = _captured_resources(tf, function)
            setattr(root, FUNCTION, function)
            tf.saved_model.save(root, str(folder), signatures={})
    except SurgeryError:
        raise
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        raise SurgeryError(f"TensorFlow cannot trace and save the model: {gist(error)}.") from error
    return _layer_names(keras, source) if keras else None


def _keras_of(source: object) -> Any:
    """Returns the Keras that an object is a model of, if there is one."""
    for name in ("keras", "tf_keras"):
        keras = sys.modules.get(name)
        if keras and isinstance(source, keras.Model):
            return keras
    return None


def _require_traceable(keras: Any, model: Any) -> None:
    if keras.backend.backend() != "tensorflow":
        raise SurgeryError(
            f"Keras is using the {keras.backend.backend()} backend. "
            "Save the model as a .keras file, and load that."
        )
    if not getattr(model, "inputs", None):
        raise SurgeryError(
            f"The Keras model '{model.name}' has no input shapes. Pass "
            "tf.function(model).get_concrete_function(...), with the TensorSpecs of its inputs."
        )


def _trace_model(tf: Any, keras: Any, model: Any) -> Any:
    function = tf.function(keras_export.serving_function(keras, model))
    return function.get_concrete_function(*keras_export.input_specs(model))


def _trace_function(tf: Any, function: Any) -> Any:
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return function
    if function.input_signature is None:
        raise SurgeryError(
            "This tf.function has no input_signature. "
            "Pass its get_concrete_function(...), with the TensorSpecs of its inputs."
        )
    return function.get_concrete_function()


def _captured_resources(tf: Any, function: Any) -> list[Any]:
    """Returns the tables and the like that a function uses. It refers only to their handles."""
    handles = {id(one) for one in function.captured_inputs if one.dtype == tf.resource}
    handles -= {id(variable.handle) for variable in function.variables}
    if not handles:
        return []
    resource_class = tf.saved_model.experimental.TrackableResource
    captured = [one for one in function.captured_inputs if id(one) in handles]
    holders = gc.get_referrers(*captured)
    # A handle's holder is the object itself or its __dict__, as Python sees fit.
    owners = [*holders, *gc.get_referrers(*(one for one in holders if type(one) is dict))]
    resources = {id(one): one for one in owners if issubclass(type(one), resource_class)}
    return [one for one in resources.values() if id(one.resource_handle) in handles]


def _layer_names(keras: Any, model: Any) -> dict[str, list[str]]:
    """Returns the names without asking for a configuration, which custom layers may lack."""
    inputs = [tensor.name for tensor in model.inputs]
    if isinstance(model, keras.Sequential):
        return {"inputs": inputs, "outputs": [model.layers[-1].name] * len(model.outputs)}
    return {"inputs": inputs, "outputs": list(model.output_names)}
