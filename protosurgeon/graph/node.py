"""A node: one NodeDef in a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.attrs import Attrs
from protosurgeon.graph.edit import build, preconditions, rewire
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.arithmetic import Arithmetic
from protosurgeon.ops.registry import Op, Ports
from protosurgeon.runtime.schemas import NodeDef
from protosurgeon.support.arguments import require

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.tensor_protos import Array
    from protosurgeon.support.deferred import Deferred

Operand: TypeAlias = Any
"""A tensor, a node or a name; or a number or an array, which becomes a constant."""


class Node(Arithmetic[Tensor]):
    """One NodeDef in a graph. Assigning to a property edits the graph in place.

    In arithmetic, a node stands for its first output.
    """

    __slots__ = ("deferred", "graph", "header")

    def __init__(self, graph: Graph, proto: NodeDef) -> None:
        self.graph = graph
        """The graph or function body that holds the node."""
        self.header = proto
        """The NodeDef without the bytes that are `deferred`. This is not a stable API."""
        self.deferred: Deferred | None = None
        """The bytes of a large constant, until `proto` reads them. This is not a stable API."""

    @property
    def proto(self) -> NodeDef:
        """The raw NodeDef. Change it inside `with node.editing()`."""
        deferred = self.deferred
        if deferred is not None:
            self.header.attr["value"].tensor.tensor_content = bytes(deferred.read())
            self.deferred = None
        return self.header

    @property
    def name(self) -> str:
        """The node's name. Assigning one renames every mention of the node."""
        return self.header.name

    @name.setter
    def name(self, name: str) -> None:
        require("name", name, str)
        self.graph.rename({self.name: name})

    @property
    def op(self) -> str:
        """The node's op. Assigning one calls `become` with the same inputs."""
        return self.header.op

    @op.setter
    def op(self, op: str) -> None:
        self.become(op)

    @property
    def device(self) -> str:
        """The device that the node must run on, or an empty string for any."""
        return self.header.device

    @device.setter
    def device(self, device: str) -> None:
        require("device", device, str)
        self.graph.unchecked.remember([self])
        self.header.device = device

    @property
    def attrs(self) -> Attrs:
        """The attrs, as a mutable mapping of Python values. An absent attr reads as its default."""
        return Attrs(self)

    @property
    def facts(self) -> Op | None:
        """The op's definition in TensorFlow's registry, or None for a custom op."""
        return self.graph.library.facts(self.header.op)

    @property
    def ports(self) -> Ports | None:
        """The dtypes of the inputs and outputs, or None where the op and attrs do not say."""
        facts = self.graph.library.facts(self.header.op)
        return facts.ports(self.header) if facts else None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that the node reads."""
        named = self.graph.index.named
        tensors = []
        for edge in self.header.input[:]:
            if producer := named.get(edge):
                tensors.append(Tensor(producer, 0))
            elif not names.is_control(edge):
                name, port = names.split(edge)
                tensors.append(Tensor(self._producer(name), port))
        return tuple(tensors)

    @inputs.setter
    def inputs(self, tensors: Iterable[Operand]) -> None:
        self.become(self.op, tensors)

    def input(self, index: int) -> Tensor:
        """Returns `inputs[index]`, in constant time for a node with thousands of inputs."""
        name, port = names.split(self.header.input[index])
        if port == names.CONTROL or index < 0:
            return self.inputs[index]
        return Tensor(self._producer(name), port)

    def set_input(self, index: int, tensor: TensorLike) -> None:
        """Changes one input, even if other inputs name nodes that do not exist."""
        require("index", index, int)
        rewire.set_input(self, index, self.graph.tensor(tensor))

    @property
    def controls(self) -> tuple[Node, ...]:
        """The nodes that must run before this one."""
        return tuple([self._producer(edge[1:]) for edge in names.control_edges(self.header)])

    @controls.setter
    def controls(self, nodes: Iterable[NodeLike]) -> None:
        require("controls", nodes, Iterable[NodeLike])
        controls = dict.fromkeys(self.graph[item] for item in nodes)
        preconditions.require_no_cycle(self, controls)
        with self.unchecked.editing_header() as proto:
            proto.input[:] = names.data_edges(proto) + [f"^{node.name}" for node in controls]

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that the node produces. A custom op lists them up to the last one read."""
        if ports := self.ports:
            return tuple([Tensor(self, port) for port in range(len(ports.outputs))])
        edges = [names.split(edge) for consumer in self.consumers for edge in consumer.header.input]
        read_ports = [port for name, port in edges if name == self.name]
        last = max([0, *read_ports])
        return tuple([Tensor(self, port) for port in range(last + 1)])

    @property
    def output(self) -> Tensor:
        """The node's first output."""
        return self.graph.tensor(self)

    @property
    def producers(self) -> list[Node]:
        """The nodes that this one has as data or control inputs, without missing ones."""
        named = self.graph.index.named
        found = []
        for edge in self.header.input[:]:
            if producer := named.get(edge) or named.get(names.node_of(edge)):
                found.append(producer)
        return list(dict.fromkeys(found)) if len(found) > 1 else found

    @property
    def consumers(self) -> list[Node]:
        """The nodes that have this one as a data or control input."""
        mentions = self.graph.index.mentions.get(self.header.name, {})
        return [node for node, is_input in mentions.items() if is_input]

    @property
    def has_consumers(self) -> bool:
        """True where any node has this one as a data or control input. It takes constant time."""
        return any(self.graph.index.mentions.get(self.header.name, {}).values())

    @property
    def is_fed(self) -> bool:
        """True where the node is fed, so that the value that it computes is not used."""
        return self.graph.boundary.is_fed(self.header.name)

    @property
    def is_exposed(self) -> bool:
        """True where the model declares the node as an input, an output or an initializer."""
        return self.graph.boundary.is_exposed(self.header.name)

    @property
    def value(self) -> Array:
        """A constant's value, decoded now and read-only. Assign a new array to change it."""
        from protosurgeon.graph import tensor_protos

        self._require_constant()
        content = None if self.deferred is None else self.deferred.read()
        try:
            return tensor_protos.decode(self.header.attr["value"].tensor, content)
        except SurgeryError as error:
            raise SurgeryError(f"Node '{self.name}' cannot be decoded. {error}") from error

    @value.setter
    def value(self, value: Any) -> None:
        from protosurgeon.graph import tensor_protos

        self._require_constant()
        dtype = self.attrs["dtype"]
        array = tensor_protos.as_array(value, dtype)
        with self.unchecked.editing_header():
            build.store_value(self, array, dtype)
        self.graph.analyses.recorded_shapes.notice_new_values(self.output, array.shape, [self])

    def become(self, op: str, inputs: Iterable[Operand] | None = None, /, **attrs: Any) -> Node:
        """Changes the op and keeps the name. Drops attrs that the op lacks, and infers dtypes."""
        require("op", op, str)
        require("inputs", inputs, Iterable[Operand] | None)
        operands = as_operands(self.graph, self.inputs if inputs is None else inputs)
        producers = [operand.node for operand in operands if isinstance(operand, Tensor)]
        preconditions.require_no_cycle(self, producers, op)
        if op not in kinds.NEXT_ITERATIONS:
            preconditions.require_no_back_edge(self)
        with replacing(self, after_effects=False):
            build.redefine(self, op, operands, attrs)
        self.graph.analyses.recorded_shapes.forget_downstream([self])
        return self

    def become_constant(self, value: Any, dtype: Any = None) -> Node:
        """Replaces the node by a Const of the same name, with its control inputs and its branch."""
        preconditions.require_no_back_edge(self)
        with replacing(self, after_effects=False):
            build.redefine_as_constant(self, value, dtype)
        self.graph.analyses.recorded_shapes.forget_downstream([self])
        return self

    @contextmanager
    def editing(self) -> Iterator[NodeDef]:
        """Yields the NodeDef for changes by hand, and then updates all that is derived from it."""
        before = deepcopy(self.proto)
        try:
            with self.unchecked.editing() as proto:
                yield proto
        finally:
            if self in self.graph and _computation(before) != _computation(self.proto):
                self.graph.analyses.recorded_shapes.forget_downstream([self])

    @property
    def unchecked(self) -> UncheckedNode:
        """The edits for passes, which skip the checks. This is not a stable API."""
        return UncheckedNode(self)

    def _apply(self, ops: tuple[str, ...], *operands: Any) -> Tensor:
        return self.output._apply(ops, *as_operands(self.graph, operands))

    def _require_constant(self) -> None:
        if self.op != "Const" or "value" not in self.header.attr:
            raise SurgeryError(f"Node '{self.name}' ({self.op}) is not a Const with a value.")

    def _producer(self, name: str) -> Node:
        node = self.graph.get(name)
        if node is None:
            raise SurgeryError(
                f"Node '{self.name}' reads '{name}', which does not exist. Fix it with set_input."
            )
        return node

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Node {self.name} = {self.op}({', '.join(self.header.input)})>"


