"""How values reach the outputs of a graph, through its branches, loops and functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from protosurgeon.execute.taps import can_tap
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.calls import Callee
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes

_SELECTS = ("Select", "SelectV2")
_NONLINEAR_LAYERS = ("Gather", "LSTM", "GRU", "RNN")
_LAYERS = frozenset(
    op
    for op in kinds.WITH_WEIGHTS | kinds.FUSED_BATCH_NORMS | {"BiasAdd"}
    if not any(word in op for word in _NONLINEAR_LAYERS)
)
_SUMS = kinds.ADDITIONS | {"Sub", "AddN", "BiasAdd"}
_LINEAR_IN_THE_FIRST_INPUT = _LAYERS | kinds.RESHAPES | {"RealDiv", "Transpose", "Pad", "Mean"}
_LENGTH_READERS = frozenset({"TensorArraySizeV3", "TensorListLength", "TensorListElementShape"})
_SIZE_READERS = kinds.SHAPE_READERS | _LENGTH_READERS
_FLOW_READERS = ("TensorArrayRead", "TensorArrayGather", "TensorArrayConcat", "TensorArraySize")


class Choice(NamedTuple):
    """One of the ways that a branch, a loop or a Select can go."""

    predicate: Tensor
    way: int
    ways: int
    """The number of ways. A value that is out of range chooses the last."""


class Edge(NamedTuple):
    """A tensor that goes into another."""

    source: Tensor
    choices: tuple[Choice, ...] = ()
    """It goes in only where all of these are made."""
    carries_values: bool = True
    """Whether its values can make a difference, which they cannot where only its shape is read."""


class Dataflow:
    """The tensors that some outputs are computed from, and the edges between them.

    A tensor *varies* if the values of a free input reach it. It is *sized* if a size that is open
    reaches it, and *constant* if neither does.
    """

    def __init__(
        self, graph: Graph, outputs: Iterable[Tensor], fed: Iterable[Tensor], free: Iterable[Tensor]
    ) -> None:
        self.graph = graph
        self.fed = set(fed)
        self.outputs = list(outputs)
        self.edges: dict[Tensor, list[Edge]] = {}
        self.consumers: dict[Tensor, list[tuple[Tensor, Edge]]] = {}
        self._callers: dict[Graph, list[tuple[Node, Callee]]] = {}
        self._trace()
        self._free = [tensor for tensor in free if tensor in self.edges]
        self._classify()
        self.nodes = dict.fromkeys(tensor.node for tensor in self.edges)

    def sources(self, tensor: Tensor) -> list[Tensor]:
        """Returns the tensors whose values go into this one."""
        return [edge.source for edge in self.edges[tensor] if edge.carries_values]

    def readers(self, tensor: Tensor) -> list[Tensor]:
        """Returns the tensors that the values of this one go into."""
        return [reader for reader, edge in self.consumers.get(tensor, ()) if edge.carries_values]

    def upstream(self, tensors: Iterable[Tensor]) -> dict[Tensor, None]:
        """Returns the tensors and all whose values or shapes go into them."""
        return walks.reach(tensors, lambda tensor: [edge.source for edge in self.edges[tensor]])

    def downstream(self, tensors: Iterable[Tensor]) -> dict[Tensor, None]:
        """Returns the tensors and all that their values go into."""
        return walks.reach(tensors, self.readers)

    def varying_above(self, tensors: Iterable[Tensor], stop: Container[Tensor]) -> list[Tensor]:
        """Returns the varying tensors that go into these, other than through some."""

        def sources(tensor: Tensor) -> list[Tensor]:
            return [source for source in self.sources(tensor) if source not in stop]

        return [tensor for tensor in walks.reach(tensors, sources) if tensor in self.varying]

    def tensors_of(self, nodes: Iterable[Node]) -> list[Tensor]:
        """Returns those outputs of the nodes that are in use."""
        return [tensor for node in nodes for tensor in node.outputs if tensor in self.edges]

    def rule_out(self, is_impossible: Callable[[Choice], bool]) -> bool:
        """Takes the values off edges that no input can take, and tells whether there were any."""
        has_changed = False
        for tensor, edges in self.edges.items():
            for index, edge in enumerate(edges):
                if edge.carries_values and any(is_impossible(choice) for choice in edge.choices):
                    edges[index] = edge._replace(carries_values=False)
                    consumers = self.consumers[edge.source]
                    consumers[consumers.index((tensor, edge))] = (tensor, edges[index])
                    has_changed = True
        if has_changed:
            self._classify()
        return has_changed

    def _classify(self) -> None:
        self.varying = self.downstream(self._free)
        self.sized = self.downstream([one for one in self.edges if self._reads_open_size(one)])

    def _reads_open_size(self, tensor: Tensor) -> bool:
        node = tensor.node
        if node.op == "Fill":
            return shapes.size(tensor.shape) is None
        sources = [edge.source for edge in self.edges[tensor]]
        return node.op in _SIZE_READERS and not all(_is_static(node, one) for one in sources)

    def has_a_loop_that_values_end(self) -> bool:
        """Tells whether the values of the inputs decide when some loop ends."""
        conditions = [tensor for tensor in self.varying if tensor.node.op == "LoopCond"]
        loops = [node for node in self.nodes if node.op in kinds.WHILES and _callees(node)]
        conditions += [_result(calls.callees(loop)[0], 0) for loop in loops]
        return any(condition in self.varying for condition in conditions)

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor not in self.varying and tensor not in self.sized

    def is_linear(self, tensor: Tensor) -> bool:
        """Tells whether it is a sum of floats that are each scaled by a constant."""
        node = tensor.node
        if tensor in self.sized or tensor.dtype is None or not tensor.dtype.is_float:
            return False
        if node.op in _SUMS:
            return True
        constant = [self.is_constant(operand) for operand in node.inputs]
        if node.op == "Mul":
            return any(constant)
        return node.op in _LINEAR_IN_THE_FIRST_INPUT and all(constant[1:])

    def plain(self, tensor: Tensor) -> Tensor:
        """Returns the tensor behind any identities, which a rewrite may add or drop at will."""
        while is_identity(tensor.node) and tensor not in self.fed and tensor.node.inputs:
            tensor = tensor.node.inputs[tensor.port]
        return tensor

    def has_values(self, tensor: Tensor) -> bool:
        """Tells whether its values mean something. Those of a TensorArray's flow do not."""
        return can_tap(tensor) and tensor not in self._flows

    def is_computed_once(self, tensor: Tensor) -> bool:
        """Tells whether it has at most one value in a run."""
        return tensor.node.graph is self.graph and not place_of(tensor).frames

    def can_be_fed(self, tensor: Tensor) -> bool:
        """Tells whether it has exactly one value in every run."""
        is_outside = tensor.node.graph is self.graph and place_of(tensor) == OUTSIDE
        return is_outside and self.has_values(tensor)

    def in_order(self, tensors: Collection[Tensor]) -> list[Tensor]:
        """Returns the tensors in the order of computation, with a body before its caller."""
        position = {tensor: index for index, tensor in enumerate(self._ordered)}
        return sorted(tensors, key=lambda tensor: position[tensor])

    @cached_property
    def _ordered(self) -> list[Tensor]:
        """All tensors, each after its sources, except where a loop leads back."""
        done: dict[Tensor, None] = {}
        entered = set()
        stack = [(tensor, False) for tensor in reversed(self.outputs)]
        while stack:
            tensor, is_ready = stack.pop()
            if is_ready:
                done[tensor] = None
            elif tensor not in entered:
                entered.add(tensor)
                stack.append((tensor, True))
                stack += [(edge.source, False) for edge in reversed(self.edges[tensor])]
        return list(done)

    @cached_property
    def _flows(self) -> dict[Tensor, None]:
        def passed_on(tensor: Tensor) -> list[Tensor]:
            return [
                reader
                for reader in self.readers(tensor)
                if not reader.node.op.startswith(_FLOW_READERS) and reader.dtype == "float32"
            ]

        flows = [tensor for tensor in self.edges if tensor.node.op == "TensorArrayV3"]
        return walks.reach([tensor for tensor in flows if tensor.port == 1], passed_on)

    def _trace(self) -> None:
        pending = list(self.outputs)
        while pending:
            tensor = pending.pop()
            if tensor in self.edges:
                continue
            self.edges[tensor] = []
            if tensor in self.fed:
                continue
            for callee in _callees(tensor.node):
                pending += self._enter(tensor.node, callee)
            pending += self._add(tensor, self._edges_into(tensor))

    def _add(self, tensor: Tensor, edges: Iterable[Edge]) -> list[Tensor]:
        """Records edges, and returns their sources."""
        sources = []
        for edge in edges:
            self.edges[tensor].append(edge)
            self.consumers.setdefault(edge.source, []).append((tensor, edge))
            sources.append(edge.source)
        return sources

    def _enter(self, call: Node, callee: Callee) -> list[Tensor]:
        """Notes a call. Arguments that were traced for another call get edges from this one too."""
        body = callee.function.body
        callers = self._callers.setdefault(body, [])
        if (call, callee) in callers:
            return []
        callers.append((call, callee))
        sources = []
        for argument in body.arguments:
            if argument.output in self.edges:
                sources += self._add(argument.output, _passed_to(argument, call, callee))
        return sources

    def _edges_into(self, tensor: Tensor) -> Iterator[Edge]:
        node = tensor.node
        if node.op == "_Arg":
            for call, callee in self._callers[node.graph]:
                yield from _passed_to(node, call, callee)
        elif _callees(node):
            yield from _returned_to(tensor)
        elif node.op in kinds.MERGES:
            yield from _merged(node)
        elif node.op in _SELECTS:
            condition, if_true, if_false = node.inputs
            yield Edge(condition)
            yield Edge(if_true, (Choice(condition, 1, 2),))
            yield Edge(if_false, (Choice(condition, 0, 2),))
        elif node.op in kinds.SWITCHES:
            yield Edge(node.inputs[0])
            yield Edge(node.inputs[1], carries_values=False)
        elif node.op in kinds.GATHERS and _is_uniform(node.inputs[0]):
            table, *others = node.inputs
            yield Edge(table)
            yield from (Edge(other, carries_values=False) for other in others)
        elif node.op == "Fill":
            yield Edge(node.inputs[0], carries_values=False)
            yield Edge(node.inputs[1])
        elif node.op == "Mul" and any(_is_zero(factor) for factor in node.inputs):
            yield from (Edge(factor, (), _is_zero(factor)) for factor in node.inputs)
        elif node.op == "Greater" and _is_infinity(node.inputs[1]):  # It is false for any value.
            yield Edge(node.inputs[0], carries_values=False)
            yield Edge(node.inputs[1])
        elif node.op in ("IdentityN", "ShapeN"):
            yield Edge(node.inputs[tensor.port], carries_values=node.op == "IdentityN")
        else:
            carries_values = node.op not in _SIZE_READERS
            yield from (Edge(source, (), carries_values) for source in node.inputs)


