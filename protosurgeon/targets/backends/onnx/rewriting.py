"""Rebuilds an ONNX graph, with some operations replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph, Value
from protosurgeon.targets.backends.onnx.operators import Dialect

Rewrite: TypeAlias = Callable[[Builder, Operation], Sequence[Value] | None]
"""Returns the values that replace an operation's outputs, or None to keep the operation."""


def rewrite(graph: Subgraph, dialect: Dialect, replace: Rewrite) -> None:
    """Offers each operation to `replace`, in order and in place, and then removes dead code."""
    _rewrite(Builder(dialect), graph, replace, {})
    graph.remove_dead_code()


def _rewrite(
    onnx: Builder, graph: Subgraph, replace: Rewrite, replaced: dict[Value, Value]
) -> None:
    def current(item: Any) -> Any:
        return replaced.get(item, item) if isinstance(item, Value) else item

    for operation in graph.operations:
        operation.inputs = [current(value) for value in operation.inputs]
        operation.attrs = {name: current(attr) for name, attr in operation.attrs.items()}
        for subgraph in operation.subgraphs:
            _rewrite(onnx.nested(), subgraph, replace, replaced)

        onnx.source = operation.source
        results = replace(onnx, operation)
        if results is None:
            onnx.operations.append(operation)
            continue
        for old, new in zip(operation.outputs, results, strict=True):
            replaced[old] = new
            if old.shape is not None and new.producer:
                new.shape = old.shape
    graph.operations = onnx.operations
    graph.outputs = [current(value) for value in graph.outputs]


def copy(
    onnx: Builder, operation: Operation, inputs: Sequence[Value | None], **changed_attrs: Any
) -> list[Value]:
    """Adds an operation like the given one, on other inputs."""
    dtypes = [output.dtype for output in operation.outputs]
    return onnx.add(operation.op, inputs, dtypes, **(operation.attrs | changed_attrs))
