"""Matches a pattern at a node, and remembers how near a failed match came."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.constants import Known
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.rewrite.patterns import Call, Capture, Constant, Either
from protosurgeon.support.wording import count, listing

if TYPE_CHECKING:
    from protosurgeon.graph.tensor_protos import Array

_COMMUTATIVE = frozenset(
    {"Add", "AddV2", "Maximum", "Minimum"}
)  # besides those that the registry marks


@dataclass(frozen=True)
class Match:
    """`match["x"]` is a capture: a Tensor, a constant's value, or a named Node."""

    root: Node
    captures: dict[str, Any] = field(default_factory=dict)
    nodes: dict[Node, bool] = field(default_factory=dict)
    """The nodes that ops of the pattern matched, and whether each may have readers outside."""
    constants: tuple[Known, ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.captures[name]


def could_match(pattern: Any, node: Node) -> bool:
    """Looks at ops alone, which rules out most nodes for a fraction of the cost."""
    if isinstance(pattern, Either):
        return any(could_match(option, node) for option in pattern.options)
    if not isinstance(pattern, Call):
        return True
    if node.proto.op not in pattern.ops:
        return False
    inner = [operand for operand in pattern.operands if isinstance(operand, Call | Either)]
    producers = node.producers if inner else ()
    return all(any(could_match(operand, producer) for producer in producers) for operand in inner)


class Matcher:
    def __init__(self) -> None:
        self.reason = ""
        self._progress = -1

    def matches(self, pattern: Any, root: Node) -> Iterator[Match]:
        """Each way in which the pattern fits and its inner values are its own."""
        for match in self._match(pattern, Tensor(root, 0), Match(root)):
            if objection := _objection(match):
                self.fail(match, objection, bonus=1000)
            else:
                yield match

    def fail(self, match: Match, reason: str, bonus: int = 0) -> None:
        progress = len(match.nodes) + len(match.captures) + len(match.constants) + bonus
        if progress > self._progress:
            self.reason, self._progress = reason, progress

    def _match(self, pattern: Any, tensor: Tensor, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Call):
            yield from self._match_call(pattern, tensor, match)
        elif isinstance(pattern, Either):
            for option in pattern.options:
                yield from self._match(option, tensor, match)
        elif isinstance(pattern, str | Capture):
            name, where = (
                (pattern, None) if isinstance(pattern, str) else (pattern.name, pattern.where)
            )
            if where and not where(tensor):
                self.fail(match, f"'{tensor}' does not meet the condition on '{name}'")
            else:
                yield from self._bind(name, tensor, match)
        else:
            yield from self._match_constant(pattern, tensor, match)

    def _bind(self, name: str | None, item: Any, match: Match) -> Iterator[Match]:
        if name is None:
            yield match
        elif name not in match.captures:
            yield replace(match, captures={**match.captures, name: item})
        elif _same(match.captures[name], item):
            yield match
        else:
            self.fail(match, f"'{name}' would be both '{match.captures[name]}' and '{item}'")

    def _match_constant(self, pattern: Any, tensor: Tensor, match: Match) -> Iterator[Match]:
        source = constants.known(tensor)
        if not source:
            self.fail(match, f"'{tensor}' is not a constant")
            return
        value, match = source.value, replace(match, constants=(*match.constants, source))
        if isinstance(pattern, Constant):
            if pattern.where is None or pattern.where(value):
                yield from self._bind(pattern.name, value, match)
            else:
                self.fail(match, f"the value of '{tensor}' does not meet the condition")
        elif (
            value.dtype != object
            and value.size
            and value.shape in ((), _shape_of(pattern))
            and _equal(value, pattern)
        ):
            yield match
        else:
            self.fail(match, f"'{tensor}' is not {pattern}")

    def _match_call(self, call: Call, tensor: Tensor, match: Match) -> Iterator[Match]:
        node = tensor.node
        if node.op not in call.ops:
            self.fail(match, f"'{node.name}' has the op {node.op}, not {' or '.join(call.ops)}")
            return
        match = replace(match, nodes={**match.nodes, node: call.shared})
        inputs, is_open = node.inputs, bool(call.operands) and call.operands[-1] is ...
        operands = call.operands[:-1] if is_open else call.operands
        if tensor.port != call.port:
            self.fail(match, f"'{tensor}' is not output {call.port}")
        elif len(inputs) < len(operands) or (len(inputs) > len(operands) and not is_open):
            self.fail(
                match, f"'{node.name}' has {count(len(inputs), 'input')}, not {len(operands)}"
            )
        elif key := next(
            (key for key, wanted in call.attrs.items() if not _attr_fits(node, key, wanted)), None
        ):
            self.fail(match, f"attr {key} of '{node.name}' is {node.attrs.get(key)!r}")
        elif call.where and not call.where(node):
            self.fail(match, f"'{node.name}' does not meet the condition")
        else:
            orders = [inputs, inputs[::-1]] if len(inputs) == 2 and _commutes(node) else [inputs]
            for bound in self._bind(call.name, node, match):
                for order in orders:
                    yield from self._match_all(operands, order, bound)

    def _match_all(
        self, patterns: Sequence[Any], tensors: Sequence[Tensor], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield match
            return
        for partial in self._match(patterns[0], tensors[0], match):
            yield from self._match_all(patterns[1:], tensors[1:], partial)


def _objection(match: Match) -> str | None:
    """The one guard for every rule: nothing outside may depend on what the replacement takes away."""
    root, graph = match.root, match.root.graph
    for node, is_shared in match.nodes.items():
        if node.is_fed:
            return f"'{node.name}' is an input"
        if node is root or is_shared:
            continue
        if node.is_exposed:
            return f"the inner node '{node.name}' is an output"
        for reader, reads in graph.index.mentions[node.name].items():
            if reads and reader not in match.nodes:
                return f"the inner node '{node.name}' is also read by '{reader.name}'"
    return None


def other_outputs_in_use(root: Node) -> str | None:
    graph = root.graph
    for tensor in root.outputs[1:]:
        if readers := tensor.consumers:
            return f"its output '{tensor}' is read by {listing(readers)}"
        if {root.name, tensor.name} & set(graph.boundary.outputs_at(root.name)):
            return f"its output '{tensor}' is an output of the model"
    return None


def _commutes(node: Node) -> bool:
    is_commutative = node.op in _COMMUTATIVE or bool(node.facts and node.facts.proto.is_commutative)
    return is_commutative and node.attrs.get("T") != "string"


def _attr_fits(node: Node, key: str, wanted: Any) -> bool:
    if key not in node.attrs:
        return False
    value = node.attrs[key]
    if callable(wanted):
        return bool(wanted(value))
    return (
        math.isclose(value, wanted, rel_tol=1e-6)
        if isinstance(value, float)
        else bool(value == wanted)
    )


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Node | Tensor) or isinstance(b, Node | Tensor):
        return type(a) is type(b) and a == b
    return bool(a.shape == b.shape and (a == b).all())


def _shape_of(literal: Any) -> tuple[int, ...]:
    import numpy as np

    return tuple(np.shape(literal))


def _equal(value: Array, literal: Any) -> bool:
    """At the constant's own precision, so that 0.1 matches its nearest float32."""
    import numpy as np

    return bool(
        (
            value
            == (np.asarray(literal).astype(value.dtype) if value.dtype.kind == "f" else literal)
        ).all()
    )
