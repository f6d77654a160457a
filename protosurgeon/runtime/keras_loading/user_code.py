"""Finds the Python code that a Keras model needs, and provides the names that it uses."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.engine import gist

_RUNS_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "FlaxLayer", "JaxLayer")
_KERAS_MODULES = ("keras", "tf_keras", "builtins")


def dicts_in(config: Any) -> Iterator[dict[str, Any]]:
    """Yields each dict of a configuration, at any depth."""
    pending = [config]
    for part in pending:
        if isinstance(part, dict):
            yield part
            pending += part.values()
        elif isinstance(part, list):
            pending += part


def require_no_code(config: Any) -> None:
    """Refuses a configuration that runs code which is not Keras's."""
    for part in dicts_in(config):
        module = part.get("module")
        if part.get("class_name") in _RUNS_CODE:
            place = f"a {part['class_name'].strip('_')}"
            advice = "--allow-code"
        elif isinstance(module, str) and module.split(".")[0] not in _KERAS_MODULES:
            place = f"module '{module}'"
            advice = "--allow-code, or the file that defines it with --custom-objects"
        else:
            continue
        raise SurgeryError(
            f"it would run Python code of its own, in {place}. If you trust it, pass {advice}"
        )


def name_activations(config: Any) -> None:
    """Gives functions by name alone, since tf-keras writes a form that it cannot read from HDF5."""
    for part in dicts_in(config):
        for key in ("activation", "recurrent_activation"):
            value = part.get(key)
            if isinstance(value, dict) and value.get("class_name") == "function":
                part[key] = value["config"]


def prepare(keras: Any, file: Path | None) -> dict[str, Any]:
    """Runs the user's file, lets Lambdas see its names, and returns the custom objects."""
    tf = import_module("tensorflow")
    usual = {"tf": tf, "K": tf.keras.backend, "keras": keras, "np": import_module("numpy")}
    usual |= {"tensorflow": tf, "backend": tf.keras.backend, "math": import_module("math")}
    if hasattr(keras, "ops"):
        usual["ops"] = keras.ops
    defined = vars(_run(keras, file)) if file else {}
    # A Lambda is saved without its globals, and Keras 3 has no way to pass any.
    for name, value in (usual | defined).items():
        vars(builtins).setdefault(name, value)
    objects = {name: one for name, one in defined.items() if _is_custom(keras, name, one, defined)}
    return objects | dict(defined.get("custom_objects", {}))


def _run(keras: Any, file: Path) -> ModuleType:
    """Imports a file, in which `keras` is the Keras that wrote the model."""
    sys.modules["keras"] = keras
    sys.path.append(str(file.parent))
    sys.dont_write_bytecode = True
    module = ModuleType(file.stem)
    module.__file__ = str(file)
    sys.modules.setdefault(file.stem, module)
    try:
        SourceFileLoader(file.stem, str(file)).exec_module(module)
    except (Exception, SystemExit) as error:
        said = gist(Exception(f"{type(error).__name__}: {error}"))
        raise SurgeryError(f"running '{file}' fails with {said}. Fix that file") from error
    return module


def _is_custom(keras: Any, name: str, value: Any, defined: dict[str, Any]) -> bool:
    """An import such as `from scipy.special import softmax` must not replace an activation."""
    if not callable(value):
        return False
    is_imported = getattr(value, "__module__", None) != defined["__name__"]
    return not (is_imported and hasattr(keras.activations, name))
