"""Removes the loop variables, arguments and results of While and If that nothing needs."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from protosurgeon.graph.attrs import FunctionName
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import Function
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.outline import declare_shapes, outline, region
from protosurgeon.rewrite.pipeline import graph_pass


@graph_pass(kinds.WHILES | kinds.IFS)
def drop_unused_ports(graph: Graph) -> int:
    """Removes the inputs and outputs of each While and If that do not affect the result."""
    changed = 0
    # The last node goes first, since what it drops may be all that reads an earlier one.
    for node in reversed(graph.topological()):
        if node.op not in kinds.WHILES | kinds.IFS or node.is_exposed:
            continue
        functions = [callee.function for callee in calls.callees(node)]
        if any(one.is_template or not one.body.has_known_ports() for one in functions):
            continue
        read = {tensor.port for tensor in node.outputs if tensor.consumers}
        narrow = _narrow_loop if node.op in kinds.WHILES else _narrow_cond
        if narrow(node, functions, read):
            changed += 1
    return changed


def _narrow_loop(loop: Node, functions: Sequence[Function], read: set[int]) -> bool:
    cond, body = functions
    needed = read | _arguments_for(cond.body, [0])
    while not (more := _arguments_for(body.body, needed)) <= needed:
        needed |= more
    if not needed or len(needed) == len(loop.inputs):
        return False
    kept = sorted(needed)
    inputs = [loop.input(index) for index in kept]
    _renumber_outputs(loop, kept)
    narrowed = {"cond": _narrowed(cond, kept, [0]), "body": _narrowed(body, kept, kept)}
    loop.unchecked.become(loop.op, inputs, **narrowed)
    declare_shapes(loop)
    return True


def _narrow_cond(cond: Node, functions: Sequence[Function], read: set[int]) -> bool:
    predicate, *arguments = cond.inputs
    otherwise, then = functions
    results = sorted(read)
    kept = sorted(_arguments_for(otherwise.body, results) | _arguments_for(then.body, results))
    if len(kept) == len(arguments) and len(results) == len(cond.outputs):
        return False
    dtypes = [cond.outputs[port].dtype for port in results]
    _renumber_outputs(cond, results)
    cond.unchecked.become(
        cond.op,
        [predicate, *(arguments[index] for index in kept)],
        else_branch=_narrowed(otherwise, kept, results),
        then_branch=_narrowed(then, kept, results),
        Tout=dtypes,
        output_shapes=[],
    )
    return True


def _nodes_for(body: Body, results: Collection[int]) -> dict[Node, None]:
    """Returns the operations that some results and the side effects of a function need."""
    ends = [node for index in results for node in body.results[index].producers]
    return region([*ends, *_effects_of(body)], set(body.arguments))


def _effects_of(body: Body) -> list[Node]:
    effects = body.analyses.effects
    return [node for node in body.operations() if effects.matters(node.header)]


def _arguments_for(body: Body, results: Collection[int]) -> set[int]:
    """Returns the indices of the arguments that some results and the side effects need."""
    readers = [*_nodes_for(body, results), *(body.results[index] for index in results)]
    sources = {tensor.node for node in readers for tensor in node.inputs}
    return {index for index, argument in enumerate(body.arguments) if argument in sources}


def _narrowed(function: Function, arguments: Sequence[int], results: Sequence[int]) -> FunctionName:
    body = function.body
    return outline(
        body,
        function.name.lstrip("_"),
        _nodes_for(body, results),
        [[body.arguments[index].output] for index in arguments],
        [body.results[index].input(0) for index in results],
        _effects_of(body),
    )


def _renumber_outputs(node: Node, kept: Sequence[int]) -> None:
    moves = {Tensor(node, old): Tensor(node, new) for new, old in enumerate(kept)}
    node.graph.unchecked.redirect(moves)
