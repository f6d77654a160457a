"""Tensors whose value is known without running anything."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import NodeDef

if TYPE_CHECKING:
    from protosurgeon.graph.arrays import Array

MAX_CONSTANT_BYTES = 2**31
"""Once a short list of values is padded to its shape."""


class Known(NamedTuple):
    chain: tuple[Tensor, ...]
    """From the tensor that was asked about, through what passes it on, to the Const."""

    @property
    def constant(self) -> Node:
        return self.chain[-1].node

    @property
    def value(self) -> Array:
        return self.constant.value

    def is_filled_with(self, number: int) -> bool:
        tensor = self.constant.proto.attr["value"].tensor
        if number == 0 and tensor.tensor_content.strip(b"\0"):
            return False  # the common case, without decoding
        value = self.value if 0 < measure(self.constant.proto)[0] <= 4096 else None
        return value is not None and value.dtype != object and bool((value == number).all())

    def anchors(self) -> list[Node]:
        """What a node must wait for, to stay in the loop or branch that this value kept it in."""
        found: list[Node] = []
        for tensor in self.chain:
            if tensor.node.op in kinds.SWITCHES or tensor.node.op in kinds.ENTERS:
                return [*found, pivot(tensor)]
            found += tensor.node.controls
        return found


def known(tensor: Tensor) -> Known | None:
    """None where the value is computed, or fed."""
    chain: dict[Tensor, None] = {}
    while tensor not in chain:
        chain[tensor], node = None, tensor.node
        op = node.proto.op
        is_passing = (
            op in kinds.IDENTITIES
            or op == "Switch"
            or (op == "Enter" and node.attrs["is_constant"])
        )
        if not (is_passing or op == "Const") or node.graph.is_fed(node):
            return None
        if op == "Const":
            return Known(tuple(chain))
        tensor = (node.inputs or (tensor,))[0]
    return None


def value_of(tensor: Tensor) -> Array | None:
    found = known(tensor)
    return found.value if found else None


def pivot(tensor: Tensor) -> Node:
    """A node to wait for that runs exactly when the tensor is computed. A Switch runs for both branches."""
    node = tensor.node
    if node.op not in kinds.SWITCHES:
        return node
    plain = (
        reader
        for reader in tensor.consumers
        if reader.op == "Identity" and len(reader.proto.input) == 1
    )
    return next(plain, None) or node.graph.add_under(node, "Identity", tensor, name="pivot")


def is_mistyped(constant: NodeDef) -> bool:
    """Whether its value has another dtype than it declares."""
    attr = constant.attr
    return "value" in attr and "dtype" in attr and attr["value"].tensor.dtype != attr["dtype"].type


def measure(constant: NodeDef) -> tuple[int, int]:
    """A Const's number of elements and their bytes, without decoding it."""
    if "value" not in constant.attr:
        return 0, 0
    tensor = constant.attr["value"].tensor
    size, itemsize = 1, DType.of(tensor.dtype).itemsize
    for dim in tensor.tensor_shape.dim[:]:
        size *= max(dim.size, 0)
    return size, size * itemsize if itemsize else tensor.ByteSize()
