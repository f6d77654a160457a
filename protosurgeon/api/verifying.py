"""The verbs' calls into verification, which is imported only when it runs, since it needs numpy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from protosurgeon.api.changes import Changes
from protosurgeon.api.options.shared import Proving, Verifying
from protosurgeon.api.resizing import prove_new_sizes
from protosurgeon.api.sources import Sources
from protosurgeon.errors import VerificationError
from protosurgeon.graph import names
from protosurgeon.model.model import Model

if TYPE_CHECKING:
    from protosurgeon.surgery.connections import Joints
    from protosurgeon.surgery.ensemble import Ensemble
    from protosurgeon.verification.settings import Settings
    from protosurgeon.verification.verdicts import Verification


def settings_of(options: Proving) -> Settings:
    from protosurgeon.verification.settings import Settings

    feeds = options["feeds"]
    return Settings(
        feeds={} if feeds is None else feeds,
        pixel_range=options["pixel_range"],
        batch_size=options["batch_size"],
        seed=options["seed"],
        atol=options["atol"],
        rtol=options["rtol"],
        allow_side_effects=options["allow_side_effects"],
    )


def compare(
    reference: Model,
    result: Model,
    inputs: Sequence[str],
    outputs: Sequence[str],
    changes: Changes,
    options: Proving,
    *,
    every_signature: bool = False,
    only_measures: bool = False,
) -> Verification:
    """Compares two models, and uses both up. A name `a=b` pairs two different names."""
    from protosurgeon.verification.pairs.models import Request, measure_models, verify_models

    # State that both models expose is an input like any other, and is fed to both alike.
    exposed = _common_state(reference, result, changes)
    for name in exposed:
        del reference.state[changes.former_names.get(name, name)]
        del result.state[name]
    fed = list(dict.fromkeys([*inputs, *_paired(exposed, changes)]))
    settings = settings_of(options)
    request = Request(fed, outputs, changes.input_shape, changes.values, settings, every_signature)
    if only_measures:
        return measure_models(reference, result, request)
    return verify_models(reference, result, request)


def compare_with_source(
    result: Model, sources: Sources, changes: Changes, options: Proving, only_measures: bool = False
) -> Verification:
    """Compares a result with its one source, after changing that on purpose as the result was."""
    if not only_measures:
        prove_new_sizes(result, sources, changes, settings_of(options))
    source = _prepared_source(result, sources, changes)
    copy = result.copy()
    copy.origin.path = None  # Messages then call it the result.
    named = {*changes.named_inputs, *changes.former_names}
    inputs = [key for key in result.inputs if key in named]
    common_state = _common_state(source, result, changes)
    new_state = [fetched for fed, fetched in result.state.items() if fed not in common_state]
    outputs = [key for key, name in result.outputs.items() if names.node_of(name) not in new_state]
    fed = _paired(inputs, changes)
    fetched = _paired(outputs, changes)
    return compare(source, copy, fed, fetched, changes, options, only_measures=only_measures)


def _prepared_source(result: Model, sources: Sources, changes: Changes) -> Model:
    (source,) = sources.load()
    keys = result.interface.keys_of(result.interface.main)
    if keys and keys[0] in source.signatures and not source.outputs:
        source.interface.choose(keys[0])
    for prepare in changes.preparations:
        prepare(source)
    return source


def _common_state(reference: Model, result: Model, changes: Changes) -> list[str]:
    """Returns the result's inputs for the state that the reference exposes too."""
    former = changes.former_names
    return [name for name in result.state if former.get(name, name) in reference.state]


def _paired(keys: Iterable[str], changes: Changes) -> list[str]:
    former = changes.former_names
    return [f"{former[key]}={key}" if key in former else key for key in keys]


def prove_rewrite(result: Model, sources: Sources, changes: Changes, options: Verifying) -> None:
    """Refuses a result that differs from its one source, where --verify asks for that."""
    if options["verify"]:
        verification = compare_with_source(result, sources, changes, options)
        for key in result.interface.distinct():
            if result.signatures[key] in result.interface.live[1:]:
                verification = _with_signature(verification, key, result, sources, changes, options)
        require_passed(result, verification)
    else:
        require_usable_feeds(result, changes, options)


