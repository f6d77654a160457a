"""Makes random ops draw the same numbers in every run, and the same as their twins elsewhere."""

from __future__ import annotations

import zlib
from collections.abc import Collection

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops.registry import is_random

STATELESS_OPS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
    "Multinomial": "StatelessMultinomial",
}
"""For each common random op, the op that draws from the same distribution by a seed alone."""

_LARGEST_SEED = 2**31 - 1


def random_nodes(graph: Graph) -> list[Node]:
    """Returns the nodes that draw random numbers, in the graph and in the functions it calls."""
    found = [node for node in graph if is_random(node.op)]
    for function in graph.library.reachable_from(node.header for node in graph):
        has_draws = any(is_random(proto.op) for proto in function.node_protos())
        if has_draws and not function.is_template:
            found += [node for node in function.body if is_random(node.op)]
    return found


def fix_draws(nodes: Collection[Node], shared_names: Collection[str], scope: str = "") -> None:
    """Seeds each node by its name behind `scope`, or by the seeds that it has of its own.

    Only `shared_names` tell nodes apart. All other nodes get one seed, so that a node and its
    copies under other names, as in an unrolled loop, draw alike.
    """
    for node in nodes:
        own_seeds = (node.attrs["seed"], node.attrs["seed2"])
        name = common_name(node, scope)
        if any(own_seeds):
            key = str(own_seeds)
        else:
            key = name if name in shared_names else ""
        _fix(node, 1 + zlib.crc32(key.encode()) % _LARGEST_SEED)


def common_name(node: Node, scope: str) -> str:
    """Returns the name that a node has once its graph is moved into a scope."""
    is_in_a_function = node.graph is not node.graph.library.main
    return node.name if is_in_a_function else scope + node.name


def _fix(node: Node, seed: int) -> None:
    if node.op not in STATELESS_OPS:
        node.attrs["seed"] = seed
        node.attrs["seed2"] = seed
        return
    graph = node.graph
    operands = list(node.inputs)
    # The seed waits for an input, which puts it into the node's loop and branch.
    anchor = graph.add_under(node, "Identity", operands[0], name="anchor")
    seeds = graph.constant([seed, seed], name=graph.unique_name(f"{node.name}/seed"))
    seeds.controls = [anchor]
    dtype = node.output.dtype
    if node.op == "Multinomial":
        node.unchecked.become(STATELESS_OPS[node.op], [*operands, seeds], output_dtype=dtype)
    else:
        shape, *bounds = operands
        node.unchecked.become(STATELESS_OPS[node.op], [shape, seeds, *bounds], dtype=dtype)
