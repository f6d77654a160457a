"""The verb that copies a part of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, overload

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import TensorLike
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model, graph_of
from protosurgeon.support.arguments import require
from protosurgeon.surgery.recompute import recompute


@overload
def clone(
    model: Model | Graph,
    outputs: TensorLike,
    to_scope: str,
    from_scope: str = "",
    replace: Mapping[Any, Any] | None = None,
) -> Tensor: ...


@overload
def clone(
    model: Model | Graph,
    outputs: list[Any],
    to_scope: str,
    from_scope: str = "",
    replace: Mapping[Any, Any] | None = None,
) -> list[Tensor]: ...


def clone(
    model: Model | Graph,
    outputs: Any,
    to_scope: str,
    from_scope: str = "",
    replace: Mapping[Any, Any] | None = None,
) -> Any:
    """Copies the nodes that compute some tensors, with inputs swapped, and returns the copies.

    The model is edited in place. An op without outputs is returned as a node.

    Args:
        model: The model or graph to add the copies to.
        outputs: The tensor to recompute, or a list of them.
        to_scope: The scope of the copies.
        from_scope: The scope in the original names that `to_scope` replaces.
        replace: For each tensor to swap, the one that the copies read in its place.
    """
    require("outputs", outputs, TensorLike | Iterable[TensorLike])
    require("to_scope", to_scope, str)
    require("from_scope", from_scope, str)
    require("replace", replace, Mapping[Any, Any] | None)
    is_single = isinstance(outputs, TensorLike)
    wanted = [outputs] if is_single else outputs
    copies = recompute(graph_of(model), wanted, to_scope, from_scope, replace or {})
    return copies[0] if is_single else copies
