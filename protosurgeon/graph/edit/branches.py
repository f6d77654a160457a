"""Replaces a node without moving it out of its branch or loop, or ahead of a side effect.

Only its inputs keep a node from running in the other branch of a TensorFlow 1 cond. A node that
loses them waits for a pivot instead: a node that runs exactly when the branch is taken.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.control_flow import OUTSIDE, Gate, Place, frames_of, place_of
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

_BRANCH_ENDS = kinds.MERGES | kinds.EXITS
"""An edit to one of these changes the branches on purpose."""
_BRANCH_STARTS = kinds.SWITCHES | kinds.ENTERS
_CONTROL_FLOW = _BRANCH_STARTS | _BRANCH_ENDS


@contextmanager
def replacing(
    node: Node, absorbed: Collection[Node] = (), after_effects: bool = True
) -> Iterator[None]:
    """Keeps a node in its branch and its loop, while this block gives it other inputs.

    The node keeps its control inputs, and takes over those of the `absorbed` nodes, whose work it
    now does too. It also waits for the side effects that led to the inputs that it has dropped,
    unless `after_effects` is off, as it is for an edit that is meant to cut those inputs off.
    The nodes that the block adds are part of the replacement, and wait as well.
    """
    graph = node.graph
    if _has_dangling_input(node):
        yield
        return
    replaced = dict.fromkeys([node, *absorbed])
    inputs = [tensor for one in replaced for tensor in one.inputs if tensor.node not in replaced]
    own_controls = node.controls
    inherited = [control for one in absorbed for control in one.controls if control not in replaced]
    place = OUTSIDE if node.op in _BRANCH_ENDS else place_of(node)
    mark = graph.index.mark()

    yield

    added = graph.index.added_since(mark)
    if node.controls != own_controls:
        _set_controls(node, own_controls)
    parts = {*replaced, *added}
    in_use = walks.reach([node], lambda one: [other for other in one.producers if other in parts])
    still_read = {tensor for one in in_use for tensor in one.inputs}
    dropped = [tensor for tensor in inputs if tensor not in still_read]
    awaited = [*own_controls, *inherited]
    if after_effects:
        unused = [one for one in absorbed if one not in in_use]
        effects = _effects_behind(dropped, unused)
        awaited += [_signal_of(tensor) for tensor in effects if tensor not in still_read]
    else:
        for tensor in dropped:
            controls, _ = _look_through_constant(tensor)
            awaited += [one for one in controls if graph.analyses.effects_upstream[one]]
    if awaited:
        for entry in _entries(node, added, place):
            _wait_for(entry, awaited)
    if place != OUTSIDE and dropped:
        _return_to(place, node, dropped)


def pivot(tensor: Tensor) -> Node:
    """Returns a node to wait for that runs exactly when the tensor is computed."""
    node = tensor.node
    if node.op not in kinds.SWITCHES:
        return node
    # The Switch itself runs for both branches.
    for consumer in tensor.consumers:
        if consumer.op == "Identity" and len(consumer.header.input) == 1:
            return consumer
    return node.graph.add_under(node, "Identity", tensor, name="pivot")


def in_branch_of(old: Tensor, new: Tensor) -> Tensor:
    """Returns `new`, computed only where `old` is."""
    if old.node.op in kinds.SWITCHES:
        return new  # to replace the output of a Switch is to leave its branch on purpose
    place = place_of(old)
    pivots = _pivots([old], place, set(place.gates) - set(place_of(new).gates))
    if not pivots:
        return new
    gated = old.node.graph.add_under(old.node, "Identity", new, name="replacement")
    gated.controls = pivots
    return gated.output


def _has_dangling_input(node: Node) -> bool:
    named = node.graph.index.named
    return any(names.node_of(edge) not in named for edge in node.header.input[:])


def _set_controls(node: Node, controls: Iterable[Node]) -> None:
    with node.unchecked.editing() as proto:
        proto.input[:] = names.data_edges(proto) + [f"^{control.name}" for control in controls]


def _wait_for(node: Node, awaited: Iterable[Node]) -> None:
    """Adds control inputs. They lay upstream of the replaced node, so they close no cycle."""
    present = node.controls
    controls = dict.fromkeys([*present, *awaited])
    controls.pop(node, None)
    if len(controls) > len(present):
        _set_controls(node, controls)


def _entries(node: Node, added: Sequence[Node], place: Place) -> list[Node]:
    """Returns the nodes of a replacement that run first, apart from its constants."""
    parts = {node: None}
    for one in added:
        if one.op != "Const" and one.op not in kinds.ENTERS and frames_of(one) == place.frames:
            parts[one] = None
    return [part for part in parts if not any(producer in parts for producer in part.producers)]


def _look_through_constant(tensor: Tensor) -> tuple[list[Node], Tensor | None]:
    """Returns the control inputs and the tensor that decide when a tensor is ready.

    To wait for those, and not for a constant itself, lets the constant be removed.
    """
    constant = constants.known(tensor)
    if constant is None:
        return [], tensor
    controls: list[Node] = []
    for link in constant.chain:
        if link.node.op in _BRANCH_STARTS:
            return controls, link
        controls += link.node.controls
    return controls, None


def _edges_into(node: Node) -> list[Tensor]:
    """Returns a node's inputs, with a tensor of the port `CONTROL` for each control input."""
    return [*node.inputs, *(Tensor(control, names.CONTROL) for control in node.controls)]


