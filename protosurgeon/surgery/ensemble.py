"""Feeds several models from common inputs, and sums their outputs by weight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.formats.saver import remove_savers
from protosurgeon.graph import names, walks
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes.devices import clear_devices
from protosurgeon.passes.inputs import feedable_dtype, pass_on_ports, placeholder_behind
from protosurgeon.support.wording import count, listing, not_found
from protosurgeon.surgery import wiring
from protosurgeon.surgery.endpoints import declare, give_keys, split_keys
from protosurgeon.surgery.merge import side_by_side
from protosurgeon.surgery.trimming import trim

WEIGHT_TOLERANCE = 1e-4

_Counterparts: TypeAlias = dict[str, list[Tensor]]
"""For each key of the first member's inputs or outputs, the matching tensor of every member."""


class Selection(NamedTuple):
    """The inputs, or the outputs, that the user named directly or by their collections."""

    names: Sequence[str]
    collections: Sequence[str]

    @property
    def is_given(self) -> bool:
        return bool(self.names or self.collections)


class Ensemble(NamedTuple):
    """An ensemble, with what a verification needs to know of its wiring."""

    model: Model
    wires: dict[str, str]
    """For each input of a member, the common input that feeds it."""
    terms: dict[str, list[str]]
    """For each summed output, the outputs of the members."""


def checked_weights(weights: Sequence[float] | None, models: int) -> list[float]:
    """Returns one weight for each model. They are equal by default, and add up to 1."""
    if models < 2:
        raise SurgeryError("An ensemble takes two or more models.")
    if weights is None:
        return [1 / models] * models
    if len(weights) != models:
        raise SurgeryError(f"{count(models, 'model')} need as many --weights, not {len(weights)}.")
    adds_up = abs(sum(weights) - 1) <= WEIGHT_TOLERANCE  # False for NaN too
    if not adds_up:
        raise SurgeryError(f"The --weights add up to {sum(weights):g}. Make them add up to 1.")
    return list(weights)


def ensemble(
    members: Sequence[Model], weights: Sequence[float], inputs: Selection, outputs: Selection
) -> Ensemble:
    """Builds the ensemble, and uses the members up. Each member carries its own state."""
    first = members[0]
    collections = [*inputs.collections, *outputs.collections]
    key_in_collection = {name: _only_tensor_in(first, name) for name in collections}
    for member in members:
        _declare_member(member, inputs, outputs)
    unsummable = _unsummable_outputs(first, are_named=outputs.is_given)
    notes = list(first.notes)
    if unsummable:
        notes.append(f"Left out {listing(unsummable)}, which cannot be summed.")
    fed = _counterparts(members, "inputs", by_position=inputs.is_given)
    fetched = _counterparts(members, "outputs", by_position=outputs.is_given)
    for key in unsummable:
        del fetched[key]

    for index, member in enumerate(members):
        member.outputs = {key: tensors[index].name for key, tensors in fetched.items()}
        _strip_member(member)
    model = side_by_side({f"model_{index}": member for index, member in enumerate(members)})
    model.notes = notes
    result = _wire(model, fed, fetched, weights)
    for collection, key in key_in_collection.items():
        tensor = model.tensor(key, model.inputs if key in fed else model.outputs)
        model.collections.set_names(collection, [tensor.name])
    model.restrict()
    for state_input, state_output in model.state.items():
        model.inputs[state_input] = state_input
        model.outputs[state_output] = state_output
    return result


def _only_tensor_in(member: Model, collection: str) -> str:
    held = member.collections.names(collection)
    where = f"'{member.origin.path}'"
    if not held:
        known = member.collections.proto.collection_def
        raise not_found("collection of tensors", collection, known, where)
    if len(set(held)) > 1:
        raise SurgeryError(
            f"The collection '{collection}' of {where} holds {listing(held)}. "
            "Name one tensor instead."
        )
    return held[0]


def _selected(member: Model, selection: Selection) -> list[str]:
    from_collections = [_only_tensor_in(member, name) for name in selection.collections]
    return [*from_collections, *selection.names]


def _declare_member(member: Model, inputs: Selection, outputs: Selection) -> None:
    """Declares the inputs to share and the outputs to sum. State is neither, unless it is named."""
    named_inputs = split_keys(_selected(member, inputs), member.inputs, "--inputs")
    named_outputs = split_keys(_selected(member, outputs), member.outputs, "--outputs")
    give_keys(member, named_inputs, named_outputs)
    declare(member, named_inputs, named_outputs)
    if not member.state:
        return
    to_sum = dict(member.outputs)
    if not outputs.is_given:
        to_sum = {key: name for key, name in to_sum.items() if name not in member.state.values()}
    state_inputs = set(member.state)
    member.state = _needed_state(member, list(to_sum.values()))
    # The next state may need inputs that the outputs do not.
    declare(member, outputs=[*to_sum, *member.state.values()], cut=False)
    member.outputs = to_sum
    member.inputs = {
        key: name
        for key, name in member.inputs.items()
        if key in named_inputs or names.node_of(name) not in state_inputs
    }


