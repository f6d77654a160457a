"""Recomputes tensors, named as a user names them, with some of their ancestors swapped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, TensorLike
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import model_of
from protosurgeon.ops import kinds
from protosurgeon.surgery.clone import clone

_USE_TENSORS = "Use tensors, such as the one that reads the variable."


def recompute(
    graph: Graph,
    outputs: Iterable[TensorLike],
    to_scope: str,
    from_scope: str,
    replace: Mapping[Any, Any],
) -> list[Node | Tensor]:
    """Returns the copy of each output: a tensor, or a node where the op has no outputs."""
    swaps = {_swappable(graph, old): _swappable(graph, new) for old, new in replace.items()}
    wanted = [_resolve(graph, item) for item in outputs]
    roots = [graph[item] for item in wanted if item not in swaps]
    copies = clone(graph, roots, to_scope, from_scope, swaps)

    def copy_of(item: Node | Tensor) -> Node | Tensor:
        if isinstance(item, Node):
            return copies[item]
        return swaps[item] if item in swaps else Tensor(copies[item.node], item.port)

    return [copy_of(item) for item in wanted]


def _resolve(graph: Graph, item: TensorLike) -> Node | Tensor:
    """Returns the tensor of a name or a signature's key, or the node if it has no outputs."""
    model = model_of(graph)
    if model and isinstance(item, str):
        name = item.strip()
        item = model.resolve([name])[name]
    node = graph[item]
    return graph.tensor(item) if node.outputs else node


def _swappable(graph: Graph, item: object) -> Tensor:
    if not isinstance(item, TensorLike):
        raise TypeError(
            f"Expected a tensor in `replace`, not a {type(item).__name__}. {_USE_TENSORS}"
        )
    resolved = _resolve(graph, item)
    if graph[resolved].op in kinds.VARIABLES:
        raise TypeError(f"'{item}' is a variable. {_USE_TENSORS}")
    return graph.tensor(resolved)
