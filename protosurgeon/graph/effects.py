"""Which nodes do more than compute their outputs from their inputs."""

from __future__ import annotations

from protosurgeon.graph import walks
from protosurgeon.graph.library import Library
from protosurgeon.graph.node import Node
from protosurgeon.ops import hazards, kinds, registry
from protosurgeon.runtime.schemas import NodeDef

_CALLERS = kinds.CALLS | kinds.IFS | kinds.CASES | kinds.WHILES
_ONLY_MARKED_STATEFUL = frozenset({"_Arg", "_Retval", "GuaranteeConst"})


class Effects:
    """Remembers what it learns about ops and functions. Make a new one after changing a function."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._stateful_ops: dict[str, frozenset[str]] = {}
        self._above: dict[Node, bool] = {}

    def is_pure(self, proto: NodeDef) -> bool:
        """Whether the same inputs always give the same outputs, and nothing else happens."""
        return not self._state(proto)

    def matters(self, proto: NodeDef) -> bool:
        """Whether it can matter that, or when, the node runs. Drawing random numbers does not."""
        return not all(map(registry.is_random, self._state(proto)))

    def lie_above(self, node: Node) -> bool:
        """Whether the node, or one that it needs, matters."""

        def unjudged(node: Node) -> list[Node]:
            return [
                producer
                for producer in walks.forward_producers(node)
                if producer not in self._above
            ]

        for one in walks.ordered([node], unjudged):
            producers = walks.forward_producers(one)
            is_step = bool(producers) and self.matters(one.proto)  # a bare handle does nothing
            self._above[one] = is_step or any(map(self._above.__getitem__, producers))
        return self._above[node]

    def _state(self, proto: NodeDef) -> frozenset[str]:
        """The ops with state that running a node runs."""
        return self._of_op(proto.op).union(*map(self._of_function, self._library.called_by(proto)))

    def _of_op(self, op: str) -> frozenset[str]:
        if op not in self._stateful_ops:
            facts = registry.registered(op)
            takes_refs = facts and any(argument.is_ref for argument in facts.proto.input_arg)
            has_state = (
                facts is None
                or facts.is_stateful
                or takes_refs
                or hazards.side_effect(NodeDef(op=op))
            )
            is_exempt = op in _ONLY_MARKED_STATEFUL or op in _CALLERS or op in self._library
            self._stateful_ops[op] = frozenset([op] if has_state and not is_exempt else [])
        return self._stateful_ops[op]

    def _of_function(self, name: str) -> frozenset[str]:
        key = f"{name}()"
        if key not in self._stateful_ops:
            functions = self._library.reachable_from([NodeDef(op=name)])
            used = {proto.op for function in functions for proto in function.node_protos()} or {
                name
            }
            self._stateful_ops[key] = frozenset().union(*map(self._of_op, used))
        return self._stateful_ops[key]
