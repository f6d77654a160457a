"""Maps what looks strings up among constant ones. Tables of integers are lowered instead."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.targets.backends.onnx import static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps
from protosurgeon.targets.lowerings.features.tables import Rows, rows_of


def _rows(handle: Tensor) -> Rows:
    rows = rows_of(handle)
    if rows is None or rows.keys.dtype != object or not rows.keys.size:
        raise UnmappableError("needs a table whose rows are constant")
    return rows


def _positions(onnx: Builder, x: Value, strings: Sequence[bytes]) -> Value:
    """Returns where each element is among some strings, or their number if it is none of them."""
    count = len(strings)
    positions = list(range(count))
    return onnx.op(
        "LabelEncoder", x, keys_strings=strings, values_int64s=positions, default_int64=count
    )


@maps("HashTableV2")
def table(onnx: Builder, node: Node) -> Value:
    """Writes nothing, since each lookup holds the rows itself."""
    _rows(node.output)
    assert node.output.dtype is not None
    return Value(node.output.dtype)


@maps("LookupTableImportV2", "InitializeTableV2")
def fill_table(onnx: Builder, node: Node, *inputs: Value) -> list[Value]:
    _rows(node.input(0))
    return []


@maps("LookupTableFindV2")
def look_up(onnx: Builder, node: Node, handle: Value, keys: Value, default: Value) -> Value:
    rows = _rows(node.input(0))
    values = onnx.constant(rows.values, default.dtype)
    with_default = onnx.op("Concat", values, onnx.reshape(default, [1]), axis=0)
    return onnx.op("Gather", with_default, _positions(onnx, keys, rows.keys.tolist()), axis=0)


def equal_strings(onnx: Builder, x: Value, y: Value) -> Value:
    """Returns where strings are equal to one constant string, which may be either operand."""
    strings, wanted = (y, x) if x.constant is not None else (x, y)
    if wanted.constant is None or static.rank(wanted) != 0:
        raise UnmappableError("compares strings with something other than a single constant")
    return onnx.op("Equal", _positions(onnx, strings, [wanted.constant.item()]), 0)
