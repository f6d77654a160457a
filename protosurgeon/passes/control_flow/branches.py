"""Removes the branches that a constant predicate never takes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import place_of
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.functions import calls
from protosurgeon.graph.functions.function import Function
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.inline import inline_body
from protosurgeon.rewrite import gradients
from protosurgeon.rewrite.pipeline import graph_pass

_MAX_BYTES_TO_PASS_DOWN = 64


class _Dead(NamedTuple):
    """The outputs that Switch nodes never take, and the nodes that therefore never run."""

    ports: set[Tensor]
    nodes: dict[Node, None]

    def includes(self, tensor: Tensor) -> bool:
        return tensor in self.ports or tensor.node in self.nodes


@graph_pass(kinds.SWITCHES)
def remove_dead_switches(graph: Graph) -> int:
    """Reduces each TensorFlow 1 cond on a constant to the branch that it takes."""
    taken = _taken_ports(graph)
    if not taken:
        return 0
    dead = _find_dead(taken)
    exposed = any(node.is_exposed for node in (*dead.nodes, *taken))
    if exposed or any(node.op == "_Retval" for node in dead.nodes):
        return 0  # an output that is never computed stays an error

    gradients.forget_conds(graph, taken)
    consumers = (consumer for node in (*dead.nodes, *taken) for consumer in node.consumers)
    survivors = dict.fromkeys(node for node in consumers if node not in dead.nodes)
    for node in survivors:
        node.controls = [control for control in node.controls if control not in dead.nodes]
    for node in survivors:
        if node.op in kinds.MERGES:
            _drop_dead_inputs(node, dead)
    graph.unchecked.keep(node for node in graph if node not in dead.nodes)
    for switch in taken:
        if switch in graph:
            _bypass_switch(switch)
    return len(taken)


def _taken_ports(graph: Graph) -> dict[Node, int]:
    """Maps each Switch on a constant to the port that it takes."""
    taken = {}
    for switch in graph.find(op=kinds.SWITCHES):
        predicate = constants.value_of(switch.input(1))
        if predicate is not None and predicate.size == 1:
            taken[switch] = _branch_for(int(predicate.item()), len(switch.outputs))
    return taken


def _branch_for(index: int, branch_count: int) -> int:
    """Returns the branch that an index picks. The last branch is also the default."""
    return index if 0 <= index < branch_count else branch_count - 1


def _find_dead(taken: Mapping[Node, int]) -> _Dead:
    """Spreads deadness along every edge, except that a Merge needs only one live input."""
    ports = [one for switch, port in taken.items() for one in switch.outputs if one.port != port]
    dead = _Dead(set(ports), {})
    pending = [consumer for tensor in ports for consumer in tensor.consumers]
    for node in pending:
        if node in dead.nodes or node.op == "ControlTrigger":
            continue
        if node.op in kinds.MERGES:
            forward = [one for one in node.inputs if one.node.op not in kinds.NEXT_ITERATIONS]
            if not all(dead.includes(tensor) for tensor in forward):
                continue
        dead.nodes[node] = None
        pending += node.consumers
    return dead


def _drop_dead_inputs(merge: Node, dead: _Dead) -> None:
    """Leaves a Merge its live inputs, and makes it an Identity where that is all that it is."""
    inputs = merge.inputs
    live = [index for index, tensor in enumerate(inputs) if not dead.includes(tensor)]
    if len(live) == len(inputs):
        return
    _keep_value_index(merge, live)
    # Unlike an Identity, a Merge runs even where a control input is dead.
    outlives_a_control = any(place_of(control).gates for control in merge.controls)
    index_is_fetched = f"{merge.name}:1" in merge.graph.boundary.outputs_at(merge.name)
    stays = len(live) > 1 or outlives_a_control or index_is_fetched
    op = merge.op if stays else merge.op.replace("Merge", "Identity")
    merge.unchecked.become(op, [inputs[index] for index in live])


def _keep_value_index(merge: Node, live: list[int]) -> None:
    """Gives those who ask which input a Merge took the positions that the live ones had."""
    graph = merge.graph
    value_index = Tensor(merge, 1)
    if not value_index.consumers:
        return
    positions = graph.constant(live, name=graph.unique_name(f"{merge.name}/positions"))
    positions.controls = [merge]
    taken = value_index if len(live) > 1 else 0
    former_index = graph.add_under(merge, "GatherV2", positions, taken, 0, name="index")
    graph.unchecked.redirect({value_index: former_index.output}, spare=[former_index])


def _bypass_switch(switch: Node) -> None:
    """Makes a Switch an Identity, which still waits for all that its predicate waited for."""
    graph = switch.graph
    data = switch.input(0)
    graph.unchecked.redirect(dict.fromkeys(switch.outputs[1:], switch.output))
    op = "RefIdentity" if switch.op == "RefSwitch" else "Identity"
    with replacing(switch):
        switch.unchecked.become(op, [data])


@graph_pass(calls.BRANCHING)
def remove_dead_branches(graph: Graph) -> int:
    """Replaces each If and Case on a constant by the body of the branch that it takes."""
    nodes = graph.find(op=calls.BRANCHING)
    protected = gradients.with_own_gradient(nodes)
    removed = 0
    for node in nodes:
        function = None if node in protected else _taken_function(node)
        if function is not None:
            with replacing(node), node.unchecked.editing() as proto:
                del proto.input[0]  # the predicate
            inline_body(node, function.body, node.inputs)
            removed += 1
    return removed


def _taken_function(node: Node) -> Function | None:
    """Returns the branch that an If or a Case is sure to take, where that can be inlined."""
    choice = constants.value_of(node.input(0))
    if choice is None or choice.ndim or choice.dtype == object:
        return None
    branches = calls.callees(node)
    if node.op in kinds.IFS:
        index = 1 if choice else 0
    else:
        index = _branch_for(int(choice), len(branches))
    function = branches[index].function
    if function.is_template or node.graph.library.is_recursive(function):
        return None
    return function if function.body.has_known_ports() else None


class _ConstantArgument(NamedTuple):
    function: Function
    argument: Node
    constant: Node


@graph_pass(calls.BRANCHING | kinds.WHILES)
def pass_constants_down(graph: Graph, max_bytes: int = _MAX_BYTES_TO_PASS_DOWN) -> int:
    """Copies small constants into the bodies of If, Case and While, where they can be folded."""
    callers = graph.find(op=calls.BRANCHING | kinds.WHILES)
    found = [argument for call in callers for argument in _constant_arguments(call, max_bytes)]
    if not found:
        return 0
    call_counts = graph.library.call_counts()
    unshared = [one for one in found if call_counts[one.function.name] == 1]
    for function, argument, constant in unshared:
        body = function.body
        name = body.unique_name(f"{argument.name}/value")
        copy = body.constant(constant.value, constant.output.dtype, name)
        body.unchecked.redirect({argument.output: copy.output}, spare=_results_of(argument))
    return len(unshared)


def _results_of(argument: Node) -> Collection[Node]:
    """Returns the results of a function that pass an argument straight back."""
    return [consumer for consumer in argument.consumers if consumer.op == "_Retval"]


def _constant_arguments(call: Node, max_bytes: int) -> Iterator[_ConstantArgument]:
    """Yields the arguments that a call's functions compute with, and that are small constants."""
    for function, first_input, _, _ in calls.callees(call):
        if function.is_template:
            continue
        for index, tensor in enumerate(call.inputs[first_input:]):
            source = constants.known(tensor)
            if not source or constants.measure(source.constant.header).bytes > max_bytes:
                continue
            argument = function.body.arguments[index]
            is_read = any(consumer.op != "_Retval" for consumer in argument.output.consumers)
            if is_read and (call.op not in kinds.WHILES or calls.is_invariant(call, index)):
                yield _ConstantArgument(function, argument, source.constant)
