"""The models that a verb was given, and how each is opened."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from protosurgeon.api.options.parsing import input_shapes, name_list
from protosurgeon.api.options.shared import Loading
from protosurgeon.errors import SurgeryError
from protosurgeon.formats import loading
from protosurgeon.formats.loading import How, Source
from protosurgeon.formats.saving import Destination
from protosurgeon.graph.check import find_faults, refusal
from protosurgeon.model.model import Model, require_graph
from protosurgeon.model.signatures.interface import DEFAULT_SIGNATURE
from protosurgeon.support.wording import count

_DEFAULT_TAGS = {"serve"}


class Sources(NamedTuple):
    """The models as they were given. Each call of `load` or `view` opens them anew."""

    given: Sequence[Source]
    hows: Sequence[How]
    needs_graph: bool = True
    """False where a checkpoint without a graph will do."""

    def protect_from(self, destination: Destination) -> None:
        """Refuses a destination that is one of the given paths, before anything is loaded."""
        destination.protect(loading.path_of(source) for source in self.given)

    def load(self, destination: Destination | None = None) -> list[Model]:
        """Returns models to edit. It refuses a destination that would replace a file of theirs."""
        models = self._open(loading.load)
        if destination:
            destination.protect(file for model in models for file in model.files())
        return models

    def view(self) -> list[Model]:
        """Returns models to look at, which spares copying them."""
        return self._open(loading.view)

    @contextmanager
    def blaming_faults(self) -> Iterator[None]:
        """Turns a crash on a broken source into a refusal that names the fault.

        Passes trust a node to fit its op. Checking that beforehand would slow every sound graph.
        """
        try:
            yield
        except SurgeryError:
            raise
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
            for model in self.view():
                if faults := find_faults(model.graph, every_attr=True):
                    raise refusal(faults[0]) from error
            raise

    def _open(self, opener: Callable[[Source, How], Model]) -> list[Model]:
        models = [opener(source, how) for source, how in zip(self.given, self.hows, strict=True)]
        if self.needs_graph:
            for model in models:
                require_graph(model)
        _require_signatures_and_tags(models, self.hows)
        return models


def sources_of(given: Sequence[Source], options: Loading, needs_graph: bool = True) -> Sources:
    """Pairs each model with its share of the options. An empty value stands for none."""
    tags = options["tags"]
    if len(given) == 1 and isinstance(tags, list | tuple):
        tags = ",".join(tags)
    rows = zip(
        _one_each(given, options["checkpoint"], "--checkpoint"),
        _one_each(given, options["signature"], "--signature"),
        _one_each(given, tags, "--tags"),
        _one_each(given, options["assets"], "--assets"),
        _one_each(given, options["custom_objects"], "--custom-objects"),
        strict=True,
    )
    hows = []
    for checkpoint, signature, own_tags, assets, custom_objects in rows:
        how = How(
            checkpoint=checkpoint or None,
            signature=signature or None,
            tags=None if own_tags is None else name_list(own_tags),  # a graph may have no tags
            assets=assets or None,
            allow_code=options["allow_code"],
            custom_objects=custom_objects or None,
            input_shape=input_shapes(options.get("input_shape")),
        )
        hows.append(how)
    return Sources(given, hows, needs_graph)


def _one_each(models: Sequence[Source], given: object, flag: str) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if len(values) == 1:
        return [values[0] for _ in models]
    if len(values) != len(models):
        raise SurgeryError(
            f"Give {flag} once, or once for each of {count(len(models), 'model')}, "
            f"not {len(values)} times."
        )
    return values


def _require_signatures_and_tags(models: Sequence[Model], hows: Sequence[How]) -> None:
    """Refuses a signature or tags that none of the models has, unless they are the defaults."""
    for how in hows:
        if how.signature and how.signature not in _signatures_of(models):
            raise SurgeryError(
                f"--signature names '{how.signature}', but the model has no signatures. "
                "Leave it out."
            )
        if how.tags and set(how.tags) not in _tag_sets_of(models):
            raise SurgeryError(
                f"--tags names '{','.join(how.tags)}', but the model has no graph with those tags. "
                "Leave it out."
            )


def _signatures_of(models: Sequence[Model]) -> list[str]:
    keys = [key for model in models for key in model.signatures]
    return [DEFAULT_SIGNATURE, *keys]


def _tag_sets_of(models: Sequence[Model]) -> list[set[str]]:
    tag_sets = [set(model.collections.proto.meta_info_def.tags) for model in models]
    return [_DEFAULT_TAGS, *tag_sets]
