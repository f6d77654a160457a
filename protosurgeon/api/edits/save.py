"""The verb that writes a model."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from protosurgeon.api.options.by_verb import SaveOptions
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import prepare_for_training
from protosurgeon.formats import loading
from protosurgeon.formats.loading import How, Source
from protosurgeon.formats.saving import Destination
from protosurgeon.support.arguments import require
from protosurgeon.support.paths import PathLike

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(SaveOptions)
def save(model: Source, output: PathLike, **options: Unpack[SaveOptions]) -> None:
    """Writes a model as it is, even with faults, and warns of what the format leaves out.

    Args:
        model: The model to write.
        output: The file or folder to write, whose suffix picks the format.
    """
    require("output", output, PathLike)
    destination = Destination(output, options["format"], options["force"], options["name"])
    opened = loading.view(model, How())
    destination.protect(opened.files())
    destination.require_room_for(opened)
    notes = destination.write(opened, prepare_for_training)
    if opened.state:
        pairs = ", ".join(f"'{output}' to '{name}'" for name, output in opened.state.items())
        notes.append(f"A file does not record which inputs are state. In each call, feed {pairs}.")
    for note in notes:
        warnings.warn(note, stacklevel=3)  # The frame between is that of `verb`.
