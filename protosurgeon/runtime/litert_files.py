"""TensorFlow's LiteRT converter, and the runtime that runs what it makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import Any

from protosurgeon.runtime.converters import Labels, RunFile, imported, third_party
from protosurgeon.runtime.schemas import GraphDef


def to_litert(
    graph_def: GraphDef,
    inputs: Labels,
    outputs: Labels,
    quantize: str | None = None,
    samples: Sequence[Sequence[Any]] = (),
) -> bytes:
    with third_party("The LiteRT converter failed"), imported(graph_def) as graph:
        tf = import_module("tensorflow")
        ends = (
            [graph.get_tensor_by_name(name) for name in tensors.values()]
            for tensors in (inputs, outputs)
        )
        converter = tf.compat.v1.lite.TFLiteConverter(graph_def, *ends)
        converter._set_batch_size = lambda batch_size: None  # it would fix an open batch size at 1
        if quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
            converter.representative_dataset = (
                (lambda: iter(samples)) if quantize == "int8" else None
            )
        flatbuffers = import_module("tensorflow.lite.tools.flatbuffer_utils")
        model = flatbuffers.convert_bytearray_to_object(converter.convert())
        main = model.subgraphs[0]
        main.outputs, taken = list(main.outputs), set(main.inputs)
        for position, index in enumerate(main.outputs):
            main.outputs[position] = _copy_of(index, model) if index in taken else index
            taken.add(index)
        for label, index in zip([*inputs, *outputs], [*main.inputs, *main.outputs], strict=True):
            main.tensors[index].name = label.encode()
        return bytes(flatbuffers.convert_object_to_bytearray(model))


def _copy_of(index: int, model: Any) -> int:
    """The converter drops an Identity, but a tensor has only one name. A Cast to the same dtype gives it another."""
    schema, main = import_module("tensorflow.lite.python.schema_py_generated"), model.subgraphs[0]
    code, cast, tensor = schema.OperatorCodeT(), schema.OperatorT(), copy(main.tensors[index])
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
    cast.opcodeIndex, cast.inputs, cast.outputs = (
        len(model.operatorCodes or ()),
        [index],
        [len(main.tensors)],
    )
    tensor.buffer = 0
    model.operatorCodes, main.operators = (
        [*(model.operatorCodes or ()), code],
        [*(main.operators or ()), cast],
    )
    main.tensors.append(tensor)
    return len(main.tensors) - 1


def open_litert(data: bytes, inputs: Labels, outputs: Labels) -> RunFile:
    with third_party("LiteRT cannot load the model"):
        interpreter = import_module("ai_edge_litert.interpreter").Interpreter(model_content=data)

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        with third_party("LiteRT cannot run the model"):
            slots = {
                label: slot["index"]
                for label, slot in zip(inputs, interpreter.get_input_details(), strict=True)
            }
            for label, index in slots.items():
                interpreter.resize_tensor_input(index, feeds[label].shape)
            interpreter.allocate_tensors()
            for label, index in slots.items():
                interpreter.set_tensor(index, feeds[label])
            interpreter.invoke()
            results = zip(outputs, interpreter.get_output_details(), strict=True)
            return {label: interpreter.get_tensor(slot["index"]) for label, slot in results}

    return run
