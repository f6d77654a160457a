"""Finds the first node at which two sides part, by bisection."""

from __future__ import annotations

import math
from collections.abc import Sequence

from protosurgeon.errors import RunError
from protosurgeon.graph import walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.verification.comparing.glimpses import Recorder
from protosurgeon.verification.judge import Judge, Tolerances
from protosurgeon.verification.pair import Pair
from protosurgeon.verification.trials import Trial

_PROBES_A_RUN = 16


def first_divergence(
    pair: Pair, tolerances: Tolerances, wrong: Tensor, trials: Sequence[Trial]
) -> Node:
    """Returns the first node above a wrong tensor that differs although its sources agree.

    The last of the trials shows the difference, and the others build up the state for it. Each run
    compares a few tensors in full, so memory stays small.
    """
    flow = pair.flow
    found = flow.plain(wrong)
    pair.look_closer(flow.upstream([found]))
    candidates = _candidates(pair, found)
    pair.tap(pair.with_twins(candidates))
    agreeing: set[Tensor] = set()
    while candidates:
        stride = math.ceil(len(candidates) / _PROBES_A_RUN)
        probes = candidates[stride // 2 :: stride]
        try:
            differing = _differing(pair, tolerances, probes, trials)
        except RunError:
            break
        agreeing.update(probe for probe in probes if probe not in differing)
        suspected = _above(pair, found, agreeing)
        if causes := [probe for probe in differing if probe in suspected]:
            found = causes[0]
            suspected = _above(pair, found, agreeing)
            candidates = candidates[: candidates.index(found)]
        candidates = [one for one in candidates if one in suspected and one not in agreeing]
    return _variable_behind(pair, found) or found.node


def _candidates(pair: Pair, wrong: Tensor) -> list[Tensor]:
    """Returns the tensors above that both sides have and that may differ, in order."""
    flow = pair.flow
    changed = [tensor for tensor in flow.edges if tensor.node not in pair.identical]
    affected = flow.downstream([tensor for tensor in changed if tensor not in flow.fed])
    candidates = []
    for tensor in flow.upstream([wrong]):
        if tensor == wrong or tensor in flow.fed or not flow.has_values(tensor):
            continue
        if flow.is_computed_once(tensor):
            is_meant_to_agree = tensor in pair.named or not pair.knows_structure
            is_candidate = tensor in pair.seams and is_meant_to_agree and tensor in affected
        else:  # In a loop all differ from the second iteration on, so only a changed one counts.
            is_candidate = tensor in pair.twins and tensor.node not in pair.identical
        if is_candidate:
            candidates.append(tensor)
    return flow.in_order(candidates)


def _above(pair: Pair, tensor: Tensor, agreeing: set[Tensor]) -> dict[Tensor, None]:
    """Returns what goes into a tensor other than through floats that are known to agree."""
    flow = pair.flow

    def sources(one: Tensor) -> list[Tensor]:
        is_float = one.dtype is not None and one.dtype.is_float
        if one in agreeing and is_float and flow.is_computed_once(one):
            return []
        return [edge.source for edge in flow.edges[one]]

    return walks.reach([tensor], sources)


def _differing(
    pair: Pair, tolerances: Tolerances, probes: Sequence[Tensor], trials: Sequence[Trial]
) -> list[Tensor]:
    *earlier, last = trials
    if pair.has_state:
        pair.restart()
    for trial in earlier:
        pair.run(trial, Recorder())
    recorder = Recorder(pair.with_twins(probes), keeps_all=True)
    judge = Judge(pair, tolerances, last, pair.run(last, recorder), recorder)
    return [probe for probe in probes if judge.differs_at(probe)]


def _variable_behind(pair: Pair, found: Tensor) -> Node | None:
    """Returns the variable behind a read of it, which is what the user knows."""
    if found.node.op == "ReadVariableOp":
        source = pair.flow.plain(found.node.inputs[0]).node
        return source if source.op == "VarHandleOp" else None
    return None
