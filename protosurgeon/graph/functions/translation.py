"""Translates a FunctionDef into the nodes of a graph, and back.

A FunctionDef spells an edge `node:argument:index`, and keeps its arguments and results apart from
its nodes. A body spells the edge `node:port`, and has a node for each argument and result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.functions.library import Library
from protosurgeon.runtime.schemas import FunctionDef, GraphDef, NodeDef, OpDef

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Body
    from protosurgeon.graph.node import Node

_OWN_ATTRS = {"T", "index"}
"""The attrs of an `_Arg` node that its declaration holds, and not the function's `arg_attr`."""


class Opened(NamedTuple):
    graph_def: GraphDef
    """The operations, then the arguments, then the results, and last the NoOp of side effects."""
    custom_outputs: dict[str, list[str]]
    """For each node of a custom op, the names of its outputs, in the order that numbers them."""


def open_function(proto: FunctionDef, library: Library) -> Opened:
    signature = proto.signature
    graph_def = GraphDef(node=proto.node_def)
    operations = graph_def.node[:]
    for index, declared in enumerate(signature.input_arg):
        argument = _add_terminal(graph_def, "_Arg", declared.name, declared, index)
        if index in proto.arg_attr:
            argument.attr.MergeFrom(proto.arg_attr[index].attr)

    edges = _EdgeReader(graph_def.node[:], library, is_template=bool(signature.attr))
    for operation in operations:
        operation.input[:] = [port for edge in operation.input[:] for port in edges.read(edge)]

    taken = {node.name for node in graph_def.node}
    for index, declared in enumerate(signature.output_arg):
        name = names.unique(f"{declared.name}_RetVal", taken)
        taken.add(name)
        result = _add_terminal(graph_def, "_Retval", name, declared, index)
        if declared.name in proto.ret:
            result.input[:] = edges.read(proto.ret[declared.name])

    waits = [f"^{name}" for name in _control_output_keys(proto)]
    graph_def.node.add(name=names.unique("effects", taken), op="NoOp", input=waits)
    return Opened(graph_def, edges.custom_outputs)


def _add_terminal(
    graph_def: GraphDef, op: str, name: str, declared: OpDef.ArgDef, index: int
) -> NodeDef:
    node = graph_def.node.add(name=name, op=op)
    node.attr["T"].type = declared.type
    node.attr["index"].i = index
    return node


def _control_output_keys(proto: FunctionDef) -> dict[str, str]:
    """Returns, for each node that must run, its key among the function's control outputs."""
    keys = [key for key in proto.signature.control_output if key in proto.control_ret]
    return {proto.control_ret[key]: key for key in keys}


class _EdgeReader:
    def __init__(self, nodes: Sequence[NodeDef], library: Library, is_template: bool) -> None:
        self.custom_outputs: dict[str, list[str]] = {}
        self._nodes = {node.name: node for node in nodes}
        self._library = library
        self._is_template = is_template

    def read(self, edge: str) -> list[str]:
        """Returns the edges of a graph that one edge of a FunctionDef stands for."""
        name, _, output = edge.partition(":")
        if not output or name not in self._nodes:
            return [edge]
        outputs = self._output_names(name, output)
        if output in outputs:
            return [names.join(name, outputs.index(output))]
        # `node:argument` alone stands for a whole list.
        ports = [port for port, label in enumerate(outputs) if label.startswith(f"{output}:")]
        return [names.join(name, port) for port in ports] or [edge]

    def _output_names(self, name: str, wanted: str) -> list[str]:
        ports = None if self._is_template else self._library.ports(self._nodes[name])
        if ports:
            return ports.output_names
        seen = self.custom_outputs.setdefault(name, [])
        if wanted not in seen:
            seen.append(wanted)
        return seen


class FunctionWriter:
    """Remembers what a body's nodes cannot hold of its FunctionDef, and writes the body back."""

    def __init__(
        self, body: Body, proto: FunctionDef, custom_outputs: Mapping[str, list[str]]
    ) -> None:
        self.custom_outputs = {body[name]: outputs for name, outputs in custom_outputs.items()}
        self._body = body
        self._signature = deepcopy(proto.signature)
        self._resource_ids = dict(proto.resource_arg_unique_id)
        self._control_output_keys = _control_output_keys(proto)

    def signature(self) -> OpDef:
        """Returns the signature, with the names and dtypes that the body's nodes have now."""
        signature = deepcopy(self._signature)
        for declared, argument in zip(signature.input_arg, self._body.arguments, strict=True):
            declared.name = argument.name
            _follow_dtype(declared, argument)
        for declared, result in zip(signature.output_arg, self._body.results, strict=True):
            _follow_dtype(declared, result)
        return signature

    def write(self, proto: FunctionDef) -> None:
        for field in ("node_def", "ret", "control_ret", "arg_attr", "resource_arg_unique_id"):
            proto.ClearField(field)
        name = proto.signature.name
        proto.signature.CopyFrom(self.signature())
        proto.signature.name = name
        proto.node_def.extend(node.proto for node in self._body.operations())
        for operation in proto.node_def:
            operation.input[:] = [self._spell(edge) for edge in operation.input[:]]
        self._write_arguments(proto)
        self._write_results(proto)
        self._write_control_outputs(proto)

    def _write_arguments(self, proto: FunctionDef) -> None:
        proto.resource_arg_unique_id.update(self._resource_ids)
        for index, argument in enumerate(self._body.arguments):
            for key in set(argument.proto.attr) - _OWN_ATTRS:
                proto.arg_attr[index].attr[key].CopyFrom(argument.proto.attr[key])

    def _write_results(self, proto: FunctionDef) -> None:
        for declared, result in zip(proto.signature.output_arg, self._body.results, strict=True):
            if result.header.input:
                proto.ret[declared.name] = self._spell(result.header.input[0])

    def _write_control_outputs(self, proto: FunctionDef) -> None:
        del proto.signature.control_output[:]
        waits = self._body.effects.header.input[:]
        # A FunctionDef has no place for what a result waits for, so the whole call waits for it.
        for result in self._body.results:
            waits += result.header.input[1:]
        for name in dict.fromkeys(map(names.node_of, waits)):
            key = names.unique(self._control_output_keys.get(name, name), proto.control_ret)
            proto.signature.control_output.append(key)
            proto.control_ret[key] = name

    def _spell(self, edge: str) -> str:
        name, port = names.split(edge)
        node = self._body.get(name)
        if node is None or port == names.CONTROL:
            return edge
        if node.op == "_Arg":
            return name
        is_template = bool(self._signature.attr)
        ports = None if is_template else node.ports
        outputs = ports.output_names if ports else self.custom_outputs.get(node, [])
        if port < len(outputs):
            return f"{name}:{outputs[port]}"
        if node.facts is None:
            raise SurgeryError(
                f"In the function '{self._signature.name}', the outputs of '{name}' cannot be "
                f"named, since the definition of the custom op {node.op} is not available. Inline "
                "the function first."
            )
        return edge


def _follow_dtype(declared: OpDef.ArgDef, node: Node) -> None:
    dtype = node.proto.attr["T"].type
    if declared.type != dtype:
        declared.type = dtype
        declared.ClearField("handle_data")
        declared.ClearField("experimental_full_type")
