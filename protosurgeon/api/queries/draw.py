"""The verb that draws a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.options.by_verb import DrawOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.reports import drawing
from protosurgeon.reports.drawing import Drawing
from protosurgeon.support.paths import as_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(DrawOptions)
def draw(model: Source, **options: Unpack[DrawOptions]) -> Drawing:
    """Returns a picture of a model, with a box for each node or collapsed scope.

    Args:
        model: The model to draw.
    """
    against = options["against"]
    if against is None:
        (opened,) = sources_of([model], options).view()
        earlier = None
    else:
        opened, earlier = sources_of([model, against], options).view()
    around = name_list(options["around"])
    picture = drawing.draw(opened, options["depth"], around, options["radius"], earlier)
    if options["output"] is not None:
        path = as_path(options["output"])
        if opened.origin.file and path.resolve() == opened.origin.file.resolve():
            raise SurgeryError(f"'{path}' is the model itself. Write the picture to another path.")
        picture.save(path)
    return picture
