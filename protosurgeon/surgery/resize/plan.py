"""The edits that give a graph its new sizes, and how they are made."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses.control_flow import place_of
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.facts import Fact
from protosurgeon.ops.sizes import OpenSize, Size
from protosurgeon.surgery.resize import symbols

_Number: TypeAlias = int | Tensor
"""A number, or the int32 scalar that holds it when the graph runs."""


class ResizeError(SurgeryError):
    """A node stands in the way of a new size. The message is a clause that names it."""


class Edge(NamedTuple):
    """One input of a node."""

    node: Node
    position: int


class Formula(NamedTuple):
    """The number `(size * scale + offset) % modulus + base`, where 0 is no modulus."""

    size: Size
    scale: int = 1
    offset: int = 0
    modulus: int = 0
    base: int = 0

    def at(self, size: int) -> int:
        """Returns the number for one size."""
        number = size * self.scale + self.offset
        if self.modulus:
            number %= self.modulus
        return number + self.base


class Carrier(NamedTuple):
    """A tensor from which a size can be read when the graph runs."""

    tensor: Tensor
    axis: int | None
    """The axis of that size, or None for a TensorList of that length."""


@dataclass
class Plan:
    """What to edit. An input is replaced only for its own node, since constants are shared."""

    facts: dict[Tensor, Fact] = field(default_factory=dict)
    """What is known about each tensor before the edits, in symbols."""
    elements: dict[Edge, dict[int, Formula]] = field(default_factory=dict)
    """The new elements of each input that holds sizes."""
    ranges: dict[Edge, Size] = field(default_factory=dict)
    """The inputs that are to count from 0 up to a size."""
    repeats: dict[Edge, dict[int, Size]] = field(default_factory=dict)
    """The inputs that are to be repeated along some axes, up to a size."""
    attrs: dict[tuple[Node, str], Any] = field(default_factory=dict)
    reductions: dict[Node, tuple[str, list[int]]] = field(default_factory=dict)
    """The op that is to replace each global pooling, and the axes that it reduces."""
    carriers: dict[tuple[Graph, Size], Carrier] = field(default_factory=dict)
    """The first tensor that has each size, in the graph and in each function."""

    def apply(self) -> list[Node]:
        """Makes the edits, and returns the nodes that were edited."""
        inputs = {edge: self._with_elements(edge) for edge in self.elements}
        inputs |= {edge: self._range(edge) for edge in self.ranges}
        inputs |= {edge: self._repeated(edge) for edge in self.repeats}
        for (node, position), tensor in inputs.items():
            former = node.input(position).node
            node.set_input(position, tensor)
            if former.op == "Const" and not former.has_consumers and not former.is_exposed:
                former.graph.unchecked.discard([former])
        for (node, name), value in self.attrs.items():
            node.attrs[name] = value
        for node, (op, axes) in self.reductions.items():
            operands = [node.input(0), _tensor_of(node, list(axes), (len(axes),), "int32")]
            node.unchecked.become(op, operands, keep_dims=True)
        edited = [node for node, _ in (*inputs, *self.attrs)]
        return list(dict.fromkeys([*edited, *self.reductions]))

    def _with_elements(self, edge: Edge) -> Tensor:
        node, position = edge
        former = node.input(position)
        fact = self.facts[former]
        numbers: list[_Number] = []
        for element, value in enumerate(fact.elements):
            if element in self.elements[edge]:
                numbers.append(self._evaluate(self.elements[edge][element], node))
            elif isinstance(value, int):
                numbers.append(value)
            else:
                item = _add(node, "GatherV2", former, element, 0)
                numbers.append(_cast(node, item, "int32"))
        shape = symbols.converted(fact, symbols.old_value).fixed_shape
        return _tensor_of(node, numbers, shape, former.dtype)

    def _range(self, edge: Edge) -> Tensor:
        limit = self._measure(self.ranges[edge], edge.node)
        return _add(edge.node, "Range", 0, limit, 1)

    def _repeated(self, edge: Edge) -> Tensor:
        node, position = edge
        tensor = node.input(position)
        shape = self.facts[tensor].sizes
        lengths = [-1 for _ in shape]
        multiples: list[_Number] = [1 for _ in shape]
        for axis, size in self.repeats[edge].items():
            if symbols.has_one_old_row(size):
                multiples[axis] = self._measure(symbols.unmerged(size)[0], node)
            else:
                lengths[axis] = 1
                multiples[axis] = self._measure(size, node)
        if 1 in lengths:
            tensor = _add(node, "Slice", tensor, [0 for _ in shape], lengths)
        return _add(node, "Tile", tensor, _tensor_of(node, multiples, (len(shape),), "int32"))

    def _evaluate(self, formula: Formula, node: Node) -> _Number:
        number = self._measure(formula.size, node)
        if isinstance(number, int):
            return formula.at(number)
        if formula.scale != 1:
            number = _add(node, "Mul", number, formula.scale)
        if formula.offset:
            number = _add(node, "Add", number, formula.offset)
        if formula.modulus:
            number = _add(node, "FloorMod", number, formula.modulus)
        if formula.base:
            number = _add(node, "Add", number, formula.base)
        return number

    def _measure(self, size: Size, node: Node) -> _Number:
        """Returns a new size as a number or, where it is open, as a tensor that a node can read."""
        number = symbols.new_value(size)
        if isinstance(number, int):
            return number
        if carrier := self._carrier(size, node):
            if carrier.axis is None:
                return _add(node, "TensorListLength", carrier.tensor)
            shape = _add(node, "Shape", carrier.tensor)
            bounds = ([carrier.axis], [carrier.axis + 1], [1])
            return _add(node, "StridedSlice", shape, *bounds, shrink_axis_mask=1)
        size = symbols.expanded(size)
        if not isinstance(size, OpenSize) or (size.factor == 1 and len(size.symbols) == 1):
            raise ResizeError(
                f"'{node}' ({node.op}) needs a size that it cannot read from any tensor at run "
                "time, so that size cannot be dynamic"
            )
        product: _Number = size.factor
        # The order of a set differs from run to run, and the result's bytes must not.
        for symbol in sorted(size.symbols, key=repr):
            factor = self._measure(symbols.size_of(symbol), node)
            product = factor if product == 1 else _add(node, "Mul", product, factor)
        return product

    def _carrier(self, size: Size, node: Node) -> Carrier | None:
        for tensor in node.inputs:
            shape = self.facts[tensor].shape or ()
            if size is not None and size in shape:
                return Carrier(tensor, shape.index(size))
        carrier = self.carriers.get((node.graph, size))
        if carrier is None or carrier.tensor.node is node:
            return None
        is_in_reach = set(place_of(carrier.tensor).gates) <= set(place_of(node).gates)
        return carrier if is_in_reach else None


def _add(consumer: Node, op: str, *inputs: Any, **attrs: Any) -> Tensor:
    return consumer.graph.add_under(f"{consumer.name}/resized", op, *inputs, **attrs).output


def _cast(consumer: Node, tensor: Tensor, dtype: Any) -> Tensor:
    return tensor if tensor.dtype == dtype else _add(consumer, "Cast", tensor, DstT=dtype)


def _tensor_of(
    consumer: Node, numbers: list[_Number], shape: tuple[int, ...], dtype: Any
) -> Tensor:
    """Returns a tensor of some numbers, which is a constant where all of them are known."""
    import numpy as np

    graph = consumer.graph
    tensors = [number for number in numbers if isinstance(number, Tensor)]
    if not tensors:
        name = graph.unique_name(f"{consumer.name}/resized")
        return graph.constant(np.array(numbers).reshape(shape), dtype, name).output
    tensor = _add(consumer, "Pack", *numbers) if shape else tensors[0]
    if len(shape) > 1:
        tensor = _add(consumer, "Reshape", tensor, list(shape))
    return _cast(consumer, tensor, dtype)
