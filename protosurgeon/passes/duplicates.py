"""Merges nodes that compute the same, equal weights among them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property

from protosurgeon.graph import names
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.pipeline import graph_pass

_NEVER_MERGED = kinds.PLACEHOLDERS.union(
    kinds.MERGES,
    kinds.EXITS,
    kinds.NEXT_ITERATIONS,
    {"LoopCond", "NoOp", "ControlTrigger", "_Arg", "_Retval"},
)
_IGNORED_ATTRS = {"_output_shapes", "_class"}
"""The attrs that say nothing of what a node computes, or of its gradient."""
_SAMPLED_BYTES = 128


@graph_pass(leaves_dead_code=False)
def merge_duplicates(graph: Graph) -> int:
    """Merges nodes of the same op, attrs and inputs. Stateful nodes are never merged."""
    moves = {}
    merged = []
    for group in find_duplicates(graph):
        kept = next((node for node in group if node.is_exposed), group[0])
        for node in group:
            if node is not kept and not node.is_exposed:
                merged.append(node)
                for port in [names.CONTROL, *range(len(node.outputs))]:
                    moves[Tensor(node, port)] = Tensor(kept, port)
    graph.unchecked.redirect(moves)
    graph.unchecked.discard(merged)
    return len(merged)


def find_duplicates(graph: Graph) -> list[list[Node]]:
    """Returns each group of nodes that compute the same."""
    finder = _Finder(graph)
    groups = finder.groups(graph)
    if any(_precedes_a_producer(group) for group in groups):
        return finder.groups(graph.topological())
    return groups


def _precedes_a_producer(group: list[Node]) -> bool:
    """Tells whether a consumer of some duplicates was compared before they were known as such."""
    order = group[0].graph.index.order
    return any(order[consumer] < order[node] for node in group for consumer in node.consumers)


class _Finder:
    """Finds the groups of duplicates in one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def groups(self, nodes: Iterable[Node]) -> list[list[Node]]:
        """Returns the groups. Few nodes share an outline, and only those are compared closely."""
        first_duplicates: dict[str, str] = {}
        uncompared: dict[Hashable, Node | None] = {}
        groups: dict[Hashable, list[Node]] = {}
        for node in nodes:
            outline = _outline(node, first_duplicates)
            earlier = uncompared.setdefault(outline, node)
            if earlier is node:
                continue
            uncompared[outline] = None
            candidates = [earlier, node] if earlier else [node]
            for candidate in candidates:
                if self._can_merge(candidate):
                    group = groups.setdefault((outline, _details(candidate)), [])
                    group.append(candidate)
                    first_duplicates[candidate.name] = group[0].name
        return [group for group in groups.values() if len(group) > 1]

    def _can_merge(self, node: Node) -> bool:
        if node.op in _NEVER_MERGED or node.is_fed:
            return False
        if node.op in kinds.ENTERS and not node.attrs["is_constant"]:
            return False
        if self._has_refs and any(tensor.dtype and tensor.dtype.is_ref for tensor in node.inputs):
            return False
        if self._recorded and self._belongs_to_a_record(node):
            return False
        is_pure = self._graph.analyses.effects.is_pure(node.header)
        return is_pure and not any(tensor.dtype == "variant" for tensor in node.outputs)

    def _belongs_to_a_record(self, node: Node) -> bool:
        """tf.gradients takes each node of a cond or a loop to be in that one's context alone."""
        return node in self._recorded or node.op in kinds.SWITCHES or place_of(node) != OUTSIDE

    @cached_property
    def _has_refs(self) -> bool:
        return bool(self._graph.find(op=kinds.REF_VARIABLES))

    @cached_property
    def _recorded(self) -> set[Node]:
        return gradients.recorded_nodes(self._graph)


def _outline(node: Node, first_duplicates: Mapping[str, str]) -> Hashable:
    """Returns a key that duplicates share, and that is quick to make."""
    proto = node.header
    edges = []
    for edge in proto.input[:]:
        name, port = names.split(edge)
        edges.append((first_duplicates.get(name, name), port))
    if node.deferred is not None:
        return len(node.deferred), node.deferred.head(_SAMPLED_BYTES), *edges
    if proto.op == "Const" and "value" in proto.attr:
        value = proto.attr["value"]
        content = value.tensor.tensor_content or value.SerializeToString()
        return len(content), content[:_SAMPLED_BYTES], *edges
    return proto.op, *edges


def _details(node: Node) -> Hashable:
    """Returns a key that only duplicates share, among the nodes of one outline."""
    import hashlib  # slow to import, and most graphs get by without

    defaults = node.facts.defaults if node.facts else {}
    attrs = {**defaults, **node.proto.attr}
    digest = hashlib.sha256()
    for name in sorted(attrs.keys() - _IGNORED_ATTRS):
        value = attrs[name].SerializeToString(deterministic=True)
        digest.update(f"{name} {len(value)} ".encode())
        digest.update(value)
    return node.device, digest.digest()
