"""Looks into ONNX and LiteRT files, and opens copies that give and take inner tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from importlib import import_module
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from protosurgeon.runtime import litert_files, onnx_files
from protosurgeon.runtime.converters import RunFile, third_party

Kind: TypeAlias = Literal["layer", "addition", "uniform", "normal", "categorical", "other"]

_ONNX_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"), "layer"),
    "BatchNormalization": "layer",
    "Add": "addition",
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), "uniform"),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), "normal"),
    "Multinomial": "categorical",
}
_LITERT_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), "layer"),
    **dict.fromkeys(("FULLY_CONNECTED", "BATCH_MATMUL"), "layer"),
    "ADD": "addition",
    "RANDOM_UNIFORM": "uniform",
    "RANDOM_STANDARD_NORMAL": "normal",
    "MULTINOMIAL": "categorical",
}


class FileOp(NamedTuple):
    """One operation in the main graph of a file."""

    name: str
    """The name of the graph's tensor that it was made from, where the converter has kept that."""
    kind: Kind
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class FileGraph(Protocol):
    """The inside of a converted file."""

    @property
    def operations(self) -> list[FileOp]: ...

    @property
    def outputs(self) -> list[str]:
        """The tensors that the file gives, as its operations name them."""

    def open_copy(self, exposed: Sequence[str], fed: Mapping[str, Any]) -> RunFile:
        """Returns a function that runs a copy, which also gives some tensors and takes others.

        `fed` holds a value for each tensor to take, which shows its dtype. What is fed for a draw
        comes from the standard distribution.
        """


class OnnxGraph:
    """The inside of an .onnx file."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @cached_property
    def _contents(self) -> tuple[list[FileOp], list[str]]:
        graph = import_module("onnx").load_from_string(self._data).graph
        operations = [
            FileOp(
                node.output[0].removesuffix(":0"),
                _ONNX_KINDS.get(node.op_type, "other"),
                tuple(_onnx_inputs(node)),
                tuple(node.output),
            )
            for node in graph.node
        ]
        return operations, [value.name for value in graph.output]

    @property
    def operations(self) -> list[FileOp]:
        return self._contents[0]

    @property
    def outputs(self) -> list[str]:
        return self._contents[1]

    def open_copy(self, exposed: Sequence[str], fed: Mapping[str, Any]) -> RunFile:
        onnx = import_module("onnx")
        model = onnx.load_from_string(self._data)
        graph = model.graph
        for name in exposed:
            if name not in self.outputs:
                graph.output.add(name=name)
        for index in reversed(range(len(graph.node))):
            name = graph.node[index].output[0]
            if name in fed:
                element = onnx.helper.np_dtype_to_tensor_dtype(fed[name].dtype)
                graph.input.append(onnx.helper.make_tensor_value_info(_fed(name), element, None))
                replacement = _onnx_replacement(graph.node[index], fed[name].dtype)
                del graph.node[index]
                for node in reversed(replacement):
                    graph.node.insert(index, node)
        data = model.SerializeToString()
        del model, graph
        run = onnx_files.open_onnx(data)
        return lambda feeds: run({**feeds, **{_fed(name): feeds[name] for name in fed}})


def _fed(name: str) -> str:
    return f"{name}/fed"


def _onnx_inputs(node: Any) -> Iterator[str]:
    """Yields the inputs of a node, and all that the nodes of its loops and branches read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _onnx_inputs(inner)


def _onnx_replacement(node: Any, dtype: Any) -> list[Any]:
    """Returns nodes that give what is fed in place of a node's output, scaled as it would have."""
    import numpy as np

    onnx = import_module("onnx")
    make = onnx.helper.make_node
    name = node.output[0]
    attrs = {attr.name: onnx.helper.get_attribute_value(attr) for attr in node.attribute}
    kind = _ONNX_KINDS.get(node.op_type)
    if kind == "categorical":
        return [make("Cast", [_fed(name)], [name], to=attrs.get("dtype", onnx.TensorProto.INT32))]
    if kind == "uniform":
        offset = attrs.get("low", 0.0)
        scale = attrs.get("high", 1.0) - offset
    elif kind == "normal":
        offset = attrs.get("mean", 0.0)
        scale = attrs.get("scale", 1.0)
    else:
        return [make("Identity", [_fed(name)], [name])]

    def constant(role: str, value: float) -> Any:
        tensor = onnx.numpy_helper.from_array(np.array(value, dtype))
        return make("Constant", [], [f"{name}/{role}"], value=tensor)

    return [
        constant("scale", scale),
        constant("offset", offset),
        make("Mul", [_fed(name), f"{name}/scale"], [f"{name}/scaled"]),
        make("Add", [f"{name}/scaled", f"{name}/offset"], [name]),
    ]


class LitertGraph:
    """The inside of a .tflite file. An inner tensor goes by its index, as in `#12`."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def _model(self) -> Any:
        with third_party("LiteRT cannot load the model"):
            return litert_files.unpacked(self._data)

    @cached_property
    def _contents(self) -> tuple[list[FileOp], list[str]]:
        model = self._model()
        subgraph = model.subgraphs[0]
        builtins = litert_files.schema().BuiltinOperator
        kinds = {getattr(builtins, name): kind for name, kind in _LITERT_KINDS.items()}
        operations = []
        for operator in subgraph.operators or ():
            code = model.operatorCodes[operator.opcodeIndex]
            kind = kinds.get(max(code.builtinCode, code.deprecatedBuiltinCode), "other")
            inputs = _litert_names(operator.inputs)
            outputs = _litert_names(operator.outputs)
            name = subgraph.tensors[operator.outputs[0]].name.decode() if outputs else ""
            last_of_fused_nodes = name.partition(";")[0]
            operations.append(FileOp(last_of_fused_nodes, kind, inputs, outputs))
        return operations, list(_litert_names(subgraph.outputs))

    @property
    def operations(self) -> list[FileOp]:
        return self._contents[0]

    @property
    def outputs(self) -> list[str]:
        return self._contents[1]

    def open_copy(self, exposed: Sequence[str], fed: Mapping[str, Any]) -> RunFile:
        model = self._model()
        subgraph = model.subgraphs[0]
        inputs = [subgraph.tensors[index].name.decode() for index in subgraph.inputs]
        outputs = [subgraph.tensors[index].name.decode() for index in subgraph.outputs]
        fed_indices = [int(name[1:]) for name in fed]
        for operator in subgraph.operators:
            operator.outputs = [
                _spare_copy(subgraph, index) if index in fed_indices else index
                for index in operator.outputs
            ]
        subgraph.inputs = [*subgraph.inputs, *fed_indices]
        subgraph.outputs = [*subgraph.outputs, *(int(name[1:]) for name in exposed)]
        model.signatureDefs = None
        return litert_files.open_litert(
            litert_files.serialized(model), [*inputs, *fed], [*outputs, *exposed]
        )


def _litert_names(indices: Any) -> tuple[str, ...]:
    if indices is None:
        return ()
    return tuple(f"#{index}" for index in indices)


def _spare_copy(subgraph: Any, index: int) -> int:
    """Adds a tensor for an operator to write to in vain, and returns its index."""
    subgraph.tensors.append(copy(subgraph.tensors[index]))
    return len(subgraph.tensors) - 1
