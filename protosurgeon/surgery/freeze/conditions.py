"""Tells in which branches a node runs, and what the outputs depend on when those are taken."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import Gate, place_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.surgery.freeze.handles import Handles, Site, Use

STATISTIC_INPUTS = {1: 3, 2: 4}
"""For a fused batch norm's new mean and new variance, by port, the input that has the old one."""

_WITHOUT_MEMORY = kinds.REPORTS | {"_Arg", "_Retval"}
"""These ops count as having effects, but nothing that goes into them comes out in a later run."""


class Choice(NamedTuple):
    """A predicate or a branch index that stays the same throughout a run, and its value."""

    predicate: Tensor
    value: int
    is_default: bool = False
    """True for the last branch of an index, which any index outside `range(value)` takes."""


Branches: TypeAlias = frozenset[Choice]


def can_coincide(first: Branches, second: Branches = frozenset()) -> bool:
    """Tells whether one run can make all the choices. A constant predicate has made its own."""
    choices = first | second
    values: dict[Tensor, int] = {}
    for predicate, value, is_default in choices:
        if _is_constant_flag(predicate):
            values[predicate] = int(predicate.node.value.item())
        if not is_default and values.setdefault(predicate, value) != value:
            return False
    defaults = [choice for choice in choices if choice.is_default and choice.predicate in values]
    return all(values[default.predicate] >= default.value for default in defaults)


def _is_constant_flag(predicate: Tensor) -> bool:
    node = predicate.node
    return node.op == "Const" and predicate.dtype == "bool" and node.value.size == 1


class Conditions:
    """Answers for a graph and for the function bodies that the handles have entered."""

    def __init__(self, handles: Handles) -> None:
        self._handles = handles

    def of(self, item: Node | Tensor) -> Branches:
        """Returns what must hold for a node to run, or for a tensor to be computed."""
        node = item if isinstance(item, Node) else item.node
        gates = list(place_of(item).gates)
        for call, callee in self._handles.callers(node):
            gates += place_of(call).gates
            if callee.branch is not None:
                gates.append(Gate(call.inputs[0], callee.branch, len(calls.mentions(call))))
        choices = []
        for gate in gates:
            if predicate := self.steady_source(gate.predicate):
                is_default = gate.port == gate.ports - 1 and gate.predicate.dtype != "bool"
                choices.append(Choice(predicate, gate.port, is_default))
        return frozenset(choices)

    def steady_source(self, predicate: Tensor) -> Tensor | None:
        """Returns where a predicate comes from, unless it may change between iterations."""
        while True:
            predicate = walks.origin(predicate)
            node = predicate.node
            body = node.graph
            if node.op == "Squeeze":
                predicate = node.inputs[0]
            elif node.op == "_Arg" and isinstance(body, Body):
                call, callee = self._handles.sites[body]
                index = body.arguments.index(node)
                if call.op in kinds.WHILES and not calls.is_invariant(call, index):
                    return None
                predicate = call.inputs[callee.first_input + index]
            elif node.op != "Const" and self._is_in_loop(predicate):
                return None
            else:
                return predicate

    def _is_in_loop(self, tensor: Tensor) -> bool:
        if place_of(tensor).frames:
            return True
        return any(site.call.op in kinds.WHILES for site in self._handles.callers(tensor.node))

    def contributing_uses(self, outputs: Iterable[Tensor], choices: Branches) -> set[Use]:
        """Returns the inputs whose values go into the outputs, in a run with these choices."""
        contributing: set[Use] = set()

        def is_computed(item: Node | Tensor) -> bool:
            return can_coincide(choices, self.of(item))

        def sources(tensor: Tensor) -> Iterator[Tensor]:
            for use in self._uses_behind(tensor):
                source = use.tensor
                if is_computed(source) and is_computed(use.node):
                    contributing.add(use)
                    yield source

        walks.reach(outputs, sources)
        return contributing

    def _uses_behind(self, tensor: Tensor) -> Iterable[Use]:
        """Returns the inputs that a tensor is computed from in one step, across functions too."""
        node, port = tensor
        body = node.graph
        if node.op == "_Arg" and isinstance(body, Body):
            return _uses_behind_argument(self._handles.sites[body], body.arguments.index(node))
        if self._is_entered(node):
            return _uses_behind_call(node, port)
        if node.op == "IdentityN":
            return [Use(node, port)]
        uses = [Use(node, index) for index in range(len(node.inputs))]
        is_training = node.op in kinds.FUSED_BATCH_NORMS and node.attrs["is_training"]
        if is_training and port not in STATISTIC_INPUTS:
            # In training, the old statistics go only into the new ones.
            return [use for use in uses if use.input not in STATISTIC_INPUTS.values()]
        return uses

    def remembered_tensors(self) -> list[Tensor]:
        """Returns what goes into other state, such as a stack or a table, and may come back."""
        main = self._handles.library.main
        effects = main.analyses.effects
        remembered: list[Tensor] = []
        for graph in [main, *self._handles.sites]:
            for node in graph:
                has_memory = node.op not in _WITHOUT_MEMORY and effects.matters(node.header)
                if has_memory and not self._is_entered(node):
                    remembered += node.inputs
        return remembered

    def _is_entered(self, node: Node) -> bool:
        """Tells whether a node is a call that a handle has entered, whose bodies speak for it."""
        return any(callee.function.body in self._handles.sites for callee in calls.callees(node))


def _uses_behind_argument(site: Site, index: int) -> Iterator[Use]:
    yield Use(site.call, site.callee.first_input + index)
    if site.call.op in kinds.WHILES:
        loop_body = calls.callees(site.call)[-1].function.body
        yield Use(loop_body.results[index], 0)


def _uses_behind_call(call: Node, port: int) -> Iterator[Use]:
    for callee in calls.callees(call):
        if callee.branch is not None:
            yield Use(call, 0)  # the predicate or the branch index
        results = callee.function.body.results
        # A loop's condition has one result, on which every output of the loop depends.
        yield Use(results[port] if callee.gives_outputs else results[0], 0)
    if call.op in kinds.WHILES:
        yield Use(call, port)  # the loop may end before its first iteration
