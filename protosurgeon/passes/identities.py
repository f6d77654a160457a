"""Splices out nodes that only pass a value on."""

from __future__ import annotations

from collections.abc import Collection

from protosurgeon.graph import names, walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

PASSING = (kinds.IDENTITIES - {"RefIdentity"}) | {"CheckNumerics", "CheckNumericsV2", "IdentityN"}

_CANNOT_WAIT = kinds.MERGES | {"_Retval"}


def remove_identities(graph: Graph) -> int:
    """Splices out Identity, StopGradient and CheckNumerics. The pivots behind a Switch stay."""
    return splice_out(graph, graph.find(op=PASSING)) + _take_over_outputs(graph)


def _take_over_outputs(graph: Graph) -> int:
    """An Identity that only gives an output its name hands that name to the node before it."""
    outputs = dict.fromkeys(map(graph.__getitem__, graph.boundary.outputs()))
    taken = 0
    for node in [node for node in outputs if node.op == "Identity" and len(node.proto.input) == 1]:
        source, name = node.inputs[0].node, node.name
        is_plain = (
            len(source.outputs) == 1 and source.output.dtype == node.output.dtype and source.facts
        )
        has_own_name = (
            source.is_exposed or source.op in kinds.PLACEHOLDERS or "shared_name" in source.attrs
        )
        if is_plain and not has_own_name and not node.is_fed:
            graph.unchecked.redirect(
                {Tensor(node, port): Tensor(source, port) for port in (0, names.CONTROL)}
            )
            graph.unchecked.discard([node])
            source.name = name
            taken += 1
    return taken


def splice_out(graph: Graph, nodes: Collection[Node]) -> int:
    """Readers get each node's first input instead, where that changes nothing but what the node itself did."""
    reads_refs = bool(graph.find(op=kinds.REF_VARIABLES))
    is_flat = not graph.analyses.places.has_control_flow
    plain = []
    spliced = 0
    for node in nodes:
        proto = node.proto
        edges = proto.input[:]
        if node.is_exposed or not edges or edges[0][:1] == "^":
            continue
        if reads_refs and any(tensor.dtype and tensor.dtype.is_ref for tensor in node.inputs):
            continue
        if reads_refs and proto.op == "Snapshot" and walks.is_alias(node.inputs[0]):
            continue
        if is_flat and len(edges) == 1 and proto.op in PASSING:
            plain.append(proto.name)
        elif _can_go(node):
            _splice_one(node)
            spliced += 1
    return spliced + _splice_all(graph, plain)


def _splice_all(graph: Graph, plain: Collection[str]) -> int:
    """Most have one input and nothing else, and go in one sweep over the graph's edges."""
    if not plain:
        return 0
    sources = {
        name: own[0] for name in plain if len(own := graph[name].proto.input) == 1
    }  # some got to wait since
    for name in walks.ordered(
        sources, lambda name: [above] if (above := names.node_of(sources[name])) in sources else []
    ):
        sources[name] = sources.get(names.node_of(sources[name]), sources[name])
    moves = sources | {f"{name}:0": source for name, source in sources.items()}
    moves |= {f"^{name}": f"^{names.node_of(source)}" for name, source in sources.items()}
    graph.unchecked.respell_edges(moves)
    graph.unchecked.keep(node for node in graph.index.order if node.proto.name not in sources)
    return len(sources)


def _can_go(node: Node) -> bool:
    inputs, readers = node.inputs, node.consumers
    is_awaited = any(f"^{node.name}" in reader.proto.input for reader in readers)
    if is_awaited and any(source.op in kinds.SWITCHES for source, _ in inputs):
        return False
    passed = len(inputs) if node.op == "IdentityN" else 1
    if (
        any(tensor.consumers for tensor in node.outputs[passed:])
        or inputs[0].dtype != node.output.dtype
    ):
        return False
    if len(inputs) > 1 and node.graph.analyses.places.has_control_flow:
        return False  # any one of them may be what keeps it in its branch
    controls = node.controls
    return not controls or (
        len(controls) * len(readers) <= 16 and not any(r.op in _CANNOT_WAIT for r in readers)
    )


def _splice_one(node: Node) -> None:
    graph, inputs, controls = node.graph, node.inputs, node.controls
    passed = inputs if node.op == "IdentityN" else inputs[:1]
    for reader in node.consumers:
        waits = [source for source, _ in passed] if f"^{node.name}" in reader.proto.input else []
        reader.controls = [
            *(control for control in reader.controls if control is not node),
            *waits,
            *controls,
        ]
    graph.unchecked.redirect({Tensor(node, port): source for port, source in enumerate(passed)})
    graph.remove(node)
