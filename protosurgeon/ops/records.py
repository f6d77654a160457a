"""The record that holds all that is known about an op, beyond what the registry says."""

from __future__ import annotations

from collections.abc import Set
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from protosurgeon.ops.facts import CostRule, ShapeRule, ValueRule
    from protosurgeon.ops.kernels import Kernel

Effect: TypeAlias = Literal[
    "calls Python",
    "ends the process",
    "opens connections",
    "reads files",
    "runs a graph that is held in a string",
    "writes files",
]


class Trait(Enum):
    """A statement that is true of an op. `ops.kinds` names the set of ops that have each."""

    # How it computes
    UNARY = auto()
    """Each element of the result depends only on the same element of its one input."""
    BINARY = auto()
    """It works element by element on two inputs, which it broadcasts."""
    ARITHMETIC = auto()
    """It adds, subtracts, multiplies or divides."""
    ADDITION = auto()
    COMPARISON = auto()
    LOGICAL = auto()
    COMMUTATIVE = auto()
    """Its inputs may change places, unless they are strings."""
    REDUCTION = auto()
    """It reduces over the axes in its second input, and has the attr `keep_dims`."""
    IDENTITY = auto()
    """Its output is its one input."""
    BLOCKS_GRADIENT = auto()
    """It passes a value on, but no gradient back."""
    MOVES_VALUES = auto()
    """It copies elements without computing on them, so it suits any dtype."""
    RESHAPE = auto()
    """It keeps the elements of its first input in their order."""
    GATHER = auto()
    """It takes slices of its first input along one axis, by the indices in its second."""
    CONVERTS = auto()
    """It changes the dtype."""
    READS_SHAPE = auto()
    """Its result depends only on the shapes of its inputs."""
    FUSED_BATCH_NORM = auto()
    UNIFORM_RANDOM = auto()

    # What folding must mind
    INEXACT = auto()
    """The last bit of the result differs from one math library to the next."""
    DISCONTINUOUS = auto()
    """The last bit of an input can change the result by a whole step."""
    FLUSHES_INPUTS = auto()
    """TensorFlow's kernel reads a subnormal input as zero, whatever the size of the tensor."""

    # Whether it may run outside the cond that guards it. An op with none of these may not.
    SAFE = auto()
    """It has no effects, and fails on no values. The shapes of several inputs may still clash."""
    SAFE_ON_FLOATS = auto()
    """It is safe, except that it fails on some integers, such as a divisor of zero."""
    SAFE_IF_SIZES_FIT = auto()
    """It has no effects, and cannot fail once the sizes of its inputs and outputs are known."""

    # Control flow
    SWITCH = auto()
    MERGE = auto()
    ENTER = auto()
    EXIT = auto()
    NEXT_ITERATION = auto()
    CALL = auto()
    IF = auto()
    CASE = auto()
    WHILE = auto()

    # Inputs and state
    PLACEHOLDER = auto()
    EXAMPLE_PARSER = auto()
    VARIABLE = auto()
    REF_VARIABLE = auto()
    WRITES_VARIABLE = auto()
    ASSIGNMENT = auto()
    """It replaces the whole value of a variable."""
    TESTS_INITIALIZATION = auto()
    IN_PLACE = auto()
    """It writes into the memory of its first input."""
    SCRATCH = auto()
    """It creates storage that other nodes write to, and that lasts for one run."""
    TABLE = auto()
    IMMUTABLE_TABLE = auto()
    READS_TABLE = auto()
    INITIALIZES_TABLE = auto()
    IMPORTS_TABLE = auto()
    """It replaces the contents of a table with its inputs."""
    SAVE = auto()
    RESTORE = auto()
    REPORTS = auto()
    """Its only effect is to print, or to stop the run with a message."""


class Layout(NamedTuple):
    """The inputs of an op whose axes are in the order that its `data_format` gives."""

    image: int = 0
    """The index of the input that is laid out like the first output."""
    size_inputs: tuple[int, ...] = ()
    """The indices of the inputs that hold one number for each axis."""


class Weights(NamedTuple):
    """Where a layer takes its trained weights."""

    inputs: tuple[int, ...]
    """The indices of the inputs that may be weights."""
    channel_axes: tuple[int, ...] = ()
    """The axes of the weights that make the output channels, unless an attr transposes them."""


class Record(NamedTuple):
    """All that is known about an op, or about several that are alike in every respect."""

    ops: str
    """The names, between spaces. A name with `*` stands for the ops that have no other record."""
    traits: Set[Trait] = frozenset()
    shape: ShapeRule | None = None
    """Infers the shapes of the outputs."""
    values: ValueRule | None = None
    """Infers the elements of a small first output, from inputs that may be only partly known."""
    kernel: Kernel | None = None
    """Computes the outputs in numpy, for folding."""
    layout: Layout | None = None
    weights: Weights | None = None
    cost: CostRule | None = None
    """Counts the multiply-adds. An op without a rule has few or none."""
    effect: Effect | None = None
    """What the op does outside the process."""
