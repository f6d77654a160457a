"""Keeps an edited node in its branch of a TensorFlow 1 cond.

Only its inputs keep a node from running in the other branch. A node that loses them waits for a
pivot instead: a node that runs exactly when the branch is taken.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.constants import Known
from protosurgeon.graph.analyses.control_flow import Gate, frames_of
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

_BRANCH_ENDS = kinds.MERGES | kinds.SWITCHES | kinds.EXITS
"""An edit to one of these changes the branches on purpose."""


def pivot(tensor: Tensor) -> Node:
    """Returns a node to wait for that runs exactly when the tensor is computed."""
    node = tensor.node
    if node.op not in kinds.SWITCHES:
        return node
    # The Switch itself runs for both branches.
    for consumer in tensor.consumers:
        if consumer.op == "Identity" and len(consumer.proto.input) == 1:
            return consumer
    return node.graph.add_under(node, "Identity", tensor, name="pivot")


def anchors(tensor: Tensor) -> list[Node]:
    """Returns what a node must wait for once it no longer reads the tensor, to run as before."""
    constant = constants.known(tensor)
    return constant_anchors(constant) if constant else [pivot(tensor)]


def constant_anchors(constant: Known) -> list[Node]:
    """Returns what a constant waits for on its way to the tensor that was asked about."""
    found: list[Node] = []
    for tensor in constant.chain:
        if tensor.node.op in kinds.SWITCHES or tensor.node.op in kinds.ENTERS:
            return [*found, pivot(tensor)]
        found += tensor.node.controls
    return found


@contextmanager
def staying_in_branch(node: Node) -> Iterator[None]:
    """Makes a node wait for the pivots of the branches that an edit in this block takes it from."""
    places = node.graph.analyses.places
    if not places.has_control_flow or node.op in _BRANCH_ENDS or _has_dangling_input(node):
        yield
        return
    gates = set(places[node].gates)
    former_inputs = _gating_tensors(node)
    yield
    lost = gates - set(places[node].gates)
    if lost and not _has_dangling_input(node):
        node.controls = [*node.controls, *_pivots(former_inputs, lost)]


def in_branch_of(old: Tensor, new: Tensor) -> Tensor:
    """Returns `new`, computed only where `old` is."""
    graph = old.node.graph
    places = graph.analyses.places
    if old.node.op in kinds.SWITCHES:
        return new  # to replace the output of a Switch is to leave its branch on purpose
    missing = set(places[old].gates) - set(places[new].gates)
    pivots = _pivots([old], missing)
    if not pivots:
        return new
    gated = graph.add_under(old.node, "Identity", new, name="replacement")
    gated.controls = pivots
    return gated.output


def _has_dangling_input(node: Node) -> bool:
    return any(names.node_of(edge) not in node.graph for edge in node.proto.input[:])


def _gating_tensors(node: Node) -> list[Tensor]:
    """Returns the tensors that must be computed for a node to run."""
    of_controls = [tensor for control in node.controls for tensor in control.inputs]
    return [*node.inputs, *of_controls]


def _pivots(tensors: list[Tensor], gates: Iterable[Gate]) -> list[Node]:
    """Returns the nearest pivot upstream of the tensors, for each gate in their own frame."""
    remaining = set(gates)
    found: list[Node] = []

    def search(tensor: Tensor) -> list[Tensor]:
        node = tensor.node
        if node.op in kinds.SWITCHES and Gate.of(tensor) in remaining:
            remaining.remove(Gate.of(tensor))
            if frames_of(node) == frames_of(tensors[0].node):
                found.append(pivot(tensor))
        return _gating_tensors(node) if remaining else []

    if remaining:
        walks.reach(tensors, search)
    return found
