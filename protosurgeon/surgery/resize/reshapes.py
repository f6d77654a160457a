"""The rule of Reshape, which finds out where each axis of the input goes."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, cast

from protosurgeon.graph.analyses.shapes.symbols import Facts
from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Fact
from protosurgeon.ops.sizes import OpenSize, Size, Sizes
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.findings import source_of
from protosurgeon.surgery.resize.plan import Formula, ResizeError
from protosurgeon.surgery.resize.step import Step
from protosurgeon.surgery.resize.symbols import Slot

_ANY = -1
"""In a target, this stands for the size that the other axes leave."""
_FIRST_STAND_IN = 1_000_003


class _Span(NamedTuple):
    """An axis, with the product of the old sizes before it and up to it."""

    size: Size
    start: int
    end: int

    def contains(self, other: _Span) -> bool:
        return other.start % self.start == 0 and self.end % other.end == 0

    def overlaps(self, other: _Span) -> bool:
        return self.start < other.end and other.start < self.end


def reshape(step: Step) -> Facts:
    """Rewrites the constants in a target that stand for changing axes, or for products of some."""
    x, target = step.inputs
    if x.shape is None or (target.values is None and not target.is_known):
        if symbols.changing_axes(x):
            raise step.refusal("reshapes to a shape that is not known before a run")
        return step.infer()
    given = target.as_sizes
    wanted = _wanted_shape(step, x.shape, given)
    if not symbols.changing_axes(x):
        is_fixed = isinstance(symbols.old_value(sizes.product(x.shape)), int)
        if is_fixed and symbols.changes_of(target):
            source = source_of(step.node.input(0))
            raise step.refusal(f"gives that size to '{source}', whose number of elements is fixed")
        return _with_slots(step.infer(), wanted)
    if wanted is None:
        wanted = _with_same_batch(step, x.shape, given)
    _rewrite_target(step, given, wanted)
    return (Fact(wanted),)


def _with_slots(facts: Facts, wanted: Sizes | None) -> Facts:
    """Lets the slots of a constant tensor pass, so that a later node can still bind them."""
    if wanted is None or not facts or facts[0].shape is None or symbols.changes_of(facts[0]):
        return facts
    pairs = zip(facts[0].sizes, wanted, strict=True)
    shape = tuple(other if symbols.symbol_of(other, Slot) else size for size, other in pairs)
    return (facts[0]._replace(shape=shape),)


def _with_same_batch(step: Step, shape: Sizes, given: Sizes) -> Sizes:
    """Returns the result's shape where too little is known, but for a batch that stays first."""
    batch = shape[0]
    is_alone = symbols.is_batch(batch) and not any(symbols.changes(size) for size in shape[1:])
    if not (is_alone and given and symbols.old_value(given[0]) == symbols.old_value(batch)):
        raise step.ambiguity(1, "any of its sizes stands for the one that changes")
    return (batch, *(None if size == _ANY else size for size in given[1:]))


def _rewrite_target(step: Step, given: Sizes, wanted: Sizes) -> None:
    stale = [axis for axis, size in enumerate(wanted) if _is_stale(given[axis], size)]
    if not stale:
        return
    numbers = [symbols.new_value(size) for size in wanted]
    open_axes = [axis for axis, number in enumerate(numbers) if not isinstance(number, int)]
    if len(open_axes) > 1:
        for axis in stale:
            step.rewrite(1, axis, Formula(wanted[axis]))
        return
    # With at most one open size the target stays a constant, which runtimes prefer.
    for axis, size in enumerate(wanted):
        step.rewrite(1, axis, Formula(_ANY if axis in open_axes else size))


def _is_stale(given: Size, wanted: Size) -> bool:
    """Tells whether an element of the target would not give the size that it has to."""
    if given in (_ANY, None) or not symbols.changes(wanted):
        return False
    return symbols.expanded(given) != symbols.expanded(wanted)


def _wanted_shape(step: Step, shape: Sizes, given: Sizes) -> Sizes | None:
    """Returns the shape of the result in symbols, or None where the old sizes do not tell."""
    stand_ins: dict[Hashable, int] = defaultdict(_primes().__next__)
    parts = [part for size in shape for part in symbols.unmerged(size)]
    old_parts = [_old_number(part, stand_ins) for part in parts]
    old_axes = _solved([_old_number(size, stand_ins) for size in given], math.prod(old_parts))
    if old_axes is None:
        return None
    inputs = _spans(parts, old_parts)
    outputs = _spans(given, old_axes)

    contents: dict[int, list[_Span]] = defaultdict(list)
    split: dict[int, _Span] = {}
    for position, part in enumerate(inputs):
        if isinstance(part.size, int):
            continue
        axis = _axis_of(step, position, inputs, outputs)
        if axis is not None:
            contents[axis].append(part)
        elif symbols.changes(part.size):
            split[_flexible_axis(step, part, outputs)] = part

    wanted = []
    for axis, output in enumerate(outputs):
        size = _merged(output, contents[axis], set(stand_ins.values()))
        if axis in split:
            size = _split_size(step, axis, output, split[axis], contents[axis])
        wanted.append(output.size if _is_deliberate(output.size, size) else size)
    return tuple(wanted)


