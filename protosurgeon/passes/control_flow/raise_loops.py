"""Raises the loops of TensorFlow 1, which are made of Switch and Merge, to While."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.outline import declare_shapes, outline, region
from protosurgeon.rewrite.pipeline import graph_pass


class _Variable(NamedTuple):
    """The nodes that carry one value from each iteration to the next."""

    enter: Node
    merge: Node
    switches: list[Node]
    back_edge: Node

    @property
    def exits(self) -> list[Node]:
        return [node for switch in self.switches for node in switch.output.consumers]

    @property
    def in_body(self) -> list[Tensor]:
        return [self.merge.output, *(Tensor(switch, 1) for switch in self.switches)]


class _Loop(NamedTuple):
    """An outermost loop, with all that is nested in it."""

    nodes: Sequence[Node]
    variables: list[_Variable]
    invariants: list[Node]
    predicate: Tensor
    condition: dict[Node, None]
    body: dict[Node, None]


@graph_pass(["LoopCond"])
def raise_loops(graph: Graph) -> int:
    """Turns each outermost TensorFlow 1 loop into a While. Inner loops move into its body."""
    members: dict[str, list[Node]] = {}
    for node in graph:
        if frames := frames_of(node):
            members.setdefault(frames[0].name, []).append(node)
    loops = [loop for nodes in members.values() if (loop := _read_loop(nodes))]
    raised = [_add_while(graph, loop) for loop in loops]
    for loop, node in zip(loops, raised, strict=True):
        _replace_exits(loop, node)
    graph.unchecked.discard([node for loop in loops for node in loop.nodes])
    graph.analyses.clear()  # or the places would still reckon with loops
    for node in raised:
        declare_shapes(node)
    return len(raised)


def _read_loop(nodes: Sequence[Node]) -> _Loop | None:
    """Returns the parts of a loop, or None where it is not built as tf.while_loop builds one."""
    own = [node for node in nodes if len(frames_of(node)) == 1]
    loop_conds = [node for node in own if node.op == "LoopCond"]
    enters = [node for node in own if node.op in kinds.ENTERS]
    if len(loop_conds) != 1 or any(enter.op != "Enter" for enter in enters):
        return None
    (loop_cond,) = loop_conds
    invariants = [enter for enter in enters if enter.attrs["is_constant"]]
    variables = []
    for enter in enters:
        if not enter.attrs["is_constant"]:
            variable = _read_variable(enter, loop_cond)
            if variable is None:
                return None
            variables.append(variable)
    if not variables:
        return None

    switches = [switch for variable in variables for switch in variable.switches]
    header = {*enters, *switches, *(variable.merge for variable in variables)}
    condition = region(loop_cond.producers, header)
    body = region((node for one in variables for node in one.back_edge.producers), header)
    loop = _Loop(nodes, variables, invariants, loop_cond.input(0), condition, body)
    is_whole = set(loop_cond.consumers) == set(switches) and _is_closed(loop)
    return loop if is_whole and _may_split(loop) else None


def _read_variable(enter: Node, loop_cond: Node) -> _Variable | None:
    merges = enter.output.consumers
    if len(merges) != 1 or merges[0].op != "Merge":
        return None
    (merge,) = merges
    others = [tensor.node for tensor in merge.inputs if tensor.node is not enter]
    if [node.op for node in others] != ["NextIteration"] or Tensor(merge, 1).consumers:
        return None
    readers = merge.output.consumers
    switches = [node for node in readers if node.op == "Switch" and node.input(1).node is loop_cond]
    variable = _Variable(enter, merge, switches, others[0])
    return variable if all(node.op == "Exit" for node in variable.exits) else None


def _is_closed(loop: _Loop) -> bool:
    """Tells whether values enter the loop only by its Enter nodes, and leave by its Exit nodes."""
    inside = set(loop.nodes)
    exits = {node for variable in loop.variables for node in variable.exits}
    readers = {consumer for node in inside for consumer in node.consumers}
    if any(node.is_exposed for node in inside):
        return False
    return inside.issuperset([*loop.condition, *loop.body]) and readers - inside == exits


def _may_split(loop: _Loop) -> bool:
    """Tells whether the nodes that both the condition and the body need may run twice."""
    effects = loop.predicate.node.graph.analyses.effects
    return all(effects.is_pure(node.header) for node in loop.condition if node in loop.body)


def _add_while(graph: Graph, loop: _Loop) -> Node:
    variables = loop.variables
    enters = [variable.enter for variable in variables] + loop.invariants
    name = _scope_of(loop)
    arguments = [variable.in_body for variable in variables]
    arguments += [[enter.output] for enter in loop.invariants]
    results = [variable.back_edge.input(0) for variable in variables]
    results += [enter.output for enter in loop.invariants]
    effects = [control for variable in variables for control in variable.back_edge.controls]
    node = graph.add(
        "While",
        *(enter.input(0) for enter in enters),
        name=graph.unique_name(name),
        cond=outline(graph, f"{name}_cond", loop.condition, arguments, [loop.predicate]),
        body=outline(graph, f"{name}_body", loop.body, arguments, results, effects),
    )
    node.controls = [control for enter in enters for control in enter.controls]
    return node


def _scope_of(loop: _Loop) -> str:
    """Returns the name scope that a loop was built in."""
    return loop.variables[0].merge.name.rpartition("/")[0] or "while"


def _replace_exits(loop: _Loop, raised: Node) -> None:
    for port, variable in enumerate(loop.variables):
        for node in variable.exits:
            with node.unchecked.editing() as proto:
                proto.op = "Identity"
                proto.input[:] = [Tensor(raised, port).reference]
