"""The rules of the ops that make, join and slice tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.shapes.symbols import Facts, at_port
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.ops.facts import Fact, Value
from protosurgeon.ops.families.slicing import strided_index
from protosurgeon.ops.sizes import Size
from protosurgeon.surgery.resize import symbols
from protosurgeon.surgery.resize.findings import AxisUse
from protosurgeon.surgery.resize.layers import any_op
from protosurgeon.surgery.resize.plan import Formula
from protosurgeon.surgery.resize.reshapes import reshape
from protosurgeon.surgery.resize.rolling import UnrolledError
from protosurgeon.surgery.resize.step import Loop, Rule, Step, for_ops

_UNKNOWN_BOUND = object()
_TO_THE_END = -1

# Making tensors


def _filled(step: Step) -> Facts:
    for element in range(len(step.inputs[0].values or ())):
        step.slot(0, element, "count")
    return step.infer()


def _range(step: Step) -> Facts:
    start, limit, delta = step.inputs
    if start.values == (0,) and delta.values == (1,) and limit.values:
        step.slot(1, 0, "extent")
    return step.infer()


def _tile(step: Step) -> Facts:
    x, multiples = step.inputs
    for axis, size in enumerate(x.shape or ()):
        multiple = multiples.values[axis] if multiples.values else None
        if multiple != 1:
            step.mix(size, "repeats along that axis")
        if symbols.old_value(size) == 1 and not symbols.changes(size) and multiple is not None:
            step.set_size(0, axis, 1)
            step.slot(1, axis, "count")
    return step.infer()


def _broadcast_to(step: Step) -> Facts:
    x, target = step.inputs
    if x.shape is None or target.values is None:
        return any_op(step)
    shape = (*[1] * (len(target.values) - x.rank), *x.shape)
    for axis, (size, wanted) in enumerate(zip(shape, target.values, strict=True)):
        if symbols.changes(size) and isinstance(wanted, int):
            if wanted != symbols.old_value(size):
                raise step.refusal("broadcasts the old size of 1 to a different size")
            step.rewrite(1, axis, Formula(size))
        elif size == 1:
            step.slot(1, axis, "count")
    return step.infer()


# Joining, padding and splitting


def _concat(step: Step) -> Facts:
    axis_index = 0 if step.node.op == "Concat" else len(step.inputs) - 1
    parts = [index for index in range(len(step.inputs)) if index != axis_index]
    rank = max(len(step.inputs[index].shape or ()) for index in parts)
    if not step.inputs[axis_index].is_known or not rank:
        return any_op(step)
    along = step.inputs[axis_index].integer % rank
    for axis in range(rank):
        if axis != along:
            step.join((index, axis) for index in parts)
    for index in parts:
        if len(parts) > 1 and step.inputs[index].shape:
            step.mix(step.inputs[index].sizes[along], "joins tensors along that axis")
    return step.infer()


def _pad(step: Step) -> Facts:
    x, paddings = step.inputs[:2]
    for axis in symbols.changing_axes(x):
        amounts = paddings.as_sizes_of_rank(2 * x.rank)[2 * axis : 2 * axis + 2]
        if amounts != (0, 0):
            step.mix(x.sizes[axis], "pads that axis")
    return step.infer()


def _squeeze(step: Step) -> Facts:
    x = step.inputs[0]
    if not symbols.changing_axes(x):
        return step.infer()
    ones = [axis for axis, size in enumerate(x.sizes) if symbols.old_value(size) == 1]
    named = [axis % x.rank for axis in step.node.attrs["squeeze_dims"]]
    axes = named or ones
    if any(symbols.changes(x.sizes[axis]) for axis in axes):
        raise step.refusal("drops that axis, so the nodes after it take only a size of 1")
    if not named:
        # Without axes, it would also drop one that gets a size of 1.
        if not ones:
            raise step.refusal("drops any axis that has a size of 1")
        step.walk.plan.attrs[step.node, "squeeze_dims"] = ones
    return (Fact(tuple(size for axis, size in enumerate(x.sizes) if axis not in axes)),)


def _unpack(step: Step) -> Facts:
    attrs = step.node.attrs
    if symbols.changes(step.inputs[0].size_at(attrs["axis"])):
        raise step.refusal(
            f"unpacks that axis into exactly {attrs['num']} tensors, "
            "and the nodes after it are unrolled for that number"
        )
    return step.infer()


def _split(step: Step) -> Facts:
    is_even = step.node.op == "Split"
    x, axis = (step.inputs[1], step.inputs[0]) if is_even else (step.inputs[0], step.inputs[2])
    if not axis.is_known:
        return any_op(step)
    size = x.size_at(axis.integer)
    count = step.node.attrs["num_split"]
    if not symbols.changes(size):
        return step.infer()
    step.mix(size, "splits that axis")
    if not is_even and step.inputs[1].is_known and _TO_THE_END not in step.inputs[1].integers:
        raise step.ambiguity(1, "the first or the last piece is to change")
    new = symbols.new_value(size)
    fits = not isinstance(new, int) or new % count == 0
    if is_even and (count == symbols.old_value(size) or not fits):
        raise step.refusal(f"splits that axis into exactly {count} pieces")
    return step.infer()


# Slicing


def read_at(step: Step, axis: AxisUse, index: int, position: Any) -> None:
    """Follows a node that reads one position of an axis, which its input `index` holds."""
    size = axis.size
    counted = symbols.symbol_of(position, Loop)
    if not symbols.changes(size):
        if counted:
            counted.fixed_reads.append((step.node, axis))
        return
    if counted:
        counted.length = size
        counted.reader = step.node
        return
    step.mix(size, "gathers from that axis")
    if isinstance(position, int):
        _require_clear_position(step, size, index, position)
    elif loop := step.walk.loop_around(step.node):
        loop.reader = loop.reader or step.node


def _distance(position: int) -> int:
    """Returns how far a position is from the end that it is counted from."""
    return position if position >= 0 else -position - 1


def _is_unclear(size: Size, position: int) -> bool:
    """Tells whether a constant position is no nearer to the end that it is counted from."""
    old = symbols.old_value(size)
    if not isinstance(old, int) or _distance(position) >= old:
        return False
    is_the_middle = _distance(position) > 1 and old == 2 * _distance(position) + 1
    return old <= 2 * _distance(position) or is_the_middle or (old == 1 and position == 0)


def _require_clear_position(step: Step, size: Size, index: int, position: int) -> None:
    old = symbols.old_value(size)
    new = symbols.new_value(size)
    is_unclear = _is_unclear(size, position)
    is_lost = isinstance(old, int) and isinstance(new, int) and new <= _distance(position) < old
    if (is_unclear or is_lost) and old != 1 and old == _count_alike(step.node):
        clause = step.clause(
            f"is one of {old} nodes that each read one slice of that axis, "
            "so the graph is unrolled for that number"
        )
        raise UnrolledError(clause, step.node.input(0))
    if is_unclear:
        raise step.ambiguity(index, f"its {position} counts from the start or from the end")
    if is_lost:
        raise step.refusal(f"reads at {position}, which would be out of range")


def _count_alike(reader: Node) -> int:
    """Returns how many nodes of the same op read the tensor that a node reads."""
    return len([node for node in reader.input(0).consumers if node.op == reader.op])


def _slice_between(step: Step, axis: AxisUse, start: Any, stop: Any, element: int) -> None:
    """Follows a slice of a changing axis, whose bounds are in the second and third inputs."""
    size = axis.size
    is_to_old_end = isinstance(stop, int) and stop == symbols.old_value(size)
    if start not in (None, 0) or not (is_to_old_end or stop in (None, size)):
        if symbols.symbol_of(start, Loop):
            read_at(step, axis, 1, start)
            return
        step.mix(size, "slices that axis")
    if start not in (None, 0):
        read_at(step, axis, 1, start)
    if is_to_old_end:
        step.rewrite(2, element, Formula(size))
    elif isinstance(stop, int):
        _require_clear_position(step, size, 2, stop)


def _first_few(step: Step, axis: int, element: int) -> Size:
    """Lets a slice from the start of a table of positions get longer. Returns its size."""
    count = step.inputs[2].elements[element]
    available = step.inputs[0].sizes[axis]
    if not (isinstance(count, int) and isinstance(available, int) and 0 < count < available):
        return None
    size = step.slot(2, element, "extent")
    new = symbols.new_value(size)
    if isinstance(new, int) and new > available:
        raise step.refusal(f"takes from an axis that has only {available}")
    return cast("Size", size)


def _strided_slice(step: Step) -> Facts:
    x = step.inputs[0]
    if x.shape is None or any(bound.values is None for bound in step.inputs[3:]):
        return any_op(step)
    extents: dict[int, Size] = {}
    for element, axis, result_axis, part in _parts(step):
        size = x.sizes[axis]
        use = step.use(0, axis)
        if not isinstance(part, slice):
            read_at(step, use, 1, part)
        elif symbols.changes(size):
            if part.step != 1:
                step.mix(size, "slices that axis")
            if isinstance(part.step, int) and part.step < 0 and part.start is not None:
                read_at(step, use, 1, part.start)
                _slice_between(step, use, None, part.stop, element)
            else:
                _slice_between(step, use, part.start, part.stop, element)
                extents[result_axis] = _length_at_one_end(size, part)
        elif part.start in (None, 0) and part.step == 1 and part.stop is not None:
            extents[result_axis] = _first_few(step, axis, element)
        else:
            read_at(step, use, 1, part.start)
    facts = step.infer()
    result = at_port(facts, 0)
    if result.shape is None or result.values is not None or not extents:
        return facts
    return (Fact(tuple(extents.get(axis) or size for axis, size in enumerate(result.shape))),)


def _length_at_one_end(size: Size, part: slice) -> int | None:
    """Returns the length of a slice whose bounds both count from the start, or from the end."""
    old = symbols.old_value(size)
    start = 0 if part.start is None else part.start
    stop = -1 if part.stop is None else part.stop
    is_constant = all(isinstance(bound, int) for bound in (start, stop, part.step))
    if not isinstance(old, int) or not is_constant:
        return None
    is_at_the_start = start >= 0 and 0 <= stop < old
    is_at_the_end = -old <= start < 0 and stop < 0
    return len(range(old)[part]) if is_at_the_start or is_at_the_end else None


def _parts(step: Step) -> Iterator[tuple[int, int, int, Any]]:
    """Yields each index or slice, after its element, its axis in the input and in the result."""
    x, *bounds = step.inputs
    length = len(bounds[2].elements)
    columns = [
        [_UNKNOWN_BOUND if value is None else value for value in bound.as_sizes_of_rank(length)]
        for bound in bounds
    ]
    index = strided_index(step.node.attrs, *columns)
    skipped = x.rank - len([part for part in index if part is not None and part is not ...])
    axis = 0
    result_axis = 0
    for element, part in enumerate(index):
        if part is ...:
            axis += skipped
            result_axis += skipped
        elif part is None:
            result_axis += 1
        else:
            yield element, axis, result_axis, part
            axis += 1
            if isinstance(part, slice):
                result_axis += 1


def _slice(step: Step) -> Facts:
    x, begin, lengths = step.inputs
    for axis, size in enumerate(x.shape or ()):
        start: Value = begin.values[axis] if begin.values else None
        length = lengths.values[axis] if lengths.values else None
        if not symbols.changes(size):
            if start == 0 and length is not None:
                _first_few(step, axis, axis)
            read_at(step, step.use(0, axis), 1, start)
            continue
        stop = None
        if isinstance(start, int) and isinstance(length, int) and length != _TO_THE_END:
            stop = start + length
        if stop is not None and stop == symbols.old_value(size):
            step.rewrite(2, axis, Formula(_TO_THE_END))
            length = _TO_THE_END
        elif stop is not None:
            step.mix(size, "slices that axis")
            if start == 0 and _is_unclear(size, stop):
                _crop_to_match(step, size, axis)
            else:
                _require_clear_position(step, size, 2, stop)
        if start == 0 and length in (_TO_THE_END, size):
            continue
        if start != 0:
            read_at(step, step.use(0, axis), 1, start)
        if not symbols.symbol_of(start, Loop):
            step.mix(size, "slices that axis")
    return step.infer()


def _crop_to_match(step: Step, size: Size, axis: int) -> None:
    """Follows a Slice that drops the end of an axis, as before a skip connection."""
    length = step.require_match(2, axis, "that length is fixed or follows the axis")
    needed = symbols.new_value(length)
    available = symbols.new_value(size)
    if isinstance(needed, int) and isinstance(available, int) and needed > available:
        step.walk.unclear.append(step.refusal(f"would take {needed} of {available}"))


def _gather(step: Step) -> Facts:
    table, ids = step.inputs[:2]
    if not table.shape or not all(axis.is_known for axis in step.inputs[2:]):
        return any_op(step)
    batch_dims = step.node.attrs.get("batch_dims", 0)
    for axis in range(batch_dims % ids.rank if batch_dims < 0 else batch_dims):
        step.join([(0, axis), (1, axis)])
    along = step.use(0, step.inputs[2].integer if len(step.inputs) > 2 else 0)
    for position in ids.values or [None]:
        read_at(step, along, 1, position)
    if symbols.changes(along.size) and ids.values is None:
        _require_computed_ids(step)
        _require_no_old_stride(step, along.size)
    facts = step.infer()
    return any_op(step) if at_port(facts, 0).shape is None else facts


def _require_computed_ids(step: Step) -> None:
    sources = walks.upstream([step.node.input(1).node])
    if not any(node.op in kinds.PLACEHOLDERS or node.op == "_Arg" for node in sources):
        raise step.ambiguity(1, "its indices were made for the old size")


def _require_no_old_stride(step: Step, size: Size) -> None:
    """Refuses indices into merged axes that are computed from the old size of an inner one."""
    inner = [part for part in symbols.unmerged(size)[1:] if symbols.changes(part)]
    strides = {symbols.old_value(part) for part in inner} - {None, 1}

    def computed_from(tensor: Tensor) -> list[Tensor]:
        is_arithmetic = tensor.node.op in kinds.ELEMENTWISE | walks.PASSING | {"Reshape"}
        return list(tensor.node.inputs) if is_arithmetic else []

    for tensor in walks.reach([step.node.input(1)], computed_from):
        fact = step.walk.plan.facts.get(tensor, Fact())
        if strides.intersection(fact.values or ()):
            raise step.refusal(
                f"gathers from merged axes at indices that are computed from '{tensor.node}', "
                "which may hold the old size"
            )


def _gather_nd(step: Step) -> Facts:
    table, ids = step.inputs
    depth = ids.size_at(-1) if ids.shape else None
    if table.shape is None or not isinstance(depth, int):
        return any_op(step)
    for size in table.shape[:depth]:
        if symbols.changes(size):
            step.mix(size, "gathers from that axis")
            _require_computed_ids(step)
    return step.infer()


RULES: dict[str, Rule] = {
    **for_ops(kinds.UNIFORM_RANDOM | {"Fill", "Empty", "RandomUniformInt"}, _filled),
    **for_ops("RandomStandardNormal TruncatedNormal StatelessRandomNormalV2", _filled),
    **for_ops("Concat ConcatV2", _concat),
    **for_ops("Pad PadV2 MirrorPad", _pad),
    **for_ops("Split SplitV", _split),
    **for_ops(kinds.GATHERS | {"ResourceGather"}, _gather),
    **for_ops("Transpose ExpandDims", Step.infer),
    "Reshape": reshape,
    "Range": _range,
    "Tile": _tile,
    "BroadcastTo": _broadcast_to,
    "Squeeze": _squeeze,
    "Unpack": _unpack,
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "GatherNd": _gather_nd,
}
