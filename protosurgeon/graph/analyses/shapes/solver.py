"""Infers the facts of many nodes, each after its producers, and those on a cycle together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses.shapes import symbols
from protosurgeon.graph.analyses.shapes.symbols import Facts
from protosurgeon.ops import kinds
from protosurgeon.ops.facts import UNKNOWN, Fact, either

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

MAX_PASSES = 16
"""A loop whose facts still change after so many passes is taken to carry tensors of any shape."""

Infer: TypeAlias = Callable[["Node", Sequence[Fact]], Facts]
_Input: TypeAlias = tuple["Node | None", int]
"""A producer and its port. The producer is None where the input dangles."""


class Solver:
    """Fills a table with the facts of a graph's nodes."""

    def __init__(self, graph: Graph, facts: dict[Node, Facts], infer: Infer) -> None:
        self._graph = graph
        self._facts = facts
        self._infer = infer
        self._inputs: dict[Node, list[_Input]] = {}

    def solve(self, last: Node) -> None:
        """Infers a node, and all that it needs and that the table lacks."""
        for group in self._groups(last):
            node = group[0]
            if len(group) == 1 and node.header.op not in kinds.MERGES:
                self._facts[node] = self._infer(node, self._input_facts(node))
            else:
                self._solve_loop(group)
            for solved in group:
                del self._inputs[solved]

    def _groups(self, last: Node) -> Iterator[list[Node]]:
        """Yields the strongly connected components upstream of a node, producers first.

        This is the path-based algorithm. The caller enters each group in the table before it asks
        for the next, which is how a node is known to be done.
        """
        facts = self._facts
        if last in facts:
            return
        positions = {last: 0}
        open_nodes = [last]
        group_starts = [0]
        path = [(last, self._needed_inputs(last))]
        while path:
            node, inputs = path[-1]
            for producer, _ in inputs:
                if producer is None or producer in facts:
                    continue
                if producer in positions:
                    while group_starts[-1] > positions[producer]:
                        group_starts.pop()
                    continue
                positions[producer] = len(open_nodes)
                group_starts.append(len(open_nodes))
                open_nodes.append(producer)
                path.append((producer, self._needed_inputs(producer)))
                break
            else:
                path.pop()
                if group_starts[-1] == positions[node]:
                    start = group_starts.pop()
                    yield open_nodes[start:]
                    del open_nodes[start:]

    def _needed_inputs(self, node: Node) -> Iterator[_Input]:
        """Returns the inputs that a node needs. Each is solved before the next is asked for."""
        inputs = self._read_inputs(node)
        self._inputs[node] = inputs
        return self._needed_terms(node) if node.header.op == "AddN" else iter(inputs)

    def _needed_terms(self, total: Node) -> Iterator[_Input]:
        """Yields the terms of a sum until one settles the shape, since a sum may have thousands."""
        terms = self._inputs[total]
        for count, term in enumerate(terms, start=1):
            yield term
            if symbols.is_settled(self._fact_of(term).shape):
                self._inputs[total] = terms[:count]
                return

    def _read_inputs(self, node: Node) -> list[_Input]:
        named = self._graph.index.named
        inputs: list[_Input] = []
        for edge in node.header.input[:]:
            if edge in named:
                inputs.append((named[edge], 0))
                continue
            name, port = names.split(edge)
            if port != names.CONTROL:
                inputs.append((named.get(name), port))
        return inputs

    def _input_facts(self, node: Node) -> list[Fact]:
        return [self._fact_of(source) for source in self._inputs[node]]

    def _fact_of(self, source: _Input) -> Fact:
        producer, port = source
        return symbols.at_port(self._facts.get(producer, ()), port) if producer else UNKNOWN

    # TensorFlow 1 loops

    def _solve_loop(self, group: list[Node]) -> None:
        """Starts from what enters the loop, and widens that until an iteration keeps it true."""
        order = self._forward_order(group)
        merges = [node for node in order if self._back_edges(node)]
        carried: dict[Node, Fact] = {}
        for _ in range(MAX_PASSES):
            self._run_once(order, carried)
            if not self._widen(merges, carried):
                return
        self._run_once(order, dict.fromkeys(merges, UNKNOWN))

    def _run_once(self, order: list[Node], carried: dict[Node, Fact]) -> None:
        """Infers one iteration, in which each Merge also gets what it has carried so far."""
        for node in order:
            self._facts.pop(node, None)
        for node in order:
            inputs = self._input_facts(node)
            back_edges = self._back_edges(node)
            if back_edges:
                inputs = [fact for index, fact in enumerate(inputs) if index not in back_edges]
                if node in carried:
                    inputs.append(carried[node])
            self._facts[node] = self._infer(node, inputs)

    def _widen(self, merges: list[Node], carried: dict[Node, Fact]) -> bool:
        """Adds what the back edges bring to what the Merges carry, and tells if any changed."""
        has_changed = False
        for merge in merges:
            before = self._facts[merge]
            fact = symbols.at_port(before, 0)
            inputs = self._input_facts(merge)
            for index in self._back_edges(merge):
                fact = either(fact, symbols.across_iterations(inputs[index], self._is_invariant))
            carried[merge] = fact
            if self._infer(merge, [fact]) != before:
                has_changed = True
        return has_changed

    def _is_invariant(self, symbol: Hashable) -> bool:
        node = symbols.origin(symbol)
        return node is None or not self._graph.analyses.places.frames(node)

    def _back_edges(self, node: Node) -> list[int]:
        """Returns the indices of the inputs that a loop's Merge gets from the iteration before."""
        if node.header.op not in kinds.MERGES:
            return []
        return [
            index
            for index, (producer, _) in enumerate(self._inputs[node])
            if producer and producer.header.op in kinds.NEXT_ITERATIONS
        ]

    def _forward_order(self, group: list[Node]) -> list[Node]:
        """Returns a group in the order of one iteration, or in any order if it is no loop."""
        members = set(group)

        def producers(node: Node) -> list[Node]:
            back_edges = self._back_edges(node)
            return [
                producer
                for index, (producer, _) in enumerate(self._inputs[node])
                if producer in members and index not in back_edges
            ]

        try:
            return walks.ordered(group, producers)
        except walks.CycleError:
            return group
