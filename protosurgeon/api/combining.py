"""The verb that averages models."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from protosurgeon.api.job import Job
from protosurgeon.api.options import Names, Rewriting, name_list
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.formats.saving import FOLDER_FORMATS
from protosurgeon.model.model import Model
from protosurgeon.support.paths import stays_in
from protosurgeon.surgery import ensemble as ensembles
from protosurgeon.surgery.endpoints import adjust_inputs
from protosurgeon.surgery.ensemble import Selection

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from protosurgeon.analysis.verify.verdicts import Verification


def ensemble(
    models: Sequence[Source],
    *,
    weights: str | Sequence[float] | None = None,
    inputs: Names = None,
    outputs: Names = None,
    input_collections: Names = None,
    output_collections: Names = None,
    copy: str | Sequence[str] | None = None,
    **options: Unpack[Rewriting],
) -> Model:
    """The models under `model_0`, `model_1`, ..., fed from common inputs, with each output summed by weight."""
    factors = ensembles.checked_weights(
        _numbers(weights), 1 if isinstance(models, str) else len(models)
    )
    with Job(models, options, Rewriting, default_format="checkpoint") as job:
        members = job.load()
        if copy:
            _bring_along(job, members[-1], [copy] if isinstance(copy, str) else copy)
        fed, fetched = (
            Selection(name_list(inputs), name_list(input_collections)),
            Selection(name_list(outputs), name_list(output_collections)),
        )
        result, wires, terms = ensembles.ensemble(members, factors, fed, fetched)
        adjust_inputs(result, job.input_shape, job.values)
        job.freeze_if_bare(result)

        def verify() -> Verification:
            from protosurgeon.analysis.verify.merges import verify_merge, weighted_sum

            sums = {name: (weighted_sum(factors), own) for name, own in terms.items()}
            parts = {f"model_{index}": member for index, member in enumerate(job.load())}
            return verify_merge(result.copy(), parts, wires, sums, [], job.settings)

        return job.finish(result, verify)


def _numbers(weights: str | Sequence[float] | None) -> list[float] | None:
    try:
        return (
            None
            if weights is None
            else list(map(float, name_list(weights) if isinstance(weights, str) else weights))
        )
    except ValueError as error:
        raise SurgeryError(
            f"--weights takes numbers between commas, such as 0.7,0.3, not '{weights}'."
        ) from error


def _bring_along(job: Job, last: Model, files: Sequence[str]) -> None:
    if job.destination is None or job.destination.format not in FOLDER_FORMATS:
        raise SurgeryError(
            "--copy needs a folder to copy into: write a checkpoint or a SavedModel."
        )
    folder = last.origin.file.parent if last.origin.file else Path()
    job.destination.side_files = [folder / name for name in files]
    for path in job.destination.side_files:
        if not path.is_file():
            raise SurgeryError(
                f"--copy names '{path}', which is not there. It takes files from the last model's folder."
            )
        is_typed_inside = Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))  # noqa: PTH100
        if is_typed_inside and not stays_in(path, folder):
            raise SurgeryError(
                f"'{path}' is a link that leads out of the model's folder. Give --copy its target."
            )
