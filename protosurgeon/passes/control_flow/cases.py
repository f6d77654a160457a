"""Rewrites every kind of branching as an If on one bool."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.attrs import FunctionName
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.outline import declare_function, set_results
from protosurgeon.rewrite.pipeline import graph_pass


@graph_pass(kinds.CASES)
def case_as_ifs(graph: Graph) -> int:
    """Turns each Case into an If that chooses between two halves of its branches."""
    pending = graph.find(op=kinds.CASES)
    for case in pending:
        branches = [FunctionName(mention.name) for mention in calls.mentions(case)]
        index, *arguments = case.inputs
        if len(branches) == 1:
            case.unchecked.become("StatefulPartitionedCall", arguments, f=branches[0])
            continue
        # Each half is given the index as it counts there. One out of range picks the last branch.
        middle = len(branches) // 2
        is_in_range = case.graph.add_under(case, "GreaterEqual", index, 0)
        is_low = case.graph.add_under(case, "Less", index, middle)
        predicate = case.graph.add_under(case, "LogicalAnd", is_in_range, is_low)
        low = _half(case, branches[:middle], 0)
        high = _half(case, branches[middle:], middle)
        pending += [low, high]
        case.unchecked.become(
            "If",
            [predicate, index, *arguments],
            then_branch=FunctionName(low.graph.analyses.function_name),
            else_branch=FunctionName(high.graph.analyses.function_name),
        )
    return len(pending)


def _half(case: Node, branches: Sequence[FunctionName], first: int) -> Node:
    """Adds a function that runs one of some branches, and returns the Case in it."""
    function = declare_function(case.graph.library, case.name, case.inputs, case.outputs)
    body = function.body
    index, *arguments = body.arguments
    own_index = body.add_under(case, "Sub", index, first)
    attrs = {"branches": branches, "Tout": case.attrs["Tout"]}
    inner = body.add_under(case, "Case", own_index, *arguments, **attrs)
    set_results(function, inner.outputs)
    body.effects.controls = [inner]
    return inner


def has_loose_predicate(node: Node) -> bool:
    """Tells whether an If is known to decide by something else than one bool."""
    predicate = node.input(0)
    return predicate.dtype != "bool" or bool(predicate.shape)


@graph_pass(kinds.IFS)
def predicate_as_bool(graph: Graph) -> int:
    """Converts the predicate of an If to a bool: a number is not zero, an array is not empty."""
    changed = 0
    for node in graph.find(op=kinds.IFS, where=has_loose_predicate):
        predicate, *arguments = node.inputs
        if predicate.shape is None:
            continue
        if predicate.shape:
            predicate = graph.add_under(node, "Size", predicate).output
        false = "" if predicate.dtype == "string" else 0
        flag = graph.add_under(node, "NotEqual", predicate, graph.constant(false, predicate.dtype))
        node.unchecked.become(node.op, [flag, *arguments])
        changed += 1
    return changed
