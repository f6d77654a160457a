"""Removes a weight from a graph, with the nodes that only serve it or cannot do without it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.edit.pruning import drop_unused_functions
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.model.model import Model


def remove(model: Model, weights: Sequence[Node]) -> None:
    """Removes the nodes of one weight, such as an optimizer's slot with the step that updates it.

    It refuses a weight that an output needs. A saver goes too, and writing adds a new one.
    """
    graph = model.graph
    assignments = [node for weight in weights for node in _assignments_to(weight)]

    def dependents(node: Node) -> list[Node]:
        """A group that initializes or restores all variables goes on with the others."""
        if node in assignments:
            return [consumer for consumer in node.consumers if consumer.op != "NoOp"]
        return node.consumers

    doomed = walks.reach(weights, dependents)
    for name in [*model.interface.output_names(), *model.likely_outputs().values()]:
        if graph[name] in doomed:
            raise SurgeryError(
                f"The output '{name}' needs '{weights[0]}'. "
                "To delete that weight, first set model.outputs to outputs that do not need it."
            )
    for assignment in assignments:
        for group in assignment.consumers:
            if group not in doomed:
                group.controls = [node for node in group.controls if node is not assignment]
    graph.unchecked.discard([*doomed, *_initial_values(weights, doomed)])
    drop_unused_functions(graph)
    model.restrict()


def _assignments_to(variable: Node) -> list[Node]:
    uses = variable.output.uses
    return [node for node, index in uses if node.op in kinds.ASSIGNMENTS and index == 0]


def _initial_values(weights: Sequence[Node], doomed: Collection[Node]) -> set[Node]:
    """Returns the nodes in the weights' own scopes that nothing else reads."""
    scopes = tuple(f"{weight.name}/" for weight in weights)

    def own_producers(node: Node) -> list[Node]:
        own = [one for one in node.producers if one.name.startswith(scopes)]
        return [one for one in own if one.op not in kinds.VARIABLES and one not in doomed]

    unread: set[Node] = set()
    for node in reversed(walks.ordered(doomed, own_producers)):
        is_unread = all(consumer in doomed or consumer in unread for consumer in node.consumers)
        if node not in doomed and is_unread and not node.is_exposed:
            unread.add(node)
    return unread
