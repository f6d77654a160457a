"""The shape rules that several families share, and what rules are built from."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from protosurgeon.ops.facts import Attrs, Fact, NotKnownError, Output, ShapeRule, Value, numbers
from protosurgeon.ops.registry import MAX_LIST_ARGUMENT
from protosurgeon.ops.sizes import Size, Sizes, agreed_shape

SCALAR: Sizes = ()
VECTOR: Sizes = (None,)
MATRIX: Sizes = (None, None)


def fixed(*shapes: Sizes | None) -> ShapeRule:
    """Returns the rule of an op whose outputs always have these shapes."""
    return lambda *_: list(shapes)


scalar = fixed(SCALAR)


def uncounted(*_: object) -> int:
    """Stands for the cost rule of an op that multiplies much, by an amount that has no formula."""
    raise NotKnownError


def like_input(*indices: int) -> ShapeRule:
    """Returns the rule of an op whose outputs have the shapes of these inputs."""
    return lambda _, *inputs: [inputs[index].shape for index in indices]


def like_first(_: Attrs, first: Fact, *_others: Fact) -> Sizes | None:
    """Infers the shape of an op that keeps the shape of its first input."""
    return first.shape


def like_all(_: Attrs, *inputs: Fact) -> Sizes | None:
    """Infers the shape of an op whose inputs must all have the shape of its output."""
    return agreed_shape(*(one.shape for one in inputs))


def passed_on(_: Attrs, first: Fact, *_others: Fact) -> Fact:
    """Infers the output of an op that returns its first input."""
    return first


def sized_by_input(index: int) -> ShapeRule:
    """Returns the rule of an op whose output has the shape that one input holds."""
    return lambda _, *inputs: inputs[index].as_sizes


def from_attr(name: str) -> ShapeRule:
    """Returns the rule of an op that has the shape, or the list of shapes, in an attr."""
    return lambda attrs, *_: attrs[name]


def with_range(rule: Callable[..., Output]) -> ShapeRule:
    """Returns the rule of a quantized op, which also gives the two ends of its result's range."""

    def quantized_rule(*arguments: Any) -> list[Output]:
        try:
            return [rule(*arguments), SCALAR, SCALAR]
        except NotKnownError:
            return [None, SCALAR, SCALAR]

    return quantized_rule


def repeated(output: Output, count: int) -> list[Output]:
    """Returns the outputs of an op that has several of one kind."""
    if count > MAX_LIST_ARGUMENT:
        raise NotKnownError
    return [output] * count


def same_values(_: Attrs, first: Fact, *_others: Fact) -> Sequence[Value]:
    """Infers the elements of an op that keeps those of its first input in their order."""
    return first.elements


def axis_in(axis: int, rank: int) -> int:
    """Returns an axis counted from the front."""
    if not -rank <= axis < rank:
        raise NotKnownError
    return axis % rank


def replaced(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    """Returns a shape with any number of sizes in the place of one axis."""
    axis = axis_in(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def inserted(shape: Sizes, axis: int, size: Size) -> Sizes:
    """Returns a shape with one more axis."""
    axis = axis_in(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def element_at(tensor: Fact, position: Iterable[int]) -> Value:
    """Returns the element of a small tensor that has this index on each axis."""
    offset = 0
    for index, size in zip(position, tensor.fixed_shape, strict=True):
        if not 0 <= index < size:
            raise NotKnownError
        offset = offset * size + index
    return tensor.elements[offset]


def taken(tensor: Fact, indices: Iterable[Iterable[int]]) -> list[Value]:
    """Returns the elements of a small tensor that lie at the given indices of each axis."""
    if tensor.values is None:
        raise NotKnownError
    return [element_at(tensor, position) for position in itertools.product(*indices)]


def taken_along(tensor: Fact, axis: int, indices: Iterable[int]) -> list[Value]:
    """Returns the elements of a small tensor that lie at the given indices of one axis."""
    ranges: list[Iterable[int]] = [range(size) for size in tensor.fixed_shape]
    ranges[axis] = indices
    return taken(tensor, ranges)


def broadcast_elements(tensor: Fact, shape: Sizes) -> list[Value]:
    """Returns the elements of a small tensor once it is broadcast to a shape."""
    own = tensor.fixed_shape
    target = numbers(shape)
    own = (1,) * (len(target) - len(own)) + own
    indices = [
        range(size) if size == wanted else [0] * wanted
        for size, wanted in zip(own, target, strict=True)
    ]
    return taken(Fact(own, tensor.elements), indices)
