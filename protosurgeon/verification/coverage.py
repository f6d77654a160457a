"""Answers one question about a graph: which nodes did the trials really exercise?

A node is exercised if a fault in it would have shown. That takes a *witness*, which is an output or
a seam on which both sides agreed, and a path from the node to it that hid nothing: each branch on
the path was taken, and each tensor on it that should vary with the inputs did.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from protosurgeon.graph import walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.verification.comparing.glimpses import Evidence
from protosurgeon.verification.structure.dataflow import Choice, Dataflow, Edge, is_identity

_SLICES = ("Slice", "StridedSlice")


@dataclass
class Comparisons:
    """The tensors of both sides that were compared with their twins."""

    agreed: set[Tensor] = field(default_factory=set)
    refuted: set[Tensor] = field(default_factory=set)
    """The seams that differed in a trial. Only the guide's are listed."""
    equal_constants: set[Tensor] = field(default_factory=set)
    """The constants that were found equal without a trial."""


class Coverage:
    """Follows which nodes of one graph still need a trial."""

    def __init__(
        self,
        flow: Dataflow,
        identical: Collection[Node],
        evidence: Evidence,
        comparisons: Comparisons,
    ) -> None:
        self.flow = flow
        self.changed = [
            tensor
            for tensor in flow.edges
            if tensor.node not in identical and not _computes_nothing(tensor, flow)
        ]
        """The tensors of the nodes that the other side does not have just so."""
        self.watched: set[Tensor] = set()
        """The tensors whose values are recorded. Of any other, its consumers tell enough."""
        self._identical = identical
        self._evidence = evidence
        self._comparisons = comparisons

    def rule_out_dead_branches(self, has_state: bool) -> None:
        """Learns from the trials so far which way each constant predicate goes."""

        def is_impossible(choice: Choice) -> bool:
            predicate = choice.predicate
            is_known = self.flow.is_constant(predicate) and self._evidence.was_computed(predicate)
            if not is_known or self._evidence.was_made(choice):
                return False
            return not has_state or not self._may_read_state(predicate)

        while self.flow.rule_out(is_impossible):
            pass

    def suspects(self) -> dict[Tensor, None]:
        """Returns the changed tensors, and those that read a value not known to be the same."""
        refuted = self._comparisons.refuted

        def affected(tensor: Tensor) -> list[Tensor]:
            if self._is_settled(tensor):
                return []
            is_doubtful = self.flow.is_constant(tensor) or tensor in refuted
            if is_doubtful or (is_identity(tensor.node) and self.flow.plain(tensor) in refuted):
                return self.flow.readers(tensor)
            return []

        own_refuted = [tensor for tensor in self.flow.edges if tensor in refuted]
        return walks.reach([*self.changed, *own_refuted], affected)

    def has_only_linear_suspects(self) -> bool:
        """Tells whether each suspect is a linear function of the tensors that vary."""
        flow = self.flow
        suspects = [one for one in self.suspects() if not _computes_nothing(one, flow)]
        return all(flow.is_linear(one) for one in suspects if not flow.is_constant(one))

    def open_region(self) -> dict[Tensor, None]:
        """Returns all that lies behind the suspects which further trials can say more about."""
        suspects = self.suspects()
        shown = self.shown() if suspects else {}
        is_constant = self.flow.is_constant
        return self.behind([one for one in suspects if not (is_constant(one) and one in shown)])

    def behind(self, tensors: Collection[Tensor]) -> dict[Tensor, None]:
        """Returns the tensors, and all that their values or shapes go into."""
        consumers = self.flow.consumers
        return walks.reach(tensors, lambda one: [reader for reader, _ in consumers.get(one, ())])

    def telling(self, region: Collection[Tensor]) -> Iterator[Tensor]:
        """Yields the tensors to record, to know what hides a change in a region.

        A tensor that varies shows that its one varying source did. So only predicates and the
        sources of a join need a look of their own.
        """
        flow = self.flow
        for tensor in region:
            for edge in flow.edges[tensor]:
                yield from (choice.predicate for choice in edge.choices)
            varying = {source for source in flow.sources(tensor) if source in flow.varying}
            if len(varying) > 1 or any(edge.choices for edge in flow.edges[tensor]):
                yield from (one for one in varying if one in region and flow.has_values(one))

    def shown(self) -> dict[Tensor, None]:
        """Returns the tensors in which a fault would have reached a witness."""

        def passed(tensor: Tensor) -> list[Tensor]:
            return [
                edge.source
                for edge in self.flow.edges[tensor]
                if edge.carries_values and self._was_taken(edge) and self._tells(edge.source)
            ]

        return walks.reach(
            [tensor for tensor in self.flow.edges if self.is_witness(tensor)], passed
        )

    def needed(self, outputs: Collection[Tensor]) -> dict[Tensor, None]:
        """Returns the tensors whose values can reach the outputs, for some input."""

        def sources(tensor: Tensor) -> list[Tensor]:
            edges = self.flow.edges[tensor]
            return [edge.source for edge in edges if edge.carries_values and self._can_be(edge)]

        return walks.reach([output for output in outputs if not self._is_empty(output)], sources)

    def unexercised(self) -> list[Tensor]:
        """Returns the needed suspects in which a fault would not have shown."""
        suspects = [one for one in self.suspects() if not _computes_nothing(one, self.flow)]
        shown = {tensor.node for tensor in self.shown()} if suspects else set()
        gaps = [one for one in suspects if one.node not in shown or self.choices_not_made([one])]
        needed = self.needed(self.flow.outputs) if gaps else {}
        return [tensor for tensor in gaps if tensor in needed]

    def in_the_way(self, gaps: Collection[Tensor]) -> list[Tensor]:
        """Returns the unexercised tensors, and those behind them that hid what they computed."""
        shown = self.shown() if gaps else {}
        behind = walks.reach(gaps, lambda one: [] if one in shown else self.flow.readers(one))
        return list(dict.fromkeys([*gaps, *(one for one in behind if not self._tells(one))]))

    def choices_not_made(self, tensors: Collection[Tensor]) -> list[Choice]:
        """Returns the ways into these tensors that some input could take, and no trial has."""
        return [
            choice
            for tensor in tensors
            for edge in self.flow.edges[tensor]
            if edge.carries_values and self._can_be(edge)
            for choice in edge.choices
            if not self._evidence.was_made(choice)
        ]

    def is_witness(self, tensor: Tensor) -> bool:
        if tensor in self._comparisons.equal_constants:
            return True
        has_agreed = tensor in self._comparisons.agreed and tensor not in self._comparisons.refuted
        return has_agreed and self._tells(tensor)

    def _is_empty(self, tensor: Tensor) -> bool:
        """Tells whether it has no elements whatever the input, so that only its shape matters."""
        return self._evidence.was_always_empty(tensor) and 0 in (tensor.shape or ())

    def _may_read_state(self, tensor: Tensor) -> bool:
        nodes = [one.node for one in self.flow.upstream([tensor]) if one not in self.flow.fed]
        return any(
            node.op in kinds.PLACEHOLDERS or not node.graph.analyses.effects.is_pure(node.header)
            for node in nodes
            if node.op != "_Arg"
        )

    def _is_settled(self, tensor: Tensor) -> bool:
        return self.flow.is_constant(tensor) and self.is_witness(tensor)

    def _tells(self, tensor: Tensor) -> bool:
        """Tells whether a change in its sources could have shown in it."""
        if tensor not in self.watched:
            return True
        if tensor in self._evidence.lively:
            return True
        if tensor.node.op in _SLICES and tensor in self._evidence.resized:
            return True  # Its bounds show in its shape, as do those of a list's unwritten rest.
        if tensor in self.flow.varying and not _is_a_size(tensor):
            return False
        return self._evidence.was_computed(tensor)

    def _was_taken(self, edge: Edge) -> bool:
        return all(self._evidence.was_made(choice) for choice in edge.choices)

    def _can_be(self, edge: Edge) -> bool:
        """Tells whether some input could send values along an edge."""
        if not edge.choices:
            return True
        follows_sizes = all(choice.predicate not in self.flow.varying for choice in edge.choices)
        if follows_sizes and self._evidence.was_always_empty(edge.source):
            return False  # It is the branch for an empty input.
        return all(
            self._evidence.was_made(choice) or self._is_open(choice.predicate)
            for choice in edge.choices
        )

    def _is_open(self, predicate: Tensor) -> bool:
        """Tells whether a predicate could go another way than in the trials.

        One that follows sizes alone, and that a rewrite has touched, has mostly been found to be
        constant. The trials in several shapes are the check on that.
        """
        if predicate not in self.watched or predicate in self.flow.varying:
            return True
        return predicate in self.flow.sized and self.flow.plain(predicate).node in self._identical


def _is_a_size(tensor: Tensor) -> bool:
    """Tells whether it is only the shape of Reshapes, where one value shows any fault."""
    uses = tensor.uses
    return bool(uses) and all(consumer.op == "Reshape" and index == 1 for consumer, index in uses)


def _computes_nothing(tensor: Tensor, flow: Dataflow) -> bool:
    return tensor in flow.fed or is_identity(tensor.node)
