"""Finds the branch in which a write changes nothing.

Keras updates a batch norm's statistics on every run. At inference it sets them to what they were,
or moves them by a step of zero.
"""

from __future__ import annotations

from itertools import islice

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.surgery.freeze.conditions import STATISTIC_INPUTS, Branches, Choice, Conditions

_MAX_NODES_SEARCHED = 40
"""The cond that makes a write idle lies among this many of its nearest ancestors."""

_MAX_FORMULA_DEPTH = 10
"""A step size is a short formula, such as `cast(1 - momentum)`."""


def choices_to_change(write: Node, variable: Node, conditions: Conditions) -> Branches:
    """Returns what must hold for a write, by now a plain op, to run and change the variable."""
    to_run = conditions.of(write)
    for flag in _flags_above(write, conditions):
        for value in (0, 1):
            branch = _Branch(conditions, Choice(flag, value))
            if branch.is_idle(write, variable):
                return to_run | {branch.opposite}
    return to_run


def _flags_above(write: Node, conditions: Conditions) -> list[Tensor]:
    """Returns the boolean predicates of the conds that lie shortly before a write."""
    nearby = [write]
    for node in islice(nearby, _MAX_NODES_SEARCHED):
        nearby += node.producers
    flags: dict[Tensor, None] = {}
    for node in nearby:
        if node.op in kinds.IFS:
            predicate = node.inputs[0]
        elif node.op in kinds.SWITCHES:
            predicate = node.inputs[1]
        else:
            continue
        flag = conditions.steady_source(predicate) if predicate.dtype == "bool" else None
        if flag:
            flags[flag] = None
    return list(flags)


class _Branch:
    """Follows values through the graph as it runs where one flag has one value."""

    def __init__(self, conditions: Conditions, choice: Choice) -> None:
        self.opposite = Choice(choice.predicate, 1 - choice.value)
        self._conditions = conditions
        self._choice = choice
        self._arguments: dict[Node, Tensor] = {}
        """For each argument of a body that was entered, the tensor that its If passes to it."""

    def is_idle(self, write: Node, variable: Node) -> bool:
        """Tells whether a write assigns the variable to itself, or moves it by zero."""
        operand = self._source(write.inputs[-1]).node
        if write.op == "Identity":
            return operand is variable
        return operand.op == "Mul" and any(self._number(factor) == 0 for factor in operand.inputs)

    def _number(self, tensor: Tensor, depth: int = 0) -> float | None:
        """Returns the value of a scalar that is made of constants, casts and differences."""
        if depth > _MAX_FORMULA_DEPTH:
            return None
        node = self._source(tensor).node
        if node.op == "Const":
            return float(node.value.item()) if node.output.shape == () else None
        if node.op == "Cast":
            return self._number(node.inputs[0], depth + 1)
        if node.op == "Sub":
            left = self._number(node.inputs[0], depth + 1)
            right = self._number(node.inputs[1], depth + 1)
            return None if left is None or right is None else left - right
        return None

    def _source(self, tensor: Tensor) -> Tensor:
        """Returns the earliest tensor whose value this one has in the branch."""
        while True:
            tensor = walks.origin(tensor)
            earlier = self._passed_on_by(tensor)
            if earlier is None:
                return tensor
            tensor = earlier

    def _passed_on_by(self, tensor: Tensor) -> Tensor | None:
        """Returns the tensor whose value a node passes on in this branch, if there is one."""
        node = tensor.node
        port = tensor.port
        conditions = self._conditions
        if node.op in kinds.IFS:
            if conditions.steady_source(node.inputs[0]) != self._choice.predicate:
                return None
            body = calls.callees(node)[self._choice.value].function.body
            self._arguments.update(zip(body.arguments, node.inputs[1:], strict=True))
            return body.results[port].inputs[0]
        if node.op in kinds.MERGES and port == 0:
            live = [one for one in node.inputs if self.opposite not in conditions.of(one)]
            return live[0] if len(live) == 1 else None
        if node.op in kinds.FUSED_BATCH_NORMS and port in STATISTIC_INPUTS:
            return None if node.attrs["is_training"] else node.inputs[STATISTIC_INPUTS[port]]
        return self._arguments.get(node)
