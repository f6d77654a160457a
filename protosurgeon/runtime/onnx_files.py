"""Converts graphs to ONNX with tf2onnx, and runs the result with onnxruntime."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from protosurgeon.runtime.converters import (
    Labels,
    RunFile,
    UnconvertedError,
    converting,
    third_party,
)
from protosurgeon.runtime.schemas import GraphDef

_FIRST_OPSET_WITH_SPLIT_INPUT = 13
_RANDOM_OP_PREFIXES = ("Random", "Multinomial")


class OnnxNode(NamedTuple):
    """Describes a node of an ONNX model."""

    name: str
    op: str
    attrs: dict[str, Any]
    outputs: int
    constant_shapes: dict[int, tuple[int, ...]]
    """Holds the shape of each input that is a constant, by the input's index."""


class OnnxTensor(NamedTuple):
    """Describes a tensor of an ONNX model."""

    name: str
    is_string: bool
    rank: int


def to_onnx(graph_def: GraphDef, inputs: Labels, outputs: Labels, opset: int) -> bytes:
    """Returns the content of an .onnx file."""
    with converting("tf2onnx failed"):
        try:
            graph = _optimized(_translated(graph_def, inputs, outputs, opset), catch_errors=False)
        except UnconvertedError:
            raise
        except Exception:
            # Catching errors is the second try, as tf2onnx then copies all weights at each step.
            graph = _optimized(_translated(graph_def, inputs, outputs, opset), catch_errors=True)
        _replace_negative_padding(graph)
        if opset < _FIRST_OPSET_WITH_SPLIT_INPUT:
            _state_split_sizes(graph)
        model = graph.make_model("protosurgeon")
        _remove_zero_seeds(model)
        positions = {label: position for position, label in enumerate(inputs)}
        model.graph.input.sort(key=lambda value: positions.get(value.name, len(positions)))
        return bytes(model.SerializeToString(deterministic=True))


def _translated(graph_def: GraphDef, inputs: Labels, outputs: Labels, opset: int) -> Any:
    """Returns a tf2onnx graph in which all ops are ONNX's."""
    tf = import_module("tensorflow")
    labels = {tensor: label for label, tensor in (*inputs.items(), *outputs.items())}
    with tf.Graph().as_default() as tf_graph:
        tf.import_graph_def(graph_def, name="")
        graph = import_module("tf2onnx").tfonnx.process_tf_graph(
            tf_graph,
            continue_on_error=True,
            opset=opset,
            input_names=list(inputs.values()),
            output_names=list(outputs.values()),
            tensors_to_rename=labels,
            custom_rewriter=[_keep_selects],
        )
    graph.delete_unused_nodes(graph.outputs)  # Some ops stay beside what they were converted to.

    is_onnx_op = import_module("onnx").defs.has
    foreign = {
        node.type for node in graph.get_nodes() if not is_onnx_op(node.type, node.domain or "")
    }
    unconverted = sorted(foreign - {"Const", "Placeholder"})
    if unconverted:
        raise UnconvertedError(f"tf2onnx cannot convert {', '.join(unconverted)}.", unconverted)
    return graph


def _keep_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """Keeps tf2onnx from multiplying by a mask, which leaks a NaN from the side not taken."""
    dtypes = import_module("onnx").TensorProto
    floats = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16)
    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) in floats:
            node.set_attr("handles_nan", True)
    return nodes


def _optimized(graph: Any, catch_errors: bool) -> Any:
    optimizer = import_module("tf2onnx.optimizer")

    class MergeAllButRandomNodes(optimizer.MergeDuplicatedNodesOptimizer):  # type: ignore[misc, name-defined]
        def _skip_node_type(self, node: Any) -> Any:
            return super()._skip_node_type(node) or node.type.startswith(_RANDOM_OP_PREFIXES)

    steps = {**optimizer._get_optimizers(), "merge_duplication": MergeAllButRandomNodes}
    return optimizer.optimize_graph(graph, catch_errors, steps)


