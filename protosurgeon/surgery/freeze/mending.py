"""Finds the variables that another freezer has turned into constants, but left their uses."""

from __future__ import annotations

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.surgery.freeze.handles import Handles, Use, is_handle


def mistaken_for_constants(graph: Graph) -> list[Node]:
    """Returns the constants and placeholders that some node still uses as variables."""
    if not any(_gets_value_for_handle(node) for nodes in graph.with_bodies() for node in nodes):
        return []
    handles = Handles(graph)
    found = []
    for node in graph.find(op=("Const", "Placeholder")):
        if node.attrs["dtype"] == "resource":
            continue
        if any(use.takes_handle for use in handles.follow(node)):
            found.append(node)
    # A RefSwitch or the like is no use, since it only passes the ref on, but it wants one too.
    for tensor, sources in handles.carried.items():
        if Use(tensor.node, 0).takes_handle:
            found += sources
    return list(dict.fromkeys(found))


def _gets_value_for_handle(node: Node) -> bool:
    ports = node.ports
    if not ports or not ports.takes_handle:
        return False
    for index, tensor in enumerate(node.inputs):
        is_value = tensor.dtype is not None and not is_handle(tensor.dtype)
        if is_value and Use(node, index).takes_handle:
            return True
    return False
