"""The verbs that read and write models without changing them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.job import Job, write
from protosurgeon.api.options import Converting, Loading
from protosurgeon.formats import loading
from protosurgeon.formats.loading import How, Source
from protosurgeon.formats.saving import Destination
from protosurgeon.model.model import Model, require_graph
from protosurgeon.passes.annotate import annotate_shapes
from protosurgeon.support.paths import PathLike
from protosurgeon.support.wording import count
from protosurgeon.surgery.endpoints import adjust_inputs

if TYPE_CHECKING:
    from typing_extensions import Unpack


def load(source: Source, **options: Unpack[Loading]) -> Model:
    """Opens a model. The result is yours to edit: what you passed in stays as it is."""
    return Job([source], options, Loading, needs_graph=False).load()[0]


def save(
    model: Source,
    output: PathLike,
    *,
    format: str | None = None,
    force: bool = False,
    name: str = "model",
) -> None:
    """Writes a model as it stands, faults and all. The suffix picks the format, unless `format` does."""
    destination, opened = Destination(output, format, force, name), loading.view(model, How())
    require_graph(opened)
    destination.protect(opened.files())
    destination.require_room_for(opened)
    write(opened, destination)


def convert(model: Source, *, add_shapes: bool = False, **options: Unpack[Converting]) -> Model:
    """The same graph, written to `output` in another format. It never prunes or freezes."""
    job = Job([model], options, Converting)
    (result,) = job.load()
    adjust_inputs(result, job.input_shape, job.values)
    if add_shapes:
        result.notes.append(
            f"Recorded the shapes of {count(annotate_shapes(result.graph), 'node')}."
        )
    return job.finish(result)


def infer_shapes(model: Source, **options: Unpack[Converting]) -> Model:
    """The same model, with every node's shapes recorded as TensorFlow infers them."""
    return convert(model, add_shapes=True, **options)
