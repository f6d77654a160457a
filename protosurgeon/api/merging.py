"""The verb that makes one model of several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from protosurgeon.api.job import Job
from protosurgeon.api.options import Names, Rewriting, assignments, name_list
from protosurgeon.errors import SurgeryError
from protosurgeon.formats import loading
from protosurgeon.formats.loading import Source
from protosurgeon.graph import names
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import guessing
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing
from protosurgeon.surgery import combinations, wiring
from protosurgeon.surgery.endpoints import adjust_inputs, declare
from protosurgeon.surgery.merge import side_by_side
from protosurgeon.surgery.publishing import publish
from protosurgeon.surgery.scopes import checked_scopes, default_scopes

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from protosurgeon.analysis.verify.verdicts import Verification


def merge(
    models: Mapping[str, Source] | Sequence[Source],
    *,
    scope: Names = None,
    connect: Mapping[str, str] | Iterable[str] | None = None,
    share: Mapping[str, Names] | Iterable[str] | None = None,
    combine: combinations.Combination | None = None,
    outputs: Names = None,
    **options: Unpack[Rewriting],
) -> Model:
    """One model from several, each under a scope: the keys of `models`, `scope`, or the files' stems."""
    sources = list(models.values() if isinstance(models, Mapping) else models)
    if isinstance(models, str) or len(sources) < 2:
        raise SurgeryError("A merge takes two or more models.")
    with Job(sources, options, Rewriting) as job:
        named = name_list(scope) or (list(models) if isinstance(models, Mapping) else [])
        scopes = (
            checked_scopes(named, len(sources))
            if named
            else default_scopes(list(map(loading.path_of, sources)))
        )

        def load() -> dict[str, Model]:
            parts = dict(zip(scopes, job.load(), strict=True))
            for part in parts.values():
                publish(part)
            return parts

        merged = side_by_side(load())
        merged.notes.append(f"Scopes: {', '.join(scopes)}.")
        connections = _connections(merged, scopes, connect, share)
        wanted = merged.resolve(name_list(outputs))
        is_trained = merged.outputs or merged.is_trained
        if not wanted and (combine or is_trained or options.get("verify")):
            wanted = _likely_outputs(merged, scopes, connections.values(), one_each=bool(combine))
        wires = {target.name: source.name for target, source in connections.items()}
        operands = list(map(merged.graph.tensor, wanted.values()))
        if connections:
            wiring.connect(merged.graph, connections, keep=operands)
        merged.outputs = wanted
        merged.inputs = {
            key: name for key, name in merged.inputs.items() if _is_placeholder(merged, name)
        }
        merged.restrict()
        adjust_inputs(merged, job.input_shape, job.values)
        if combine:
            combined = combinations.combine(merged.graph, combine, operands)
            merged.outputs = {combined.name: combined.name}
        if merged.outputs:
            notes = len(merged.notes)
            declare(merged)
            del merged.notes[notes:]
        job.freeze_if_bare(merged)

        def verify() -> Verification:
            from protosurgeon.analysis.verify.merges import COMBINERS, verify_merge

            sums = (
                {
                    f"{combinations.COMBINED}:0": (
                        COMBINERS[combine],
                        [tensor.name for tensor in operands],
                    )
                }
                if combine
                else {}
            )
            reshaped = [merged.tensor(name).name for name in job.input_shape]
            return verify_merge(merged.copy(), load(), wires, sums, reshaped, job.settings)

        return job.finish(merged, verify)


def _connections(
    merged: Model, scopes: Sequence[str], connect: Any, share: Any
) -> dict[Tensor, Tensor]:
    """For each tensor that is fed anew, its source. Shared placeholders are added on the way."""
    pairs = [
        (merged.tensor(target, merged.inputs), merged.tensor(str(source)))
        for target, source in assignments(connect, "--connect", "dec/z=enc/logits").items()
    ]
    for name, members in _shares(share).items():
        members = members or [
            f"{scope}/{name}" for scope in scopes if _has(merged, f"{scope}/{name}")
        ]
        if len(members) < 2:
            inputs = listing(guessing.placeholders(merged.graph), most=6)
            raise SurgeryError(
                f"Fewer than two of the models have an input '{name}' to share. Their inputs are {inputs}; "
                f"name the ones you mean, as in --share {name}=a/x,b/input."
            )
        tensors = [merged.tensor(member, merged.inputs) for member in members]
        pairs += wiring.share(merged.graph, names.node_of(name), tensors).items()
    if twice := [
        target for target, times in Counter(target for target, _ in pairs).items() if times > 1
    ]:
        raise SurgeryError(
            f"{listing(twice)} would be fed twice. Name it in only one --connect or --share."
        )
    return dict(pairs)


def _is_placeholder(model: Model, name: str) -> bool:
    return names.node_of(name) in model.graph and model.graph[name].op in kinds.PLACEHOLDERS


def _has(model: Model, name: str) -> bool:
    return name in model.inputs or names.node_of(name) in model.graph


def _shares(share: Mapping[str, Names] | Iterable[str] | None) -> dict[str, list[str]]:
    if isinstance(share, Mapping):
        return {name: name_list(members) for name, members in share.items()}
    texts = [share] if isinstance(share, str) else list(share or ())
    spelled_out = [
        item
        for text in texts
        for item in ([text] if "=" in text else (f"{x}=" for x in name_list(text)))
    ]
    return _shares(assignments(spelled_out, "--share", "image=a/x,b/input"))


def _likely_outputs(
    merged: Model, scopes: Sequence[str], consumed: Iterable[Tensor], one_each: bool
) -> dict[str, str]:
    """The outputs of every part, less those that feed another part."""
    feeding = set(consumed)
    found: dict[str, str] = {}
    for scope in scopes:
        declared = {
            key: name for key, name in merged.outputs.items() if name.startswith(f"{scope}/")
        }
        own = declared or {
            node.name: node.name for node in guessing.likely_outputs(merged.graph.find(scope=scope))
        }
        own = {key: name for key, name in own.items() if merged.graph.tensor(name) not in feeding}
        if one_each and len(own) > 1:
            raise SurgeryError(
                f"'{scope}' has the outputs {listing(own)}. Pick the ones to combine with --outputs."
            )
        found |= own
    merged.notes.append(f"Took {listing(found)} as the outputs. --outputs names others.")
    return found
