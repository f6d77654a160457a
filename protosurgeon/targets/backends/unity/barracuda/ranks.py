"""Lists the pitfalls of changing a tensor's rank or the order of its axes.

Barracuda keeps each tensor channels-last in a fixed number of axes. So it turns such changes into
transposes, from tables that cover only some ranks.
"""

from __future__ import annotations

import math

from protosurgeon.ops.shapes import Shape
from protosurgeon.targets.backends.onnx import rewriting, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.onnx.operators import REDUCTIONS, UnmappableError
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey

_IMAGE_RANK = 4
_MAX_RANK = 5
_MAX_RANK_TO_REARRANGE = 6
_MAX_DROPPED_AXES = 2


def _highest_rank(operation: Operation) -> int:
    return max(value.rank or 0 for value in both.tensors_of(operation))


def _has_too_many_axes(operation: Operation, survey: Survey) -> bool:
    tensors = both.tensors_of(operation)
    is_inside = all(x.producer and x not in survey.outputs for x in tensors if _is_wide(x))
    if operation.op in ("Reshape", "Transpose") and is_inside:
        return _highest_rank(operation) > _MAX_RANK_TO_REARRANGE
    return _highest_rank(operation) > _MAX_RANK


def _is_wide(value: Value) -> bool:
    return (value.rank or 0) > _MAX_RANK


def _reshaped(onnx: Builder, x: Value, shape: Shape) -> Value:
    """Returns a value in a shape that has one open size at most."""
    if shape is None or shape.count(None) > 1:
        raise UnmappableError("has several dynamic sizes")
    return onnx.reshape(x, [size or -1 for size in shape])


def _as_plain_reshape(onnx: Builder, operation: Operation) -> list[Value]:
    return [_reshaped(onnx, operation.input(0), operation.outputs[0].shape)]


def _one_axis_at_a_time(onnx: Builder, operation: Operation) -> list[Value]:
    x = operation.input(0)
    if operation.op == "Unsqueeze":
        for axis in operation.attrs["axes"]:
            x = onnx.unsqueeze(x, [axis])
    else:
        for axis in reversed(operation.attrs["axes"]):
            x = onnx.squeeze(x, [axis])
    return [x]


def _keeps_a_misplaced_size(reshape: Operation, survey: Survey) -> bool:
    """Above rank 4, the axis that a 0 in the target refers to is in another place."""
    target = reshape.input(1).constant
    return target is not None and 0 in target[1:] and _highest_rank(reshape) > _IMAGE_RANK


def _squeeze_a_vector(onnx: Builder, reshape: Operation) -> list[Value]:
    return [onnx.squeeze(onnx.reshape(reshape.input(0), [1]), [0])]


def _reduced_axes(reduction: Operation) -> list[int]:
    attrs = reduction.attrs
    return [attrs["axis"]] if "axis" in attrs else attrs.get("axes", [])


def _drops_the_wrong_axes(reduction: Operation, survey: Survey) -> bool:
    axes = _reduced_axes(reduction)
    if not axes or reduction.attrs["keepdims"]:
        return False
    is_many = len(axes) > _MAX_DROPPED_AXES or _highest_rank(reduction) > _IMAGE_RANK
    return is_many or axes != sorted(axes)


def _squeeze_afterwards(onnx: Builder, reduction: Operation) -> list[Value]:
    (kept,) = rewriting.copy(onnx, reduction, reduction.inputs, keepdims=1)
    return [onnx.squeeze(kept, _reduced_axes(reduction))]


def _has_indices_of_unsure_rank(gather: Operation, survey: Survey) -> bool:
    """While it imports, Barracuda knows the rank of a computed tensor only behind a Reshape."""
    table, indices = gather.operands
    if indices.constant is not None:
        return indices.constant.ndim > 1
    is_embedding = table.rank == 2 and gather.attrs["axis"] == 0
    if is_embedding and indices.shape == (None, None):
        return False  # No Reshape could undo the flattening, and Barracuda knows this case.
    return not (indices.rank == 1 and indices.made_by("Reshape"))


