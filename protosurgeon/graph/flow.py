"""Where a tensor lives in TensorFlow 1 control flow: in which loops, and behind which branches."""

from __future__ import annotations

from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds


class Gate(NamedTuple):
    """A condition under which a tensor is computed."""

    predicate: Tensor
    port: int
    ports: int

    @classmethod
    def of(cls, switched: Tensor) -> Gate:
        """The one that an output of a Switch lies behind."""
        return cls(
            walks.origin(switched.node.inputs[1]),
            switched.port,
            switched.node.attrs.get("num_outs", 2),
        )


class Place(NamedTuple):
    frames: tuple[str, ...] = ()
    """The loops around it, outermost first."""
    gates: tuple[Gate, ...] = ()
    """The branches around it, outermost first."""


OUTSIDE = Place()


class Places:
    """Works out places as they are asked for, and remembers them. Make a new one after an edit."""

    def __init__(self) -> None:
        self._places: dict[Node, Place] = {}

    def __getitem__(self, item: Tensor | Node) -> Place:
        """The place of a tensor, or for a node, that of a control edge from it."""
        node = item if isinstance(item, Node) else item.node
        if node not in self._places:
            if not node.graph.frames.has_branches:
                return OUTSIDE
            for ancestor in walks.ordered([node], self._unplaced_producers):
                self._places[ancestor] = self._place(ancestor)
        place = self._places[node]
        if isinstance(item, Tensor) and node.op in kinds.SWITCHES:
            gate = Gate.of(item)
            if gate not in place.gates:
                return Place(place.frames, (*place.gates, gate))
        return place

    def forget(self, node: Node) -> None:
        self._places.pop(node, None)

    def _unplaced_producers(self, node: Node) -> list[Node]:
        return [
            producer for producer in walks.forward_producers(node) if producer not in self._places
        ]

    def _place(self, node: Node) -> Place:
        merging = node.op in kinds.MERGES
        data = [
            self[tensor]
            for tensor in node.inputs
            if not (merging and tensor.node.op in kinds.NEXT_ITERATIONS)
        ]
        places = data + [self[control] for control in node.controls]
        frames = max((place.frames for place in places), key=len, default=())
        gates = tuple(dict.fromkeys(gate for place in places for gate in place.gates))
        if merging:
            gates = tuple(gate for gate in gates if all(gate in place.gates for place in data))
        elif node.op in kinds.ENTERS:
            frames = (*frames, node.attrs["frame_name"])
        elif node.op in kinds.EXITS:
            frames = frames[:-1]
            gates = tuple(gate for gate in gates if len(self[gate.predicate].frames) <= len(frames))
        return Place(frames, gates) if frames or gates else OUTSIDE
