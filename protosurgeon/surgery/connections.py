"""Joins the parts of a merged model by the names that the user gave, and settles its outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model import guessing
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.support.choices import Combination
from protosurgeon.support.wording import listing
from protosurgeon.surgery import combinations, wiring
from protosurgeon.surgery.endpoints import declare


class Combined(NamedTuple):
    """The output that joins those of the parts. Names are full tensor names."""

    name: str
    how: Combination
    operands: list[str]


class Joints(NamedTuple):
    """How the parts of a merge were joined."""

    wires: dict[str, str]
    """For each tensor that is fed anew, its source, both by their full names."""
    combined: Combined | None


def find_connections(
    merged: Model,
    scopes: Sequence[str],
    connect: Mapping[str, object],
    share: Mapping[str, Sequence[str]],
) -> dict[Tensor, Tensor]:
    """Returns the source of each tensor that is fed anew, and adds the shared placeholders."""
    pairs = [
        (merged.tensor(target, merged.inputs), merged.tensor(str(source)))
        for target, source in connect.items()
    ]
    for name, members in share.items():
        tensors = _tensors_to_share(merged, scopes, name, members)
        pairs += wiring.share(merged.graph, names.node_of(name), tensors).items()
    times_fed = Counter(target for target, _ in pairs)
    if twice := [target for target, times in times_fed.items() if times > 1]:
        raise SurgeryError(
            f"{listing(twice)} would be fed twice. Name it in only one --connect or --share."
        )
    return dict(pairs)


def _tensors_to_share(
    merged: Model, scopes: Sequence[str], name: str, members: Sequence[str]
) -> list[Tensor]:
    """Returns the members' tensors. Without members, it takes the name in every scope."""
    if not members:
        scoped = [f"{scope}/{name}" for scope in scopes]
        members = [
            one for one in scoped if one in merged.inputs or names.node_of(one) in merged.graph
        ]
    if len(members) < 2:
        inputs = listing(guessing.placeholders(merged.graph), most=6)
        raise SurgeryError(
            f"Fewer than two of the models have an input '{name}' to share. Their inputs are "
            f"{inputs}; name the ones you mean, as in --share {name}=a/x,b/input."
        )
    return [merged.tensor(member, merged.inputs) for member in members]


def guess_outputs(
    merged: Model, scopes: Sequence[str], consumed: Collection[Tensor], one_each: bool
) -> dict[str, str]:
    """Returns the outputs of every part, less its state and those that feed another part."""
    graph = merged.graph
    left_out = {*consumed, *(graph.tensor(name) for name in merged.state.values())}
    found: dict[str, str] = {}
    for scope in scopes:
        own = _outputs_of_part(merged, scope)
        own = {key: name for key, name in own.items() if graph.tensor(name) not in left_out}
        if one_each and len(own) > 1:
            raise SurgeryError(
                f"'{scope}' has the outputs {listing(own)}. "
                "Pick the ones to combine with --outputs."
            )
        found |= own
    merged.notes.append(f"Took {listing(found)} as the outputs. --outputs names others.")
    return found


def _outputs_of_part(merged: Model, scope: str) -> dict[str, str]:
    declared = {key: name for key, name in merged.outputs.items() if name.startswith(f"{scope}/")}
    if declared:
        return declared
    nodes = guessing.likely_outputs(merged.graph.find(scope=scope))
    return {node.name: node.name for node in nodes}


def connect(
    merged: Model, connections: Mapping[Tensor, Tensor], outputs: Mapping[str, str]
) -> dict[str, str]:
    """Feeds each tensor from its source, and declares the outputs. Returns the wires, by name."""
    graph = merged.graph
    wires = {target.name: source.name for target, source in connections.items()}
    if connections:
        wiring.connect(graph, connections, keep=[graph.tensor(name) for name in outputs.values()])
    merged.outputs = outputs
    merged.inputs = {
        key: name for key, name in merged.inputs.items() if _is_placeholder(merged, name)
    }
    merged.restrict()
    return wires


def _is_placeholder(model: Model, name: str) -> bool:
    node = model.graph.get(names.node_of(name))
    return node is not None and node.op in kinds.PLACEHOLDERS


def combine_outputs(merged: Model, how: Combination) -> Combined:
    """Replaces the declared outputs by their combination."""
    operands = [merged.graph.tensor(name) for name in merged.outputs.values()]
    node = combinations.combine(merged.graph, how, operands)
    merged.outputs = {node.name: node.name}
    return Combined(node.output.name, how, [tensor.name for tensor in operands])


def complete_signature(merged: Model) -> None:
    """Declares the parts' state as outputs, and the placeholders that the outputs need."""
    merged.restrict()
    declared = set(merged.outputs.values())
    merged.outputs |= {name: name for name in merged.state.values() if name not in declared}
    if merged.outputs:
        notes = list(merged.notes)
        declare(merged)
        merged.notes = notes  # A merge keeps all inputs, so there is no guess to tell of.
