"""tf2onnx, and onnxruntime, which runs what it makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from protosurgeon.runtime.converters import Labels, RunFile, UnconvertedError, imported, third_party
from protosurgeon.runtime.schemas import GraphDef

_FIRST_OPSET_WITH_SPLIT_INPUT = 13
_ONNX_DRAWS = ("Random", "Multinomial")


class OnnxNode(NamedTuple):
    name: str
    op: str
    attrs: dict[str, Any]
    outputs: int
    constant_shapes: dict[int, tuple[int, ...]]
    """For each input that is a constant, by its index."""


def to_onnx(graph_def: GraphDef, inputs: Labels, outputs: Labels, opset: int) -> bytes:
    with third_party("tf2onnx failed"):
        try:
            converted = _optimized(
                _translated(graph_def, inputs, outputs, opset), catch_errors=False
            )
        except UnconvertedError:
            raise
        except Exception:  # to survive a failing optimizer, tf2onnx copies all weights before each
            converted = _optimized(
                _translated(graph_def, inputs, outputs, opset), catch_errors=True
            )
        _extend_transposed_convolutions(converted)
        if opset < _FIRST_OPSET_WITH_SPLIT_INPUT:
            _state_split_sizes(converted)
        model = converted.make_model("protosurgeon")
        for node in _nodes_in(model.graph):
            # To TensorFlow a seed of 0 means none, and to ONNX the same numbers every time.
            for seed in [
                attribute
                for attribute in node.attribute
                if attribute.name == "seed" and not attribute.f
            ]:
                node.attribute.remove(seed)
        order = {label: index for index, label in enumerate(inputs)}
        model.graph.input.sort(key=lambda value: order.get(value.name, len(order)))
        return bytes(model.SerializeToString(deterministic=True))


def _translated(graph_def: GraphDef, inputs: Labels, outputs: Labels, opset: int) -> Any:
    with imported(graph_def) as graph:
        converted = import_module("tf2onnx").tfonnx.process_tf_graph(
            graph,
            continue_on_error=True,
            opset=opset,
            input_names=list(inputs.values()),
            output_names=list(outputs.values()),
            tensors_to_rename={
                tensor: label for label, tensor in (*inputs.items(), *outputs.items())
            },
            custom_rewriter=[_keep_selects],
        )
    converted.delete_unused_nodes(
        converted.outputs
    )  # some ops stay beside what they were converted to
    is_known = import_module("onnx").defs.has
    left = {
        node.type for node in converted.get_nodes() if not is_known(node.type, node.domain or "")
    }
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


def _extend_transposed_convolutions(graph: Any) -> None:
    """Where the result is larger than the kernel reaches, tf2onnx gives negative pads. TensorFlow adds at the end."""
    for node in graph.get_nodes():
        if node.type == "ConvTranspose" and min(pads := list(node.get_attr_value("pads", [0]))) < 0:
            axes = len(pads) // 2
            node.set_attr(
                "output_padding", [max(-pads[axis] - pads[axis + axes], 0) for axis in range(axes)]
            )
            node.set_attr("pads", [max(pad, 0) for pad in pads])


def _state_split_sizes(graph: Any) -> None:
    """They may be left out where they are equal, but Barracuda needs them."""
    for node in graph.get_nodes():
        if (
            node.type == "Split"
            and not node.get_attr("split")
            and (shape := graph.get_shape(node.input[0]))
        ):
            size, parts = shape[node.get_attr_value("axis", 0)], len(node.output)
            if size > 0:
                node.set_attr("split", [size // parts] * parts)


def _nodes_in(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes_in(attribute.g) if attribute.HasField("g") else ()


def onnx_draws(data: bytes) -> int:
    """The number of nodes that draw random numbers."""
    return sum(
        node.op_type.startswith(_ONNX_DRAWS)
        for node in _nodes_in(import_module("onnx").load_from_string(data).graph)
    )


def _keep_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """Else tf2onnx multiplies by a mask, through which a NaN or an infinity on the side not taken gets out."""
    floats = [
        getattr(import_module("onnx").TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16")
    ]
    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) in floats:
            node.set_attr("handles_nan", True)
    return nodes


def onnx_contents(data: bytes) -> tuple[list[OnnxNode], list[tuple[str, bool, int]]]:
    """The nodes, and for each tensor whose type is known: its name, whether it holds strings, and its rank."""
    with third_party("The ONNX model is invalid"):
        onnx = import_module("onnx")
        graph = onnx.shape_inference.infer_shapes(data).graph
        typed = [
            (value.name, value.type.tensor_type)
            for value in (*graph.input, *graph.value_info, *graph.output)
        ]
        tensors = [
            (name, kind.elem_type == onnx.TensorProto.STRING, len(kind.shape.dim))
            for name, kind in typed
        ]
        stored = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}

        def described(node: Any) -> OnnxNode:
            attrs = {
                attribute.name: onnx.helper.get_attribute_value(attribute)
                for attribute in node.attribute
            }
            shapes = {
                index: stored[name] for index, name in enumerate(node.input) if name in stored
            }
            return OnnxNode(node.name, node.op_type, attrs, len(node.output), shapes)

        return list(map(described, graph.node)), tensors


def open_onnx(data: bytes) -> RunFile:
    with third_party("onnxruntime cannot load the model"):
        session = import_module("onnxruntime").InferenceSession(
            data, providers=["CPUExecutionProvider"]
        )

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        with third_party("onnxruntime cannot run the model"):
            given = {
                value.name: _recoded(feeds[value.name], bytes.decode)
                for value in session.get_inputs()
            }
            results = zip(session.get_outputs(), session.run(None, given), strict=True)
            return {value.name: _recoded(result, str.encode) for value, result in results}

    return run


def _recoded(array: Any, recode: Callable[[Any], Any]) -> Any:
    """onnxruntime takes and gives text where TensorFlow has bytes."""
    numpy = import_module("numpy")
    return (
        numpy.array(list(map(recode, array.flat)), object).reshape(array.shape)
        if array.dtype == object
        else array
    )
