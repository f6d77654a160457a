"""Walks over a graph. None recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.node import Node, Tensor
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing

Item = TypeVar("Item", bound=Hashable)


class CycleError(SurgeryError):
    def __init__(self, cycle: list[Any]) -> None:
        super().__init__(f"The nodes {listing(cycle)} form a cycle that is not a while loop.")
        self.cycle = cycle


def reach(starts: Iterable[Item], neighbours: Callable[[Item], Iterable[Item]]) -> dict[Item, None]:
    """The starts and all that they lead to, nearest first, as an ordered set."""
    found = dict.fromkeys(starts)
    queue = list(found)
    for item in queue:
        for neighbour in neighbours(item):
            if neighbour not in found:
                found[neighbour] = None
                queue.append(neighbour)
    return found


def upstream(nodes: Iterable[Node], stop: Iterable[Tensor] = ()) -> dict[Node, None]:
    """The nodes and all that they need, if the tensors in `stop` are fed."""
    fed = {spelling for tensor in stop for spelling in (tensor.name, tensor.reference)}
    found = dict.fromkeys(nodes)
    queue = list(found)
    for node in queue:  # `reach`, written out: every command walks the whole graph this way
        named = node.graph.index.named
        for edge in node.proto.input[:]:
            source = named.get(edge) or named.get(names.node_of(edge))
            if source and source not in found and edge not in fed:
                found[source] = None
                queue.append(source)
    return found


def downstream(nodes: Iterable[Node]) -> dict[Node, None]:
    """The nodes and all that depend on them."""
    return reach(nodes, lambda node: node.consumers)


def forward_producers(node: Node) -> list[Node]:
    """A node's producers, less the back edge of a loop."""
    if node.op in kinds.MERGES:
        return [producer for producer in node.producers if producer.op not in kinds.NEXT_ITERATIONS]
    return node.producers


def topological(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they need, each after its producers, and otherwise in the order given."""
    return ordered(nodes, forward_producers)


def ordered(starts: Iterable[Item], needs: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The starts and all that they need, each after what it needs."""
    done: dict[Item, None] = {}
    for start in starts:
        path = {} if start in done else {start: iter(needs(start))}
        stack = list(path)
        while stack:
            for needed in path[stack[-1]]:
                if needed in path:
                    raise CycleError(stack[stack.index(needed) :][::-1])
                if needed not in done:
                    path[needed] = iter(needs(needed))
                    stack.append(needed)
                    break
            else:
                done[stack.pop()] = None
                path.popitem()
    return list(done)


def origin(tensor: Tensor, stop: Callable[[Node], bool] | None = None) -> Tensor:
    """The tensor whose value this one passes on unchanged, through identities and into branches and loops."""
    seen = set()
    while tensor.node.op in _PASSING and tensor not in seen and _has_data_input(tensor.node):
        if stop and stop(tensor.node):
            break
        seen.add(tensor)
        tensor = tensor.node.input(tensor.port if tensor.node.op == "IdentityN" else 0)
    return tensor


def _has_data_input(node: Node) -> bool:
    return bool(node.proto.input) and node.proto.input[0][:1] != "^"


def unchanged(origins: Iterable[Tensor]) -> dict[Tensor, None]:
    """The tensors, and all that have one of them for their origin."""

    def passed_on(tensor: Tensor) -> Iterator[Tensor]:
        for reader, index in tensor.uses:
            if reader.op == "IdentityN":
                yield Tensor(reader, index)
            elif reader.op in _PASSING and index == 0:
                yield from reader.outputs

    return reach(origins, passed_on)


def is_alias(tensor: Tensor) -> bool:
    """Whether it shares the memory of a ref variable, so that a later write shows through it."""
    dtype = origin(tensor).dtype
    return dtype is not None and dtype.is_ref


_PASSING = kinds.IDENTITIES | kinds.SWITCHES | kinds.ENTERS | {"IdentityN"}
