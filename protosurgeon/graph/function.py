"""A function, whose body is edited as a Graph.

In the body, arguments are `_Arg` nodes, results are read by `_Retval` nodes, and the nodes that must
run are the control inputs of one NoOp. Edges are spelled `node:1`, not `node:argument:index`.
So a rewrite that works on a graph works on a body.
"""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping, Sequence
from functools import cached_property

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.library import Library
from protosurgeon.graph.node import Node
from protosurgeon.ops.registry import Op
from protosurgeon.runtime.schemas import AttrValue, FunctionDef, GraphDef, NodeDef, OpDef
from protosurgeon.support.wording import count


class Function:
    def __init__(self, proto: FunctionDef, library: Library) -> None:
        self._proto = proto
        self._library = library
        self._body: Body | None = None

    @property
    def name(self) -> str:
        return self._proto.signature.name

    @property
    def attr(self) -> MutableMapping[str, AttrValue]:
        return self._proto.attr

    @property
    def is_template(self) -> bool:
        """Whether its types wait for attrs of the call, as in functions that were written by hand."""
        return bool(self._proto.signature.attr)

    @property
    def facts(self) -> Op:
        return self._stored_facts if self._body is None else Op(self._body.signature())

    @cached_property
    def _stored_facts(self) -> Op:
        return Op(self._proto.signature)

    @property
    def body(self) -> Body:
        """The body as a Graph. Edits to it change the function."""
        if self._body is None:
            self._body = self.view()
        return self._body

    def view(self) -> Body:
        """The body, for reading only: the function need not be encoded again for having been looked at."""
        return Body(self._proto, self._library) if self._body is None else self._body

    def node_protos(self) -> Iterable[NodeDef]:
        """The NodeDefs of the body, whose ops, devices and attrs may be changed in place."""
        return (
            self._proto.node_def
            if self._body is None
            else [node.proto for node in self._body.operations()]
        )

    @property
    def proto(self) -> FunctionDef:
        """The FunctionDef as it now stands."""
        if self._body is not None:
            self._body.write(self._proto)
        return self._proto

    def __repr__(self) -> str:
        return f"<Function {self.name} of {count(len(list(self.node_protos())), 'node')}>"


