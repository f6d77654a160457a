"""Lowers lookups in tables whose rows are constants."""

from __future__ import annotations

import hashlib
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds
from protosurgeon.rewrite.patterns import op
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import take, where

LOOKUPS = ("LookupTableFind", "LookupTableFindV2")

_FINDS_ROWS = "_finds_rows"
_IMMUTABLE_TABLES = ("HashTable", "HashTableV2")
_IMPORTS = ("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")


class Rows(NamedTuple):
    """Holds the keys of a table, sorted and distinct, and the value of each."""

    keys: Array
    values: Array


def rows_of(handle: Tensor) -> Rows | None:
    """Returns the rows of an immutable table, provided that one node fills it with constants."""
    table = _table_behind(handle)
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


def _table_behind(handle: Tensor) -> Node:
    """Follows a handle back to its table, out of the loops and branches that it is passed into."""
    node = walks.origin(handle).node
    while node.op == "_Arg":
        graph = node.graph
        callers = graph.library.callers(graph.analyses.function_name or "")
        if len(callers) != 1:
            break
        (call,) = callers
        index = calls.callees(call)[0].first_input + node.attrs["index"]
        if call.op in kinds.WHILES and not calls.is_invariant(call, index):
            break
        node = walks.origin(call.input(index)).node
    return node


def _users(table: Node) -> list[Node]:
    """Returns the nodes that take a table's handle, other than to pass it on."""

    def readers(node: Node) -> list[Node]:
        passes_on = node is table or node.op in walks.PASSING
        return [one for tensor in node.outputs for one in tensor.consumers] if passes_on else []

    reached = walks.reach([table], readers)
    return [node for node in reached if node is not table and node.op not in walks.PASSING]


@rule(op(*LOOKUPS)("handle", "keys", "default"))
def look_up_by_bisection(handle: Tensor, keys: Any, default: Any) -> Any:
    """Rewrites a lookup of integers as a binary search, with one gather for each bit of a row."""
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


def looks_up_strings(lookup: Node) -> bool:
    """Returns whether a lookup has string keys, and is not one that `look_up_rows` has made."""
    return lookup.attrs["Tin"] == "string" and _FINDS_ROWS not in lookup.attrs


@graph_pass(LOOKUPS)
def look_up_rows(graph: Graph) -> int:
    """Rewrites a lookup of strings as one of int64 row numbers, and a gather of the values.

    Each gets a table beside it that is named after its keys, since LiteRT takes tables of the same
    name for one, and cannot pass a table into a loop.
    """
    count = 0
    for lookup in graph.find(op=LOOKUPS, where=looks_up_strings):
        handle, _, default = lookup.inputs
        rows = rows_of(handle)
        if rows is None or default.shape != ():
            continue
        former_producers = lookup.producers
        with replacing(lookup):
            last_row = graph.add_under(lookup, "Pack", default)
            values = graph.add_under(lookup, "ConcatV2", rows.values, last_row, 0)
            lookup.unchecked.become("GatherV2", [values, _row_numbers(lookup, rows.keys), 0])
        sweep(former_producers)
        count += 1
    return count


def _row_numbers(lookup: Node, keys: Array) -> Node:
    """Adds a lookup of each key's row, which is one past the last for an unknown key."""
    add = partial(lookup.graph.add_under, lookup)
    name = hashlib.sha256(repr(keys.tolist()).encode()).hexdigest()
    table = add("HashTableV2", key_dtype="string", value_dtype="int64", shared_name=name)
    fill = add("LookupTableImportV2", table, keys, np.arange(len(keys), dtype=np.int64))
    found = add("LookupTableFindV2", table, lookup.input(1), np.int64(len(keys)), _finds_rows=True)
    found.controls = [fill]
    return found


@rule(op("LookupTableSize", "LookupTableSizeV2")("handle"))
def table_size(handle: Tensor) -> Any:
    """Replaces the size of a table by a constant."""
    rows = rows_of(handle)
    return None if rows is None else np.int64(len(rows.keys))


@rule(op(*_IMPORTS)("handle", "keys", "values"))
def drop_unread_table(handle: Tensor) -> Any:
    """Removes the initializer of a lookup table that no node reads any more."""
    table = walks.origin(handle).node
    if table.op not in _IMMUTABLE_TABLES:
        return None
    if any(user.op not in kinds.TABLE_INITIALIZERS for user in _users(table)):
        return None
    return op.NoOp()
