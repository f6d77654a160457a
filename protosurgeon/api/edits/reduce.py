"""The verb that shrinks a model to the part that makes something fail."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from protosurgeon.api.changes import narrow
from protosurgeon.api.options.by_verb import ReduceOptions
from protosurgeon.api.options.verb import verb
from protosurgeon.api.results import deliver, destination_of, require_sound
from protosurgeon.api.sources import sources_of
from protosurgeon.errors import SurgeryError, VerificationError
from protosurgeon.formats.loading import Source
from protosurgeon.formats.saving import BARE_FORMATS, FOLDER_FORMATS, Destination
from protosurgeon.model.model import Model
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.support.wording import count, listing
from protosurgeon.surgery.endpoints import keep_main_signature
from protosurgeon.surgery.freeze.freezing import Choices, freeze
from protosurgeon.surgery.publishing import publish
from protosurgeon.surgery.reduce.commands import Command
from protosurgeon.surgery.reduce.search import Search, Test
from protosurgeon.surgery.trimming import trim

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MAX_OPS_LISTED = 8
_WORDS_COMPARED = 16


@verb(ReduceOptions)
def reduce(model: Source, **options: Unpack[ReduceOptions]) -> Model:
    """Returns the smallest part of a model that still fails a test, a command or an export.

    `fails` is a function that takes a model and returns True where it fails, or a shell command.

    Args:
        model: The model to shrink. It is frozen, unless it is written in a format with variables.
    """
    sources = sources_of([model], options)
    destination = destination_of(sources, options)
    fails = _test_of(options, destination)
    with sources.blaming_faults():
        (whole,) = sources.load(destination)
        narrow(whole, options)
        _flatten(whole, freezes=destination is None or destination.format in BARE_FORMATS)
    if not fails(whole.copy()):
        raise SurgeryError("The whole model does not fail, so there is nothing to look for.")
    search = Search(fails)
    result = search.shrink(whole)

    ops = dict.fromkeys(node.op for node in result.graph.topological())
    telling = [op for op in ops if op not in ("Placeholder", "Const")] or ops
    result.notes = [
        *whole.notes,
        f"Tried {count(search.tries, 'part')} of {count(len(whole.graph), 'node')}. "
        f"The smallest that fails has {listing(telling, most=_MAX_OPS_LISTED)}.",
    ]
    require_sound(result, sources, destination)
    return deliver(result, destination)


def _flatten(model: Model, freezes: bool) -> None:
    """Leaves one signature and no calls, so that the model can be cut anywhere."""
    keep_main_signature(model, "Use --signature to reduce another signature.")
    publish(model)
    if freezes and model.is_trained:
        freeze(model, Choices())
    inline_calls(model.graph)
    trim(model)


def _test_of(options: ReduceOptions, destination: Destination | None) -> Test:
    fails = options["fails"]
    has_target = bool(options["target"] or options["target_ops"])
    if has_target == (fails is not None):
        raise SurgeryError("Say what fails, with either --fails 'COMMAND {}' or --target.")
    if fails is None:
        return _Export(options)
    if isinstance(fails, str):
        return Command(fails, partial(_write, format=destination.format if destination else "pb"))
    return fails


def _write(model: Model, folder: Path, format: str) -> Path:
    path = folder / ("model" if format in FOLDER_FORMATS else f"model.{format}")
    deliver(model, Destination(path, format))
    return path


class _Export:
    """A model fails where its export is refused for the same cause as that of the first one."""

    def __init__(self, options: ReduceOptions) -> None:
        self._options = options
        self._cause: str | None = None
        self._verifies = False

    def __call__(self, model: Model) -> bool:
        if self._cause is not None:
            return self._cause in self._causes(model)
        causes = self._causes(model)
        if not causes:
            self._verifies = True
            causes = self._causes(model)
        self._cause = next(iter(causes), None)
        return bool(causes)

    def _causes(self, model: Model) -> list[str]:
        """Returns why an export is refused, in words that do not depend on the nodes' names."""
        # A reduction with a test of the user's does not wait for these imports.
        from protosurgeon.api.edits.export import export
        from protosurgeon.targets.catalog import choose
        from protosurgeon.targets.obstacles import ObstacleError

        target = self._options["target"]
        target_ops = self._options["target_ops"]
        opset = self._options["opset"]
        choose(target, target_ops, opset)  # A wrong option is no failure of the model.
        try:
            export(model, target=target, target_ops=target_ops, opset=opset, verify=self._verifies)
        except ObstacleError as error:
            return [f"{one.op} {_without_details(one.reason)}" for one in error.obstacles]
        except VerificationError:
            return ["verification"]
        except SurgeryError as error:
            return [_without_details(str(error))]
        return []


def _without_details(message: str) -> str:
    """Returns the first words of a message, less its quoted names and its numbers."""
    first_sentence = message.partition(". ")[0]
    words = re.findall(r"[A-Za-z]+", re.sub(r"'[^' ]*'|\"[^\" ]*\"", "", first_sentence))
    return " ".join(words[:_WORDS_COMPARED])
