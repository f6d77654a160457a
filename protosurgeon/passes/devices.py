"""Lets a graph run on any device."""

from __future__ import annotations

from protosurgeon.graph.graph import Graph


def clear_devices(graph: Graph) -> None:
    """Devices and colocation, in function bodies too."""
    for node in graph:
        node.proto.ClearField("device")
        if "_class" in node.proto.attr:
            node.attrs.discard("_class")
    for function in graph.library.values():
        for proto in function.node_protos():
            proto.ClearField("device")
