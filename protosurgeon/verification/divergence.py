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
    found = pair.flow.plain(wrong)
    pair.look_closer(pair.flow.upstream([found]))
    named, unnamed = _candidates(pair, found)
    pair.tap(pair.with_twins([*named, *unnamed]))
    agreeing: set[Tensor] = set()
    # A pairing without a name is only a guess, so it is used to narrow down what the names show.
    for candidates in (named, unnamed):
        found = _bisect(pair, tolerances, trials, found, candidates, agreeing)
    return _variable_behind(pair, found) or found.node


def _bisect(
    pair: Pair,
    tolerances: Tolerances,
    trials: Sequence[Trial],
    found: Tensor,
    candidates: list[Tensor],
    agreeing: set[Tensor],
) -> Tensor:
    """Returns the first candidate that explains a wrong tensor, and adds to those that agree."""
    suspected = _above(pair, found, agreeing)
    candidates = [one for one in candidates if one in suspected and one != found]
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
    return found


def _candidates(pair: Pair, wrong: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the tensors above that both sides have and that may differ, in order.

    The first list holds those that are meant to agree. The second holds those that go into an
    identical node under another name, as an activation does that is named after its op.
    """
    flow = pair.flow
    changed = [tensor for tensor in flow.edges if tensor.node not in pair.identical]
    affected = flow.downstream([tensor for tensor in changed if tensor not in flow.fed])
    identical = [tensor for tensor in flow.edges if tensor.node in pair.identical]
    read_by_identical = {flow.plain(source) for one in identical for source in flow.sources(one)}
    named = []
    unnamed = []
    for tensor in flow.upstream([wrong]):
        if tensor == wrong or tensor in flow.fed or not flow.has_values(tensor):
            continue
        if not flow.is_computed_once(tensor):
            # In a loop all differ from the second iteration on, so only a changed one counts.
            if tensor in pair.twins and tensor.node not in pair.identical:
                named.append(tensor)
        elif tensor in pair.seams and tensor in affected:
            if tensor in pair.named or not pair.knows_structure:
                named.append(tensor)
            elif tensor in read_by_identical:
                unnamed.append(tensor)
    return flow.in_order(named), flow.in_order(unnamed)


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
