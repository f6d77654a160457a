"""Matches a pattern at a node, and remembers how near a failed match came."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.constants import Known
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.rewrite.patterns import Call, Capture, Constant, Either
from protosurgeon.support.wording import count, listing

if TYPE_CHECKING:
    from protosurgeon.graph.tensor_protos import Array

_FLOAT32_PRECISION = 1e-6
_GIVE_CONSTANTS = walks.PASSING | {"Const"}


@dataclass(slots=True)
class Match:
    """One match of a pattern. `match["x"]` is a Tensor, a constant's value or a Node."""

    root: Node
    """The node that the pattern's outermost op matched."""
    captures: dict[str, Any] = field(default_factory=dict)
    """The captured tensors, values and nodes, by name."""
    nodes: dict[Node, bool] = field(default_factory=dict)
    """The nodes that the pattern's ops matched, and whether each may have consumers outside."""
    constants: tuple[Known, ...] = ()
    """The constants that the pattern matched."""

    def __getitem__(self, name: str) -> Any:
        return self.captures[name]


class Stage(IntEnum):
    """The steps at which a match can fail. A later one makes the better explanation."""

    PATTERN = 0
    GUARD = 1
    REPLACEMENT = 2


def could_match(pattern: Any, node: Node) -> bool:
    """Compares only the ops, which rules out most nodes for a fraction of the cost."""
    if isinstance(pattern, Either):
        return any(could_match(option, node) for option in pattern.options)
    if isinstance(pattern, Constant):
        return node.header.op in _GIVE_CONSTANTS
    if not isinstance(pattern, Call):
        return True
    if node.header.op not in pattern.ops:
        return False
    producers = None
    # Constants tend to come last, and are the quickest to rule out.
    for operand in reversed(pattern.operands):
        if isinstance(operand, Call | Constant | Either):
            producers = producers or node.producers
            if not any(could_match(operand, producer) for producer in producers):
                return False
    return True


class Matcher:
    """Finds the matches of patterns. `reason` tells why the nearest miss was one."""

    def __init__(self) -> None:
        self.reason = ""
        self._progress = (Stage.PATTERN, -1)

    def matches(self, pattern: Any, root: Node) -> Iterator[Match]:
        """Yields each way in which the pattern fits at a node and passes the guard."""
        for match in self._match(pattern, Tensor(root, 0), Match(root)):
            if objection := _objection(match):
                self.fail(match, objection, Stage.GUARD)
            else:
                yield match

    def fail(self, match: Match, reason: str, stage: Stage = Stage.PATTERN) -> None:
        """Notes why a partial match failed, where no other has come further."""
        progress = (stage, len(match.nodes) + len(match.captures) + len(match.constants))
        if progress > self._progress:
            self.reason = reason
            self._progress = progress

    def _match(self, pattern: Any, tensor: Tensor, match: Match) -> Iterator[Match]:
        """Yields each way to extend a partial match so that the pattern covers the tensor."""
        if isinstance(pattern, Call):
            yield from self._match_call(pattern, tensor, match)
        elif isinstance(pattern, Either):
            for option in pattern.options:
                yield from self._match(option, tensor, match)
        elif extended := self._match_leaf(pattern, tensor, match):
            yield extended

    def _match_leaf(self, pattern: Any, tensor: Tensor, match: Match) -> Match | None:
        if isinstance(pattern, str):
            return self._bind(pattern, tensor, match)
        if not isinstance(pattern, Capture):
            return self._match_constant(pattern, tensor, match)
        if pattern.where and not pattern.where(tensor):
            self.fail(match, f"'{tensor}' does not meet the condition on '{pattern.name}'")
            return None
        return self._bind(pattern.name, tensor, match)

    def _match_constant(self, pattern: Any, tensor: Tensor, match: Match) -> Match | None:
        """Matches a `const(...)`, or a number or a list that the constant must equal."""
        source = constants.known(tensor)
        if source is None:
            self.fail(match, f"'{tensor}' is not a constant")
            return None
        value = source.value
        match = Match(match.root, match.captures, match.nodes, (*match.constants, source))
        if not isinstance(pattern, Constant):
            if _equals_literal(value, pattern):
                return match
            self.fail(match, f"'{tensor}' is not {pattern}")
            return None
        if pattern.where and not pattern.where(value):
            self.fail(match, f"the value of '{tensor}' does not meet the condition")
            return None
        return self._bind(pattern.name, value, match)

    def _bind(self, name: str | None, item: Any, match: Match) -> Match | None:
        """Captures an item, unless its name stands for another already."""
        if name is None:
            return match
        if name not in match.captures:
            return Match(match.root, {**match.captures, name: item}, match.nodes, match.constants)
        if _is_same_capture(match.captures[name], item):
            return match
        self.fail(match, f"'{name}' would be both '{match.captures[name]}' and '{item}'")
        return None

    def _match_call(self, call: Call, tensor: Tensor, match: Match) -> Iterator[Match]:
        node = tensor.node
        if node.header.op not in call.ops:
            self.fail(match, f"'{node.name}' has the op {node.op}, not {' or '.join(call.ops)}")
            return
        nodes = {**match.nodes, node: call.shared}
        match = Match(match.root, match.captures, nodes, match.constants)
        inputs = node.inputs
        if mismatch := _mismatch(call, tensor, len(inputs)):
            self.fail(match, mismatch)
            return
        bound = self._bind(call.name, node, match)
        if bound is None:
            return
        yield from self._match_all(call.operands, inputs, bound)
        if len(inputs) == 2 and _commutes(node):
            yield from self._match_all(call.operands, inputs[::-1], bound)

    def _match_all(
        self, patterns: Sequence[Any], tensors: Sequence[Tensor], match: Match
    ) -> Iterator[Match]:
        if not patterns or patterns[0] is ...:
            yield match
            return
        for partial in self._match(patterns[0], tensors[0], match):
            yield from self._match_all(patterns[1:], tensors[1:], partial)