def _is_deliberate(given: Size, found: Size) -> bool:
    """Tells whether the graph computes a size from other axes than those that seem to go there."""
    own = set(symbols.changing_in(symbols.expanded(given)))
    return not own <= set(symbols.changing_in(symbols.expanded(found)))


def _primes() -> Iterator[int]:
    """Yields numbers that stand in for open sizes. No other size is a multiple of one."""
    for number in itertools.count(_FIRST_STAND_IN, 2):
        if all(number % divisor for divisor in range(3, math.isqrt(number) + 1, 2)):
            yield number


def _old_number(size: Size, stand_ins: dict[Hashable, int]) -> int:
    """Returns the old size as a number, or -1 where it is not known."""
    old = symbols.old_value(size)
    if isinstance(old, OpenSize):
        return old.factor * math.prod(stand_ins[symbol] for symbol in old.symbols)
    return old if isinstance(old, int) else _ANY


def _solved(target: list[int], total: int) -> list[int] | None:
    """Returns a target with the size that -1 stands for, if it then has this many elements."""
    if total <= 0 or 0 in target or target.count(_ANY) > 1:
        return None
    rest = total // abs(math.prod(target))
    solved = [rest if size == _ANY else size for size in target]
    return solved if math.prod(solved) == total else None


def _spans(shape: Sequence[Size], numbers: Sequence[int]) -> list[_Span]:
    spans = []
    start = 1
    for size, number in zip(shape, numbers, strict=True):
        spans.append(_Span(size, start, start * number))
        start *= number
    return spans


def _axis_of(step: Step, position: int, inputs: list[_Span], outputs: list[_Span]) -> int | None:
    """Returns the axis of the result that an axis of the input goes into as a whole."""
    part = inputs[position]
    around = [axis for axis, output in enumerate(outputs) if output.contains(part)]
    if part.start != part.end:
        return around[0] if around else None

    # An axis of 1 fits in many places.
    ones = [axis for axis in around if outputs[axis].start == outputs[axis].end]
    own_ones = [index for index, one in enumerate(inputs) if one.start == one.end == part.start]
    in_order = ones[own_ones.index(position)] if len(ones) == len(own_ones) else None
    if not symbols.changes(part.size):
        return in_order
    computed = [axis for axis in around if _has_factor(outputs[axis].size, part.size)]
    if computed:
        return computed[0]
    if in_order is not None:
        return in_order
    if symbols.is_batch(part.size) and around:
        return ones[0] if ones else around[0]  # Each place keeps the rows apart.
    if not around:
        raise step.refusal("drops that axis")
    raise step.ambiguity(1, "its 1 stands for the size that changes")


def _has_factor(product: Size, factor: Size) -> bool:
    factors = symbols.changing_in(symbols.expanded(product))
    return set(symbols.changing_in(factor)) <= set(factors)


def _merged(output: _Span, contents: Sequence[_Span], stand_ins: set[int]) -> Size:
    """Returns the size of an axis of the result that is made of whole axes and constant ones."""
    parts: list[Size] = []
    position = output.start
    for part in [*contents, _Span(1, output.end, output.end)]:
        gap = part.start // position
        is_open = any(gap % stand_in == 0 for stand_in in stand_ins)
        parts += [None if is_open else gap, part.size]
        position = part.end
    parts = [part for part in parts if part != 1]
    if len(parts) == 1:
        return parts[0]
    plain = tuple(cast("Size", symbols.without_slots(part)) for part in parts)
    if not any(symbols.changes(part) for part in plain):
        return sizes.product(plain)
    return symbols.merged(plain)


def _flexible_axis(step: Step, part: _Span, outputs: list[_Span]) -> int:
    """Returns the one axis, of those that an axis is split into, whose size is not a constant."""
    step.mix(part.size, "splits that axis")
    pieces = [axis for axis, output in enumerate(outputs) if output.overlaps(part)]
    pieces += [
        axis
        for axis, output in enumerate(outputs)
        if output.start == output.end and part.start <= output.start <= part.end
    ]
    flexible = [axis for axis in pieces if _is_flexible(outputs[axis].size)]
    if len(flexible) != 1:
        raise _unclear_split(step)
    return flexible[0]


def _is_flexible(given: Size) -> bool:
    return given == _ANY or symbols.changes(given)


def _unclear_split(step: Step) -> ResizeError:
    return step.ambiguity(1, "the axis that it splits should get more pieces or longer ones")


def _split_size(step: Step, axis: int, output: _Span, part: _Span, others: list[_Span]) -> Size:
    """Returns the size of the one piece of a split axis that grows with it."""
    if symbols.changes(output.size):
        return output.size
    if any(not symbols.symbol_of(other.size, Slot) for other in others):
        raise _unclear_split(step)
    old = output.end // output.start
    old_whole = part.end // part.start
    new_whole = symbols.new_value(part.size)
    if not isinstance(new_whole, int):
        return step.changing_size(axis, old, None)
    new, remainder = divmod(new_whole * old, old_whole)
    if remainder:
        raise step.refusal(f"splits that axis into pieces that do not add up to {new_whole}")
    return step.changing_size(axis, old, new)
