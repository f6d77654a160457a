"""Merges nodes that compute the same, equal weights among them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

from protosurgeon.graph import names
from protosurgeon.graph.analyses.effects import Effects
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

_HAVE_IDENTITY = kinds.PLACEHOLDERS | kinds.MERGES | kinds.EXITS | kinds.NEXT_ITERATIONS
_HAVE_IDENTITY |= {"LoopCond", "NoOp", "ControlTrigger", "_Arg", "_Retval"}
_SAMPLE = 128
_ANNOTATIONS = {"_output_shapes", "_class"}


def merge_duplicates(graph: Graph) -> int:
    """Merges nodes of the same op, attrs and inputs. Stateful nodes are never merged."""
    groups, order = _groups(graph, graph), graph.index.order
    if any(
        order[reader] < order[node]
        for group in groups
        for node in group
        for reader in node.consumers
    ):
        groups = _groups(
            graph, graph.topological()
        )  # those readers were judged before their inputs
    twins: dict[Node, Node] = {}
    for group in groups:
        kept = next((node for node in group if node.is_exposed), group[0])
        twins |= {node: kept for node in group if node is not kept and not node.is_exposed}
    ports = {node: [names.CONTROL, *range(len(node.outputs))] for node in twins}
    graph.unchecked.redirect(
        {
            Tensor(node, port): Tensor(twin, port)
            for node, twin in twins.items()
            for port in ports[node]
        }
    )
    graph.unchecked.discard(twins)
    return len(twins)


def _groups(graph: Graph, nodes: Iterable[Node]) -> list[list[Node]]:
    """The sets of duplicates. Few nodes share an outline, and only those are looked at closely."""
    effects, reads_refs = graph.analyses.effects, bool(graph.find(op=kinds.REF_VARIABLES))
    first_of: dict[str, str] = {}
    outlines: dict[Hashable, Node | None] = {}
    groups: dict[Hashable, list[Node]] = {}
    for node in nodes:
        outline = _outline(node, first_of)
        earlier = outlines.setdefault(outline, node)
        if earlier is node:
            continue
        outlines[outline] = None
        for one in filter(None, (earlier, node)):
            if _can_merge(one, effects, reads_refs):
                group = groups.setdefault((outline, _details(one)), [])
                group.append(one)
                first_of[one.name] = group[0].name
    return [group for group in groups.values() if len(group) > 1]


def _outline(node: Node, first_of: Mapping[str, str]) -> Hashable:
    """Equal for duplicates, and quick to make."""
    proto = node.proto
    edges = [edge.removesuffix(":0") for edge in proto.input[:]]
    if first_of:
        edges = [
            names.join(first_of.get(name, name), port) for name, port in map(names.split, edges)
        ]
    if proto.op == "Const" and "value" in proto.attr:
        value = proto.attr["value"].tensor.tensor_content or proto.attr["value"].SerializeToString()
        return value[:_SAMPLE], value[-_SAMPLE:], *edges
    return proto.op, *edges


def _details(node: Node) -> Hashable:
    import hashlib

    attrs = {**(node.facts.defaults if node.facts else {}), **node.proto.attr}
    digest = hashlib.sha256()
    for name in sorted(attrs.keys() - _ANNOTATIONS):
        value = attrs[name].SerializeToString(deterministic=True)
        digest.update(f"{name} {len(value)} ".encode())
        digest.update(value)
    return node.device, digest.digest()


def _can_merge(node: Node, effects: Effects, reads_refs: bool) -> bool:
    if node.op in _HAVE_IDENTITY or (node.op in kinds.ENTERS and not node.attrs["is_constant"]):
        return False
    if reads_refs and any(tensor.dtype and tensor.dtype.is_ref for tensor in node.inputs):
        return False
    is_fed = node.is_fed
    return (
        effects.is_pure(node.proto)
        and not is_fed
        and not any(tensor.dtype == "variant" for tensor in node.outputs)
    )
