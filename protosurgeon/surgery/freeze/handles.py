"""Follows the handle or ref of a variable to every place where it is used, at any depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.calls import Callee
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.limits import MAX_CALL_DEPTH
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import REF, DType

_PASSING_ON_FIRST_INPUT = kinds.SWITCHES | kinds.ENTERS | kinds.EXITS | kinds.NEXT_ITERATIONS


class Use(NamedTuple):
    """One input of a node."""

    node: Node
    input: int

    @property
    def tensor(self) -> Tensor:
        """The tensor that the input reads now."""
        return self.node.input(self.input)

    @property
    def takes_handle(self) -> bool:
        """True where the op wants a handle or a ref here, and cannot do with a value."""
        ports = self.node.ports
        if not ports or self.input >= len(ports.inputs):
            return False
        return is_handle(DType.of(ports.inputs[self.input]))


class Site(NamedTuple):
    """The one node that calls a body."""

    call: Node
    callee: Callee


class Handles:
    """Follows handles, and remembers the tensors and the function bodies that they pass through.

    A function that gets a handle is first made private to its caller, so that it can be changed.
    """

    def __init__(self, graph: Graph) -> None:
        self.library = graph.library
        self.sites: dict[Graph, Site] = {}
        """For each body that a handle has entered, the node that calls it."""
        self.carried: dict[Tensor, dict[Node, None]] = {}
        """For each tensor that carries a handle, the nodes whose handle it may be."""
        self._entered: set[Node] = set()
        self._call_counts = self.library.call_counts()

    def follow(self, source: Node) -> list[Use]:
        """Returns the inputs that do more with a node's handle than pass it on, a call's too."""
        uses = []
        pending = [source.output]
        for tensor in pending:
            sources = self.carried.setdefault(tensor, {})
            if source in sources:
                continue
            sources[source] = None
            for consumer, index in tensor.uses:
                pending += self._next_carriers(consumer, index)
                if not _passes_on(consumer, index):
                    uses.append(Use(consumer, index))
        return uses

    def callers(self, node: Node) -> list[Site]:
        """Returns the calls that lead to a node, innermost first."""
        found = []
        while node.graph in self.sites:
            site = self.sites[node.graph]
            found.append(site)
            node = site.call
        return found

    def _next_carriers(self, consumer: Node, index: int) -> Iterator[Tensor]:
        """Yields the tensors that a handle gets to through one input of a node."""
        if consumer.op == "_Retval":
            yield from self._returned_to(consumer)
        elif consumer.op == "IdentityN":
            yield Tensor(consumer, index)
        elif _passes_on(consumer, index):
            yield from consumer.outputs if consumer.op in kinds.SWITCHES else consumer.outputs[:1]
        elif calls.callees(consumer):
            self._enter(consumer)
            for callee in calls.callees(consumer):
                if index >= callee.first_input:
                    yield callee.function.body.arguments[index - callee.first_input].output
        elif index == 0 and gives_ref(consumer):
            yield consumer.output  # a write gives its ref back

    def _returned_to(self, result: Node) -> Iterator[Tensor]:
        """Yields the call's output for a result and, in a loop, the next iteration's arguments."""
        body = result.graph
        if not isinstance(body, Body) or not self.sites[body].callee.gives_outputs:
            return
        call = self.sites[body].call
        index = body.results.index(result)
        yield Tensor(call, index)
        if call.op in kinds.WHILES:
            for callee in calls.callees(call):
                yield callee.function.body.arguments[index].output

    def _enter(self, call: Node) -> None:
        """Makes a call the only one of its functions, and records it as their site."""
        if call in self._entered:
            return
        self._entered.add(call)
        is_recursive = len(self.callers(call)) > MAX_CALL_DEPTH
        if is_recursive or any(callee.function.is_template for callee in calls.callees(call)):
            raise SurgeryError(
                f"Node '{call.name}' passes a variable to a recursive or untyped function."
            )
        with call.unchecked.editing() as proto:
            if proto.op in self.library:
                proto.op = self._private_name(proto.op)
            for mention in calls.mentions(call):
                mention.name = self._private_name(mention.name)
        for callee in calls.callees(call):
            self.sites[callee.function.body] = Site(call, callee)

    def _private_name(self, name: str) -> str:
        """Returns the function's name where it has one caller, and else that of a new copy."""
        if self._call_counts[name] == 1:
            return name
        self._call_counts[name] -= 1
        copy = self.library.duplicate(name, "frozen")
        self._call_counts.update([copy.name, *self.library.callees(copy)])
        return copy.name


def is_handle(dtype: DType) -> bool:
    """Tells whether a tensor of this dtype stands for a variable, and not for a value."""
    return dtype.is_ref or dtype == "resource"


def gives_ref(node: Node) -> bool:
    """Tells whether a node's first output is a ref."""
    ports = node.ports
    return bool(ports and ports.outputs and ports.outputs[0] > REF)


def _passes_on(consumer: Node, index: int) -> bool:
    """Tells whether a node hands on the handle that it gets at an input, and does nothing else."""
    op = consumer.op
    if op == "Snapshot":
        return bool(consumer.attrs["T"] == "resource")  # of a ref, it copies the value
    if op in kinds.IDENTITIES:
        # Other freezers turn a read into an Identity, and leave it its name.
        return "ReadVariableOp" not in consumer.name.rpartition("/")[2]
    if op in kinds.MERGES:
        return op == "RefMerge" or consumer.attrs["T"] == "resource"  # any other picks a value
    if op in _PASSING_ON_FIRST_INPUT:
        return index == 0
    return op in ("IdentityN", "_Retval")
