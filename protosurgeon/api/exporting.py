"""The verb that makes a file for a deployment runtime."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protosurgeon.analysis.verify import feeds as feeding
from protosurgeon.analysis.verify.converted import verify_converted
from protosurgeon.analysis.verify.verdicts import Verification
from protosurgeon.api.job import Job
from protosurgeon.api.optimizing import account, make_runnable, simplified
from protosurgeon.api.options import Names, Rewriting
from protosurgeon.errors import SurgeryError, VerificationError
from protosurgeon.formats.loading import Source
from protosurgeon.formats.saving import Destination
from protosurgeon.graph.check import Fault
from protosurgeon.model.model import Model
from protosurgeon.passes import training
from protosurgeon.runtime.converters import RunFile
from protosurgeon.support.paths import PathLike
from protosurgeon.support.wording import listing
from protosurgeon.surgery.trimming import trim
from protosurgeon.targets import catalog, obstacles
from protosurgeon.targets.backends.backend import by_label
from protosurgeon.targets.catalog import choose
from protosurgeon.targets.lowering import lower
from protosurgeon.targets.obstacles import ObstacleError
from protosurgeon.targets.target import Target

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CALIBRATION_SAMPLES = 500


def export(
    model: Source,
    *,
    target: str | None = None,
    target_ops: PathLike | None = None,
    inputs: Names = None,
    outputs: Names = None,
    opset: int | None = None,
    quantize: str | None = None,
    **options: Unpack[Rewriting],
) -> Model:
    """A file that the target runs, verified unless `verify=False`.

    It returns the lowered graph. For ONNX and LiteRT, the model's `exported` holds the file.
    """
    chosen = choose(target, target_ops, opset)
    quantization = chosen.backend.quantization(quantize) if quantize else None
    if quantization and quantization.needs_samples and options.get("feeds") is None:
        raise SurgeryError(
            f"--quantize {quantize} is calibrated on real inputs. Give some with --feeds."
        )
    destination = _destination(chosen, options)
    with Job([model], {"verify": True, **options, "output": None}, Rewriting) as job:
        job.destination = destination
        if destination:
            destination.protect([Path(model)] if isinstance(model, str | Path) else [])
        result = lowered(job, chosen, inputs, outputs)
        job.check(result)
        fetched = by_label(result, result.outputs)
        file = chosen.convert(result)
        job.prove(result)
        if result.verification and file.run:
            result.verification = _prove_file(
                job, result, result.verification, chosen, file.run, fetched
            )
        if quantization:
            if quantization.needs_samples:
                quantization = quantization._replace(samples=_samples(job, result))
            file = chosen.convert(result, quantization=quantization)
            if result.verification and file.run:
                verdicts = verify_converted(result, file.run, fetched, _for_file(job, result))
                job.report_cost(result, Verification(verdicts))
        result.exported = file.data
        result.notes.append(chosen.describe_proof(bool(result.verification)))
        if destination:
            file.write(destination)
        return result


def _destination(target: Target, options: Mapping[str, Any]) -> Destination | None:
    if options.get("output") is None:
        return None
    force = bool(options.get("force"))
    return catalog.destination(target, options["output"], options.get("format"), force)


def lowered(job: Job, target: Target, inputs: Names, outputs: Names) -> Model:
    """Frozen, in inference mode, optimized, and free of all that we know the target to refuse."""
    job.default_outputs = target.default_outputs
    job.infers_shapes = True
    result, ledger = simplified(job, inputs, outputs, inference=True)
    job.preparations.append(make_runnable)
    lower(result, target, ledger)
    result.notes += [*account(result, ledger), *training.what_remains(result.graph)]
    return result


def _for_file(job: Job, result: Model) -> Any:
    """The job's settings, without the feeds of inputs that were pinned."""
    settings = job.settings
    return replace(
        settings,
        feeds=feeding.read(
            settings.feeds,
            {key: result.tensor(key, result.inputs) for key in result.inputs},
            job.values,
        ),
    )


def _prove_file(
    job: Job,
    result: Model,
    of_graph: Verification,
    target: Target,
    run: RunFile,
    fetched: dict[str, str],
) -> Verification:
    """The graph is proved against the source, and the file against the graph.

    Where an output is random or shows nothing, a second file that gives the tensors further up stands in.
    """
    settings = _for_file(job, result)
    of_file = verify_converted(result, run, fetched, settings)
    witnesses = {
        name: name
        for verdict in of_graph.outputs
        for name in verdict.witnesses
        if name not in fetched.values()
    }
    if witnesses and (run_witnesses := target.convert(result, witnesses).run):
        of_file += verify_converted(result, run_witnesses, witnesses, settings)
    by_tensor = {{**fetched, **witnesses}[verdict.output]: verdict for verdict in of_file}
    verdicts = []
    for verdict, name in zip(of_graph.outputs, fetched.values(), strict=True):
        parts = [by_tensor[name], *map(by_tensor.__getitem__, verdict.witnesses)]
        wrong = next((part for part in parts if part.status == "mismatch"), None)
        measured = parts[1:] if verdict.status == "upstream" else parts
        error = max((verdict.error or 0) + (part.error or 0) for part in measured)
        verdicts.append(
            replace(wrong, output=verdict.output, first_divergence=None)
            if wrong
            else replace(verdict, error=error)
        )
    if not (verification := Verification(verdicts, of_graph.notes)):
        raise VerificationError(verification)
    return verification


def _samples(job: Job, result: Model) -> list[list[Any]]:
    """The feeds, a batch at a time. They may hold many batches along their first axis."""
    tensors = {key: result.tensor(key, result.inputs) for key in result.inputs}
    given = feeding.read(job.settings.feeds, tensors, job.values, whole=True)
    if missing := [key for key in tensors if key not in given]:
        raise SurgeryError(f"--feeds has nothing to calibrate the input {listing(missing)} with.")
    sizes = {key: tensor.shape[0] or 1 for key, tensor in tensors.items() if tensor.shape}
    batches = min(
        _CALIBRATION_SAMPLES,
        min((len(given[key]) // size for key, size in sizes.items()), default=1),
    )
    return [
        [
            given[key][i * sizes[key] :][: sizes[key]] if key in sizes else given[key]
            for key in tensors
        ]
        for i in range(batches)
    ]


def target_faults(job: Job, target: Target, inputs: Names, outputs: Names) -> list[Fault]:
    """Every obstacle, grouped by op: those that export removes, and those that stay."""
    job.default_outputs = target.default_outputs
    source = job.open(inputs, outputs)
    trim(source)
    in_source = obstacles.find(source.graph, target.all_limits)
    try:
        target.convert(lowered(job, target, inputs, outputs))
    except ObstacleError as error:
        return obstacles.as_faults(in_source, error)
    return obstacles.as_faults(in_source, None)
