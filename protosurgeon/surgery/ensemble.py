"""Feeds several models from common inputs, and sums their outputs by weight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saver import remove_savers
from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes.devices import clear_devices
from protosurgeon.passes.inputs import feedable_dtype, pass_on_ports, placeholder_behind
from protosurgeon.support.wording import count, listing, not_found
from protosurgeon.surgery import wiring
from protosurgeon.surgery.endpoints import declare
from protosurgeon.surgery.merge import side_by_side
from protosurgeon.surgery.trimming import trim

WEIGHT_TOLERANCE = 1e-4


class Selection(NamedTuple):
    """How the user named the inputs, or the outputs."""

    names: Sequence[str]
    collections: Sequence[str]


class Ensemble(NamedTuple):
    model: Model
    wires: dict[str, str]
    """For each input of a member, the common one that feeds it."""
    terms: dict[str, list[str]]
    """For each summed output, those of the members."""


def checked_weights(weights: Sequence[float] | None, models: int) -> list[float]:
    if models < 2:
        raise SurgeryError("An ensemble takes two or more models.")
    if weights is None:
        return [1 / models] * models
    if len(weights) != models:
        raise SurgeryError(f"{count(models, 'model')} need as many --weights, not {len(weights)}.")
    if not abs(sum(weights) - 1) <= WEIGHT_TOLERANCE:
        raise SurgeryError(f"The --weights add up to {sum(weights):g}. Make them add up to 1.")
    return list(weights)


def ensemble(
    members: Sequence[Model], weights: Sequence[float], inputs: Selection, outputs: Selection
) -> Ensemble:
    """The members are used up."""
    in_collections = [
        pair
        for ends in (inputs, outputs)
        for pair in zip(ends.collections, _named(members[0], ends), strict=False)
    ]
    for member in members:
        declare(member, _named(member, inputs), _named(member, outputs))
    first, notes = members[0], [*members[0].notes]
    unsummable = [
        key
        for key, name in first.outputs.items()
        if not feedable_dtype(first.graph.tensor(name)).is_float
    ]
    if unsummable and (
        outputs.names or outputs.collections or len(unsummable) == len(first.outputs)
    ):
        raise SurgeryError(
            f"{listing(unsummable)} cannot be summed, since only floats can. Name others in --outputs."
        )
    if unsummable:
        notes.append(f"Left out {listing(unsummable)}, which cannot be summed.")
    fed = _columns(members, "inputs", is_ordered=bool(inputs.names or inputs.collections))
    fetched = _columns(members, "outputs", is_ordered=bool(outputs.names or outputs.collections))
    fetched = {key: column for key, column in fetched.items() if key not in unsummable}

    for index, member in enumerate(members):
        member.outputs = {key: column[index].name for key, column in fetched.items()}
        member.notes = []
        member.collections.proto.ClearField("signature_def")
        remove_savers(member)
        trained = [name for name, value in member.weights.variables.items() if value.found()]
        trim(member, also=map(member.graph.__getitem__, [*trained, *member.weights.tables]))
        clear_devices(member.graph)
    model = side_by_side({f"model_{index}": member for index, member in enumerate(members)})
    graph, model.notes = model.graph, notes

    terms = {key: [tensor.name for tensor in column] for key, column in fetched.items()}
    member_inputs = {key: [tensor.name for tensor in column] for key, column in fed.items()}
    connections: dict[Tensor, Tensor] = {}
    common = {}
    for key, column in fed.items():
        name = _final_name(graph, key, "input")
        connections |= wiring.share(
            graph, name, [placeholder_behind(tensor).output for tensor in column]
        )
        common[key] = graph.tensor(name)
    sums = {
        key: _weighted_sum(graph, _final_name(graph, key, "sum"), column, weights)
        for key, column in fetched.items()
    }
    if connections:
        wiring.connect(graph, connections, keep=list(sums.values()))
    model.inputs, model.outputs = _give_ports(graph, common), _give_ports(graph, sums)
    for collection, key in in_collections:
        model.collections.set_names(
            collection, [model.tensor(key, model.inputs if key in fed else model.outputs).name]
        )
    model.restrict()
    wires = {name: common[key].name for key, own in member_inputs.items() for name in own}
    return Ensemble(
        model, wires, {graph.tensor(model.outputs[key]).name: own for key, own in terms.items()}
    )


def _named(member: Model, ends: Selection) -> list[str]:
    found = []
    for key in ends.collections:
        held = member.collections.names(key)
        if not held:
            raise not_found(
                "collection of tensors",
                key,
                member.collections.proto.collection_def,
                f"'{member.origin.path}'",
            )
        if len(set(held)) > 1:
            raise SurgeryError(
                f"The collection '{key}' of '{member.origin.path}' holds {listing(held)}. Name one tensor instead."
            )
        found.append(held[0])
    return [*found, *ends.names]


def _columns(members: Sequence[Model], role: str, is_ordered: bool) -> dict[str, list[Tensor]]:
    """For each input or output of the first member, the corresponding tensor of every member."""
    keys = list(getattr(members[0], role))
    columns: dict[str, list[Tensor]] = {key: [] for key in keys}
    for member in members:
        own: dict[str, str] = getattr(member, role)
        by_name = own.keys() == set(keys) and not is_ordered
        if not by_name and (len(own) != len(keys) or not (is_ordered or len(keys) == 1)):
            raise SurgeryError(
                f"The {role} do not fit each other: '{members[0].origin.path}' has {listing(keys)}, and "
                f"'{member.origin.path}' has {listing(own)}. Name common ones with --{role}, or "
                "rename them: `transform` has rename_node."
            )
        for key, own_key in zip(keys, keys if by_name else own, strict=True):
            columns[key].append(member.graph.tensor(own[own_key]))
    return columns


def _final_name(graph: Graph, key: str, role: str) -> str:
    """The key itself, unless it names a later port, which an IdentityN has to give."""
    name, port = names.split(key)
    return graph.unique_name(names.legalize(name) + (f"/{role}_{port}" if port else ""))


def _weighted_sum(
    graph: Graph, name: str, tensors: Sequence[Tensor], weights: Sequence[float]
) -> Tensor:
    wiring.common_shape(tensors, "sum")
    terms = [
        graph.add_under(name, "Mul", tensor, weight, name="weighted")
        for tensor, weight in zip(tensors, weights, strict=True)
    ]
    return graph.add("AddN", *terms, name=name).output


def _give_ports(graph: Graph, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Makes each tensor go by its key. Where keys name later ports, their readers read an IdentityN."""
    by_node: dict[str, dict[int, Tensor]] = {}
    for key, tensor in tensors.items():
        by_node.setdefault(names.node_of(key), {})[names.split(key)[1]] = tensor
    for name, ports in by_node.items():
        if max(ports):
            if 0 in ports:
                ports[0].node.name = graph.unique_name(
                    f"{name}/{'input' if ports[0].node.op in kinds.PLACEHOLDERS else 'sum'}_0"
                )
            node = graph.add("NoOp", name=name)
            pass_on_ports(node, ports)
            graph.unchecked.redirect(
                {tensor: Tensor(node, port) for port, tensor in ports.items()}, spare=[node]
            )
    return {
        key: key if max(by_node[names.node_of(key)]) else tensor.node.name
        for key, tensor in tensors.items()
    }
