"""The verb that cuts a part out of a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.changes import choose_signatures, narrow
from protosurgeon.api.options.by_verb import ExtractOptions
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import destination_of, finish_rewrite
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model
from protosurgeon.surgery.publishing import publish
from protosurgeon.surgery.trimming import trim

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(ExtractOptions)
def extract(model: Source, **options: Unpack[ExtractOptions]) -> Model:
    """Returns the subgraph between some tensors. Each new input becomes a typed placeholder.

    Args:
        model: The model to cut.
    """
    sources = sources_of([model], options)
    destination = destination_of(sources, options)
    with sources.blaming_faults():
        (result,) = sources.load(destination)
        choose_signatures(result, options, destination)
        changes = narrow(result, options)
        publish(result)
        trim(result)
        return finish_rewrite(result, sources, changes, destination, options)
