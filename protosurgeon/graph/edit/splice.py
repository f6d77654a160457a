"""Moves the nodes and functions of one graph into another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, versions, walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.edit import preconditions
from protosurgeon.graph.functions.library import Library
from protosurgeon.graph.renaming import Renaming, Scoping
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import is_random

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node, TensorLike


def splice(
    graph: Graph, other: Graph, scope: str, inputs: Mapping[str, TensorLike]
) -> dict[str, Node]:
    """Uses up the other graph, and returns its nodes by their former names."""
    feeds = {
        other.tensor(other.boundary.input_named(name)): graph.tensor(tensor)
        for name, tensor in inputs.items()
    }
    for placeholder, tensor in feeds.items():
        _require_feedable(placeholder, tensor)
    preconditions.require_free_name(graph, f"{scope}/_")
    if graph.find(scope=scope):
        raise SurgeryError(f"The scope '{scope}' is in use. Pick another.")

    by_former_name = {node.name: node for node in other}
    graph.versions.CopyFrom(versions.reconcile([graph, other]))
    other.unchecked.apply(Scoping(scope))
    absorb(graph, other, scope)
    for placeholder, tensor in feeds.items():
        placeholder.node.unchecked.become("Identity", [tensor])
    graph.analyses.recorded_shapes.forget_downstream(placeholder.node for placeholder in feeds)
    return by_former_name


def _require_feedable(placeholder: Tensor, tensor: Tensor) -> None:
    if placeholder.node.op not in kinds.PLACEHOLDERS:
        raise SurgeryError(f"'{placeholder}' is not a placeholder. Make it one with ps.extract.")
    if frames_of(tensor.node):
        raise SurgeryError(
            f"'{tensor}' lies inside a while loop, where a whole graph cannot be spliced in."
        )
    preconditions.require_fit(placeholder, tensor, "connect")


def absorb(graph: Graph, other: Graph, scope: str) -> None:
    """Uses up a graph that is already under its scope. What its model remembers comes along."""
    absorb_functions(graph, other, scope)
    for node in other.index.order:
        node.graph = graph
    graph.unchecked.reorder([*graph.index.order, *other.index.order])
    other.unchecked.reorder([])
    graph.boundary.absorb(other.boundary, scope)


def absorb_functions(graph: Graph, other: Graph, scope: str) -> None:
    """Takes over the functions of another graph, in which those that clash are renamed first."""
    ours = graph.library
    theirs = other.library
    functions = _new_names(_clashing_functions(ours, theirs), {*ours, *theirs}, scope)
    our_gradients = _custom_gradients(ours)
    their_gradients = _custom_gradients(theirs)
    clashing_gradients = [
        name
        for name, function in their_gradients.items()
        if name in our_gradients and (function != our_gradients[name] or function in functions)
    ]
    gradients = _new_names(clashing_gradients, {*our_gradients, *their_gradients}, scope)
    if functions or gradients:
        other.unchecked.apply(Renaming(functions=functions, gradients=gradients))
    graph.library.absorb(other.library)


def _new_names(clashes: list[str], taken: set[str], scope: str) -> dict[str, str]:
    suffix = "".join(character if character.isalnum() else "_" for character in scope)
    new_names = {}
    for name in clashes:
        new_names[name] = names.unique(f"{name}_{suffix}", taken)
        taken.add(new_names[name])
    return new_names


def _custom_gradients(library: Library) -> dict[str, str]:
    """Returns the function of each custom gradient. Two programs may give theirs the same name."""
    entries = library.rest.registered_gradients
    return {entry.registered_op_type: entry.gradient_func for entry in entries}


def _clashing_functions(ours: Library, theirs: Library) -> list[str]:
    """Returns the names that both libraries have, less those for which one function can serve."""
    common = dict.fromkeys(name for name in theirs if name in ours)
    callers: dict[str, list[str]] = {}
    different = []
    for name in common:
        callees = theirs.callees(theirs[name])
        for callee in callees:
            callers.setdefault(callee, []).append(name)
        is_same = ours[name].proto == theirs[name].proto and callees == ours.callees(ours[name])
        # The callers of one function could come to share its random number generator.
        draws = any(is_random(proto.op) for proto in theirs[name].node_protos())
        if not is_same or draws or any(callee not in common for callee in callees):
            different.append(name)
    return list(walks.reach(different, lambda name: callers.get(name, ())))