def _signal_of(edge: Tensor) -> Node:
    return edge.node if edge.port == names.CONTROL else pivot(edge)


def _effects_behind(dropped: Sequence[Tensor], unused: Iterable[Node]) -> list[Tensor]:
    """Returns the edges to wait for, in order to follow the side effects that led to some tensors.

    It looks past constants and past the dead code that the edit leaves, so that those can go.
    """
    passed = set(unused)
    found = []
    pending = list(dropped)
    for edge in pending:
        node = edge.node
        analyses = node.graph.analyses
        if node in passed or not analyses.effects_upstream[node]:
            continue
        is_plain = node.op not in _CONTROL_FLOW and analyses.effects.is_pure(node.header)
        is_dead = not node.is_exposed and all(one in passed for one in node.consumers)
        if is_plain and (is_dead or node.op == "Const"):
            passed.add(node)
            pending += _edges_into(node)
        else:
            found.append(edge)
    return [edge for edge in found if edge.node not in passed]


def _return_to(place: Place, node: Node, dropped: Sequence[Tensor]) -> None:
    """Puts a node back in the branches and the loop that only its dropped inputs held it in."""

    def lost_gates() -> set[Gate]:
        return set(place.gates) - set(place_of(node).gates)

    _wait_for(node, _pivots(dropped, place, lost_gates()))
    for tensor in dropped:
        has_left_loop = bool(place.frames) and not node.header.input
        if has_left_loop or not lost_gates().isdisjoint(place_of(tensor).gates):
            controls, computed = _look_through_constant(tensor)
            _wait_for(node, [*controls, pivot(computed)] if computed else controls)


def _pivots(tensors: Sequence[Tensor], place: Place, gates: Iterable[Gate]) -> list[Node]:
    """Returns the nearest pivots upstream of the tensors, for some gates of the place they feed."""
    remaining = set(gates)
    frames = frames_of(tensors[0].node)
    found: list[Node] = []

    def search(tensor: Tensor) -> list[Tensor]:
        node = tensor.node
        own = place_of(tensor)
        if remaining.isdisjoint(own.gates) or _has_dangling_input(node):
            return []
        is_switched = node.op in kinds.SWITCHES and tensor.port != names.CONTROL
        runs_whenever_needed = own.frames == frames and set(own.gates) <= set(place.gates)
        if is_switched and runs_whenever_needed:
            found.append(pivot(tensor))
            remaining.difference_update(own.gates)
        return _edges_into(node)

    if remaining:
        walks.reach(tensors, search)
    return found
