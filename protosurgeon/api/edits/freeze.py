"""The verb that turns variables and tables into constants."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api import verifying
from protosurgeon.api.changes import choose_signatures, narrow
from protosurgeon.api.options.by_verb import FreezeOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import deliver, destination_of, require_sound
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.model.model import Model
from protosurgeon.passes.recurrent.cudnn import spell_out_cudnn
from protosurgeon.surgery.freeze import freezing
from protosurgeon.surgery.freeze.load_time import require_no_python
from protosurgeon.surgery.publishing import publish

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(FreezeOptions)
def freeze(model: Source, **options: Unpack[FreezeOptions]) -> Model:
    """Returns only what the outputs need, with variables and tables as constants.

    Args:
        model: The trained model to freeze.
    """
    choices = freezing.Choices(
        only=name_list(options["only"]),
        keep=name_list(options["keep"]),
        moving_averages=options["moving_averages"],
        expose_state=options["expose_state"],
        keep_devices=options["keep_devices"],
    )
    sources = sources_of([model], options)
    destination = destination_of(sources, options)
    with sources.blaming_faults():
        (result,) = sources.load(destination)
        choose_signatures(result, options, destination)
        changes = narrow(result, options)
        publish(result)
        freezing.freeze(result, choices)
        require_no_python(result)
        if choices.moving_averages:
            changes = changes.with_preparation(freezing.take_moving_averages)
        if not choices.keep_devices:
            changes = changes.with_preparation(lambda source: spell_out_cudnn(source.graph))
        # Variables that were left unfrozen on request may lose their values in a bare GraphDef.
        is_partial = choices.only or choices.keep
        require_sound(result, sources, None if is_partial else destination)
        verifying.prove_rewrite(result, sources, changes, options)
        return deliver(result, destination)
