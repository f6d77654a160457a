"""Builds the nodes that work on the rows of a tensor, whatever its rank."""

from __future__ import annotations

import numpy as np

from protosurgeon.graph.node import Node, Operand
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.dtypes import DType
from protosurgeon.passes.control_flow.counters import integer_in
from protosurgeon.passes.control_flow.outline import Scope


class Rows(Scope):
    """Adds nodes under the name of one node, for tensors of one dtype."""

    def __init__(self, node: Node, dtype: DType) -> None:
        super().__init__(node.graph, node.name)
        self._dtype = dtype

    def zeros(self, shape: Operand) -> Tensor:
        zero = np.array(b"", object) if self._dtype == "string" else np.zeros((), self._dtype.numpy)
        return self.add("Fill", shape, zero)

    def vector(self, scalar: Operand) -> Operand:
        return [scalar] if isinstance(scalar, int) else self.add("Pack", scalar)

    def join(self, *parts: Operand) -> Tensor:
        return self.add("ConcatV2", *parts, 0)

    def count(self, x: Tensor) -> Tensor:
        return self.add("GatherV2", self.add("Shape", x), 0, 0)

    def row_shape(self, x: Tensor) -> Tensor:
        return self.starting_at(self.add("Shape", x), 1)

    def before(self, x: Tensor, end: Operand) -> Tensor:
        if (integer_in(end) if isinstance(end, Tensor) else end) == 0:
            # The LiteRT converter takes x[:0] for all of x.
            return self.zeros(self.join([0], self.row_shape(x)))
        return self.add("StridedSlice", x, [0], self.vector(end), [1], begin_mask=1)

    def starting_at(self, x: Tensor, start: Operand) -> Tensor:
        return self.add("StridedSlice", x, self.vector(start), [0], [1], end_mask=1)

    def padded(self, x: Tensor, count: Operand) -> Tensor:
        """Returns a tensor with rows of zeros added, so that it has at least so many."""
        missing = self.add("Maximum", self.add("Sub", count, self.count(x)), 0)
        return self.join(x, self.zeros(self.join(self.vector(missing), self.row_shape(x))))

    def shaped_like(self, x: Tensor, example: Tensor) -> Tensor:
        """Gives the rows of a tensor the shape of the example's rows.

        They must have that shape already, or else have no elements. Then they become zeros.
        """
        shape = self.join(self.vector(self.count(x)), self.row_shape(example))
        missing = self.add("Sub", self.add("Prod", shape, [0]), self.add("Size", x))
        flat = self.join(self.add("Reshape", x, [-1]), self.zeros(self.vector(missing)))
        return self.add("Reshape", flat, shape)
