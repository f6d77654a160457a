"""Under which branches a node runs, and what the outputs depend on when those are taken."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import Gate, place_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.surgery.freeze.handles import Handles, Site, Use

Choice: TypeAlias = tuple[Tensor, int]
"""A predicate or branch index that is the same throughout a run, and the value that it has.

The last branch of an index is also its default. Its value is written `~n`, for anything outside `range(n)`.
"""

_STATISTICS = (
    3,
    4,
)  # the inputs of a fused batch norm that a training step only passes to its update
_ONLY_REPORT = ("Assert", "Print", "PrintV2", "_Arg", "_Retval")


class Conditions:
    def __init__(self, handles: Handles) -> None:
        self._handles = handles

    def of(self, item: Node | Tensor) -> frozenset[Choice]:
        """What must hold for a node to run, or for a tensor to be computed."""
        node = item if isinstance(item, Node) else item.node
        callers = self._handles.callers(node)
        gates = [
            gate
            for inner in (item, *(call for call, _ in callers))
            for gate in place_of(inner).gates
        ]
        for call, callee in callers:
            if callee.branch is not None:
                gates.append(Gate(call.inputs[0], callee.branch, len(calls.mentions(call))))
        choices = (
            (predicate, ~port if port == ports - 1 and predicate.dtype != "bool" else port)
            for predicate, port, ports in gates
        )
        sources = ((self.steady(predicate), value) for predicate, value in choices)
        return frozenset((predicate, value) for predicate, value in sources if predicate)

    def steady(self, predicate: Tensor) -> Tensor | None:
        """Where a predicate comes from, unless it may change from one turn of a loop to the next."""
        while True:
            predicate = walks.origin(predicate)
            node, body = predicate.node, predicate.node.graph
            if node.op == "Squeeze":
                predicate = node.inputs[0]
            elif node.op == "_Arg" and isinstance(body, Body):
                (call, callee), index = self._handles.sites[body], body.arguments.index(node)
                if call.op in kinds.WHILES and not calls.is_invariant(call, index):
                    return None
                predicate = call.inputs[callee.first_input + index]
            else:
                loops = [call for call, _ in self._handles.callers(node) if call.op in kinds.WHILES]
                return (
                    None
                    if node.op != "Const" and (loops or place_of(predicate).frames)
                    else predicate
                )

    def dependence(self, outputs: Iterable[Tensor], choices: frozenset[Choice]) -> set[Use]:
        """The inputs whose values go into the outputs, in a run that makes these choices."""
        used: set[Use] = set()

        def sources(tensor: Tensor) -> Iterator[Tensor]:
            for use in self._uses_behind(tensor):
                source = use.node.inputs[use.input]
                if can_coincide(choices, self.of(source)) and can_coincide(
                    choices, self.of(use.node)
                ):
                    used.add(use)
                    yield source

        walks.reach(outputs, sources)
        return used

    def _uses_behind(self, tensor: Tensor) -> Iterator[Use]:
        node, port = tensor
        body, callees = node.graph, calls.callees(node)
        if node.op == "_Arg" and isinstance(body, Body):
            yield from _passed(self._handles.sites[body], body.arguments.index(node))
        elif callees and callees[0].function.body in self._handles.sites:
            for function, first_input, gives_outputs, _ in callees:
                yield from [Use(node, 0)] * first_input
                yield Use(function.body.results[port if gives_outputs else 0], 0)
            if node.op in kinds.WHILES:
                yield Use(node, port)
        elif node.op == "IdentityN":
            yield Use(node, port)
        else:
            is_training = (
                node.op.startswith("FusedBatchNorm")
                and "Grad" not in node.op
                and node.attrs["is_training"]
            )
            ignored = _STATISTICS if is_training and port not in (1, 2) else ()
            yield from (
                Use(node, index) for index in range(len(node.inputs)) if index not in ignored
            )

    def remembered(self, graphs: Iterable[Iterable[Node]]) -> list[Tensor]:
        """What goes into other state, such as a stack or a table, and may come out of it again."""
        effects = self._handles.library.main.analyses.effects
        return [
            tensor
            for graph in graphs
            for node in graph
            if node.op not in _ONLY_REPORT
            and effects.matters(node.proto)
            and not self._is_entered(node)
            for tensor in node.inputs
        ]

    def _is_entered(self, node: Node) -> bool:
        return any(callee.function.body in self._handles.sites for callee in calls.callees(node))


def can_coincide(a: frozenset[Choice], b: frozenset[Choice]) -> bool:
    """Whether one run can make all the choices. A constant predicate has made its own."""
    values: dict[Tensor, int] = {}
    for predicate, value in a | b:
        if (
            predicate.node.op == "Const"
            and predicate.dtype == "bool"
            and predicate.node.value.size == 1
        ):
            values[predicate] = int(predicate.node.value.item())
        if value >= 0 and values.setdefault(predicate, value) != value:
            return False
    return all(values.get(predicate, ~value) >= ~value for predicate, value in a | b if value < 0)


def _passed(site: Site, index: int) -> Iterator[Use]:
    yield Use(site.call, site.callee.first_input + index)
    if site.call.op in kinds.WHILES:
        yield Use(calls.callees(site.call)[-1].function.body.results[index], 0)
