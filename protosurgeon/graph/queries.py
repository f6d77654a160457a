"""The methods of Graph that find nodes."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.node import Node, Tensor

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph, NodeLike, TensorLike


def find(
    graph: Graph,
    name: str | re.Pattern[str] | None = None,
    *,
    op: str | Iterable[str] | None = None,
    scope: str | None = None,
    where: Callable[[Node], object] | None = None,
) -> list[Node]:
    """The nodes that meet every condition. `name` is a glob, or a compiled regex to search for."""
    nodes: Iterable[Node] = graph.index.order
    if op is not None:
        wanted = {op} if isinstance(op, str) else set(op)
        nodes = [node for node in nodes if node.proto.op in wanted]
    if scope:
        prefix = scope.rstrip("/") + "/"
        nodes = (node for node in nodes if node.proto.name.startswith(prefix))
    if name is not None:
        matches = (
            re.compile(fnmatch.translate(name)).match if isinstance(name, str) else name.search
        )
        nodes = (node for node in nodes if matches(node.proto.name))
    return list(nodes if where is None else filter(where, list(nodes)))


def upstream(graph: Graph, *items: NodeLike, stop: Iterable[TensorLike] = ()) -> list[Node]:
    """These nodes and all that they need, nearest first. The walk does not pass the tensors in `stop`."""
    return list(walks.upstream(map(graph.__getitem__, items), map(graph.tensor, _several(stop))))


def downstream(graph: Graph, *items: NodeLike) -> list[Node]:
    """These nodes and all that depend on them, nearest first."""
    return list(walks.downstream(map(graph.__getitem__, items)))


def between(
    graph: Graph, starts: NodeLike | Iterable[NodeLike], ends: NodeLike | Iterable[NodeLike]
) -> list[Node]:
    """The nodes on a path from a start to an end, with both, in the order of execution."""
    below = set(downstream(graph, *_several(starts)))
    return [
        node for node in walks.topological(map(graph.__getitem__, _several(ends))) if node in below
    ]


def topological(graph: Graph) -> list[Node]:
    """All nodes, each after those that it needs. The back edge of a while loop does not count."""
    return walks.topological(graph)


def _several(items: NodeLike | Iterable[NodeLike]) -> Iterable[NodeLike]:
    return [items] if isinstance(items, str | Node | Tensor) else items
