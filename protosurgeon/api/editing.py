"""The verbs that cut and copy parts of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from protosurgeon.api.job import Job
from protosurgeon.api.options import Names, Rewriting
from protosurgeon.formats.loading import Source
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, TensorLike
from protosurgeon.graph.tensor import Tensor
from protosurgeon.model.model import Model, model_of
from protosurgeon.ops import kinds
from protosurgeon.surgery import clone as cloning
from protosurgeon.surgery.publishing import publish
from protosurgeon.surgery.trimming import trim

if TYPE_CHECKING:
    from typing_extensions import Unpack


def extract(
    model: Source, *, inputs: Names = None, outputs: Names = None, **options: Unpack[Rewriting]
) -> Model:
    """The part between some tensors, with a typed placeholder for each cut."""
    with Job([model], options, Rewriting) as job:
        result = job.open(inputs, outputs)
        publish(result)
        trim(result)
        return job.finish_rewrite(result)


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
    """Recomputes tensors with some of their ancestors swapped, in place. An op without outputs comes back as a node."""
    graph = model.graph if isinstance(model, Model) else model
    swaps = {_swappable(graph, old): _swappable(graph, new) for old, new in (replace or {}).items()}
    is_single = isinstance(outputs, str | Node | Tensor)
    wanted = [_resolve(graph, item) for item in ([outputs] if is_single else outputs)]
    roots = [graph[item] for item in wanted if item not in swaps]
    copies = cloning.clone(graph, roots, to_scope, from_scope, swaps)
    results = [
        copies[item]
        if isinstance(item, Node)
        else swaps.get(item) or Tensor(copies[item.node], item.port)
        for item in wanted
    ]
    return results[0] if is_single else results


def _resolve(graph: Graph, item: TensorLike) -> Node | Tensor:
    model = model_of(graph)
    if isinstance(item, str) and model:
        item = model.resolve([item.strip()])[item.strip()]
    return graph.tensor(item) if graph[item].outputs else graph[item]


def _swappable(graph: Graph, item: Any) -> Tensor:
    is_ours = isinstance(item, str | Node | Tensor)
    if not is_ours or graph[_resolve(graph, item)].op in kinds.VARIABLES:
        what = (
            f"'{item}' is a variable"
            if is_ours
            else f"A {type(item).__name__} cannot be in `replace`"
        )
        raise TypeError(f"{what}. Use tensors, such as the one that reads the variable.")
    return graph.tensor(_resolve(graph, item))
