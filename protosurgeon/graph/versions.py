"""What a GraphDef's `versions` field means for its nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from protosurgeon.graph import attrs
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import registered
from protosurgeon.ops.shapes import Shape
from protosurgeon.runtime.schemas import VersionDef

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

SCALAR_PLACEHOLDERS = 22
"""Before this producer, a placeholder's shape `[]` means unknown."""

FLAT_REDUCTION_AXES = 21
"""Before this producer, the axes of a reduction may have any rank."""


def declared_shape(node: Node) -> Shape:
    """Returns the `shape` attr of a placeholder or variable, as TensorFlow understands it."""
    shape: Shape = node.attrs.get("shape")
    return None if shape == () and _cannot_declare_scalars(node) else shape


def declare_shape(placeholder: Node, shape: Shape) -> None:
    """Sets a placeholder's shape, as the graph's version can express it.

    The shapes that are recorded downstream stay, so the caller drops those that no longer hold.
    """
    with placeholder.unchecked.editing() as proto:
        proto.attr["shape"].CopyFrom(attrs.encode(shape, "shape"))
        proto.attr.pop("_output_shapes", None)
    if declared_shape(placeholder) != shape:
        placeholder.attrs["_output_shapes"] = [shape]


def reconcile(graphs: Sequence[Graph]) -> VersionDef:
    """Moves graphs to the newest version under which each keeps its meaning, and returns that."""
    newest = max(graph.versions.producer for graph in graphs)
    older = [graph for graph in graphs if graph.versions.producer < newest]
    last_allowed = [refused - 1 for graph in older for refused in _refusing_producers(graph)]
    producer = min([newest, *last_allowed])
    for graph in graphs:
        _move(graph, producer)
    bad_consumers = {consumer for graph in graphs for consumer in graph.versions.bad_consumers}
    return VersionDef(
        producer=producer,
        min_consumer=max(graph.versions.min_consumer for graph in graphs),
        bad_consumers=sorted(bad_consumers),
    )


def modernize(graph: Graph) -> None:
    """Moves an early graph to the version where `[]` became a scalar, if its ops allow that."""
    if all(refused > SCALAR_PLACEHOLDERS for refused in _refusing_producers(graph)):
        _move(graph, max(graph.versions.producer, SCALAR_PLACEHOLDERS))


def _cannot_declare_scalars(node: Node) -> bool:
    if node.op == "Placeholder":
        return _is_early(node.graph.versions.producer)
    return node.op == "Variable"


def _is_early(producer: int) -> bool:
    return producer < SCALAR_PLACEHOLDERS


def _refusing_producers(graph: Graph) -> Iterator[int]:
    """Yields the later producers from which TensorFlow would refuse something in the graph."""
    producer = graph.versions.producer
    ops = {node.op for node in graph}
    for function in graph.library.values():
        ops |= {proto.op for proto in function.node_protos()}
    for op in ops:
        facts = registered(op)
        if facts and facts.refused_from is not None and facts.refused_from > producer:
            yield facts.refused_from
    if producer < FLAT_REDUCTION_AXES:
        axes = [node.inputs[-1] for node in graph.find(op=kinds.REDUCTIONS)]
        if any(len(tensor.shape or ()) > 1 for tensor in axes):
            yield FLAT_REDUCTION_AXES


def _move(graph: Graph, producer: int) -> None:
    meanings = {}
    if _is_early(graph.versions.producer) != _is_early(producer):
        ambiguous = graph.find(op="Placeholder", where=lambda node: node.attrs["shape"] == ())
        meanings = {node: node.output.shape for node in ambiguous}
    graph.versions.producer = producer
    for placeholder, shape in meanings.items():
        declare_shape(placeholder, shape)
