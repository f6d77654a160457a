"""The verb that averages models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.api import verifying
from protosurgeon.api.changes import adjust
from protosurgeon.api.options.by_verb import EnsembleOptions
from protosurgeon.api.options.parsing import name_list, number_list, path_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.resizing import at_old_sizes
from protosurgeon.api.results import deliver, destination_of, freeze_if_bare, require_sound
from protosurgeon.api.sources import Sources, sources_of
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import How, Source
from protosurgeon.formats.saving import FOLDER_FORMATS
from protosurgeon.model.model import Model
from protosurgeon.support.arguments import require
from protosurgeon.support.side_files import side_files
from protosurgeon.surgery import ensemble as ensembles
from protosurgeon.surgery.ensemble import Selection

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(EnsembleOptions)
def ensemble(models: Sequence[Source], **options: Unpack[EnsembleOptions]) -> Model:
    """Returns a model that runs several on shared inputs, and takes their weighted average.

    Its default format is a checkpoint.

    Args:
        models: Two or more models. They get the scopes `model_0`, `model_1` and so on.
    """
    require("models", models, str | Sequence[Any])
    given = [models] if isinstance(models, str) else models
    typed = options["weights"]
    numbers = None if typed is None else number_list(typed, "--weights", "0.7,0.3")
    weights = ensembles.checked_weights(numbers, len(given))
    inputs = Selection(name_list(options["inputs"]), name_list(options["input_collections"]))
    outputs = Selection(name_list(options["outputs"]), name_list(options["output_collections"]))
    sources = sources_of(given, options)
    destination = destination_of(sources, options, default_format="checkpoint")
    with sources.blaming_faults():
        members = sources.load(destination)
        if to_copy := path_list(options["copy"]):
            if destination is None or destination.format not in FOLDER_FORMATS:
                raise SurgeryError(
                    "--copy needs a folder to copy into: write a checkpoint or a SavedModel."
                )
            destination.side_files = side_files(members[-1].origin.file, to_copy)
        built = ensembles.ensemble(members, weights, inputs, outputs)
        result = built.model
        changes = adjust(result, options)
        freeze_if_bare(result, destination)

        require_sound(result, sources, destination)
        if changes.before_resizing:
            old_options = at_old_sizes(options)
            old_options["copy"] = None
            proved = ensemble(models, **old_options)
            verifying.prove_rewrite(result, Sources([proved], [How()]), changes, options)
        else:
            verifying.prove_ensemble(built, sources, weights, changes, options)
        return deliver(result, destination)
