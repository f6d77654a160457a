"""The verb that tells what changed between two models."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api.options.shared import Loading
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source
from protosurgeon.reports.comparing.models import compare
from protosurgeon.reports.diff import Diff

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(Loading)
def diff(a: Source, b: Source, **options: Unpack[Loading]) -> Diff:
    """Returns what changed from one model to another. The result is true if anything did.

    Args:
        a: The earlier model.
        b: The later model.
    """
    earlier, later = sources_of([a, b], options).view()
    return compare(earlier, later)
