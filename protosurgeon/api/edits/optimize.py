"""The verb that makes a graph smaller and faster."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from protosurgeon.api import verifying
from protosurgeon.api.changes import Changes, choose_signatures, narrow
from protosurgeon.api.options.by_verb import OptimizeOptions
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import deliver, destination_of, require_sound
from protosurgeon.api.sources import Sources, sources_of
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.formats.saving import BARE_FORMATS
from protosurgeon.model.model import Model
from protosurgeon.passes import training
from protosurgeon.reports.steps import report_steps
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.surgery import simplify

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(OptimizeOptions)
def optimize(model: Source, **options: Unpack[OptimizeOptions]) -> Model:
    """Returns a model that computes the same, but is smaller and faster.

    `inference`, `set`, `precision` and `quantize` change its results on purpose.

    Args:
        model: The model to optimize. It is frozen, unless it is written in a format with variables.
    """
    if options["precision"] == "float16" and options["quantize"]:
        raise SurgeryError(
            "--precision float16 already stores the weights as float16. Drop --quantize."
        )
    sources = sources_of([model], options)
    destination = destination_of(sources, options)
    with sources.blaming_faults():
        (result,) = sources.load(destination)
        choose_signatures(result, options, destination)
        signature_inputs = list(result.inputs)
        changes = narrow(result, options)
        freezes = destination is None or destination.format in BARE_FORMATS
        if options["inference"]:
            manager, changes = simplify_for_inference(result, changes, signature_inputs, freezes)
        else:
            manager = simplify.simplify(result, freezes).manager
        if options["layout"]:
            simplify.to_channels_last(manager)
            changes = changes.with_preparation(simplify.make_runnable)
        is_lossy = options["quantize"] or options["precision"]
        if is_lossy:
            # The graph is proved before anything is rounded. What that costs is measured.
            verifying.prove_rewrite(result, sources, changes, options)
            _round(result, manager, sources, changes, options)
        report_steps(result, manager)
        result.notes += training.what_remains(result.graph)

        require_sound(result, sources, destination)
        if not is_lossy:
            verifying.prove_rewrite(result, sources, changes, options)
        return deliver(result, destination)


def _round(
    model: Model, manager: PassManager, sources: Sources, changes: Changes, options: OptimizeOptions
) -> None:
    """Applies --precision and --quantize, and notes what they cost."""
    if options["precision"]:
        from protosurgeon.api import precision  # It runs the model, which few calls need.

        if options["precision"] == "float16":
            precision.to_float16(model, manager, changes, options)
        else:
            precision.to_float32(model, manager)
        if not (options["quantize"] and options["verify"]):
            precision.report_error(model, sources, changes, options)
    if options["quantize"]:
        simplify.quantize_weights(model, manager, options["quantize"])
        verifying.measure_quantizing(model, sources, changes, options)


def simplify_for_inference(
    model: Model,
    changes: Changes,
    signature_inputs: Sequence[str],
    freezes: bool,
    expose_state: bool = False,
) -> tuple[PassManager, Changes]:
    """Simplifies a model with training turned off, and adds that to its changes."""
    inference = simplify.Inference(changes.named_inputs, signature_inputs, expose_state)
    manager, pinned = simplify.simplify(model, freezes, inference)
    prepare = partial(simplify.remove_dropout_from_source, named_inputs=changes.named_inputs)
    return manager, changes.with_values(pinned).with_preparation(prepare)
