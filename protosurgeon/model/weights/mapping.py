"""The weights of a model, as users read and change them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.node import Node
from protosurgeon.model import values
from protosurgeon.model.initializers import resource_of
from protosurgeon.model.values import Declaration, Held, Value
from protosurgeon.model.weights import constants, removal
from protosurgeon.model.weights.store import Loose
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.checkpoints import OBJECT_GRAPH
from protosurgeon.support.wording import count, listing, not_found

if TYPE_CHECKING:
    from protosurgeon.graph.tensor_protos import Array
    from protosurgeon.model.model import Model


class Weights(MutableMapping[str, "Array"]):
    """A model's weights by name, as read-only arrays. None is read before it is asked for.

    The names are those of the variables and of the constants that are weights or, for a
    checkpoint without a graph, its keys.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._graph = model.graph
        self._store = model.store

    def __iter__(self) -> Iterator[str]:
        if not self._model.has_graph:
            return iter(list(self._store.loose))
        nodes = self._graph.find(op=kinds.VARIABLES | {"Const"})
        return iter([node.name for node in nodes if self._is_weight(node)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        if not self._model.has_graph:
            return name in self._store.loose
        node = self._graph.get(name) if isinstance(name, str) else None
        return node is not None and self._is_weight(node)

    def __getitem__(self, name: str) -> Array:
        self._require(name)
        if not self._model.has_graph:
            return _read(name, self._store.loose[name].value)
        node = self._graph[name]
        if node.op == "Const":
            return node.value
        return _read(name, values.fitting(Declaration.of(node), self._store.variables[name]))

    def __setitem__(self, name: str, value: Any) -> None:
        _require_name(name)
        if not self._model.has_graph:
            self._set_loose(name, value)
            return
        node = self._graph.get(name)
        if node is not None and node.op in kinds.VARIABLES:
            held = _held(Declaration.of(node), value)
            for other in self._namesakes(node):
                self._store.assign(other.name, held)
        else:
            self._require(name)
            constant = self._graph[name]
            declared = Declaration(name, constant.attrs["dtype"], constant.output.shape)
            constant.value = _held(declared, value).array

    def __delitem__(self, name: str) -> None:
        self._require(name)
        if self._model.has_graph:
            removal.remove(self._model, self._namesakes(self._graph[name]))
        else:
            del self._store.loose[name]

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Gives weights new names, all at once. They are written under those."""
        if not isinstance(new_names, Mapping):
            kind = type(new_names).__name__
            raise TypeError(f"Expected a dict from old names to new ones, not {kind}.")
        for old, new in new_names.items():
            self._require(old)
            _require_name(new)
        if self._model.has_graph:
            self._graph.rename(new_names)
            return
        renamed: dict[str, Loose] = {}
        for old, tensor in self._store.loose.items():
            new = new_names.get(old, old)
            if new in renamed:
                raise SurgeryError(f"Two weights would be named '{new}'. Delete one of them first.")
            renamed[new] = tensor
        self._store.loose = renamed

    def _is_weight(self, node: Node) -> bool:
        if node.op in kinds.VARIABLES:
            value = self._store.variables.get(node.name)
            return value is not None and value.found() is not None
        if node.op != "Const" or not node.attrs["dtype"].is_float:
            return False
        # Beside variables, a constant in mere arithmetic is no weight that was frozen.
        return constants.is_parameter(node) if self._store.variables else constants.is_weight(node)

    def _namesakes(self, node: Node) -> list[Node]:
        """Returns a node, and the other handles to its variable."""
        if node.op not in kinds.VARIABLES:
            return [node]
        value = self._store.variables.get(node.name)
        names = [name for name, other in self._store.variables.items() if other is value]
        handles = [self._graph[name] for name in dict.fromkeys([node.name, *names])]
        return [handle for handle in handles if resource_of(handle) == resource_of(node)]

    def _set_loose(self, name: str, value: Any) -> None:
        """A checkpoint alone declares no shapes, and takes new keys."""
        former = self._store.loose.get(name)
        dtype = former.value.dtype if former else _dtype_of(name, value)
        held = _held(Declaration(name, dtype, None), value)
        self._store.loose[name] = Loose(held, former.source_key if former else None)

    def _require(self, name: object) -> None:
        _require_name(name)
        if name in self:
            return
        error = not_found("weight", str(name), self)
        node = self._graph.get(str(name))
        if node is not None and node.op in kinds.VARIABLES:
            error.args = (f"Variable '{name}' has no value. Load it with its checkpoint.",)
        elif node is not None and node.op == "Const":
            error.args = (
                f"The constant '{name}' is not the weight of any layer. "
                "Read or assign it as model.graph[name].value.",
            )
        raise error

    def __repr__(self) -> str:
        names = list(self)
        return f"<{count(len(names), 'weight')}: {listing(names)}>"


def _require_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"Expected the name of a weight, not {type(name).__name__}.")
    if name in ("", OBJECT_GRAPH):
        raise not_found("weight", name, ())


def _read(name: str, value: Value) -> Array:
    if value.dtype.is_opaque:
        raise SurgeryError(
            f"'{name}' holds a {value.dtype}, which cannot be read as an array. "
            "It can only be deleted."
        )
    array = value.read().view()
    array.flags.writeable = False
    return array


def _as_array(name: str, value: Any, dtype: DType | None) -> Array:
    from protosurgeon.graph import tensor_protos

    try:
        return tensor_protos.as_array(value, dtype)
    except (SurgeryError, TypeError, ValueError) as error:
        raise SurgeryError(
            f"'{name}' needs an array, and this value cannot be converted to one. {error}"
        ) from error


def _dtype_of(name: str, value: Any) -> DType:
    return DType.of(_as_array(name, value, None).dtype)


def _held(weight: Declaration, value: Any) -> Held:
    """Returns a copy of a value, once it is sure to fit. Only Python's numbers are converted."""
    name, dtype, shape = weight
    if hasattr(value, "dtype"):
        given = _dtype_of(name, value)
        if given != dtype and not (dtype.startswith("q") and given == dtype.numpy.name):
            raise SurgeryError(
                f"'{name}' is {dtype}, but the value is {given}. "
                f"If that is intended, convert it first, as with value.astype('{dtype}')."
            )
    array = _as_array(name, value, dtype).copy()
    if not shapes.compatible(shape, array.shape):
        raise SurgeryError(
            f"'{name}' has the shape {shapes.show(shape)}, "
            f"but the value has {shapes.show(array.shape)}."
        )
    return Held(array, dtype)
