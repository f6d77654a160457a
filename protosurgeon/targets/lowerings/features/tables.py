"""Lowers lookups in tables whose rows are constants."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import take, where

_IMMUTABLE_TABLES = ("HashTable", "HashTableV2")
_IMPORTS = ("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")


class Rows(NamedTuple):
    """Holds the keys of a table, sorted and distinct, and the value of each."""

    keys: Array
    values: Array


def rows_of(handle: Tensor) -> Rows | None:
    """Returns the rows of an immutable table, provided that one node fills it with constants."""
    table = walks.origin(handle).node
    if table.op not in _IMMUTABLE_TABLES:
        return None
    imports = [user for user in _users(table) if user.op in _IMPORTS]
    if len(imports) != 1:
        return None
    keys, values = [constants.value_of(tensor) for tensor in imports[0].inputs[1:]]
    if keys is None or values is None:
        return None
    distinct, places = np.unique(keys, return_index=True)
    return Rows(distinct, values.ravel()[places])


def _users(table: Node) -> list[Node]:
    """Returns the nodes that take a table's handle, other than to pass it on."""

    def readers(node: Node) -> list[Node]:
        passes_on = node is table or node.op in walks.PASSING
        return [one for tensor in node.outputs for one in tensor.consumers] if passes_on else []

    reached = walks.reach([table], readers)
    return [node for node in reached if node is not table and node.op not in walks.PASSING]


@rule(op("LookupTableFind", "LookupTableFindV2")("handle", "keys", "default"))
def look_up_by_bisection(handle: Tensor, keys: Any, default: Any) -> Any:
    """Spells a lookup of integers as a binary search, with one gather for each bit of a row."""
    rows = rows_of(handle)
    if rows is None or not keys.dtype.is_integer:
        return None
    count = len(rows.keys)
    if not count:
        return op.Fill(op.Shape(keys), default)
    place = op.Fill(op.Shape(keys), 0)
    sorted_keys = op.Identity(rows.keys)
    for bit in reversed(range((count - 1).bit_length())):
        further = op.Minimum(place + 2**bit, count - 1)
        place = where(op.Less(keys, take(sorted_keys, further)), place, further)
    is_found = op.Equal(take(sorted_keys, place), keys)
    values = op.ConcatV2(rows.values, op.Reshape(default, [1]), 0)
    return take(values, where(is_found, place, count))


@rule(op("LookupTableSize", "LookupTableSizeV2")("handle"))
def table_size(handle: Tensor) -> Any:
    """Replaces the size of a table by a constant."""
    rows = rows_of(handle)
    return None if rows is None else np.int64(len(rows.keys))


@rule(op(*_IMPORTS)("handle", "keys", "values"))
def drop_unread_table(handle: Tensor) -> Any:
    """Removes the filling of a table that nothing reads any more."""
    table = walks.origin(handle).node
    if table.op not in _IMMUTABLE_TABLES:
        return None
    if any(user.op not in kinds.TABLE_INITIALIZERS for user in _users(table)):
        return None
    return op.NoOp()
