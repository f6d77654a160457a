"""The verb that makes one model of several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from protosurgeon.api import verifying
from protosurgeon.api.changes import adjust
from protosurgeon.api.options.by_verb import MergeOptions
from protosurgeon.api.options.parsing import assignments, name_list, shared_inputs
from protosurgeon.api.options.verb import verb
from protosurgeon.api.resizing import at_old_sizes
from protosurgeon.api.results import deliver, destination_of, freeze_if_bare, require_sound
from protosurgeon.api.sources import Sources, sources_of
from protosurgeon.errors import SurgeryError
from protosurgeon.formats import loading
from protosurgeon.formats.loading import How, Source
from protosurgeon.formats.saving import Destination
from protosurgeon.model.model import Model
from protosurgeon.support.arguments import require
from protosurgeon.surgery import connections
from protosurgeon.surgery.endpoints import split_keys
from protosurgeon.surgery.merge import side_by_side
from protosurgeon.surgery.publishing import publish
from protosurgeon.surgery.scopes import checked_scopes, default_scopes

if TYPE_CHECKING:
    from typing_extensions import Unpack


@verb(MergeOptions)
def merge(
    models: Mapping[str, Source] | Sequence[Source], **options: Unpack[MergeOptions]
) -> Model:
    """Returns one model that contains several, each under its own name scope.

    Args:
        models: Two or more models, as a dict by scope or as a list. The scopes of a list are the
            stems of its files, unless `scope` names others.
    """
    require("models", models, Mapping[str, Any] | str | Sequence[Any])
    given = list(models.values() if isinstance(models, Mapping) else models)
    if isinstance(models, str) or len(given) < 2:
        raise SurgeryError("A merge takes two or more models.")
    sources = sources_of(given, options)
    destination = destination_of(sources, options)
    scopes = _scopes(models, name_list(options["scope"]))
    with sources.blaming_faults():
        merged = side_by_side(_load_parts(sources, scopes, destination))
        merged.notes.append(f"Scopes: {', '.join(scopes)}.")
        wires = _wire(merged, scopes, options)
        changes = adjust(merged, options)
        combined = None
        if options["combine"]:
            combined = connections.combine_outputs(merged, options["combine"])
        connections.complete_signature(merged)
        freeze_if_bare(merged, destination)

        require_sound(merged, sources, destination)
        if changes.before_resizing:
            proved = merge(models, **at_old_sizes(options))
            verifying.prove_rewrite(merged, Sources([proved], [How()]), changes, options)
        else:
            load_parts = partial(_load_parts, sources, scopes)
            joints = connections.Joints(wires, combined)
            verifying.prove_merge(merged, load_parts, joints, changes, options)
        if any("=" in name for name in name_list(options["outputs"])):
            publish(merged)  # The proof knows only the nodes of the parts.
        return deliver(merged, destination)


def _scopes(models: Mapping[str, Source] | Sequence[Source], named: Sequence[str]) -> list[str]:
    if named:
        return checked_scopes(named, len(models))
    if isinstance(models, Mapping):
        return checked_scopes(list(models), len(models))
    return default_scopes([loading.path_of(source) for source in models])


def _load_parts(
    sources: Sources, scopes: Sequence[str], destination: Destination | None = None
) -> dict[str, Model]:
    parts = sources.load(destination)
    for part in parts:
        publish(part)
    return dict(zip(scopes, parts, strict=True))


def _wire(merged: Model, scopes: Sequence[str], options: MergeOptions) -> dict[str, str]:
    """Applies --connect, --share and --outputs, and returns the source of each connected tensor."""
    connect = assignments(options["connect"], "--connect", "dec/z=enc/logits")
    found = connections.find_connections(merged, scopes, connect, shared_inputs(options["share"]))
    named = split_keys(name_list(options["outputs"]), merged.outputs, "--outputs")
    resolved = merged.resolve(named.values())
    outputs = {key: resolved[name] for key, name in named.items()}
    combines = options["combine"] is not None
    needs_outputs = merged.outputs or merged.is_trained or combines or options["verify"]
    if needs_outputs and not outputs:
        outputs = connections.guess_outputs(merged, scopes, found.values(), one_each=combines)
    return connections.connect(merged, found, outputs)
