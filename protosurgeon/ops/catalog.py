"""Finds the record of an op. To add an op, write its record in a file of `families`."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import cache

from protosurgeon.ops.families import (
    control_flow,
    creation,
    elementwise,
    images,
    layers,
    linear_algebra,
    pipelines,
    rearranging,
    reductions,
    sequences,
    slicing,
    sparse,
    state,
    text,
)
from protosurgeon.ops.records import Record

FAMILIES = (
    control_flow.RECORDS,
    creation.RECORDS,
    elementwise.RECORDS,
    images.RECORDS,
    layers.RECORDS,
    linear_algebra.RECORDS,
    pipelines.RECORDS,
    rearranging.RECORDS,
    reductions.RECORDS,
    sequences.RECORDS,
    slicing.RECORDS,
    sparse.RECORDS,
    state.RECORDS,
    text.RECORDS,
)

_ALL = {name: record for family in FAMILIES for record in family for name in record.ops.split()}
_PATTERNS = sorted((name for name in _ALL if "*" in name), key=len, reverse=True)
_NOTHING_KNOWN = Record("")

RECORDS = {name: record for name, record in _ALL.items() if "*" not in name}
"""The record of each op that is named in full."""


@cache
def record_of(op: str) -> Record:
    """Returns the op's own record, else that of the longest pattern that fits, or an empty one."""
    name = op.removeprefix("Experimental")
    if name in RECORDS:
        return RECORDS[name]
    for pattern in _PATTERNS:
        if fnmatchcase(name, pattern):
            return _ALL[pattern]
    return _NOTHING_KNOWN
