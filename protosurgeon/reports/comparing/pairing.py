"""Finds which node of one graph is which node of another, even under a new name."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names, walks
from protosurgeon.graph.graph import Body, Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import function_attrs
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import AttrValue

_IGNORED_ATTRS = ("_class", "_output_shapes", "frame_name", "shared_name", "debug_name")
"""These attrs hold names or hints, and so may differ between nodes that compute the same."""
_GRADIENT_ATTR = "_gradient_op_type"
_SERIAL_NUMBER = re.compile(rb"-\d+$")


def explicit_attrs(node: Node) -> dict[str, AttrValue]:
    """Returns the attrs of a node that are not at their default, less what each tracing changes.

    Those are the names of functions, and the serial number of a gradient.
    """
    defaults = node.facts.defaults if node.facts else {}
    attrs = {key: value for key, value in node.proto.attr.items() if defaults.get(key) != value}
    if _GRADIENT_ATTR in attrs:
        attrs[_GRADIENT_ATTR] = AttrValue(s=_SERIAL_NUMBER.sub(b"", attrs[_GRADIENT_ATTR].s))
    for key in functions_by_attr(node):
        attrs[key] = deepcopy(attrs[key])
        for mention in function_attrs([attrs[key]]):
            if mention.name in node.graph.library:
                mention.name = ""
    return attrs


def functions_by_attr(node: Node) -> dict[str, list[str]]:
    """Returns the names of the functions in each attr that has any."""
    if not node.graph.library.called_by(node.header):
        return {}
    found = {}
    for key, value in sorted(node.proto.attr.items()):
        if functions := [mention.name for mention in function_attrs([value])]:
            found[key] = functions
    return found


def pair_nodes(old: Graph, new: Graph) -> dict[Node, Node]:
    """Maps old nodes to new ones: first by name, and then by what they compute from what."""
    pairs = _pair_by_position(old, new)
    taken = set(pairs.values())
    for node in old:
        namesake = new.get(node.name)
        if namesake and node not in pairs and namesake not in taken:
            pairs[node] = namesake
            taken.add(namesake)
    unpaired_old = [node for node in old if node not in pairs]
    unpaired_new = [node for node in new if node not in taken]
    if unpaired_old and unpaired_new:
        _RenameFinder(pairs, unpaired_old, unpaired_new).extend_pairs()
        _pair_replacements(pairs)
    return pairs


def _pair_by_position(old: Graph, new: Graph) -> dict[Node, Node]:
    """Pairs the arguments and the results of two functions, whose names may hold serial numbers."""
    pairs: dict[Node, Node] = {}
    if isinstance(old, Body) and isinstance(new, Body):
        for before, after in ((old.arguments, new.arguments), (old.results, new.results)):
            if len(before) == len(after):
                pairs.update(zip(before, after, strict=True))
    return pairs


def _pair_replacements(pairs: dict[Node, Node]) -> None:
    """Pairs a node with one of another op that took its place, as `fc/Tanh` does for `fc/Relu`."""
    taken = set(pairs.values())

    def place(node: Node, inputs: Iterable[Node | None]) -> Hashable:
        return node.name.rpartition("/")[0], *inputs

    candidates: dict[Hashable, list[Node]] = {}
    for node in dict.fromkeys(consumer for paired in taken for consumer in paired.consumers):
        if node not in taken:
            candidates.setdefault(place(node, node.producers), []).append(node)
    for node in [consumer for paired in pairs for consumer in paired.consumers]:
        inputs = [pairs.get(producer) for producer in node.producers]
        found = candidates.get(place(node, inputs), [])
        if node not in pairs and len(found) == 1 and found[0].op != node.op:
            pairs[node] = found.pop()


class _RenameFinder:
    """Pairs nodes by value number, which is equal where op, attrs and inputs are."""

    def __init__(self, pairs: dict[Node, Node], old: Iterable[Node], new: Iterable[Node]) -> None:
        self._pairs = pairs
        numbers: dict[Hashable, int] = {}
        # Both hold only the nodes that are still unpaired.
        self._old = _value_numbers(old, numbers)
        self._new = _value_numbers(new, numbers)
        self._candidates: dict[Hashable, list[Node]] = {}
        for node, number in self._new.items():
            for key in _search_keys(node, number):
                self._candidates.setdefault(key, []).append(node)

    def extend_pairs(self) -> None:
        """Adds the renamed nodes to the pairs, consumers before their producers."""
        self._pair_producers(list(self._pairs.items()))
        for node in reversed(list(self._old)):
            twin = self._find_twin(node) if node in self._old else None
            if twin:
                self._pair(node, twin)
                self._pair_producers([(node, twin)])

    def _find_twin(self, node: Node) -> Node | None:
        for key in _search_keys(node, self._old[node]):
            candidates = self._candidates.get(key, [])
            while candidates:
                candidate = candidates.pop()
                if candidate in self._new:
                    return candidate
        return None

    def _pair_producers(self, queue: list[tuple[Node, Node]]) -> None:
        """Pairs upstream from pairs. Equal constants look alike, so their consumers decide."""
        for old_consumer, new_consumer in queue:
            for old, new in zip(old_consumer.producers, new_consumer.producers, strict=False):
                if old in self._old and self._old[old] == self._new.get(new):
                    self._pair(old, new)
                    queue.append((old, new))

    def _pair(self, old: Node, new: Node) -> None:
        self._pairs[old] = new
        del self._old[old]
        del self._new[new]


def _search_keys(node: Node, number: int) -> list[Hashable]:
    """Returns the keys to find a twin by, best first. A moved node keeps its base name."""
    base_name = node.name.rpartition("/")[2]
    return [(number, base_name), number]


def _value_numbers(nodes: Iterable[Node], numbers: dict[Hashable, int]) -> dict[Node, int]:
    """Returns each node's value number, producers first. `numbers` holds those in use."""
    numbered: dict[Node, int] = {}
    for node in _producers_first(dict.fromkeys(nodes)):
        inputs = [_input_key(node.graph, name, numbered) for name in node.header.input]
        numbered[node] = numbers.setdefault((node.op, _attrs_hash(node), *inputs), len(numbers))
    return numbered


def _producers_first(nodes: Collection[Node]) -> list[Node]:
    def producers(node: Node) -> list[Node]:
        return [producer for producer in walks.forward_producers(node) if producer in nodes]

    try:
        return walks.ordered(nodes, producers)
    except walks.CycleError:
        return list(nodes)


def _input_key(graph: Graph, reference: str, numbered: Mapping[Node, int]) -> Hashable:
    """Identifies an input by its producer's number, or by its name where it has no number."""
    name, port = names.split(reference)
    producer = graph.get(name)
    if producer is None:
        return name, port
    if producer.op in kinds.NEXT_ITERATIONS:  # A back edge's producer is numbered later.
        return None, port
    return numbered.get(producer, name), port


def _attrs_hash(node: Node) -> int:
    if node.op == "Const":  # One value can be stored in several ways.
        with suppress(SurgeryError):
            value = node.value
            content = tuple(value.flat) if value.dtype == object else value.tobytes()
            return hash((str(node.attrs.get("dtype")), value.shape, content))
    attrs = explicit_attrs(node)
    keys = sorted(attrs.keys() - _IGNORED_ATTRS)
    return hash(tuple((key, attrs[key].SerializeToString(deterministic=True)) for key in keys))
