"""A reference and a result that run on the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, TypeAlias

import numpy as np

from protosurgeon.analysis.verify.subject import Subject
from protosurgeon.errors import RunError
from protosurgeon.graph import names
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.runtime.session import Run

RunBoth: TypeAlias = Callable[[Sequence[str], Mapping[str, Array]], tuple[list[Any], list[Any]]]
"""From tensor names and feeds to the expected values and the actual ones."""


class ResultError(RunError):
    """The reference ran and the result did not."""


class Pair(Protocol):
    guide: Subject
    """The side whose graph is walked, and whose tensor names are used."""

    def can_compare(self, name: str) -> bool: ...

    def draws_alike(self, output: str) -> bool:
        """Whether a difference in a random output is a real one."""

    @contextmanager
    def started(self) -> Iterator[RunBoth]: ...


class Twins:
    """Two models that should be the same. Tensors have one name in both, unless `renamed` says otherwise."""

    def __init__(
        self,
        reference: Subject,
        result: Subject,
        renamed: Mapping[str, str],
        fed: Sequence[set[str]],
    ) -> None:
        self.guide, self._result, self._renamed = reference, result, renamed
        self._fed_to_reference, self._fed_to_result = fed
        self._taken = {name for name, twin in renamed.items() if name != twin} | set(
            renamed.values()
        )
        reference.seed(str)
        result.seed(str)

    def can_compare(self, name: str) -> bool:
        if name in self._taken and name not in self._renamed:
            return False  # the result uses this name for another tensor
        return self.guide.can_fetch(name) and self._result.can_fetch(self._renamed.get(name, name))

    def draws_alike(self, output: str) -> bool:
        ours, theirs = (
            self.guide.random_nodes(output),
            self._result.random_nodes(self._renamed.get(output, output)),
        )
        return not theirs or {(node.name, node.op) for node in ours} == {
            (node.name, node.op) for node in theirs
        }

    @contextmanager
    def started(self) -> Iterator[RunBoth]:
        with ExitStack() as stack:
            run_reference = stack.enter_context(self.guide.started())
            with blaming_the_result():
                run_result = stack.enter_context(self._result.started())

            state = self._result.model.state
            carried: dict[str, Any] = {}

            def run(
                fetches: Sequence[str], feeds: Mapping[str, Array]
            ) -> tuple[list[Any], list[Any]]:
                twin = self._renamed.get
                expected = run_reference(
                    fetches, {name: feeds[name] for name in self._fed_to_reference}
                )
                with blaming_the_result():
                    twin_feeds = {twin(name, name): feeds[name] for name in self._fed_to_result}
                    wanted = [
                        *(twin(name, name) for name in fetches),
                        *map(full_name, state.values()),
                    ]
                    actual = run_result(wanted, twin_feeds | carried)
                carried.update(zip(map(full_name, state), actual[len(fetches) :], strict=True))
                return expected, actual[: len(fetches)]

            yield run


class Merged:
    """A merged model, and its parts, each in a session of its own.

    `wiring` says, for each input of a part, which tensor of the merged model gives its value.
    `combination` computes `combined` from the outputs of the parts.
    """

    def __init__(
        self,
        merged: Subject,
        parts: Mapping[str, Subject],
        wiring: Mapping[str, Mapping[str, str]],
        combinations: Mapping[str, tuple[Callable[[list[Any]], Any], list[str]]],
    ) -> None:
        self.guide, self._parts, self._wiring, self._combinations = (
            merged,
            parts,
            wiring,
            combinations,
        )
        merged.seed(str)
        for scope, part in parts.items():
            part.seed(f"{scope}/".__add__)

    def _origin(self, name: str) -> tuple[str, str] | None:
        scope = next((scope for scope in self._parts if name.startswith(f"{scope}/")), None)
        return None if scope is None else (scope, name.removeprefix(f"{scope}/"))

    def can_compare(self, name: str) -> bool:
        origin = self._origin(name)
        in_part = origin is not None and self._parts[origin[0]].can_fetch(origin[1])
        return (in_part or name in self._combinations) and self.guide.can_fetch(name)

    def draws_alike(self, output: str) -> bool:
        return True

    @contextmanager
    def started(self) -> Iterator[RunBoth]:
        with ExitStack() as stack:
            run_parts = {
                scope: stack.enter_context(part.started()) for scope, part in self._parts.items()
            }
            with blaming_the_result():
                run_merged = stack.enter_context(self.guide.started())
            yield lambda fetches, feeds: self._run(run_merged, run_parts, fetches, feeds)

    def _run(
        self,
        run_merged: Run,
        run_parts: Mapping[str, Run],
        fetches: Sequence[str],
        feeds: Mapping[str, Array],
    ) -> tuple[list[Any], list[Any]]:
        wires = [
            wire
            for wiring in self._wiring.values()
            for wire in wiring.values()
            if wire not in feeds
        ]
        try:
            actual = dict(
                zip([*fetches, *wires], run_merged([*fetches, *wires], feeds), strict=True)
            )
        except RunError as error:
            # Parts that run on these feeds put the blame on the merge. Others say that the feeds are unfit.
            for scope, wiring in self._wiring.items():
                if all(wire in feeds for wire in wiring.values()):
                    sinks = [
                        node.output.name for node in self._parts[scope].graph if not node.consumers
                    ]
                    run_parts[scope](sinks, {name: feeds[wire] for name, wire in wiring.items()})
            raise (error if wires else ResultError(str(error))) from error
        values = {**actual, **feeds}
        operands = [
            name
            for fetch in fetches
            if fetch in self._combinations
            for name in self._combinations[fetch][1]
        ]
        expected: dict[str, Any] = {}
        for scope, run in run_parts.items():
            own = {
                name: origin[1]
                for name in (*fetches, *operands)
                if (origin := self._origin(name)) and origin[0] == scope
            }
            part_feeds = {name: values[wire] for name, wire in self._wiring[scope].items()}
            expected |= dict(zip(own, run(list(own.values()), part_feeds), strict=True))
        for name, (combine, members) in self._combinations.items():
            if name in fetches:
                expected[name] = combine([np.asarray(expected[member]) for member in members])
        return [expected[name] for name in fetches], [actual[name] for name in fetches]


def full_name(reference: str) -> str:
    return "{}:{}".format(*names.split(reference))


@contextmanager
def blaming_the_result() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise ResultError(str(error)) from error
