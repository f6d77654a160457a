"""Ops that make tensors from attrs, shapes and random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import (
    Attrs,
    Fact,
    NotKnownError,
    Output,
    ShapeRule,
    Value,
    stored_as,
    vector,
)
from protosurgeon.ops.kernels import Array, bounded, np, require
from protosurgeon.ops.records import Record, Trait
from protosurgeon.ops.rules import (
    SCALAR,
    VECTOR,
    fixed,
    from_attr,
    inserted,
    like_first,
    scalar,
    sized_by_input,
)
from protosurgeon.ops.sizes import Sizes

_EXACT_FLOAT32 = 2**24
"""A float32 holds every integer below this."""
_RELATIVE_ERROR = 1e-6
"""This bounds the rounding error of a few operations on float32."""

# Questions about shapes


def _shape_of(shape: Sizes | None) -> Output:
    return VECTOR if shape is None else vector(shape)


def _size(_: Attrs, x: Fact) -> Output:
    return SCALAR if x.shape is None else Fact(SCALAR, (sizes.product(x.shape),))


def _rank(_: Attrs, x: Fact) -> Output:
    return SCALAR if x.shape is None else Fact(SCALAR, (x.rank,))


def _variable_shape(_: Attrs, handle: Fact) -> Output:
    return _shape_of(handle.contents.declared[0] if handle.contents else None)


def _broadcast_args(_: Attrs, a: Fact, b: Fact) -> Output:
    try:
        return vector(sizes.broadcast(a.as_sizes, b.as_sizes))
    except NotKnownError:
        return VECTOR


def _broadcast_gradient_args(_: Attrs, a: Fact, b: Fact) -> list[Output]:
    """Infers the axes over which the gradient of each operand of a broadcast is summed."""
    if not (a.is_known and b.is_known):
        return [VECTOR, VECTOR]
    if a.integers == b.integers:
        return [vector([]), vector([])]
    rank = max(len(a.integers), len(b.integers))
    padded = [(1,) * (rank - len(shape)) + shape for shape in (a.integers, b.integers)]
    return [vector([axis for axis in range(rank) if shape[axis] == 1]) for shape in padded]


# Filled tensors and ranges


def _filled_with(number: int) -> ShapeRule:
    def rule(attrs: Attrs, x: Fact) -> Output:
        is_index_vector = x.shape is not None and x.rank <= 1 and attrs["T"] in ("int32", "int64")
        if not is_index_vector:
            return x.shape
        try:
            return Fact(x.shape, (number,) * len(x.elements))
        except NotKnownError:
            return x.shape

    return rule


def _fill_values(_: Attrs, shape: Fact, value: Fact) -> Sequence[Value]:
    return value.elements * math.prod(shape.integers)


def _range_shape(_: Attrs, start: Fact, limit: Fact, delta: Fact) -> Sizes:
    if not (start.is_known and limit.is_known and delta.is_known):
        counts_from_zero = start.values == (0,) and delta.values == (1,)
        return (limit.as_size,) if counts_from_zero else VECTOR
    bounds: list[Any] = [*start.elements, *limit.elements, *delta.elements]
    is_integer = isinstance(bounds[0], int)
    return (len(range(*bounds)) if is_integer else _float_range_length(*bounds),)


def _float_range_length(start: float, limit: float, delta: float) -> int | None:
    """Returns the length of a range of floats, unless the way of rounding could decide it."""
    span = limit - start
    steps = abs(span / delta)
    if steps.is_integer() and stored_as(span, "float32") == span and steps < _EXACT_FLOAT32:
        return int(steps)
    rounding_error = _RELATIVE_ERROR * (1 + (abs(start) + abs(limit)) / abs(delta))
    return math.ceil(steps) if abs(steps - round(steps)) > rounding_error else None


def _range_values(_: Attrs, start: Fact, limit: Fact, delta: Fact) -> Sequence[Value]:
    return range(start.integer, limit.integer, delta.integer)


def _range(_: Attrs, start: Array, limit: Array, delta: Array) -> Array:
    require(start.dtype.kind == "i" and delta)
    require(start <= limit if delta > 0 else start >= limit)
    bounded([len(range(start, limit, delta))])
    return np.arange(int(start), int(limit), int(delta))


def _numeric(x: Array) -> Array:
    require(x.dtype != object)
    return x


def _one_hot_shape(attrs: Attrs, ids: Fact, depth: Fact, *_: Fact) -> Sizes:
    return inserted(ids.sizes, attrs["axis"], depth.as_size)


# Random numbers


def _samples_shape(_: Attrs, shape: Fact, parameters: Fact) -> Sizes:
    return (*shape.as_sizes, *parameters.sizes)


def _multinomial_shape(_: Attrs, logits: Fact, count: Fact, *_seed: Fact) -> Sizes:
    return (logits.size_at(0), count.as_size)


def _candidates_shape(attrs: Attrs, true_classes: Fact) -> list[Sizes]:
    sampled = (attrs["num_sampled"],)
    return [sampled, (true_classes.size_at(0), attrs["num_true"]), sampled]


_SHAPE_READER = {Trait.READS_SHAPE, Trait.SAFE}
_KEY = (1,)
_COUNTER = (2,)

RECORDS = [
    # The inference reads the value of a Const itself, so that large ones are never decoded.
    Record("Const", {Trait.SAFE}),
    Record("Placeholder PlaceholderV2", {Trait.PLACEHOLDER}, from_attr("shape")),
    Record("PlaceholderWithDefault", {Trait.PLACEHOLDER}, from_attr("shape")),
    Record("ImmutableConst", shape=from_attr("shape"), effect="reads files"),
    # Questions about shapes
    Record(
        "Shape",
        _SHAPE_READER,
        lambda _, x: _shape_of(x.shape),
        kernel=lambda _, x: np.array(x.shape),
    ),
    Record("ShapeN", _SHAPE_READER, lambda _, *inputs: [_shape_of(x.shape) for x in inputs]),
    Record("Size", _SHAPE_READER, _size, kernel=lambda _, x: x.size),
    Record("Rank", _SHAPE_READER, _rank, kernel=lambda _, x: x.ndim),
    Record("VariableShape", {Trait.READS_SHAPE}, _variable_shape),
    Record("BroadcastArgs", shape=_broadcast_args),
    Record("BroadcastGradientArgs", shape=_broadcast_gradient_args),
    # Filled tensors and ranges
    Record(
        "ZerosLike", _SHAPE_READER, _filled_with(0), kernel=lambda _, x: np.zeros_like(_numeric(x))
    ),
    Record(
        "OnesLike", _SHAPE_READER, _filled_with(1), kernel=lambda _, x: np.ones_like(_numeric(x))
    ),
    Record(
        "Fill",
        {Trait.MOVES_VALUES, Trait.SAFE_IF_SIZES_FIT},
        sized_by_input(0),
        _fill_values,
        lambda _, shape, value: np.broadcast_to(value.reshape(()), bounded(shape)),
    ),
    Record("Empty", {Trait.SCRATCH}, sized_by_input(0)),
    Record("Range", shape=_range_shape, values=_range_values, kernel=_range),
    Record("LinSpace", shape=lambda _, _start, _stop, count: (count.as_size,)),
    Record("OneHot", {Trait.MOVES_VALUES}, _one_hot_shape),
    Record("Timestamp", shape=scalar),
    # Random numbers
    Record(
        "RandomUniform StatelessRandomUniform StatelessRandomUniformV2",
        {Trait.UNIFORM_RANDOM},
        sized_by_input(0),
    ),
    Record("RandomStandardNormal RandomUniformInt TruncatedNormal", shape=sized_by_input(0)),
    Record("ParameterizedTruncatedNormal StatelessTruncatedNormal*", shape=sized_by_input(0)),
    Record("StatelessRandomNormal* StatelessRandomUniform*Int*", shape=sized_by_input(0)),
    Record("StatelessRandomBinomial StatelessRandomGamma*", shape=sized_by_input(0)),
    Record("StatelessRandomPoisson StatelessParameterizedTruncatedNormal", shape=sized_by_input(0)),
    Record("RandomGamma RandomPoisson RandomPoissonV2", shape=_samples_shape),
    Record("Multinomial StatelessMultinomial", shape=_multinomial_shape),
    Record("RandomShuffle StatelessShuffle", shape=like_first),
    Record("StatelessRandomGetKeyCounter", shape=fixed(_KEY, _COUNTER)),
    Record("StatelessRandomGetKeyCounterAlg", shape=fixed(_KEY, _COUNTER, SCALAR)),
    Record("StatelessRandomGetAlg", shape=scalar),
    Record("*CandidateSampler", shape=_candidates_shape),
    Record("ComputeAccidentalHits", shape=fixed(VECTOR, VECTOR, VECTOR)),
]
