"""Holds the steps by which `export` turns its float file into a quantized one.

They import the quantizer only when they need it, so that other exports start sooner.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from protosurgeon.api import verifying
from protosurgeon.api.changes import Changes
from protosurgeon.api.options.by_verb import ExportOptions
from protosurgeon.errors import SurgeryError
from protosurgeon.model.model import Model
from protosurgeon.targets.backends.backend import ExportedFile
from protosurgeon.targets.target import Target

if TYPE_CHECKING:
    from protosurgeon.targets.quantization.trained import TrainedFile


def require_fitting_options(target: Target, options: ExportOptions) -> None:
    """Refuses options that do not go together, before any work is done."""
    method = options["quantize"]
    if method is not None:
        target.backend.require_quantizable(method)
    elif options["max_error"] is not None:
        raise SurgeryError(
            "--max-error limits the error that --quantize causes, so it needs --quantize too."
        )
    if options["io"] is not None and method != "int8":
        raise SurgeryError(f"--io {options['io']} needs --quantize int8.")


def trained_ranges(simplified: Model, target: Target, options: ExportOptions) -> TrainedFile | None:
    """Returns what int8 can take from FakeQuant nodes, and refuses a model that has no ranges."""
    if options["quantize"] != "int8":
        return None
    from protosurgeon.targets.quantization.trained import trained_file

    trained = trained_file(simplified, target)
    if trained is None and options["feeds"] is None:
        raise SurgeryError(
            "--quantize int8 is calibrated on real inputs, unless the model has FakeQuant nodes "
            "of eight bits. Give some with --feeds, or take --quantize dynamic, which needs none."
        )
    return trained


def quantize(
    lowered: Model,
    float_file: ExportedFile,
    trained: TrainedFile | None,
    target: Target,
    changes: Changes,
    options: ExportOptions,
) -> ExportedFile:
    """Returns the quantized file, and gives the model a report on that in place of its verdict."""
    from protosurgeon.targets.backends.litert.backend import exported_file
    from protosurgeon.targets.quantization import eight_bits, float16, samples
    from protosurgeon.targets.quantization.outputs import OutputRoles

    method = options["quantize"]
    assert method
    assert float_file.data
    assert float_file.run
    settings = replace(verifying.settings_of(options), ignored_feeds=list(changes.values))
    if method == "int8" and options["feeds"] is not None:
        samples.require_complete_feeds(lowered, settings)
    inputs = samples.collect(lowered, float_file.run, settings)
    roles = OutputRoles.of(lowered)
    max_error = options["max_error"]

    if method == "float16":
        file = target.convert(lowered, in_float16=True)
        report = float16.judge(file, float_file, inputs, roles, max_error)
    else:
        job = eight_bits.Job(
            method, float_file.data, trained, inputs, roles, max_error, options["io"]
        )
        data, report = eight_bits.quantize(job)
        file = exported_file(data, float_file.notes)

    lowered.quantization = replace(report, float_verification=lowered.verification)
    lowered.verification = None
    lowered.costs = report.largest_errors
    lowered.notes += [*inputs.notes, *lowered.quantization.lines()]
    return file
