"""Works out how much memory the activations take while each node runs."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.reports.running.execution import inner_nodes
from protosurgeon.reports.running.sizes import RunShapes

_WITHOUT_ACTIVATIONS = kinds.VARIABLES | {"Const", "ReadVariableOp", "_Arg"}
_SHARING_MEMORY = walks.PASSING | kinds.RESHAPES | kinds.EXITS | kinds.NEXT_ITERATIONS


class Memory:
    """Runs nodes one at a time on paper, and frees each tensor after its last consumer."""

    def __init__(self, shapes: RunShapes) -> None:
        self._shapes = shapes
        self.unknown: dict[Node, None] = {}
        """The nodes that have an output of unknown size."""

    def while_running(self, nodes: Sequence[Node]) -> dict[Node, int]:
        """Returns the bytes in use at each node, with the most that its loop or branch adds."""
        in_use = self._in_one_graph(nodes)
        for node in nodes:
            if calls.callees(node):
                bodies: dict[Graph, list[Node]] = {}
                for inner in inner_nodes(node):
                    bodies.setdefault(inner.graph, []).append(inner)
                peaks = [max(self._in_one_graph(body).values()) for body in bodies.values()]
                in_use[node] += max(peaks)
        return in_use

    def _in_one_graph(self, nodes: Sequence[Node]) -> dict[Node, int]:
        allocated = [0 for _ in nodes]
        freed = [0 for _ in nodes]
        positions = {node: position for position, node in enumerate(nodes)}
        for tensor, last_use in _last_uses(nodes).items():
            size = self._shapes.byte_size(tensor)
            if size is None:
                self.unknown[tensor.node] = None
            elif tensor.node in positions:
                allocated[positions[tensor.node]] += size
                freed[last_use] += size
        in_use = {}
        total = 0
        for position, node in enumerate(nodes):
            total += allocated[position]
            in_use[node] = total
            total -= freed[position]
        return in_use


def _last_uses(nodes: Sequence[Node]) -> dict[Tensor, int]:
    """Returns each tensor that has memory of its own, with the position of its last use."""
    owners: dict[Tensor, Tensor | None] = {}
    last_uses: dict[Tensor, int] = {}
    for position, node in enumerate(nodes):
        inputs = node.inputs
        for tensor in inputs:
            owner = owners.get(tensor)
            if owner is not None:
                last_uses[owner] = max(position, last_uses.get(owner, 0))
        for tensor in node.outputs:
            if node.op in _WITHOUT_ACTIVATIONS:
                owner = None
            elif node.op in _SHARING_MEMORY:
                owner = owners.get(inputs[tensor.port if node.op == "IdentityN" else 0])
            else:
                owner = tensor
            owners[tensor] = owner
            if owner is not None and _is_output(tensor):
                last_uses[owner] = len(nodes) - 1
    return last_uses


def _is_output(tensor: Tensor) -> bool:
    node = tensor.node
    declared = node.graph.boundary.outputs_at(node.name)
    return node.name in declared or tensor.name in declared