def _gather_by_flat_indices(onnx: Builder, gather: Operation) -> list[Value]:
    table, indices = gather.operands
    (flat,) = rewriting.copy(onnx, gather, [table, onnx.reshape(indices, [-1])])
    if indices.rank == 0:
        return [onnx.squeeze(flat, [gather.attrs["axis"]])]
    return [flat if indices.rank == 1 else _reshaped(onnx, flat, gather.outputs[0].shape)]


def _multiplies_unusual_ranks(product: Operation, survey: Survey) -> bool:
    ranks = {x.rank for x in product.operands}
    return ranks not in ({2}, {_IMAGE_RANK})


def _multiply_in_usual_ranks(onnx: Builder, product: Operation) -> list[Value]:
    a, b = product.operands
    shape = product.outputs[0].shape
    rank = max(static.rank(a), static.rank(b))
    if b.rank == 2 and shape is not None and shape.count(None) <= 1:
        rows = _reshaped(onnx, a, (None, a.size(-1)))
        return [_reshaped(onnx, onnx.op("MatMul", rows, b), shape)]
    if rank < _IMAGE_RANK or a.rank != b.rank:
        common_rank = max(rank, _IMAGE_RANK)
        result = onnx.op("MatMul", onnx.with_rank(a, common_rank), onnx.with_rank(b, common_rank))
        return [onnx.squeeze(result, list(range(common_rank - rank)))]
    if any(a.size(axis) != b.size(axis) for axis in range(rank - 2)):
        raise UnmappableError("broadcasts its matrices")
    stacks = [_reshaped(onnx, x, (None, 1, x.size(-2), x.size(-1))) for x in (a, b)]
    return [_reshaped(onnx, onnx.op("MatMul", *stacks), shape)]


def _misread_axes(pad: Operation) -> list[int]:
    """Returns the axes that are padded and cannot be: the batch, and channels that are mirrored."""
    pads = pad.attrs["pads"]
    rank = len(pads) // 2
    axes = [0, 1] if "mode" in pad.attrs else [0]
    return [axis for axis in axes if pads[axis] or pads[rank + axis]]


def _pads_other_than_an_image(pad: Operation, survey: Survey) -> bool:
    rank = len(pad.attrs["pads"]) // 2
    is_constant_volume = rank == _MAX_RANK and "mode" not in pad.attrs
    return not (rank == _IMAGE_RANK or is_constant_volume) or bool(_misread_axes(pad))


def _pad_as_an_image(onnx: Builder, pad: Operation) -> list[Value]:
    x = pad.input(0)
    rank = static.rank(x)
    before = pad.attrs["pads"][:rank]
    behind = pad.attrs["pads"][rank:]

    def padded(value: Value, pads: list[int]) -> Value:
        return rewriting.copy(onnx, pad, [value], pads=pads)[0] if any(pads) else value

    if rank < _IMAGE_RANK:
        extra = [0] * (_IMAGE_RANK - rank)
        image = padded(onnx.with_rank(x, _IMAGE_RANK), extra + before + extra + behind)
        return [onnx.squeeze(image, list(range(len(extra))))]
    if not _misread_axes(pad):
        raise UnmappableError("mirrors a volume")
    # One such axis changes places with the last, and the others are left to the next round.
    axis = _misread_axes(pad)[0]
    swap = list(range(rank))
    swap[axis] = rank - 1
    swap[-1] = axis
    others = [0] * (rank - 1)
    swapped = padded(onnx.transpose(x, swap), [*others, before[axis], *others, behind[axis]])
    before[axis] = 0
    behind[axis] = 0
    return [padded(onnx.transpose(swapped, swap), before + behind)]


_LAYOUT_CHANGES = {
    (0, 3, 1, 2): ([0, 1, 3, 2], [0, 2, 1, 3]),
    (0, 2, 3, 1): ([0, 2, 1, 3], [0, 1, 3, 2]),
}
"""Holds the transposes from which Barracuda guesses a layout, and two others that make up each."""


