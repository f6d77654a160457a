"""Removes control edges and colocation that make no difference."""

from __future__ import annotations

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.control_flow import Places
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds


def drop_needless_controls(graph: Graph, even_after_effects: bool = False) -> int:
    """Drops control edges, unless an effect lies behind them or they keep a node in its loop or branch."""
    waiting = [node for node in graph if node.proto.input and node.proto.input[-1][:1] == "^"]
    if not waiting:
        return 0
    effects, places = graph.analyses.effects, graph.analyses.places
    after_effects = walks.downstream(
        node for node in graph if effects.matters(node.proto) and not even_after_effects
    )
    dropped = 0
    for node in waiting:
        controls = node.controls
        kept = [control for control in controls if control in after_effects]
        if graph.analyses.places.has_control_flow:
            kept = _with_anchors(node, controls, kept, places)
        if len(kept) < len(controls):
            dropped += len(controls) - len(kept)
            node.controls = kept
    return dropped


def _with_anchors(
    node: Node, controls: tuple[Node, ...], kept: list[Node], places: Places
) -> list[Node]:
    if node.op in kinds.MERGES or node.op == "ControlTrigger":
        return list(controls)
    settled = [places[tensor] for tensor in node.inputs] + [places[control] for control in kept]
    anchors = set(kept)
    for control in controls:
        place = places[control]
        has_frame = not place.frames or any(other.frames == place.frames for other in settled)
        if not has_frame or not all(
            any(gate in other.gates for other in settled) for gate in place.gates
        ):
            anchors.add(control)
            settled.append(place)
    return [control for control in controls if control in anchors]


def drop_dangling_colocation(graph: Graph) -> int:
    dropped = 0
    for node in graph:
        colocated = names.colocated_with(node.proto)
        kept = [name for name in colocated if name in graph]
        if len(kept) < len(colocated):
            dropped += 1
            with node.unchecked.editing() as proto:
                names.colocate(proto, kept)
    return dropped


def dissolve_clusters(graph: Graph) -> int:
    """`xla.compile` wants its marked nodes just as it left them, so a graph that is rewritten runs them uncompiled."""
    ends = graph.find(op="XlaClusterOutput")
    members = graph.find(where=lambda node: kinds.XLA_CLUSTER in node.proto.attr) if ends else []
    for node in members:
        node.attrs.discard(kinds.XLA_CLUSTER)
    for node in ends:
        node.unchecked.become("Identity")
    return len(members)
