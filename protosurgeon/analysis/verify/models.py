"""Verifies one model against another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from protosurgeon.analysis.verify.pairs import Twins, full_name
from protosurgeon.analysis.verify.proof import Input, Settings, prove
from protosurgeon.analysis.verify.subject import Subject
from protosurgeon.analysis.verify.verdicts import Verdict, Verification
from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.ops.shapes import ShapeLike
from protosurgeon.passes.annotate import annotate_for_cuts
from protosurgeon.passes.batch_norm import FUSED_NORMS
from protosurgeon.passes.control_flow.inline import inline_calls
from protosurgeon.passes.inputs import value_for
from protosurgeon.support.wording import listing

Names = dict[str, str]
"""From the name that the user knows to a tensor's full name in one model."""


class Request(NamedTuple):
    """What to compare, and on what. A name of the form `a=b` is `a` in the reference and `b` in the result."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    input_shape: Mapping[str, ShapeLike]
    values: Mapping[str, Any]
    settings: Settings


def verify_models(reference: Model, result: Model, request: Request) -> Verification:
    """Both models are used up."""
    spares = (
        [model.copy() for model in (reference, result)]
        if reference.graph.library or result.graph.library
        else []
    )
    verification = _verify(reference, result, request)
    statuses = {verdict.status for verdict in verification.outputs}
    if spares and "unproved" in statuses and "mismatch" not in statuses:
        # The tensors further up lie inside functions, where they cannot be fetched.
        for spare in spares:
            inline_calls(spare.graph, keep={node.name for node in spare.graph})
        return _verify(spares[0], spares[1], request)
    return verification


def _verify(reference: Model, result: Model, request: Request) -> Verification:
    inputs, outputs, input_shape, values, settings = request
    notes: list[str] = []
    models = (reference, result)
    variables = {node.name for node in reference.variables}
    carriers = (
        node.name
        for node in result.graph.find(op="PlaceholderWithDefault")
        if node.name in variables
    )
    result.state |= {name: f"{name}/next" for name in carriers if f"{name}/next" in result.graph}
    fetched = (
        _named(models, outputs, "outputs") if outputs else _common_outputs(reference, result, notes)
    )
    later_ports = _later_ports(models, fetched)
    for side, ports in zip(fetched, later_ports, strict=True):
        side |= ports
    if len(signatures := reference.collections.signatures) > 1 and not outputs:
        notes.append(
            f"Compared one of the signatures {listing(signatures)}. --signature picks another."
        )
    fed = _named(models, inputs, "inputs")
    pinned = {
        label: full_name(name)
        for label, name in reference.resolve(values, reference.inputs).items()
    }
    fed[0].update(pinned)
    _add_needed_inputs(models, fed, fetched, notes)

    other_defaults = list(_other_defaults(models, fed))
    annotate_for_cuts(reference.graph, map(reference.graph.tensor, fed[0].values()))

    subjects = []
    for model, title, own_inputs, own_outputs in zip(
        models, ("the reference", "the result"), fed, fetched, strict=True
    ):
        found = {_find(model, label, model.inputs): shape for label, shape in input_shape.items()}
        if model is reference:
            model.resolve(input_shape, model.inputs)
        own_shapes = {
            name: shape for name, shape in found.items() if name and name in own_inputs.values()
        }
        title = f"'{model.origin.path}'" if model.origin.path else title
        subjects.append(
            Subject(
                model,
                title,
                own_inputs.values(),
                own_outputs.values(),
                own_shapes,
                settings.allow_side_effects,
            )
        )

    # An input that only the result has goes by its own name, which the reference does not use.
    common = {label: fed[0].get(label) or fed[1][label] for label in (*fed[0], *fed[1])}
    renamed = {common[label]: name for label, name in fed[1].items()}
    renamed |= {fetched[0][label]: name for label, name in fetched[1].items()}
    pair = Twins(
        subjects[0], subjects[1], renamed, [{common[label] for label in side} for side in fed]
    )
    feedable = {}
    for label, name in common.items():
        candidates = [
            model.graph.tensor(side[label])
            for model, side in zip(models, fed, strict=True)
            if label in side
        ]
        tensor = max(
            reversed(candidates),
            key=lambda tensor: sum(size is not None for size in tensor.shape or ()),
        )
        feedable[label] = Input(
            name, tensor, value_for(tensor, values[label]) if label in values else None
        )
    compared = {
        label: name
        for label, name in fetched[0].items()
        if label not in later_ports[0] or pair.can_compare(name)
    }
    verdicts = prove(pair, feedable, compared, settings)
    shown = [
        verdict
        for verdict in verdicts
        if verdict.output not in later_ports[0] or verdict.status == "mismatch"
    ]
    return Verification([*shown, *other_defaults], notes)


def _later_ports(models: Sequence[Model], fetched: Sequence[Names]) -> tuple[Names, Names]:
    """Those of the outputs that are named as whole nodes. Batch norm's hold scratch memory."""
    sides: tuple[Names, Names] = ({}, {})
    for label in fetched[0]:
        nodes = [model.graph[side[label]] for model, side in zip(models, fetched, strict=True)]
        is_whole = all(
            model.outputs.get(label, label) == node.name
            for model, node in zip(models, nodes, strict=True)
        )
        if is_whole and not any(node.op in FUSED_NORMS for node in nodes):
            for ours, theirs in zip(nodes[0].outputs[1:], nodes[1].outputs[1:], strict=False):
                if ours.name not in fetched[0]:
                    sides[0][ours.name], sides[1][ours.name] = ours.name, theirs.name
    return sides


