"""Tells which constants of a frozen graph are weights."""

from __future__ import annotations

import re

from protosurgeon.graph.analyses.constants import measure
from protosurgeon.graph.analyses.usage import uses
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds

REARRANGING = (
    kinds.IDENTITIES
    | kinds.ENTERS
    | kinds.SWITCHES
    | kinds.RESHAPES
    | {"Cast", "ConcatV2", "Transpose"}
)
"""A weight may pass through these ops on its way to its layer."""

_LAYERS = (
    kinds.WITH_WEIGHTS
    | kinds.FUSED_BATCH_NORMS
    | {"BiasAdd", "BiasAddV1", "BatchNormWithGlobalNormalization"}
)
_NAME_OF_READ = re.compile(r"/read$|ReadVariableOp(_\d+)?$")


def is_parameter(constant: Node) -> bool:
    """Tells whether a constant was a variable once, or is taken by a layer."""
    for consumer in constant.consumers:
        if consumer.op == "Identity" and _NAME_OF_READ.search(consumer.name):
            return True
    return _elements(constant) > 0 and not _LAYERS.isdisjoint(_ops_that_use(constant))


def is_weight(constant: Node) -> bool:
    """Tells whether a constant is a parameter, or is used in arithmetic as a bias or a scale is."""
    if is_parameter(constant):
        return True
    # A single number in arithmetic is more likely an epsilon or a fixed scale.
    return _elements(constant) > 1 and not kinds.ARITHMETIC.isdisjoint(_ops_that_use(constant))


def weights_in_functions(graph: Graph) -> list[Node]:
    """Returns the weights that are constants of a function, where no name reaches them."""
    inside = [node for body in graph.library.bodies(graph) for node in body.find(op="Const")]
    return [node for node in inside if node.attrs["dtype"].is_float and is_weight(node)]


def _elements(constant: Node) -> int:
    return measure(constant.header).elements


def _ops_that_use(constant: Node) -> set[str]:
    return {consumer.op for consumer, _ in uses(constant.output, REARRANGING)}
