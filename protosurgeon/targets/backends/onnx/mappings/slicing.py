"""Maps the ops that cut, reverse or pad along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from protosurgeon.graph.node import Node
from protosurgeon.targets.backends.onnx import lengths, static
from protosurgeon.targets.backends.onnx.builder import END, Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps

_BEFORE_START = -END
"""Ends a backward slice at the start of its axis."""


class Cut(NamedTuple):
    """Describes a forward slice of one axis. Negative positions count from its end."""

    axis: int
    start: Length = 0
    end: Length = END
    step: int = 1


def sliced(onnx: Builder, x: Value, cuts: Sequence[Cut]) -> Value:
    """Returns a value that is cut along some axes."""
    cuts = [cut for cut in cuts if not _takes_all(cut, x)]
    if not onnx.dialect.has_computed_attrs("Slice"):
        for cut in cuts:
            if cut.step != 1:
                x = _gathered(onnx, x, cut.axis, slice(cut.start, cut.end, cut.step))
        cuts = [cut for cut in cuts if cut.step == 1]
    if not cuts:
        return x
    steps = [cut.step for cut in cuts]
    result = onnx.op(
        "Slice",
        x,
        starts=lengths.vector(onnx, [cut.start for cut in cuts]),
        ends=lengths.vector(onnx, [cut.end for cut in cuts]),
        axes=[cut.axis for cut in cuts],
        steps=steps if set(steps) != {1} else None,
    )
    return _with_open_sizes(result, x, [cut.axis for cut in cuts])


def _takes_all(cut: Cut, x: Value) -> bool:
    return cut.start == 0 and cut.step == 1 and cut.end in (END, x.size(cut.axis))


def _with_open_sizes(result: Value, x: Value, axes: Sequence[int]) -> Value:
    """Notes that a result has the shape of `x`, except on some axes."""
    if x.shape is not None:
        result.shape = tuple(None if axis in axes else size for axis, size in enumerate(x.shape))
    return result


def _gathered(onnx: Builder, x: Value, axis: int, positions: slice) -> Value:
    """Slices with a step, for the opset whose Slice has none."""
    size = x.size(axis)
    if size is None or isinstance(positions.start, Value) or isinstance(positions.stop, Value):
        raise UnmappableError("has strides along a dynamic size or between computed bounds")
    return _with_open_sizes(onnx.op("Gather", x, range(size)[positions], axis=axis), x, [axis])


def _reversed(onnx: Builder, x: Value, axis: int) -> Value:
    if onnx.dialect.has_computed_attrs("Slice"):
        result = onnx.op("Slice", x, starts=[-1], ends=[_BEFORE_START], axes=[axis], steps=[-1])
    else:
        result = _gathered(onnx, x, axis, slice(None, None, -1))
    result.shape = x.shape
    return result


@maps("ReverseV2")
def reverse(onnx: Builder, node: Node, x: Value, axes: Value) -> Value:
    for axis in static.integers(axes, "axes"):
        x = _reversed(onnx, x, onnx.axis(axis, x.rank))
    return x


@maps("ReverseSequence")
def reverse_sequence(onnx: Builder, node: Node, x: Value, sequence_lengths: Value) -> Value:
    rank = static.rank(x)
    leading = [node.attrs["batch_dim"] % rank, node.attrs["seq_dim"] % rank]
    perm = leading + [axis for axis in range(rank) if axis not in leading]
    counts = onnx.cast(sequence_lengths, "int64")
    result = onnx.op("ReverseSequence", onnx.transpose(x, perm), counts, batch_axis=0, time_axis=1)
    return onnx.transpose(result, [perm.index(axis) for axis in range(rank)])


@maps("Slice")
def slice_(onnx: Builder, node: Node, x: Value, begin: Value, size: Value) -> Value:
    starts = lengths.elements(onnx, node.input(1), begin, x.rank)
    counts = lengths.elements(onnx, node.input(2), size, len(starts))
    cuts = []
    for axis, (start, count) in enumerate(zip(starts, counts, strict=True)):
        end = lengths.if_negative(onnx, count, END, lengths.compute(onnx, "Add", count, start))
        cuts.append(Cut(axis, start, end))
    return sliced(onnx, x, cuts)


@maps("StridedSlice")
def strided_slice(
    onnx: Builder, node: Node, x: Value, begin: Value, end: Value, strides: Value
) -> Value:
    steps = static.integers(strides, "strides")
    starts = lengths.elements(onnx, node.input(1), begin, len(steps))
    ends = lengths.elements(onnx, node.input(2), end, len(steps))
    entries = _Entries.of(node, len(steps))

    cuts = []
    for entry, position in entries.input_axes.items():
        axis = onnx.axis(position, x.rank)
        step = steps[entry]
        if entry in entries.shrunk:
            x, cut = _one_index(onnx, x, axis, starts[entry])
            cuts.append(cut)
            continue
        bounds = {"start": starts[entry], "end": ends[entry]}
        if _is_set(node, "begin_mask", entry):
            del bounds["start"]
        if _is_set(node, "end_mask", entry):
            del bounds["end"]
        if step < 0:
            # ONNX clamps the start of a backward slice otherwise than TensorFlow does.
            x = _reversed(onnx, x, axis)
            bounds = {key: lengths.compute(onnx, "Sub", -1, at) for key, at in bounds.items()}
        cuts.append(Cut(axis, bounds.get("start", 0), bounds.get("end", END), abs(step)))

    x = sliced(onnx, x, cuts)
    x = onnx.squeeze(x, [entries.input_axes[entry] for entry in entries.shrunk])
    return onnx.unsqueeze(x, entries.new_axes)


def _one_index(onnx: Builder, x: Value, axis: int, index: Length) -> tuple[Value, Cut]:
    """Returns a value and a cut that together take one index, and keep its axis."""
    if isinstance(index, Value):
        return _with_open_sizes(onnx.op("Gather", x, index, axis=axis), x, [axis]), Cut(axis)
    return x, Cut(axis, index, END if index == -1 else index + 1)


def _is_set(strided_slice: Node, mask: str, entry: int) -> bool:
    return bool(strided_slice.attrs[mask] >> entry & 1)


class _Entries(NamedTuple):
    """Says what the entries of a StridedSlice mean. Axes behind an ellipsis count from the end."""

    input_axes: dict[int, int]
    """Holds the axis of the input for each entry that has one."""
    shrunk: list[int]
    """Lists the entries that take one index, and drop their axis."""
    new_axes: list[int]
    """Lists the axes of the output that are new."""

    @staticmethod
    def of(node: Node, count: int) -> _Entries:
        def marked(mask: str) -> list[int]:
            return [entry for entry in range(count) if _is_set(node, mask, entry)]

        ellipsis = min(marked("ellipsis_mask"), default=count)

        def axes(skipped: Sequence[int]) -> dict[int, int]:
            before = [entry for entry in range(ellipsis) if entry not in skipped]
            behind = [entry for entry in range(ellipsis + 1, count) if entry not in skipped]
            positions = [*range(len(before)), *range(-len(behind), 0)]
            return dict(zip(before + behind, positions, strict=True))

        new = [entry for entry in marked("new_axis_mask") if entry != ellipsis]
        input_axes = axes(skipped=new)
        shrunk = [entry for entry in marked("shrink_axis_mask") if entry in input_axes]
        output_axes = axes(skipped=shrunk)
        return _Entries(input_axes, shrunk, [output_axes[entry] for entry in new])


@maps("Pad", "PadV2")
def pad(onnx: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    pads = _pads(onnx, paddings)
    return x if x.rank == 0 else onnx.op("Pad", x, pads=pads, value=value)


def _pads(onnx: Builder, paddings: Value) -> Value:
    """Returns TensorFlow's pairs of paddings as ONNX has them: all starts, and then all ends."""
    return onnx.reshape(onnx.transpose(onnx.cast(paddings, "int64"), [1, 0]), [-1])


@maps("MirrorPad")
def mirror_pad(onnx: Builder, node: Node, x: Value, paddings: Value) -> Value:
    if node.attrs["mode"] == "REFLECT":
        return onnx.op("Pad", x, pads=_pads(onnx, paddings), mode="reflect")
    amounts = static.integers(paddings, "padding")
    if max(amounts) <= 1:
        return onnx.op("Pad", x, pads=_pads(onnx, paddings), mode="edge")
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if before == after == 0:
            continue
        mirrored = _reversed(onnx, x, axis)
        head = [sliced(onnx, mirrored, [Cut(axis, start=-before)])] if before else []
        tail = [sliced(onnx, mirrored, [Cut(axis, end=after)])] if after else []
        x = _with_open_sizes(onnx.op("Concat", *head, x, *tail, axis=axis), x, [axis])
    return x
