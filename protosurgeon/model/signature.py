"""The inputs and outputs that a model declares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import TensorInfo


def _dropping_the_index(method: Callable[..., Any]) -> Any:
    def change(self: Endpoints, *arguments: Any, **options: Any) -> Any:
        vars(self).pop("keys_by_node", None)
        return method(self, *arguments, **options)

    return change


class Endpoints(dict[str, str]):
    """The inputs or the outputs: a dict from the key that users know each by, to its name.

    Passes ask about every node, so it keeps an index, which each change of the dict drops.
    """

    __setitem__ = _dropping_the_index(dict.__setitem__)
    __delitem__ = _dropping_the_index(dict.__delitem__)
    __ior__ = _dropping_the_index(dict.__ior__)
    clear = _dropping_the_index(dict.clear)
    pop = _dropping_the_index(dict.pop)
    popitem = _dropping_the_index(dict.popitem)
    setdefault = _dropping_the_index(dict.setdefault)
    update = _dropping_the_index(dict.update)

    @cached_property
    def keys_by_node(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, name in self.items():
            found.setdefault(names.node_of(name), []).append(key)
        return found

    def renamed(self, renaming: Renaming) -> Endpoints:
        """A signature's key stays, and a key that is only the tensor's name follows it."""
        if renaming.nodes and not any(name in self.keys_by_node for name in renaming.nodes):
            return self
        renamed = Endpoints()
        for key, name in self.items():
            new_name = renaming.reference(name)
            renamed[new_name if key == name else key] = new_name
        return renamed

    def restricted(self, graph: Graph) -> Endpoints:
        present = {key: name for key, name in self.items() if names.node_of(name) in graph}
        return self if len(present) == len(self) else Endpoints(present)


class Signature:
    """Model has a property for each field, which describes it."""

    def __init__(self) -> None:
        self.inputs = Endpoints()
        self.outputs = Endpoints()
        self.state: dict[str, str] = {}

    def follow_replacement(self, old: Tensor, new: Tensor) -> None:
        """Makes each output that was one tensor another."""
        for key in self.outputs.keys_by_node.get(old.node.name, ()):
            if names.canonical(self.outputs[key]) == old.reference:
                self.outputs[key] = new.reference
        for fed, fetched in self.state.items():
            if fetched == old.reference:
                self.state[fed] = new.reference

    def copy(self) -> Signature:
        copy = Signature()
        copy.inputs.update(self.inputs)
        copy.outputs.update(self.outputs)
        copy.state.update(self.state)
        return copy

    def rename(self, renaming: Renaming) -> None:
        self.inputs = self.inputs.renamed(renaming)
        self.outputs = self.outputs.renamed(renaming)
        self.state = {
            renaming.reference(fed): renaming.reference(fetched)
            for fed, fetched in self.state.items()
        }

    def restrict(self, graph: Graph) -> None:
        self.inputs = self.inputs.restricted(graph)
        self.outputs = self.outputs.restricted(graph)
        self.state = {
            fed: fetched
            for fed, fetched in self.state.items()
            if _is_placeholder(graph, fed) and names.node_of(fetched) in graph
        }

    def absorb(self, other: Signature, scope: str) -> None:
        """Takes over the state. Which inputs and outputs remain depends on how they are wired."""
        self.state |= other.state


def _is_placeholder(graph: Graph, name: str) -> bool:
    node = graph.get(name)
    return node is not None and node.op in kinds.PLACEHOLDERS


def tensors_of(infos: Mapping[str, TensorInfo]) -> dict[str, str]:
    """Returns the tensor behind each key of a SignatureDef's inputs or outputs.

    The components of a sparse or ragged tensor get keys of their own.
    """
    return {label: name for key in sorted(infos) for label, name in _components(key, infos[key])}


def _components(key: str, info: TensorInfo) -> Iterator[tuple[str, str]]:
    if info.HasField("coo_sparse"):
        yield f"{key}/indices", info.coo_sparse.indices_tensor_name
        yield f"{key}/values", info.coo_sparse.values_tensor_name
        yield f"{key}/dense_shape", info.coo_sparse.dense_shape_tensor_name
    for index, component in enumerate(info.composite_tensor.components):
        yield from _components(f"{key}/{index}", component)
    if info.name:
        yield key, info.name
