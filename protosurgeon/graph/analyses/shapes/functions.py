"""Infers the outputs of calls, Ifs, Cases and Whiles from the functions that they run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, TypeAlias

from protosurgeon.graph.analyses.shapes import symbols
from protosurgeon.graph.analyses.shapes.solver import MAX_PASSES
from protosurgeon.graph.analyses.shapes.symbols import Argument, Facts, Returned
from protosurgeon.graph.functions import calls
from protosurgeon.ops import kinds
from protosurgeon.ops.facts import UNKNOWN, Fact, either

if TYPE_CHECKING:
    from protosurgeon.graph.functions.function import Function
    from protosurgeon.graph.node import Node

InferResults: TypeAlias = Callable[["Node", "Function", Facts], Facts]
"""From a call, its function and the facts about the arguments to those about the results."""


def infer_call(node: Node, inputs: Sequence[Fact], infer_results: InferResults) -> Facts:
    """Returns the facts about the outputs of a node that runs functions."""
    callees = [callee for callee in calls.callees(node) if callee.gives_outputs]
    if node.header.op in kinds.WHILES:
        (body,) = callees
        return _loop(node, body.function, tuple(inputs), infer_results)
    branches = [
        _call(node, callee.function, inputs[callee.first_input :], infer_results)
        for callee in callees
    ]
    return tuple(reduce(either, results) for results in zip(*branches, strict=True))


def _call(
    node: Node, function: Function, arguments: Sequence[Fact], infer_results: InferResults
) -> Facts:
    """Returns the results of one call, in the caller's symbols.

    The function sees numbered symbols, so that calls which differ only in theirs share the work.
    """
    passed: dict[Hashable, Argument] = {}

    def inward(symbol: Hashable) -> Hashable:
        return passed.setdefault(symbol, Argument(len(passed)))

    results = infer_results(node, function, symbols.renamed(arguments, inward))
    returned: dict[Hashable, Hashable] = {inner: outer for outer, inner in passed.items()}

    def outward(symbol: Hashable) -> Hashable:
        return returned.setdefault(symbol, Returned(node, function.name, len(returned)))

    return symbols.renamed(results, outward)


def _loop(node: Node, body: Function, inputs: Facts, infer_results: InferResults) -> Facts:
    """Starts from the inputs of a While, and widens them until an iteration keeps them true."""

    def is_invariant(symbol: Hashable) -> bool:
        return symbols.origin(symbol) is not node

    carried = inputs
    for _ in range(MAX_PASSES):
        results = _call(node, body, carried, infer_results)
        widened = []
        for port, (before, after) in enumerate(zip(carried, results, strict=True)):
            fact = either(before, symbols.across_iterations(after, is_invariant))
            widened.append(symbols.named(fact, node, port))
        if tuple(widened) == carried:
            return carried
        carried = tuple(widened)
    return (UNKNOWN,) * len(inputs)
