"""Walks over a graph. None recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.support.wording import listing

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

Item = TypeVar("Item", bound=Hashable)

PASSING = kinds.IDENTITIES | kinds.SWITCHES | kinds.ENTERS | {"IdentityN"}
"""The ops whose outputs have the value of one of their inputs."""


class CycleError(SurgeryError):
    """A walk came back to where it had been."""

    def __init__(self, cycle: list[Any]) -> None:
        super().__init__(f"The nodes {listing(cycle)} form a cycle that is not a while loop.")
        self.cycle = cycle

    def __reduce__(self) -> tuple[Any, ...]:
        return CycleError, ([str(item) for item in self.cycle],)  # nodes would bring their graph


def reach(starts: Iterable[Item], neighbors: Callable[[Item], Iterable[Item]]) -> dict[Item, None]:
    """Returns the starts and all that they lead to, nearest first, as an ordered set."""
    found = dict.fromkeys(starts)
    queue = list(found)
    for item in queue:
        for neighbor in neighbors(item):
            if neighbor not in found:
                found[neighbor] = None
                queue.append(neighbor)
    return found


def upstream(nodes: Iterable[Node], stop: Iterable[Tensor] = ()) -> dict[Node, None]:
    """Returns the nodes and all that they need, if the tensors in `stop` are fed."""
    fed = {spelling for tensor in stop for spelling in (tensor.name, tensor.reference)}
    found = dict.fromkeys(nodes)
    queue = list(found)
    # This is `reach` written out, since every command walks the whole graph this way.
    for node in queue:
        named = node.graph.index.named
        for edge in node.header.input[:]:
            producer = named.get(edge) or named.get(names.node_of(edge))
            if producer and producer not in found and edge not in fed:
                found[producer] = None
                queue.append(producer)
    return found


def downstream(nodes: Iterable[Node]) -> dict[Node, None]:
    """Returns the nodes and all that depend on them."""
    return reach(nodes, lambda node: node.consumers)


def forward_producers(node: Node) -> list[Node]:
    """Returns a node's producers, less the back edge of a loop."""
    if node.header.op in kinds.MERGES:
        return [producer for producer in node.producers if producer.op not in kinds.NEXT_ITERATIONS]
    return node.producers


def topological(nodes: Iterable[Node]) -> list[Node]:
    """Returns the nodes and all that they need, each after its producers, and else as given."""
    return ordered(nodes, forward_producers)


def ordered(starts: Iterable[Item], needs: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Returns the starts and all that they need, each after what it needs."""
    done: dict[Item, None] = {}
    for start in starts:
        if start in done:
            continue
        stack = [start]
        unvisited = {start: iter(needs(start))}
        while stack:
            for needed in unvisited[stack[-1]]:
                if needed in unvisited:
                    cycle = stack[stack.index(needed) :]
                    raise CycleError(cycle[::-1])
                if needed not in done:
                    unvisited[needed] = iter(needs(needed))
                    stack.append(needed)
                    break
            else:
                done[stack.pop()] = None
                unvisited.popitem()
    return list(done)


def origin(tensor: Tensor, stop: Callable[[Node], bool] | None = None) -> Tensor:
    """Returns the tensor whose value this one passes on, through identities, Switch and Enter."""
    seen = set()
    while tensor.node.op in PASSING and tensor not in seen and _has_data_input(tensor.node):
        node = tensor.node
        if stop and stop(node):
            break
        seen.add(tensor)
        tensor = node.input(tensor.port if node.op == "IdentityN" else 0)
    return tensor


def _has_data_input(node: Node) -> bool:
    return bool(node.header.input) and not names.is_control(node.header.input[0])


def unchanged(origins: Iterable[Tensor]) -> dict[Tensor, None]:
    """Returns the tensors, and all tensors that have one of them for their origin."""

    def passed_on(tensor: Tensor) -> Iterator[Tensor]:
        for consumer, index in tensor.uses:
            if consumer.op == "IdentityN":
                yield Tensor(consumer, index)
            elif consumer.op in PASSING and index == 0:
                yield from consumer.outputs

    return reach(origins, passed_on)


def is_alias(tensor: Tensor) -> bool:
    """Tells whether a tensor shares the memory of a ref variable, so that later writes show."""
    dtype = origin(tensor).dtype
    return dtype is not None and dtype.is_ref
