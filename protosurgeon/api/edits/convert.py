"""The verbs that write the same graph in another format, or with its shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.changes import adjust
from protosurgeon.api.options.by_verb import ConvertOptions, InferShapesOptions
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import deliver, destination_of, require_sound
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model, require_graph
from protosurgeon.passes.annotate import annotate_shapes
from protosurgeon.support.wording import count

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(ConvertOptions)
def convert(model: Source, **options: Unpack[ConvertOptions]) -> Model:
    """Writes the same graph in another format, and returns it. It never prunes or freezes.

    Args:
        model: The model to convert.
    """
    sources = sources_of([model], options, needs_graph=False)
    destination = destination_of(sources, options)
    with sources.blaming_faults():
        (result,) = sources.load(destination)
        if options["add_shapes"] or options["input_shape"] or options["set"]:
            require_graph(result)
        adjust(result, options)
        if options["add_shapes"]:
            annotated = annotate_shapes(result.graph)
            result.notes.append(f"Recorded the shapes of {count(annotated, 'node')}.")
        require_sound(result, sources, destination)
        return deliver(result, destination)


@verb(InferShapesOptions)
def infer_shapes(model: Source, **options: Unpack[InferShapesOptions]) -> Model:
    """Returns the same model, with every node's shapes recorded as TensorFlow infers them.

    Args:
        model: The model whose shapes to record.
    """
    return convert(model, add_shapes=True, **options)