def _other_defaults(models: Sequence[Model], fed: Sequence[Names]) -> Iterator[Verdict]:
    """Every trial feeds the inputs, so none would show this."""
    for label in (label for label in fed[0] if label in fed[1]):
        nodes = [model.graph[side[label]] for model, side in zip(models, fed, strict=True)]
        if all(node.op == "PlaceholderWithDefault" for node in nodes):
            ours, theirs = (constants.value_of(node.inputs[0]) for node in nodes)
            if (
                ours is not None
                and theirs is not None
                and repr(ours.tolist()) != repr(theirs.tolist())
            ):
                yield Verdict(
                    label, "mismatch", None, "This input has another default than in the reference."
                )


def _find(model: Model, label: str, keys: Mapping[str, str]) -> str | None:
    name = keys.get(label) or keys.get(label.removesuffix(":0")) or label
    return full_name(name) if names.node_of(name) in model.graph else None


def _named(models: Sequence[Model], typed: Iterable[str], role: str) -> tuple[Names, Names]:
    sides: tuple[Names, Names] = ({}, {})
    for label in typed:
        ours, _, theirs = label.partition("=")
        for model, side, name in zip(models, sides, (ours, theirs or ours), strict=True):
            side[ours] = model.tensor(name, getattr(model, role)).name
    return sides


def _common_outputs(reference: Model, result: Model, notes: list[str]) -> tuple[Names, Names]:
    ours, theirs = reference.likely_outputs(), result.likely_outputs()
    found = {
        label: (_find(reference, label, ours), _find(result, label, theirs))
        for label in (*theirs, *ours)
    }
    for label in (
        ours.keys() & reference.inputs.keys() - result.outputs.keys()
    ):  # the input took the key's name
        found[label] = found[label][0], _find(result, f"{label}_1", {})
        found.pop(f"{label}_1", None)
    common = {label: (a, b) for label, (a, b) in found.items() if a and b}
    if not common and len(ours) == len(theirs) == 1:
        ((label, a),), ((other, b),) = ours.items(), theirs.items()
        notes.append(f"Compared output '{label}' with '{other}'.")
        return {label: full_name(a)}, {label: full_name(b)}
    if not common:
        raise SurgeryError(
            f"The models have no output in common: one has {listing(ours, 3)}, the other {listing(theirs, 3)}. "
            "Pair them with --outputs A=B."
        )
    notes.append(f"Took {listing(common)} as the outputs.")
    if apart := [label for label in found if label not in common]:
        notes.append(f"Did not compare {listing(apart)}, which only one of the models has.")
    return {label: a for label, (a, _) in common.items()}, {
        label: b for label, (_, b) in common.items()
    }


def needed_placeholders(model: Model, inputs: Iterable[str], outputs: Iterable[str]) -> list[Node]:
    """Those that the outputs need besides the inputs, and that have no default to go by."""
    graph = model.graph
    fed = list(map(graph.tensor, inputs))
    needed = walks.upstream(
        (tensor.node for name in outputs if (tensor := graph.tensor(name)) not in fed), stop=fed
    )
    return [
        node
        for node in graph.find(op=kinds.PLACEHOLDERS)
        if node in needed
        and node.name not in model.assets
        and node.name not in model.state
        and (
            node.op != "PlaceholderWithDefault"
            or (not model.inputs and _default_hides_something(node))
        )
    ]


def _default_hides_something(node: Node) -> bool:
    """A flag is fed false and a float is varied. Other defaults are sizes, which a guess would break."""
    dtype = node.attrs["dtype"]
    return bool(dtype == "bool" or dtype.is_float)


def _add_needed_inputs(
    models: Sequence[Model],
    fed: tuple[Names, Names],
    fetched: tuple[Names, Names],
    notes: list[str],
) -> None:
    """The result's placeholders cut the reference too. The reference's feed only placeholders of the result."""
    reference, result = models
    for model, side, outputs in zip(
        reversed(models), reversed(fed), reversed(fetched), strict=True
    ):
        keys = {full_name(name): key for key, name in model.inputs.items()}
        for node in needed_placeholders(model, side.values(), outputs.values()):
            name = _as_fed(node)
            if model is reference and node.op == "PlaceholderWithDefault" and result.inputs:
                continue  # the result was made with that default, and does not take it as an input
            label = keys.get(name, names.canonical(name))
            twin = _find(reference, label, reference.inputs) if model is result else name
            label = next((known for known, ours in fed[0].items() if ours == twin), label)
            side[label] = name
            if twin:
                fed[0][label] = twin
    only_ours, only_theirs = ([label for label in a if label not in b] for a, b in (fed, fed[::-1]))
    if len(only_ours) == len(only_theirs) == 1:
        fed[1][only_ours[0]] = fed[1].pop(only_theirs[0])
        notes.append(f"Fed '{only_ours[0]}' and '{only_theirs[0]}' alike.")


def _as_fed(placeholder: Node) -> str:
    """A placeholder that stands for one port of a cut node is fed by that port's name."""
    for reader, port in placeholder.output.uses:
        if reader.op == "IdentityN" and placeholder.name == f"{reader.name}/input_{port}":
            return f"{reader.name}:{port}"
    return placeholder.output.name
