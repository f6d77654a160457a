"""Families of ops that the registry does not mark."""

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
REF_VARIABLES = frozenset({"Variable", "VariableV2"})
VARIABLES = REF_VARIABLES | {"VarHandleOp"}

SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
"""The last has a port for each branch of a Case, and an index for its predicate."""
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
WHILES = frozenset({"While", "StatelessWhile"})

IDENTITIES = frozenset({"Identity", "RefIdentity", "Snapshot", "StopGradient", "PreventGradient"})
SHAPE_READERS = frozenset(
    {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"}
)

SAVES = frozenset(
    {"Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints", "ShardedFilename", "ShardedFilespec"}
)
RESTORES = frozenset({"Restore", "RestoreSlice", "RestoreV2"})

IMMUTABLE_TABLES = frozenset({"HashTable", "HashTableV2"})
TABLES = IMMUTABLE_TABLES | {
    f"Mutable{kind}{version}"
    for kind in ("HashTable", "HashTableOfTensors", "DenseHashTable")
    for version in ("", "V2")
}
TABLE_IMPORTS = frozenset({"LookupTableImport", "LookupTableImportV2"})
TEXT_FILE_INITIALIZERS = frozenset({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})
TABLE_INITIALIZERS = (
    TABLE_IMPORTS | TEXT_FILE_INITIALIZERS | {"InitializeTable", "InitializeTableV2"}
)
ASSIGNMENTS = frozenset({"Assign", "AssignVariableOp"})
IN_PLACE = frozenset({"InplaceAdd", "InplaceSub", "InplaceUpdate"})
"""They write into the memory of their first input."""
PIPELINE_ENDS = ("IteratorGetNext", "QueueDequeue")
"""How the ops begin that take a batch from an input pipeline."""

XLA_CLUSTER = "_xla_compile_id"
"""The attr of the nodes that `xla.compile` has marked to be compiled as one."""

_WRITES = (
    "Assign",
    "Apply",
    "SparseApply",
    "Scatter",
    "CountUpTo",
    "StridedSliceAssign",
    "Rng",
    "Stateful",
)
_NO_WRITES = ("ScatterNd", "ScatterNdNonAliasingAdd", "StatefulPartitionedCall")


def writes_variable(op: str) -> bool:
    return op.removeprefix("Resource").startswith(_WRITES) and op not in _NO_WRITES
