"""Defines the ONNX graph that exists between translating and encoding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape


@dataclass(eq=False)
class Value:
    """Stands for a tensor: an input, a constant, or the output of an operation."""

    dtype: DType
    shape: Shape = None
    constant: Array | None = None
    producer: Operation | None = None
    name: str = ""
    """Suggests a name for a constant."""

    @property
    def rank(self) -> int | None:
        """Returns the number of axes, where it is known."""
        return None if self.shape is None else len(self.shape)

    def size(self, axis: int) -> int | None:
        """Returns the size of an axis, where it is known."""
        return None if self.shape is None else self.shape[axis]

    def made_by(self, *ops: str) -> Operation | None:
        """Returns the producer, if it has one of these ops."""
        return self.producer if self.producer and self.producer.op in ops else None


@dataclass(eq=False)
class Operation:
    """Stands for an ONNX node.

    Later opsets turned many attributes into inputs. Here they are attributes in every opset, and
    hold a Value where they are computed.
    """

    op: str
    inputs: list[Value | None]
    """Holds None for an optional input that is left out."""
    attrs: dict[str, Any]
    source: str
    """Names the TensorFlow node that the operation computes, alone or with others."""
    outputs: list[Value] = field(default_factory=list)

    def input(self, index: int) -> Value:
        """Returns an input that is not optional."""
        value = self.inputs[index]
        assert value is not None
        return value

    @property
    def operands(self) -> list[Value]:
        """Returns the values that it reads, as inputs or as attributes."""
        items = [*self.inputs, *self.attrs.values()]
        return [item for item in items if isinstance(item, Value)]

    @property
    def subgraphs(self) -> list[Subgraph]:
        """Returns the branches of an If, or the body of a Loop."""
        return [attr for attr in self.attrs.values() if isinstance(attr, Subgraph)]


@dataclass(eq=False)
class Subgraph:
    """Holds operations in the order in which they run. They may read the values of outer graphs."""

    inputs: list[Value]
    operations: list[Operation]
    outputs: list[Value]

    def all_operations(self) -> Iterator[Operation]:
        """Yields the operations, including those of loops and branches."""
        for operation in self.operations:
            yield operation
            for subgraph in operation.subgraphs:
                yield from subgraph.all_operations()

    def all_reads(self) -> Iterator[Value]:
        """Yields a value each time that an operation reads it or a graph returns it."""
        for operation in self.operations:
            yield from operation.operands
            for subgraph in operation.subgraphs:
                yield from subgraph.all_reads()
        yield from self.outputs

    def remove_dead_code(self) -> set[Value]:
        """Removes the operations that no output needs, and returns the values that are read."""
        needed = set(self.outputs)
        kept = []
        for operation in reversed(self.operations):
            if needed.isdisjoint(operation.outputs):
                continue
            kept.append(operation)
            needed.update(operation.operands)
            for subgraph in operation.subgraphs:
                needed |= subgraph.remove_dead_code()
        self.operations = kept[::-1]
        return needed
