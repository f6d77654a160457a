"""One way to call a model: its inputs and its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, TensorLike
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.runtime.schemas import SignatureDef
from protosurgeon.support.arguments import require


def _dropping_the_index(method: Callable[..., Any]) -> Any:
    def change(self: Endpoints, *arguments: Any, **options: Any) -> Any:
        vars(self).pop("keys_by_node", None)
        return method(self, *arguments, **options)

    return change


class Endpoints(dict[str, str]):
    """The inputs or the outputs: a dict from the key that users know each by, to its name.

    Passes ask about every node, so it keeps an index, which each change of the dict drops.
    """

    __delitem__ = _dropping_the_index(dict.__delitem__)
    __ior__ = _dropping_the_index(dict.__ior__)
    clear = _dropping_the_index(dict.clear)
    pop = _dropping_the_index(dict.pop)
    popitem = _dropping_the_index(dict.popitem)
    setdefault = _dropping_the_index(dict.setdefault)
    update = _dropping_the_index(dict.update)

    @staticmethod
    def of(tensors: Mapping[str, TensorLike]) -> Endpoints:
        require("tensors", tensors, Mapping[str, TensorLike])
        return Endpoints({key: _name_of(tensor) for key, tensor in tensors.items()})

    def __setitem__(self, key: str, tensor: TensorLike) -> None:
        self.update({key: _name_of(tensor)})

    @cached_property
    def keys_by_node(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, name in self.items():
            found.setdefault(names.node_of(name), []).append(key)
        return found

    def renamed(self, renaming: Renaming, keep_keys: bool) -> Endpoints:
        """A key that is only the tensor's name follows it, unless `keep_keys` is set."""
        if renaming.nodes and not any(name in self.keys_by_node for name in renaming.nodes):
            return self
        renamed = {}
        for key, name in self.items():
            new_name = renaming.reference(name)
            follows = key == name and not keep_keys
            renamed[new_name if follows else key] = new_name
        return Endpoints(renamed)

    def restricted(self, graph: Graph) -> Endpoints:
        present = {key: name for key, name in self.items() if names.node_of(name) in graph}
        return self if len(present) == len(self) else Endpoints(present)

    def expand(self, keys: Iterable[str]) -> list[str]:
        """Replaces the key of a sparse or ragged tensor by those of its components."""
        expanded = []
        for key in keys:
            components = [other for other in self if _is_component(other, key)]
            expanded += components if components and key not in self else [key]
        return expanded


def _name_of(tensor: TensorLike) -> str:
    """Returns a name with its port where it can, since a bare one could be taken for a key."""
    if isinstance(tensor, str):
        return tensor
    if isinstance(tensor, Node):
        return tensor.output.name if tensor.outputs else tensor.name
    if isinstance(tensor, Tensor):
        return tensor.name
    raise TypeError(f"Expected a tensor, a node or a name, not {type(tensor).__name__}.")


def _is_component(key: str, whole: str) -> bool:
    parent, _, part = key.rpartition("/")
    return parent == whole and (part.isdecimal() or part in ("indices", "values", "dense_shape"))


class Trace(NamedTuple):
    """The traced Python function that a signature of TensorFlow 2 wraps."""

    function: str
    inputs: tuple[str, ...]
    """The signature's key for each of the function's arguments."""
    outputs: tuple[str, ...]
    """The signature's key for each of the function's results."""
    copies: tuple[str, ...] = ()
    """The root object's traces that equal the function, since TensorFlow traces code twice."""


class Signature:
    """One way to call a model. Give each input and output as a tensor, a node or a name."""

    def __init__(self, inputs: Mapping[str, TensorLike], outputs: Mapping[str, TensorLike]) -> None:
        self._inputs = Endpoints.of(inputs)
        self._outputs = Endpoints.of(outputs)
        self.stored = SignatureDef(method_name="tensorflow/serving/predict")
        """The SignatureDef as it was loaded, whose names are stale. This is not a stable API."""
        self.trace: Trace | None = None
        """The function that the signature wrapped when it was loaded. This is not a stable API."""

    @property
    def inputs(self) -> Endpoints:
        """A dict from each input's key to its name in the graph."""
        return self._inputs

    @inputs.setter
    def inputs(self, tensors: Mapping[str, TensorLike]) -> None:
        self._inputs = tensors if tensors is self._inputs else Endpoints.of(tensors)

    @property
    def outputs(self) -> Endpoints:
        """A dict from each output's key to its name in the graph."""
        return self._outputs

    @outputs.setter
    def outputs(self, tensors: Mapping[str, TensorLike]) -> None:
        self._outputs = tensors if tensors is self._outputs else Endpoints.of(tensors)

    def copy(self) -> Signature:
        """Returns a signature that can be changed independently of this one."""
        copy = Signature(self.inputs, self.outputs)
        copy.stored = self.stored
        copy.trace = self.trace
        return copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self._tensors() == other._tensors()

    def _tensors(self) -> list[dict[str, str]]:
        """Returns the inputs and the outputs, spelled so that `x` equals `x:0`."""
        return [
            {key.removesuffix(":0"): names.canonical(name) for key, name in endpoints.items()}
            for endpoints in (self.inputs, self.outputs)
        ]

    def __repr__(self) -> str:
        return f"Signature(inputs={self.inputs}, outputs={self.outputs})"
