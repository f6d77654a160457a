"""TensorProtos to and from numpy arrays, bit for bit.

numpy takes longer to import than a small merge takes to run, so import this module where it is used.
"""

from __future__ import annotations

from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.constants import MAX_CONSTANT_BYTES
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import TensorProto

Array: TypeAlias = NDArray[Any]


_FLOAT_FIELDS = {
    "float32": ("float_val", 4),
    "float64": ("double_val", 8),
    "complex64": ("scomplex_val", 4),
    "complex128": ("dcomplex_val", 8),
}
_OWN_FIELDS = ("bool", "int64", "uint32", "uint64", "string")


def decode(proto: TensorProto) -> Array:
    """The value, read-only: writing to it could not change the proto."""
    dtype = DType.of(proto.dtype).base
    shape = shapes.from_proto(proto.tensor_shape)
    size = shapes.size(shape)

    def refusal(problem: str) -> SurgeryError:
        return SurgeryError(f"A {dtype} constant of shape {shapes.show(shape)} {problem}.")

    if size is None:
        raise refusal("has no definite size")
    if content := proto.tensor_content:
        values = _unpack_strings(content, size) if dtype == "string" else _unpack(content, dtype)
        if len(values) != size:
            raise refusal(f"holds {len(values):,} values")
    else:
        values = _listed_values(proto, dtype)[:size]
        if len(values) < size:
            if size * values.itemsize > MAX_CONSTANT_BYTES:
                raise refusal("would take more than 2 GiB to spell out. Cut it off with --inputs")
            values = _padded(values, size)
    values = values.reshape(cast("tuple[int, ...]", shape))
    values.flags.writeable = False
    return values


def encode(value: Any, dtype: Any = None, into: TensorProto | None = None) -> TensorProto:
    """Writes a value as a TensorProto. `into` saves a copy of large ones."""
    array = as_array(value, dtype)
    dtype = DType.of(dtype or getattr(value, "dtype", array.dtype)).base
    proto = TensorProto() if into is None else into
    proto.Clear()
    proto.dtype = dtype.enum
    proto.tensor_shape.CopyFrom(shapes.to_proto(array.shape))
    if dtype == "string":
        proto.string_val.extend(array.flat)
    elif array.size == 1 and dtype in ("float32", "int32", "int64", "bool") and array == array:
        # As TensorFlow writes scalars: legible in text graphs, and the only form that some readers take.
        getattr(proto, _field(dtype)).append(array.item())
    else:
        proto.tensor_content = array.tobytes()
    return proto


def as_array(value: Any, dtype: Any = None) -> Array:
    """Converts as tf.constant does: Python numbers are 32 bits wide, and nothing is truncated."""
    try:
        array = np.asarray(value)
    except UnicodeError:
        array = np.asarray(value, object)
    except ValueError as error:
        raise SurgeryError(f"The value is not a tensor: {error}") from error
    if array.dtype.names:
        array = array[array.dtype.names[0]]
    if dtype is None and not hasattr(value, "dtype"):
        small = array.dtype.kind == "i" and np.array_equal(array.astype(np.int32), array)
        dtype = "float32" if array.dtype.kind == "f" else "int32" if small else None
    given, wanted = DType.of(array.dtype), DType.of(dtype or array.dtype).base
    if array.size and (given == "string") != (wanted == "string"):
        raise SurgeryError(f"A {given} value cannot be stored as {wanted}.")
    if wanted == "string":
        return _as_bytes(np.asarray(value, object))  # numpy's own strings drop trailing NULs
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.numpy, copy=False)
    if (
        converted is not array
        and converted.dtype.kind in "biu"
        and not np.array_equal(converted, array)
    ):
        raise SurgeryError(f"The value does not fit {wanted}.")
    return converted


def _as_bytes(strings: Array) -> Array:
    if not all(isinstance(item, str | bytes) for item in strings.flat):
        raise SurgeryError(
            "The value is not a tensor: it holds objects that are neither numbers nor strings."
        )
    items = [item.encode() if isinstance(item, str) else bytes(item) for item in strings.flat]
    return np.array(items, object).reshape(strings.shape)


def _field(dtype: DType) -> str:
    if dtype in _FLOAT_FIELDS:
        return _FLOAT_FIELDS[dtype][0]
    return f"{dtype}_val" if dtype in _OWN_FIELDS else "half_val" if dtype.is_float else "int_val"


def _listed_values(proto: TensorProto, dtype: DType) -> Array:
    if dtype.is_float and dtype.itemsize == 1:
        return _unpack(proto.float8_val, dtype)
    listed = getattr(proto, _field(dtype))
    if dtype in _FLOAT_FIELDS:
        # Taken from the packed wire form, since a Python float would quieten a signalling NaN.
        alone: Any = TensorProto()
        alone.CopyFrom(proto)
        alone.DiscardUnknownFields()
        for other in {field.name for field, _ in alone.ListFields()} - {_field(dtype)}:
            alone.ClearField(other)
        wire = alone.SerializeToString()
        return _unpack(wire[len(wire) - len(listed) * _FLOAT_FIELDS[dtype][1] :], dtype)
    if dtype.is_float:
        return np.array(listed[:], np.int64).astype(np.uint16).view(dtype.numpy)
    return np.array(listed[:], dtype.numpy if dtype in _OWN_FIELDS else np.int32).astype(
        dtype.numpy
    )


def _padded(values: Array, size: int) -> Array:
    padded = np.zeros(size, values.dtype)
    if len(values):
        padded[: len(values)] = values
        padded[len(values) :] = values[-1:]
    elif values.dtype == object:
        padded[:] = b""
    return padded


def _unpack(content: bytes, dtype: DType) -> Array:
    if len(content) % dtype.numpy.itemsize:
        raise SurgeryError(f"{len(content):,} bytes are not a whole number of {dtype} values.")
    return np.frombuffer(content, dtype.numpy)


def _unpack_strings(content: bytes, size: int) -> Array:
    """TensorFlow's C++ writes every length as a varint, and then every string."""
    lengths: list[int] = []
    position = length = shift = 0
    while len(lengths) < size and position < len(content) and shift < 64:
        byte = content[position]
        position, length, shift = position + 1, length | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if position + sum(lengths) != len(content):
        raise SurgeryError("The lengths in a string constant do not add up to its content.")
    return np.array(
        [content[position : (position := position + length)] for length in lengths], object
    )
