"""Unrolls while loops, functional or of Switch and Merge, whose number of turns is known."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.analyses.control_flow import Frames, frames_of
from protosurgeon.graph.analyses.effects import Effects
from protosurgeon.graph.analyses.evaluation import evaluate
from protosurgeon.graph.analyses.shapes.analysis import Shapes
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
    name: str
    variables: Sequence[_Variable]
    condition: Tensor
    size: int
    unroll: Callable[[int], None]


def _unroll_all(find: Callable[[], Iterable[_Loop | None]]) -> int:
    """Counts the turns of all loops before it unrolls any, so that too many are refused at once."""
    room, unrolled = MAX_NODES, 0
    while True:
        counted = []
        for loop in filter(None, find()):
            if (turns := _turns(loop, min(MAX_ITERATIONS, room // max(loop.size, 1)))) is not None:
                counted.append((loop, turns))
                room -= turns * loop.size
        if not counted:
            return unrolled
        for loop, turns in counted:
            loop.unroll(turns)
        unrolled += len(counted)


def _turns(loop: _Loop, most: int) -> int | None:
    """Runs the part of the loop that is constant. None where the condition needs more than that."""
    name, variables, condition, _, _ = loop
    values = [evaluate(variable.initial) for variable in variables]
    for turn in range(most + 1):
        given = {
            node: value
            for variable, value in zip(variables, values, strict=True)
            if value is not None
            for node in variable.seen_as
        }
        goes_on = evaluate(condition, given)
        if goes_on is None or goes_on.size != 1:
            return None
        if not goes_on.item():
            return turn
        values = [
            evaluate(variable.next, given) if value is not None else None
            for variable, value in zip(variables, values, strict=True)
        ]
    raise SurgeryError(
        f"The loop '{name}' is too long to unroll: the limits are {MAX_ITERATIONS:,} turns and {MAX_NODES:,} nodes "
        "for all loops. Export a shorter sequence with --input-shape."
    )


def _reseed(copies: Iterable[Node], turn: int) -> None:
    """The turns of a loop draw on from one generator. Copies with one seed would all draw the same."""
    for node in copies:
        if is_random(node.op) and (node.attrs["seed"] or node.attrs["seed2"]):
            node.attrs["seed2"] = zlib.crc32(f"{node.attrs['seed2']} {turn}".encode())


@graph_pass(kinds.WHILES)
def unroll_while(graph: Graph) -> int:
    """Unrolls each While whose number of turns is known."""
    effects, known = graph.analyses.effects, graph.analyses.shapes
    return _unroll_all(
        lambda: (_functional_loop(node, effects, known) for node in graph.find(op=kinds.WHILES))
    )


def _functional_loop(node: Node, effects: Effects, known: Shapes) -> _Loop | None:
    graph, functions = node.graph, [callee.function for callee in calls.callees(node)]
    if any(function.is_template or not function.body.has_known_ports() for function in functions):
        return None
    if graph.library.is_recursive(functions[1]):
        return None  # each turn would bring another loop
    condition, body = _with_shapes_folded(functions[0], node, known), functions[1].body
    arguments = zip(condition.arguments, body.arguments, strict=True)
    variables = list(
        map(_Variable, node.inputs, arguments, (result.inputs[0] for result in body.results))
    )

    def unroll(turns: int) -> None:
        state, controls = node.inputs, node.controls
        for turn in range(turns):
            step = graph.add(
                "IdentityN", *state, name=graph.unique_name(f"{node.name}/turn_{turn}")
            )
            step.controls = controls
            _reseed(
                inline_body(step, body, state, effects, graph.analyses.places.has_control_flow),
                turn,
            )
            state, controls = step.inputs, ()
        graph.unchecked.redirect(dict(zip(node.outputs, state, strict=True)))
        node.unchecked.reset().become("IdentityN", state).controls = controls

    return _Loop(node.name, variables, condition.results[0].inputs[0], len(body), unroll)


def _with_shapes_folded(function: Function, loop: Node, known: Shapes) -> Body:
    """A copy of a loop's condition that knows the shapes of what does not change from turn to turn."""
    copy = Body(function.proto, loop.graph.library)
    recorded_shapes.forget(copy)
    for index, (argument, tensor) in enumerate(zip(copy.arguments, loop.inputs, strict=True)):
        if calls.is_invariant(loop, index):
            argument.attrs["_output_shapes"] = [known[tensor]]
    fold_shapes(copy, trust_recorded=True)
    return copy


@graph_pass(kinds.ENTERS)
def unroll_frames(graph: Graph) -> int:
    """Unrolls each outermost TensorFlow 1 loop whose number of turns is known."""

    def find() -> Iterable[_Loop | None]:
        enters: dict[Frames, list[Node]] = {}
        for node in graph.find(op=kinds.ENTERS):
            enters.setdefault(frames_of(node), []).append(node)
        conditions = graph.find(op="LoopCond", where=lambda node: len(frames_of(node)) == 1)
        return [_frame_loop(node, enters[frames_of(node)]) for node in conditions]

    return _unroll_all(find)


def _frame_loop(loop_condition: Node, enters: Sequence[Node]) -> _Loop | None:
    graph = loop_condition.graph
    switches = [node for node in loop_condition.consumers if node.op == "Switch"]
    merges = [
        reader for enter in enters if not enter.attrs["is_constant"] for reader in enter.consumers
    ]
    exits = [reader for switch in switches for reader in switch.consumers if reader.op == "Exit"]
    if not exits or any(merge.op != "Merge" or len(merge.inputs) != 2 for merge in merges):
        return None
    if not {switch.inputs[0].node for switch in switches} <= set(merges):
        return None
    variables = []
    for merge in merges:
        enter, back = sorted(
            (tensor.node for tensor in merge.inputs), key=lambda node: node.op != "Enter"
        )
        variables.append(_Variable(enter.inputs[0], (merge,), back.inputs[0]))
    frontier = {*switches, *merges, *enters}
    inside = walks.reach(
        (variable.next.node for variable in variables if variable.next.node not in frontier),
        lambda node: (source for source in node.producers if source not in frontier),
    )

    def unroll(turns: int) -> None:
        state = {merge: variable.initial for merge, variable in zip(merges, variables, strict=True)}
        for turn in range(turns):
            outside = {enter: enter.inputs[0] for enter in enters} | state
            outside |= {switch: state[switch.inputs[0].node] for switch in switches}
            new_names = {node: f"{node.name}/turn_{turn}" for node in inside}
            copies = copy_nodes(
                graph, new_names, {node.name: tensor for node, tensor in outside.items()}
            )
            _reseed(copies.values(), turn)
            for merge, variable in zip(merges, variables, strict=True):
                source, port = variable.next
                state[merge] = Tensor(copies[source], port) if source in copies else outside[source]
        for result in exits:
            last = state[result.inputs[0].node.inputs[0].node]
            result.unchecked.reset().become("Identity", [last])

    return _Loop(
        enters[0].attrs["frame_name"], variables, loop_condition.inputs[0], len(inside), unroll
    )
