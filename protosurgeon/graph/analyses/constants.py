"""Tensors whose value is known without running anything."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import NodeDef

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node
    from protosurgeon.graph.tensor_protos import Array

_MAX_ELEMENTS_TO_SCAN = 4096


class Known(NamedTuple):
    """A tensor whose value is that of a Const."""

    chain: tuple[Tensor, ...]
    """The tensor that was asked about, those that pass the value on, and last the Const's."""

    @property
    def constant(self) -> Node:
        return self.chain[-1].node

    @property
    def value(self) -> Array:
        return self.constant.value

    def is_filled_with(self, number: int) -> bool:
        """Tells whether the constant is small, and holds this number throughout."""
        constant = self.constant
        if not 0 < measure(constant.header).elements <= _MAX_ELEMENTS_TO_SCAN:
            return False
        if number == 0 and constant.proto.attr["value"].tensor.tensor_content.strip(b"\0"):
            return False  # the common case needs no decoding
        value = self.value
        return value.dtype != object and bool((value == number).all())


class Size(NamedTuple):
    elements: int
    bytes: int


def known(tensor: Tensor) -> Known | None:
    """Returns the constant behind a tensor, or None where the value is computed or fed."""
    chain: dict[Tensor, None] = {}
    while tensor not in chain:
        chain[tensor] = None
        node = tensor.node
        if node.header.op == "Const":
            return None if node.is_fed else Known(tuple(chain))
        if not _passes_on(node) or node.is_fed:
            return None
        inputs = node.inputs
        if not inputs:
            return None
        tensor = inputs[0]
    return None


def _passes_on(node: Node) -> bool:
    op = node.header.op
    if op == "Enter":
        return bool(node.attrs["is_constant"])
    return op in kinds.IDENTITIES or op == "Switch"


def value_of(tensor: Tensor) -> Array | None:
    """Returns the value of the constant behind a tensor, if there is one."""
    found = known(tensor)
    return found.value if found else None


def is_mistyped(constant: NodeDef) -> bool:
    """Tells whether a Const's value has another dtype than the node declares."""
    attr = constant.attr
    return "value" in attr and "dtype" in attr and attr["value"].tensor.dtype != attr["dtype"].type


def measure(constant: NodeDef) -> Size:
    """Returns a Const's size, without decoding it."""
    if "value" not in constant.attr:
        return Size(0, 0)
    tensor = constant.attr["value"].tensor
    elements = 1
    for dim in tensor.tensor_shape.dim[:]:
        elements *= max(dim.size, 0)
    itemsize = DType.of(tensor.dtype).itemsize
    return Size(elements, elements * itemsize if itemsize else tensor.ByteSize())
