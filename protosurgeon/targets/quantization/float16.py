"""Judges a file whose weights its backend has stored as float16."""

from __future__ import annotations

from protosurgeon.targets.backends.backend import ExportedFile
from protosurgeon.targets.quantization.measuring import (
    Yardstick,
    are_within_budget,
    seconds_of_a_run,
)
from protosurgeon.targets.quantization.outputs import OutputRoles
from protosurgeon.targets.quantization.report import FileCost, Miss, QuantizationReport
from protosurgeon.targets.quantization.samples import Samples


def judge(
    halved: ExportedFile,
    float_file: ExportedFile,
    samples: Samples,
    roles: OutputRoles,
    max_error: float | None,
) -> QuantizationReport:
    """Returns the report on a float16 file, or refuses one that misses the budget."""
    assert halved.run
    assert float_file.run
    yardstick = Yardstick(float_file.run, samples, roles, max_error)
    errors = yardstick.errors(halved.run)
    if not are_within_budget(errors):
        raise Miss("float16", errors).refusal()
    return QuantizationReport(
        method="float16",
        samples=len(samples.values),
        has_real_samples=samples.are_real,
        errors=errors,
        unmeasured=yardstick.unmeasured,
        file=_cost(halved, samples),
        float_file=_cost(float_file, samples),
    )


def _cost(file: ExportedFile, samples: Samples) -> FileCost:
    assert file.data
    assert file.run
    return FileCost(len(file.data), seconds_of_a_run(file.run, samples.values[0]))
