"""Converts graphs to LiteRT with TensorFlow's converter, and runs the result.

The converter and the interpreter abort on some models, so both run in a child process.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any
from uuid import UUID, uuid4

from protosurgeon.runtime.converters import RunFile, isolated
from protosurgeon.runtime.schemas import GraphDef
from protosurgeon.support import isolation

_FILE_IDENTIFIER = b"TFL3"
_BUFFER_ALIGNMENT = 16
_INTERPRETERS_KEPT = 2
"""Verification runs a file and a copy of it in turn."""

_received_files: deque[tuple[UUID, bytes]] = deque(maxlen=_INTERPRETERS_KEPT)
"""The child keeps its latest files, since sending one can take longer than running it."""


def start_converter() -> None:
    """Lets the converter load in the background."""
    isolation.warm_up("tensorflow")


def to_litert(
    graph_def: GraphDef,
    inputs: Sequence[str],
    outputs: Sequence[str],
    allow_custom_ops: bool = False,
    in_float16: bool = False,
) -> bytes:
    """Returns the converter's file for some Placeholder nodes and output tensors, in that order."""
    arguments = (graph_def.SerializeToString(), inputs, outputs, allow_custom_ops)
    return isolated("The LiteRT converter failed", _convert, *arguments, in_float16)


def _convert(
    graph: bytes,
    inputs: Sequence[str],
    outputs: Sequence[str],
    allow_custom_ops: bool,
    in_float16: bool,
) -> bytes:
    tf = import_module("tensorflow")
    graph_def = GraphDef.FromString(graph)
    attrs = {node.name: node.attr for node in graph_def.node}
    # Specs can stand for the tensors, so TensorFlow need not import the graph or know its ops.
    input_specs = [
        tf.TensorSpec(attrs[name]["shape"].shape, attrs[name]["dtype"].type, name)
        for name in inputs
    ]
    output_specs = [tf.TensorSpec(None, name=name) for name in outputs]
    converter = tf.compat.v1.lite.TFLiteConverter(graph_def, input_specs, output_specs)
    converter.allow_custom_ops = allow_custom_ops
    converter.canonicalizing_inf_as_min_max_float = False
    converter.exclude_conversion_metadata = True
    if in_float16:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    return bytes(converter.convert())


def schema() -> Any:
    """Returns the classes of the flatbuffer schema."""
    return import_module("ai_edge_litert.schema_py_generated")


def unpacked(data: bytes) -> Any:
    """Returns the content of a .tflite file as objects that can be edited."""
    return schema().ModelT.InitFromPackedBuf(data)


def serialized(model: Any) -> bytes:
    """Returns the content of the .tflite file of an unpacked model."""

    class AligningBuilder(import_module("flatbuffers").Builder):  # type: ignore[misc]
        """Aligns the weights as the schema asks, which the generated classes neglect."""

        def CreateNumpyVector(self, array: Any) -> Any:
            if array.itemsize == 1:
                self.Prep(_BUFFER_ALIGNMENT, array.size)
            return super().CreateNumpyVector(array)

    builder = AligningBuilder()
    builder.Finish(model.Pack(builder), file_identifier=_FILE_IDENTIFIER)
    return bytes(builder.Output())


def open_litert(data: bytes, inputs: Iterable[str], outputs: Iterable[str]) -> RunFile:
    """Returns a function that runs a .tflite file. The labels are given in the file's order."""
    input_labels = list(inputs)
    output_labels = list(outputs)
    key = uuid4()
    in_child = partial(isolated, "LiteRT cannot run the model")

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        values = [feeds[label] for label in input_labels]
        results = in_child(_run_if_received, key, values)
        if results is None:
            results = in_child(_receive_and_run, key, data, values)
        return dict(zip(output_labels, results, strict=True))

    return run


def _run_if_received(key: UUID, values: Sequence[Any]) -> list[Any] | None:
    data = dict(_received_files).get(key)
    return None if data is None else run_here(data, values)


def _receive_and_run(key: UUID, data: bytes, values: Sequence[Any]) -> list[Any]:
    _received_files.append((key, data))
    return run_here(data, values)


def require_loadable(data: bytes) -> None:
    """Refuses a file that the interpreter cannot load, or cannot prepare for its fixed shapes."""
    isolated("LiteRT cannot load the model", _load, data)


@lru_cache(_INTERPRETERS_KEPT)
def _interpreter(data: bytes) -> Any:
    return import_module("ai_edge_litert.interpreter").Interpreter(model_content=data)


def _load(data: bytes) -> None:
    interpreter = _interpreter(data)
    # An open size starts as 1, for which the model need not work.
    if all(-1 not in details["shape_signature"] for details in interpreter.get_input_details()):
        interpreter.allocate_tensors()


def run_here(data: bytes, values: Sequence[Any]) -> list[Any]:
    """Runs a file in this process, which is meant to be the child."""
    try:
        return _invoke(_interpreter(data), values)
    except Exception:
        _interpreter.cache_clear()  # After one failure, it would fail on any input.
        raise


def _invoke(interpreter: Any, values: Sequence[Any]) -> list[Any]:
    indices = [details["index"] for details in interpreter.get_input_details()]
    for index, value in zip(indices, values, strict=True):
        interpreter.resize_tensor_input(index, value.shape)
    interpreter.allocate_tensors()
    for index, value in zip(indices, values, strict=True):
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return [_read(interpreter, details) for details in interpreter.get_output_details()]


def _read(interpreter: Any, details: Mapping[str, Any]) -> Any:
    """Returns an output. The interpreter refuses to read one that is empty."""
    import numpy as np

    if 0 in details["shape"]:
        return np.empty(details["shape"], details["dtype"])
    return interpreter.get_tensor(details["index"])
