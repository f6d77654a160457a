"""Copies a part of a graph into a function, since TensorFlow 2 loads functions and no graph."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.runtime.schemas import DataType, FunctionDef, NodeDef, OpDef

_CAPTURED_BYTES = 1024
"""A larger constant is passed in from the graph, so that the file holds it only once."""


class Carved(NamedTuple):
    """A function, and the nodes whose values it takes after its own arguments."""

    proto: FunctionDef
    captures: list[Node]


def is_resource(node: Node) -> bool:
    """Tells whether a node stands for something that outlasts a call, such as a table."""
    if node.header.input or "shared_name" not in node.attrs:
        return False
    return [tensor.dtype for tensor in node.outputs] == ["resource"]


def needed_nodes(ends: Iterable[Tensor], fed: Collection[Tensor]) -> list[Node]:
    """Returns the nodes that compute some tensors from the fed ones."""
    fed_nodes = {tensor.node for tensor in fed}

    def producers(node: Node) -> list[Node]:
        computed = [tensor.node for tensor in node.inputs if tensor not in fed]
        return computed + [control for control in node.controls if control not in fed_nodes]

    last = [tensor.node for tensor in ends if tensor not in fed]
    return list(reversed(walks.reach(last, producers)))


def carve(
    arguments: Sequence[Tensor],
    results: Sequence[Tensor],
    asset_nodes: Collection[str] = (),
    is_creator: bool = False,
) -> Carved:
    """Returns a nameless function that computes the results from the arguments.

    Resources, assets and large constants are captured, though a creator makes its own resource.
    """
    nodes = needed_nodes(results, set(arguments))
    captures = [
        node
        for node in nodes
        if node.name in asset_nodes or _is_large(node) or (is_resource(node) and not is_creator)
    ]
    writer = _Writer(nodes)
    for tensor in arguments:
        writer.add_argument(tensor)
    for node in captures:
        writer.add_capture(node)
    writer.add_nodes()
    for tensor in results:
        writer.add_result(tensor)
    return Carved(writer.proto, captures)


def _is_large(node: Node) -> bool:
    if node.op != "Const" or constants.measure(node.header).bytes <= _CAPTURED_BYTES:
        return False
    # TensorFlow loads a captured constant by way of numpy, which has no quantized dtypes.
    dtype = node.attrs["dtype"]
    return not dtype.is_opaque and not str(dtype).startswith("q")


class _Writer:
    """Fills a FunctionDef: first the arguments, then the nodes, and last the results."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.proto = FunctionDef(signature=OpDef(is_stateful=True))
        self._nodes = dict.fromkeys(nodes)
        self._taken = {node.name for node in nodes}
        self._arguments: dict[Tensor, str] = {}
        self._waiting_captures: dict[Node, str] = {}

    def add_argument(self, tensor: Tensor) -> None:
        self._arguments[tensor] = self._declare_argument(tensor)

    def add_capture(self, node: Node) -> None:
        if node.controls:
            self._waiting_captures[node] = self._declare_argument(node.output)
        else:
            self.add_argument(node.output)
            del self._nodes[node]

    def add_nodes(self) -> None:
        for node in self._nodes:
            if node in self._waiting_captures:
                copy = self._add_identity(node.name, self._waiting_captures[node], node.output)
            else:
                copy = self.proto.node_def.add()
                copy.CopyFrom(node.proto)
                copy.attr.pop("_class", None)
                copy.input[:] = [self._spell(tensor) for tensor in node.inputs]
            copy.input.extend(f"^{one.name}" for one in node.controls if one in self._nodes)
            if node.graph.analyses.effects.matters(node.header):
                _require_running(self.proto, node.name)

    def add_result(self, tensor: Tensor) -> None:
        name = self._claim(f"result_{len(self.proto.signature.output_arg)}")
        self._add_identity(name, self._spell(tensor), tensor)
        self.proto.signature.output_arg.add(name=name, type=_dtype_of(tensor))
        self.proto.ret[name] = f"{name}:output:0"

    def _declare_argument(self, tensor: Tensor) -> str:
        index = len(self.proto.signature.input_arg)
        name = self._claim(f"argument_{index}")
        declared = self.proto.signature.input_arg.add(name=name, type=_dtype_of(tensor))
        attr = tensor.node.proto.attr
        if tensor.node.op == "VarHandleOp":
            declared.handle_data.add(dtype=attr["dtype"].type, shape=attr["shape"].shape)
        elif tensor.dtype != "resource":
            recorded = self.proto.arg_attr[index].attr["_output_shapes"]
            recorded.list.shape.append(shapes.to_proto(tensor.shape))
        return name

    def _add_identity(self, name: str, edge: str, like: Tensor) -> NodeDef:
        identity = self.proto.node_def.add(name=name, op="Identity", input=[edge])
        identity.attr["T"].type = _dtype_of(like)
        return identity

    def _claim(self, wanted: str) -> str:
        name = names.unique(wanted, self._taken)
        self._taken.add(name)
        return name

    def _spell(self, tensor: Tensor) -> str:
        if tensor in self._arguments:
            return self._arguments[tensor]
        ports = tensor.node.ports
        assert ports is not None  # A graph with unknown ops gets no object graph.
        return f"{tensor.node.name}:{ports.output_names[tensor.port]}"


def _require_running(function: FunctionDef, node_name: str) -> None:
    """Makes a node run even where the caller uses no result."""
    key = f"effect_{len(function.control_ret)}"
    function.signature.control_output.append(key)
    function.control_ret[key] = node_name


def _dtype_of(tensor: Tensor) -> DataType.ValueType:
    assert tensor.dtype is not None  # A graph with unknown ops gets no object graph.
    return tensor.dtype.base.enum


def wrap(inner: FunctionDef, inputs: Mapping[str, int], results: Sequence[int]) -> FunctionDef:
    """Returns a nameless function that only calls another, with its tensors in another order.

    `inputs` has the key and the inner index of each argument, and `results` each inner index.
    """
    inner_arguments = inner.signature.input_arg
    wrapper = FunctionDef(signature=OpDef(is_stateful=True))
    captures = range(len(inputs), len(inner_arguments))
    for index, inner_index in enumerate([*inputs.values(), *captures]):
        wrapper.signature.input_arg.append(deepcopy(inner_arguments[inner_index]))
        if inner_index in inner.arg_attr:
            wrapper.arg_attr[index].CopyFrom(inner.arg_attr[inner_index])
    for index, key in enumerate(inputs):
        wrapper.arg_attr[index].attr["_user_specified_name"].s = key.encode()

    call = wrapper.node_def.add(name="call", op="StatefulPartitionedCall")
    call.input.extend(argument.name for argument in inner_arguments)
    call.attr["f"].func.name = inner.signature.name
    call.attr["Tin"].list.SetInParent()
    call.attr["Tin"].list.type.extend(argument.type for argument in inner_arguments)
    call.attr["Tout"].list.type.extend(result.type for result in inner.signature.output_arg)
    _require_running(wrapper, call.name)
    for port in results:
        result = inner.signature.output_arg[port]
        wrapper.signature.output_arg.append(result)
        wrapper.ret[result.name] = f"call:output:{port}"
    return wrapper
