"""Removes the nodes and functions that a model's inputs and outputs can do without."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph.edit.pruning import drop_unused_functions, prune
from protosurgeon.graph.node import Node
from protosurgeon.model import liveness
from protosurgeon.model.model import Model


def trim(model: Model, also: Iterable[Node] = (), with_initializers: bool = True) -> None:
    """Keeps what the declared inputs and outputs need, and what the nodes in `also` need.

    The initializers of their variables and tables stay too, unless that is turned off.
    """
    prune(model.graph, [*liveness.endpoints(model), *also], with_initializers)
    drop_unused_functions(model.graph)


def trim_throughout(model: Model) -> int:
    """Trims the model and the bodies of its functions, and returns the number of nodes removed."""
    graph = model.graph
    before = len(graph)
    trim(model)
    removed = before - len(graph)
    for body in graph.library.bodies(graph):
        removed += prune(body)
    return removed
