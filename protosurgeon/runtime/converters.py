"""tf2onnx and TensorFlow's LiteRT converter, and the runtimes that run what they make."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import copy
from importlib import import_module
from typing import Any, NamedTuple

from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.runtime.engine import gist, quiet
from protosurgeon.runtime.schemas import GraphDef

Ends = Mapping[str, str]
"""From each name in the converted file to a tensor's full name, in order."""

RunFile = Callable[[Mapping[str, Any]], dict[str, Any]]

_ONNX_DRAWS = ("Random", "Multinomial")


class UnconvertedError(RunError):
    def __init__(self, message: str, ops: Iterable[str]) -> None:
        super().__init__(message)
        self.ops = sorted(set(ops))


class OnnxNode(NamedTuple):
    name: str
    op: str


def require(extra: str, *modules: str) -> None:
    from importlib.util import find_spec

    if missing := next((module for module in modules if find_spec(module) is None), None):
        raise SurgeryError(f"This target needs {missing}: pip install 'protosurgeon[{extra}]'")


@contextmanager
def _third_party(failure: str) -> Iterator[None]:
    with quiet(), redirect_stdout(io.StringIO()):
        try:
            yield
        except SurgeryError:
            raise
        except Exception as error:  # they raise every kind
            ops = re.findall(r"'tf\.(\w+)' op|No Op registered for (\w+)", str(error))
            raise UnconvertedError(f"{failure}: {gist(error)}.", ("".join(op) for op in ops)) from error


@contextmanager
def _imported(graph_def: GraphDef) -> Iterator[Any]:
    tf = import_module("tensorflow").compat.v1
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        yield graph


def to_onnx(graph_def: GraphDef, inputs: Ends, outputs: Ends, opset: int) -> bytes:
    with _third_party("tf2onnx failed"):
        try:
            converted = _optimized(_translated(graph_def, inputs, outputs, opset), catch_errors=False)
        except UnconvertedError:
            raise
        except Exception:  # to survive a failing optimizer, tf2onnx copies all weights before each
            converted = _optimized(_translated(graph_def, inputs, outputs, opset), catch_errors=True)
        model = converted.make_model("protosurgeon")
        for node in _nodes_in(model.graph):
            # To TensorFlow a seed of 0 means none, and to ONNX the same numbers every time.
            for seed in [attribute for attribute in node.attribute if attribute.name == "seed" and not attribute.f]:
                node.attribute.remove(seed)
        order = {label: index for index, label in enumerate(inputs)}
        model.graph.input.sort(key=lambda value: order.get(value.name, len(order)))
        return bytes(model.SerializeToString(deterministic=True))


def _translated(graph_def: GraphDef, inputs: Ends, outputs: Ends, opset: int) -> Any:
    with _imported(graph_def) as graph:
        converted = import_module("tf2onnx").tfonnx.process_tf_graph(
            graph,
            continue_on_error=True,
            opset=opset,
            input_names=list(inputs.values()),
            output_names=list(outputs.values()),
            tensors_to_rename={tensor: label for label, tensor in (*inputs.items(), *outputs.items())},
            custom_rewriter=[_keep_selects],
        )
    is_known = import_module("onnx").defs.has
    left = {node.type for node in converted.get_nodes() if not is_known(node.type, node.domain or "")}
    if left := left - {"Const", "Placeholder"}:
        raise UnconvertedError(f"tf2onnx cannot convert {', '.join(sorted(left))}.", left)
    return converted


def _optimized(converted: Any, catch_errors: bool) -> Any:
    optimizer = import_module("tf2onnx.optimizer")

    def merging_all_but_draws() -> Any:
        merging = optimizer.MergeDuplicatedNodesOptimizer()
        is_skipped = merging._skip_node_type
        merging._skip_node_type = lambda node: is_skipped(node) or node.type.startswith(_ONNX_DRAWS)
        return merging

    steps = {**optimizer._get_optimizers(), "merge_duplication": merging_all_but_draws}
    return optimizer.optimize_graph(converted, catch_errors, steps)