def _mismatch(call: Call, tensor: Tensor, input_count: int) -> str | None:
    """Returns why a node of the right op does not fit a call, whatever its inputs are."""
    node = tensor.node
    if tensor.port != call.port:
        return f"'{tensor}' is not output {call.port}"
    takes_more = bool(call.operands) and call.operands[-1] is ...
    required = len(call.operands) - 1 if takes_more else len(call.operands)
    if input_count < required or (input_count > required and not takes_more):
        return f"'{node.name}' has {count(input_count, 'input')}, not {required}"
    for name, wanted in call.attrs.items():
        if not _attr_fits(node, name, wanted):
            return f"attr {name} of '{node.name}' is {node.attrs.get(name)!r}"
    if call.where and not call.where(node):
        return f"'{node.name}' does not meet the condition"
    return None


def _objection(match: Match) -> str | None:
    """Guards every rule: nothing outside a match may depend on what its replacement takes away."""
    for node, is_shared in match.nodes.items():
        if node.is_fed:
            return f"'{node.name}' is an input"
        if node is match.root or is_shared:
            continue
        if node.is_exposed:
            return f"the inner node '{node.name}' is an output"
        # Not `node.consumers`, which would list all of what may be thousands.
        for other, is_consumer in node.graph.index.mentions[node.name].items():
            if is_consumer and other not in match.nodes:
                return f"the inner node '{node.name}' is also read by '{other.name}'"
    return None


def other_outputs_in_use(root: Node) -> str | None:
    """Returns a clause that says what needs another output of a node than its first, if any."""
    declared = root.graph.boundary.outputs_at(root.name)
    for tensor in root.outputs[1:]:
        if consumers := tensor.consumers:
            return f"its output '{tensor}' is read by {listing(consumers)}"
        if root.name in declared or tensor.name in declared:
            return f"its output '{tensor}' is an output of the model"
    return None


def _commutes(node: Node) -> bool:
    if node.header.op not in kinds.COMMUTATIVE:
        return False
    return node.header.op not in kinds.ADDITIONS or node.attrs.get("T") != "string"


def _attr_fits(node: Node, name: str, wanted: Any) -> bool:
    value = node.attrs.get(name)
    if value is None and name not in node.attrs:
        return False
    if callable(wanted):
        return bool(wanted(value))
    if isinstance(value, float):
        return math.isclose(value, wanted, rel_tol=_FLOAT32_PRECISION)
    return bool(value == wanted)


def _is_same_capture(a: Any, b: Any) -> bool:
    if isinstance(a, Node | Tensor) or isinstance(b, Node | Tensor):
        return type(a) is type(b) and a == b
    return bool(a.shape == b.shape and (a == b).all())


def _equals_literal(value: Array, literal: Any) -> bool:
    """Compares at the constant's own precision, so that 0.1 matches its nearest float32."""
    import numpy as np

    if value.dtype == object or not value.size or value.shape not in ((), np.shape(literal)):
        return False
    if value.dtype.kind == "f":
        literal = np.asarray(literal).astype(value.dtype)
    return bool((value == literal).all())
