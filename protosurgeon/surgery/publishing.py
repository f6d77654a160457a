"""Names nodes after a signature's keys, so that a bare GraphDef is fed and fetched by the keys."""

from __future__ import annotations

from protosurgeon.graph import names
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model
from protosurgeon.passes.inputs import placeholder_behind


def publish(model: Model) -> None:
    """Gives each declared input and output a node that is named after its key."""
    graph = model.graph
    inputs = {key: graph.tensor(name) for key, name in model.inputs.items()}
    outputs = {
        key: graph.tensor(name) for key, name in model.outputs.items() if model.tensors_of(name)
    }
    endpoints = [*inputs.items(), *outputs.items()]
    named_already = [tensor for key, tensor in endpoints if _goes_by(tensor, key)]
    if len(named_already) == len(endpoints):
        return
    publisher = _Publisher(model, {tensor.node.name for tensor in named_already})
    input_names = {key: publisher.name_input(key, tensor) for key, tensor in inputs.items()}
    output_names = {key: publisher.name_output(key, tensor) for key, tensor in outputs.items()}
    model.inputs = input_names
    model.outputs |= output_names


def _goes_by(tensor: Tensor, key: str) -> bool:
    return names.canonical(key) == tensor.reference


class _Publisher:
    """Names one input or output at a time, and returns the name that each has from then on."""

    def __init__(self, model: Model, published: set[str]) -> None:
        self._graph = model.graph
        self._notes = model.notes
        self._published = published
        """The names of the nodes that stand for a key, and so cannot make way for another."""
        self._last_alias: dict[Tensor, Node] = {}

    def name_input(self, key: str, tensor: Tensor) -> str:
        if _goes_by(tensor, key):
            return key
        name = self._claim_name(key)
        if earlier := self._last_alias.get(tensor):
            # The keys of one input form a chain, so the value gets through whichever is fed.
            alias = self._graph.add("Identity", earlier, name=name)
            self._graph.unchecked.redirect({earlier.output: alias.output}, spare=[alias])
        else:
            alias = placeholder_behind(tensor)
            alias.name = name
        self._last_alias[tensor] = alias
        return name

    def name_output(self, key: str, tensor: Tensor) -> str:
        if _goes_by(tensor, key):
            return key
        return self._graph.add("Identity", tensor, name=self._claim_name(key)).name

    def _claim_name(self, key: str) -> str:
        """Returns a free and legal name for a key. An unrelated node of that name is renamed."""
        wanted = key.removesuffix(":0")
        name = names.unique(names.legalize(wanted), self._published)
        self._published.add(name)
        if name in self._graph:
            self._graph[name].name = self._graph.unique_name(name)
        if name != wanted:
            self._notes.append(
                f"The signature key '{key}' cannot be used as a node name, "
                f"so its node is named '{name}'."
            )
        return name
