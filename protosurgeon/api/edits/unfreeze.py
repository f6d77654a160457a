"""The verb that turns constants back into variables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.changes import adjust
from protosurgeon.api.options.by_verb import UnfreezeOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import destination_of, finish_rewrite
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model
from protosurgeon.surgery import unfreeze as unfreezing

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(UnfreezeOptions)
def unfreeze(model: Source, **options: Unpack[UnfreezeOptions]) -> Model:
    """Returns a model whose weights are trainable variables. Its default format is a checkpoint.

    Args:
        model: The frozen model to make trainable.
    """
    sources = sources_of([model], options)
    destination = destination_of(sources, options, default_format="checkpoint")
    with sources.blaming_faults():
        (result,) = sources.load(destination)
        changes = adjust(result, options)
        outputs = result.likely_outputs()
        unfreezing.unfreeze(result, name_list(options["only"]), name_list(options["keep"]))
        if not result.inputs:
            result.inputs = result.needed_inputs(outputs.values())
        result.outputs = outputs
        return finish_rewrite(result, sources, changes, destination, options)
