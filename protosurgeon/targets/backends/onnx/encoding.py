"""Turns an ONNX graph into the bytes of a file. Import it late, since `onnx` is optional."""

from __future__ import annotations

import io
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.wire import field_header
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops.dtypes import DType
from protosurgeon.targets.backends.onnx import naming, rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.endpoints import Endpoint
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph, Value
from protosurgeon.targets.backends.onnx.naming import Dims
from protosurgeon.targets.backends.onnx.operators import (
    ML_DOMAIN,
    ML_OPSET,
    MOVED_ATTRS,
    OPERATORS,
    Dialect,
)

_PRODUCER = "protosurgeon"
"""Barracuda guesses at the layout of a file whose producer is tf2onnx."""
_MAX_FILE_BYTES = 2**31 - 1
_MIN_WEIGHT_BYTES = 1024
"""Sets weights apart from the constants that shape inference may need."""
_ATTRS_LIKE_THE_INPUT = ("min", "max", "value")
_FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS = 4
_OPSET_THAT_MISTAKES_NAMED_SIZES = 10
"""Its Slice is inferred to keep a named size, on which onnxruntime then plans its memory."""


class OnnxFile:
    """Holds a model whose weights are still arrays, so that each is copied only into the file."""

    def __init__(self, graph: Subgraph, dialect: Dialect, ends: Sequence[Endpoint]) -> None:
        """Takes over a graph. `ends` describes each of its inputs, and then each output."""
        rewriting.rewrite(graph, dialect, partial(_spell_for_opset, {}))
        labels = _label_ends(graph, dialect, [end.label for end in ends])
        dims = naming.name_sizes({end.label: end.sizes for end in ends})
        if dialect.opset == _OPSET_THAT_MISTAKES_NAMED_SIZES:
            dims = {end.label: end.shape for end in ends}
        self._dims = {value: dims[label] for value, label in labels.items()}
        self._operation_names = naming.name_operations(graph)
        self._names = naming.name_values(graph, labels, self._operation_names)
        self._weights: dict[Value, Array] = {}

        self._graph = self._encode_graph(graph, "main")
        for value, name in self._names.items():
            if value.constant is None:
                continue
            if _is_weight(value) and value not in labels:
                self._weights[value] = value.constant
            else:
                self._graph.initializer.append(numpy_helper.from_array(value.constant, name))
        self._header = _model_without_graph(graph, dialect)

    def to_bytes(self) -> bytes:
        """Returns the content of the file."""
        graph = self._graph.SerializeToString(deterministic=True)
        headers = [self._initializer_header(*weight) for weight in self._weights.items()]
        weight_bytes = sum(array.nbytes for array in self._weights.values())
        graph_bytes = len(graph) + sum(len(header) for header in headers) + weight_bytes
        if graph_bytes > _MAX_FILE_BYTES:
            raise SurgeryError(
                "An .onnx file holds 2 GiB at most. Export the model in parts, with --outputs."
            )
        file = io.BytesIO()
        file.write(self._header.SerializeToString(deterministic=True))
        file.write(field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph_bytes))
        file.write(graph)
        for header, array in zip(headers, self._weights.values(), strict=True):
            file.write(header)
            file.write(array.ravel().view(np.uint8).data)
        return file.getvalue()

    def without_weights(self) -> bytes:
        """Returns a model that takes its weights as inputs, and so is quick to check."""
        model = onnx.ModelProto()
        model.CopyFrom(self._header)
        model.graph.CopyFrom(self._graph)
        model.graph.input.extend(self._value_info(value, value.shape) for value in self._weights)
        return bytes(model.SerializeToString())

    def _initializer_header(self, value: Value, array: Array) -> bytes:
        """Returns the bytes of an initializer that come before those of its elements."""
        tensor = onnx.TensorProto(
            name=self._names[value], data_type=element_type(value.dtype), dims=array.shape
        )
        fields: bytes = tensor.SerializeToString()
        fields += field_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
        tensor_bytes = len(fields) + array.nbytes
        return field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, tensor_bytes) + fields

    def _encode_graph(self, graph: Subgraph, name: str) -> onnx.GraphProto:
        def info(value: Value) -> onnx.ValueInfoProto:
            return self._value_info(value, self._dims.get(value, value.shape))

        return onnx.GraphProto(
            name=name,
            node=[self._encode_operation(operation) for operation in graph.operations],
            input=[info(value) for value in graph.inputs],
            output=[info(value) for value in graph.outputs],
        )

    def _value_info(self, value: Value, dims: Dims) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self._names[value], element_type(value.dtype), dims)

    def _encode_operation(self, operation: Operation) -> onnx.NodeProto:
        name = self._operation_names[operation]
        node = onnx.NodeProto(
            name=name,
            op_type=operation.op,
            domain=OPERATORS[operation.op].domain or None,
            input=[self._names[value] if value else "" for value in operation.inputs],
            output=[self._names[value] for value in operation.outputs],
        )
        for key, attr in sorted(operation.attrs.items()):
            if isinstance(attr, Subgraph):
                attr = self._encode_graph(attr, f"{name}/{key}")
            node.attribute.append(encode_attr(key, attr))
        return node


