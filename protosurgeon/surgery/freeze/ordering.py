"""Decides, for each read of a variable, which write it sees."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.node import Node
from protosurgeon.surgery.freeze.conditions import Conditions, can_coincide
from protosurgeon.surgery.freeze.handles import Use

ARITHMETIC = {
    **dict.fromkeys(("Assign", "AssignVariableOp"), "Identity"),
    **dict.fromkeys(("AssignAdd", "AssignAddVariableOp"), "Add"),
    **dict.fromkeys(("AssignSub", "AssignSubVariableOp"), "Sub"),
}
"""The writes whose result a plain op can give."""


class Seen(Enum):
    INCOMING = "the value that its graph or function starts with"
    UNCLEAR = "a value that depends on a branch, a loop or a race"


class Ordering:
    """The order among some nodes of one graph."""

    def __init__(self, nodes: Collection[Node], conditions: Conditions) -> None:
        self._conditions = conditions
        self._bit = {node: 1 << index for index, node in enumerate(nodes)}
        self._earlier: dict[Node, int] = {}
        for node in walks.topological(nodes):
            earlier = 0
            for producer in walks.forward_producers(node):
                earlier |= self._earlier[producer] | self._bit.get(producer, 0)
            self._earlier[node] = earlier

    def _precedes(self, first: Node, second: Node) -> bool:
        return bool(self._earlier[second] & self._bit[first])

    def _last(self, writes: Sequence[Node]) -> Node | None:
        last = max(writes, key=lambda write: self._earlier[write].bit_count(), default=None)
        is_last = (
            last
            and last.op in ARITHMETIC
            and all(w is last or self._precedes(w, last) for w in writes)
        )
        return last if is_last else None

    def seen_by(self, read: Use, writes: Sequence[Node]) -> Node | Seen:
        node, tensor = read.node, read.node.inputs[read.input]
        choices, frames = (
            self._conditions.of(node) | self._conditions.of(tensor),
            place_of(node).frames,
        )
        possible = [write for write in writes if can_coincide(choices, self._conditions.of(write))]
        later = [write for write in possible if write is node or self._precedes(node, write)]
        rivals = [write for write in possible if write not in later]
        next_turn = [
            write for write in later if frames and place_of(write).frames[:1] == frames[:1]
        ]
        if not rivals and not next_turn:
            return Seen.INCOMING
        last = self._last(rivals)
        if last is None or not self._precedes(last, node):
            return Seen.UNCLEAR
        place = place_of(last)
        always_ran = set(place.gates) <= {*place_of(node).gates, *place_of(tensor).gates}
        same_turn = place.frames == frames or (
            not next_turn and place.frames == frames[: len(place.frames)]
        )
        return last if always_ran and same_turn else Seen.UNCLEAR

    def final(self, writes: Sequence[Node]) -> Node | None:
        """The write that every run ends with."""
        last = self._last(writes)
        return last if last and place_of(last) == OUTSIDE else None
