"""Variables and lookup tables, and the ops that read, write, save and restore them."""

from __future__ import annotations

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Contents, Fact, Output, checked_shape, ranked
from protosurgeon.ops.families.slicing import gather_nd_shape, gathered_shape
from protosurgeon.ops.records import Record, Trait, Weights
from protosurgeon.ops.rules import (
    SCALAR,
    VECTOR,
    fixed,
    from_attr,
    like_first,
    scalar,
    sized_by_input,
)
from protosurgeon.ops.sizes import Sizes

REF_HANDLE: Sizes = (2,)
"""The shape of a handle from before there were resources: a container's name and its own."""

# Variables


def _handle(attrs: Attrs) -> Fact:
    return Fact(SCALAR, contents=Contents((checked_shape(attrs["shape"]),)))


def _read(_: Attrs, handle: Fact) -> Sizes | None:
    return handle.held.declared[0]


def _assigned(attrs: Attrs, variable: Fact, value: Fact) -> Sizes | None:
    if attrs["validate_shape"]:
        return sizes.agreed_shape(value.shape, variable.shape)
    return value.shape


def _resource_gather_shape(attrs: Attrs, handle: Fact, ids: Fact) -> Sizes:
    batch_dims = attrs["batch_dims"]
    return gathered_shape(Fact(_read(attrs, handle)), ids, batch_dims, batch_dims)


def _resource_gather_nd_shape(attrs: Attrs, handle: Fact, ids: Fact) -> Sizes:
    return gather_nd_shape(attrs, Fact(_read(attrs, handle)), ids)


# Tables


def _table(attrs: Attrs, *_special_keys: Fact) -> Fact:
    """Infers a handle whose contents have the shape of the value of one key."""
    value_shape = checked_shape(attrs.get("value_shape", SCALAR))
    return Fact(SCALAR, contents=Contents((value_shape,)))


def _found_shape(_: Attrs, table: Fact, keys: Fact, _default: Fact) -> Sizes:
    return (*keys.sizes, *ranked(table.held.declared[0]))


def _exported_shape(_: Attrs, table: Fact) -> list[Output]:
    return [VECTOR, (None, *ranked(table.held.declared[0]))]


# Checkpoints


def _slice_shape(spec: bytes) -> Sizes | None:
    """Returns the shape of the part that a spec like `4 6 0,2:-` names, or None for no spec."""
    if not spec:
        return None
    *whole, extents = spec.split()
    pairs = zip(whole, extents.split(b":"), strict=True)
    return tuple(int(size if extent == b"-" else extent.split(b",")[1]) for size, extent in pairs)


def _restored_shapes(_: Attrs, _prefix: Fact, _names: Fact, slices: Fact) -> list[Output]:
    return [_slice_shape(spec) for spec in slices.strings or ()]


_WRITES = {Trait.WRITES_VARIABLE}
_IMMUTABLE = {Trait.TABLE, Trait.IMMUTABLE_TABLE}

RECORDS = [
    # Variables
    Record("Variable VariableV2", {Trait.VARIABLE, Trait.REF_VARIABLE}, from_attr("shape")),
    Record("VarHandleOp", {Trait.VARIABLE}, _handle),
    Record("TemporaryVariable", {Trait.SCRATCH}, from_attr("shape")),
    Record("DestroyTemporaryVariable", shape=like_first),
    Record("ReadVariableOp", shape=_read),
    Record("ResourceGather", {Trait.GATHER}, _resource_gather_shape, weights=Weights(inputs=(0,))),
    Record("ResourceGatherNd", shape=_resource_gather_nd_shape, weights=Weights(inputs=(0,))),
    Record("IsVariableInitialized VarIsInitializedOp", {Trait.TESTS_INITIALIZATION}, scalar),
    Record("DisableCopyOnRead"),
    Record("MutexV2 MutexLock", shape=scalar),
    # Writes
    Record("Assign", _WRITES | {Trait.ASSIGNMENT}, _assigned),
    Record("AssignVariableOp", _WRITES | {Trait.ASSIGNMENT}),
    Record("Assign* Apply* SparseApply* Scatter* StridedSliceAssign", _WRITES, like_first),
    Record("ResourceApply* ResourceSparseApply* ResourceScatter*", _WRITES),
    Record("ResourceStridedSliceAssign Rng* Stateful*", _WRITES),
    Record("CountUpTo ResourceCountUpTo", _WRITES, scalar),
    Record("RngReadAndSkip", _WRITES, fixed((3,))),
    Record(
        "StatefulUniform* StatefulStandardNormalV2 StatefulTruncatedNormal",
        _WRITES,
        sized_by_input(2),
    ),
    # Tables
    Record("HashTable", _IMMUTABLE, fixed(REF_HANDLE)),
    Record("HashTableV2", _IMMUTABLE, _table),
    Record(
        "MutableHashTable MutableHashTableOfTensors MutableDenseHashTable",
        {Trait.TABLE},
        fixed(REF_HANDLE),
    ),
    Record("MutableHashTableV2 MutableHashTableOfTensorsV2", {Trait.TABLE}, _table),
    Record("AnonymousHashTable AnonymousMutableHashTable*", shape=_table),
    Record("MutableDenseHashTableV2", {Trait.TABLE}, scalar),  # its keys may be vectors
    Record("LookupTableFind LookupTableFindV2", {Trait.READS_TABLE}, _found_shape),
    Record("LookupTableSize LookupTableSizeV2", {Trait.READS_TABLE}, scalar),
    Record("LookupTableExport LookupTableExportV2", {Trait.READS_TABLE}, _exported_shape),
    Record("InitializeTable InitializeTableV2", {Trait.INITIALIZES_TABLE}),
    Record("LookupTableImport LookupTableImportV2", {Trait.INITIALIZES_TABLE, Trait.IMPORTS_TABLE}),
    Record(
        "InitializeTableFromTextFile InitializeTableFromTextFileV2",
        {Trait.INITIALIZES_TABLE},
        effect="reads files",
    ),
    # Checkpoints
    Record("Save SaveSlices SaveV2 MergeV2Checkpoints", {Trait.SAVE}, effect="writes files"),
    Record("ShardedFilename ShardedFilespec", {Trait.SAVE}, scalar),
    Record("Restore RestoreSlice", {Trait.RESTORE}, effect="reads files"),
    Record("RestoreV2", {Trait.RESTORE}, _restored_shapes, effect="reads files"),
    Record("DTensorRestoreV2 GenerateVocabRemapping LoadAndRemapMatrix", effect="reads files"),
]
