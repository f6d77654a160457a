"""Finds which node of one graph is which of another, even under a new name."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import AttrValue

_FOLLOW_THE_NAME = ("_class", "_output_shapes", "frame_name", "shared_name", "debug_name")


def explicit_attrs(node: Node) -> dict[str, AttrValue]:
    """Those that are not at their default."""
    defaults = node.facts.defaults if node.facts else {}
    return {key: value for key, value in node.proto.attr.items() if defaults.get(key) != value}


def pair_nodes(a: Graph, b: Graph) -> dict[Node, Node]:
    """By name, and then by what is computed from what."""
    pairs = {node: twin for node in a if (twin := b.get(node.name))}
    if len(pairs) == len(a):
        return pairs
    old, new = (
        dict.fromkeys(node for node in ours if node.name not in theirs)
        for ours, theirs in ((a, b), (b, a))
    )
    if not new:
        return pairs
    numbers: dict[Any, int] = {}
    old_prints, new_prints = _fingerprints(old, numbers), _fingerprints(new, numbers)
    candidates: dict[tuple[int, str], list[Node]] = {}
    for node, number in new_prints.items():
        for key in ((number, _own_name(node)), (number, "")):
            candidates.setdefault(key, []).append(node)

    def pair_upwards(pending: list[tuple[Node, Node]]) -> None:
        """Equal constants look alike, so each goes with the pair that reads it."""
        for ours, theirs in pending:
            pending_inputs = zip(ours.producers, theirs.producers, strict=False)
            for source, twin in pending_inputs:
                if source in old and twin in new and old_prints[source] == new_prints[twin]:
                    take(source, twin)
                    pending.append((source, twin))

    def take(ours: Node, theirs: Node) -> None:
        pairs[ours] = theirs
        del old[ours], new[theirs]

    pair_upwards(list(pairs.items()))
    for node in reversed(old_prints):
        for key in ((old_prints[node], _own_name(node)), (old_prints[node], "")):
            alike = candidates.get(key, [])
            while alike and alike[-1] not in new:
                alike.pop()
            if alike and node in old:
                take(node, twin := alike.pop())
                pair_upwards([(node, twin)])
    return pairs


def _own_name(node: Node) -> str:
    return node.name.rpartition("/")[2]


def _fingerprints(nodes: Collection[Node], numbers: dict[Any, int]) -> dict[Node, int]:
    """A number for each node, equal where op, attrs and inputs are. Producers come first."""
    prints: dict[Node, int] = {}
    order = list(nodes)
    with suppress(walks.CycleError):
        order = walks.ordered(
            nodes, lambda node: [p for p in walks.forward_producers(node) if p in nodes]
        )
    for node in order:
        inputs = []
        for name, port in map(names.split, node.proto.input):
            source = node.graph.get(name)
            is_back_edge = source is not None and source.op in kinds.NEXT_ITERATIONS
            inputs.append(
                (None if is_back_edge else prints.get(source, name) if source else name, port)
            )
        prints[node] = numbers.setdefault((node.op, _content(node), *inputs), len(numbers))
    return prints


def _content(node: Node) -> int:
    found = explicit_attrs(node)
    if node.op == "Const":
        with suppress(SurgeryError):
            value = node.value
            return hash(
                (
                    str(node.attrs.get("dtype")),
                    value.shape,
                    tuple(value.flat) if value.dtype == object else value.tobytes(),
                )
            )
    keys = sorted(found.keys() - _FOLLOW_THE_NAME)
    return hash(tuple((key, found[key].SerializeToString(deterministic=True)) for key in keys))