def _replace_negative_padding(graph: Any) -> None:
    """Mends a transposed convolution whose result is larger than its kernel reaches.

    tf2onnx gives it negative padding on both sides, while TensorFlow extends it at the end.
    """
    for node in graph.get_nodes():
        if node.type != "ConvTranspose":
            continue
        pads = list(node.get_attr_value("pads", [0]))
        if min(pads) >= 0:
            continue
        rank = len(pads) // 2
        totals = [pads[axis] + pads[rank + axis] for axis in range(rank)]
        node.set_attr("output_padding", [max(-total, 0) for total in totals])
        node.set_attr("pads", [max(pad, 0) for pad in pads])


def _state_split_sizes(graph: Any) -> None:
    """Spells out the sizes of an even Split. ONNX can do without them, but Barracuda cannot."""
    for node in graph.get_nodes():
        if node.type != "Split" or node.get_attr("split"):
            continue
        shape = graph.get_shape(node.input[0])
        if not shape:
            continue
        size = shape[node.get_attr_value("axis", 0)]
        parts = len(node.output)
        if size > 0:
            node.set_attr("split", [size // parts] * parts)


def _remove_zero_seeds(model: Any) -> None:
    """Removes seeds of 0, which mean no seed to TensorFlow but are seeds like any to ONNX."""
    for node in _all_nodes(model.graph):
        for attribute in list(node.attribute):
            if attribute.name == "seed" and not attribute.f:
                node.attribute.remove(attribute)


def _all_nodes(graph: Any) -> Iterator[Any]:
    """Yields the nodes of an ONNX graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_nodes(attribute.g)


def onnx_draws(data: bytes) -> int:
    """Returns the number of nodes in an .onnx file that draw random numbers."""
    graph = import_module("onnx").load_from_string(data).graph
    return sum(1 for node in _all_nodes(graph) if node.op_type.startswith(_RANDOM_OP_PREFIXES))


def onnx_contents(data: bytes) -> tuple[list[OnnxNode], list[OnnxTensor]]:
    """Returns the nodes of an .onnx file, and the tensors whose type is known."""
    with third_party("The ONNX model is invalid"):
        graph = import_module("onnx").shape_inference.infer_shapes(data).graph
        constant_shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        nodes = [_describe_node(node, constant_shapes) for node in graph.node]
        values = [*graph.input, *graph.value_info, *graph.output]
        return nodes, [_describe_tensor(value) for value in values]


def _describe_node(node: Any, constant_shapes: Mapping[str, tuple[int, ...]]) -> OnnxNode:
    value_of = import_module("onnx").helper.get_attribute_value
    attrs = {attribute.name: value_of(attribute) for attribute in node.attribute}
    shapes = {
        index: constant_shapes[name]
        for index, name in enumerate(node.input)
        if name in constant_shapes
    }
    return OnnxNode(node.name, node.op_type, attrs, len(node.output), shapes)


def _describe_tensor(value: Any) -> OnnxTensor:
    tensor_type = value.type.tensor_type
    is_string = tensor_type.elem_type == import_module("onnx").TensorProto.STRING
    return OnnxTensor(value.name, is_string, rank=len(tensor_type.shape.dim))


def open_onnx(data: bytes) -> RunFile:
    """Loads the content of an .onnx file, and returns a function that runs it."""
    with third_party("onnxruntime cannot load the model"):
        onnxruntime = import_module("onnxruntime")
        session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
        input_names = [value.name for value in session.get_inputs()]
        output_names = [value.name for value in session.get_outputs()]

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        with third_party("onnxruntime cannot run the model"):
            inputs = {name: _recoded(feeds[name], bytes.decode) for name in input_names}
            results = [_recoded(result, str.encode) for result in session.run(None, inputs)]
            return dict(zip(output_names, results, strict=True))

    return run


def _recoded(array: Any, recode: Callable[[Any], Any]) -> Any:
    """Recodes an array of strings, since onnxruntime has text where TensorFlow has bytes."""
    import numpy as np

    if array.dtype != object:
        return array
    return np.array([recode(string) for string in array.flat], object).reshape(array.shape)
