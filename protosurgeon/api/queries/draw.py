"""The verb that draws a model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from protosurgeon.api.options.by_verb import DrawOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.errors import SurgeryError
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model
from protosurgeon.reports import drawing
from protosurgeon.reports.dot import Shader
from protosurgeon.reports.drawing import Drawing
from protosurgeon.support.choices import CostName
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
    if against is not None and options["shade"]:
        raise SurgeryError("--against and --shade both color the boxes. Give one of them.")
    if against is None:
        (opened,) = sources_of([model], options).view()
        earlier = None
    else:
        opened, earlier = sources_of([model, against], options).view()
    around = name_list(options["around"])
    shader = _shader(opened, options["shade"]) if options["shade"] else None
    picture = drawing.draw(opened, options["depth"], around, options["radius"], earlier, shader)
    if options["output"] is not None:
        path = as_path(options["output"])
        if opened.origin.file and path.resolve() == opened.origin.file.resolve():
            raise SurgeryError(f"'{path}' is the model itself. Write the picture to another path.")
        picture.save(path)
    return picture


def _shader(model: Model, by: CostName) -> Shader:
    # A plain picture does not wait for numpy.
    from protosurgeon.reports.running.costs import costs_of
    from protosurgeon.reports.running.shading import shades
    from protosurgeon.surgery.endpoints import declare
    from protosurgeon.verification.settings import Settings

    copy = model.copy()
    declare(copy)
    costs = costs_of(copy, Settings(batch_size=1), measure=by != "weights")
    if by == "time" and costs.seconds is None:
        raise SurgeryError(f"--shade time needs a run. {costs.notes[-1]}")
    return partial(shades, costs, by)