def encode_attr(key: str, attr: Any) -> onnx.AttributeProto:
    """Returns an attribute as a file holds it. A tensor has `raw_data`, as Sentis needs."""
    if isinstance(attr, DType):
        attr = element_type(attr)
    elif isinstance(attr, np.ndarray):
        attr = numpy_helper.from_array(attr)
    elif attr == []:
        return helper.make_attribute(key, attr, attr_type=onnx.AttributeProto.INTS)
    return helper.make_attribute(key, attr)


def _is_weight(constant: Value) -> bool:
    assert constant.constant is not None
    return constant.dtype != "string" and constant.constant.nbytes >= _MIN_WEIGHT_BYTES


def element_type(dtype: DType) -> int:
    """Returns ONNX's number for a dtype."""
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def _model_without_graph(graph: Subgraph, dialect: Dialect) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", dialect.opset)]
    ir_version = max(
        helper.find_min_ir_version_for(opsets), _FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS
    )
    if any(OPERATORS[one.op].domain == ML_DOMAIN for one in graph.all_operations()):
        opsets.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    return onnx.ModelProto(ir_version=ir_version, producer_name=_PRODUCER, opset_import=opsets)


def _spell_for_opset(
    small_constants: dict[Hashable, Value], builder: Builder, operation: Operation
) -> None:
    """Turns attributes into inputs where the opset wants that, and shares equal small constants."""
    moved = MOVED_ATTRS.get(operation.op)
    if moved and builder.dialect.opset >= moved.opset:
        for name in moved.names:
            attr = operation.attrs.pop(name, None)
            dtype = operation.input(0).dtype if name in _ATTRS_LIKE_THE_INPUT else "int64"
            if isinstance(attr, Value):
                operation.inputs.append(builder.cast(attr, dtype))
            elif attr is not None:
                operation.inputs.append(builder.constant(attr, dtype))
    elif moved:
        operation.attrs = older_attrs(operation)

    for index, value in enumerate(operation.inputs):
        if value is None or value.constant is None or _is_weight(value):
            continue
        if value.dtype.is_integer:
            key = (value.dtype, value.shape, value.constant.tobytes())
            operation.inputs[index] = small_constants.setdefault(key, value)


def older_attrs(operation: Operation) -> dict[str, Any]:
    """Returns an operation's attributes in the types that they had before they became inputs."""
    attrs = dict(operation.attrs)
    if operation.op in ("Clip", "Pad"):
        for name in attrs.keys() & _ATTRS_LIKE_THE_INPUT:
            attrs[name] = float(attrs[name])
    if operation.op == "TopK":
        (attrs["k"],) = attrs["k"]
    return attrs


def _label_ends(graph: Subgraph, dialect: Dialect, labels: Sequence[str]) -> dict[Value, str]:
    """Returns the label of each input and output. Only one value can have a label."""
    inputs = dict(zip(graph.inputs, labels, strict=False))
    output_labels = labels[len(inputs) :]
    passed_through = []
    for value, label in zip(graph.outputs, output_labels, strict=True):
        if inputs.get(value) == label:
            passed_through.append(label)
        elif label in inputs.values():
            raise SurgeryError(
                f"An input and an output are both named '{label}', which ONNX does not allow. "
                "Choose the output by its tensor's name, with --outputs."
            )
    # Barracuda would not fold an Identity of a constant, and ML-Agents would then miss it.
    initializers = []
    for index, value in enumerate(graph.outputs):
        if value.constant is not None:
            graph.outputs[index] = replace(value)
            initializers.append(output_labels[index])
    _give_outputs_own_values(graph, dialect, output_labels, [*passed_through, *initializers])
    return inputs | dict(zip(graph.outputs, output_labels, strict=True))


def _give_outputs_own_values(
    graph: Subgraph, dialect: Dialect, labels: Sequence[str], exempt: Sequence[str] = ()
) -> None:
    """Makes each output a value that its own graph computes, and that no other output is."""
    builder = Builder(dialect)
    unclaimed = {value for operation in graph.operations for value in operation.outputs}
    for index, value in enumerate(graph.outputs):
        builder.source = labels[index]
        if value in unclaimed:
            unclaimed.remove(value)
        elif labels[index] not in exempt:
            (graph.outputs[index],) = builder.add("Identity", [value], [value.dtype])
    for operation in graph.operations:
        for subgraph in operation.subgraphs:
            names = [f"{operation.source}/output_{index}" for index in range(len(subgraph.outputs))]
            _give_outputs_own_values(subgraph, dialect, names)
    graph.operations += builder.operations
