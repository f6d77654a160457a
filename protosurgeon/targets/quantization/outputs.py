"""Tells from a graph what kind of values each of its outputs holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops.registry import is_random
from protosurgeon.targets.backends.backend import by_label

_CHOICES = ("ArgMax", "ArgMin", "TopKV2")


class OutputRoles(NamedTuple):
    """Lists the labels of the outputs that cannot be compared as plain numbers."""

    random: frozenset[str] = frozenset()
    """Holds those that depend on random draws, which two files do not share."""
    chosen: frozenset[str] = frozenset()
    """Holds those that depend on which value is largest, and so may be labels."""
    suppressed: frozenset[str] = frozenset()
    """Holds those that follow non-maximum suppression, whose rows may change places."""

    @classmethod
    def of(cls, model: Model) -> OutputRoles:
        """Returns the roles of a model's outputs."""
        return cls(
            random=_outputs_after(model, is_random),
            chosen=_outputs_after(model, lambda op: op in _CHOICES),
            suppressed=_outputs_after(model, _is_suppression),
        )


def _is_suppression(op: str) -> bool:
    return "NonMaxSuppression" in op or op == "TFLite_Detection_PostProcess"


def _outputs_after(model: Model, is_wanted: Callable[[str], bool]) -> frozenset[str]:
    graph = model.graph
    starts = [node for node in graph if any(is_wanted(op) for op in _ops_in(node, graph))]
    reached = walks.downstream(starts)
    outputs = by_label(model, model.outputs)
    return frozenset(label for label, name in outputs.items() if graph[name] in reached)


def _ops_in(node: Node, graph: Graph) -> list[str]:
    """Returns the op of a node, and those of its loop bodies and branches."""
    return [header.op for header in graph.library.with_callees([node.header])]
