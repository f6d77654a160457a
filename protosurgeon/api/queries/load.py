"""The verb that opens a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.options.shared import Loading
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(Loading)
def load(source: Source, **options: Unpack[Loading]) -> Model:
    """Opens a model. The result is yours to edit: what you passed in stays as it is.

    Args:
        source: A path, a Model, a GraphDef, a MetaGraphDef, a Keras model, a tf.function or a
            concrete function. Every verb accepts the same.
    """
    (model,) = sources_of([source], options, needs_graph=False).load()
    return model
