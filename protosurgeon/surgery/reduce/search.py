"""Searches for the smallest part of a model that fails, by bisection from both ends."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow.inline import inline_body, inline_calls
from protosurgeon.passes.control_flow.raise_conds import raise_conds
from protosurgeon.passes.control_flow.raise_loops import raise_loops
from protosurgeon.surgery.reduce.parts import Parts
from protosurgeon.surgery.trimming import trim

Test: TypeAlias = Callable[[Model], object]
"""Returns a true value where a model fails. It may edit the model."""

_MAX_BODIES_TRIED = 4


class Search:
    """Shrinks a model that is known to fail. It takes no part that it has not seen fail."""

    def __init__(self, fails: Test) -> None:
        self._test = fails
        self.tries = 0

    def shrink(self, model: Model) -> Model:
        """Returns the smallest failing part, which may come from inside a loop or a branch."""
        while True:
            model = self._smallest_part(Parts(model))
            finer = Parts(model, with_constants=True)
            if len(finer.steps) > len(Parts(model).steps):
                model = self._smallest_part(finer)
            opened = next((one for one in _opened(model) if self._fails(one.copy())), None)
            if opened is None:
                return model
            model = opened

    def _fails(self, model: Model) -> bool:
        self.tries += 1
        return bool(self._test(model))

    def _smallest_part(self, parts: Parts) -> Model:
        def fails(steps: Sequence[Node]) -> bool:
            return self._fails(parts.made_of(steps))

        if not parts.steps:
            return parts.model
        steps = _shortest_prefix(parts.steps, fails)
        steps = _only_among(walks.upstream(steps[-1:]), steps, fails)
        steps = _shortest_suffix(steps, fails)
        steps = _only_among(walks.downstream(steps[:1]), steps, fails)
        if len(steps) <= len(parts.steps).bit_length():
            steps = _without_bystanders(steps, fails)
        return parts.model if steps == parts.steps else parts.made_of(steps)


_Fails: TypeAlias = Callable[[Sequence[Node]], bool]


def _shortest_prefix(steps: list[Node], fails: _Fails) -> list[Node]:
    lengths = range(1, len(steps))
    passing = bisect_left(lengths, True, key=lambda length: fails(steps[:length]))
    return steps[: passing + 1]


def _shortest_suffix(steps: list[Node], fails: _Fails) -> list[Node]:
    backward = _shortest_prefix(steps[::-1], lambda chosen: fails(chosen[::-1]))
    return backward[::-1]


def _only_among(related: dict[Node, None], steps: list[Node], fails: _Fails) -> list[Node]:
    """Drops all side branches at once, if the rest still fails."""
    fewer = [step for step in steps if step in related]
    return fewer if len(fewer) < len(steps) and fails(fewer) else steps


def _without_bystanders(steps: list[Node], fails: _Fails) -> list[Node]:
    """Tries to do without each step between the first and the last, which are needed."""
    for bystander in steps[1:-1]:
        fewer = [step for step in steps if step is not bystander]
        if fails(fewer):
            steps = fewer
    return steps


def _opened(model: Model) -> Iterator[Model]:
    """Yields copies in which one iteration stands for a loop, or one branch for a cond."""
    raised = model.copy()
    raise_loops(raised.graph)
    raise_conds(raised.graph)
    trim(raised)
    bodies = [
        (node.name, index)
        for node in raised.graph.find(op=kinds.FUNCTIONAL_CONTROL_FLOW)
        for index, callee in enumerate(calls.callees(node))
        if callee.gives_outputs and _can_inline(callee)
    ]
    for name, index in bodies[:_MAX_BODIES_TRIED]:
        copy = raised.copy()
        node = copy.graph[name]
        callee = calls.callees(node)[index]
        inline_body(node, callee.function.body, node.inputs[callee.first_input :])
        inline_calls(copy.graph)
        trim(copy)
        yield copy


def _can_inline(callee: calls.Callee) -> bool:
    function = callee.function
    if function.is_template or not function.body.has_known_ports():
        return False
    return not function.body.library.is_recursive(function)
