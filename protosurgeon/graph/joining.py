"""Moves the nodes and functions of one graph into another."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, cast

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, recorded, versions, walks
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.graph.renaming import Renaming, Scoping
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.registry import is_random
from protosurgeon.ops.shapes import Shape
from protosurgeon.runtime.schemas import GraphDef

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph, TensorLike
    from protosurgeon.graph.library import Library
    from protosurgeon.graph.model import Model


def splice(
    graph: Graph,
    other: Graph | Model | GraphDef,
    scope: str,
    inputs: Mapping[str, TensorLike] | None = None,
) -> dict[str, Node]:
    """Copies another graph in under a scope, with its placeholders fed from `inputs`.

    Returns the copies by their names in the other graph.
    """
    if isinstance(other, GraphDef):
        other = type(graph.library.main)(deepcopy(other))
    source = cast("Graph", getattr(other, "graph", other))
    owner = source.owner.copy() if source.owner else None
    copy = owner.graph if owner else source.copy()
    fed = {
        (owner.tensor(name, owner.inputs) if owner else copy.tensor(name)): graph.tensor(tensor)
        for name, tensor in (inputs or {}).items()
    }
    for placeholder, tensor in fed.items():
        if placeholder.node.op not in kinds.PLACEHOLDERS:
            raise SurgeryError(
                f"'{placeholder}' is not a placeholder. Make it one with ps.extract."
            )
        if graph.frames.of(tensor.node):
            raise SurgeryError(
                f"'{tensor}' lies inside a while loop, where a whole graph cannot be spliced in."
            )
        require_fit(placeholder, tensor, placeholder.shape, tensor.shape, "connect")
    if graph.find(scope=graph.free_name(f"{scope}/_")[:-2]):
        raise SurgeryError(f"The scope '{scope}' is in use. Pick another.")

    copies = {node.name: node for node in copy}
    graph.versions.CopyFrom(versions.reconcile([graph, copy]))
    copy.apply(Scoping(scope))
    absorb(graph, copy, scope)
    for placeholder, tensor in fed.items():
        recorded.forget(walks.downstream([placeholder.node]))
        placeholder.node.redefine("Identity", [tensor])
    return copies


def require_fit(a: Tensor, b: Tensor, a_shape: Shape, b_shape: Shape, verb: str) -> None:
    if a.dtype and b.dtype and a.dtype.base != b.dtype.base:
        raise SurgeryError(
            f"Cannot {verb} '{a}' ({a.dtype}) and '{b}' ({b.dtype}): their dtypes differ."
        )
    if not shapes.compatible(a_shape, b_shape):
        first, second = shapes.show(a_shape), shapes.show(b_shape)
        raise SurgeryError(f"Cannot {verb} '{a}' {first} and '{b}' {second}: their shapes differ.")


def absorb(graph: Graph, other: Graph, scope: str) -> None:
    """Uses up a graph that is already under its scope. Its variables' values and its records come along."""
    if clashes := _clashing_functions(graph.library, other.library):
        taken = {*graph.library, *other.library}
        suffix = "".join(character if character.isalnum() else "_" for character in scope)
        renamed = {}
        for name in clashes:
            renamed[name] = names.unique(f"{name}_{suffix}", taken)
            taken.add(renamed[name])
        other.apply(Renaming(functions=renamed))
    graph.library.absorb(other.library)
    for node in other.index.order:
        node.graph = graph
    graph.reorder([*graph.index.order, *other.index.order])
    other.reorder([])
    if graph.owner and other.owner:
        graph.owner.absorb(other.owner, scope)


def _clashing_functions(ours: Library, theirs: Library) -> list[str]:
    """Those of a name that we have too, unless they and all that they call are the same."""
    namesakes = dict.fromkeys(name for name in theirs if name in ours)
    callers: dict[str, list[str]] = {}
    different = []
    for name in namesakes:
        callees = theirs.callees(theirs[name])
        for callee in callees:
            callers.setdefault(callee, []).append(name)
        same = ours[name].proto == theirs[name].proto and callees == ours.callees(ours[name])
        draws = any(
            is_random(node.op) for node in theirs[name].node_protos()
        )  # callers could share a generator
        if not same or draws or any(callee not in namesakes for callee in callees):
            different.append(name)
    return list(walks.reach(different, lambda name: callers.get(name, ())))
