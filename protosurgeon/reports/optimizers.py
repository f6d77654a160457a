"""Tells the variables that an optimizer keeps for itself from the weights of a model."""

from __future__ import annotations

import re
from collections.abc import Iterable

from protosurgeon.graph import names, walks
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds

_UPDATE_OPS = ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
"""The ops with these prefixes take the variable to train, and then the optimizer's own."""
_OPTIMIZER_KEY = re.compile(r"(^|/)(\w*optimizer|\.OPTIMIZER_SLOT)/")
"""Matches the path to an optimizer's variable in a checkpoint of TensorFlow 2."""


def optimizer_variables(model: Model, outputs: Iterable[str]) -> list[Node]:
    """Returns the slots, counters and rates of the optimizers, which the outputs do not need."""
    variables = model.variables
    if not variables:
        return []
    graph = model.graph
    keys = model.package.keys
    candidates = {node for node in variables if _OPTIMIZER_KEY.search(keys.get(node.name, ""))}
    for update in graph.find(where=lambda node: node.op.startswith(_UPDATE_OPS)):
        candidates.update(_variable_behind(node) for node in update.producers[1:])
    if not candidates:
        return []
    needed = walks.upstream(graph[name] for name in outputs if names.node_of(name) in graph)
    return [node for node in variables if node in candidates and node not in needed]


def _variable_behind(node: Node) -> Node:
    """Returns the variable that a node reads, or else the node itself."""
    is_read = node.op in ("Identity", "ReadVariableOp")
    if is_read and node.producers and node.producers[0].op in kinds.VARIABLES:
        return node.producers[0]
    return node
