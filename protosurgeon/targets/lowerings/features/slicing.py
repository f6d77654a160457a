"""Lowers the slices and gathers that some runtimes misread or lack."""

from __future__ import annotations

from typing import Any

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops.families.slicing import strided_index
from protosurgeon.rewrite.patterns import const, op
from protosurgeon.rewrite.rules import rule
from protosurgeon.targets.lowerings.expressions import indices_below, size, take


def _constant_index(node: Node) -> list[Any] | None:
    """Returns what a StridedSlice puts between the brackets, where its bounds are constants."""
    bounds = []
    for tensor in node.inputs[1:]:
        value = constants.value_of(tensor)
        if value is None:
            return None
        bounds.append(value.tolist())
    return list(strided_index(node.attrs, *bounds))


def _ends_at_zero(part: Any) -> bool:
    return isinstance(part, slice) and part.stop == 0 and part.step > 0


def slices_up_to_zero(node: Node) -> bool:
    """Returns whether a StridedSlice has a constant part such as `:0`."""
    return any(_ends_at_zero(part) for part in _constant_index(node) or ())


@rule(op.StridedSlice("x", ...))
def slice_by_gathering(root: Node, x: Any) -> Any:
    """Spells a StridedSlice with constant bounds as a gather along each axis that it touches."""
    index = _constant_index(root)
    if index is None or x.shape is None:
        return None
    indexed_axes = [part for part in index if part is not None and part is not ...]
    untouched_count = len(x.shape) - len(indexed_axes)
    axis = 0
    for part in index:
        if part is ...:
            axis += untouched_count
        elif part is None:
            x = op.ExpandDims(x, axis)
            axis += 1
        elif isinstance(part, slice):
            if part != slice(None, None, 1):
                x = take(x, _sliced_indices(size(x, axis), part), axis)
            axis += 1
        else:
            x = take(x, part if part >= 0 else size(x, axis) + part, axis)
    return x


def _sliced_indices(length: Any, part: slice) -> Any:
    if _ends_at_zero(part):
        return indices_below(0)
    return op.StridedSlice(
        indices_below(length),
        [part.start or 0],
        [part.stop or 0],
        [part.step],
        begin_mask=int(part.start is None),
        end_mask=int(part.stop is None),
    )


def has_table_of_indices(gather: Node) -> bool:
    """Returns whether a gather's indices are a constant of several axes."""
    indices = constants.value_of(gather.input(1))
    return indices is not None and indices.ndim > 1


@rule(op.GatherV2("x", const("indices"), const("along"), batch_dims=0, where=has_table_of_indices))
def gather_by_flat_indices(x: Any, indices: Array, along: Array) -> Any:
    """Spells a gather by a table of indices as one by a vector, and a reshape."""
    if not x.shape:
        return None
    axis = int(along) % len(x.shape)
    before = [size(x, other) for other in range(axis)]
    after = [size(x, other) for other in range(axis + 1, len(x.shape))]
    return op.Reshape(take(x, indices.ravel(), axis), op.Pack(*before, *indices.shape, *after))
