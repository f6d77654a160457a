"""Follows the handle or ref of a variable to every place where it is used, at any depth."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.calls import Callee
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.limits import MAX_CALL_DEPTH
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import REF

_PASSING = kinds.SWITCHES | kinds.ENTERS | kinds.EXITS | kinds.NEXT_ITERATIONS


class Use(NamedTuple):
    node: Node
    input: int


class Site(NamedTuple):
    """The one node that calls a body."""

    call: Node
    callee: Callee


class Handles:
    """A function that receives a handle is first made private to its caller, so that it can be changed."""

    def __init__(self, graph: Graph) -> None:
        self.library = graph.library
        self.sites: dict[Graph, Site] = {}
        self.carried: dict[Tensor, dict[Node, None]] = {}
        """For each tensor that carries a handle, the nodes whose handle it may be."""
        self._entered: set[Node] = set()
        self._mentions = self.library.call_counts()

    def follow(self, source: Node, handles: Iterable[Tensor]) -> list[Use]:
        """The inputs that a handle reaches and that do more with it than pass it on. A call's are among them."""
        pending, uses = list(handles), []
        for tensor in pending:
            sources = self.carried.setdefault(tensor, {})
            if source in sources:
                continue
            sources[source] = None
            for reader, index in tensor.uses:
                pending += self._onward(reader, index)
                if not passes_on(reader, index):
                    uses.append(Use(reader, index))
        return uses

    def _onward(self, reader: Node, index: int) -> Iterator[Tensor]:
        if reader.op == "_Retval":
            yield from self._returned(reader)
        elif reader.op == "IdentityN":
            yield Tensor(reader, index)
        elif passes_on(reader, index):
            yield from reader.outputs[: None if reader.op in kinds.SWITCHES else 1]
        elif calls.callees(reader):
            self._enter(reader)
            for callee in calls.callees(reader):
                if index >= callee.first_input:
                    yield callee.function.body.arguments[index - callee.first_input].output
        elif index == 0 and gives_ref(reader):
            yield reader.output  # a write gives its ref back

    def _returned(self, result: Node) -> Iterator[Tensor]:
        body = result.graph
        if isinstance(body, Body) and self.sites[body].callee.gives_outputs:
            call, index = self.sites[body].call, body.results.index(result)
            yield Tensor(call, index)
            if call.op in kinds.WHILES:
                yield from (
                    callee.function.body.arguments[index].output for callee in calls.callees(call)
                )

    def _enter(self, call: Node) -> None:
        if call in self._entered:
            return
        self._entered.add(call)
        if len(self.callers(call)) > MAX_CALL_DEPTH or any(
            callee.function.is_template for callee in calls.callees(call)
        ):
            raise SurgeryError(
                f"Node '{call.name}' passes a variable to a recursive or untyped function."
            )
        if call.op in self.library:
            with call.unchecked.editing() as proto:
                proto.op = self._private(call.op)
        with call.unchecked.editing():
            for mention in calls.mentions(call):
                mention.name = self._private(mention.name)
        for callee in calls.callees(call):
            self.sites[callee.function.body] = Site(call, callee)

    def _private(self, name: str) -> str:
        if self._mentions[name] == 1:
            return name
        self._mentions[name] -= 1
        copy = self.library.duplicate(name, "frozen")
        self._mentions.update([copy.name, *self.library.callees(copy)])
        return copy.name

    def callers(self, node: Node) -> list[Site]:
        """The calls that lead to a node, innermost first."""
        found = []
        while node.graph in self.sites:
            found.append(self.sites[node.graph])
            node = found[-1].call
        return found


def gives_ref(node: Node) -> bool:
    ports = node.ports
    return bool(ports and ports.outputs and ports.outputs[0] > REF)


def passes_on(reader: Node, index: int) -> bool:
    op = reader.op
    if op == "Snapshot":
        return bool(reader.attrs["T"] == "resource")  # of a ref, it makes a copy
    if op in kinds.IDENTITIES:
        return (
            "ReadVariableOp" not in reader.name.rpartition("/")[2]
        )  # what other freezers leave of a read
    if op in kinds.MERGES:
        return op == "RefMerge" or reader.attrs["T"] == "resource"  # any other picks between values
    return op in ("IdentityN", "_Retval") or (op in _PASSING and index == 0)
