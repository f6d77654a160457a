"""What a GraphDef's `versions` field means for its nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from protosurgeon.graph.node import Node
from protosurgeon.ops import registry
from protosurgeon.ops.shapes import Shape
from protosurgeon.runtime.schemas import VersionDef

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph

SCALAR_PLACEHOLDERS = 22
"""Before this producer, a placeholder's shape `[]` means unknown."""

FLAT_REDUCTION_AXES = 21
"""Before this producer, the axes of a reduction may have any rank."""

_REDUCTIONS = frozenset({"All", "Any", "Max", "Mean", "Min", "Prod", "Sum"})


def declared_shape(node: Node) -> Shape:
    """The `shape` attr of a placeholder or variable, as TensorFlow understands it."""
    shape: Shape = node.attrs.get("shape")
    is_legacy = node.op == "Variable" or (
        node.op == "Placeholder" and _is_legacy(node.graph.versions.producer)
    )
    return None if shape == () and is_legacy else shape


def declare_shape(placeholder: Node, shape: Shape) -> None:
    """Sets a placeholder's shape, in a way that the graph's version can express."""
    placeholder.attrs["shape"] = shape
    placeholder.attrs.discard("_output_shapes")
    if declared_shape(placeholder) != shape:
        placeholder.attrs["_output_shapes"] = [shape]


def reconcile(graphs: Sequence[Graph]) -> VersionDef:
    """Moves the graphs to one version, the newest under which each keeps its meaning, and returns it."""
    newest = max(graph.versions.producer for graph in graphs)
    older = [graph for graph in graphs if graph.versions.producer < newest]
    producer = min([newest, *(limit - 1 for graph in older for limit in _refused_from(graph))])
    for graph in graphs:
        _move(graph, producer)
    return VersionDef(
        producer=producer,
        min_consumer=max(graph.versions.min_consumer for graph in graphs),
        bad_consumers=sorted(
            {consumer for graph in graphs for consumer in graph.versions.bad_consumers}
        ),
    )


def modernize(graph: Graph) -> None:
    """Moves an early graph past the version at which `[]` became a scalar, where its ops allow that."""
    if all(limit > SCALAR_PLACEHOLDERS for limit in _refused_from(graph)):
        _move(graph, max(graph.versions.producer, SCALAR_PLACEHOLDERS))


def _is_legacy(producer: int) -> bool:
    return producer < SCALAR_PLACEHOLDERS


def _refused_from(graph: Graph) -> Iterator[int]:
    """The later producers from which TensorFlow would refuse something in the graph."""
    producer = graph.versions.producer
    used = {node.op for node in graph} | {
        node.op for f in graph.library.values() for node in f.node_protos()
    }
    for facts in filter(None, map(registry.registered, used)):
        if facts.refused_from is not None and facts.refused_from > producer:
            yield facts.refused_from
    if producer < FLAT_REDUCTION_AXES and used & _REDUCTIONS:
        from protosurgeon.graph.inference import Shapes

        known = Shapes()
        if any(len(known[node.inputs[-1]] or ()) > 1 for node in graph if node.op in _REDUCTIONS):
            yield FLAT_REDUCTION_AXES


def _move(graph: Graph, producer: int) -> None:
    crosses = _is_legacy(graph.versions.producer) != _is_legacy(producer)
    ambiguous = (
        [node for node in graph if node.op == "Placeholder" and node.attrs["shape"] == ()]
        if crosses
        else []
    )
    meanings = [node.output.shape for node in ambiguous]
    graph.versions.producer = producer
    for placeholder, shape in zip(ambiguous, meanings, strict=True):
        declare_shape(placeholder, shape)
