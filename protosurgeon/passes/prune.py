"""Removes what nothing needs."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph import walks
from protosurgeon.graph.effects import Effects
from protosurgeon.graph.function import Body
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node


def prune(graph: Graph, roots: Iterable[Node]) -> int:
    """Keeps the roots and what they need. Returns the number of nodes removed."""
    before = len(graph)
    graph.keep(walks.upstream(roots))
    return before - len(graph)


def prune_body(body: Body) -> int:
    """TensorFlow runs what has an effect in a function, even where nothing waits for it."""
    effects = Effects(body.library)
    with_effects = (node for node in body if effects.matters(node.proto))
    return prune(body, [*body.arguments, *body.results, body.effects, *with_effects])


def prune_graph(graph: Graph) -> int:
    """Removes what neither the outputs nor the set-up of variables need."""
    if isinstance(graph, Body):
        return prune_body(graph)
    if graph.owner is None or not graph.owner.outputs:
        return 0
    return prune(
        graph, [*map(graph.__getitem__, graph.owner.exposed()), *graph.owner.variable_records()]
    )


def drop_unused_functions(graph: Graph) -> int:
    before = len(graph.library)
    graph.library.keep(graph.library.reachable_from(node.proto for node in graph))
    return before - len(graph.library)


def clear_devices(graph: Graph) -> None:
    """Devices and colocation, in function bodies too."""
    for node in graph:
        node.proto.ClearField("device")
        if "_class" in node.proto.attr:
            node.attrs.discard("_class")
    for function in graph.library.values():
        for proto in function.node_protos():
            proto.ClearField("device")
