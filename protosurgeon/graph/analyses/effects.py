"""Which nodes do more than compute their outputs from their inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.forward import ForwardAnalysis
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.library import Library
from protosurgeon.ops import hazards, kinds, registry
from protosurgeon.runtime.schemas import NodeDef

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

_ONLY_MARKED_STATEFUL = frozenset({"_Arg", "_Retval", "GuaranteeConst"})
_OBSERVERS = kinds.TABLE_READS | kinds.REPORTS | {"ReadVariableOp", "ResourceGather"}


class Effects:
    """The side effects of the ops and the functions of one library."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._by_op: dict[str, frozenset[str]] = {}
        self._by_function: dict[str, frozenset[str]] = {}
        self._callers: dict[str, set[str]] = {}

    def is_pure(self, proto: NodeDef) -> bool:
        """Tells whether the same inputs always give the same outputs, and nothing else happens."""
        return not self._stateful_ops(proto)

    def matters(self, proto: NodeDef) -> bool:
        """Tells whether it can matter if or when a node runs. Drawing random numbers does not."""
        return not all(map(registry.is_random, self._stateful_ops(proto)))

    def only_observes(self, proto: NodeDef) -> bool:
        """Tells whether a node changes no state. It may read some, print, or stop the run."""
        return self._stateful_ops(proto) <= _OBSERVERS

    def notice_function(self, name: str) -> list[str]:
        """Learns that a function was edited, and returns those whose effects rested on it."""
        pending = [name]
        for stale in pending:
            if self._by_function.pop(stale, None) is not None:
                pending += self._callers.get(stale, ())
        return [caller for caller in pending[1:] if caller in self._library]

    def clear(self) -> None:
        self._by_op.clear()
        self._by_function.clear()
        self._callers.clear()

    def _stateful_ops(self, proto: NodeDef) -> frozenset[str]:
        """Returns the stateful ops that run when a node runs, in its functions too."""
        in_functions = map(self._of_function, self._library.called_by(proto))
        return self._of_op(proto.op).union(*in_functions)

    def _of_op(self, op: str) -> frozenset[str]:
        if op not in self._by_op:
            self._by_op[op] = frozenset([op]) if self._is_stateful(op) else frozenset()
        return self._by_op[op]

    def _is_stateful(self, op: str) -> bool:
        if op in _ONLY_MARKED_STATEFUL or op in calls.CALLERS or op in self._library:
            return False
        facts = registry.registered(op)
        if facts is None or facts.is_stateful:
            return True
        takes_refs = any(argument.is_ref for argument in facts.proto.input_arg)
        return takes_refs or hazards.side_effect(NodeDef(op=op)) is not None

    def _of_function(self, name: str) -> frozenset[str]:
        if name not in self._library:
            return self._of_op(name)  # a name that is no function stands for an op
        if name not in self._by_function:
            self._derive_from(name)
        return self._by_function[name]

    def _derive_from(self, first: str) -> None:
        """Finds the stateful ops of a function and of all that it calls, reading each body once."""
        library = self._library
        found = self._by_function
        pending = [first]
        for name in pending:
            if name not in found:
                function = library[name]
                ops = {proto.op for proto in function.node_protos()}
                found[name] = frozenset().union(*map(self._of_op, ops))
                callees = [callee for callee in library.callees(function) if callee in library]
                for callee in callees:
                    self._callers.setdefault(callee, set()).add(name)
                pending += callees
        changed = list(dict.fromkeys(pending))
        while changed:
            name = changed.pop()
            for caller in self._callers.get(name, ()):
                if caller in found and not found[name] <= found[caller]:
                    found[caller] |= found[name]
                    changed.append(caller)


class EffectsUpstream(ForwardAnalysis[bool]):
    """For each node, whether it or a node that it needs has a side effect."""

    def __getitem__(self, node: Node) -> bool:
        return self.fact(node)

    def derive(self, node: Node) -> bool:
        producers = walks.forward_producers(node)
        if not producers and any(tensor.dtype == "resource" for tensor in node.outputs):
            return False  # a bare handle does nothing
        if node.header.op in kinds.MERGES and len(producers) < len(node.producers):
            return True  # an earlier iteration of this loop may have had one
        if any(self.facts.get(producer) for producer in producers):
            return True
        library = self.graph.library
        for name in library.called_by(node.header):
            if name in library and not library[name].is_template:
                library[name].body.analyses.remember_caller(node)
        return self.graph.analyses.effects.matters(node.header)
