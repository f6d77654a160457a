"""Raises the conds of TensorFlow 1, which are made of Switch and Merge, to If and Case."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import place_of
from protosurgeon.graph.attrs import FunctionName
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.outline import outline
from protosurgeon.rewrite.pipeline import graph_pass


class _Join(NamedTuple):
    """A Merge that ends an outermost cond, with what it takes from each branch."""

    merge: Node
    positions: list[int]
    """For each branch, the index of the Merge's input that comes from it."""
    effects: list[list[Node]]
    """For each branch, its nodes among the Merge's control inputs."""

    def result(self, branch: int) -> Tensor:
        return self.merge.input(self.positions[branch])


@graph_pass(["Merge"])
def raise_conds(graph: Graph) -> int:
    """Turns each outermost TensorFlow 1 cond into an If. Inner conds move into its branches."""
    if graph.find(op=kinds.ENTERS):
        return 0  # loops are raised first
    gated = {node for node in graph if place_of(node).gates}
    joins: dict[Tensor, list[_Join]] = {}
    switches: dict[Tensor, set[Node]] = {}
    for node in graph.topological():
        if node in gated:
            continue
        if node.op in kinds.SWITCHES:
            switches.setdefault(walks.origin(node.input(1)), set()).add(node)
        elif node.op == "Merge" and (found := _read_join(node)):
            predicate, join = found
            joins.setdefault(predicate, []).append(join)

    raised = 0
    for predicate, pending in joins.items():
        while pending:
            first, pending = _split_off_first(pending)
            cond = _Cond(first, switches[predicate], gated)
            if cond.may_be_raised():
                cond.replace()
                raised += 1
    return raised


def _read_join(merge: Node) -> tuple[Tensor, _Join] | None:
    """Returns a Merge's predicate and parts, where it takes one input from each branch."""
    gates = [place_of(tensor).gates for tensor in merge.inputs]
    if any(len(own) != 1 for own in gates):
        return None
    predicate, _, branch_count = gates[0][0]
    ports = [gate.port for (gate,) in gates if gate.predicate == predicate]
    if len(gates) != branch_count or sorted(ports) != list(range(branch_count)):
        return None
    if f"{merge.name}:1" in merge.graph.boundary.outputs_at(merge.name):
        return None
    if Tensor(merge, 1).consumers and predicate.dtype != "bool":
        return None
    positions = [ports.index(branch) for branch in range(branch_count)]
    effects = [
        [control for control in merge.controls if gates[position][0] in place_of(control).gates]
        for position in positions
    ]
    return predicate, _Join(merge, positions, effects)


def _split_off_first(joins: list[_Join]) -> tuple[list[_Join], list[_Join]]:
    """Splits the joins on one predicate into those that wait for no other, and the rest."""
    if len(joins) == 1:
        return joins, []
    later = walks.downstream(consumer for join in joins for consumer in join.merge.consumers)
    first = [join for join in joins if join.merge not in later]
    return first, [join for join in joins if join.merge in later]


class _Cond:
    """The branches that lead to some joins on one predicate."""

    def __init__(
        self, joins: Sequence[_Join], switches: Collection[Node], gated: Collection[Node]
    ) -> None:
        self._joins = joins
        self._graph = joins[0].merge.graph
        self._gated = gated
        self._on_predicate = switches
        self._branches = [self._nodes_of(branch) for branch in range(len(joins[0].positions))]
        self._nodes = {node: None for nodes in self._branches for node in nodes}
        self._merges = [join.merge for join in joins]
        producers = (one for node in (*self._nodes, *self._merges) for one in node.producers)
        self._switches = list(dict.fromkeys(node for node in producers if node in switches))

    def _nodes_of(self, branch: int) -> dict[Node, None]:
        def inside(nodes: Sequence[Node]) -> list[Node]:
            return [node for node in nodes if self._is_inside(node)]

        ends = [join.result(branch).node for join in self._joins] + self._effects_of(branch)
        return walks.reach(inside(ends), lambda node: inside(node.producers))

    def _is_inside(self, node: Node) -> bool:
        is_other_switch = node.op in kinds.SWITCHES and node not in self._on_predicate
        return is_other_switch or node in self._gated

    def _effects_of(self, branch: int) -> list[Node]:
        return [node for join in self._joins for node in join.effects[branch]]

    def may_be_raised(self) -> bool:
        """Tells whether no node is fed, and none with a state would run both inside and outside."""
        if any(node.is_fed for node in self._nodes):
            return False
        if any(switch.op == "RefSwitch" for switch in self._switches):
            return False
        effects = self._graph.analyses.effects
        stateful = [node for node in self._nodes if not effects.is_pure(node.header)]
        after = walks.reach(stateful, lambda node: node.consumers if node in self._nodes else ())
        return all(node in self._nodes or node in self._merges for node in after)

    def replace(self) -> None:
        """Adds the If or Case, and makes each Merge pass on one of its outputs."""
        scope = self._merges[0].name.rpartition("/")[0] or "cond"
        arguments = self._arguments()
        functions = [
            self._outline(scope, branch, list(arguments.values()))
            for branch in range(len(self._branches))
        ]
        predicate = self._switches[0].input(1)
        name = self._graph.unique_name(scope)
        dtypes = [merge.attrs["T"] for merge in self._merges]
        if predicate.dtype == "bool":
            attrs = {"else_branch": functions[0], "then_branch": functions[1]}
            call = self._graph.add("If", predicate, *arguments, name=name, Tout=dtypes, **attrs)
        else:
            inputs = (predicate, *arguments)
            call = self._graph.add("Case", *inputs, name=name, Tout=dtypes, branches=functions)
        waiting = (*self._switches, *self._nodes, *self._merges)
        awaited = (control for node in waiting for control in node.controls)
        call.controls = [node for node in awaited if not self._is_inside(node)]

        former = [node for merge in self._merges for node in merge.producers]
        for port, join in enumerate(self._joins):
            _replace_value_index(join, predicate)
            join.merge.unchecked.reset().become("Identity", [Tensor(call, port)])
        sweep(former)

    def _arguments(self) -> dict[Tensor, list[Tensor]]:
        """Maps each tensor that the branches get to the tensors by which they know it."""
        arguments: dict[Tensor, list[Tensor]] = {}
        for switch in self._switches:
            arguments.setdefault(switch.input(0), []).extend(switch.outputs)
        for node in self._nodes:
            for tensor in node.inputs:
                if tensor.node not in self._nodes and tensor.node not in self._on_predicate:
                    arguments.setdefault(tensor, []).append(tensor)
        return arguments

    def _outline(
        self, scope: str, branch: int, arguments: Sequence[Sequence[Tensor]]
    ) -> FunctionName:
        results = [join.result(branch) for join in self._joins]
        nodes = self._branches[branch]
        name = f"{scope}_branch{branch}"
        return outline(self._graph, name, nodes, arguments, results, self._effects_of(branch))


def _replace_value_index(join: _Join, predicate: Tensor) -> None:
    """Tells those who ask which input a Merge took by looking it up with the predicate."""
    merge = join.merge
    graph = merge.graph
    value_index = Tensor(merge, 1)
    if value_index.consumers:
        branch = graph.add_under(merge, "Cast", predicate, DstT="int32")
        position = graph.add_under(merge, "GatherV2", join.positions, branch, 0, name="index")
        graph.unchecked.redirect({value_index: position.output})
