"""Edits of all the nodes in a scope."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.edit import rewire
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing, not_found

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node


def move(graph: Graph, old: str, new: str) -> None:
    old_prefix = names.as_prefix(old)
    new_prefix = names.as_prefix(new)
    nodes = _nodes_in(graph, old_prefix)
    graph.rename({node.name: new_prefix + node.name.removeprefix(old_prefix) for node in nodes})


def collapse(
    graph: Graph, scopes: Sequence[str], op: str, name: str | None, attrs: Mapping[str, Any]
) -> Node:
    scopes = [scope.strip("/") for scope in scopes]
    if not scopes:
        raise SurgeryError("Name the scopes to collapse.")
    members = {node for scope in scopes for node in _members(graph, scope)}
    inside = dict.fromkeys(node for node in graph if node in members)
    _require_collapsible(scopes, inside)
    inputs = [tensor for node in inside for tensor in node.inputs if tensor.node not in inside]
    controls = [control for node in inside for control in node.controls if control not in inside]
    outputs = _read_outside(graph, inside)

    # The name may be that of a node inside, so it is given last.
    collapsed = graph.add(op, *dict.fromkeys(inputs), name=graph.unique_name(scopes[0]), **attrs)
    if collapsed.ports and len(collapsed.outputs) < len(outputs):
        raise SurgeryError(f"{op} has too few outputs to replace {listing(outputs)}.")
    collapsed.controls = controls
    waits = {Tensor(node, names.CONTROL): Tensor(collapsed, names.CONTROL) for node in inside}
    graph.unchecked.redirect(waits, spare=inside)
    for port, tensor in enumerate(outputs):
        rewire.move_consumers(tensor, Tensor(collapsed, port), spare=inside)
    graph.remove(*inside)
    if name or scopes[0] not in graph:
        collapsed.name = name or scopes[0]
    return collapsed


def _members(graph: Graph, scope: str) -> list[Node]:
    """Returns the nodes in a scope, and the node of its name, as `concat` is for `concat/axis`."""
    namesake = graph.get(scope)
    if namesake is None:
        return _nodes_in(graph, scope)
    nodes = graph.find(scope=scope)
    if nodes and namesake.op in kinds.PLACEHOLDERS:
        return nodes
    return [*nodes, namesake]


def _nodes_in(graph: Graph, scope: str) -> list[Node]:
    nodes = graph.find(scope=scope)
    if not nodes:
        scopes = dict.fromkeys(node.name.rpartition("/")[0] for node in graph if "/" in node.name)
        raise not_found("scope", scope.rstrip("/"), scopes)
    return nodes


def _require_collapsible(scopes: Sequence[str], inside: Collection[Node]) -> None:
    consumers = [one for node in inside for one in node.consumers if one not in inside]
    for node in walks.downstream(consumers):
        if node in inside:
            raise SurgeryError(
                f"A path leaves {listing(scopes)} and comes back at '{node}', "
                "so collapsing would create a cycle."
            )
    if placeholders := [node for node in inside if node.op in kinds.PLACEHOLDERS]:
        raise SurgeryError(
            f"Collapsing {listing(scopes)} would remove the input {listing(placeholders)}. "
            "Rename it out of the scope first, or move the input with ps.extract."
        )


def _read_outside(graph: Graph, inside: Collection[Node]) -> list[Tensor]:
    """Returns the tensors of some nodes that other nodes read, or that the model gives out."""
    declared = {graph.tensor(name) for name in graph.boundary.outputs()}
    return [
        tensor
        for node in inside
        for tensor in node.outputs
        if tensor in declared or any(consumer not in inside for consumer in tensor.consumers)
    ]
