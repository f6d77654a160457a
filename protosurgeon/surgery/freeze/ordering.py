"""Decides, for each read of a variable, which write it sees."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, frames_of, place_of
from protosurgeon.graph.node import Node
from protosurgeon.surgery.freeze.conditions import Conditions, can_coincide
from protosurgeon.surgery.freeze.handles import Use

PLAIN_OP_OF_WRITE = {
    "Assign": "Identity",
    "AssignVariableOp": "Identity",
    "AssignAdd": "Add",
    "AssignAddVariableOp": "Add",
    "AssignSub": "Sub",
    "AssignSubVariableOp": "Sub",
}
"""The writes whose result a plain op can give, each with that op."""


class Seen(Enum):
    """What a read sees where that is not the result of one write."""

    INCOMING = "the value that its graph or function starts with"
    UNCLEAR = "a value that depends on a branch, a loop or a race"


class Ordering:
    """Knows which of some nodes of one graph must run before which others."""

    def __init__(self, nodes: Collection[Node], conditions: Conditions) -> None:
        self._conditions = conditions
        self._bit = {node: 1 << index for index, node in enumerate(nodes)}
        self._ancestors: dict[Node, int] = {}
        """For each node, the bits of those of the given nodes that it needs."""
        for node in walks.topological(nodes):
            ancestors = 0
            for producer in walks.forward_producers(node):
                ancestors |= self._ancestors[producer] | self._bit.get(producer, 0)
            self._ancestors[node] = ancestors

    def seen_by(self, read: Use, writes: Sequence[Node]) -> Node | Seen:
        """Returns the write whose result a read sees in every run, or else what it sees."""
        conditions = self._conditions
        node = read.node
        choices = conditions.of(node) | conditions.of(read.tensor)
        frames = frames_of(node)
        maybe_earlier = []
        is_written_later_in_loop = False
        for write in writes:
            if not can_coincide(choices, conditions.of(write)):
                continue
            if write is not node and not self._precedes(node, write):
                maybe_earlier.append(write)
            elif frames and frames_of(write)[:1] == frames[:1]:
                is_written_later_in_loop = True  # the next iteration's read sees this write
        if not maybe_earlier and not is_written_later_in_loop:
            return Seen.INCOMING

        last = self._last(maybe_earlier)
        if last is None or not self._precedes(last, node):
            return Seen.UNCLEAR
        place = place_of(last)
        gates_of_read = {*place_of(node).gates, *place_of(read.tensor).gates}
        if not gates_of_read.issuperset(place.gates):
            return Seen.UNCLEAR  # the read may run without the write
        if place.frames == frames:
            return last
        is_before_loop = place.frames == frames[: len(place.frames)]
        return last if is_before_loop and not is_written_later_in_loop else Seen.UNCLEAR

    def final(self, writes: Sequence[Node]) -> Node | None:
        """Returns the write that every run ends with, if there is one."""
        last = self._last(writes)
        return last if last and place_of(last) == OUTSIDE else None

    def _precedes(self, first: Node, second: Node) -> bool:
        return bool(self._ancestors[second] & self._bit[first])

    def _last(self, writes: Sequence[Node]) -> Node | None:
        """Returns the write that follows all the others, if a plain op can give its result."""
        last = max(writes, key=lambda write: self._ancestors[write].bit_count(), default=None)
        if last is None or last.op not in PLAIN_OP_OF_WRITE:
            return None
        others = [write for write in writes if write is not last]
        return last if all(self._precedes(write, last) for write in others) else None
