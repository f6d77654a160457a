"""The verb that summarizes a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.options.by_verb import InspectOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.reports.summary import Summary, summarize

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(InspectOptions)
def inspect(model: Source, **options: Unpack[InspectOptions]) -> Summary:
    """Returns a summary of a model's inputs, likely outputs, ops and weights.

    Args:
        model: The model to summarize, or a checkpoint without a graph.
    """
    (opened,) = sources_of([model], options, needs_graph=False).view()
    return summarize(opened, name_list(options["nodes"]))
