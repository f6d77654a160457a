"""The verb that compares the numbers of two models."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.api import verifying
from protosurgeon.api.changes import changes_of
from protosurgeon.api.options.by_verb import VerifyOptions
from protosurgeon.api.options.parsing import name_list
from protosurgeon.api.options.verb import verb
from protosurgeon.api.sources import sources_of
from protosurgeon.formats.loading import Source

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from protosurgeon.verification.verdicts import Verification


@verb(VerifyOptions)
def verify(reference: Source, result: Source, **options: Unpack[VerifyOptions]) -> Verification:
    """Runs two models on the same inputs, and returns a verdict on each output.

    An input or output of the form `a=b` is `a` in the reference and `b` in the result.

    Args:
        reference: The model that is taken to be right.
        result: The model to judge.
    """
    inputs = name_list(options["inputs"])
    outputs = name_list(options["outputs"])
    changes = changes_of(options)
    sources = sources_of([reference, result], options)
    with sources.blaming_faults():
        trusted, judged = sources.load()
        every_signature = not (inputs or outputs or any(how.signature for how in sources.hows))
        return verifying.compare(
            trusted, judged, inputs, outputs, changes, options, every_signature=every_signature
        )
