"""Finds which tensors of two graphs stand for each other, and which nodes are identical."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.support.deferred import Deferred
from protosurgeon.verification.structure.dataflow import Dataflow, is_identity

_NAMING_ATTRS = ("frame_name", "shared_name", "container", "tensor_array_name")
_HINTING_ATTRS = ("output_shapes", "parallel_iterations", "config", "config_proto", "executor_type")
_MOST_CANDIDATES = 32
_BYTES_COMPARED_FIRST = 1024


class Twins:
    """Pairs the tensors of our graph with theirs.

    A node is *identical* if its twin has the same op and attrs, and reads the twins of its inputs.
    It then gives the same value wherever its inputs do, so only the other nodes need a trial. A
    wrong pairing proves nothing false: the tensors are found to differ, or are never compared.
    """

    def __init__(
        self,
        ours: Dataflow,
        theirs: Sequence[Dataflow],
        ends: Mapping[Tensor, Tensor],
        namesake: Callable[[str], Node | None],
        also_fed: Iterable[tuple[Tensor, Tensor]] = (),
    ) -> None:
        """Takes tensors known to be twins, and a function that finds their node of a name.

        `also_fed` holds tensors of ours, each with an input of theirs that is fed its value.
        """
        self.of: dict[Tensor, Tensor] = {}
        """The tensor of their graph that stands for each of ours."""
        self.named: set[Tensor] = set()
        """Our tensors that were paired by name, and so are meant to have the same values."""
        self.identical: set[Node] = set()
        """The identical nodes of both graphs."""
        self._flow = ours
        self._their_flows = {flow.graph.library.main: flow for flow in theirs}
        self._also_fed = {(ours.plain(tensor), their_input) for tensor, their_input in also_fed}
        self._bodies: dict[Body, Body] = {}
        self._nodes_by_graph: dict[Graph, list[Node]] = {}
        for node in ours.nodes:
            self._nodes_by_graph.setdefault(node.graph, []).append(node)

        # A key may have given one of their ends the name of another node of ours.
        self._their_ends = {
            tensor.node for tensor in ends.values() if len(tensor.node.outputs) == 1
        }
        for our_end, their_end in ends.items():
            self._pair(our_end, their_end, by_name=True)
        pending = [(ours.graph, namesake)]
        for graph, find in pending:
            self._pair_within(graph, find)
            if graph.library:
                pending += self._pair_bodies(graph)
        for node in ours.nodes:
            self._note_if_identical(node)

    def seams(self) -> dict[Tensor, None]:
        """Returns our tensors that have one value in a run, as their twins do."""
        return {
            ours: None
            for ours, theirs in self.of.items()
            if _can_be_a_seam(ours, self._flow) and _can_be_a_seam(theirs, self._their_flow(theirs))
        }

    def _their_flow(self, tensor: Tensor) -> Dataflow:
        return self._their_flows[tensor.node.graph.library.main]

    def _their_plain(self, tensor: Tensor) -> Tensor:
        return self._their_flow(tensor).plain(tensor)

    def _pair(self, ours: Tensor, theirs: Tensor, by_name: bool = False) -> bool:
        """Pairs two tensors unless ours has a twin already, and tells whether it did."""
        ours = self._flow.plain(ours)
        if ours in self.of or ours not in self._flow.edges:
            return False
        theirs = self._their_plain(theirs)
        if theirs not in self._their_flow(theirs).edges:
            return False
        self.of[ours] = theirs
        if by_name:
            self.named.add(ours)
        return True

    def _pair_ports(self, ours: Node, theirs: Node, by_name: bool = False) -> None:
        for our_port, their_port in zip(ours.outputs, theirs.outputs, strict=False):
            self._pair(our_port, their_port, by_name)

    def _twin_node(self, node: Node) -> Node | None:
        twins = [self.of[tensor] for tensor in node.outputs if tensor in self.of]
        return twins[0].node if twins else None

    def _pair_within(self, graph: Graph, namesake: Callable[[str], Node | None]) -> None:
        wanted = self._nodes_by_graph.get(graph, [])
        nodes = [node for node in walks.topological(wanted) if node in self._flow.nodes]
        for node in sorted(nodes, key=is_identity):
            other = namesake(node.name)
            if other is not None and other not in self._their_ends:
                self._pair_ports(node, other, by_name=True)
        for node in nodes:
            if not is_identity(node) and self._twin_node(node) is None:
                self._pair_by_inputs(node)
        self._pair_by_consumers(nodes)

    def _pair_by_inputs(self, node: Node) -> None:
        """Looks for an identical node among the consumers of a twin."""
        sources = [self._flow.plain(source) for source in node.inputs]
        twins = [self.of[source] for source in sources if source in self.of]
        computed = [twin for twin in twins if twin.node.op != "Const"]
        if not computed:
            return
        aliases = walks.reach(computed[:1], _identities_of)
        candidates = [consumer for alias in aliases for consumer in alias.consumers]
        for candidate in candidates[:_MOST_CANDIDATES]:
            if _same_op(node, candidate) and self._same_inputs(node, candidate):
                self._pair_ports(node, candidate)
                return

    def _pair_by_consumers(self, nodes: Iterable[Node]) -> None:
        """Pairs the inputs of twins that have the same op, and then the inputs of those."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            other = self._twin_node(node)
            if other is None:
                continue
            if node.op == "BiasAdd" and other.op != node.op:  # They may have dropped a zero bias.
                layer = self._flow.plain(node.inputs[0])
                if layer.node.op == other.op and self._pair(layer, other.output):
                    pending.append(layer.node)
            if node.op != other.op or len(node.inputs) != len(other.inputs):
                continue
            for ours, theirs in zip(node.inputs, other.inputs, strict=True):
                if self._pair(ours, theirs):
                    pending.append(self._flow.plain(ours).node)

    def _pair_bodies(self, graph: Graph) -> list[tuple[Graph, Callable[[str], Node | None]]]:
        """Pairs the functions that twins call, and returns those that are new."""
        new: list[tuple[Graph, Callable[[str], Node | None]]] = []
        for node in self._nodes_by_graph.get(graph, []):
            for ours, theirs in _bodies_of(node, self._twin_node(node)):
                if ours in self._bodies or ours not in self._nodes_by_graph:
                    continue
                self._bodies[ours] = theirs
                for our_argument, their_argument in zip(
                    ours.arguments, theirs.arguments, strict=True
                ):
                    self._pair_ports(our_argument, their_argument)
                for our_result, their_result in zip(ours.results, theirs.results, strict=True):
                    self._pair(our_result.inputs[0], their_result.inputs[0])
                new.append((ours, theirs.get))
        return new

    def _note_if_identical(self, node: Node) -> None:
        other = self._twin_node(node)
        if other is None or not _same_op(node, other) or _holds_values(node):
            return
        ports = [tensor for tensor in node.outputs if tensor in self.of]
        if any(self.of[tensor] != Tensor(other, tensor.port) for tensor in ports):
            return
        if not (self._same_inputs(node, other) and self._same_functions(node, other)):
            return
        self.identical.update((node, other))
        for ours, theirs in self._plain_inputs(node, other):
            if self.of.get(ours) != theirs and ours.node.op == theirs.node.op == "Const":
                self.identical.update((ours.node, theirs.node))

    def _plain_inputs(self, ours: Node, theirs: Node) -> list[tuple[Tensor, Tensor]]:
        return [
            (self._flow.plain(our_input), self._their_plain(their_input))
            for our_input, their_input in zip(ours.inputs, theirs.inputs, strict=True)
        ]

    def _same_inputs(self, ours: Node, theirs: Node) -> bool:
        if len(ours.inputs) != len(theirs.inputs):
            return False
        return all(self._same_tensor(*pair) for pair in self._plain_inputs(ours, theirs))

    def _same_tensor(self, ours: Tensor, theirs: Tensor) -> bool:
        if ours not in self._flow.edges:
            return True  # No output depends on it, as on a loop variable that is never read.
        if self.of.get(ours) == theirs or (ours, theirs) in self._also_fed:
            return True
        return ours.node.op == "Const" and _same_op(ours.node, theirs.node)

    def _same_functions(self, ours: Node, theirs: Node) -> bool:
        """Tells whether the functions of twins are paired. Their nodes are judged one by one."""
        if not ours.graph.library.called_by(ours.header):
            return True
        bodies = _bodies_of(ours, theirs)
        for our_body, their_body in bodies:
            if our_body not in self._nodes_by_graph or self._bodies.get(our_body) is not their_body:
                return False
            for our_result, their_result in zip(our_body.results, their_body.results, strict=True):
                if not self._same_inputs(our_result, their_result):
                    return False
        return bool(bodies)


