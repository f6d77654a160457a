"""Sets of ops, derived from their records. `records.Trait` says what each trait means."""

from collections import defaultdict

from protosurgeon.ops.catalog import RECORDS, record_of
from protosurgeon.ops.records import Trait


def _ops_by_trait() -> dict[Trait, frozenset[str]]:
    ops = defaultdict(list)
    for op, record in RECORDS.items():
        for trait in record.traits:
            ops[trait].append(op)
    return {trait: frozenset(names) for trait, names in ops.items()}


_WITH = _ops_by_trait()

UNARY = _WITH[Trait.UNARY]
BINARY = _WITH[Trait.BINARY]
ELEMENTWISE = UNARY | BINARY
ARITHMETIC = _WITH[Trait.ARITHMETIC]
ADDITIONS = _WITH[Trait.ADDITION]
COMPARISONS = _WITH[Trait.COMPARISON]
LOGICAL = _WITH[Trait.LOGICAL]
COMMUTATIVE = _WITH[Trait.COMMUTATIVE]
REDUCTIONS = _WITH[Trait.REDUCTION]
IDENTITIES = _WITH[Trait.IDENTITY]
GRADIENT_BARRIERS = _WITH[Trait.BLOCKS_GRADIENT]
MOVING = _WITH[Trait.MOVES_VALUES]
RESHAPES = _WITH[Trait.RESHAPE]
GATHERS = _WITH[Trait.GATHER]
SHAPE_READERS = _WITH[Trait.READS_SHAPE]
FUSED_BATCH_NORMS = _WITH[Trait.FUSED_BATCH_NORM]
UNIFORM_RANDOM = _WITH[Trait.UNIFORM_RANDOM]

WITH_KERNEL = frozenset(op for op, record in RECORDS.items() if record.kernel)
WITH_LAYOUT = frozenset(op for op, record in RECORDS.items() if record.layout)
WITH_WEIGHTS = frozenset(op for op, record in RECORDS.items() if record.weights)

INEXACT = _WITH[Trait.INEXACT]
DISCONTINUOUS = _WITH[Trait.DISCONTINUOUS]
SAFE = _WITH[Trait.SAFE]
SAFE_ON_FLOATS = _WITH[Trait.SAFE_ON_FLOATS]
SAFE_IF_SIZES_FIT = _WITH[Trait.SAFE_IF_SIZES_FIT]

SWITCHES = _WITH[Trait.SWITCH]
MERGES = _WITH[Trait.MERGE]
ENTERS = _WITH[Trait.ENTER]
EXITS = _WITH[Trait.EXIT]
NEXT_ITERATIONS = _WITH[Trait.NEXT_ITERATION]
CALLS = _WITH[Trait.CALL]
IFS = _WITH[Trait.IF]
CASES = _WITH[Trait.CASE]
WHILES = _WITH[Trait.WHILE]
FUNCTIONAL_CONTROL_FLOW = IFS | CASES | WHILES

PLACEHOLDERS = _WITH[Trait.PLACEHOLDER]
EXAMPLE_PARSERS = _WITH[Trait.EXAMPLE_PARSER]
VARIABLES = _WITH[Trait.VARIABLE]
REF_VARIABLES = _WITH[Trait.REF_VARIABLE]
ASSIGNMENTS = _WITH[Trait.ASSIGNMENT]
INITIALIZATION_TESTS = _WITH[Trait.TESTS_INITIALIZATION]
IN_PLACE = _WITH[Trait.IN_PLACE]
SCRATCH = _WITH[Trait.SCRATCH]
TABLES = _WITH[Trait.TABLE]
IMMUTABLE_TABLES = _WITH[Trait.IMMUTABLE_TABLE]
TABLE_READS = _WITH[Trait.READS_TABLE]
TABLE_IMPORTS = _WITH[Trait.IMPORTS_TABLE]
TABLE_INITIALIZERS = _WITH[Trait.INITIALIZES_TABLE]
TEXT_FILE_INITIALIZERS = frozenset(
    op for op in TABLE_INITIALIZERS if RECORDS[op].effect == "reads files"
)
SAVES = _WITH[Trait.SAVE]
RESTORES = _WITH[Trait.RESTORE]
REPORTS = _WITH[Trait.REPORTS]

PIPELINE_ENDS = ("IteratorGetNext", "QueueDequeue")
"""The prefixes of the ops that take a batch from an input pipeline."""

XLA_CLUSTER = "_xla_compile_id"
"""The attr of the nodes that `xla.compile` has marked to be compiled as one."""


def writes_variable(op: str) -> bool:
    """Returns whether the op changes a variable. Patterns name most of these, so no set does."""
    return Trait.WRITES_VARIABLE in record_of(op).traits
