"""The verbs that make a graph smaller or faster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.api.job import Job
from protosurgeon.api.options import Names, Rewriting
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.formats.saving import BARE_FORMATS
from protosurgeon.graph import names
from protosurgeon.graph.edit.pruning import drop_unused_functions, prune
from protosurgeon.model.model import Model
from protosurgeon.passes import layout, quantize, standard, training
from protosurgeon.passes.control_flow import control
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.rewrite.pipeline import Pass, PassManager
from protosurgeon.support import terminal
from protosurgeon.support.paths import PathLike
from protosurgeon.support.wording import listing, not_found
from protosurgeon.surgery.endpoints import adjust_inputs
from protosurgeon.surgery.publishing import publish
from protosurgeon.surgery.trimming import trim

if TYPE_CHECKING:
    from typing_extensions import Unpack

_QUANTIZERS = {"float16": quantize.quantize_float16, "int8": quantize.quantize_int8}
_NOTHING_QUANTIZED = f"Quantized nothing: no layer has a float32 constant of {quantize.MINIMUM_SIZE:,} or more elements."
CHANNELS_LAST = Pass("to_channels_last", layout.to_channels_last)


def optimize(
    model: Source,
    *,
    inputs: Names = None,
    outputs: Names = None,
    inference: bool = False,
    quantize: str | None = None,
    layout: str | None = None,
    **options: Unpack[Rewriting],
) -> Model:
    """The same function, smaller and faster. `inference`, `set` and `quantize` change it on purpose."""
    if quantize and quantize not in _QUANTIZERS:
        raise not_found("way to quantize", quantize, _QUANTIZERS)
    if layout and layout.lower() != "nhwc":
        raise not_found("layout", layout, ["nhwc"])
    with Job([model], options, Rewriting) as job:
        result, ledger = simplified(job, inputs, outputs, inference)
        if layout:
            ledger.run(CHANNELS_LAST)
            job.preparations.append(make_runnable)
            ledger.run_to_fixed_point([standard.SINK_TRANSPOSES, *standard.PASSES])
        if quantize:
            job.prove(result)
            if not ledger.run(Pass(f"quantize_{quantize}", _QUANTIZERS[quantize])):
                result.notes.append(_NOTHING_QUANTIZED)
            if job.options.get("verify"):
                job.report_cost(result, job.compare(result))
        result.notes += [*account(result, ledger), *training.what_remains(result.graph)]
        return job.finish(result) if quantize else job.finish_rewrite(result)


def simplified(
    job: Job, inputs: Names, outputs: Names, inference: bool
) -> tuple[Model, PassManager]:
    """The job's model after the standard passes. The job learns what to change in the reference."""
    result = job.open(inputs, outputs)
    ledger = PassManager(result.graph, prune)
    publish(result)
    if inference:
        declared = {
            names.node_of(result.inputs[key]) for key in job.declared_inputs if key in result.inputs
        }
        _pin(job, result, training.training_inputs(result.graph, declared))
    if result.is_trained and (job.destination is None or job.destination.format in BARE_FORMATS):
        job.freeze(result)
        result.weights.read_constants()
        ledger.record("freeze", 1)
    before = len(result.graph)
    control.drop_dangling_colocation(result.graph)
    trim(result)
    if len(result.graph) < before:
        ledger.record("prune", before - len(result.graph))
    if inference:
        protected = [result.inputs[key] for key in job.named_inputs if key in result.inputs]
        inline_calls(result.graph)
        if rates := training.remove_dropout(result.graph, set(map(names.node_of, protected))):
            needed = result.needed_inputs(
                result.outputs.values()
            ).values()  # a rate may serve other ends too
            _pin(
                job,
                result,
                {
                    name: value
                    for name, value in rates.items()
                    if name not in map(names.node_of, needed)
                },
            )
        job.preparations.append(lambda source: _without_dropout(source, job.named_inputs))
        trim(result)
        ledger.record("inference", 1)
    ledger.run_to_fixed_point(standard.PASSES)
    drop_unused_functions(result.graph)
    result.restrict()
    return result, ledger


def _pin(job: Job, model: Model, values: dict[str, Any]) -> None:
    given = {names.node_of(model.inputs[key]) for key in job.named_inputs if key in model.inputs}
    values = {name: value for name, value in values.items() if name not in given}
    if values:
        adjust_inputs(model, {}, values)
        job.values |= values
        model.notes.append(
            f"Set {listing(f'{name}={str(value).lower()}' for name, value in values.items())}."
        )


def _without_dropout(source: Model, protected: Sequence[str]) -> None:
    """In bodies too, without inlining: the reference stays as near to the source as it can."""
    resolved = source.resolve(protected, source.inputs)
    training.remove_dropout(source.graph, set(map(names.node_of, resolved.values())))


def make_runnable(source: Model) -> None:
    """Most CPUs have no kernels for NCHW, so the reference gets bare transposes around those ops."""
    for graph in source.graph.with_bodies():
        layout.to_channels_last(graph)


def account(result: Model, ledger: PassManager) -> list[str]:
    result.steps = list(ledger.steps.values())
    rows = [
        [step.name, f"{step.nodes:>+10,}", f"{terminal.byte_size(step.bytes, '+'):>10}"]
        for step in result.steps
    ]
    before, after = (
        [title, f"{size.nodes:>10,}", f"{terminal.byte_size(size.bytes):>10}"]
        for title, size in (("before", ledger.before), ("after", ledger.size))
    )
    return terminal.table([["", f"{'nodes':>10}", f"{'constants':>10}"], before, *rows, after])


def transform(
    model: Source,
    transforms: str | Iterable[str],
    *,
    inputs: Names = None,
    outputs: Names = None,
    plugin: PathLike | Iterable[PathLike] | None = None,
    **options: Unpack[Rewriting],
) -> Model:
    """Runs named passes, in order. `transforms` is a recipe in the syntax of the Graph Transform Tool."""
    from protosurgeon.transforms import catalog

    recipe = transforms if isinstance(transforms, str) else " ".join(transforms)
    steps = catalog.bind(recipe, catalog.catalog(_paths(plugin)))
    with Job([model], options, Rewriting) as job:
        result = job.open(inputs, outputs, cut=False)
        publish(result)
        job.freeze_if_bare(result)
        for (
            graph
        ) in result.graph.with_bodies():  # whatever the recipe, a cluster does not survive an edit
            control.dissolve_clusters(graph)
        ledger, ends = PassManager(result.graph), [*result.inputs, *result.outputs]
        for name, run, ignore_errors in steps:
            spare = result.copy() if ignore_errors else None
            try:
                ledger.record(name, run(result) or 0)
            except SurgeryError as error:
                if spare is None:
                    raise SurgeryError(f"{name} failed. {error}") from error
                spare.notes = [*result.notes, f"Skipped {name}. {error}"]
                result, ledger.graph = spare, spare.graph
        if len(ends) == len(now := [*result.inputs, *result.outputs]):
            job.former_names = {new: old for old, new in zip(ends, now, strict=True) if old != new}
        result.restrict()
        result.notes += account(result, ledger)
        return job.finish_rewrite(result)


def list_transforms(plugin: PathLike | Iterable[PathLike] | None = None) -> dict[str, str]:
    """What each transform does, by its signature."""
    from protosurgeon.transforms import catalog

    return catalog.describe(catalog.catalog(_paths(plugin)))


def _paths(plugin: PathLike | Iterable[PathLike] | None) -> list[str]:
    return [
        str(path) for path in (plugin if isinstance(plugin, list | tuple) else [plugin]) if path
    ]
