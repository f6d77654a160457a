"""Lowers While and If to Switch and Merge, which is all that old TensorFlow can run."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.cases import has_loose_predicate
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.rewrite.pipeline import graph_pass


@graph_pass(kinds.WHILES | kinds.IFS)
def functional_as_switches(graph: Graph) -> int:
    """Lowers each While and If of the main graph to Switch and Merge, and inlines its functions."""
    if graph is not graph.library.main:
        return 0
    nodes = graph.find(op=kinds.WHILES | kinds.IFS, where=_can_be_spelled_out)
    for node in nodes:
        results = _loop(node) if node.op in kinds.WHILES else _cond(node)
        node.unchecked.reset().become("IdentityN", results)
    inline_calls(graph)
    return len(nodes)


def _can_be_spelled_out(node: Node) -> bool:
    functions = [callee.function for callee in calls.callees(node)]
    library = node.graph.library
    if any(one.is_template or library.is_recursive(one) for one in functions):
        return False
    if node.op in kinds.IFS:
        return bool(node.outputs) and not has_loose_predicate(node)
    return not all(calls.is_invariant(node, index) for index in range(len(node.inputs)))


def _call(node: Node, attr: str, inputs: Sequence[Tensor]) -> Node:
    """Adds a call of one of a node's functions."""
    name = node.attrs[attr]
    dtypes = [result.attrs["T"] for result in node.graph.library[name].body.results]
    return node.graph.add_under(
        node, "StatefulPartitionedCall", *inputs, name=attr, f=name, Tout=dtypes
    )


def _loop(loop: Node) -> list[Tensor]:
    graph = loop.graph
    results = list(loop.inputs)
    in_cond = []
    merges = {}
    for index, initial in enumerate(loop.inputs):
        is_invariant = calls.is_invariant(loop, index)
        node = graph.add_under(
            loop, "Enter", initial, frame_name=loop.name, is_constant=is_invariant
        )
        node.controls = loop.controls
        if not is_invariant:
            node = graph.add_under(loop, "Merge", node, node)  # the back edge comes last
            merges[index] = node
        in_cond.append(node.output)

    goes_on = graph.add_under(loop, "LoopCond", _call(loop, "cond", in_cond))
    in_body = list(in_cond)
    for index, merge in merges.items():
        switch = graph.add_under(loop, "Switch", merge, goes_on)
        results[index] = graph.add_under(loop, "Exit", switch).output
        in_body[index] = Tensor(switch, 1)

    body = _call(loop, "body", in_body)
    for index, merge in merges.items():
        back_edge = graph.add_under(loop, "NextIteration", Tensor(body, index))
        with merge.unchecked.editing() as proto:
            proto.input[1] = back_edge.name
    return results


def _cond(cond: Node) -> list[Tensor]:
    graph = cond.graph
    predicate = cond.input(0)
    pivots, *switches = [graph.add_under(cond, "Switch", one, predicate) for one in cond.inputs]
    pivots.controls = cond.controls
    branches = []
    for port, attr in enumerate(["else_branch", "then_branch"]):
        branch = _call(cond, attr, [Tensor(switch, port) for switch in switches])
        branch.controls = [graph.add_under(cond, "Identity", Tensor(pivots, port), name="pivot")]
        branches.append(branch.outputs)
    return [graph.add_under(cond, "Merge", *pair).output for pair in zip(*branches, strict=True)]
