"""Reads what the body of a loop computes, however it has arranged its products and its splits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.evaluation import compute, evaluate
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds

_SUMS = kinds.ADDITIONS | {"BiasAdd", "AddN"}
_SLICES = frozenset({"Split", "SplitV", "Slice", "StridedSlice"})
_ACTIVATIONS = frozenset({"Sigmoid", "Tanh"})
_PROBE_ROWS = 2


@dataclass(frozen=True)
class Gate:
    """Stands for `activation(sum(x @ kernel) + sum(x * scale) + bias)`, with a column a unit."""

    bias: Array
    kernels: Mapping[Tensor, Array] = field(default_factory=dict)
    scales: Mapping[Tensor, Array] = field(default_factory=dict)
    activation: str | None = None

    @property
    def width(self) -> int:
        return len(self.bias)

    def columns(self, indices: Array) -> Gate:
        kernels = {x: kernel[:, indices] for x, kernel in self.kernels.items()}
        return Gate(self.bias[indices], kernels, activation=self.activation)

    def plus(self, other: Gate) -> Gate:
        kernels = _added(self.kernels, other.kernels)
        return Gate(self.bias + other.bias, kernels, _added(self.scales, other.scales))


def _added(a: Mapping[Tensor, Array], b: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    return {**a, **b, **{x: a[x] + b[x] for x in a if x in b}}


def operands(tensor: Tensor, *ops: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the two operands of a commutative op in both orders, if it makes this tensor."""
    node = walks.origin(tensor).node
    if node.op in ops:
        first, second = (walks.origin(operand) for operand in node.inputs)
        yield first, second
        yield second, first


def width_of(tensor: Tensor) -> int | None:
    """Returns the number of columns of a matrix."""
    shape = tensor.shape
    return shape[1] if shape is not None and len(shape) == 2 else None


class Gates:
    """Knows each tensor in the body of a loop that is a gate, or a part of the sum in one."""

    def __init__(self, loop: Node) -> None:
        body = calls.callees(loop)[-1].function.body
        self._weights = {}
        for index, argument in enumerate(body.arguments):
            if calls.is_invariant(loop, index) and (known := constants.known(loop.input(index))):
                self._weights[argument] = known.value
        self._gates: dict[Tensor, Gate | None] = {}
        for node in body.topological():
            for tensor in node.outputs:
                self._gates[tensor] = self._read(tensor)

    def get(self, tensor: Tensor, activation: str | None) -> Gate | None:
        """Returns the gate that a tensor is, if it has this activation."""
        gate = self._gates.get(walks.origin(tensor))
        return gate if gate and gate.activation == activation else None

    def constant(self, tensor: Tensor) -> Array | None:
        """Returns the value of a tensor that follows from constants, inside the loop or not."""
        return evaluate(tensor, self._weights)

    def _read(self, tensor: Tensor) -> Gate | None:
        node = tensor.node
        if node.op == "MatMul":
            return self._product(node)
        if node.op == "Mul":
            return self._peephole(tensor)
        if node.op in _SUMS:
            return self._sum(node)
        if node.op in _SLICES:
            return self._slice(tensor)
        if node.op in _ACTIVATIONS and (gate := self.get(node.input(0), None)):
            return Gate(gate.bias, gate.kernels, gate.scales, node.op)
        return None

    def _product(self, node: Node) -> Gate | None:
        kernel = self.constant(node.input(1))
        if kernel is None or node.attrs["transpose_a"]:
            return None
        if node.attrs["transpose_b"]:
            kernel = kernel.T
        parts = [walks.origin(node.input(0))]
        widths = [len(kernel)]
        joined = parts[0].node
        if joined.op == "ConcatV2" and self.constant(joined.inputs[-1]) in (1, -1):
            parts = [walks.origin(part) for part in joined.inputs[:-1]]
            widths = [width_of(part) or 0 for part in parts]
        if sum(widths) != len(kernel) or 0 in widths or len(set(parts)) < len(parts):
            return None
        kernels = dict(zip(parts, np.split(kernel, np.cumsum(widths)[:-1]), strict=True))
        return Gate(np.zeros(kernel.shape[1], kernel.dtype), kernels)

    def _peephole(self, tensor: Tensor) -> Gate | None:
        for x, factor in operands(tensor, "Mul"):
            scale = self.constant(factor)
            if scale is not None and scale.shape == (width_of(x),):
                return Gate(np.zeros_like(scale), scales={x: scale})
        return None

    def _sum(self, node: Node) -> Gate | None:
        gates = [gate for term in node.inputs if (gate := self.get(term, None))]
        if len({gate.width for gate in gates}) != 1:
            return None
        total = gates[0]
        for gate in gates[1:]:
            total = total.plus(gate)
        for term in node.inputs:
            if not self.get(term, None):
                bias = self.constant(term)
                if bias is None or bias.shape not in ((), (total.width,), (1, total.width)):
                    return None
                total = total.plus(Gate(bias.reshape(-1)))
        return total

    def _slice(self, tensor: Tensor) -> Gate | None:
        """Learns which columns a node takes by running it on their indices."""
        node = tensor.node
        position = 1 if node.op == "Split" else 0
        whole = node.input(position)
        gate = self._gates.get(walks.origin(whole))
        known = node.graph.analyses.shapes
        sizes = known.sizes(tensor)
        if not gate or gate.scales or not sizes or not known.is_batch(sizes[0], of=whole):
            return None
        row_count = sizes[0] if isinstance(sizes[0], int) else _PROBE_ROWS
        probe = np.arange(row_count * gate.width, dtype=np.float64).reshape(row_count, gate.width)
        inputs = [probe if one == whole else self.constant(one) for one in node.inputs]
        values = [value for value in inputs if value is not None]
        outputs = compute(node, values) if len(values) == len(inputs) else None
        if not outputs or outputs[tensor.port].ndim != 2 or not outputs[tensor.port].size:
            return None
        taken = outputs[tensor.port].astype(np.int64)
        indices = taken[0] % gate.width
        return gate.columns(indices) if np.array_equal(taken, probe[:, indices]) else None
