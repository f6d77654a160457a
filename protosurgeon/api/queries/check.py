"""The verb that finds what is wrong with a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.changes import adjust, changes_of, narrow
from protosurgeon.api.options.by_verb import CheckOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.graph import names
from protosurgeon.graph.check import find_faults
from protosurgeon.model.model import Model
from protosurgeon.reports import integrity
from protosurgeon.reports.faults import Faults

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(CheckOptions)
def check(model: Source, **options: Unpack[CheckOptions]) -> Faults:
    """Returns a model's structural faults or, if it has none, what a target would refuse.

    Args:
        model: The model to check.
    """
    sources = sources_of([model], options)
    target = None
    if options["target"] or options["target_ops"]:
        from protosurgeon.targets.catalog import choose

        target = choose(options["target"], options["target_ops"])
    with sources.blaming_faults():
        (opened,) = sources.view()
        if faults := find_faults(opened.graph, every_attr=True):
            _require_names(opened, options)
            return Faults(faults)
        if target:
            from protosurgeon.api import signature_files
            from protosurgeon.api.edits.export import target_faults

            if signatures := signature_files.to_export(opened, target, options):
                sources = signature_files.sources_for(next(iter(signatures)), sources)
            return target_faults(sources, target, options)
        asked = _as_asked(opened, options)
        if faults := integrity.signature_faults(asked):
            return Faults(faults)
        integrity.require_values(asked)
        return Faults()


def _as_asked(model: Model, options: CheckOptions) -> Model:
    """Returns the model, or a copy with the inputs and outputs that the options ask for."""
    if options["inputs"] or options["outputs"]:
        model = model.copy()
        narrow(model, options)
    elif options["input_shape"] or options["set"]:
        model = model.copy()
        adjust(model, options)
    return model


def _require_names(broken: Model, options: CheckOptions) -> None:
    """Refuses the names that a model lacks, where it is too broken to apply the options to."""
    changes = changes_of(options)
    typed = name_list(options["inputs"]) + name_list(options["outputs"])
    endpoints = [text.rpartition("=")[2] for text in typed]
    inner = tuple(f"/{name}" for name in broken.graph.library.node_names())
    outer = [name for name in endpoints if not f"/{names.node_of(name)}".endswith(inner)]
    broken.resolve([*outer, *changes.input_shape, *changes.values])
