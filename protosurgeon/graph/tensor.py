"""The outputs of nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.graph import names
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node


class Tensor(NamedTuple):
    """One output of a node. `str()` gives its full name."""

    node: Node
    """The node that produces the tensor."""
    port: int
    """The tensor's index among the node's outputs."""

    @property
    def name(self) -> str:
        """The name with its port, as `Session.run` takes it."""
        return f"{self.node.name}:{self.port}"

    @property
    def reference(self) -> str:
        """The name as a NodeDef spells it, without `:0`."""
        return names.join(self.node.proto.name, self.port)

    @property
    def dtype(self) -> DType | None:
        """The dtype that its producer declares or, for a custom op, a consumer. Otherwise None."""
        if ports := self.node.ports:
            return DType.of(ports.outputs[self.port]) if self.port < len(ports.outputs) else None
        for consumer, index in self.uses:
            ports = consumer.ports
            if ports and index < len(ports.inputs):
                return DType.of(ports.inputs[index])
        return None

    @property
    def shape(self) -> Shape:
        """The static shape, inferred without TensorFlow. None is an unknown size or rank."""
        return self.node.graph.analyses.shapes[self]

    @property
    def uses(self) -> list[tuple[Node, int]]:
        """Each consumer, with the index of the input at which it reads the tensor."""
        uses = self.node.graph.index.uses.get((self.node.name, self.port), {})
        return [(consumer, index) for consumer, indices in uses.items() for index in indices]

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read the tensor."""
        return list(self.node.graph.index.uses.get((self.node.name, self.port), ()))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Tensor {self.name} {self.dtype or '?'}>"
