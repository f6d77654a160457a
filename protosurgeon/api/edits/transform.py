"""The verbs that run named passes, and list them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from protosurgeon.api.changes import choose_signatures, narrow
from protosurgeon.api.options.by_verb import TransformOptions
from protosurgeon.api.options.parsing import Paths, path_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import destination_of, finish_rewrite, freeze_if_bare
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model
from protosurgeon.reports.steps import report_steps
from protosurgeon.support.arguments import require
from protosurgeon.surgery.publishing import publish
from protosurgeon.transforms import catalog
from protosurgeon.transforms.running import run_recipe

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(TransformOptions)
def transform(
    model: Source, transforms: str | Iterable[str], **options: Unpack[TransformOptions]
) -> Model:
    """Runs named passes in order, and returns the result.

    Args:
        model: The model to transform.
        transforms: A recipe in the syntax of the Graph Transform Tool, or a list of its parts.
    """
    require("transforms", transforms, str | Iterable[str])
    recipe = transforms if isinstance(transforms, str) else " ".join(transforms)
    bound = catalog.bind(recipe, catalog.catalog(path_list(options["plugin"])))
    sources = sources_of([model], options)
    destination = destination_of(sources, options)
    with sources.blaming_faults():
        (loaded,) = sources.load(destination)
        choose_signatures(loaded, options, destination)
        changes = narrow(loaded, options, cut=False)
        publish(loaded)
        freeze_if_bare(loaded, destination)
        result, manager, former_names = run_recipe(loaded, bound)
        report_steps(result, manager)
        changes = changes._replace(former_names=former_names)
        return finish_rewrite(result, sources, changes, destination, options)


def list_transforms(plugin: Paths = None) -> dict[str, str]:
    """Returns what each transform does, by its signature.

    Args:
        plugin: The Python files whose transforms to list too.
    """
    require("plugin", plugin, Paths)
    return catalog.describe(catalog.with_lowerings(catalog.catalog(path_list(plugin))))
