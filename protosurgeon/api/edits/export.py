"""The verb that makes a file for a deployment runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from protosurgeon.api import quantizing, signature_files, verifying_files
from protosurgeon.api.changes import Changes, narrow
from protosurgeon.api.edits.optimize import simplify_for_inference
from protosurgeon.api.options.by_verb import ExportOptions
from protosurgeon.api.options.shared import Narrowing
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import require_sound
from protosurgeon.api.sources import Sources, sources_of
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.interface import left_out
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.passes import training
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.passes.precision import computes_in_halves, widen_halves
from protosurgeon.reports.faults import Faults
from protosurgeon.reports.steps import report_steps
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.support.wording import listing
from protosurgeon.surgery.endpoints import keep_main_signature
from protosurgeon.surgery.simplify import make_runnable
from protosurgeon.surgery.trimming import trim
from protosurgeon.targets import advice, catalog, custom_ops, cuts, obstacles
from protosurgeon.targets.backends.backend import ExportedFile
from protosurgeon.targets.lowering import lower
from protosurgeon.targets.obstacles import ObstacleError
from protosurgeon.targets.provenance import Provenance
from protosurgeon.targets.target import Target

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MAX_CUTS_TO_TRY = 4


@verb(ExportOptions)
def export(model: Source, **options: Unpack[ExportOptions]) -> Model:
    """Makes a file that the target runs, and returns the graph that it was made from.

    For ONNX and LiteRT, the result's `exported` holds the file.

    Args:
        model: The model to export.
    """
    target = catalog.choose(
        options["target"], options["target_ops"], options["opset"], options["channels_first"]
    )
    quantizing.require_fitting_options(target, options)
    sources = sources_of([model], options)
    destination = None
    if options["output"] is not None:
        destination = catalog.destination(target, options["output"], None, options["force"])
        sources.protect_from(destination)
    with sources.blaming_faults():
        (result,) = sources.load(destination)
        if signatures := signature_files.to_export(result, target, options):
            file = _make_joined_file(result, signatures, sources, target, options)
        else:
            with _advising_a_cut(sources, target, options):
                file = _make_file(result, sources, target, options)
        result.exported = file.data
        if destination:
            file.write(destination)
        return result


def _make_joined_file(
    model: Model,
    signatures: Mapping[str, Signature],
    sources: Sources,
    target: Target,
    options: ExportOptions,
) -> ExportedFile:
    """Exports each signature by itself, and joins the files. Only the main one has to succeed."""
    main_key, *other_keys = signatures
    shares = {key: signature_files.options_for(key, signatures, options) for key in signatures}
    main_sources = signature_files.sources_for(main_key, sources)
    signature_files.keep_only(main_key, model)
    with _advising_a_cut(main_sources, target, shares[main_key]):
        files = [_make_file(model, main_sources, target, shares[main_key])]

    for key in other_keys:
        own_sources = signature_files.sources_for(key, sources)
        (other,) = own_sources.load()
        signature_files.keep_only(key, other)
        try:
            files.append(_make_file(other, own_sources, target, shares[key]))
        except SurgeryError as error:
            model.notes.append(left_out([key], " ".join(str(error).split())))
        else:
            signature_files.add_report(model, key, other)
    file = target.backend.joined(files)
    if options["quantize"] and file.data:
        model.notes.append(f"With all its signatures, the file has {len(file.data):,} bytes.")
    return file


def _make_file(
    model: Model, sources: Sources, target: Target, options: ExportOptions
) -> ExportedFile:
    """Lowers a model in place, and returns its file once that is proved and quantized."""
    manager, changes = _simplify(model, target, options, options["expose_state"])
    trained = quantizing.trained_ranges(model, target, options)
    _lower(model, target, manager)
    require_sound(model, sources)
    file = target.convert(model)
    _prove(model, file, sources, target, changes, options)
    if options["quantize"]:
        file = quantizing.quantize(model, file, trained, target, changes, options)
        model.notes += [*file.notes, *target.notes_on_ops()]
    else:
        model.notes += [*file.notes, target.describe_proof(was_verified=options["verify"])]
    return file


def _prove(
    lowered: Model,
    file: ExportedFile,
    sources: Sources,
    target: Target,
    changes: Changes,
    options: ExportOptions,
) -> None:
    """Verifies a file, up to the inputs of any op that only its runtime has."""
    ops = target.backend.custom_ops
    unrunnable = lowered.graph.find(op=ops)
    if not (unrunnable and options["verify"]):
        verifying_files.prove_export(lowered, file, sources, changes, options)
        return
    stop_before = partial(custom_ops.stop_before, ops=ops)
    part = lowered.copy()
    stop_before(part)
    changes = changes.with_preparation(stop_before)
    verifying_files.prove_export(part, target.convert(part), sources, changes, options)
    lowered.verification = part.verification
    lowered.notes.append(
        f"TensorFlow cannot run {listing(unrunnable)}, "
        "so the model is verified only up to the inputs of that op."
    )


def _keep_one_signature(model: Model) -> None:
    if model.outputs:
        keep_main_signature(model, "The file holds only one signature. Choose it with --signature.")


def _simplify(
    model: Model, target: Target, options: Narrowing, expose_state: bool
) -> tuple[PassManager, Changes]:
    """Freezes and optimizes a model for inference."""
    _keep_one_signature(model)
    signature_inputs = list(model.inputs)
    changes = narrow(model, options, infer_shapes=True, default_outputs=target.default_outputs)
    changes = changes.with_values(target.pin_inputs(model, changes.named_inputs))
    replace_stand_ins = partial(custom_ops.replace_stand_ins, ops=target.backend.custom_ops)
    replace_stand_ins(model)
    changes = changes.with_preparation(replace_stand_ins)
    if not target.backend.has_half_precision:
        changes = _in_float32(model, changes)
    manager, changes = simplify_for_inference(
        model, changes, signature_inputs, freezes=True, expose_state=expose_state
    )
    return manager, changes.with_preparation(make_runnable)


def _in_float32(model: Model, changes: Changes) -> Changes:
    """Undoes mixed precision in the source too, whose rounding adds up beyond any tolerance."""
    graph = model.graph
    has_halves = any(body.find(where=computes_in_halves) for body in graph.with_bodies())
    if not (has_halves and widen_halves(graph)):
        return changes
    model.notes.append(
        "The file computes in float32 what the model computed in half precision. "
        "Verification compares it with the model in float32."
    )
    return changes.with_preparation(lambda source: widen_halves(source.graph))


def _lower(model: Model, target: Target, manager: PassManager) -> None:
    """Lowers what the target would refuse, and reports on all the passes so far."""
    lower(model, target, manager)
    report_steps(model, manager)
    model.notes += training.what_remains(model.graph)


def target_faults(sources: Sources, target: Target, options: Narrowing) -> Faults:
    """Returns a model's obstacles, grouped by op: those that stay, and those that can go."""
    in_source = obstacles.find(_as_asked(sources, target, options).graph, target.all_limits)
    try:
        with _advising_a_cut(sources, target, options):
            file = _rehearse(sources, target, options)
    except ObstacleError as error:
        return Faults(obstacles.as_faults(in_source, error))
    notes = target.hardware_notes(file.data) if file.data else []
    return Faults(obstacles.as_faults(in_source, None), notes)