def is_identity(node: Node) -> bool:
    return node.op in kinds.IDENTITIES or node.op == "IdentityN"


def is_layer(tensor: Tensor) -> bool:
    """Tells whether it is a weighted sum, which may take any value and hides no change."""
    node = tensor.node
    if tensor.port != 0 or tensor.dtype is None or not tensor.dtype.is_float:
        return False
    if node.op in kinds.ADDITIONS:
        return any(walks.origin(operand).node.op in _LAYERS for operand in node.inputs)
    return node.op in _LAYERS


def _callees(node: Node) -> list[Callee]:
    """Returns the functions of a node, unless one of them cannot be looked into."""
    found = calls.callees(node)
    for callee in found:
        if callee.function.is_template or not callee.function.body.has_known_ports():
            return []
    return found


def _is_static(reader: Node, source: Tensor) -> bool:
    if reader.op == "Rank":
        return source.shape is not None
    return reader.op not in _LENGTH_READERS and shapes.size(source.shape) is not None


def _is_zero(tensor: Tensor) -> bool:
    """Tells whether it is zero throughout, as the first state of an unrolled recurrence is."""
    node = walks.origin(tensor).node
    if node.op == "ZerosLike":
        return True
    known = constants.known(node.inputs[1] if node.op == "Fill" else tensor)
    return known is not None and known.is_filled_with(0)


