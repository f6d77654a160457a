"""Removes dead code. A node is live where a root needs it, and the boundary names the roots."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

_NEVER_SWEPT = kinds.PLACEHOLDERS | kinds.VARIABLES | kinds.TABLES | {"_Arg"}
"""Whether these are live depends on more than their consumers, so only `prune` removes them."""


def prune(graph: Graph, roots: Collection[Node] = (), with_initializers: bool = True) -> int:
    """Keeps what the roots need, and returns the number of nodes removed.

    The roots default to those of the graph's boundary, and where that has none, all nodes stay.
    The model adds the nodes that initialize and train what the roots need. A caller that sees to
    the initializers itself turns that off, and the model then keeps its records for later.
    """
    roots = roots or graph.boundary.roots()
    if not roots:
        return 0
    before = len(graph)
    live = walks.upstream(roots)
    if with_initializers and (companions := graph.boundary.narrow_to(live)):
        live |= walks.upstream(companions)
    graph.unchecked.keep(live)
    if with_initializers:
        graph.boundary.follow_pruning()
    return before - len(graph)


def sweep(nodes: Iterable[Node], spare: Collection[Node] = ()) -> None:
    """Removes those of the nodes that an edit has left dead, and then what only they needed."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node not in node.graph or node.op in _NEVER_SWEPT or node in spare:
            continue
        if not node.has_consumers and not node.is_exposed:
            pending += node.producers
            node.graph.unchecked.discard([node])


def drop_unused_functions(graph: Graph) -> int:
    """Removes the functions that running or training does not need, and returns their number."""
    library = graph.library
    before = len(library)
    protos = (node.proto for node in graph)
    if library.rest.registered_gradients and graph.find(op=kinds.VARIABLES):
        library.keep(library.needed_for_training(protos))
    else:
        library.keep(library.reachable_from(protos))
    return before - len(library)
