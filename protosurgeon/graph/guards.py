"""Keeps a user's edit from closing a cycle, or from taking a node out of its branch or loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import ranks, walks
from protosurgeon.graph.constants import pivot
from protosurgeon.graph.flow import Gate
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds


def require_no_cycle(reader: Node, sources: Iterable[object]) -> None:
    graph, known = reader.graph, set(reader.producers)
    for source in (graph[item] for item in sources if isinstance(item, str | Node | Tensor)):
        is_new = source not in known and source.op not in kinds.NEXT_ITERATIONS
        if is_new and (
            source is reader or (graph.is_read(reader) and reader in ranks.between(reader, source))
        ):
            raise SurgeryError(
                f"'{source}' needs '{reader}', so making '{reader}' need it would close a cycle."
            )


@contextmanager
def staying_in_branch(node: Node) -> Iterator[None]:
    """In TensorFlow 1, only its inputs keep a node from running. One that loses them waits for a pivot instead."""
    graph = node.graph
    is_sound = graph.frames.has_branches and all(map(graph.get, node.sources))
    if not is_sound or node.op in kinds.MERGES | kinds.SWITCHES | kinds.EXITS:
        yield
        return
    with graph.keeping_places() as places:
        gates, former = places[node].gates, _feeding(node)
        yield
        places.forget(node)
        if all(map(graph.get, node.sources)):
            node.controls = [*node.controls, *_pivots(former, set(gates) - set(places[node].gates))]
            places.forget(node)


@contextmanager
def in_branch_of(old: Tensor, new: Tensor) -> Iterator[Tensor]:
    """Yields `new`, computed only where `old` is. To replace a Switch's output is to leave its branch on purpose."""
    graph = old.node.graph
    if not graph.frames.has_branches or old.node.op in kinds.SWITCHES:
        yield new
        return
    with graph.keeping_places() as places:
        if pivots := _pivots([old], set(places[old].gates) - set(places[new].gates)):
            new = graph.add_under(old.node, "Identity", new, name="replacement").output
            new.node.controls = pivots
        yield new


def _feeding(node: Node) -> list[Tensor]:
    return [*node.inputs, *(tensor for control in node.controls for tensor in control.inputs)]


def _pivots(tensors: list[Tensor], gates: set[Gate]) -> list[Node]:
    """The nearest above the tensors, for each of the gates that lies in their own frame."""
    found: list[Node] = []

    def above(tensor: Tensor) -> list[Tensor]:
        node = tensor.node
        if node.op in kinds.SWITCHES and (gate := Gate.of(tensor)) in gates:
            if node.graph.frames.of(node) == node.graph.frames.of(tensors[0].node):
                found.append(pivot(tensor))
            gates.remove(gate)
        return _feeding(node) if gates else []

    walks.reach(tensors if gates else [], above)
    return found
