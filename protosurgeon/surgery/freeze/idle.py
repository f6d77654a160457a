"""Finds the branch in which a write changes nothing.

Keras updates batch norm's statistics on every run: at inference, to what they were, or by a step of zero.
"""

from __future__ import annotations

from itertools import islice

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.surgery.freeze.conditions import Choice, Conditions

_NEAR = 40


def changing_choices(write: Node, variable: Node, conditions: Conditions) -> frozenset[Choice]:
    """What must hold for a write, by now a plain op, to run and to change the variable."""
    own = conditions.of(write)
    for predicate in _predicates_above(write, conditions):
        for value in (0, 1):
            if _Branch(conditions, (predicate, value)).is_idle(write, variable):
                return own | {(predicate, 1 - value)}
    return own


def _predicates_above(write: Node, conditions: Conditions) -> list[Tensor]:
    near = [write]
    for node in islice(near, _NEAR):
        near += node.producers
    found = [
        node.inputs[node.op in kinds.SWITCHES]
        for node in near
        if node.op in kinds.IFS | kinds.SWITCHES
    ]
    flags = (conditions.steady(predicate) for predicate in found if predicate.dtype == "bool")
    return list(dict.fromkeys(filter(None, flags)))


class _Branch:
    def __init__(self, conditions: Conditions, choice: Choice) -> None:
        self._conditions, self._choice = conditions, choice
        self._arguments: dict[Node, Tensor] = {}

    def is_idle(self, write: Node, variable: Node) -> bool:
        value = self._source(write.inputs[-1])
        if write.op == "Identity":
            return value.node is variable
        return value.node.op == "Mul" and any(
            self._number(factor) == 0 for factor in value.node.inputs
        )

    def _number(self, tensor: Tensor) -> float | None:
        node = self._source(tensor).node
        if node.op == "Const":
            return float(node.value.item()) if node.output.shape == () else None
        numbers = list(map(self._number, node.inputs)) if node.op in ("Cast", "Sub") else [None]
        known = [number for number in numbers if number is not None]
        return known[0] - sum(known[1:]) if len(known) == len(numbers) else None

    def _source(self, tensor: Tensor) -> Tensor:
        """The tensor whose value this one has, in this branch."""
        while earlier := self._passed_on_by(tensor := walks.origin(tensor)):
            tensor = earlier
        return tensor

    def _passed_on_by(self, tensor: Tensor) -> Tensor | None:
        (node, port), (predicate, value) = tensor, self._choice
        if node.op in kinds.IFS and self._conditions.steady(node.inputs[0]) == predicate:
            body = calls.callees(node)[value].function.body
            self._arguments |= dict(zip(body.arguments, node.inputs[1:], strict=True))
            return body.results[port].inputs[0]
        if node.op in kinds.MERGES and not port:
            live = [
                t
                for t in node.inputs
                if {(predicate, 1 - value)}.isdisjoint(self._conditions.of(t))
            ]
            return live[0] if len(live) == 1 else None
        if (
            node.op.startswith("FusedBatchNorm")
            and port in (1, 2)
            and not node.attrs["is_training"]
        ):
            return node.inputs[port + 2]
        return self._arguments.get(node)
