"""Unrolls while loops, functional or of Switch and Merge, whose number of iterations is known."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import Frames, frames_of
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import Function
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import is_random
from protosurgeon.passes.control_flow.inline import copy_nodes, inline_body
from protosurgeon.passes.fold import fold_shapes
from protosurgeon.rewrite.pipeline import graph_pass

MAX_ITERATIONS = 2000
MAX_NODES = 500_000


class _Variable(NamedTuple):
    """One of a loop's variables."""

    initial: Tensor
    seen_as: tuple[Node, ...]
    """The nodes that give its value to the condition and to the body."""
    next: Tensor


class _Loop(NamedTuple):
    """A loop of either kind."""

    name: str
    variables: Sequence[_Variable]
    condition: Tensor
    size: int
    """The number of nodes in one iteration."""
    unroll: Callable[[int], None]


@graph_pass(kinds.WHILES)
def unroll_while(graph: Graph) -> int:
    """Unrolls each While whose number of iterations is known."""
    return _unroll_all(graph, _functional_loops)


@graph_pass(kinds.ENTERS)
def unroll_frames(graph: Graph) -> int:
    """Unrolls each outermost TensorFlow 1 loop whose number of iterations is known."""
    return _unroll_all(graph, _frame_loops)


def _unroll_all(graph: Graph, find_loops: Callable[[Graph], Iterable[_Loop]]) -> int:
    """Unrolls level by level. It counts before it copies, so that too much is refused at once."""
    room = MAX_NODES
    unrolled = 0
    while True:
        counted = []
        for loop in find_loops(graph):
            iterations = _count_iterations(loop, min(MAX_ITERATIONS, room // max(loop.size, 1)))
            if iterations is not None:
                counted.append((loop, iterations))
                room -= iterations * loop.size
        if not counted:
            return unrolled
        for loop, iterations in counted:
            loop.unroll(iterations)
        unrolled += len(counted)


def _count_iterations(loop: _Loop, most: int) -> int | None:
    """Runs the constant part of a loop. Returns None where the condition needs more than that."""
    values = {variable: evaluate(variable.initial) for variable in loop.variables}
    for iteration in range(most + 1):
        known = {variable: value for variable, value in values.items() if value is not None}
        given = {node: value for variable, value in known.items() for node in variable.seen_as}
        goes_on = evaluate(loop.condition, given)
        if goes_on is None or goes_on.size != 1:
            return None
        if not goes_on.item():
            return iteration
        values = {variable: evaluate(variable.next, given) for variable in known}
    raise SurgeryError(
        f"The loop '{loop.name}' is too long to unroll: the limits are {MAX_ITERATIONS:,} "
        f"iterations, and {MAX_NODES:,} nodes for all loops. "
        "Export a shorter sequence with --input-shape."
    )


def _reseed(copies: Iterable[Node], iteration: int) -> None:
    """Gives each iteration's random ops seeds of their own, since they share no generator now."""
    for node in copies:
        if is_random(node.op) and (node.attrs["seed"] or node.attrs["seed2"]):
            seed = zlib.crc32(f"{node.attrs['seed2']} {iteration}".encode())
            with node.unchecked.editing() as proto:
                proto.attr["seed2"].i = seed


# Functional loops


def _functional_loops(graph: Graph) -> Iterable[_Loop]:
    for node in graph.find(op=kinds.WHILES):
        functions = [callee.function for callee in calls.callees(node)]
        if any(one.is_template or not one.body.has_known_ports() for one in functions):
            continue
        cond_function, body_function = functions
        if graph.library.is_recursive(body_function):
            continue  # each iteration would bring another loop
        condition = _with_shapes_folded(cond_function, node)
        body = body_function.body
        variables = []
        for index, initial in enumerate(node.inputs):
            seen_as = (condition.arguments[index], body.arguments[index])
            variables.append(_Variable(initial, seen_as, body.results[index].input(0)))
        predicate = condition.results[0].input(0)
        yield _Loop(node.name, variables, predicate, len(body), partial(_unroll_while, node, body))


def _with_shapes_folded(function: Function, loop: Node) -> Body:
    """Returns a copy of a loop's condition that knows the shapes of the invariant arguments."""
    copy = Body(function.proto, loop.graph.library)
    recorded_shapes.forget(copy)
    for index, (argument, tensor) in enumerate(zip(copy.arguments, loop.inputs, strict=True)):
        if calls.is_invariant(loop, index):
            argument.attrs[recorded_shapes.ATTR] = [tensor.shape]
    fold_shapes(copy, trust_recorded=True)
    return copy


def _unroll_while(loop: Node, body: Body, iterations: int) -> None:
    graph = loop.graph
    state = loop.inputs
    controls = loop.controls
    for iteration in range(iterations):
        call = graph.add_under(loop, "IdentityN", *state, name=f"iteration_{iteration}")
        call.controls = controls
        _reseed(inline_body(call, body, state), iteration)
        state = call.inputs  # the results, which follow the control inputs
        controls = ()
    graph.unchecked.redirect(dict(zip(loop.outputs, state, strict=True)))
    loop.unchecked.reset().become("IdentityN", state)
    loop.controls = controls


# TensorFlow 1 loops


class _Frame(NamedTuple):
    """The nodes of a TensorFlow 1 loop."""

    enters: Sequence[Node]
    variables: dict[Node, _Variable]
    """The variable of each Merge."""
    switches: Sequence[Node]
    exits: Sequence[Node]
    body: Sequence[Node]


def _frame_loops(graph: Graph) -> Iterable[_Loop]:
    enters: dict[Frames, list[Node]] = {}
    for node in graph.find(op=kinds.ENTERS):
        enters.setdefault(frames_of(node), []).append(node)
    for loop_cond in graph.find(op="LoopCond"):
        frames = frames_of(loop_cond)
        if len(frames) != 1:
            continue
        if frame := _read_frame(loop_cond, enters[frames]):
            variables = list(frame.variables.values())
            unroll = partial(_unroll_frame, frame)
            yield _Loop(frames[0].name, variables, loop_cond.input(0), len(frame.body), unroll)


def _read_frame(loop_cond: Node, enters: Sequence[Node]) -> _Frame | None:
    """Returns the parts of a loop, or None where it is not built as tf.while_loop builds one."""
    switches = [node for node in loop_cond.consumers if node.op == "Switch"]
    exits = [node for switch in switches for node in switch.consumers if node.op == "Exit"]
    changing = [enter for enter in enters if not enter.attrs["is_constant"]]
    merges = [node for enter in changing for node in enter.consumers]
    if not exits or any(merge.op != "Merge" or len(merge.inputs) != 2 for merge in merges):
        return None
    variables = {}
    for merge in merges:
        first, second = (tensor.node for tensor in merge.inputs)
        enter, back_edge = (first, second) if first.op == "Enter" else (second, first)
        variables[merge] = _Variable(enter.input(0), (merge,), back_edge.input(0))
    if any(switch.input(0).node not in variables for switch in switches):
        return None

    header = {*enters, *merges, *switches}

    def in_body(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node not in header]

    last_nodes = in_body(variable.next.node for variable in variables.values())
    body = walks.reach(last_nodes, lambda node: in_body(node.producers))
    return _Frame(enters, variables, switches, exits, list(body))


def _unroll_frame(frame: _Frame, iterations: int) -> None:
    graph = frame.exits[0].graph
    state = {merge: variable.initial for merge, variable in frame.variables.items()}
    for iteration in range(iterations):
        stand_ins = {enter: enter.input(0) for enter in frame.enters} | state
        stand_ins |= {switch: state[switch.input(0).node] for switch in frame.switches}
        new_names = {node: f"{node.name}/iteration_{iteration}" for node in frame.body}
        copies = copy_nodes(graph, new_names, stand_ins)
        _reseed(copies.values(), iteration)
        for merge, variable in frame.variables.items():
            source, port = variable.next
            state[merge] = Tensor(copies[source], port) if source in copies else stand_ins[source]
    for result in frame.exits:
        switch = result.input(0).node
        merge = switch.input(0).node
        result.unchecked.reset().become("Identity", [state[merge]])
