"""The values of variables and tables, which are read when they are first needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.node import Node
from protosurgeon.graph.versions import declared_shape
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType

if TYPE_CHECKING:
    from protosurgeon.graph.arrays import Array
    from protosurgeon.runtime.checkpoints import Checkpoint

SHADOW = "/ExponentialMovingAverage"


@dataclass(frozen=True)
class Stored:
    """A tensor in a checkpoint, or a slice of one."""

    checkpoint: Checkpoint
    key: str
    slice_spec: str = ""
    """As TensorFlow spells it: the full shape, and then `start,length` or `-` for each axis."""
    is_guess: bool = False
    """Whether the key is only the variable's name, since no restore op gave one."""

    def found(self) -> Stored | None:
        """Itself where the checkpoint has the key, or what the checkpoint's object graph files under a guess."""
        if self.key in self.checkpoint.entries:
            return self
        key = self.checkpoint.keys_by_name.get(self.key) if self.is_guess else None
        return replace(self, key=key) if key else None

    def shadow(self) -> Stored | None:
        """Its moving average, which may have been made inside a scope."""
        entries, wanted = self.checkpoint.entries, self.key + SHADOW
        if wanted in entries:
            return replace(self, key=wanted)
        scoped = [key for key in self.checkpoint.orphans(SHADOW) if key.endswith(f"/{wanted}")]
        return replace(self, key=scoped[0]) if len(scoped) == 1 else None

    @property
    def dtype(self) -> DType:
        return DType.of(self.checkpoint.entries[self.key].dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        whole = self.checkpoint.entries[self.key].shape
        if not self.slice_spec or self.slice_spec.split()[:-1] != list(map(str, whole)):
            return whole
        return tuple(
            len(range(size)[part]) for size, part in zip(whole, self._slices(), strict=True)
        )

    def _slices(self) -> tuple[slice, ...]:
        extents = [extent.split(",") for extent in self.slice_spec.split()[-1].split(":")]
        return tuple(
            slice(None) if len(e) < 2 else slice(int(e[0]), int(e[0]) + int(e[1])) for e in extents
        )

    def read(self) -> Array:
        from protosurgeon.graph import arrays

        whole = arrays.as_array(
            self.checkpoint.read(self.key, remember=bool(self.slice_spec)), self.dtype
        )
        return whole[self._slices()] if self.slice_spec else whole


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
    name: str
    dtype: DType
    shape: shapes.Shape

    @staticmethod
    def of(variable: Node) -> Declaration:
        return Declaration(variable.name, variable.attrs["dtype"].base, declared_shape(variable))


def fitting(variable: Declaration, value: Value | None) -> Value:
    """The value, once it is sure to exist and to have the variable's dtype and shape."""
    name, dtype, shape = variable
    if value is None:
        raise SurgeryError(
            f"Variable '{name}' has no value. Name its checkpoint with --checkpoint."
        )
    found = value.found()
    source = (
        f"the checkpoint '{value.checkpoint.prefix}'" if isinstance(value, Stored) else "its value"
    )
    advice = "Is that the checkpoint of this graph? --checkpoint names another."
    if found is None:
        key = f" (key '{value.key}')" if isinstance(value, Stored) and value.key != name else ""
        raise SurgeryError(f"Variable '{name}'{key} is missing from {source}. {advice}")
    if found.dtype != dtype or not shapes.compatible(shape, found.shape):
        wanted, actual = f"{dtype}{shapes.show(shape)}", f"{found.dtype}{shapes.show(found.shape)}"
        raise SurgeryError(f"Variable '{name}' is {wanted}, but {source} has {actual}. {advice}")
    return found


def byte_size(value: Value) -> int:
    return (shapes.size(value.shape) or 0) * value.dtype.itemsize
