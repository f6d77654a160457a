"""Reads the shape of a constant, and the elements of a small one, without numpy."""

from __future__ import annotations

import struct
from typing import NamedTuple

from protosurgeon.ops import shapes
from protosurgeon.ops.facts import MAX_VALUES, Fact, Value, stored_as
from protosurgeon.runtime.schemas import DataType, TensorProto

_MAX_FLOATS = 4
"""Floats reach a shape only as scale factors and bounds, of which a tensor holds few."""

_MAX_STRINGS = 10_000
"""A saver has one string for each variable, which says what part of it to restore."""


class _Encoding(NamedTuple):
    dtype: str
    field: str
    struct_code: str
    max_elements: int


_ENCODINGS = {
    DataType.DT_INT32: _Encoding("int32", "int_val", "i", MAX_VALUES),
    DataType.DT_INT64: _Encoding("int64", "int64_val", "q", MAX_VALUES),
    DataType.DT_BOOL: _Encoding("bool", "bool_val", "?", MAX_VALUES),
    DataType.DT_FLOAT: _Encoding("float32", "float_val", "f", _MAX_FLOATS),
    DataType.DT_DOUBLE: _Encoding("float64", "double_val", "d", _MAX_FLOATS),
}


def fact_of(tensor: TensorProto) -> Fact:
    """Returns what is known about a constant."""
    shape = shapes.from_proto(tensor.tensor_shape)
    encoding = _ENCODINGS.get(tensor.dtype)
    count = shapes.size(shape) or 0
    if encoding and 0 < count <= encoding.max_elements:
        return Fact(shape, _elements(tensor, encoding, count))
    if shape == (len(tensor.string_val),) and 0 < count <= _MAX_STRINGS:
        return Fact(shape, strings=tuple(tensor.string_val))
    return Fact(shape)


def _elements(tensor: TensorProto, encoding: _Encoding, count: int) -> tuple[Value, ...] | None:
    content = tensor.tensor_content
    if content:
        layout = f"<{count}{encoding.struct_code}"
        if len(content) != struct.calcsize(layout):
            return None
        values = struct.unpack(layout, content)
    else:
        # The last value that is listed fills the rest, and zeros fill an empty list.
        listed = getattr(tensor, encoding.field)[:count] or [0]
        filler = [listed[-1]] * (count - len(listed))
        values = (*listed, *filler)
    if encoding.dtype.startswith("int"):
        return values
    return tuple([stored_as(value, encoding.dtype) for value in values])