def _with_signature(
    so_far: Verification,
    key: str,
    result: Model,
    sources: Sources,
    changes: Changes,
    options: Proving,
) -> Verification:
    """Adds the comparison of another signature. Of the changes, it takes those to its inputs."""
    source = _prepared_source(result, sources, changes)
    own_nodes = source.signatures[key].inputs.keys_by_node

    def own(by_input: Mapping[str, Any]) -> dict[str, Any]:
        tensors = {source.tensor(name, source.inputs): item for name, item in by_input.items()}
        return {one.name: item for one, item in tensors.items() if one.node.name in own_nodes}

    signature = result.signatures[key]
    cuts = [name for name in signature.inputs if name not in source.signatures[key].inputs]
    own_changes = Changes(own(changes.input_shape), own(changes.values))
    copy = result.copy()
    copy.origin.path = None
    for model in (source, copy):
        model.interface.choose(key)
    # The user's feeds are for the main signature.
    own_options: Proving = {**options, "feeds": None}
    found = compare(source, copy, cuts, list(signature.outputs), own_changes, own_options)
    verdicts = [replace(one, output=f"{key}: {one.output}") for one in found.outputs]
    return replace(so_far, outputs=[*so_far.outputs, *verdicts], tried=so_far.tried + found.tried)


def prove_merge(
    merged: Model,
    load_parts: Callable[[], Mapping[str, Model]],
    joints: Joints,
    changes: Changes,
    options: Verifying,
) -> None:
    """Refuses a merge in which a part differs from its source, where --verify asks for that."""
    if not options["verify"]:
        require_usable_feeds(merged, changes, options)
        return
    from protosurgeon.verification.pairs.merges import COMBINERS, verify_merge

    combinations = {}
    if combined := joints.combined:
        combinations[combined.name] = (COMBINERS[combined.how], combined.operands)
    reshaped = [merged.tensor(name).name for name in changes.input_shape]
    verification = verify_merge(
        merged.copy(), load_parts(), joints.wires, combinations, reshaped, settings_of(options)
    )
    require_passed(merged, verification)


def prove_ensemble(
    ensemble: Ensemble,
    sources: Sources,
    weights: Sequence[float],
    changes: Changes,
    options: Verifying,
) -> None:
    """Refuses an ensemble that is not its members' weighted sum, where --verify asks for that."""
    if not options["verify"]:
        require_usable_feeds(ensemble.model, changes, options)
        return
    from protosurgeon.verification.pairs.merges import verify_merge, weighted_sum

    sums = {name: (weighted_sum(weights), terms) for name, terms in ensemble.terms.items()}
    members = {f"model_{index}": member for index, member in enumerate(sources.load())}
    verification = verify_merge(
        ensemble.model.copy(), members, ensemble.wires, sums, [], settings_of(options)
    )
    require_passed(ensemble.model, verification)


def measure_quantizing(
    quantized: Model, sources: Sources, changes: Changes, options: Verifying
) -> None:
    """Notes how far a quantized model is from its source, where --verify asks for that."""
    if options["verify"]:
        comparison = compare_with_source(quantized, sources, changes, options, only_measures=True)
        report_cost(quantized, comparison)


def report_cost(quantized: Model, comparison: Verification, cause: str = "Quantizing") -> None:
    """Notes the error that rounding caused. It is no failure, unless it cannot be measured."""
    verdicts = comparison.outputs
    if any(verdict.status == "mismatch" and verdict.error is None for verdict in verdicts):
        raise VerificationError(comparison)
    costs = {verdict.output: verdict.error for verdict in verdicts if verdict.error is not None}
    quantized.costs = costs
    if costs:
        errors = ", ".join(f"{error:.2g} in '{output}'" for output, error in costs.items())
        quantized.notes.append(f"{cause} costs a largest error of {errors}.")
    else:
        quantized.notes.append(f"{cause} changed no output on these feeds.")


def require_passed(result: Model, verification: Verification) -> None:
    """Gives a result its verification, or refuses it where that failed."""
    if not verification:
        raise VerificationError(verification)
    result.verification = verification


def require_usable_feeds(result: Model, changes: Changes, options: Proving) -> None:
    """Refuses wrong feeds, even though nothing is verified with them."""
    if options["feeds"] is None:
        return
    from protosurgeon.execute.feeds.given import read_samples

    inputs = {key: result.graph.tensor(name) for key, name in result.likely_inputs().items()}
    pixels = settings_of(options).pixels_to_verify_with()
    next(read_samples(options["feeds"], inputs, pixel_range=pixels, ignored=changes.values), None)
