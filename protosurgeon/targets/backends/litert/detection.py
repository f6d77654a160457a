"""Knows the one custom op that the stock interpreter runs, which ends an SSD for phones."""

from __future__ import annotations

from protosurgeon.model.model import Model

POST_PROCESS = "TFLite_Detection_PostProcess"
_OUTPUT_COUNT = 4


def post_process_outputs(model: Model) -> list[str]:
    """Returns the boxes, classes, scores and count of a graph that ends in the op."""
    ends = model.graph.find(op=POST_PROCESS, where=lambda node: not node.has_consumers)
    return [f"{node.name}:{port}" for node in ends for port in range(_OUTPUT_COUNT)]
