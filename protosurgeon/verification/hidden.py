"""Finds faults that show at a seam although the outputs agreed.

A seam may differ for a good reason: a rewrite has moved a scale past it, and a later node makes up
for that. The test is to feed the reference's value there on both sides. A node that makes up for
the difference now overdoes it, and something that agreed no longer does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from protosurgeon.errors import RunError
from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.verification.bench import Bench
from protosurgeon.verification.comparing import closeness, ties
from protosurgeon.verification.comparing.glimpses import Recorder
from protosurgeon.verification.judge import Judge
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.structure.dataflow import is_identity, is_layer

_MOST_TESTS = 8
_SPREADS = (1, 8)


def blame_hidden_differences(bench: Bench, settings: Settings) -> None:
    """Adds a mismatch for each output behind a differing seam that nothing makes up for."""
    shown = bench.coverages[0].shown()
    doubtful = [
        seam
        for seam in _last_differing_seams(bench)
        if seam not in shown or not (settings.is_lenient or _ends_in_layers(bench, seam, shown))
    ]
    for seam in doubtful[:_MOST_TESTS]:
        if _is_made_up_for(bench, seam, is_shown=seam in shown):
            continue
        behind = bench.pair.flow.downstream([seam])
        for label, output in bench.pair.outputs.items():
            if output in behind:
                bench.mismatches.setdefault(label, bench.differing_seams[seam])


def _last_differing_seams(bench: Bench) -> list[Tensor]:
    """Returns the seams that were meant to agree and do not, and behind which no other differs."""
    flow = bench.pair.flow
    idle_ends = _layers_before_an_idle_end(bench)
    differing = [
        seam
        for seam, mismatch in bench.differing_seams.items()
        if mismatch.finding.is_in_values and _holds_data(bench, seam)
        if seam in bench.pair.named or seam in idle_ends
    ]
    if differing:  # A tie may swap rows, and only an output comes with the scores that show it.
        ranked = ties.behind_rankings(flow)
        differing = [seam for seam in differing if seam not in ranked]

    def sources_until_agreed(tensor: Tensor) -> list[Tensor]:
        return [] if bench.coverages[0].is_witness(tensor) else flow.sources(tensor)

    starts = [source for seam in differing for source in flow.sources(seam)]
    above = walks.reach(starts, sources_until_agreed)
    return [seam for seam in differing if seam not in above]


def _layers_before_an_idle_end(bench: Bench) -> set[Tensor]:
    """Returns the differing layers from which on all is identical, and no output has shown them.

    Whatever their names, they stand for their twins, and nothing can make up for a difference.
    """
    pair = bench.pair
    layers = [seam for seam in bench.differing_seams if is_layer(seam)]
    if not layers:
        return set()
    changed = [tensor for tensor in bench.coverages[0].changed if tensor in pair.flow.varying]
    before_a_change = pair.flow.upstream(changed)
    shown = bench.coverages[0].shown()
    return {layer for layer in layers if layer not in before_a_change and layer not in shown}


def _holds_data(bench: Bench, seam: Tensor) -> bool:
    """Tells activations and weights from axes and bounds, which can say one thing in many ways."""
    is_a_weight = seam.dtype is not None and seam.dtype.base.is_float and seam.shape != ()
    return is_a_weight or seam in bench.pair.flow.varying


def _ends_in_layers(bench: Bench, seam: Tensor, shown: dict[Tensor, None]) -> bool:
    """Tells whether only arithmetic reads the seam, whose results would show any difference."""
    flow = bench.pair.flow

    def through_identities(tensor: Tensor) -> list[Tensor]:
        return flow.readers(tensor) if tensor == seam or is_identity(tensor.node) else []

    readers = [one for one in walks.reach([seam], through_identities) if one != seam]
    return all(
        is_layer(reader) or reader.node.op in kinds.ARITHMETIC
        for reader in readers
        if reader in shown and not is_identity(reader.node)
    )


def _is_made_up_for(bench: Bench, seam: Tensor, is_shown: bool) -> bool:
    if not bench.pair.flow.can_be_fed(seam):
        return is_shown
    *earlier, trial = bench.differing_seams[seam].trials
    try:
        whole = Recorder([seam], keeps_all=True)
        glimpse = bench.replay([*earlier, trial], whole).glimpses[seam]
        for value in _values_to_feed(bench, seam, glimpse.sample.reshape(glimpse.shape)):
            forced = replace(trial, cut={**trial.cut, seam: value})
            recorder = bench.recorder(forced)
            outcome = bench.replay([*earlier, forced], recorder)
            judge = Judge(bench.pair, bench.tolerances, forced, outcome, recorder)
            if judge.finds_a_difference(bench.differing_seams):
                return True
    except RunError:
        return is_shown
    return False


def _values_to_feed(bench: Bench, seam: Tensor, own: Array) -> list[Array]:
    """Returns the seam's own value, and others in case that leaves the changed nodes idle."""
    if closeness.is_exact(own) or seam not in bench.pair.flow.varying:
        return [own]
    random = np.random.default_rng(0)
    return [own, *(random.normal(0, spread, own.shape).astype(own.dtype) for spread in _SPREADS)]
