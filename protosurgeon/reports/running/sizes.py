"""The shapes that tensors have in one run: inferred where they are fixed, and else observed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from protosurgeon.execute.taps import can_tap
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.ops.catalog import record_of
from protosurgeon.ops.shapes import Shape

FixedShape: TypeAlias = tuple[int, ...]


class RunShapes:
    """Answers from the graph alone, until it has listened to a run."""

    def __init__(self) -> None:
        self._observed: dict[Tensor, list[FixedShape]] = {}

    def expect(self, nodes: Iterable[Node]) -> dict[Tensor, list[FixedShape]]:
        """Returns the tensors of some nodes that only a run can tell of, to be listened to."""
        for node in nodes:
            tensors = [walks.origin(tensor) for tensor in node.inputs]
            if node.is_exposed:
                tensors += node.outputs
            tensors = [tensor for tensor in tensors if shapes.size(tensor.shape) is None]
            if record_of(node.op).cost:
                tensors += node.outputs[:1]
            for tensor in tensors:
                if can_tap(tensor) and not _is_settled(tensor):
                    self._observed[tensor] = []
        return self._observed

    def listen(self, tensor: Tensor, value: Any) -> None:
        """Takes note of one value of a tensor."""
        self._observed[tensor].append(np.shape(value))

    def times_run(self, node: Node) -> int | None:
        """Returns how often a node with a cost runs, where that is known."""
        if _runs_once(node):
            return 1
        output = Tensor(node, 0)
        return len(self._observed[output]) if output in self._observed else None

    def shape(self, tensor: Tensor, run: int) -> Shape:
        """Returns a tensor's shape at the nth time that a consumer runs."""
        observed = self._observed.get(walks.origin(tensor))
        if not observed:
            return tensor.shape
        return observed[min(run, len(observed) - 1)]  # A tensor from outside a loop has one value.

    def byte_size(self, tensor: Tensor) -> int | None:
        """Returns the bytes of a tensor's largest value, where that is known."""
        itemsize = tensor.dtype.base.itemsize if tensor.dtype else None
        if not itemsize:
            return itemsize
        if tensor in self._observed:
            elements: int | None = max(map(math.prod, self._observed[tensor]), default=0)
        else:
            elements = shapes.size(tensor.shape)
        return None if elements is None else elements * itemsize


def _runs_once(node: Node) -> bool:
    return node.graph is node.graph.library.main and place_of(node) == OUTSIDE


def _is_settled(tensor: Tensor) -> bool:
    return _runs_once(tensor.node) and shapes.size(tensor.shape) is not None
