"""Traces an obstacle in a lowered graph back to the node of the source that it came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from protosurgeon.graph import walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.targets.obstacles import Obstacle


class Provenance:
    """Finds a source's nodes by the names that rewrites derive from theirs.

    Inlining and unrolling put a scope before a name, and a lowering adds nodes under it.
    """

    def __init__(self, source: Graph) -> None:
        self._source = source
        self._nodes: dict[str, list[Node]] = {}
        for graph in source.with_bodies():
            for node in graph.operations():
                self._nodes.setdefault(node.name, []).append(node)
        # The If or While that a TensorFlow 1 cond or loop becomes is named after its scope.
        for merge in source.find(op=kinds.MERGES):
            self._nodes.setdefault(merge.name.rpartition("/")[0], [merge])

    def restate(self, obstacle: Obstacle) -> Obstacle:
        """Returns an obstacle in terms of the source, or as it is where no node accounts for it."""
        node = self._origin(obstacle)
        if node is None:
            return obstacle
        if obstacle.op == node.op or node.graph.library.facts(obstacle.op) is None:
            return obstacle._replace(node=node.name)
        return Obstacle(node.name, node.op, f"needs {obstacle.op}, which {obstacle.reason}")

    def blocked_nodes(self, obstacles: Sequence[Obstacle]) -> set[Node]:
        """Returns the nodes of the main graph that are obstacles, or whose functions hold one."""
        origins = {self._origin(obstacle) for obstacle in obstacles}
        library = self._source.library
        return {
            node
            for node in self._source
            if node in origins or any(origins.intersection(body) for body in library.bodies([node]))
        }

    def _origin(self, obstacle: Obstacle) -> Node | None:
        named = [node for name in _parts(obstacle.node) for node in self._nodes.get(name, ())]
        if not named:
            return None
        copies = [node for node in named if f"/{obstacle.node}".endswith(f"/{node.name}")]
        same_op = [node for node in copies if node.op == obstacle.op]
        if same_op:
            return same_op[0]
        nearest = named[0]
        if nearest.op not in kinds.IDENTITIES:
            return nearest
        # A node takes the name of an Identity behind it, when the optimizer removes that.
        producer = walks.origin(nearest.output).node
        if producer.op not in kinds.EXITS:
            return producer
        return next(
            (node for node in walks.upstream([producer]) if node.op == obstacle.op), producer
        )


def _parts(name: str) -> Iterator[str]:
    """Yields each run of a name's scopes, from the longest to the shortest."""
    scopes = name.split("/")
    for length in range(len(scopes), 0, -1):
        for start in range(len(scopes) - length + 1):
            yield "/".join(scopes[start : start + length])
