"""Gives the inputs of a Keras configuration other shapes, so that Keras builds the model anew."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from protosurgeon.errors import SurgeryError

Sizes = Sequence[int | None]

_SHAPE_KEYS = ("batch_shape", "batch_input_shape")
"""Keras 3 and Keras 2 declare the shape of an input under these."""
_TRIAL_SIZE = 32
"""An image of this size survives five halvings."""


def with_shapes(config: Any, shapes: Mapping[str, Sizes]) -> Any:
    """Returns a configuration whose inputs have new shapes, or None if no fixed size changes."""
    config = copy.deepcopy(config)
    changed: set[tuple[int, int]] = set()
    for name, layer in _inputs(config):
        old = _shape(layer)
        new = shapes.get(name)
        if new is None or len(new) != len(old):
            continue
        axes = [axis for axis, size in enumerate(old) if size not in (None, new[axis])]
        if axes:
            changed.update((len(old), axis) for axis in axes)
            _set_shape(layer, new)
    if not changed:
        return None
    _forget_built_shapes(config, changed)
    if _is_keras_3_sequential(config):
        config["build_config"] = {"input_shape": _shape(_layers(config)[0]["config"])}
        config["config"]["build_input_shape"] = config["build_config"]["input_shape"]
    return config


def require_batch(inputs: Sequence[Any], outputs: Sequence[Any], names: Sequence[str]) -> None:
    """Refuses a model in which a layer has kept a batch of its own."""
    batches = {tensor.shape[0] for tensor in inputs if tensor.shape}
    for name, output in zip(names, outputs, strict=True):
        if output.shape and output.shape[0] is not None and output.shape[0] not in batches:
            raise SurgeryError(
                f"with that --input-shape, its output '{name}' still has the batch size "
                f"{output.shape[0]}, so a layer has the old batch size hard-coded. Make that "
                "layer's batch size dynamic, and save the model again"
            )


def trial_shapes(shapes: Sequence[Sizes]) -> list[list[int]] | None:
    """Returns shapes to try some inputs at, or None if no axis other than the batch is open."""
    if not any(None in shape[1:] for shape in shapes):
        return None
    # A layer that takes the batch for another axis shows only if their sizes differ.
    is_taken = any(_TRIAL_SIZE in shape[:1] for shape in shapes)
    size = 2 * _TRIAL_SIZE if is_taken else _TRIAL_SIZE
    return [[shape[0] or 1, *(one or size for one in shape[1:])] for shape in shapes]


def _layers(model: Any) -> list[Any]:
    """Returns the layers of a model. Early versions of Sequential are just that list."""
    config = model.get("config")
    layers = config.get("layers") if isinstance(config, dict) else config
    if not isinstance(layers, list):
        return []
    return layers if all(isinstance(one, dict) and "config" in one for one in layers) else []


def _inputs(model: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the configuration of each layer that declares an input."""
    for position, layer in enumerate(_layers(model)):
        config = layer["config"]
        if layer["class_name"] == "InputLayer":
            yield config["name"], config
        elif position == 0 and _shape(config):
            yield f"{config['name']}_input", config


def _shape(layer: Any) -> list[int | None]:
    shape: Any = next((layer[key] for key in _SHAPE_KEYS if layer.get(key)), [])
    return list(shape["items"] if isinstance(shape, dict) else shape)


def _set_shape(layer: Any, shape: Sizes) -> None:
    for key in _SHAPE_KEYS:
        if layer.get(key):
            layer[key] = list(shape)


def _forget_built_shapes(model: Any, changed: set[tuple[int, int]]) -> None:
    """Drops the shapes that layers were built at, and opens the inputs of the models inside."""
    pending = [model]
    for item in pending:
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            item.pop("build_config", None)
            item.pop("build_input_shape", None)
            pending += item.values()
            if item is model or "class_name" not in item:
                continue
            if _is_keras_3_sequential(item):
                del _layers(item)[0]  # Without its input, it is built at the shape that it gets.
            else:
                _open_inputs(item, changed)


def _is_keras_3_sequential(model: Any) -> bool:
    """Tells whether a model is a Sequential of Keras 3 that starts with an input."""
    layers = _layers(model) if model["class_name"] == "Sequential" else []
    return bool(layers) and "batch_shape" in layers[0]["config"]


def _open_inputs(inner: Any, changed: set[tuple[int, int]]) -> None:
    """Opens the batch if any has changed, and other axes that changed in an input of that rank."""
    has_new_batch = any(axis == 0 for _, axis in changed)
    for _, layer in _inputs(inner):
        shape = _shape(layer)
        for axis in range(len(shape)):
            if (len(shape), axis) in changed or (axis == 0 and has_new_batch):
                shape[axis] = None
        _set_shape(layer, shape)
