"""Unrolls each While whose number of iterations is known."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import Function
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.limits import MAX_ADDED_NODES
from protosurgeon.graph.node import Node
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import is_random
from protosurgeon.passes.control_flow.inline import inline_body
from protosurgeon.passes.fold import fold_shapes
from protosurgeon.rewrite.pipeline import graph_pass

MAX_ITERATIONS = 2000


@graph_pass(kinds.WHILES)
def unroll_loops(graph: Graph) -> int:
    """Unrolls each While whose number of iterations is known, and refuses one that is too long."""
    return _unroll_all(graph, MAX_ITERATIONS, may_stay=False)


@graph_pass(kinds.WHILES)
def unroll_short_loops(graph: Graph, most: int = MAX_ITERATIONS) -> int:
    """Unrolls each While that is known to be short enough."""
    return _unroll_all(graph, most, may_stay=True)


def _unroll_all(graph: Graph, most: int, may_stay: bool) -> int:
    """Unrolls level by level. It counts before it copies, so that too much is refused at once."""
    room = max(MAX_ADDED_NODES - len(graph), 0)  # What earlier calls have unrolled counts too.
    unrolled = 0
    while True:
        counted = []
        for loop in graph.find(op=kinds.WHILES, where=_can_be_copied):
            size = len(_body_of(loop))
            limit = min(most, room // size)
            iterations = _count_iterations(loop, limit)
            if iterations is None:
                continue
            if iterations <= limit:
                counted.append((loop, iterations))
                room -= iterations * size
            elif not may_stay:
                raise SurgeryError(
                    f"The loop '{loop.name}' is too long to unroll: the limits are "
                    f"{MAX_ITERATIONS:,} iterations, and {MAX_ADDED_NODES:,} nodes in all. "
                    "Export a shorter sequence with --input-shape."
                )
        if not counted:
            return unrolled
        for loop, iterations in counted:
            _unroll(loop, iterations)
        unrolled += len(counted)


def _body_of(loop: Node) -> Body:
    return calls.callees(loop)[-1].function.body


def _can_be_copied(loop: Node) -> bool:
    functions = [callee.function for callee in calls.callees(loop)]
    if any(one.is_template or not one.body.has_known_ports() for one in functions):
        return False
    return not loop.graph.library.is_recursive(functions[-1])  # or each copy would bring a loop


def _count_iterations(loop: Node, most: int) -> int | None:
    """Runs the constant part of a loop, for one iteration more than `most` at the longest.

    Returns None where the condition needs more than that part.
    """
    condition = _with_shapes_folded(calls.callees(loop)[0].function, loop)
    body = _body_of(loop)
    values = {index: evaluate(tensor) for index, tensor in enumerate(loop.inputs)}
    for iteration in range(most + 1):
        known = {index: value for index, value in values.items() if value is not None}
        given = {
            function.arguments[index]: value
            for function in (condition, body)
            for index, value in known.items()
        }
        goes_on = evaluate(condition.results[0].input(0), given)
        if goes_on is None or goes_on.size != 1:
            return None
        if not goes_on.item():
            return iteration
        values = {index: evaluate(body.results[index].input(0), given) for index in known}
    return most + 1


def _reseed(copies: Iterable[Node]) -> None:
    """Gives each copy of a random op a seed of its own, since they share no generator now."""
    for node in copies:
        if is_random(node.op) and (node.attrs["seed"] or node.attrs["seed2"]):
            seed = zlib.crc32(f"{node.attrs['seed2']} {node.name}".encode())
            with node.unchecked.editing() as proto:
                proto.attr["seed2"].i = seed


def _with_shapes_folded(function: Function, loop: Node) -> Body:
    """Returns a copy of a loop's condition that knows the shapes of the invariant arguments."""
    copy = Body(function.proto, loop.graph.library)
    recorded_shapes.forget(copy)
    for index, (argument, tensor) in enumerate(zip(copy.arguments, loop.inputs, strict=True)):
        if calls.is_invariant(loop, index):
            argument.attrs[recorded_shapes.ATTR] = [tensor.shape]
    fold_shapes(copy, trust_recorded=True)
    return copy


def _unroll(loop: Node, iterations: int) -> None:
    graph = loop.graph
    body = _body_of(loop)
    state = loop.inputs
    controls = loop.controls
    for iteration in range(iterations):
        call = graph.add_under(loop, "IdentityN", *state, name=f"iteration_{iteration}")
        call.controls = controls
        _reseed(inline_body(call, body, state))
        state = call.inputs  # the results, which follow the control inputs
        controls = ()
    graph.unchecked.redirect(dict(zip(loop.outputs, state, strict=True)))
    loop.unchecked.reset().become("IdentityN", state)
    loop.controls = controls
