"""The calls of `export` into verification, which compare a converted file with its source."""

from __future__ import annotations

from dataclasses import replace

from protosurgeon.api import verifying
from protosurgeon.api.changes import Changes
from protosurgeon.api.options.shared import Proving, Verifying
from protosurgeon.api.sources import Sources
from protosurgeon.errors import VerificationError
from protosurgeon.model.model import Model
from protosurgeon.targets.backends.backend import ExportedFile, by_label
from protosurgeon.verification.pairs import files
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.verdicts import Verification


def prove_export(
    lowered: Model, file: ExportedFile, sources: Sources, changes: Changes, options: Verifying
) -> None:
    """Compares a lowered graph with its source, and the file with that graph.

    Nodes that stay unexercised are named and do not stop the export, since some cannot be run
    here at all. A difference does, and so does a proof of nothing.
    """
    if not options["verify"]:
        verifying.require_usable_feeds(lowered, changes, options)
        return
    verification = verifying.compare_with_source(lowered, sources, changes, options)
    _require_no_fault(verification)
    if file.run and file.graph:
        outputs = by_label(lowered, lowered.outputs)
        settings = _settings(changes, options)
        of_file = files.verify_file(lowered, file.run, file.graph, outputs, settings)
        _require_no_fault(of_file)
        verification = files.chained(verification, of_file)
    lowered.verification = verification


def _require_no_fault(verification: Verification) -> None:
    if verification.differs or verification.proved_nothing:
        raise VerificationError(verification)


def _settings(changes: Changes, options: Proving) -> Settings:
    return replace(verifying.settings_of(options), ignored_feeds=list(changes.values))
