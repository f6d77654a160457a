"""Makes the weights of each layer a constant beside it, which LiteRT can pack and quantize."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from protosurgeon.graph import walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.limits import MAX_CONSTANT_BYTES
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.branches import pass_constants_down
from protosurgeon.passes.control_flow.unused import drop_unused_ports
from protosurgeon.passes.fold import fold_values
from protosurgeon.rewrite.pipeline import graph_pass

_LAYERS = kinds.WITH_WEIGHTS - kinds.GATHERS
_MAX_FOLDED_BYTES = 2**24


@graph_pass(_LAYERS)
def fold_weights(graph: Graph) -> int:
    """Computes the weights that come from smaller constants, as the matrix of a mel filter does."""
    varying = walks.downstream(graph.find(op=kinds.PLACEHOLDERS | {"_Arg"}))
    operands = [node for layer in graph.find(op=_LAYERS) for node in layer.producers]
    needed = walks.upstream(node for node in operands if node not in varying)
    return fold_values(graph, max_bytes=_MAX_FOLDED_BYTES, skip=lambda node: node not in needed)


_pass_any_constant_down = partial(pass_constants_down.run, max_bytes=MAX_CONSTANT_BYTES)

PASSES = (
    replace(pass_constants_down, run=_pass_any_constant_down),
    drop_unused_ports,
    fold_weights,
)