def _needed_state(member: Model, outputs: Sequence[str]) -> dict[str, str]:
    """Returns the state that the outputs depend on, in this call or in a later one."""
    graph = member.graph
    next_state = {graph[fed]: graph[fetched] for fed, fetched in member.state.items()}

    def sources(node: Node) -> list[Node]:
        return [next_state[node]] if node in next_state else node.producers

    needed = walks.reach([graph[name] for name in outputs], sources)
    return {fed: fetched for fed, fetched in member.state.items() if graph[fed] in needed}


def _unsummable_outputs(member: Model, are_named: bool) -> list[str]:
    """Returns the keys of the outputs to leave out. It refuses to leave out all, or a named one."""
    unsummable = [
        key
        for key, name in member.outputs.items()
        if not feedable_dtype(member.graph.tensor(name)).is_float
    ]
    if unsummable and (are_named or len(unsummable) == len(member.outputs)):
        raise SurgeryError(
            f"{listing(unsummable)} cannot be summed, since only float outputs can be. "
            "Choose other outputs with --outputs."
        )
    return unsummable


def _counterparts(
    members: Sequence[Model], role: Literal["inputs", "outputs"], by_position: bool
) -> _Counterparts:
    """Pairs the members' tensors by their keys, or by position where there is only one each."""
    first = members[0]
    keys = list(getattr(first, role))
    found: _Counterparts = {key: [] for key in keys}
    for member in members:
        own: dict[str, str] = getattr(member, role)
        if not by_position and own.keys() == set(keys):
            own_keys = keys
        elif len(own) == len(keys) and (by_position or len(keys) == 1):
            own_keys = list(own)
        else:
            raise SurgeryError(
                f"The models' {role} do not match: '{first.origin.path}' has {listing(keys)}, "
                f"and '{member.origin.path}' has {listing(own)}. Name common ones with --{role}, "
                "or rename them with the transform rename_node."
            )
        for key, own_key in zip(keys, own_keys, strict=True):
            found[key].append(member.graph.tensor(own[own_key]))
    return found


def _strip_member(member: Model) -> None:
    """Leaves what the outputs need, the state, and every variable and table that has a value."""
    member.notes = []
    member.interface.drop(member.signatures)
    remove_savers(member)
    trained = [name for name, value in member.store.variables.items() if value.found()]
    kept = [*trained, *member.store.tables, *member.state.values()]
    trim(member, also=[member.graph[name] for name in kept])
    clear_devices(member.graph)


def _wire(
    model: Model, fed: _Counterparts, fetched: _Counterparts, weights: Sequence[float]
) -> Ensemble:
    """Adds the common inputs and the sums to the merged members, and declares them."""
    graph = model.graph
    connections: dict[Tensor, Tensor] = {}
    common = {}
    for key, tensors in fed.items():
        name = _name_for(graph, key, "input")
        placeholders = [placeholder_behind(tensor).output for tensor in tensors]
        connections |= wiring.share(graph, name, placeholders)
        common[key] = graph.tensor(name)
    sums = {}
    for key, tensors in fetched.items():
        sums[key] = _add_weighted_sum(graph, _name_for(graph, key, "sum"), tensors, weights)
    if connections:
        wiring.connect(graph, connections, keep=list(sums.values()))
    model.inputs = _give_ports(graph, common)
    model.outputs = _give_ports(graph, sums)

    wires = {tensor.name: common[key].name for key, tensors in fed.items() for tensor in tensors}
    terms = {}
    for key, tensors in fetched.items():
        terms[graph.tensor(model.outputs[key]).name] = [tensor.name for tensor in tensors]
    return Ensemble(model, wires, terms)


def _name_for(graph: Graph, key: str, role: Literal["input", "sum"]) -> str:
    """Returns the key's own name, unless it has a later port, which an IdentityN is to give."""
    name, port = names.split(key)
    suffix = f"/{role}_{port}" if port else ""
    return graph.unique_name(names.legalize(name) + suffix)


def _add_weighted_sum(
    graph: Graph, name: str, tensors: Sequence[Tensor], weights: Sequence[float]
) -> Tensor:
    wiring.common_shape(tensors, "sum")
    terms = [
        graph.add_under(name, "Mul", tensor, weight, name="weighted")
        for tensor, weight in zip(tensors, weights, strict=True)
    ]
    return graph.add("AddN", *terms, name=name).output


def _give_ports(graph: Graph, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Makes each tensor go by its key, and returns the name of each in the graph."""
    ports_by_name: dict[str, dict[int, Tensor]] = {}
    for key, tensor in tensors.items():
        name, port = names.split(key)
        ports_by_name.setdefault(name, {})[port] = tensor
    bundled = {name: ports for name, ports in ports_by_name.items() if max(ports) > 0}
    for name, ports in bundled.items():
        _bundle(graph, name, ports)
    return {
        key: key if names.node_of(key) in bundled else tensor.node.name
        for key, tensor in tensors.items()
    }


def _bundle(graph: Graph, name: str, ports: dict[int, Tensor]) -> None:
    """Adds an IdentityN that gives each tensor at its port, and makes the consumers read that."""
    if 0 in ports:
        namesake = ports[0].node
        role = "input" if namesake.op in kinds.PLACEHOLDERS else "sum"
        namesake.name = graph.unique_name(f"{name}/{role}_0")
    bundle = graph.add("NoOp", name=name)
    pass_on_ports(bundle, ports)
    moves = {tensor: Tensor(bundle, port) for port, tensor in ports.items()}
    graph.unchecked.redirect(moves, spare=[bundle])
