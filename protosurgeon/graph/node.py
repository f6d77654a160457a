"""Nodes, and the tensors that they produce."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, recorded
from protosurgeon.graph.attrs import Attrs
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.registry import Op, Ports
from protosurgeon.ops.shapes import Shape
from protosurgeon.runtime.schemas import AttrValue, NodeDef
from protosurgeon.support.wording import count

if TYPE_CHECKING:
    from protosurgeon.graph.arrays import Array
    from protosurgeon.graph.graph import Graph, NodeLike, Operand, TensorLike


class Node:
    """One NodeDef in a graph. Assigning to a property edits the graph in place."""

    __slots__ = ("graph", "proto")

    def __init__(self, graph: Graph, proto: NodeDef) -> None:
        self.graph = graph
        self.proto = proto

    def editing(self) -> AbstractContextManager[NodeDef]:
        """Yields the NodeDef for raw changes to its name, inputs or colocation, and indexes them after."""
        return self.graph.editing(self)

    @property
    def name(self) -> str:
        """Assigning one renames every mention of the node."""
        return self.proto.name

    @name.setter
    def name(self, name: str) -> None:
        self.graph.rename({self.name: name})

    @property
    def op(self) -> str:
        """Assigning one is `become` with the same inputs."""
        return self.proto.op

    @op.setter
    def op(self, op: str) -> None:
        self.redefine(op)

    @property
    def device(self) -> str:
        """Where it must run. Empty for anywhere."""
        return self.proto.device

    @device.setter
    def device(self, device: str) -> None:
        self.proto.device = device

    @property
    def attrs(self) -> Attrs:
        """A mutable mapping of Python values. An absent attr reads as its default."""
        return Attrs(self)

    @property
    def facts(self) -> Op | None:
        """What is known about the op, or None for a custom one."""
        return self.graph.library.facts(self.proto.op)

    @property
    def ports(self) -> Ports | None:
        facts = self.facts
        return facts.ports(self.proto) if facts else None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that it reads."""
        named, tensors = self.graph.index.named, []
        for edge in self.proto.input[:]:
            name, port = (edge, 0) if edge in named else names.split(edge)
            if port != names.CONTROL:
                tensors.append(Tensor(named.get(name) or self._source(name), port))
        return tuple(tensors)

    @inputs.setter
    def inputs(self, tensors: Iterable[Operand]) -> None:
        self.become(self.op, tensors)
        recorded.forget_from([self])

    def input(self, index: int) -> Tensor:
        """`inputs[index]`, without a look at thousands of others."""
        name, port = names.split(self.proto.input[index])
        return (
            self.inputs[index]
            if port == names.CONTROL or index < 0
            else Tensor(self._source(name), port)
        )

    def set_input(self, index: int, tensor: TensorLike) -> None:
        """Changes one input, even while others dangle."""
        from protosurgeon.graph.definition import require_dtype
        from protosurgeon.graph.guards import require_no_cycle, staying_in_branch

        positions = [position for position, edge in enumerate(self.proto.input) if edge[:1] != "^"]
        if not -len(positions) <= index < len(positions):
            raise SurgeryError(
                f"Node '{self.name}' has {count(len(positions), 'input')}, so no input {index}."
            )
        tensor = self.graph.tensor(tensor)
        if (ports := self.ports) and len(ports.inputs) == len(positions):
            require_dtype(self, DType.of(ports.inputs[index]), tensor)
        require_no_cycle(self, [tensor])
        if self.op not in kinds.ENTERS:
            (tensor,) = self.graph.frames.align([tensor], self)
        recorded.forget_from([self])
        with staying_in_branch(self), self.editing() as proto:
            proto.input[positions[index]] = tensor.reference

    @property
    def controls(self) -> tuple[Node, ...]:
        """The nodes that must run before it."""
        return tuple(self._source(edge[1:]) for edge in self.proto.input[:] if edge[:1] == "^")

    @controls.setter
    def controls(self, nodes: Iterable[NodeLike]) -> None:
        from protosurgeon.graph.guards import require_no_cycle

        sources = dict.fromkeys(map(self.graph.__getitem__, nodes))
        require_no_cycle(self, sources)
        controls = [f"^{source.name}" for source in sources]
        with self.editing() as proto:
            proto.input[:] = [edge for edge in proto.input if edge[:1] != "^"] + controls

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that it produces. For a custom op: up to the last one that is read."""
        if ports := self.ports:
            return tuple(Tensor(self, port) for port in range(len(ports.outputs)))
        edges = (names.split(edge) for reader in self.consumers for edge in reader.proto.input)
        last = max((port for name, port in edges if name == self.name), default=0)
        return tuple(Tensor(self, port) for port in range(max(last, 0) + 1))

    @property
    def output(self) -> Tensor:
        """Its first output."""
        return self.graph.tensor(self)

    @property
    def producers(self) -> list[Node]:
        """The nodes that it reads or waits for. Dangling inputs are left out."""
        find, found = self.graph.index.named.get, []
        for edge in self.proto.input[:]:
            if node := find(edge) or find(names.node_of(edge)):
                found.append(node)
        return list(dict.fromkeys(found)) if len(found) > 1 else found

    @property
    def sources(self) -> list[str]:
        """The names of the nodes that it reads or waits for, whether they exist or not."""
        return list(map(names.node_of, self.proto.input[:]))

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read it or wait for it."""
        return self.graph.readers(self.name)

    @property
    def value(self) -> Array:
        """A constant's value, decoded now and read-only. Assign a new array to change it."""
        from protosurgeon.graph import arrays

        self._require_constant()
        try:
            return arrays.decode(self.proto.attr["value"].tensor)
        except SurgeryError as error:
            raise SurgeryError(f"Node '{self.name}' cannot be decoded. {error}") from error

    @value.setter
    def value(self, value: Any) -> None:
        from protosurgeon.graph import arrays

        self._require_constant()
        array = arrays.as_array(value, self.attrs["dtype"])
        if array.shape != recorded.recorded(Tensor(self, 0)):
            recorded.forget_from([self])
        arrays.encode(array, self.attrs["dtype"], into=self.proto.attr["value"].tensor)

    def become(self, op: str, inputs: Iterable[Operand] | None = None, /, **attrs: Any) -> Node:
        """Changes the op, under the same name. Attrs that the new op lacks go, and its types are inferred."""
        from protosurgeon.graph.guards import require_no_cycle, staying_in_branch

        operands = list(self.inputs if inputs is None else inputs)
        require_no_cycle(self, operands)
        with staying_in_branch(self):
            return self.redefine(op, operands, **attrs)

    def become_constant(self, value: Any, dtype: Any = None) -> Node:
        """Replaces the node by a Const of the same name, which keeps its control inputs and its branch."""
        from protosurgeon.graph.guards import staying_in_branch

        with staying_in_branch(self):
            return self.redefine_constant(value, dtype)

    def redefine(self, op: str, inputs: Iterable[Operand] | None = None, /, **attrs: Any) -> Node:
        """`become` for passes, which see to branches and cycles themselves."""
        from protosurgeon.graph.definition import redefine

        redefine(self, op, self.inputs if inputs is None else inputs, attrs)
        return self

    def redefine_constant(self, value: Any, dtype: Any = None) -> Node:
        from protosurgeon.graph import arrays

        array = arrays.as_array(value, dtype)
        dtype = DType.of(dtype or getattr(value, "dtype", array.dtype)).base
        self.redefine("Const", [], dtype=dtype, value=AttrValue())
        arrays.encode(array, dtype, into=self.proto.attr["value"].tensor)
        return self

    def _require_constant(self) -> None:
        if self.op != "Const" or "value" not in self.proto.attr:
            raise SurgeryError(f"Node '{self.name}' ({self.op}) is not a Const with a value.")

    def _source(self, name: str) -> Node:
        node = self.graph.get(name)
        if node is None:
            raise SurgeryError(
                f"Node '{self.name}' reads '{name}', which does not exist. Mend it with set_input."
            )
        return node

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Node {self.name} = {self.op}({', '.join(self.proto.input)})>"


