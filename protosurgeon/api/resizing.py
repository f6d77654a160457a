"""The proof of --input-shape on a size that was fixed, which comes before the usual proof."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from protosurgeon.api.changes import Changes
from protosurgeon.api.options.shared import DEFAULT_PREFIX, Rewriting
from protosurgeon.api.sources import Sources
from protosurgeon.model.model import Model

if TYPE_CHECKING:
    from protosurgeon.verification.settings import Settings

Options = TypeVar("Options", bound=Rewriting)


def prove_new_sizes(result: Model, sources: Sources, changes: Changes, settings: Settings) -> None:
    """Compares the source at its new sizes with the source as it is, if any fixed size changed.

    The usual proof cannot, since it gives both of its models the new sizes.
    """
    if not changes.input_shape:
        return
    from protosurgeon.verification.resizing import prove_rebuilt, prove_rewritten

    if result.origin.is_built_anew and sources.hows[0].input_shape:
        as_saved = sources._replace(hows=[replace(how, input_shape={}) for how in sources.hows])
        result.notes += prove_rebuilt(as_saved.load()[0], sources.load()[0], settings)
    if source := changes.before_resizing:
        result.notes.append(prove_rewritten(source, changes.input_shape, changes.values, settings))


def at_old_sizes(options: Options) -> Options:
    """Returns the options with which a verb returns its result with the inputs as they were."""
    dropped: dict[str, Any] = dict.fromkeys(("input_shape", "set", "feeds", "output", "format"))
    return cast("Options", {**options, **dropped, "name": DEFAULT_PREFIX})
