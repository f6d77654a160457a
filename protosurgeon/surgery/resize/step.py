"""The visit of one node, during a walk that follows the changing sizes through a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, cast

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.analyses.shapes import nodes
from protosurgeon.graph.analyses.shapes.symbols import Facts, at_port
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops.facts import Fact, Value
from protosurgeon.ops.rules import replaced
from protosurgeon.ops.sizes import Size, Sizes
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.findings import AxisUse, Findings, source_of
from protosurgeon.surgery.resize.plan import Edge, Formula, Plan, ResizeError
from protosurgeon.surgery.resize.symbols import Changing, Slot


@dataclass(eq=False)
class Container:
    """A TensorList or a TensorArray. It is the symbol for the value of its handle."""

    length: Size
    grows: bool = False
    element: Sizes | None = None
    source: AxisUse | None = None
    """The axis that the elements were taken from."""
    first_write: Edge | None = None
    """The input that gave the first element, which later ones have to match."""
    users: list[Node] = field(default_factory=list)
    """The nodes that declare the shape of the elements."""


@dataclass(eq=False)
class Loop:
    """A while loop. It is the symbol for the value of a counter of its iterations."""

    length: Size = None
    """The changing size that the counter runs along."""
    reader: Node | None = None
    """A node that reads along that size, whether at the counter or at another index."""
    limits: list[tuple[Node, Value]] = field(default_factory=list)
    """Each node that compares the counter with a limit, and that limit."""
    fixed_reads: list[tuple[Node, AxisUse]] = field(default_factory=list)
    """Each node that reads at the counter along an axis that does not change, and that axis."""
    written: list[Container] = field(default_factory=list)
    """The containers that get one element in each iteration."""
    has_state: bool = False


@dataclass
class Walk:
    """What one walk has gathered so far."""

    findings: Findings
    plan: Plan
    input_sizes: list[Changing] = field(default_factory=list)
    """The changing sizes of the inputs that the walk has passed."""
    loops: dict[Hashable, Loop] = field(default_factory=dict)
    """The loops, by the name of their frame or by the graph of their body."""
    containers: list[Container] = field(default_factory=list)
    crops: dict[Node, dict[int, Formula]] = field(default_factory=dict)
    """The new crops of each BatchToSpaceND, which undo the new padding of a SpaceToBatchND."""
    unclear: list[ResizeError] = field(default_factory=list)
    """The refusals for the slots whose meaning is not known unless they have to match a size."""
    defaults: dict[Slot, Size] = field(default_factory=dict)
    """The sizes that some slots follow if they have to match no other."""

    def fact_at(self, edge: Edge) -> Fact:
        """Returns the fact about an input. Zeros and ones can be repeated along any axis."""
        tensor = edge.node.input(edge.position)
        fact = self.plan.facts[tensor]
        if fact.shape and _is_filled(tensor, fact):
            slots = [Slot(*edge, axis, size, "axis") for axis, size in enumerate(fact.fixed_shape)]
            fact = fact._replace(shape=tuple(symbols.size_of(slot) for slot in slots))
        for axis, size in self.findings.repeats.get(edge, {}).items():
            fact = Fact(replaced(fact.sizes, axis, size))
        return fact

    def loop_around(self, node: Node) -> Loop | None:
        """Returns the innermost loop that a node lies in."""
        frames = frames_of(node)
        return self.loops.get(frames[-1].name if frames else node.graph)


class Step:
    """A node, with the facts about its inputs. A rule adjusts those, and then infers from them."""

    def __init__(self, walk: Walk, node: Node, inputs: Sequence[Fact]) -> None:
        self.walk = walk
        self.node = node
        self.inputs = list(inputs)

    # Refusing

    def clause(self, predicate: str) -> str:
        """Returns a clause whose subject is the node."""
        return f"'{self.node}' ({self.node.op}) {predicate}"

    def refusal(self, predicate: str) -> ResizeError:
        """Returns the error that says what the node does."""
        return ResizeError(self.clause(predicate))

    def unknown_use(self) -> ResizeError:
        """Returns the error for a node that no rule can follow."""
        return self.refusal("reads a tensor of that size, and how the op treats it is not known")

    def ambiguity(self, index: int, doubt: str) -> ResizeError:
        """Returns the error for a constant input whose meaning cannot be told."""
        constant = source_of(self.node.input(index))
        return self.refusal(
            f"reads the constant '{constant}', and the graph does not show whether {doubt}"
        )

    def mix(self, size: Size, predicate: str) -> None:
        """Says that the node mixes the slices along an axis of this size."""
        self.walk.findings.mix(size, self.clause(predicate))

    # Adjusting the inputs

    def use(self, index: int, axis: int) -> AxisUse:
        """Returns an axis of an input, which may be counted from the end."""
        shape = self.inputs[index].sizes
        return AxisUse(Edge(self.node, index), axis % len(shape), shape[axis])

    def join(
        self, axes: Iterable[tuple[int, int]], broadcasts: bool = False, binds: bool = True
    ) -> Size:
        """Makes some axes match, each given with its input. Returns their size if that changes."""
        uses = [self.use(index, axis) for index, axis in axes if self.inputs[index].shape]
        size = self.walk.findings.join(self.node, uses, broadcasts, binds)
        slots = [use for use in uses if symbols.symbol_of(use.size, Slot)]
        if size is not None:
            for use in uses:
                self.set_size(use.edge.position, use.axis, size)
        elif slots:
            # The first slot stands for the others, which will have to match it once it changes.
            wider = [use for use in slots if symbols.old_value(use.size) != 1]
            first = (wider or slots)[0].size
            for use in slots:
                self.set_size(use.edge.position, use.axis, first)
        return size

    def set_size(self, index: int, axis: int, size: Size) -> None:
        """Takes an axis of an input to have a size."""
        fact = self.inputs[index]
        values = None if symbols.changes(size) else fact.values
        self.inputs[index] = fact._replace(shape=replaced(fact.sizes, axis, size), values=values)

    def slot(self, index: int, element: int, kind: Literal["count", "extent"]) -> Value:
        """Lets a constant element of an input follow any size that it comes to match."""
        value = self.inputs[index].elements[element]
        if not isinstance(value, int) or value < 1:
            return value
        slot = Slot(self.node, index, element, value, kind)
        if slot in self.walk.findings.bound:
            self.rewrite(index, element, Formula(self.walk.findings.bound[slot]))
        else:
            self._set_element(index, element, symbols.size_of(slot))
        return self.inputs[index].elements[element]

    def require_match(self, index: int, element: int, doubt: str) -> Value:
        """Does as `slot` does, and refuses the constant in the end if it has matched no size."""
        value = self.slot(index, element, "extent")
        if symbols.symbol_of(value, Slot):
            self.walk.unclear.append(self.ambiguity(index, doubt))
        return value

    def rewrite(self, index: int, element: int, formula: Formula) -> None:
        """Plans to replace an element of an input."""
        edge = Edge(self.node, index)
        self.walk.plan.elements.setdefault(edge, {})[element] = formula
        value = formula.size
        if formula != Formula(value):
            size = symbols.new_value(value)
            new = formula.at(size) if isinstance(size, int) else None
            old = self.inputs[index].elements[element]
            value = symbols.size_of(Changing((self.node, "input", index, element), old, new))
        self._set_element(index, element, value)

    def _set_element(self, index: int, element: int, value: Value) -> None:
        values = list(self.inputs[index].elements)
        values[element] = value
        self.inputs[index] = self.inputs[index]._replace(values=tuple(values))

    # Inferring the outputs

    def infer(self) -> Facts:
        """Returns the facts about the outputs, by the shape rules of the node's op."""
        plain = self._inputs_as(symbols.without_slots)
        if any(symbols.changes_of(fact) for fact in plain):
            facts = self._infer_changing(plain)
        else:
            facts = nodes.with_recorded(self.node, nodes.infer(self.node, plain))
        if plain == self.inputs:
            return facts
        with_slots = nodes.infer(self.node, self.inputs)
        return tuple(_with_slots(one, at_port(with_slots, port)) for port, one in enumerate(facts))

    def changing_size(self, key: Hashable, old: Value, new: Value) -> Size:
        """Returns a symbol for a size that first appears at this node."""
        if isinstance(new, int) and isinstance(old, int) and new <= 0 < old:
            raise self.refusal("would give an empty tensor, since its input gets too small")
        return symbols.size_of(Changing((self.node, key), old, new))

    def _inputs_as(self, convert: Callable[[Value], Value]) -> list[Fact]:
        return [symbols.converted(fact, convert) for fact in self.inputs]

    def _infer_changing(self, plain: list[Fact]) -> Facts:
        """Infers with symbols, with the old numbers and with the new ones, and combines that."""
        in_symbols = nodes.infer(self.node, plain)
        olds = nodes.infer(self.node, self._inputs_as(symbols.old_value))
        olds = nodes.with_recorded(self.node, olds)
        news = nodes.infer(self.node, self._inputs_as(symbols.new_value))
        facts = []
        for port, old in enumerate(olds):
            fact = self._with_sizes(port, at_port(in_symbols, port), old, at_port(news, port))
            if old.values and not symbols.changing_axes(fact):
                values = self._values(port, at_port(in_symbols, port), old, at_port(news, port))
                fact = fact._replace(values=values)
            facts.append(fact)
        return tuple(facts)

    def _with_sizes(self, port: int, symbolic: Fact, old: Fact, new: Fact) -> Fact:
        if old.shape is None:
            return Fact()
        shape: list[Size] = []
        for axis, old_size in enumerate(old.shape):
            size = symbolic.size_at(axis)
            if size is not None and (symbols.old_value(size) == old_size or old_size is None):
                shape.append(size)
            elif isinstance(old_size, int) and self._may_change(port, axis):
                shape.append(self.changing_size((port, axis), old_size, new.size_at(axis)))
            else:
                shape.append(old_size)
        return Fact(tuple(shape))

    def _may_change(self, port: int, axis: int) -> bool:
        """Tells whether a size changes that has an old number, but none in symbols.

        One that is only recorded in the source is taken to, unless nothing but the batch does.
        """
        changing = [value for fact in self.inputs for value in symbols.changes_of(fact)]
        if not all(symbols.is_batch(value) for value in changing):
            return True
        inferred = nodes.infer(self.node, self._inputs_as(symbols.old_value))
        return isinstance(at_port(inferred, port).size_at(axis), int)

    def _values(self, port: int, symbolic: Fact, old: Fact, new: Fact) -> tuple[Value, ...]:
        values = []
        for element, old_value in enumerate(old.elements):
            value = symbolic.values[element] if symbolic.values else None
            if isinstance(old_value, int | float) and symbols.old_value(value) != old_value:
                new_value = new.values[element] if new.values else None
                key = (self.node, port, "element", element)
                value = symbols.size_of(Changing(key, old_value, new_value))
            values.append(value)
        return tuple(values)


