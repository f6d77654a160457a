"""Lets a graph run on any device."""

from __future__ import annotations

from protosurgeon.graph.graph import Graph


def clear_devices(graph: Graph) -> None:
    """Clears the devices and colocation of a graph's nodes, and the devices in its functions."""
    for node in graph:
        node.device = ""
        if "_class" in node.header.attr:
            node.attrs.discard("_class")
    # No analysis reads a device, so a function need not be opened as a graph for this.
    for function in graph.library.values():
        for proto in function.node_protos():
            proto.ClearField("device")
