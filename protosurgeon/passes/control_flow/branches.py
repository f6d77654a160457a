"""Removes the branches that a constant predicate never takes."""

from __future__ import annotations

from collections.abc import Iterator

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.edit.branches import constant_anchors
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.inline import inline_body

BRANCHING = kinds.IFS | kinds.CASES


def remove_dead_switches(graph: Graph) -> int:
    """Turns each Switch on a constant into its live side, and each Merge that is left with one input into that."""
    decided = {}
    for switch in graph.find(op=kinds.SWITCHES):
        if (predicate := constants.known(switch.inputs[1])) and predicate.value.size == 1:
            decided[switch] = predicate
    dead_ports = set()
    for switch, predicate in decided.items():
        ports = switch.outputs
        dead_ports |= set(ports) - {ports[_taken(int(predicate.value.item()), len(ports))]}
    dead = _dead_nodes(dead_ports)
    if any(node.is_exposed for node in (*dead, *decided)) or any(
        node.op == "_Retval" for node in dead
    ):
        return 0  # an output that is never computed stays an error

    survivors = dict.fromkeys(
        reader for node in (*dead, *decided) for reader in node.consumers if reader not in dead
    )
    for node in survivors:
        node.controls = [control for control in node.controls if control not in dead]
    for merge in [node for node in survivors if node.op in kinds.MERGES]:
        _narrow(
            merge,
            [
                index
                for index, t in enumerate(merge.inputs)
                if t.node not in dead and t not in dead_ports
            ],
        )
    graph.unchecked.keep(node for node in graph if node not in dead)
    for switch, predicate in decided.items():
        if switch in graph:
            switch.controls = [
                *switch.controls,
                *(a for a in constant_anchors(predicate) if a is not switch),
            ]
    for switch in filter(graph.__contains__, decided):
        graph.unchecked.redirect(dict.fromkeys(switch.outputs[1:], switch.output))
        switch.unchecked.become(
            "RefIdentity" if switch.op == "RefSwitch" else "Identity", switch.inputs[:1]
        )
    return len(decided)


def _taken(index: int, branches: int) -> int:
    """The last branch is also the default."""
    return index if 0 <= index < branches else branches - 1


def _dead_nodes(dead_ports: set[Tensor]) -> dict[Node, None]:
    """Deadness spreads along every edge, except that a Merge needs only one live input."""
    dead: dict[Node, None] = {}
    pending = [reader for tensor in dead_ports for reader in tensor.consumers]
    for node in pending:
        if node.op in kinds.MERGES:
            forward = (
                tensor for tensor in node.inputs if tensor.node.op not in kinds.NEXT_ITERATIONS
            )
            if not all(tensor.node in dead or tensor in dead_ports for tensor in forward):
                continue
        if node not in dead and node.op != "ControlTrigger":
            dead[node] = None
            pending += node.consumers
    return dead


def _narrow(merge: Node, live: list[int]) -> None:
    graph, inputs = merge.graph, merge.inputs
    if len(live) == len(inputs):
        return
    if readers := Tensor(merge, 1).consumers:  # which input was taken
        positions = graph.constant(live, name=graph.unique_name(f"{merge.name}/positions"))
        positions.controls = [merge]
        index = graph.add_under(
            merge, "GatherV2", positions, Tensor(merge, 1) if live[1:] else 0, 0, name="index"
        )
        graph.unchecked.redirect(
            {Tensor(merge, 1): index.output}, spare=set(merge.consumers) - set(readers)
        )
    outlives_a_control = any(
        graph.analyses.places[control].gates for control in merge.controls
    )  # which an Identity would not
    stays = (
        len(live) > 1
        or outlives_a_control
        or (f"{merge.name}:1" in graph.boundary.outputs_at(merge.name))
    )
    merge.unchecked.become(
        merge.op if stays else merge.op.replace("Merge", "Identity"),
        [inputs[index] for index in live],
    )


def remove_dead_branches(graph: Graph) -> int:
    """Replaces each If and Case on a constant by the body of the branch that it takes."""
    effects, removed = graph.analyses.effects, 0
    for node in graph.find(op=BRANCHING):
        source, branches = constants.known(node.inputs[0]), calls.callees(node)
        if source is None or (choice := source.value).ndim or choice.dtype == object:
            continue
        function = branches[
            bool(choice) if node.op in kinds.IFS else _taken(int(choice), len(branches))
        ].function
        if (
            not (function.is_template or graph.library.is_recursive(function))
            and function.body.has_known_ports()
        ):
            node.controls = [*node.controls, *constant_anchors(source)]
            inline_body(
                node,
                function.body,
                node.inputs[1:],
                effects,
                graph.analyses.places.has_control_flow,
            )
            removed += 1
    return removed


def pass_constants_down(graph: Graph) -> int:
    """Copies small constants into the bodies of If, Case and While, where they can be folded."""
    library, copied = graph.library, 0
    sites = [
        (node, list(_constant_arguments(node))) for node in graph.find(op=BRANCHING | kinds.WHILES)
    ]
    if not any(found for _, found in sites):
        return 0
    mentions = library.call_counts()
    for _, found in sites:
        for callee, argument, constant in found:
            if mentions[callee.function.name] == 1:
                body = callee.function.body
                copy = body.constant(
                    constant.value,
                    constant.output.dtype,
                    body.unique_name(f"{argument.name}/value"),
                )
                body.unchecked.redirect(
                    {argument.output: copy.output}, spare=_passing_back(argument)
                )
                copied += 1
    return copied


def _passing_back(argument: Node) -> list[Node]:
    return [reader for reader in argument.consumers if reader.op == "_Retval"]


def _constant_arguments(call: Node) -> Iterator[tuple[calls.Callee, Node, Node]]:
    callees = [callee for callee in calls.callees(call) if not callee.function.is_template]
    for callee in callees:
        for index, tensor in enumerate(call.inputs[callee.first_input :]):
            source, argument = constants.known(tensor), callee.function.body.arguments[index]
            is_small = source is not None and constants.measure(source.constant.proto)[1] <= 64
            is_read = set(argument.output.consumers) - set(_passing_back(argument))
            if (
                source
                and is_small
                and is_read
                and (call.op not in kinds.WHILES or calls.is_invariant(call, index))
            ):
                yield callee, argument, source.constant
