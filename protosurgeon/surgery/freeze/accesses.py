"""Finds the writes and the reads of each variable, and works out what each read sees."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declared_shape
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.surgery.freeze.conditions import Conditions, can_coincide
from protosurgeon.surgery.freeze.handles import Handles, Use
from protosurgeon.surgery.freeze.ordering import PLAIN_OP_OF_WRITE, Ordering, Seen

_IGNORING_VALUE = kinds.INITIALIZATION_TESTS | {"DisableCopyOnRead"}
_READING_SHAPE = frozenset({"VariableShape", "Shape"})


@dataclass
class Variable:
    """What is known of one variable's uses. `order_accesses` fills in the fields with defaults."""

    node: Node
    dtype: DType
    uses: list[Use]
    writes: list[Node] = field(default_factory=list)
    """The writes that can run at all."""
    plain_writes: set[Node] = field(default_factory=set)
    """The writes whose result a plain op can give."""
    final_write: Node | None = None
    """The plain write that every run ends with, if there is one."""
    unclear_reads: list[Use] = field(default_factory=list)
    """The reads of which it is not certain what they see."""


class _Accesses(NamedTuple):
    """The accesses to one variable in one graph or function body."""

    variable: Variable
    reads: list[Use]
    writers: list[Node]
    """The writes, and the calls that hold one."""


def order_accesses(
    variables: Iterable[Variable],
    handles: Handles,
    conditions: Conditions,
    outputs: Collection[Tensor],
) -> dict[Use, Node]:
    """Fills in each variable's writes and unclear reads.

    Returns the reads that must be given the result of a write, each with that write.
    """
    by_graph: dict[Graph, list[_Accesses]] = {}
    for variable in variables:
        variable.writes = _writes(variable, conditions)
        if not variable.writes:
            continue
        variable.plain_writes = {node for node in variable.writes if node.op in PLAIN_OP_OF_WRITE}
        reads = _reads(variable, handles, outputs)
        for graph, writers in _writers_by_graph(variable, handles).items():
            own_reads = [read for read in reads if read.node.graph is graph]
            by_graph.setdefault(graph, []).append(_Accesses(variable, own_reads, writers))

    forwarded: dict[Use, Node] = {}
    for graph, all_accesses in by_graph.items():
        ordering = Ordering(_nodes_of(all_accesses), conditions)
        for accesses in all_accesses:
            variable = accesses.variable
            if _may_be_another(variable, handles):
                variable.unclear_reads += accesses.reads
                continue
            if graph is variable.node.graph:
                variable.final_write = ordering.final(accesses.writers)
            forwarded |= _match_reads_to_writes(accesses, ordering)
    return forwarded


def _nodes_of(all_accesses: Iterable[_Accesses]) -> Collection[Node]:
    nodes: list[Node] = []
    for accesses in all_accesses:
        nodes += accesses.writers
        nodes += [read.node for read in accesses.reads]
    return dict.fromkeys(nodes)


def _writes(variable: Variable, conditions: Conditions) -> list[Node]:
    writes = dict.fromkeys(
        use.node for use in variable.uses if kinds.writes_variable(use.node.op) and use.takes_handle
    )
    return [write for write in writes if can_coincide(conditions.of(write))]


def _writers_by_graph(variable: Variable, handles: Handles) -> dict[Graph, list[Node]]:
    """Returns the writes in each graph and body. A call that holds a write counts as one."""
    holding_calls = [site.call for write in variable.writes for site in handles.callers(write)]
    by_graph: dict[Graph, list[Node]] = {}
    for node in dict.fromkeys([*variable.writes, *holding_calls]):
        by_graph.setdefault(node.graph, []).append(node)
    return by_graph


def _reads(variable: Variable, handles: Handles, outputs: Collection[Tensor]) -> list[Use]:
    """Returns the uses whose result a write can change. A fetched ref counts as one."""
    unaffected = _IGNORING_VALUE | _READING_SHAPE if _keeps_shape(variable) else _IGNORING_VALUE
    reads = [use for use in variable.uses if use.node.op not in unaffected and not _overwrites(use)]
    for tensor in outputs:
        if tensor.node.op in kinds.IDENTITIES and variable.node in handles.carried.get(tensor, ()):
            reads.append(Use(tensor.node, 0))
    return reads


def _keeps_shape(variable: Variable) -> bool:
    if any(node.op == "Assign" and not node.attrs["validate_shape"] for node in variable.writes):
        return False
    return shapes.size(declared_shape(variable.node)) is not None


def _overwrites(use: Use) -> bool:
    return use.node.op in kinds.ASSIGNMENTS and use.input == 0


def _may_be_another(variable: Variable, handles: Handles) -> bool:
    """Tells whether some use of a variable gets another variable's handle in other runs."""
    return any(len(handles.carried[use.tensor]) > 1 for use in variable.uses)


def _match_reads_to_writes(accesses: _Accesses, ordering: Ordering) -> dict[Use, Node]:
    """Records the unclear reads, and returns those that see a write but do not read from it."""
    variable, reads, writers = accesses
    forwarded = {}
    for read in reads:
        is_opaque = read.node in writers and _hides_its_result(read.node)
        seen = Seen.UNCLEAR if is_opaque else ordering.seen_by(read, writers)
        if seen is Seen.UNCLEAR:
            variable.unclear_reads.append(read)
        elif isinstance(seen, Node) and walks.origin(read.tensor).node is not seen:
            forwarded[read] = seen
    return forwarded


def _hides_its_result(writer: Node) -> bool:
    """Tells whether a writer is a loop, or a write that no plain op can stand in for."""
    if calls.callees(writer):
        return writer.op in kinds.WHILES  # any other call runs a body once, which is judged alone
    return writer.op not in PLAIN_OP_OF_WRITE
