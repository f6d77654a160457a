"""Groups nodes into the boxes of a picture."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from protosurgeon.graph.node import Node

MAX_BOXES = 1500

_COMFORTABLE_BOXES = 45
_MAX_DEPTH = 7
_TOO_FEW_SCOPES = 3
_TOO_FEW_STEMS = 8
_MAX_STEM_WORDS = 3


class Box(NamedTuple):
    """Identifies a box of a picture."""

    name: str
    is_private: bool = False
    """A private box holds one node, even if a scope has the same name."""


Grouping: TypeAlias = dict[Node, Box]


def ungrouped(nodes: Sequence[Node]) -> Grouping:
    """Gives each node a box of its own."""
    return {node: Box(node.name, is_private=True) for node in nodes}


def by_scopes(nodes: Sequence[Node], depth: int, alone: Collection[Node]) -> Grouping:
    """Groups nodes by the first `depth` parts of their names, except those to draw alone."""
    grouping = {}
    for node in nodes:
        if node in alone:
            grouping[node] = Box(node.name, is_private=True)
        else:
            grouping[node] = Box("/".join(node.name.split("/")[:depth]))
    return grouping


def comfortable(nodes: Sequence[Node], alone: Collection[Node]) -> Grouping:
    """Returns the finest grouping that is comfortable to read."""
    best = by_scopes(nodes, 1, alone)
    for depth in range(2, _MAX_DEPTH + 1):
        finer = by_scopes(nodes, depth, alone)
        if _box_count(finer) > _COMFORTABLE_BOXES:
            scopes = {box for box in best.values() if not box.is_private}
            if len(scopes) <= _TOO_FEW_SCOPES:
                return _coarsened(finer)
            break
        best = finer
    return best if _box_count(best) <= _COMFORTABLE_BOXES else _coarsened(best)


def _coarsened(grouping: Grouping) -> Grouping:
    """Joins boxes whose names begin alike. Keras has few scopes, but names like conv2_block1_bn."""
    for words in range(_MAX_STEM_WORDS, 0, -1):
        by_stems = {node: _stem(box, words) for node, box in grouping.items()}
        if _box_count(by_stems) <= _COMFORTABLE_BOXES:
            is_informative = _box_count(by_stems) > _TOO_FEW_STEMS
            return by_stems if is_informative or _box_count(grouping) > MAX_BOXES else grouping
    return grouping


def _stem(box: Box, words: int) -> Box:
    """Returns the box for all names that share the first words of their last part."""
    scope, slash, last_part = box.name.rpartition("/")
    stem = "_".join(last_part.split("_")[:words])
    if box.is_private or stem == last_part:
        return box
    return Box(f"{scope}{slash}{stem}_*")


def _box_count(grouping: Grouping) -> int:
    return len(set(grouping.values()))
