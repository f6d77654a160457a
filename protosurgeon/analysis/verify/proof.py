"""Judges each output of a pair, and never passes one on evidence that could not have failed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from protosurgeon.analysis.verify import feeds as feeding
from protosurgeon.analysis.verify.evidence import Evidence, Tolerance, Trial, gather
from protosurgeon.analysis.verify.feeds import FeedsLike
from protosurgeon.analysis.verify.pairs import Pair, ResultError
from protosurgeon.analysis.verify.verdicts import Verdict
from protosurgeon.errors import RunError, SurgeryError
from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import kinds, shapes
from protosurgeon.passes.training import value_at_inference
from protosurgeon.support.wording import count, listing

_REPEATS_IF_RANDOM = 8
_EXTRAS_IF_DISCRETE = 16  # a few labels or words agree by chance


@dataclass(frozen=True)
class Settings:
    feeds: FeedsLike = field(default_factory=dict)
    batch_size: int = 2
    seed: int = 0
    atol: float = 1e-4
    rtol: float = 1e-4
    allow_side_effects: bool = False

    def __post_init__(self) -> None:
        if self.batch_size < 1 or not all(
            0 <= value < np.inf for value in (self.seed, self.atol, self.rtol)
        ):
            raise SurgeryError(
                "--batch-size must be at least 1, and --seed, --atol and --rtol at least 0."
            )


@dataclass(frozen=True)
class Input:
    name: str
    """What the pair is fed by."""
    tensor: Tensor
    """Where to learn what suits it."""
    fixed: Any = None


def prove(
    pair: Pair, inputs: Mapping[str, Input], outputs: Mapping[str, str], settings: Settings
) -> list[Verdict]:
    """`inputs` and `outputs` go by the names that the user knows."""
    for label, name in outputs.items():
        if not pair.can_compare(name):
            raise SurgeryError(
                f"'{label}' cannot be fetched: it is a handle, or lies inside a loop or a branch. Pick other --outputs."
            )
    given = feeding.read(settings.feeds, {label: item.tensor for label, item in inputs.items()})
    repeats = _REPEATS_IF_RANDOM if pair.guide.random_nodes(*outputs.values()) else 2
    dtypes = (pair.guide.graph.tensor(name).dtype for name in outputs.values())
    is_smooth = all(dtype and dtype.is_float for dtype in dtypes)
    extras = (
        1
        if is_smooth and all(item.tensor.dtype != "string" for item in inputs.values())
        else _EXTRAS_IF_DISCRETE
    )
    failures: dict[tuple[Any, ...], RunError] = {}
    declared = (item.tensor.shape[0] for item in inputs.values() if item.tensor.shape)
    for batch, size in product(
        dict.fromkeys(filter(None, (settings.batch_size, *declared, 1))), feeding.SIZES
    ):
        trials = _trials(inputs, given, batch, size, repeats, extras, settings.seed)
        attempt = tuple(value.shape for value in trials[0].feeds.values())
        try:
            if attempt not in failures:
                return _Proof(pair, trials, Tolerance(settings.atol, settings.rtol)).judge(outputs)
        except ResultError as error:
            return [Verdict(label, "mismatch", None, str(error)) for label in outputs]
        except RunError as error:
            failures[attempt] = error
    attempt, failure = next(iter(failures.items()))
    fed = [
        f"{label}{shapes.show(shape)}"
        for label, shape in zip(inputs, attempt, strict=True)
        if label not in given
    ]
    hint = (
        f" It was fed generated {listing(fed)}; give --feeds or --input-shape if those do not suit."
        if fed
        else ""
    )
    raise RunError(f"{failure}{hint}") from failure


def _trials(
    inputs: Mapping[str, Input],
    given: Mapping[str, Array],
    batch: int,
    size: int,
    repeats: int,
    extras: int,
    seed: int,
) -> list[Trial]:
    """The same feeds again and again, then each input varied alone, then all of them, and last their far ends."""
    random = np.random.default_rng(seed)

    def draw(label: str) -> Array:
        if label in given:
            return feeding.nudge(given[label], random)
        return feeding.generate(inputs[label].tensor, label, batch, size, random)

    first = {}
    for label, item in inputs.items():
        first[item.name] = (
            item.fixed
            if item.fixed is not None
            else given[label]
            if label in given
            else draw(label)
        )
    trials = [Trial(first, is_repeat=True)] * repeats
    for label, item in inputs.items():
        others = (draw(label) for _ in range(8 if item.fixed is None else 0))
        other = next(
            (value for value in others if not np.array_equal(value, first[item.name])), None
        )
        if other is not None and not (label in given and other.ndim == 0):
            trials.append(Trial({**first, item.name: other}, item.name))
    free = {
        label: item.name
        for label, item in inputs.items()
        if item.fixed is None and label not in given
    }
    for _ in range(extras if free else 0):
        trials.append(
            Trial(
                {
                    **first,
                    **{
                        name: feeding.count_up(draw(label), label, random)
                        for label, name in free.items()
                    },
                }
            )
        )
    wide = {}
    for label, name in free.items():
        tensor = inputs[label].tensor
        may_flip = (
            repeats < _REPEATS_IF_RANDOM
            and tensor.dtype == "bool"
            and value_at_inference(tensor) is not False
        )
        wide[name] = feeding.widen(first[name], tensor, may_flip, random)
    return trials + [Trial(first | wide)] * any(
        not np.array_equal(wide[name], first[name]) for name in wide
    )


class _Proof:
    def __init__(self, pair: Pair, trials: Sequence[Trial], tolerance: Tolerance) -> None:
        self._pair, self._trials, self._tolerance = pair, trials, tolerance
        self._graph = pair.guide.graph
        self._fed = {
            self._graph.tensor(name) for name in trials[0].feeds if pair.guide.can_fetch(name)
        }
        varied = [
            trial.varied for trial in trials if trial.varied and pair.guide.can_fetch(trial.varied)
        ]
        self._reached = {
            name: walks.reach([self._graph.tensor(name)], self._onward) for name in varied
        }
        self._evidence: dict[str, Evidence] = {}
        self._samples_classes = bool(self._graph.find(op="Multinomial"))

    def _onward(self, tensor: Tensor) -> Iterator[Tensor]:
        return (later for later in _computed_from(tensor) if later not in self._fed)

    @cached_property
    def _given(self) -> dict[Tensor, None]:
        """What is fed or constant, and so shows nothing."""
        return walks.unchanged(
            [*self._fed, *(node.output for node in self._graph.find(op="Const"))]
        )

    def judge(self, outputs: Mapping[str, str]) -> list[Verdict]:
        self._evidence = gather(self._pair, list(outputs.values()), self._trials, self._tolerance)
        tensors = {label: self._graph.tensor(name) for label, name in outputs.items()}
        if unclear := [
            tensor for tensor in tensors.values() if self._differs(tensor) or self._is_dull(tensor)
        ]:
            above = [
                tensor.name
                for tensor in self._ancestors(unclear)
                if self._pair.can_compare(tensor.name)
            ]
            self._evidence = (
                gather(self._pair, above, self._trials, self._tolerance) | self._evidence
            )
        return [self._verdict(label, tensor) for label, tensor in tensors.items()]

    def _verdict(self, label: str, output: Tensor) -> Verdict:
        found, doubt = self._evidence[output.name], self._doubt(output)
        error = None if found.error == np.inf else found.error
        if found.other_type:
            return Verdict(label, "mismatch", None, f"It {found.other_type}.", output.node.name)
        visited = walks.reach(
            [output], lambda tensor: tensor.node.inputs if self._is_dull(tensor) else ()
        )
        if wrong := next(filter(self._differs, visited), None):
            first = next(filter(self._differs, self._ancestors([wrong])))
            hidden = f"It {doubt or 'barely reacts to the inputs'}, and tensors further up differ."
            what = f"It {found.difference}." if wrong == output else hidden
            where = f" The first node that diverges is '{first.node.name}' ({first.node.op})."
            return Verdict(label, "mismatch", error, what + where, first.node.name)
        if not doubt:
            return Verdict(label, "match", error)
        if self._is_witness(output):
            return Verdict(
                label, "match", error, f"It {doubt}; the tensors on the way from there match."
            )
        if unchecked := next(filter(self._is_unchecked_weight, visited), None):
            return Verdict(
                label,
                "unproved",
                None,
                f"It {doubt}, and nothing further up shows that '{unchecked.node}' is right.",
            )
        if witnesses := [tensor for tensor in visited if self._is_witness(tensor)]:
            error = max(self._evidence[tensor.name].error or 0.0 for tensor in witnesses)
            compared = f"{count(len(witnesses), 'tensor')} further up"
            return Verdict(
                label,
                "upstream",
                error,
                f"It {doubt}. Compared {compared}: {listing(witnesses, 3)}.",
                witnesses=tuple(map(str, witnesses)),
            )
        return Verdict(
            label, "unproved", None, f"It {doubt}, and no tensor further up can stand in for it."
        )

    def _is_random(self, tensor: Tensor) -> bool:
        """Random nodes may be switched off, as in dropout. But a sampled class repeats by chance."""
        repeats = self._evidence[tensor.name].repeats
        if repeats and not self._samples_classes:
            return False
        return any(
            not repeats or node.op == "Multinomial"
            for node in self._pair.guide.random_nodes(tensor.name)
        )

    def _differs(self, tensor: Tensor) -> bool:
        found = self._evidence.get(tensor.name)
        if found is None or found.difference is None:
            return False
        return not self._is_random(tensor) or self._pair.draws_alike(tensor.name)

    def _doubt(self, tensor: Tensor) -> str | None:
        """Why equal values of this tensor say less than they seem to."""
        found = self._evidence.get(tensor.name)
        if found is None:
            return "cannot be compared"
        if not found.has_values:
            return "is empty, NaN or infinite"
        if self._is_random(tensor):
            return "is random"
        ignored = [
            name
            for name, reached in self._reached.items()
            if tensor in reached and name not in found.reacts_to
        ]
        return f"does not react to {listing(ignored)}" if ignored else None

    def _is_dull(self, tensor: Tensor) -> bool:
        """Whether a difference further up could pass it unseen."""
        inputs = (name for name, reached in self._reached.items() if tensor in reached)
        return bool(self._doubt(tensor)) or not self._evidence[tensor.name].follows.issuperset(
            inputs
        )

    def _is_unchecked_weight(self, tensor: Tensor) -> bool:
        node = tensor.node
        if tensor.name in self._evidence or (node.op != "Const" and node.op not in kinds.VARIABLES):
            return False
        return bool(node.attrs["dtype"].is_float) and (node.op != "Const" or tensor.shape != ())

    def _is_witness(self, tensor: Tensor) -> bool:
        """Whether it shows that something was computed alike."""
        found = self._evidence.get(tensor.name)
        if (
            found is None
            or not found.has_values
            or self._is_random(tensor)
            or tensor in self._given
        ):
            return False
        return bool(found.reacts_to) or (
            not self._reached and bool(tensor.dtype and tensor.dtype.is_float)
        )

    def _ancestors(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The tensors and all that they are computed from, in the order of computation."""
        wanted = walks.reach(tensors, lambda tensor: tensor.node.inputs)
        order = {
            node: index
            for index, node in enumerate(walks.topological(tensor.node for tensor in tensors))
        }
        return sorted(wanted, key=lambda tensor: order.get(tensor.node, len(order)))


def _computed_from(tensor: Tensor) -> Iterator[Tensor]:
    """The tensors whose values, and not only whose shapes, this one goes into."""
    for reader, index in tensor.uses:
        if reader.op == "IdentityN":
            yield Tensor(reader, index)
        elif (
            (callees := calls.callees(reader))
            and reader.op not in kinds.WHILES
            and index >= callees[0].first_input
        ):
            for function, first_input, _, _ in callees:
                body = function.body
                reached = walks.reach([body.arguments[index - first_input].output], _computed_from)
                yield from (
                    Tensor(reader, port)
                    for port, end in enumerate(body.results)
                    if end.inputs[0] in reached
                )
        elif reader.op not in kinds.SHAPE_READERS:
            yield from reader.outputs