class Tensor(NamedTuple):
    """One output of a node. `str()` gives its full name."""

    node: Node
    port: int

    @property
    def name(self) -> str:
        """With its port, as `Session.run` takes it."""
        return f"{self.node.name}:{self.port}"

    @property
    def reference(self) -> str:
        """The name as a NodeDef spells it, without `:0`."""
        return names.join(self.node.name, self.port)

    @property
    def dtype(self) -> DType | None:
        """Declared by the producer or, for a custom op, by a reader. None where neither says."""
        if ports := self.node.ports:
            return DType.of(ports.outputs[self.port]) if self.port < len(ports.outputs) else None
        for reader, index in self.uses:
            if (ports := reader.ports) and index < len(ports.inputs):
                return DType.of(ports.inputs[index])
        return None

    @property
    def shape(self) -> Shape:
        """What annotations and the common ops above it say, worked out now and without TensorFlow."""
        from protosurgeon.graph.inference import Shapes

        return (self.node.graph.known_shapes or Shapes())[self]

    @property
    def uses(self) -> list[tuple[Node, int]]:
        """Each reader, with the index of the input at which it reads."""
        readers = self.node.graph.index.uses.get((self.node.name, self.port), {})
        return [(reader, index) for reader, indices in readers.items() for index in indices]

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read it."""
        return list(self.node.graph.index.uses.get((self.node.name, self.port), ()))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Tensor {self.name} {self.dtype or '?'}>"
