"""Converts graphs to LiteRT with TensorFlow's converter, and runs the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import Any

from protosurgeon.runtime import private_api
from protosurgeon.runtime.converters import Labels, RunFile, converting, third_party
from protosurgeon.runtime.schemas import GraphDef

_FILE_IDENTIFIER = b"TFL3"
_EMPTY_BUFFER = 0


def to_litert(
    graph_def: GraphDef,
    inputs: Labels,
    outputs: Labels,
    quantize: str | None = None,
    samples: Sequence[Sequence[Any]] = (),
) -> bytes:
    """Returns the content of a .tflite file. The samples calibrate int8 quantization."""
    with converting("The LiteRT converter failed"):
        converter = private_api.litert_converter(
            graph_def, list(inputs.values()), list(outputs.values())
        )
        if quantize:
            _set_quantization(converter, quantize, samples)
        model = schema().ModelT.InitFromPackedBuf(converter.convert())
        _separate_outputs(model)
        _name_tensors(model, [*inputs, *outputs])
        return serialized(model)


def schema() -> Any:
    """Returns the classes of the flatbuffer schema."""
    return import_module("ai_edge_litert.schema_py_generated")


def _set_quantization(converter: Any, quantize: str, samples: Sequence[Sequence[Any]]) -> None:
    tf = import_module("tensorflow")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if quantize == "int8":
        converter.representative_dataset = lambda: iter(samples)


def _separate_outputs(model: Any) -> None:
    """Gives each output a tensor of its own, since a tensor has only one name.

    The converter drops an Identity, after which an output may be an input or another output.
    """
    subgraph = model.subgraphs[0]
    taken = set(subgraph.inputs)
    outputs = []
    for index in subgraph.outputs:
        outputs.append(_add_copy(model, index) if index in taken else index)
        taken.add(index)
    subgraph.outputs = outputs


def _add_copy(model: Any, index: int) -> int:
    """Adds a Cast of a tensor to its own dtype, and returns the index of the result."""
    classes = schema()
    subgraph = model.subgraphs[0]

    tensor = copy(subgraph.tensors[index])
    tensor.buffer = _EMPTY_BUFFER
    subgraph.tensors.append(tensor)
    copy_index = len(subgraph.tensors) - 1

    code = classes.OperatorCodeT()
    code.builtinCode = classes.BuiltinOperator.CAST
    code.deprecatedBuiltinCode = classes.BuiltinOperator.CAST
    model.operatorCodes = model.operatorCodes or []
    model.operatorCodes.append(code)

    cast = classes.OperatorT()
    cast.opcodeIndex = len(model.operatorCodes) - 1
    cast.inputs = [index]
    cast.outputs = [copy_index]
    subgraph.operators = subgraph.operators or []
    subgraph.operators.append(cast)
    return copy_index


def _name_tensors(model: Any, labels: Sequence[str]) -> None:
    """Names the model's inputs and then its outputs."""
    subgraph = model.subgraphs[0]
    for label, index in zip(labels, [*subgraph.inputs, *subgraph.outputs], strict=True):
        subgraph.tensors[index].name = label.encode()


def serialized(model: Any) -> bytes:
    """Returns the content of the .tflite file of an unpacked model."""
    builder = import_module("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), file_identifier=_FILE_IDENTIFIER)
    return bytes(builder.Output())


def open_litert(data: bytes, inputs: Labels, outputs: Labels) -> RunFile:
    """Loads the content of a .tflite file, and returns a function that runs it."""
    with third_party("LiteRT cannot load the model"):
        interpreter = import_module("ai_edge_litert.interpreter").Interpreter(model_content=data)
        input_indices = _indices(inputs, interpreter.get_input_details())
        output_indices = _indices(outputs, interpreter.get_output_details())

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        with third_party("LiteRT cannot run the model"):
            for label, index in input_indices.items():
                interpreter.resize_tensor_input(index, feeds[label].shape)
            interpreter.allocate_tensors()
            for label, index in input_indices.items():
                interpreter.set_tensor(index, feeds[label])
            interpreter.invoke()
            return {label: _read(interpreter, index) for label, index in output_indices.items()}

    return run


def _read(interpreter: Any, index: int) -> Any:
    """Returns an output. The interpreter refuses to read one that is empty."""
    import numpy as np

    details = next(one for one in interpreter.get_output_details() if one["index"] == index)
    if 0 in details["shape"]:
        return np.empty(details["shape"], details["dtype"])
    return interpreter.get_tensor(index)


def _indices(labels: Labels, details: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """Returns the interpreter's tensor index for each label."""
    return {label: detail["index"] for label, detail in zip(labels, details, strict=True)}
