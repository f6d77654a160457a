"""What a verb does with the model that it has made: it checks, verifies and writes it."""

from __future__ import annotations

from protosurgeon.api import verifying
from protosurgeon.api.changes import Changes
from protosurgeon.api.options.shared import DEFAULT_PREFIX, Rewriting, Saving
from protosurgeon.api.sources import Sources
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saving import BARE_FORMATS, Destination
from protosurgeon.graph.check import find_faults
from protosurgeon.graph.functions import calls
from protosurgeon.model.model import Model, secure_constants
from protosurgeon.reports import integrity


def destination_of(
    sources: Sources, options: Saving, default_format: str = ""
) -> Destination | None:
    """Returns where the result goes, or None where it is only returned."""
    output = options["output"]
    if output is None:
        if options["name"] != DEFAULT_PREFIX:
            raise SurgeryError("--name is the prefix of the files to write. Give --output too.")
        return None
    destination = Destination(
        output, options["format"], options["force"], options["name"], default_format
    )
    sources.protect_from(destination)
    return destination


def freeze_if_bare(result: Model, destination: Destination | None) -> None:
    """Freezes a trained model that goes into a bare GraphDef, which has no other place for it."""
    if destination and destination.format in BARE_FORMATS and result.is_trained:
        from protosurgeon.surgery.freeze.freezing import Choices, freeze

        result.notes.append(
            "A bare GraphDef holds no variables, so the result is frozen. "
            "Use --format checkpoint or saved-model to keep them."
        )
        freeze(result, Choices())


def require_sound(result: Model, sources: Sources, destination: Destination | None = None) -> None:
    """Refuses a result that has new faults, or values that the destination cannot hold."""
    if destination:
        destination.require_room_for(result)
    if faults := find_faults(result.graph):
        integrity.require_inherited(result, faults, sources.view())


def deliver(result: Model, destination: Destination | None) -> Model:
    """Writes the result, if it has a destination, and returns it."""
    if destination:
        result.notes += destination.write(result, prepare_for_training)
    else:
        secure_constants(result)
    return result


def finish_rewrite(
    result: Model,
    sources: Sources,
    changes: Changes,
    destination: Destination | None,
    options: Rewriting,
) -> Model:
    """Checks, verifies and delivers a result that should compute what its one source does."""
    require_sound(result, sources, destination)
    verifying.prove_rewrite(result, sources, changes, options)
    return deliver(result, destination)


def prepare_for_training(model: Model) -> None:
    """Inlines a trainable model's calls, through which an imported graph takes no gradients."""
    if model.store.variables and model.graph.find(where=calls.is_plain_call):
        from protosurgeon.formats.saver import remove_savers
        from protosurgeon.passes.control_flow.inline import inline_calls

        remove_savers(model)
        inline_calls(model.graph, keep={node.name for node in model.graph})