def _can_be_a_seam(tensor: Tensor, flow: Dataflow) -> bool:
    return tensor not in flow.fed and flow.has_values(tensor) and flow.is_computed_once(tensor)


def _identities_of(tensor: Tensor) -> list[Tensor]:
    return [Tensor(consumer, index) for consumer, index in tensor.uses if is_identity(consumer)]


def _holds_values(node: Node) -> bool:
    """Tells whether a node has contents that the graph does not show."""
    return node.op in kinds.VARIABLES or node.op in kinds.TABLES


def _bodies_of(ours: Node, theirs: Node | None) -> list[tuple[Body, Body]]:
    """Returns the bodies that two nodes call, in pairs, or none unless they all line up."""
    if theirs is None or _kind_of(ours) != _kind_of(theirs):
        return []
    our_functions = [callee.function for callee in calls.callees(ours)]
    their_functions = [callee.function for callee in calls.callees(theirs)]
    if len(our_functions) != len(their_functions):
        return []
    if any(function.is_template for function in (*our_functions, *their_functions)):
        return []
    pairs = [(a.body, b.body) for a, b in zip(our_functions, their_functions, strict=True)]
    for a, b in pairs:
        if len(a.arguments) != len(b.arguments) or len(a.results) != len(b.results):
            return []
    return pairs