def _nodes_in(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes_in(attribute.g) if attribute.HasField("g") else ()


def onnx_draws(data: bytes) -> int:
    """The number of nodes that draw random numbers."""
    return sum(
        node.op_type.startswith(_ONNX_DRAWS) for node in _nodes_in(import_module("onnx").load_from_string(data).graph)
    )


def _keep_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """Else tf2onnx multiplies by a mask, through which a NaN or an infinity on the side not taken gets out."""
    floats = [getattr(import_module("onnx").TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16")]
    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) in floats:
            node.set_attr("handles_nan", True)
    return nodes


def onnx_contents(data: bytes) -> tuple[list[OnnxNode], list[tuple[str, bool, int]]]:
    """The nodes, and for each tensor whose type is known: its name, whether it holds strings, and its rank."""
    with _third_party("The ONNX model is invalid"):
        onnx = import_module("onnx")
        graph = onnx.shape_inference.infer_shapes(data).graph
        typed = [(value.name, value.type.tensor_type) for value in (*graph.input, *graph.value_info, *graph.output)]
        tensors = [(name, kind.elem_type == onnx.TensorProto.STRING, len(kind.shape.dim)) for name, kind in typed]
        return [OnnxNode(node.name, node.op_type) for node in graph.node], tensors


def open_onnx(data: bytes) -> RunFile:
    with _third_party("onnxruntime cannot load the model"):
        session = import_module("onnxruntime").InferenceSession(data, providers=["CPUExecutionProvider"])

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        with _third_party("onnxruntime cannot run the model"):
            given = {value.name: _recoded(feeds[value.name], bytes.decode) for value in session.get_inputs()}
            results = zip(session.get_outputs(), session.run(None, given), strict=True)
            return {value.name: _recoded(result, str.encode) for value, result in results}

    return run


def _recoded(array: Any, recode: Callable[[Any], Any]) -> Any:
    """onnxruntime takes and gives text where TensorFlow has bytes."""
    numpy = import_module("numpy")
    return numpy.array(list(map(recode, array.flat)), object).reshape(array.shape) if array.dtype == object else array


def to_litert(
    graph_def: GraphDef, inputs: Ends, outputs: Ends, quantize: str | None = None, samples: Sequence[Sequence[Any]] = ()
) -> bytes:
    with _third_party("The LiteRT converter failed"), _imported(graph_def) as graph:
        tf = import_module("tensorflow")
        ends = ([graph.get_tensor_by_name(name) for name in tensors.values()] for tensors in (inputs, outputs))
        converter = tf.compat.v1.lite.TFLiteConverter(graph_def, *ends)
        converter._set_batch_size = lambda batch_size: None  # it would fix an open batch size at 1
        if quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
            converter.representative_dataset = (lambda: iter(samples)) if quantize == "int8" else None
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
    cast.opcodeIndex, cast.inputs, cast.outputs = len(model.operatorCodes or ()), [index], [len(main.tensors)]
    tensor.buffer = 0
    model.operatorCodes, main.operators = [*(model.operatorCodes or ()), code], [*(main.operators or ()), cast]
    main.tensors.append(tensor)
    return len(main.tensors) - 1


def open_litert(data: bytes, inputs: Ends, outputs: Ends) -> RunFile:
    with _third_party("LiteRT cannot load the model"):
        interpreter = import_module("ai_edge_litert.interpreter").Interpreter(model_content=data)

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        with _third_party("LiteRT cannot run the model"):
            slots = {label: slot["index"] for label, slot in zip(inputs, interpreter.get_input_details(), strict=True)}
            for label, index in slots.items():
                interpreter.resize_tensor_input(index, feeds[label].shape)
            interpreter.allocate_tensors()
            for label, index in slots.items():
                interpreter.set_tensor(index, feeds[label])
            interpreter.invoke()
            results = zip(outputs, interpreter.get_output_details(), strict=True)
            return {label: interpreter.get_tensor(slot["index"]) for label, slot in results}

    return run
