"""The calls of `export` into verification, which compare a converted file with its graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from protosurgeon.analysis.verify import feeds
from protosurgeon.analysis.verify.converted import verify_converted
from protosurgeon.analysis.verify.proof import Settings
from protosurgeon.analysis.verify.verdicts import Verdict, Verification
from protosurgeon.api import verifying
from protosurgeon.api.changes import Changes
from protosurgeon.api.options.shared import Proving
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model
from protosurgeon.targets.backends.backend import ExportedFile, by_label
from protosurgeon.targets.target import Target


def prove_file(
    lowered: Model, file: ExportedFile, target: Target, changes: Changes, options: Proving
) -> None:
    """Extends the proof of a lowered graph, if it has one, to the file that was made from it.

    Where an output is random or shows nothing, tensors further up stood in for it. A second file,
    which gives those, is compared too.
    """
    of_graph = lowered.verification
    if of_graph is None or file.run is None:
        return
    settings = _settings(lowered, changes, options)
    outputs = by_label(lowered, lowered.outputs)
    verdicts = verify_converted(lowered, file.run, outputs, settings)
    of_file = {outputs[verdict.output]: verdict for verdict in verdicts}

    stand_ins = [name for verdict in of_graph.outputs for name in verdict.witnesses]
    witnesses = {name: name for name in stand_ins if name not in outputs.values()}
    run_witnesses = target.convert(lowered, witnesses).run if witnesses else None
    if run_witnesses:
        verdicts = verify_converted(lowered, run_witnesses, witnesses, settings)
        of_file |= {verdict.output: verdict for verdict in verdicts}

    pairs = zip(of_graph.outputs, outputs.values(), strict=True)
    chained = [_chain(verdict, tensor, of_file) for verdict, tensor in pairs]
    verifying.require_passed(lowered, Verification(chained, of_graph.notes))


def _chain(of_graph: Verdict, tensor: str, of_file: Mapping[str, Verdict]) -> Verdict:
    """Returns the verdict on the file against the source. The errors of both steps add up."""
    of_witnesses = [of_file[name] for name in of_graph.witnesses]
    compared = [of_file[tensor], *of_witnesses]
    for verdict in compared:
        if verdict.status == "mismatch":
            return replace(verdict, output=of_graph.output, first_divergence=None)
    measured = of_witnesses if of_graph.status == "upstream" else compared
    error_of_file = max(verdict.error or 0 for verdict in measured)
    return replace(of_graph, error=(of_graph.error or 0) + error_of_file)


def measure_quantizing(
    lowered: Model, quantized: ExportedFile, changes: Changes, options: Proving
) -> None:
    """Notes how far a quantized file is from its graph, if that was verified."""
    if lowered.verification and quantized.run:
        outputs = by_label(lowered, lowered.outputs)
        settings = _settings(lowered, changes, options)
        verdicts = verify_converted(lowered, quantized.run, outputs, settings)
        verifying.report_cost(lowered, Verification(verdicts))


def read_feeds(
    lowered: Model, changes: Changes, options: Proving, whole: bool = False
) -> dict[str, Array]:
    """Returns the feeds by input, less those of pinned inputs. `whole` keeps all their batches."""
    inputs = {key: lowered.graph.tensor(name) for key, name in lowered.inputs.items()}
    return feeds.read(verifying.settings_of(options).feeds, inputs, changes.values, whole)


def _settings(lowered: Model, changes: Changes, options: Proving) -> Settings:
    return replace(verifying.settings_of(options), feeds=read_feeds(lowered, changes, options))