Rule: TypeAlias = Callable[[Step], Facts]
"""Plans the edits that a node needs, or refuses. It returns the facts about the outputs."""


def for_ops(ops: str | Iterable[str], rule: Rule) -> dict[str, Rule]:
    """Returns the entries of a table of rules for some ops, which may be names between spaces."""
    return dict.fromkeys(ops.split() if isinstance(ops, str) else ops, rule)


def _with_slots(fact: Fact, slotted: Fact) -> Fact:
    """Returns a fact in which each size is a slot if it comes straight from one."""
    if fact.shape is None or slotted.shape is None:
        return fact
    shape = []
    for size, other in zip(fact.shape, slotted.shape, strict=True):
        slot = symbols.symbol_of(other, Slot)
        shape.append(other if slot and slot.old == size else size)
    return fact._replace(shape=cast("Sizes", tuple(shape)))


def _is_filled(tensor: Tensor, fact: Fact) -> bool:
    """Tells whether a tensor is a constant of zeros or ones, and no vector of sizes or axes."""
    dtype = tensor.dtype
    if tensor.node.op != "Const" or dtype is None or (dtype.is_integer and fact.rank == 1):
        return False
    constant = constants.known(tensor)
    return constant is not None and (constant.is_filled_with(0) or constant.is_filled_with(1))
