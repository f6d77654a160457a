"""The outputs of nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.ops import arithmetic
from protosurgeon.ops.arithmetic import Arithmetic
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node


class Tensor(Arithmetic["Tensor"]):
    """One output of a node. `str()` gives its full name.

    The operators `+ - * / // % ** @` and `abs` add a node to the graph, and return its output.
    """

    __slots__ = ("node", "port")
    __match_args__ = ("node", "port")

    def __init__(self, node: Node, port: int) -> None:
        self.node = node
        """The node that produces the tensor."""
        self.port = port
        """The tensor's index among the node's outputs."""

    @property
    def name(self) -> str:
        """The name with its port, as `Session.run` takes it."""
        return f"{self.node.name}:{self.port}"

    @property
    def reference(self) -> str:
        """The name as a NodeDef's input writes it, without `:0`."""
        return names.join(self.node.header.name, self.port)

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

    def _apply(self, ops: tuple[str, ...], *operands: Any) -> Tensor:
        if any(isinstance(operand, arithmetic.Expression) for operand in operands):
            return NotImplemented  # type: ignore[no-any-return]
        return self.node.graph.add(self._choose_op(ops, operands), *operands).output

    def _choose_op(self, ops: tuple[str, ...], operands: tuple[Any, ...]) -> str:
        """Returns the op that computes an operator for this dtype and these ranks."""
        dtype = self.dtype
        if ops == arithmetic.DIVISION and dtype and dtype.is_integer:
            raise SurgeryError(f"'{self}' is {dtype}. Divide it with //, or add a Cast to a float.")
        if ops == arithmetic.ADDITION and dtype == "string":
            return "Add"
        if ops == arithmetic.MATRIX_PRODUCT and all(_is_matrix(operand) for operand in operands):
            return "MatMul"
        return ops[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self.node is other.node and self.port == other.port

    def __hash__(self) -> int:
        return hash((self.node, self.port))

    def __iter__(self) -> Iterator[Any]:
        """Lets a tensor be unpacked into its node and its port."""
        return iter((self.node, self.port))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Tensor {self.name} {self.dtype or '?'}>"


def _is_matrix(operand: object) -> bool:
    return len(getattr(operand, "shape", None) or ()) == 2
