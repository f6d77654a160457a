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


class Effects:
    """The side effects of the ops and the functions of one library."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._by_op: dict[str, frozenset[str]] = {}
        self._by_function: dict[str, frozenset[str]] = {}
        self._functions_read: set[str] = set()

    def is_pure(self, proto: NodeDef) -> bool:
        """Tells whether the same inputs always give the same outputs, and nothing else happens."""
        return not self._stateful_ops(proto)

    def matters(self, proto: NodeDef) -> bool:
        """Tells whether it can matter if or when a node runs. Drawing random numbers does not."""
        return not all(map(registry.is_random, self._stateful_ops(proto)))

    def notice_function(self, name: str) -> None:
        """Learns that a function's body was edited."""
        if name in self._functions_read:
            self.clear()

    def clear(self) -> None:
        self._by_op.clear()
        self._by_function.clear()
        self._functions_read.clear()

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
        if name not in self._by_function:
            functions = self._library.reachable_from([NodeDef(op=name)])
            self._functions_read.update(function.name for function in functions)
            ops = {proto.op for function in functions for proto in function.node_protos()}
            # A name that is no function of the library stands for an op.
            self._by_function[name] = frozenset().union(*map(self._of_op, ops or {name}))
        return self._by_function[name]


class EffectsUpstream(ForwardAnalysis[bool]):
    """For each node, whether it or a node that it needs has a side effect."""

    def __getitem__(self, node: Node) -> bool:
        return self.fact(node)

    def derive(self, node: Node) -> bool:
        producers = walks.forward_producers(node)
        if not producers and any(tensor.dtype == "resource" for tensor in node.outputs):
            return False  # a bare handle does nothing
        if node.proto.op in kinds.MERGES and len(producers) < len(node.producers):
            return True  # an earlier iteration of this loop may have had one
        if any(self.facts.get(producer) for producer in producers):
            return True
        for body in self.graph.library.bodies([node]):
            body.analyses.remember_caller(node)
        return self.graph.analyses.effects.matters(node.proto)