def _as_asked(sources: Sources, target: Target, options: Narrowing) -> Model:
    """Returns the part of the source that is to be exported."""
    (source,) = sources.load()
    _keep_one_signature(source)
    narrow(source, options, default_outputs=target.default_outputs)
    trim(source)
    return source


def _rehearse(sources: Sources, target: Target, options: Narrowing) -> ExportedFile:
    """Exports a model only to learn whether it is refused."""
    (model,) = sources.load()
    manager, _ = _simplify(model, target, options, bool(options.get("expose_state")))
    _lower(model, target, manager)
    return target.convert(model)


@contextmanager
def _advising_a_cut(sources: Sources, target: Target, options: Narrowing) -> Iterator[None]:
    """Makes a refusal name the source's nodes, and the best cut with which the export works."""
    try:
        yield
    except ObstacleError as error:
        source = _as_asked(sources, target, options)
        inline_calls(source.graph)
        provenance = Provenance(source.graph)
        candidates = cuts.candidates(source, provenance.blocked_nodes(error.obstacles))
        working = (
            cut for cut in candidates[:_MAX_CUTS_TO_TRY] if _works(cut, sources, target, options)
        )
        way_out = advice.with_cut(error.advice, next(working, None))
        restated = dict.fromkeys(provenance.restate(obstacle) for obstacle in error.obstacles)
        raise ObstacleError(target.runtime, list(restated), way_out) from error


def _works(cut: cuts.Cut, sources: Sources, target: Target, options: Narrowing) -> bool:
    with_cut = options.copy()
    with_cut["inputs"] = cut.inputs or options["inputs"]
    with_cut["outputs"] = cut.outputs or options["outputs"]
    try:
        _rehearse(sources, target, with_cut)
    except SurgeryError:
        return False
    return True
