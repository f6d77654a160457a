"""Plans trials that feed values inside a model, where its inputs cannot wake what lies behind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from protosurgeon.execute.feeds import ranges
from protosurgeon.execute.feeds.ranges import Range
from protosurgeon.graph import walks
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.verification.structure.dataflow import Choice, Dataflow
from protosurgeon.verification.trials import Trial

_RANGES = (
    Range("usual at a cut", ranges.normal(0, 1)),
    Range("few above zero", ranges.normal(-6, 2)),
    Range("wide at a cut", ranges.normal(0, 8)),
    Range("mostly below zero", ranges.normal(-3, 1)),
    Range("hardly any above zero", ranges.normal(-12, 3)),
    Range("far below zero", ranges.normal(-40, 8)),
    ranges.TIES,
    Range("very wide at a cut", ranges.normal(0, 1000)),
)
"""Behind a sigmoid, these give many scores that pass a threshold, a few, and none."""

_ANY_KIND = (
    Range("small at a cut", ranges.normal(0, 3), ranges.SMALL_INTEGERS.integers),
    Range("positive at a cut", ranges.POSITIVE.floats, lambda _, shape: np.ones(shape)),
    ranges.ZEROS,
)


def frontier(
    flow: Dataflow, tensors: Collection[Tensor], is_cut_point: Callable[[Tensor], bool]
) -> list[Tensor]:
    """Returns the nearest cut points above the tensors."""

    def varying_sources(tensor: Tensor) -> list[Tensor]:
        return [source for source in flow.sources(tensor) if source in flow.varying]

    starts = [source for tensor in tensors for source in varying_sources(tensor)]
    above = walks.reach(
        starts, lambda tensor: [] if is_cut_point(tensor) else varying_sources(tensor)
    )
    return [tensor for tensor in above if is_cut_point(tensor)]


def topmost(flow: Dataflow, points: Sequence[Tensor]) -> list[Tensor]:
    """Returns the points that lie behind no other. Feeding one there would hide what is between."""
    behind = flow.downstream([reader for point in points for reader in flow.readers(point)])
    return [point for point in points if point not in behind]


def with_values(
    base: Trial,
    shapes: dict[Tensor, tuple[int, ...]],
    thresholds: Sequence[float],
    random: np.random.Generator,
) -> Iterator[Trial]:
    """Yields trials that feed floats of several ranges at some seams."""
    first, second, *others = _RANGES
    for values in (first, second, *ranges.around(thresholds), *others):
        if values.floats is None:
            continue
        cut = {
            tensor: _as_dtype_of(tensor, values.floats(random, shape))
            for tensor, shape in shapes.items()
        }
        yield replace(base, recipe=base.recipe._replace(values=values), is_given=False, cut=cut)


def with_any_values(
    base: Trial, shapes: dict[Tensor, tuple[int, ...]], random: np.random.Generator
) -> Iterator[Trial]:
    """Yields trials that feed seams of any kind, with small values that suit most uses."""
    for values in _ANY_KIND:
        assert values.floats and values.integers
        cut = {}
        for tensor, shape in shapes.items():
            draw = values.floats if tensor.dtype and tensor.dtype.is_float else values.integers
            cut[tensor] = _as_dtype_of(tensor, draw(random, shape))
        recipe = base.recipe._replace(values=values)
        yield replace(base, recipe=recipe, is_given=False, cut=cut, is_plausible=False)


def with_choice(base: Trial, choice: Choice, shape: tuple[int, ...]) -> Trial:
    """Returns a trial that makes a predicate go one way."""
    value = _as_dtype_of(choice.predicate, np.full(shape, choice.way))
    return replace(base, is_given=False, cut={**base.cut, choice.predicate: value})


def _as_dtype_of(tensor: Tensor, values: Array) -> Array:
    assert tensor.dtype is not None
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(tensor.dtype.base.numpy)
