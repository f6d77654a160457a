"""Verifies a converted file against the graph that it was made from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from protosurgeon.analysis.verify.pairs import RunBoth, blaming_the_result
from protosurgeon.analysis.verify.proof import Input, Settings, prove
from protosurgeon.analysis.verify.subject import Subject
from protosurgeon.analysis.verify.verdicts import Verdict
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import Model


class _Pair:
    def __init__(
        self,
        guide: Subject,
        run: Callable[..., dict[str, Any]],
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
    ) -> None:
        self.guide, self._run, self._inputs = guide, run, inputs
        self._labels = {name: label for label, name in outputs.items()}
        guide.seed(str)

    def can_compare(self, name: str) -> bool:
        return name in self._labels

    def draws_alike(self, output: str) -> bool:
        return False

    @contextmanager
    def started(self) -> Iterator[RunBoth]:
        with self.guide.started() as run_graph:

            def run(
                fetches: Sequence[str], feeds: Mapping[str, Array]
            ) -> tuple[list[Any], list[Any]]:
                expected = run_graph(fetches, feeds)
                with blaming_the_result():
                    actual = self._run({label: feeds[name] for label, name in self._inputs.items()})
                return expected, [actual[self._labels[name]] for name in fetches]

            yield run


def verify_converted(
    model: Model, run: Callable[..., dict[str, Any]], outputs: Mapping[str, str], settings: Settings
) -> list[Verdict]:
    """Only the file's outputs can be compared, so one that shows nothing comes back as unproved."""
    model = model.copy()
    inputs = {
        key.removesuffix(":0"): model.graph.tensor(name).name for key, name in model.inputs.items()
    }
    guide = Subject(
        model,
        "the lowered graph",
        inputs.values(),
        outputs.values(),
        {},
        settings.allow_side_effects,
    )
    feedable = {label: Input(name, model.graph.tensor(name)) for label, name in inputs.items()}
    return prove(_Pair(guide, run, inputs, outputs), feedable, outputs, settings)
