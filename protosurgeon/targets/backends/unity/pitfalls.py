"""Defines a pitfall, and finds and avoids pitfalls in an ONNX graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from protosurgeon.graph import names
from protosurgeon.ops import shapes
from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph, Value
from protosurgeon.targets.backends.onnx.operators import REDUCTIONS, Dialect, UnmappableError

_MAX_ROUNDS = 20
_NO_OPS_AT_THE_SAME_SHAPE = ("Identity", "Reshape", "Expand", "Tile", *REDUCTIONS)


class Survey:
    """Holds what an importer learns about a graph as a whole."""

    def __init__(self, graph: Subgraph) -> None:
        self.outputs = set(graph.outputs)
        self.origins_of_outputs = {origin(value) for value in graph.outputs}
        self.consumers: dict[Value, list[Operation]] = defaultdict(list)
        self._folded: set[Value] = set()
        for operation in graph.all_operations():
            for value in operation.operands:
                self.consumers[value].append(operation)
            if self._is_folded(operation):
                self._folded.update(operation.outputs)

    def is_constant(self, value: Value) -> bool:
        """Returns whether a value is a constant, or is folded to one on import."""
        return value.constant is not None or value in self._folded

    def _is_folded(self, operation: Operation) -> bool:
        if operation.op in ("Shape", "Size"):
            return shapes.size(operation.input(0).shape) is not None
        operands = operation.operands
        return bool(operands) and all(self.is_constant(value) for value in operands)


def origin(value: Value) -> Value:
    """Returns what a value is once Unity has removed the operations that may do nothing."""
    while value.producer and _may_do_nothing(value.producer):
        value = value.producer.input(0)
    return value


def _may_do_nothing(operation: Operation) -> bool:
    result = operation.outputs[0]
    if operation.op == "Cast":
        return operation.input(0).dtype.is_float == result.dtype.is_float
    return operation.op in _NO_OPS_AT_THE_SAME_SHAPE and operation.input(0).shape == result.shape


def always(operation: Operation, survey: Survey) -> bool:
    """Is the test of a pitfall that holds for every operation with one of its ops."""
    return True


class Pitfall(NamedTuple):
    """Describes operations that an importer refuses or misreads, although it knows their op."""

    reason: str
    """Completes a sentence about such an operation, as in "is dilated"."""
    ops: Collection[str] | None
    """Names the ops that the pitfall concerns. None stands for all."""
    test: Callable[[Operation, Survey], bool]
    remedy: rewriting.Rewrite | None = None
    """Computes the same outputs otherwise. It raises UnmappableError where it cannot."""
    needs_sizes: bool = False
    """Is true where fixing the open sizes of the model's inputs may avoid the pitfall."""


@contextmanager
def reading_constant_outputs(graph: Subgraph, dialect: Dialect) -> Iterator[None]:
    """Puts an Identity behind each constant output for a while, since tests see only operations."""
    onnx = Builder(dialect)
    for index, value in enumerate(graph.outputs):
        if value.constant is not None:
            onnx.source = names.node_of(value.name)
            (graph.outputs[index],) = onnx.add("Identity", [value], [value.dtype])
    graph.operations += onnx.operations
    yield
    for index, value in enumerate(graph.outputs):
        if value.producer and value.producer in onnx.operations:
            graph.outputs[index] = value.producer.input(0)
    graph.remove_dead_code()


def find(graph: Subgraph, pitfalls: Sequence[Pitfall]) -> Iterator[tuple[Operation, Pitfall]]:
    """Yields each operation that runs into a pitfall, with that pitfall."""
    survey = Survey(graph)
    operations = list(graph.all_operations())
    by_op = {
        op: [pitfall for pitfall in pitfalls if pitfall.ops is None or op in pitfall.ops]
        for op in {operation.op for operation in operations}
    }
    for operation in operations:
        for pitfall in by_op[operation.op]:
            if pitfall.test(operation, survey):
                yield operation, pitfall


def avoid(
    graph: Subgraph,
    dialect: Dialect,
    pitfalls: Sequence[Pitfall],
    prepare: Callable[[Operation], None] | None = None,
) -> None:
    """Applies the remedies in place, in rounds, since one may lead into another pitfall.

    `prepare` sees each operation once, before any test does.
    """
    with_remedies = [pitfall for pitfall in pitfalls if pitfall.remedy]
    known: set[Operation] = set()
    for _ in range(_MAX_ROUNDS):
        new = [operation for operation in graph.all_operations() if operation not in known]
        if not new:
            return
        known.update(new)
        if prepare:
            for operation in new:
                prepare(operation)
        found = defaultdict(list)
        for operation, pitfall in find(graph, with_remedies):
            found[operation].append(pitfall)
        if found:
            rewriting.rewrite(graph, dialect, partial(_apply_first_remedy, found))


def _apply_first_remedy(
    found: Mapping[Operation, Sequence[Pitfall]], onnx: Builder, operation: Operation
) -> Sequence[Value] | None:
    for pitfall in found.get(operation, ()):
        assert pitfall.remedy is not None
        with suppress(UnmappableError):
            return pitfall.remedy(onnx, operation)
    return None