class UncheckedNode:
    """Edits of one node that trust their caller.

    The caller sees to it that no cycle is closed, that the node stays in its branch, and that its
    outputs keep the shapes that are recorded downstream.
    """

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def editing(self) -> AbstractContextManager[NodeDef]:
        """Yields the NodeDef for raw changes."""
        return self._node.graph.unchecked.editing(self._node)

    def editing_header(self) -> AbstractContextManager[NodeDef]:
        """Yields the header, for raw changes that neither read nor move a constant's value."""
        return self._node.graph.unchecked.editing_header(self._node)

    def become(self, op: str, inputs: Iterable[Operand] | None = None, /, **attrs: Any) -> Node:
        """Changes the op, the inputs and the attrs. Control inputs stay."""
        node = self._node
        operands = as_operands(node.graph, node.inputs if inputs is None else inputs)
        build.redefine(node, op, operands, attrs)
        return node

    def become_constant(self, value: Any, dtype: Any = None) -> Node:
        """Turns the node into a Const. Control inputs stay."""
        build.redefine_as_constant(self._node, value, dtype)
        return self._node

    def reset(self) -> UncheckedNode:
        """Makes the node a bare NoOp of the same name, ready to become something else."""
        with self.editing_header() as proto:
            name = proto.name
            proto.Clear()
            proto.name = name
            proto.op = "NoOp"
        return self


NodeLike: TypeAlias = Node | Tensor | str
TensorLike: TypeAlias = Node | Tensor | str


def as_operands(graph: Graph, items: Iterable[Operand]) -> list[Operand]:
    """Turns nodes and names into tensors, and leaves numbers and arrays as they are."""
    return [graph.tensor(item) if isinstance(item, TensorLike) else item for item in items]


def _computation(proto: NodeDef) -> object:
    """Returns the parts of a NodeDef that decide its outputs."""
    attrs = {name: value for name, value in proto.attr.items() if not names.is_annotation(name)}
    return proto.op, names.data_edges(proto), attrs
