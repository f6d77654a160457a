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
from protosurgeon.support.files import replacing
from protosurgeon.support.paths import PathLike, as_path
from protosurgeon.support.wording import listing, not_found
from protosurgeon.surgery.trimming import trim
from protosurgeon.targets import catalog, conversion, ml_agents, obstacles
from protosurgeon.targets.catalog import Target
from protosurgeon.targets.lowering import lower
from protosurgeon.targets.obstacles import ObstacleError

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SUFFIXES = {
    "graphdef": (".pb", ".bytes", ".pbtxt"),
    "onnx": (".onnx",),
    "litert": (".tflite", ".lite"),
}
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
    _require_quantizable(chosen, quantize, options)
    destination = _destination(chosen, options)
    with Job([model], {"verify": True, **options, "output": None}, Rewriting) as job:
        job.destination = destination
        if destination:
            destination.protect([Path(model)] if isinstance(model, str | Path) else [])
        result = lowered(job, chosen, inputs, outputs)
        job.check(result)
        if chosen.format == "graphdef":
            job.prove(result)
            result.notes.append(_how_proved(chosen, result))
            if destination:
                destination.write(result)
            return result

        fetched = {key.removesuffix(":0"): name for key, name in result.outputs.items()}
        converted = conversion.convert(result, chosen, fetched)
        job.prove(result)
        if result.verification:
            result.verification = _prove_file(
                job, result, result.verification, chosen, converted, fetched
            )
        if quantize:
            converted = conversion.convert(
                result,
                chosen,
                fetched,
                quantize,
                _samples(job, result) if quantize == "int8" else (),
            )
            if result.verification:
                job.report_cost(
                    result,
                    Verification(
                        verify_converted(result, converted.run, fetched, _for_file(job, result))
                    ),
                )
        result.exported = converted.data
        result.notes.append(_how_proved(chosen, result))
        if destination:
            with replacing(destination.path) as file:
                file.write(converted.data)
        return result


def choose(target: str | None, target_ops: PathLike | None, opset: int | None = None) -> Target:
    chosen = catalog.choose(target, as_path(target_ops) if target_ops else None, opset)
    conversion.require_tools(chosen)
    return chosen


def _require_quantizable(target: Target, quantize: str | None, options: Mapping[str, Any]) -> None:
    if quantize and quantize not in ("float16", "int8"):
        raise not_found("way to quantize", quantize, ["float16", "int8"])
    if quantize and target.format != "litert":
        raise SurgeryError(
            "Only the litert target takes --quantize. For a GraphDef, run `optimize --quantize` first."
        )
    if quantize == "int8" and options.get("feeds") is None:
        raise SurgeryError("--quantize int8 is calibrated on real inputs. Give some with --feeds.")


def _destination(target: Target, options: Mapping[str, Any]) -> Destination | None:
    if options.get("output") is None:
        return None
    suffix = Path(options["output"]).suffix.lower()
    is_foreign = (
        any(suffix in own for own in _SUFFIXES.values()) and suffix not in _SUFFIXES[target.format]
    )
    if is_foreign or options.get("format"):
        raise SurgeryError(
            f"The target {target.name} writes {listing(_SUFFIXES[target.format], last='or')}, and no other format."
        )
    return Destination(
        options["output"], "pbtxt" if suffix == ".pbtxt" else "pb", bool(options.get("force"))
    )


def lowered(job: Job, target: Target, inputs: Names, outputs: Names) -> Model:
    """Frozen, in inference mode, optimized, and free of all that we know the target to refuse."""
    if target.is_for_ml_agents:
        job.default_outputs = ml_agents.named_outputs
    job.infers_shapes = True
    result, ledger = simplified(job, inputs, outputs, inference=True)
    job.preparations.append(make_runnable)
    if (
        target.format != "graphdef"
    ):  # such a file has tensors, and no nodes whose other ports could be fetched
        result.outputs = {
            key: result.graph.tensor(name).name for key, name in result.outputs.items()
        }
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
    converted: conversion.Converted,
    fetched: dict[str, str],
) -> Verification:
    """The graph is proved against the source, and the file against the graph.

    Where an output is random or shows nothing, a second file that gives the tensors further up stands in.
    """
    settings = _for_file(job, result)
    of_file = verify_converted(result, converted.run, fetched, settings)
    witnesses = {
        name: name
        for verdict in of_graph.outputs
        for name in verdict.witnesses
        if name not in fetched.values()
    }
    if witnesses:
        of_file += verify_converted(
            result, conversion.convert(result, target, witnesses).run, witnesses, settings
        )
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


def _how_proved(target: Target, result: Model) -> str:
    lists = f"Checked against the ops of {target.runtime}, which itself was not run."
    runner = {
        "graphdef": "Run in the installed TensorFlow",
        "onnx": "Run in onnxruntime",
        "litert": "Run in ai-edge-litert",
    }
    run = (
        f"{runner[target.format]} and compared with the source."
        if result.verification
        else "Not run or compared."
    )
    return f"{run} {lists}" if target.registry_file or target.op_list_file else run


def target_faults(job: Job, target: Target, inputs: Names, outputs: Names) -> list[Fault]:
    """Every obstacle, grouped by op: those that export removes, and those that stay."""
    if target.is_for_ml_agents:
        job.default_outputs = ml_agents.named_outputs
    source = job.open(inputs, outputs)
    trim(source)
    before = obstacles.grouped(obstacles.find(source.graph, target))
    left, advice = {}, ""
    try:
        result = lowered(job, target, inputs, outputs)
        if target.format != "graphdef":
            conversion.convert(
                result,
                target,
                {key: result.graph.tensor(name).name for key, name in result.outputs.items()},
            )
    except ObstacleError as error:
        left, advice = obstacles.grouped(error.obstacles), error.advice
    removed = {
        key: own
        for key, own in before.items()
        if key not in left and key[0] not in {op for op, _ in left}
    }
    return obstacles.as_faults(left, "obstacle", advice) + obstacles.as_faults(
        removed, "removable", "export removes this."
    )
