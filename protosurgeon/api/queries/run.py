"""The verb that runs a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.changes import Changes, narrow
from protosurgeon.api.options.by_verb import RunOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.shared import Running
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.reports.running import values
from protosurgeon.reports.running.values import Values
from protosurgeon.support.paths import as_path
from protosurgeon.verification.settings import Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(RunOptions)
def run(model: Source, **options: Unpack[RunOptions]) -> Values:
    """Runs a model, and returns the values of its outputs or of any other tensors.

    It checks every tensor that they depend on, and names the first NaN or infinity.

    Args:
        model: The model to run.
    """
    path = None if options["output"] is None else as_path(options["output"])
    if path and path.suffix != ".npz":
        raise SurgeryError(
            f"The values are written as an .npz file, but '{path}' does not end in .npz."
        )
    typed = name_list(options["outputs"])
    globs = [name for name in typed if values.is_glob(name)]
    named = [name for name in typed if not values.is_glob(name)]
    sources = sources_of([model], options)
    with sources.blaming_faults():
        (opened,) = sources.load()
        options["outputs"] = named
        changes = narrow(opened, options)
        keys = list(opened.outputs) if named or not globs else []
        computed = values.compute(opened, keys, globs, settings_of(options, changes))
    if path:
        values.save(computed, path)
    return computed


def settings_of(options: Running, changes: Changes) -> Settings:
    """Returns what to run a model on. A feed for an input that was set is passed over."""
    return Settings(
        feeds={} if options["feeds"] is None else options["feeds"],
        pixel_range=options["pixel_range"],
        batch_size=options["batch_size"],
        seed=options["seed"],
        allow_side_effects=options["allow_side_effects"],
        ignored_feeds=list(changes.values),
    )
