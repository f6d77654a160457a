"""Converts TensorProtos to and from numpy arrays, bit for bit.

numpy takes longer to import than a small merge takes to run, so import this where it is used.
"""

from __future__ import annotations

import math
from copy import deepcopy
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.limits import MAX_CONSTANT_BYTES
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import TensorProto
from protosurgeon.support import deferred
from protosurgeon.support.deferred import STAND_IN, Deferred, InMemory, Piece

Array: TypeAlias = NDArray[Any]

_FLOAT_FIELDS = {
    "float32": ("float_val", 4),
    "float64": ("double_val", 8),
    "complex64": ("scomplex_val", 4),
    "complex128": ("dcomplex_val", 8),
}
"""The field that lists the values of a dtype, and the bytes of each number in it."""

_DTYPES_WITH_OWN_FIELD = ("bool", "int64", "uint32", "uint64", "string")
_LISTED_AS_SCALARS = ("float32", "int32", "int64", "bool")


def decode(proto: TensorProto, deferred_content: Piece | None = None) -> Array:
    """Returns the value as a read-only array, since writing to it could not change the proto."""
    dtype = DType.of(proto.dtype).base
    shape = shapes.from_proto(proto.tensor_shape)
    size = shapes.size(shape)

    def refusal(problem: str) -> SurgeryError:
        return SurgeryError(f"A {dtype} constant of shape {shapes.show(shape)} {problem}.")

    if size is None:
        raise refusal("has a shape that is not fully defined")
    if content := deferred_content or proto.tensor_content:
        is_text = dtype == "string"
        values = _unpack_strings(bytes(content), size) if is_text else _unpack(content, dtype)
        if len(values) != size:
            raise refusal(f"holds {len(values):,} values")
    else:
        values = _listed_values(proto, dtype)[:size]
        if len(values) < size:
            if size * values.itemsize > MAX_CONSTANT_BYTES:
                raise refusal(
                    "would take more than 2 GiB to decode. "
                    "Name it in --inputs to replace it with a placeholder"
                )
            values = _padded(values, size)
    values = values.reshape(cast("tuple[int, ...]", shape))
    values.flags.writeable = False
    return values


def encode(value: Any, dtype: Any = None, into: TensorProto | None = None) -> TensorProto:
    """Returns a value as a TensorProto. Writing `into` one saves a copy of a large value."""
    array = as_array(value, dtype)
    dtype = dtype_of(value, array, dtype)
    proto = TensorProto() if into is None else into
    _describe(proto, dtype, array.shape)
    if dtype == "string":
        proto.string_val.extend(array.flat)
    elif array.size == 1 and dtype in _LISTED_AS_SCALARS and not np.isnan(array).any():
        # TensorFlow writes scalars so. It is legible as text, and some readers take no other form.
        getattr(proto, _field(dtype)).append(array.item())
    else:
        proto.tensor_content = array.tobytes()
    return proto


def encode_deferring(value: Any, dtype: Any, into: TensorProto) -> Deferred | None:
    """Does as `encode` does, but returns the bytes of a large value and leaves their stand-in.

    Protobuf would copy them on the way in, and again on every way out.
    """
    array = as_array(value, dtype)
    dtype = dtype_of(value, array, dtype)
    if not is_worth_deferring(dtype, array.shape):
        encode(array, dtype, into)
        return None
    stand_in_for(into, dtype, array.shape)
    is_final = array.flags.owndata and not array.flags.writeable
    return InMemory(array.ravel().view(np.uint8).data if is_final else array.tobytes())


def is_worth_deferring(dtype: DType, shape: tuple[int, ...]) -> bool:
    """Tells whether a tensor has enough bytes, and a fixed number for each element."""
    return math.prod(shape) * dtype.itemsize >= deferred.MIN_BYTES


def stand_in_for(proto: TensorProto, dtype: DType, shape: tuple[int, ...]) -> None:
    """Makes a proto describe a tensor whose bytes are deferred."""
    _describe(proto, dtype, shape)
    proto.tensor_content = STAND_IN


def _describe(proto: TensorProto, dtype: DType, shape: tuple[int, ...]) -> None:
    proto.Clear()
    proto.dtype = dtype.enum
    proto.tensor_shape.CopyFrom(shapes.to_proto(shape))


def dtype_of(value: Any, array: Array, wanted: Any) -> DType:
    """Returns the dtype of a value that has become an array, in which a quantized one is lost."""
    return DType.of(wanted or getattr(value, "dtype", array.dtype)).base