def _transpose_in_two_steps(onnx: Builder, transpose: Operation) -> list[Value]:
    first, second = _LAYOUT_CHANGES[tuple(transpose.attrs["perm"])]
    return [onnx.transpose(onnx.transpose(transpose.input(0), first), second)]


def _resembles_a_layout_change(reshape: Operation, survey: Survey) -> bool:
    """Barracuda takes a Reshape for such a transpose if it could give the same sizes."""
    target = reshape.input(1).constant
    if target is None or target.size != _IMAGE_RANK or min(target[1:]) < 1:
        return False
    shape = reshape.input(0).shape
    if shape is None or len(shape) > _IMAGE_RANK:
        return True
    sizes = shape + (1,) * (_IMAGE_RANK - len(shape))
    return any(
        all(sizes[perm[axis]] in (None, target[axis]) for axis in range(1, _IMAGE_RANK))
        for perm in _LAYOUT_CHANGES
    )


def _reshape_in_two_steps(onnx: Builder, reshape: Operation) -> list[Value]:
    x = reshape.input(0)
    target = static.integers(reshape.input(1), "shape")
    if 1 in target[1:]:
        axis = target.index(1, 1)
        return [onnx.unsqueeze(onnx.reshape(x, target[:axis] + target[axis + 1 :]), [axis])]
    return [onnx.reshape(onnx.reshape(x, [target[0], math.prod(target[1:])]), target)]


PITFALLS = (
    Pitfall(
        "names no axes",
        ["Squeeze"],
        lambda squeeze, _: "axes" not in squeeze.attrs,
        needs_sizes=True,
    ),
    Pitfall(
        "has a rank that is known only at run time",
        None,
        lambda operation, _: any(value.rank is None for value in operation.outputs),
        needs_sizes=True,
    ),
    Pitfall(f"has a rank above {_MAX_RANK}", None, _has_too_many_axes),
    Pitfall(
        f"changes a rank above {_MAX_RANK}",
        ["Squeeze", "Unsqueeze"],
        lambda operation, _: _highest_rank(operation) > _MAX_RANK,
        _as_plain_reshape,
    ),
    Pitfall(
        "has several axes",
        ["Squeeze", "Unsqueeze"],
        lambda operation, _: len(operation.attrs.get("axes", ())) > 1,
        _one_axis_at_a_time,
    ),
    Pitfall(
        "gives a scalar",
        ["Reshape"],
        lambda reshape, _: reshape.input(1).shape == (0,),
        _squeeze_a_vector,
    ),
    Pitfall(
        f"keeps a dynamic size above rank {_IMAGE_RANK}",
        ["Reshape"],
        _keeps_a_misplaced_size,
        needs_sizes=True,
    ),
    Pitfall(
        "would reduce only the first axis",
        REDUCTIONS,
        lambda reduction, _: "axes" not in reduction.attrs,
    ),
    Pitfall(
        "would drop the wrong axes",
        [*REDUCTIONS, "ArgMax", "ArgMin"],
        _drops_the_wrong_axes,
        _squeeze_afterwards,
    ),
    Pitfall(
        "has indices that are not a plain vector",
        ["Gather"],
        _has_indices_of_unsure_rank,
        _gather_by_flat_indices,
        needs_sizes=True,
    ),
    Pitfall(
        f"multiplies tensors of a rank other than 2 or {_IMAGE_RANK}",
        ["MatMul"],
        _multiplies_unusual_ranks,
        _multiply_in_usual_ranks,
    ),
    Pitfall(
        "pads a tensor that is not an image, or axes that Barracuda misreads",
        ["Pad"],
        _pads_other_than_an_image,
        _pad_as_an_image,
    ),
    Pitfall(
        "would be mistaken for a change of layout",
        ["Transpose"],
        lambda transpose, _: tuple(transpose.attrs["perm"]) in _LAYOUT_CHANGES,
        _transpose_in_two_steps,
    ),
    Pitfall(
        "has sizes that would be mistaken for a change of layout",
        ["Reshape"],
        _resembles_a_layout_change,
        _reshape_in_two_steps,
    ),
)
