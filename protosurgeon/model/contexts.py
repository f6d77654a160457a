"""Keeps TensorFlow 1 conds and loops differentiable, which takes more than their nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from protosurgeon.graph import names
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.model.collections import Collections
from protosurgeon.model.entries import Context, with_nested
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import WhileContextDef

KEYS = ("cond_context", "while_context")
"""The collections that hold contexts."""


def needed_for_gradients(
    collections: Collections, graph: Graph, kept: Collection[Node]
) -> list[Node]:
    """Returns the unread pivots and exits that tf.gradients needs of a kept cond or loop."""
    found = []
    for key in KEYS:
        for context in _with_nested(collections.entries(key)):
            found += _needed_of_context(context, graph, kept)
    return found


def _needed_of_context(context: Context, graph: Graph, kept: Collection[Node]) -> list[Node]:
    if isinstance(context, WhileContextDef):
        predicate = context.pivot_name
        pivot = context.pivot_for_body_name
        exits = _nodes(graph, context.loop_exit_names)
    else:
        predicate = context.pred_name
        pivot = context.pivot_name
        exits = []
    if graph.get(names.node_of(predicate)) not in kept:
        return []
    of_kept_variables = [node for node in exits if all(one in kept for one in node.producers)]
    return _nodes(graph, [pivot]) + of_kept_variables


def claim_new_nodes(collections: Collections, graph: Graph) -> None:
    """Lists each node that was added inside a cond or a loop in the context of its neighbors."""
    entries = {key: collections.entries(key) for key in KEYS}
    context_of: dict[Node, Context] = {}
    for key in KEYS:
        for context in _with_nested(entries[key]):
            values = context.values_def
            own = [name for name in values.values if name not in values.external_values]
            context_of |= dict.fromkeys(_nodes(graph, own), context)

    claimed = [node for node in context_of if node.op not in kinds.EXITS]
    for node in claimed:
        for neighbor in _neighbors_inside(node):
            if neighbor not in context_of and frames_of(neighbor) == frames_of(node):
                context_of[neighbor] = context_of[node]
                context_of[node].values_def.values.extend(one.name for one in neighbor.outputs)
                claimed.append(neighbor)
    for key in KEYS:
        if entries[key]:
            collections.set_entries(key, entries[key])


def _neighbors_inside(node: Node) -> list[Node]:
    """Returns the neighbors that share a node's context, unless they have one of their own."""
    consumers = [one for one in node.consumers if one.op not in kinds.MERGES | kinds.ENTERS]
    return consumers + [one for one in node.producers if one.op in kinds.ENTERS]


def _with_nested(contexts: Iterable[Context]) -> Iterator[Context]:
    for context in contexts:
        yield from with_nested(context)


def _nodes(graph: Graph, references: Iterable[str]) -> list[Node]:
    return [graph[name] for name in map(names.node_of, references) if name in graph]
