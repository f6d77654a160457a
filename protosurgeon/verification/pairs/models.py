"""Verifies one model against another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from protosurgeon.errors import RunError
from protosurgeon.formats.metagraph import choose_signature
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.functions import calls
from protosurgeon.model.model import Model
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes.annotate import annotate_for_cuts
from protosurgeon.support.wording import listing
from protosurgeon.verification.pairs.ends import Ends, Matching
from protosurgeon.verification.pairs.two_models import TwoModels
from protosurgeon.verification.pairs.unrunnable import Detour, op_without_kernel
from protosurgeon.verification.proof import prove, spot_check
from protosurgeon.verification.settings import Settings
from protosurgeon.verification.verdicts import Effort, Verdict, Verification


@dataclass(frozen=True)
class Request:
    """What to compare. A name of the form `a=b` is `a` in the reference and `b` in the result."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    input_shape: Mapping[str, ShapeLike] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    """The inputs of the reference that are set to one value."""
    settings: Settings = field(default_factory=Settings)
    every_signature: bool = False
    """Whether to compare all signatures of the reference, and not only the chosen one."""


def verify_models(reference: Model, result: Model, request: Request) -> Verification:
    """Tells whether two models compute the same. Both are used up."""
    signatures = list(reference.signatures)
    if not request.every_signature or len(signatures) < 2:
        return _verify(reference, result, request)
    if not result.signatures:
        note = f"Compared one of the signatures {listing(signatures)}. --signature picks another."
        verification = _verify(reference, result, request)
        return replace(verification, notes=[*verification.notes, note])

    verdicts = []
    efforts = []
    for key in signatures:
        if key not in result.signatures:
            verdicts.append(Verdict(key, "mismatch", None, "The result has lost this signature."))
            continue
        verification = _verify_signature(reference.copy(), result.copy(), key, request)
        verdicts += [replace(one, output=f"{key}: {one.output}") for one in verification.outputs]
        efforts.append(verification.tried)
    notes = [f"Compared the signatures {listing(signatures)}."]
    return Verification(verdicts, notes, sum(efforts, start=Effort()))


def measure_models(reference: Model, result: Model, request: Request) -> Verification:
    """Returns the error of each output on the user's feeds, or on usual inputs."""
    matching = _match(reference, result, request)
    return spot_check(_pair(matching, request), request.settings)


def _verify_signature(reference: Model, result: Model, key: str, request: Request) -> Verification:
    """Compares one signature, with those of the user's options that name an input of it."""
    others = {label for signature in reference.signatures.values() for label in signature.inputs}
    choose_signature(reference, key)
    choose_signature(result, key)
    others -= reference.inputs.keys()
    own = replace(
        request,
        input_shape={
            name: item for name, item in request.input_shape.items() if name not in others
        },
        values={name: item for name, item in request.values.items() if name not in others},
        settings=replace(
            request.settings, ignored_feeds=[*request.settings.ignored_feeds, *others]
        ),
    )
    return _verify(reference, result, own)


def _verify(reference: Model, result: Model, request: Request) -> Verification:
    matching = _match(reference, result, request)
    other_defaults = list(_other_defaults(matching))
    has_calls = _has_calls(matching.reference) or _has_calls(matching.result)
    originals = (reference.copy(), result.copy()) if has_calls else None

    detour = Detour(matching, request.settings.allow_side_effects)
    pair, verification = _prove_around(detour, matching, request)
    if originals and not verification.differs and not detour.nodes and not pair.has_draws:
        # The proof has inlined calls, as our own passes do. TensorFlow must agree with that.
        as_they_are = _pair(_match(*originals, request), request, inlines=False)
        checked = spot_check(as_they_are, request.settings)
        verification = checked if checked.differs else verification

    verdicts = [
        verdict
        for verdict in verification.outputs
        if verdict.output not in matching.unnamed or not verdict.is_proved
    ]
    lost = "The result has lost this output. --outputs names those to compare."
    verdicts += [Verdict(label, "mismatch", None, lost) for label in matching.lost]
    notes = list(matching.notes)
    if pair.held:
        notes.append(f"Kept {listing(pair.held)}, which the result lacks, at inference.")
    return Verification([*verdicts, *other_defaults], notes, verification.tried)


def _prove_around(
    detour: Detour, matching: Matching, request: Request
) -> tuple[TwoModels, Verification]:
    """Proves what can be run here, and makes a detour around each op that turns out not to."""
    while True:
        pair = _pair(matching, request)
        try:
            return pair, detour.complete(prove(pair, request.settings))
        except RunError as error:
            op = op_without_kernel(error)
            if op is None or not detour.avoid(op):
                raise


def _match(reference: Model, result: Model, request: Request) -> Matching:
    _declare_state(reference, result)
    return Matching(reference, result, request.inputs, request.outputs, request.values)


def _pair(matching: Matching, request: Request, inlines: bool = True) -> TwoModels:
    graph = matching.reference.model.graph
    annotate_for_cuts(graph, [graph.tensor(name) for name in matching.reference.inputs.values()])
    allow_side_effects = request.settings.allow_side_effects
    return TwoModels(matching, request.input_shape, request.values, allow_side_effects, inlines)


def _declare_state(reference: Model, result: Model) -> None:
    """Marks the result's inputs that carry the reference's variables, which no file records."""
    for variable in reference.variables:
        carrier = result.graph.get(variable.name)
        is_carried = carrier is not None and carrier.op == "PlaceholderWithDefault"
        if is_carried and f"{variable.name}/next" in result.graph:
            result.state[variable.name] = f"{variable.name}/next"


def _has_calls(side: Ends) -> bool:
    graph = side.model.graph
    if not graph.library:
        return False
    needed = walks.upstream(graph[name] for name in side.outputs.values())
    inner = [node for body in graph.library.bodies(needed) for node in body]
    return any(calls.is_plain_call(node) for node in (*needed, *inner))


def _other_defaults(matching: Matching) -> Iterator[Verdict]:
    """Yields a verdict for each input whose default has changed, which no trial would show."""
    sides = (matching.reference, matching.result)
    for label in matching.reference.inputs:
        if label not in matching.result.inputs:
            continue
        nodes = [side.model.graph[side.inputs[label]] for side in sides]
        if any(node.op != "PlaceholderWithDefault" for node in nodes):
            continue
        ours, theirs = (constants.value_of(node.inputs[0]) for node in nodes)
        if ours is not None and theirs is not None and repr(ours.tolist()) != repr(theirs.tolist()):
            detail = "This input has another default than in the reference."
            yield Verdict(label, "mismatch", None, detail)