class Body(Graph):
    """`arguments` and `results` are in the order of the signature. `effects` waits for what must run."""

    def __init__(self, proto: FunctionDef, library: Library) -> None:
        super().__init__(GraphDef(node=proto.node_def), library)
        self._stored = OpDef()
        self._stored.CopyFrom(proto.signature)
        self._declarations: dict[Node, OpDef.ArgDef] = {}
        self._unknown_ports: dict[Node, list[str]] = {}
        operations = list(self)

        self.arguments = [
            self._declare("_Arg", declared.name, declared) for declared in self._stored.input_arg
        ]
        for index, argument in enumerate(self.arguments):
            argument.attrs["index"] = index
            if index in proto.arg_attr:
                argument.proto.attr.MergeFrom(proto.arg_attr[index].attr)
        aliases = proto.resource_arg_unique_id
        self._aliases = {
            node: aliases[index] for index, node in enumerate(self.arguments) if index in aliases
        }

        for node in operations:
            with node.editing() as operation:
                operation.input[:] = [
                    flat for edge in operation.input[:] for flat in self._flatten(edge)
                ]

        self.results = []
        for index, declared in enumerate(self._stored.output_arg):
            result = self._declare("_Retval", self.unique_name(f"{declared.name}_RetVal"), declared)
            with result.editing() as reader:
                reader.attr["index"].i = index
                reader.input[:] = (
                    self._flatten(proto.ret[declared.name]) if declared.name in proto.ret else []
                )
            self.results.append(result)

        self._effect_keys = {
            proto.control_ret[key]: key
            for key in self._stored.control_output
            if key in proto.control_ret
        }
        waits = [f"^{name}" for name in self._effect_keys]
        self.effects = self.adopt(NodeDef(name=self.unique_name("effects"), op="NoOp", input=waits))

    def operations(self) -> list[Node]:
        """The nodes that are not arguments, results or `effects`."""
        return [
            node for node in self if node not in self._declarations and node is not self.effects
        ]

    def signature(self) -> OpDef:
        signature = OpDef()
        signature.CopyFrom(self._stored)
        for field, nodes in (("input_arg", self.arguments), ("output_arg", self.results)):
            del getattr(signature, field)[:]
            getattr(signature, field).extend(map(self._declaration, nodes))
        return signature

    def write(self, proto: FunctionDef) -> None:
        name = proto.signature.name
        for field in ("node_def", "ret", "control_ret", "arg_attr", "resource_arg_unique_id"):
            proto.ClearField(field)
        proto.signature.CopyFrom(self.signature())
        proto.signature.name = name
        proto.node_def.extend(node.proto for node in self.operations())
        for operation in proto.node_def:
            operation.input[:] = map(self._spell, operation.input[:])
        for index, argument in enumerate(self.arguments):
            for key in set(argument.proto.attr) - {"T", "index"}:
                proto.arg_attr[index].attr[key].CopyFrom(argument.proto.attr[key])
            if argument in self._aliases:
                proto.resource_arg_unique_id[index] = self._aliases[argument]
        for declared, result in zip(proto.signature.output_arg, self.results, strict=True):
            if result.proto.input:
                proto.ret[declared.name] = self._spell(result.proto.input[0])
        del proto.signature.control_output[:]
        # A FunctionDef has no place for what a result waits for, so the whole call does.
        for edge in names.data_first(
            [*self.effects.proto.input, *(e for r in self.results for e in r.proto.input[1:])]
        ):
            key = names.unique(self._effect_keys.get(edge[1:], edge[1:]), proto.control_ret)
            proto.signature.control_output.append(key)
            proto.control_ret[key] = edge[1:]

    def _declare(self, op: str, name: str, declared: OpDef.ArgDef) -> Node:
        node = self.adopt(NodeDef(name=name, op=op, attr={"T": AttrValue(type=declared.type)}))
        self._declarations[node] = declared
        return node

    def _declaration(self, node: Node) -> OpDef.ArgDef:
        declared = self._declarations[node]
        if node.op == "_Arg":
            declared.name = node.name
        if declared.type != node.proto.attr["T"].type:
            declared.type = node.proto.attr["T"].type
            declared.ClearField("handle_data")
            declared.ClearField("experimental_full_type")
        return declared

    def has_known_ports(self) -> bool:
        """False where a custom op's outputs are known only by name, so that port numbers are made up."""
        return not self._unknown_ports

    def _port_names(self, node: Node) -> Sequence[str] | None:
        ports = None if self._stored.attr else node.ports
        return ports.output_names if ports else None

    def _flatten(self, edge: str) -> list[str]:
        name, _, output = edge.partition(":")
        node = self.get(name)
        if node is None or not output:
            return [edge]
        known = self._port_names(node)
        if known is None:
            known = self._unknown_ports.setdefault(node, [])
            if output not in known:
                known.append(output)
        if output in known:
            return [names.join(name, known.index(output))]
        # `node:argument` alone stands for a whole list.
        ports = [port for port, label in enumerate(known) if label.startswith(f"{output}:")]
        return [names.join(name, port) for port in ports] or [edge]

    def _spell(self, edge: str) -> str:
        name, port = names.split(edge)
        node = self.get(name)
        if node is None or port == names.CONTROL:
            return edge
        if node.op == "_Arg":
            return name
        known = self._port_names(node) or self._unknown_ports.get(node, ())
        if port >= len(known) and node.facts is None:
            raise SurgeryError(
                f"In the function '{self._stored.name}', the outputs of '{name}' go by names that only the custom op "
                f"{node.op} knows. Inline the function first."
            )
        return f"{name}:{known[port]}" if port < len(known) else edge
