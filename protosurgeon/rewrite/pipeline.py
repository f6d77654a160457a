"""Passes, and the manager that runs them and records what each did."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.model.report import Step
from protosurgeon.rewrite.patterns import Pattern
from protosurgeon.rewrite.rules import Rule, apply_together
from protosurgeon.support.wording import listing

_SPARE_ROUNDS = 50


@dataclass(frozen=True)
class Pass:
    """A named rewrite of one graph or function body. Calling it returns the number of changes."""

    name: str
    run: Callable[..., int]
    triggers: Collection[str] = ()
    """The ops without which the pass has nothing to do. Where there are none, it always runs."""
    leaves_dead_code: bool = True
    description: str = ""

    def __call__(self, graph: Graph, **options: Any) -> int:
        return self.run(graph, **options)

    def run_everywhere(self, graph: Graph, **options: Any) -> int:
        """Runs the pass over a graph and over the bodies of its functions."""
        return sum(self.run(one, **options) for one in graph.with_bodies())

    @classmethod
    def of_rules(cls, name: str, *rules: Rule, description: str = "") -> Pass:
        """Makes a pass of rules. Their docstrings describe it, unless a description is given."""
        triggers = {op for rule in rules for op in rule.ops}
        description = description or " ".join(inspect.getdoc(rule) or "" for rule in rules)
        return cls(name, partial(apply_together, rules), triggers, description=description)


def graph_pass(
    triggers: Collection[str] = (), leaves_dead_code: bool = True
) -> Callable[[Callable[..., int]], Pass]:
    """Makes a pass of a function, whose name and docstring it takes."""

    def decorate(run: Callable[..., int]) -> Pass:
        return Pass(run.__name__, run, triggers, leaves_dead_code, inspect.getdoc(run) or "")

    return decorate


def rule_pass(pattern: Pattern) -> Callable[[Callable[..., Any]], Pass]:
    """Makes a pass of one rule, whose name and docstring it takes."""

    def decorate(replacement: Callable[..., Any]) -> Pass:
        return Pass.of_rules(replacement.__name__, Rule(pattern, replacement))

    return decorate


class Size(NamedTuple):
    """The nodes of a graph and of its functions, and the bytes in their constants."""

    nodes: int
    bytes: int


class PassManager:
    """Runs passes over a graph and its function bodies, and records a step for each that fires.

    `remove_dead_code` runs after each such pass, so that the pass is credited with what it freed.
    """

    def __init__(
        self, graph: Graph, remove_dead_code: Callable[[Graph], object] | None = None
    ) -> None:
        self.graph = graph
        self.steps: dict[str, Step] = {}
        self._remove_dead_code = remove_dead_code
        self._bytes: dict[Node, int] = {}
        self._survey()
        self.before = self.size

    def run(self, one: Pass) -> int:
        """Runs a pass once over each graph, and returns the number of changes."""
        done = set()
        total = 0
        for graph in self._ops:
            done.add(graph)
            total = self._run_on(graph, one)
            if total:
                break
        if not total:
            return 0
        # From the first change on, a function that was surveyed may have lost its last call.
        for graph in _bodies_in_use(self.graph):
            if graph not in done:
                total += self._run_on(graph, one)
        self.record(one.name, total)
        return total

    def _run_on(self, graph: Graph, one: Pass) -> int:
        ops = self._ops.get(graph)
        if one.triggers and ops is not None and ops.isdisjoint(one.triggers):
            return 0
        changes = one(graph)
        if changes and one.leaves_dead_code and self._remove_dead_code:
            self._remove_dead_code(graph)
        return changes

    def run_to_fixed_point(self, passes: Sequence[Pass]) -> None:
        """Runs the passes in rounds until none fires, and refuses if that does not come about.

        Rounds that shrink the graph end by themselves. Any other may take a rewrite just one node
        further, so as many of those are allowed as there are nodes.
        """
        rounds_left = _SPARE_ROUNDS + self.size.nodes
        idle = 0
        while True:
            nodes_before = self.size.nodes
            fired = []
            for one in passes:
                if self.run(one):
                    fired.append(one.name)
                    idle = 0
                else:
                    idle += 1
                if idle == len(passes):
                    return
            if not fired:
                return
            if self.size.nodes >= nodes_before:
                rounds_left -= 1
            if not rounds_left:
                raise SurgeryError(
                    "The passes do not reach a fixed point: the graph is still being rewritten by "
                    f"{listing(fired)}. Run the other passes by name with `transform`."
                )

    def record(self, name: str, changes: int) -> None:
        """Credits a step with all that has happened to the graph since the last record."""
        before = self.size
        self._survey()
        step = self.steps.setdefault(name, Step(name))
        step.changes += changes
        step.nodes += self.size.nodes - before.nodes
        step.bytes += self.size.bytes - before.bytes

    def forget_sizes(self) -> None:
        """Has the constants measured again, after an edit that has changed some in place."""
        self._bytes = {}

    def _survey(self) -> None:
        """Notes the size of the graph, and the ops in it and in each of its bodies."""
        graphs = self.graph.with_bodies()
        self._ops = {graph: {node.header.op for node in graph.index.order} for graph in graphs}
        measured = self._bytes
        self._bytes = {
            node: measured.get(node) or constants.measure(node.header).bytes
            for graph in graphs
            for node in graph.find(op="Const")
        }
        nodes = sum(len(graph.operations()) for graph in graphs)
        self.size = Size(nodes, sum(self._bytes.values()))


def _bodies_in_use(graph: Graph) -> Iterator[Graph]:
    """Yields the bodies that a graph calls, and looks for the calls in each after its turn."""
    library = graph.library
    if not library:
        return
    pending = [name for node in graph for name in library.called_by(node.header)]
    seen = set()
    for name in pending:
        if name in library and name not in seen:
            seen.add(name)
            function = library[name]
            if not function.is_template:
                yield function.body
            pending += library.callees(function)