def _kind_of(node: Node) -> str:
    """Returns the op, with one name for a stateless If, Case or While and its stateful form."""
    is_control_flow = node.op in kinds.IFS or node.op in kinds.CASES or node.op in kinds.WHILES
    return node.op.removeprefix("Stateless") if is_control_flow else node.op


def _same_op(ours: Node, theirs: Node) -> bool:
    """Tells whether two nodes have the same op, and the same attrs where those matter."""
    if _kind_of(ours) != _kind_of(theirs) or ours.facts is None:
        return False
    if ours.op == "Const":
        return _same_constant(ours, theirs)
    ignored = (*_NAMING_ATTRS, *_HINTING_ATTRS, *ours.facts.function_attrs)
    return all(
        _attr(ours, key) == _attr(theirs, key) for key in ours.facts.attrs if key not in ignored
    )


def _attr(node: Node, key: str) -> Any:
    if key in node.header.attr:
        return node.header.attr[key]
    return node.facts.defaults.get(key) if node.facts else None


def _same_constant(ours: Node, theirs: Node) -> bool:
    is_whole = ours.deferred is None and theirs.deferred is None
    if is_whole and ours.header.attr["value"] == theirs.header.attr["value"]:
        return True
    if (ours.output.dtype, ours.output.shape) != (theirs.output.dtype, theirs.output.shape):
        return False
    if ours.output.dtype is None or ours.output.dtype.is_opaque:
        return False
    if ours.output.dtype == "string":
        return bool(ours.value.tolist() == theirs.value.tolist())
    if ours.deferred is not None and theirs.deferred is not None:
        return _same_bytes(ours.deferred, theirs.deferred)
    return ours.value.tobytes() == theirs.value.tobytes()


def _same_bytes(ours: Deferred, theirs: Deferred) -> bool:
    """Compares two large constants without keeping either. Most that differ do so at once."""
    if ours.head(_BYTES_COMPARED_FIRST) != theirs.head(_BYTES_COMPARED_FIRST):
        return False
    return b"".join(ours.chunks()) == b"".join(theirs.chunks())
