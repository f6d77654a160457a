"""What the walks over a graph have found out about its sizes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.shapes.symbols import Axis
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import is_random
from protosurgeon.ops.sizes import Size
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.plan import Edge, ResizeError
from protosurgeon.surgery.resize.symbols import Changing, InputAxis, Slot


class AxisUse(NamedTuple):
    """One axis of one input of a node."""

    edge: Edge
    axis: int
    size: Size


@dataclass
class Findings:
    """A finding holds for nodes that a walk has passed, so it takes another walk."""

    bound: dict[Slot, Size] = field(default_factory=dict)
    """The changing size that each of some slots has to match."""
    repeats: dict[Edge, dict[int, Size]] = field(default_factory=dict)
    """The inputs that are the same all along some axes, and the sizes that those must get."""
    loose_axes: dict[Node, set[int] | None] = field(default_factory=dict)
    """The axes of each loop variable that differ between iterations, or None for its rank."""
    lengths: set[Hashable] = field(default_factory=set)
    """The keys of the inputs' first axes that have turned out to be no batch."""
    doubts: dict[Hashable, ResizeError] = field(default_factory=dict)
    """The refusal for each first axis whose rows are mixed, unless it turns out to be a length."""
    batched_inputs: set[Node] = field(default_factory=set)
    """The placeholders whose first axis is open already, and has to match the batch."""
    is_stale: bool = False
    """True where the present walk has found something new."""

    def mix(self, size: Size, clause: str) -> None:
        """Learns that a node mixes the slices along an axis, which a batch does not allow."""
        for batch in _batches_in(size):
            error = ResizeError(f"{clause}, so the rows of a batch would affect each other")
            if batch.old == 1:
                raise error
            if isinstance(batch.key, InputAxis) and batch.key.is_of_a_vector:
                self.lengths.add(batch.key)
            self.doubts.setdefault(batch.key, error)
            self.is_stale = True

    def take_as_length(self, size: Size, clause: str) -> None:
        """Learns that a window or a recurrence runs along an axis, which thus is no batch."""
        self.mix(size, clause)
        self.lengths.update(symbol.key for symbol in _leaves(size) if symbol.key in self.doubts)

    def may_be_batch(self, key: Hashable) -> bool:
        """Tells whether nothing has mixed the rows of an input so far."""
        return key not in self.doubts

    def require_no_doubts(self) -> None:
        """Refuses a first axis whose rows are mixed, and that nothing shows to be a length."""
        for key, error in self.doubts.items():
            if key not in self.lengths:
                raise error

    def bind(self, slot: Slot, size: Size) -> None:
        """Learns that a constant has to follow a changing size."""
        edge = Edge(slot.node, slot.index)
        is_repeated = slot.kind == "axis" and slot.position in self.repeats.get(edge, {})
        if (is_repeated or slot in self.bound) and not self.is_stale:
            # An earlier walk has found this already, so more walks would never end.
            raise ResizeError(f"'{slot.node}' ({slot.node.op}) cannot be made to follow it")
        if slot.kind == "axis":
            self.repeats.setdefault(edge, {})[slot.position] = size
        else:
            self.bound[slot] = size
        self.is_stale = True

    def join(
        self, node: Node, uses: Sequence[AxisUse], broadcasts: bool = False, binds: bool = True
    ) -> Size:
        """Makes the axes match that a node needs to, and returns their size if that changes.

        With `broadcasts`, a size of 1 matches any. Without `binds`, constants are weights.
        """
        changing = [use.size for use in uses if symbols.changes(use.size)]
        if not changing:
            return None
        size = next((one for one in changing if symbols.is_batch(one)), changing[0])
        for use in uses:
            if symbols.changes(use.size):
                _require_equal(node, size, use.size)
            elif not isinstance(symbols.old_value(use.size), int):
                self._join_open(node, size, use, broadcasts)
            elif not (broadcasts and _is_broadcast(use, size)):
                slot = _slot_for(use, size) if binds else None
                if slot is None:
                    raise fixed_by(node, use)
                self.bind(slot, size)
        return size

    def _join_open(self, node: Node, size: Size, use: AxisUse, broadcasts: bool) -> None:
        axis = symbols.symbol_of(use.size, Axis)
        is_input = axis is not None and axis.axis == 0 and axis.node.op in kinds.PLACEHOLDERS
        if axis and is_input and symbols.is_batch(size):
            self.batched_inputs.add(axis.node)
        elif broadcasts and symbols.old_value(size) == 1:
            raise ResizeError(
                f"'{node}' ({node.op}) broadcasts the old size of 1 to a different size"
            )


def fixed_by(node: Node, use: AxisUse) -> ResizeError:
    """Returns the refusal for a size that has to match that of weights or of another input."""
    source = source_of(use.edge.node.input(use.edge.position))
    size = symbols.old_value(use.size)
    clause = f"'{node}' ({node.op}) needs it to match the size {size} of '{source}' ({source.op})"
    if source.op in kinds.PLACEHOLDERS:
        clause += ", which needs an --input-shape too"
    return ResizeError(clause)


def source_of(tensor: Tensor) -> Node:
    """Returns the constant, variable or other node whose value a tensor has, across calls."""
    while True:
        node = walks.origin(tensor).node
        is_loop_variable = node.op in kinds.MERGES and node.input(0).node.op in kinds.ENTERS
        if node.op == "ReadVariableOp" or is_loop_variable:
            tensor = node.input(0)
        elif node.op == "_Arg" and (passed := _argument_of(node)):
            tensor = passed
        else:
            return node


def _argument_of(argument: Node) -> Tensor | None:
    body = argument.graph
    callers = body.library.callers(body.analyses.function_name or "")
    if not callers:
        return None
    arguments = body.find(op="_Arg")
    # The predicate of an If comes before the arguments, so they are counted from the end.
    return callers[0].inputs[arguments.index(argument) - len(arguments)]


def _leaves(size: Size) -> list[Changing]:
    return symbols.changing_in(symbols.expanded(size))


def _batches_in(size: Size) -> list[Changing]:
    return [symbol for symbol in _leaves(size) if symbol.is_batch]


def _require_equal(node: Node, a: Size, b: Size) -> None:
    for value_of in (symbols.old_value, symbols.new_value):
        first = value_of(a)
        second = value_of(b)
        if isinstance(first, int) and isinstance(second, int) and first != second:
            raise ResizeError(
                f"'{node}' ({node.op}) would get the mismatched sizes {first} and {second}"
            )


def _is_broadcast(use: AxisUse, size: Size) -> bool:
    """Tells whether an axis can stay at 1. Noise cannot, since each row has its own."""
    slot = symbols.symbol_of(use.size, Slot)
    is_noise = slot is not None and is_random(slot.node.op)
    is_noise_of_a_row = is_noise and symbols.is_batch(size) and symbols.old_value(size) == 1
    return symbols.old_value(use.size) == 1 and not is_noise_of_a_row


def _slot_for(use: AxisUse, size: Size) -> Slot | None:
    """Returns what to change so that a constant axis gets a size, if anything can."""
    old = symbols.old_value(size)
    if symbols.old_value(use.size) != old:
        return None
    slot = symbols.symbol_of(use.size, Slot)
    if not symbols.is_batch(size):
        return slot
    if slot and slot.kind != "extent":
        return slot
    # What the one row of the source got, each row of a batch gets.
    node, position = use.edge
    tensor = node.input(position)
    is_input = source_of(tensor).op in kinds.PLACEHOLDERS
    if is_input or tensor.dtype in ("resource", "variant") or not symbols.has_one_old_row(size):
        return None
    return Slot(node, position, use.axis, 1, "axis")