def _is_infinity(tensor: Tensor) -> bool:
    value = constants.value_of(tensor) if tensor.shape == () else None
    return value is not None and bool(value == math.inf)


def _is_uniform(tensor: Tensor) -> bool:
    """Tells whether all elements are one constant, as the classes of a one-class detector are."""

    def sources(one: Tensor) -> Sequence[Tensor]:
        node = walks.origin(one).node
        if node.op in kinds.ELEMENTWISE:
            return node.inputs
        return node.inputs[:1] if node.op in kinds.RESHAPES | kinds.GATHERS else ()

    for leaf in walks.reach([tensor], sources):
        op = walks.origin(leaf).node.op
        is_filled = op in ("ZerosLike", "OnesLike") or (op == "Const" and leaf.shape == ())
        if not is_filled and not sources(leaf):
            return False
    return True


def _result(callee: Callee, index: int) -> Tensor:
    return callee.function.body.results[index].inputs[0]


def _passed_to(argument: Node, call: Node, callee: Callee) -> Iterator[Edge]:
    index = argument.attrs["index"]
    yield Edge(call.inputs[callee.first_input + index])
    if call.op in kinds.WHILES:
        yield _next_iteration(call, index)


def _next_iteration(loop: Node, index: int) -> Edge:
    condition, body = calls.callees(loop)
    return Edge(_result(body, index), (Choice(_result(condition, 0), 1, 2),))


def _returned_to(tensor: Tensor) -> Iterator[Edge]:
    call = tensor.node
    callees = calls.callees(call)
    if call.op in kinds.WHILES:
        yield Edge(call.inputs[tensor.port])
        yield _next_iteration(call, tensor.port)
        yield Edge(_result(callees[0], 0))
    elif calls.is_plain_call(call):
        yield Edge(_result(callees[0], tensor.port))
    else:
        predicate = call.inputs[0]
        yield Edge(predicate)
        for index, callee in enumerate(callees):
            yield Edge(_result(callee, tensor.port), (Choice(predicate, index, len(callees)),))


def _merged(merge: Node) -> Iterator[Edge]:
    around = place_of(merge).gates
    predicates: dict[Tensor, None] = {}
    for source in merge.inputs:
        gates = [gate for gate in place_of(source).gates if gate not in around]
        yield Edge(source, tuple(Choice(*gate) for gate in gates))
        predicates |= {gate.predicate: None for gate in gates}
    yield from (Edge(predicate) for predicate in predicates)
