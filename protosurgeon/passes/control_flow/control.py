"""Removes control edges and colocation that make no difference."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import Place, place_of
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.rewrite.pipeline import graph_pass


@graph_pass()
def drop_needless_controls(graph: Graph, even_after_effects: bool = False) -> int:
    """Drops control dependencies that order no side effect and keep no node in a loop or branch."""
    waiting = [node for node in graph.index.order if _has_controls(node)]
    if not waiting:
        return 0
    after_effects: Collection[Node] = ()
    if not even_after_effects:
        # This walk follows the back edges of loops, where `effects_upstream` assumes the worst.
        effects = graph.analyses.effects
        after_effects = walks.downstream(node for node in graph if effects.matters(node.header))
    has_control_flow = graph.analyses.places.has_control_flow
    dropped = 0
    for node in waiting:
        controls = node.controls
        kept = [control for control in controls if control in after_effects]
        if has_control_flow:
            kept = _with_pivots(node, kept)
        if len(kept) < len(controls):
            dropped += len(controls) - len(kept)
            node.controls = kept
    return dropped


def _has_controls(node: Node) -> bool:
    edges = node.header.input
    return bool(edges) and edges[-1].startswith("^")


def _with_pivots(node: Node, kept: Sequence[Node]) -> list[Node]:
    """Returns some of a node's control inputs, with those that hold it in its loop or branch."""
    controls = node.controls
    if node.op in kinds.MERGES or node.op == "ControlTrigger":
        return list(controls)
    needed = set(kept)
    places = [place_of(tensor) for tensor in node.inputs] + [place_of(one) for one in kept]
    for control in controls:
        place = place_of(control)
        if not _is_implied(place, places):
            needed.add(control)
            places.append(place)
    return [control for control in controls if control in needed]


def _is_implied(place: Place, others: Sequence[Place]) -> bool:
    """Tells whether a node with inputs from the other places is sure to lie in this one too."""
    if place.frames and not any(other.frames == place.frames for other in others):
        return False
    return all(any(gate in other.gates for other in others) for gate in place.gates)


def drop_dangling_colocation(graph: Graph) -> int:
    """Drops colocation with nodes that are not there, and returns from how many nodes."""
    dropped = 0
    for node in graph:
        colocated = names.colocated_with(node.header)
        present = [name for name in colocated if name in graph]
        if len(present) < len(colocated):
            dropped += 1
            with node.unchecked.editing() as proto:
                names.colocate(proto, present)
    return dropped


@graph_pass(["XlaClusterOutput"])
def dissolve_clusters(graph: Graph) -> int:
    """Removes the cluster marks of `xla.compile`, since XLA rejects an edited cluster."""
    outputs = graph.find(op="XlaClusterOutput")
    if not outputs:
        return 0
    members = graph.find(where=lambda node: kinds.XLA_CLUSTER in node.header.attr)
    for node in members:
        node.attrs.discard(kinds.XLA_CLUSTER)
    for node in outputs:
        node.unchecked.become("Identity")
    return len(members)