def as_array(value: Any, dtype: Any = None) -> Array:
    """Converts as tf.constant does: Python numbers are 32 bits wide, and nothing is truncated."""
    array = _as_plain_array(value)
    if dtype is None and not hasattr(value, "dtype"):
        dtype = _dtype_of_python_numbers(array)
    given = DType.of(array.dtype)
    wanted = DType.of(dtype or array.dtype).base
    if array.size and (given == "string") != (wanted == "string"):
        raise SurgeryError(f"A {given} value cannot be stored as {wanted}.")
    if wanted == "string":
        return _as_bytes(np.asarray(value, object))  # numpy's own strings drop trailing NULs
    if array.dtype.kind == "c" and not wanted.startswith("complex"):
        raise SurgeryError(f"A {given} value cannot be stored as {wanted}. Take its real part.")
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.numpy, copy=False)
    must_be_exact = converted is not array and converted.dtype.kind in "biu"
    if must_be_exact and not np.array_equal(converted, array):
        raise SurgeryError(f"The value does not fit {wanted}.")
    return converted


def _as_plain_array(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except UnicodeError:
        array = np.asarray(value, object)
    except ValueError as error:
        raise SurgeryError(f"The value is not a tensor: {error}") from error
    # TensorFlow spells a quantized dtype as a record with one field.
    return array[array.dtype.names[0]] if array.dtype.names else array


def _dtype_of_python_numbers(array: Array) -> str | None:
    if array.dtype.kind == "f":
        return "float32"
    if array.dtype.kind == "i" and np.array_equal(array.astype(np.int32), array):
        return "int32"
    return None


def _as_bytes(strings: Array) -> Array:
    if not all(isinstance(item, str | bytes) for item in strings.flat):
        raise SurgeryError(
            "The value is not a tensor: it holds objects that are neither numbers nor strings."
        )
    items = [item.encode() if isinstance(item, str) else bytes(item) for item in strings.flat]
    return np.array(items, object).reshape(strings.shape)


def _field(dtype: DType) -> str:
    """Returns the field of TensorProto that lists the values of a dtype."""
    if dtype in _FLOAT_FIELDS:
        field, _ = _FLOAT_FIELDS[dtype]
        return field
    if dtype in _DTYPES_WITH_OWN_FIELD:
        return f"{dtype}_val"
    return "half_val" if dtype.is_float else "int_val"


def _listed_values(proto: TensorProto, dtype: DType) -> Array:
    if dtype.is_float and dtype.itemsize == 1:
        return _unpack(proto.float8_val, dtype)
    if dtype in _FLOAT_FIELDS:
        return _unpack(_packed_floats(proto, dtype), dtype)
    listed = getattr(proto, _field(dtype))[:]
    if dtype.is_float:
        return np.array(listed, np.int64).astype(np.uint16).view(dtype.numpy)
    stored_as = dtype.numpy if dtype in _DTYPES_WITH_OWN_FIELD else np.int32
    return np.array(listed, stored_as).astype(dtype.numpy)


def _packed_floats(proto: TensorProto, dtype: DType) -> bytes:
    """Returns listed floats as wire bytes, since a Python float would quiet a signaling NaN."""
    field, number_bytes = _FLOAT_FIELDS[dtype]
    alone: Any = deepcopy(proto)
    alone.DiscardUnknownFields()
    for other, _ in alone.ListFields():
        if other.name != field:
            alone.ClearField(other.name)
    wire = alone.SerializeToString()
    content_bytes = len(getattr(proto, field)) * number_bytes
    return bytes(wire[len(wire) - content_bytes :])


def _padded(values: Array, size: int) -> Array:
    """Repeats the last value, as TensorFlow does. No value at all stands for zeros."""
    padded = np.zeros(size, values.dtype)
    if len(values):
        padded[: len(values)] = values
        padded[len(values) :] = values[-1:]
    elif values.dtype == object:
        padded[:] = b""
    return padded


def _unpack(content: Piece, dtype: DType) -> Array:
    if len(content) % dtype.numpy.itemsize:
        raise SurgeryError(f"{len(content):,} bytes are not a whole number of {dtype} values.")
    return np.frombuffer(content, dtype.numpy)


def _unpack_strings(content: bytes, size: int) -> Array:
    """TensorFlow's C++ writes every length as a varint, and then every string."""
    lengths, position = _read_varints(content, size)
    if position + sum(lengths) != len(content):
        raise SurgeryError("The lengths in a string constant do not add up to its content.")
    strings = []
    for length in lengths:
        strings.append(content[position : position + length])
        position += length
    return np.array(strings, object)


def _read_varints(content: bytes, most: int) -> tuple[list[int], int]:
    """Returns the first numbers of some bytes, and the position behind them."""
    numbers: list[int] = []
    position = 0
    number = 0
    shift = 0
    while len(numbers) < most and position < len(content) and shift < 64:
        byte = content[position]
        position += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            number = 0
            shift = 0
    return numbers, position
