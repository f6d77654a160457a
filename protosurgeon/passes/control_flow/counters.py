"""Finds the variables that count the iterations of a While, and the bounds that end it."""

from __future__ import annotations

from typing import TypeAlias

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Body
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, sizes
from protosurgeon.ops.sizes import Size

Bound: TypeAlias = Tensor | Size
"""A scalar in the graph that holds the loop, a number, or a symbol of the shape analysis."""


def argument_index(tensor: Tensor) -> int | None:
    """Returns which argument of its function a tensor is, if it is one."""
    source = walks.origin(tensor).node
    return int(source.attrs["index"]) if source.op == "_Arg" else None


def seen_from_outside(loop: Node, tensor: Tensor) -> Tensor:
    """Returns the loop's input for an invariant argument, and any other tensor as it is."""
    index = argument_index(tensor)
    return loop.input(index) if index is not None and calls.is_invariant(loop, index) else tensor


def integer_in(tensor: Tensor) -> int | None:
    """Returns the value of a constant scalar integer."""
    value = constants.value_of(tensor)
    is_integer = value is not None and not value.ndim and value.dtype.kind == "i"
    return int(value) if is_integer and value is not None else None


def is_counter(loop: Node, index: int | None) -> bool:
    """Tells whether a loop variable begins at zero, and grows by one in each iteration."""
    if index is None or integer_in(loop.input(index)) != 0:
        return False
    body = calls.callees(loop)[-1].function.body
    step = walks.origin(body.results[index].input(0)).node
    if step.op not in kinds.ADDITIONS:
        return False
    return any(
        argument_index(counter) == index and integer_in(seen_from_outside(loop, increment)) == 1
        for counter, increment in (step.inputs, reversed(step.inputs))
    )


def bounds_of(loop: Node) -> list[Bound] | None:
    """Returns the numbers of iterations at which a loop ends, unless anything else can end it."""
    cond = calls.callees(loop)[0].function.body
    bounds: list[Bound] = []
    pending = [cond.results[0].input(0)]
    for tensor in pending:
        test = walks.origin(tensor).node
        if test.op == "LogicalAnd":
            pending += test.inputs
            continue
        if test.op != "Less" or not is_counter(loop, argument_index(test.input(0))):
            return None
        bounds.append(_as_bound(loop, cond, test.input(1)))
    return None if None in bounds else bounds


def _as_bound(loop: Node, cond: Body, tensor: Tensor) -> Bound:
    """Returns a scalar of a loop's condition in the caller's terms, or None if it may change."""
    bound = seen_from_outside(loop, tensor)
    if (number := integer_in(bound)) is not None:
        return number
    if bound.node.graph is loop.graph:
        return bound
    size = size_in(bound)
    if size is None or isinstance(size, int):
        return size
    for index, argument in enumerate(cond.arguments):
        inside = cond.analyses.shapes.sizes(argument.output) or ()
        outside = loop.graph.analyses.shapes.sizes(loop.input(index))
        if size in inside and outside and calls.is_invariant(loop, index):
            return outside[inside.index(size)]
    return None


def size_in(bound: Bound) -> Size:
    """Returns a scalar as a number or as a symbol of the shape analysis, or else None."""
    if not isinstance(bound, Tensor):
        return bound
    values = bound.node.graph.analyses.shapes.sizes_in(bound)
    return values[0] if values and len(values) == 1 else None


def runs_exactly(loop: Node, count: Bound) -> bool:
    """Tells whether a loop is sure to run for this many iterations, given that it is 0 or more."""
    bounds = bounds_of(loop)
    if bounds is None:
        return False
    reached = [bound for bound in bounds if _are_equal(bound, count)]
    return bool(reached) and all(_is_at_least(bound, count) for bound in bounds)


def _are_equal(a: Bound, b: Bound) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor) and walks.origin(a) == walks.origin(b):
        return True
    return sizes.are_equal(size_in(a), size_in(b))


def _is_at_least(bound: Bound, count: Bound) -> bool:
    """Also looks into `min(steps, max(1, steps))`, which is how dynamic_rnn spells its bound."""
    if _are_equal(bound, count):
        return True
    large, small = (size_in(one) for one in (bound, count))
    if isinstance(large, int) and isinstance(small, int):
        return large >= small
    if not isinstance(bound, Tensor):
        return False
    node = walks.origin(bound).node
    if node.op == "Maximum":
        return any(_are_equal(operand, count) for operand in node.inputs)
    return node.op == "Minimum" and all(_is_at_least(operand, count) for operand in node.inputs)
