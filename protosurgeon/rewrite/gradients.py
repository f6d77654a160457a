"""What a rewrite must leave alone, so that a model that keeps its variables keeps its gradients."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import GRADIENT_OVERRIDE
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import contexts
from protosurgeon.model.entries import Context, unwrap, with_nested
from protosurgeon.model.model import Model, model_of
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import CondContextDef

_TRACED_CALL = "PartitionedCall"
"""The start of the override on each call of a tf.function, whose gradient is that of its body."""


def is_trainable(graph: Graph) -> bool:
    """Tells whether a graph, or the graph that a function body belongs to, has variables."""
    return any(node.header.op in kinds.VARIABLES for node in graph.library.main.index.order)


def has_own_gradient(node: Node) -> bool:
    """Tells whether a node's gradient is another than the derivative of what it computes."""
    proto = node.proto
    if proto.op in kinds.GRADIENT_BARRIERS:
        return True
    library = node.graph.library
    if proto.op in library:
        return any(entry.function_name == proto.op for entry in library.rest.gradient)
    if GRADIENT_OVERRIDE not in proto.attr:
        return False
    return not node.attrs[GRADIENT_OVERRIDE].startswith(_TRACED_CALL)


def override_of(node: Node) -> dict[str, Any]:
    """Returns the attrs with which a node of the same op gets this one's gradient function."""
    if GRADIENT_OVERRIDE not in node.header.attr:
        return {}
    return {GRADIENT_OVERRIDE: node.attrs[GRADIENT_OVERRIDE]}


def with_own_gradient(nodes: Iterable[Node]) -> set[Node]:
    """Returns those of some nodes that have their own gradient, unless their graph is frozen."""
    found = [node for node in nodes if has_own_gradient(node)]
    return set(found) if found and is_trainable(found[0].graph) else set()


def recorded_nodes(graph: Graph) -> set[Node]:
    """Returns the nodes, often unread, that the records of variables, conds and loops name."""
    model = model_of(graph)
    if model is None:
        return set()
    named = [graph.get(names.node_of(name)) for name in _recorded_names(model)]
    if not named or not is_trainable(graph):
        return set()
    recorded = {node for node in named if node}
    return recorded | {entry for node in recorded for entry in _body_entries(node)}


def _body_entries(node: Node) -> list[Node]:
    """Returns, for a LoopCond, the Identity through which each variable enters the loop's body.

    tf.gradients silently goes wrong where the Switch of a loop has more consumers in the body.
    """
    if node.op != "LoopCond":
        return []
    switches = [consumer for consumer in node.consumers if consumer.op in kinds.SWITCHES]
    return [entry for switch in switches for entry in Tensor(switch, 1).consumers]


def protected_among(nodes: Sequence[Node]) -> set[Node]:
    """Returns those of some nodes without which training would fail, or go otherwise."""
    if not nodes:
        return set()
    return with_own_gradient(nodes) | recorded_nodes(nodes[0].graph).intersection(nodes)


def _recorded_names(model: Model) -> Iterator[str]:
    """Yields the names by which TensorFlow restores the variables, conds and loops of a model."""
    collections = model.collections
    for key in ("variables", "local_variables"):
        for variable in collections.variables(key).values():
            yield variable.snapshot_name
    for key in contexts.KEYS:
        for outermost in collections.entries(key):
            for context in with_nested(outermost):
                yield from _names_in(context)


def _names_in(context: Context) -> list[str]:
    if isinstance(context, CondContextDef):
        return [context.pred_name, context.pivot_name]
    return [
        context.pivot_name,
        context.pivot_for_pred_name,
        context.pivot_for_body_name,
        context.maximum_iterations_name,
        *context.loop_enter_names,
        *context.loop_exit_names,
    ]


def forget_conds(graph: Graph, switches: Collection[Node]) -> None:
    """Drops the contexts of the conds whose Switch nodes go, and keeps the contexts inside them."""
    model = model_of(graph)
    if model is None:
        return
    pivots = {consumer.name for switch in switches for consumer in switch.consumers}
    recorded = [context for key in contexts.KEYS for context in model.collections.entries(key)]
    if not recorded:
        return
    remaining = _without_conds(recorded, pivots)
    conds = [context for context in remaining if isinstance(context, CondContextDef)]
    loops = [context for context in remaining if not isinstance(context, CondContextDef)]
    model.collections.set_entries("cond_context", conds)
    model.collections.set_entries("while_context", loops)


def _without_conds(siblings: list[Context], pivots: Collection[str]) -> list[Context]:
    """Returns the contexts, where each cond with one of the pivots gives way to its children."""
    remaining: list[Context] = []
    for context in siblings:
        nested = [unwrap(slot) for slot in context.nested_contexts]
        children = _without_conds(nested, pivots)
        if isinstance(context, CondContextDef) and names.node_of(context.pivot_name) in pivots:
            remaining += children
            continue
        context.ClearField("nested_contexts")
        for child in children:
            if isinstance(child, CondContextDef):
                context.nested_contexts.add(cond_ctxt=child)
            else:
                context.nested_contexts.add(while_ctxt=child)
        remaining.append(context)
    return remaining
