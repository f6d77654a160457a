"""Tells from the ops of a graph how it behaves when it runs."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import is_random, registered

_LOOPS = kinds.NEXT_ITERATIONS | kinds.WHILES | {"For", "XlaWhile"}
_PROMPT_STATEFUL_OPS = kinds.VARIABLES.union(
    kinds.ASSIGNMENTS, kinds.RESTORES, kinds.CALLS, {"ReadVariableOp", "ResourceGather", "Assert"}
)
_TABLE_WRITES = ("LookupTableInsert", "LookupTableRemove")


def ops_in(graph: Graph, nodes: Iterable[Node]) -> set[str]:
    """Returns the ops of some nodes of a graph, and those in the functions that they call."""
    return {proto.op for proto in graph.library.with_callees(node.header for node in nodes)}


def may_block(op: str) -> bool:
    """Tells whether an op may loop, or wait for a queue or another resource."""
    facts = registered(op)
    if facts is None or op in _LOOPS:
        return True
    return facts.is_stateful and op not in _PROMPT_STATEFUL_OPS


def changes_state(op: str) -> bool:
    """Tells whether running an op can change what the next run gives."""
    is_a_write = kinds.writes_variable(op) or op.startswith(_TABLE_WRITES)
    return is_a_write or is_random(op) or op.startswith(kinds.PIPELINE_ENDS)
