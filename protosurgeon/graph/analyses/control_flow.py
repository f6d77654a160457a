"""Where a tensor lies in TensorFlow 1 control flow: in which loops, and in which branches."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.forward import ForwardAnalysis
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

_CONTROL_FLOW = kinds.ENTERS | kinds.SWITCHES
_PREDICATE_DTYPES = ("bool", "int32")


@dataclass(frozen=True)
class Frame:
    """One while loop."""

    name: str
    parallel_iterations: int = field(compare=False)
    """The Enter nodes of one loop need not agree on this."""


Frames: TypeAlias = tuple[Frame, ...]
"""The loops around a tensor, outermost first."""


class Gate(NamedTuple):
    """A condition under which a tensor is computed: that a Switch takes one of its ports."""

    predicate: Tensor
    port: int
    ports: int

    @classmethod
    def of(cls, switched: Tensor) -> Gate:
        """Returns the gate that an output of a Switch lies behind."""
        switch = switched.node
        return cls(walks.origin(switch.input(1)), switched.port, switch.attrs.get("num_outs", 2))


class Place(NamedTuple):
    """The loops and the branches around a tensor, outermost first."""

    frames: Frames = ()
    gates: tuple[Gate, ...] = ()


OUTSIDE = Place()


class _Fact(NamedTuple):
    place: Place
    predicates: tuple[Tensor, ...] = ()
    """The origins of the predicates that the node passes on. The gates downstream name them."""


class Places(ForwardAnalysis[_Fact]):
    """The place of each tensor. A graph with dangling inputs or cycles gets an answer too."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._ops: set[str] | None = None

    @property
    def has_control_flow(self) -> bool:
        """False where the graph is sure to have no TensorFlow 1 cond or loop."""
        return bool(self._control_flow_ops())

    @property
    def has_loops(self) -> bool:
        """False where the graph is sure to have no TensorFlow 1 loop."""
        return not kinds.ENTERS.isdisjoint(self._control_flow_ops())

    def __getitem__(self, item: Tensor | Node) -> Place:
        """Returns the place of a tensor or, for a node, that of a control edge from it."""
        if not self._control_flow_ops():
            return OUTSIDE
        tensor = item if isinstance(item, Tensor) else Tensor(item, names.CONTROL)
        return _place_of_output(tensor, self.fact(tensor.node).place)

    def frames(self, node: Node) -> Frames:
        """Returns the loops around a node's outputs."""
        return self.fact(node).place.frames if self.has_loops else ()

    def notice(self, node: Node) -> None:
        super().notice(node)
        if self._ops is not None and node.header.op in _CONTROL_FLOW:
            self._ops.add(node.header.op)

    def clear(self) -> None:
        super().clear()
        self._ops = None

    def derive(self, node: Node) -> _Fact:
        return _Fact(self._place_of_node(node), _predicates_passed_on(node))

    def _control_flow_ops(self) -> set[str]:
        if self._ops is None:
            self._ops = {node.header.op for node in self.graph.index.order} & _CONTROL_FLOW
        return self._ops

    def _place_of_node(self, node: Node) -> Place:
        op = node.header.op
        data, controls = self._places_of_inputs(node)
        places = data + controls
        if len(places) == 1:
            frames, gates = places[0]
        else:
            frames = max((place.frames for place in places), key=len, default=())
            gates = tuple(dict.fromkeys(gate for place in places for gate in place.gates))
        if op in kinds.MERGES:
            gates = tuple(gate for gate in gates if all(gate in place.gates for place in data))
        elif op in kinds.ENTERS:
            attrs = node.attrs
            frames = (*frames, Frame(attrs.get("frame_name"), attrs["parallel_iterations"]))
        elif op in kinds.EXITS:
            frames = frames[:-1]
            gates = tuple(gate for gate in gates if self._depth(gate.predicate) <= len(frames))
        return Place(frames, gates) if frames or gates else OUTSIDE

    def _places_of_inputs(self, node: Node) -> tuple[list[Place], list[Place]]:
        """Returns the places of the data inputs and of the control inputs, less any back edge."""
        is_merge = node.header.op in kinds.MERGES
        data: list[Place] = []
        controls: list[Place] = []
        for edge in node.header.input[:]:
            name, port = names.split(edge)
            producer = self.graph.get(name)
            if producer is None or producer not in self.facts:
                continue
            if is_merge and producer.op in kinds.NEXT_ITERATIONS:
                continue
            place = _place_of_output(Tensor(producer, port), self.facts[producer].place)
            if port == names.CONTROL:
                controls.append(place)
            else:
                data.append(place)
        return data, controls

    def _depth(self, tensor: Tensor) -> int:
        fact = self.facts.get(tensor.node)
        return len(fact.place.frames) if fact else 0


def place_of(item: Tensor | Node) -> Place:
    """Returns the place of a tensor or a node in whichever graph or body holds it."""
    node = item.node if isinstance(item, Tensor) else item
    return node.graph.analyses.places[item]


def frames_of(node: Node) -> Frames:
    """Returns the loops around a node's outputs, in whichever graph or body holds it."""
    return node.graph.analyses.places.frames(node)


def _place_of_output(tensor: Tensor, of_node: Place) -> Place:
    """Only the data outputs of a Switch lie elsewhere than their node."""
    if tensor.port == names.CONTROL or tensor.node.header.op not in kinds.SWITCHES:
        return of_node
    try:
        gate = Gate.of(tensor)
    except (SurgeryError, IndexError):  # the predicate dangles or is missing
        return of_node
    return of_node if gate in of_node.gates else Place(of_node.frames, (*of_node.gates, gate))


def _predicates_passed_on(node: Node) -> tuple[Tensor, ...]:
    if node.header.op in walks.PASSING:
        with suppress(SurgeryError, IndexError):  # an input dangles or is missing
            predicates = [tensor for tensor in node.inputs if tensor.dtype in _PREDICATE_DTYPES]
            return tuple(map(walks.origin, predicates))
    return ()
