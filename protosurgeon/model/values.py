"""The value of a variable or a table, in a checkpoint or in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.node import Node
from protosurgeon.graph.versions import declared_shape
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.support.deferred import Deferred, Piece

if TYPE_CHECKING:
    from protosurgeon.graph.tensor_protos import Array
    from protosurgeon.runtime.checkpoints import Checkpoint

SHADOW = "/ExponentialMovingAverage"


@dataclass(frozen=True)
class Stored:
    """A tensor in a checkpoint, or a slice of one."""

    checkpoint: Checkpoint
    key: str
    slice_spec: str = ""
    """The slice in TensorFlow's form: the full shape, then `start,length` or `-` for each axis."""
    is_guess: bool = False
    """True where the key is only the variable's name, since no restore op gave one."""

    def found(self) -> Stored | None:
        """Returns the value under the key that the checkpoint really has, if it has one."""
        if self.key in self.checkpoint.entries:
            return self
        # The object graph of a TensorFlow 2 checkpoint knows each variable by its name.
        key = self.checkpoint.keys_by_name.get(self.key) if self.is_guess else None
        return replace(self, key=key) if key else None

    def shadow(self) -> Stored | None:
        """Returns the value's moving average, which may have been made inside a scope."""
        wanted = self.key + SHADOW
        if wanted in self.checkpoint.entries:
            return replace(self, key=wanted)
        scoped = [key for key in self.checkpoint.orphans(SHADOW) if key.endswith(f"/{wanted}")]
        return replace(self, key=scoped[0]) if len(scoped) == 1 else None

    @property
    def dtype(self) -> DType:
        return DType.of(self.checkpoint.entries[self.key].dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        whole = self.checkpoint.entries[self.key].shape
        is_slice_of_it = self.slice_spec.split()[:-1] == [str(size) for size in whole]
        if not self.slice_spec or not is_slice_of_it:
            return whole
        axes = zip(whole, self._slices(), strict=True)
        return tuple(len(range(size)[part]) for size, part in axes)

    def read(self) -> Array:
        from protosurgeon.graph import tensor_protos

        stored = self.checkpoint.read(self.key, remember=bool(self.slice_spec))
        whole = tensor_protos.as_array(stored, self.dtype)
        return whole[self._slices()] if self.slice_spec else whole

    def _slices(self) -> tuple[slice, ...]:
        extents = self.slice_spec.split()[-1]
        return tuple(map(_slice, extents.split(":")))


def _slice(extent: str) -> slice:
    start, comma, length = extent.partition(",")
    return slice(int(start), int(start) + int(length)) if comma else slice(None)


@dataclass(frozen=True)
class Held:
    """A value that is in memory."""

    array: Array
    dtype: DType

    def found(self) -> Held:
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def read(self) -> Array:
        return self.array


Value: TypeAlias = Stored | Held


class Declaration(NamedTuple):
    """What a variable's node says about its value."""

    name: str
    dtype: DType
    shape: shapes.Shape

    @staticmethod
    def of(variable: Node) -> Declaration:
        return Declaration(variable.name, variable.attrs["dtype"].base, declared_shape(variable))


def fitting(variable: Declaration, value: Value | None) -> Value:
    """Returns the value, once it is sure to exist and to have the variable's dtype and shape."""
    name, dtype, shape = variable
    if value is None:
        raise SurgeryError(
            f"Variable '{name}' has no value. Name its checkpoint with --checkpoint."
        )
    source = "its value"
    key = ""
    if isinstance(value, Stored):
        source = f"the checkpoint '{value.checkpoint.prefix}'"
        key = "" if value.key == name else f" (key '{value.key}')"
    advice = "If that is not this graph's checkpoint, name the right one with --checkpoint."
    found = value.found()
    if found is None:
        raise SurgeryError(f"Variable '{name}'{key} is missing from {source}. {advice}")
    if found.dtype != dtype or not shapes.compatible(shape, found.shape):
        wanted = f"{dtype}{shapes.show(shape)}"
        actual = f"{found.dtype}{shapes.show(found.shape)}"
        raise SurgeryError(f"Variable '{name}' is {wanted}, but {source} has {actual}. {advice}")
    return found


class DeferredValue(Deferred):
    """The bytes of a value, which is read only when they are needed."""

    def __init__(self, value: Value) -> None:
        super().__init__(byte_size(value))
        self._value = value

    def _fetch(self) -> Piece:
        return self._value.read().ravel().view("uint8").data


def byte_size(value: Value) -> int:
    return math.prod(value.shape) * value.dtype.itemsize
