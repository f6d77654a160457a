"""Turns what the trials showed into a verdict on each output."""

from __future__ import annotations

from collections.abc import Collection

from protosurgeon.execute.feeds import ranges
from protosurgeon.graph import walks
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.support.wording import count, listing
from protosurgeon.verification.bench import Bench, Mismatch
from protosurgeon.verification.coverage import Coverage
from protosurgeon.verification.divergence import first_divergence
from protosurgeon.verification.structure.dataflow import is_identity
from protosurgeon.verification.verdicts import Effort, Verdict, Verification

_NAMES_SHOWN = 4


def report(bench: Bench) -> Verification:
    """Returns the verdicts of a full proof."""
    gaps = [coverage.unexercised() for coverage in bench.coverages]
    culprits: dict[Tensor, Node] = {}
    verdicts = []
    for label in bench.pair.outputs:
        mismatch = bench.mismatches.get(label)
        if mismatch is None:
            verdicts.append(_without_mismatch(bench, label, gaps))
            continue
        if mismatch.tensor is not None and mismatch.tensor not in culprits:
            culprits[mismatch.tensor] = _culprit(bench, mismatch, culprits.values())
        culprit = culprits.get(mismatch.tensor) if mismatch.tensor else None
        verdicts.append(_of_mismatch(bench, label, mismatch, culprit))
    return Verification(verdicts, tried=_effort(bench, gaps))


def report_outputs(bench: Bench) -> Verification:
    """Returns what the outputs alone have shown."""
    verdicts = [
        _of_mismatch(bench, label, bench.mismatches[label], None)
        if label in bench.mismatches
        else Verdict(label, "match", bench.errors.get(label))
        for label in bench.pair.outputs
    ]
    return Verification(verdicts)


def _culprit(bench: Bench, mismatch: Mismatch, known: Collection[Node]) -> Node:
    """Returns the first node that diverges. One that explains another output is looked at first."""
    assert mismatch.tensor is not None
    above = {tensor.node for tensor in bench.pair.flow.upstream([mismatch.tensor])}
    for node in known:
        if node in above:
            return node
    return first_divergence(bench.pair, bench.tolerances, mismatch.tensor, mismatch.trials)


def _of_mismatch(bench: Bench, label: str, mismatch: Mismatch, culprit: Node | None) -> Verdict:
    finding = mismatch.finding
    trial = mismatch.trials[-1]
    is_first = not bench.trials or trial.without_values() == bench.trials[0]
    if mismatch.tensor is None:
        runs = "" if is_first else f" The reference runs with {trial.describe()}."
        return Verdict(label, "mismatch", None, f"{finding.description}{runs}")

    subject = "It"
    error = finding.error
    if mismatch.tensor != bench.pair.outputs[label]:
        subject = f"It hides a difference further up: '{mismatch.tensor.reference}'"
        error = bench.errors.get(label)
    circumstance = "" if is_first else f", with {trial.describe()}"
    detail = f"{subject} {finding.description}{circumstance}."
    if culprit is None:
        return Verdict(label, "mismatch", error, detail)
    name, place = bench.pair.name_in_source(culprit)
    detail += f" The first node that diverges is '{name}' ({culprit.op}){place}."
    return Verdict(label, "mismatch", error, detail, name)


def _without_mismatch(bench: Bench, label: str, gaps: list[list[Tensor]]) -> Verdict:
    pair = bench.pair
    output = pair.flow.plain(pair.outputs[label])
    error = bench.errors.get(label)
    names: dict[str, None] = {}
    for coverage, gap in zip(bench.coverages, gaps, strict=True):
        names |= dict.fromkeys(_unexercised_names(coverage, pair.ends_of(label), gap))
    if names:
        detail = f"The trials did not exercise {listing(names, _NAMES_SHOWN)}."
        return Verdict(label, "unproved", error, detail, unexercised=tuple(names))

    coverage = bench.coverages[0]
    if coverage.is_witness(output):
        return Verdict(label, "match", error)
    above = walks.reach(
        [output], lambda tensor: [] if coverage.is_witness(tensor) else pair.flow.sources(tensor)
    )
    witnesses = [tensor.name for tensor in above if coverage.is_witness(tensor)]
    detail = "It shows nothing itself, but all the nodes that it needs are identical."
    if witnesses:
        detail = (
            f"It shows nothing itself. Compared {count(len(witnesses), 'tensor')} further up, "
            f"behind which the nodes are identical: {listing(witnesses, _NAMES_SHOWN)}."
        )
    return Verdict(label, "upstream", error, detail, witnesses=tuple(witnesses))


def _unexercised_names(coverage: Coverage, ends: set[Tensor], gap: list[Tensor]) -> list[str]:
    """Returns the unexercised nodes that an output needs, with constants and arguments last."""
    if not gap:
        return []
    flow = coverage.flow
    needed = coverage.needed([end for end in ends if end in flow.edges])
    ordered = flow.in_order([tensor for tensor in gap if tensor in needed])
    ordered.sort(key=lambda one: (one.node.op == "_Arg", one not in flow.varying))
    return [tensor.node.name for tensor in ordered]


def _effort(bench: Bench, gaps: list[list[Tensor]]) -> Effort:
    coverage = bench.coverages[0]
    needed = {
        tensor.node
        for tensor in coverage.needed(coverage.flow.outputs)
        if tensor not in coverage.flow.fed and not is_identity(tensor.node)
    }
    suspects = needed & {tensor.node for tensor in coverage.suspects()}
    unexercised = {tensor.node for tensor in gaps[0]}
    on_both_sides = {tensor.node.name for gap in gaps for tensor in gap}
    whole = [trial for trial in bench.trials if not trial.has_cut]
    generated = [trial for trial in whole if not trial.is_given]
    drawn_from = {trial.recipe.values.name for trial in generated}
    return Effort(
        trials=len(bench.trials),
        given=len(whole) - len(generated),
        shapes=len({trial.shapes for trial in whole}),
        ranges=len(drawn_from) if drawn_from != {ranges.USUAL.name} else 0,
        settings=len([trial for trial in generated if trial.recipe.settings]),
        cuts=len(bench.trials) - len(whole),
        identical=len(needed - suspects),
        exercised=len(suspects - unexercised),
        unexercised=len(on_both_sides),
    )
