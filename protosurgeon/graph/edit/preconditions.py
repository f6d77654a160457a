"""What must hold before an edit. Each function refuses, and changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import NodeDef
from protosurgeon.support.wording import listing

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node


def require_free_name(graph: Graph, name: str) -> None:
    if not names.is_legal(name):
        raise SurgeryError(
            f"'{name}' is not a legal node name. '{names.legalize(name)}' would be legal."
        )
    if name in graph:
        raise SurgeryError(f"The name '{name}' is taken. '{names.unique(name, graph)}' is free.")


def require_free_names(graph: Graph, new_names: Mapping[str, str]) -> None:
    """A name that one of the renamed nodes gives up counts as free."""
    if len(set(new_names.values())) < len(new_names):
        raise SurgeryError(f"Two of {listing(new_names)} would get the same name.")
    for name in new_names.values():
        if name not in new_names:
            require_free_name(graph, name)


def require_removable(nodes: Collection[Node]) -> None:
    for node in nodes:
        if consumers := [consumer for consumer in node.consumers if consumer not in nodes]:
            raise SurgeryError(
                f"Node '{node.name}' is still read by {listing(consumers)}. "
                "Rewire or remove those consumers first."
            )
        if node.is_exposed:
            raise SurgeryError(
                f"Node '{node.name}' is still in the model's inputs, outputs or initializers."
            )


def require_no_cycle(consumer: Node, producers: Iterable[Node], new_op: str | None = None) -> None:
    """Refuses new producers that need the consumer themselves, other than by a loop's back edge."""
    present = set(walks.forward_producers(consumer))
    is_merge = (new_op or consumer.op) in kinds.MERGES
    for producer in producers:
        if producer in present or (is_merge and producer.op in kinds.NEXT_ITERATIONS):
            continue
        if _needs(producer, consumer):
            raise SurgeryError(
                f"'{producer}' depends on '{consumer}', "
                f"so making '{consumer}' depend on it would create a cycle."
            )


def require_no_back_edge(node: Node) -> None:
    """Refuses to take away a loop's NextIteration, without which the loop would be a cycle."""
    if node.op in kinds.NEXT_ITERATIONS and any(one.op in kinds.MERGES for one in node.consumers):
        raise SurgeryError(
            f"'{node}' is the back edge of a while loop, which would be a cycle without it. "
            "Edit its input instead."
        )


def _needs(later: Node, earlier: Node) -> bool:
    if later is earlier:
        return True
    return earlier.has_consumers and earlier in earlier.graph.analyses.order.between(earlier, later)


def require_dtype(consumer: NodeDef, wanted: DType, tensor: Tensor) -> None:
    actual = tensor.dtype
    if actual and wanted not in (actual, actual.base):
        raise SurgeryError(
            f"Node '{consumer.name}' ({consumer.op}) takes {wanted}, but '{tensor}' is {actual}."
        )


def differ_in_dtype(a: Tensor, b: Tensor) -> bool:
    """Tells whether two tensors are known to hold values of different dtypes."""
    return a.dtype is not None and b.dtype is not None and a.dtype.base != b.dtype.base


def require_fit(a: Tensor, b: Tensor, verb: str) -> None:
    """Refuses two tensors that could not have the same value."""
    if differ_in_dtype(a, b):
        raise SurgeryError(
            f"Cannot {verb} '{a}' ({a.dtype}) and '{b}' ({b.dtype}): their dtypes differ."
        )
    if not shapes.compatible(a.shape, b.shape):
        raise SurgeryError(
            f"Cannot {verb} '{a}' {shapes.show(a.shape)} and '{b}' {shapes.show(b.shape)}: "
            "their shapes differ."
        )
