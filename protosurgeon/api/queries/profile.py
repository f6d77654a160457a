"""The verb that says what a model costs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.changes import narrow
from protosurgeon.api.options.by_verb import ProfileOptions
from protosurgeon.api.options.verb import verb
from protosurgeon.api.queries.run import settings_of
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.reports.running.costs import costs_of
from protosurgeon.reports.running.profile import Profile, summarize

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(ProfileOptions)
def profile(model: Source, **options: Unpack[ProfileOptions]) -> Profile:
    """Returns a model's multiply-adds, weights, activation memory and time, by layer or scope.

    Args:
        model: The model to profile.
    """
    sources = sources_of([model], options)
    with sources.blaming_faults():
        (opened,) = sources.load()
        changes = narrow(opened, options)
        costs = costs_of(opened, settings_of(options, changes), options["measure"])
    return summarize(costs, options["depth"])
