"""Moves whole regions of a graph to channels-first.

Each convolution is mapped between two transposes. The second one sinks through the operations that
work in any layout, until it meets the first of the next convolution, and the two cancel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes
from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Subgraph, Value
from protosurgeon.targets.backends.onnx.operators import OPERATORS, REDUCTIONS, Dialect

Perm: TypeAlias = Sequence[int]

MIN_IMAGE_RANK = 3
_FIRST_OPSET_WITH_SOFTMAX_ON_ANY_AXIS = 13
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_CHANNELS_FIRST_OPS = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LRN"),
    *("Resize", "Upsample", "DepthToSpace", "SpaceToDepth"),
)


def to_channels_first(rank: int) -> list[int]:
    """Returns the permutation that moves the last axis to the second place."""
    return [0, rank - 1, *range(1, rank - 1)]


def to_channels_last(rank: int) -> list[int]:
    """Returns the permutation that moves the second axis to the last place."""
    return [0, *range(2, rank), 1]


def sink_transposes(graph: Subgraph, dialect: Dialect) -> None:
    """Removes all transposes between convolutions that can go, in place."""
    rewriting.rewrite(graph, dialect, _Sinking(graph).replace)


class _Transposed(NamedTuple):
    """Describes a value as a transpose of another."""

    source: Value
    perm: Perm


class _Sinking:
    """Moves transposes behind their consumers."""

    def __init__(self, graph: Subgraph) -> None:
        self._channels_first = _channels_first_values(graph)
        self._before_convolutions = _values_before_convolutions(graph)
        self._transposes: dict[tuple[Builder, Value, tuple[int, ...]], Value] = {}

    def replace(self, onnx: Builder, operation: Operation) -> Sequence[Value] | None:
        """Returns the outputs of an operation as computed before a transpose, if they can be."""
        op = operation.op
        if op == "Transpose":
            x = operation.input(0)
            _infer_shape_before(x, operation.attrs["perm"], operation.outputs[0])
            return [self._transpose(onnx, x, operation.attrs["perm"])]
        if op == "MatMul":
            return self._reorder_weights(onnx, operation)
        if OPERATORS[op].is_elementwise or op == "Concat":
            return self._sink_through_all_inputs(onnx, operation)
        sinking = self._sinking(operation.inputs[0]) if operation.inputs else None
        if sinking is None:
            return None
        if op == "Shape":
            return [onnx.op("Gather", onnx.op("Shape", sinking.source), sinking.perm, axis=0)]
        moved = _moved(onnx, operation, *sinking)
        return None if moved is None else self._transpose_outputs(onnx, operation, *moved)

    def _sinking(self, value: Value | None) -> _Transposed | None:
        """Returns how a value is a transpose of a channels-first one. Other transposes stay put."""
        transpose = value.made_by("Transpose") if value else None
        if transpose and transpose.input(0) in self._channels_first:
            return _Transposed(transpose.input(0), transpose.attrs["perm"])
        return None

    def _transpose(self, onnx: Builder, x: Value, perm: Perm) -> Value:
        """Transposes a value, but never twice in a row, and never twice in the same way."""
        if earlier := x.made_by("Transpose"):
            x = earlier.input(0)
            perm = [earlier.attrs["perm"][axis] for axis in perm]
        key = (onnx, x, tuple(perm))
        if key not in self._transposes:
            self._transposes[key] = onnx.transpose(x, perm)
        return self._transposes[key]

    def _transpose_outputs(
        self, onnx: Builder, operation: Operation, outputs: Sequence[Value], perm: Perm
    ) -> list[Value]:
        for old, new in zip(operation.outputs, outputs, strict=True):
            _infer_shape_before(new, perm, old)
        self._channels_first.update(outputs)
        return [self._transpose(onnx, output, perm) for output in outputs]

    def _sink_through_all_inputs(self, onnx: Builder, operation: Operation) -> list[Value] | None:
        inputs = operation.operands
        candidates = [self._sinking(value) for value in inputs]
        perm = next((candidate.perm for candidate in candidates if candidate), None)
        if perm is None or any(x.rank is None or x.rank > len(perm) for x in inputs):
            return None
        is_free = all(self._is_free_to_undo(onnx, x, perm) for x in inputs)
        if not is_free and operation.outputs[0] not in self._before_convolutions:
            return None

        undone = [self._undo(onnx, x, perm) for x in inputs]
        attrs = {"axis": perm[operation.attrs["axis"]]} if operation.op == "Concat" else {}
        outputs = rewriting.copy(onnx, operation, undone, **attrs)
        return self._transpose_outputs(onnx, operation, outputs, perm)

    def _is_free_to_undo(self, onnx: Builder, x: Value, perm: Perm) -> bool:
        """Returns whether a value can be had in the order before a transpose, without a new one."""
        assert x.shape is not None
        earlier = x.made_by("Transpose")
        full_shape = (1,) * (len(perm) - len(x.shape)) + x.shape
        return (
            x.constant is not None
            or (earlier is not None and earlier.attrs["perm"] == list(perm))
            or (onnx, x, tuple(_inverse(perm))) in self._transposes
            or _keeps_order(full_shape, _inverse(perm))
        )

    def _undo(self, onnx: Builder, x: Value, perm: Perm) -> Value:
        if shapes.size(x.shape) == 1:
            return x
        return self._transpose(onnx, onnx.with_rank(x, len(perm)), _inverse(perm))

    def _reorder_weights(self, onnx: Builder, product: Operation) -> list[Value] | None:
        """Lets a dense layer read a flattened image channels-first, by reordering its weights."""
        rows, weights = product.operands
        flatten = rows.made_by("Reshape")
        sinking = self._sinking(flatten.input(0)) if flatten else None
        if not flatten or not sinking or weights.constant is None or weights.rank != 2:
            return None
        image = (flatten.input(0).shape or ())[1:]
        width = shapes.size(image)
        if rows.rank != 2 or sinking.perm[0] != 0 or not width or width != weights.size(0):
            return None

        def reorder(matrix: Array) -> Array:
            by_pixel = matrix.reshape(*cast("tuple[int, ...]", image), -1)
            axes = [axis - 1 for axis in _inverse(sinking.perm)[1:]]
            return by_pixel.transpose(*axes, len(image)).reshape(width, -1)

        reordered = onnx.derive(weights, ("reorder", image, *sinking.perm), reorder)
        return [onnx.op("MatMul", onnx.reshape(sinking.source, [-1, width]), reordered)]


def _channels_first_values(graph: Subgraph) -> set[Value]:
    """Returns the values whose transposes may sink: inputs, and the results of convolutions."""
    values = set(graph.inputs)
    for operation in graph.all_operations():
        is_cast_back = operation.op == "Cast" and operation.inputs[0] in values
        if operation.op in _CHANNELS_FIRST_OPS or is_cast_back:
            values.update(operation.outputs)
    return values


def _values_before_convolutions(graph: Subgraph) -> set[Value]:
    """Returns the values that a convolution reads, directly or not."""
    values: set[Value] = set()
    for operation in reversed(list(graph.all_operations())):
        if operation.op in _CHANNELS_FIRST_OPS or not values.isdisjoint(operation.outputs):
            values.update(operation.operands)
    return values


def _moved(
    onnx: Builder, operation: Operation, x: Value, perm: Perm
) -> tuple[list[Value], Perm] | None:
    """Applies an operation to `x` rather than to its transpose.

    Returns the outputs and the permutation that they still need, or None if the layout matters.
    """
    op = operation.op
    attrs = operation.attrs
    if isinstance(attrs.get("axes"), Value):
        return None

    def apply(**changed: Any) -> list[Value]:
        return rewriting.copy(onnx, operation, [x, *operation.inputs[1:]], **changed)

    takes_any_axis = onnx.dialect.opset >= _FIRST_OPSET_WITH_SOFTMAX_ON_ANY_AXIS
    if op == "Split" or (op in ("Softmax", "LogSoftmax") and takes_any_axis):
        return apply(axis=perm[attrs["axis"]]), perm
    if op == "Slice":
        return apply(axes=[perm[axis] for axis in attrs["axes"]]), perm
    if op == "Pad":
        order = [*_inverse(perm), *(len(perm) + axis for axis in _inverse(perm))]
        return apply(pads=_reordered(onnx, attrs["pads"], order)), perm
    if op == "Gather" and operation.input(1).rank in (0, 1):
        axis = perm[attrs["axis"]]
        return apply(axis=axis), perm if operation.input(1).rank else _without(perm, [axis])
    if op in ("ArgMax", "ArgMin"):
        axis = perm[attrs["axis"]]
        return apply(axis=axis), _without(perm, [axis])
    if (op in REDUCTIONS or op == "Squeeze") and "axes" in attrs:
        axes = sorted(perm[axis] for axis in attrs["axes"])
        return apply(axes=axes), perm if attrs.get("keepdims") else _without(perm, axes)
    if op == "Tile":
        return [onnx.op("Tile", x, _reordered(onnx, operation.input(1), _inverse(perm)))], perm
    if op == "Unsqueeze" and list(perm) == to_channels_last(len(perm)):
        rank = len(perm) + len(attrs["axes"])
        if all(0 < axis < rank - 1 for axis in attrs["axes"]):
            return apply(axes=[axis + 1 for axis in attrs["axes"]]), to_channels_last(rank)
    if op == "Reshape":
        return _moved_reshape(onnx, operation, x, perm)
    return None


def _moved_reshape(
    onnx: Builder, reshape: Operation, x: Value, perm: Perm
) -> tuple[list[Value], Perm] | None:
    """Moves a reshape where the transpose changes no order, or where only pixels are regrouped."""
    before = reshape.input(0).shape
    constant = reshape.input(1).constant
    if constant is None or 0 in constant or before is None or x.shape is None:
        return None
    target = constant.tolist()
    if _keeps_order(x.shape, perm):
        return [onnx.reshape(x, target)], range(len(target))
    if len(target) < MIN_IMAGE_RANK or list(perm) != to_channels_last(len(perm)):
        return None
    is_same_example = -1 not in target[1:] and math.prod(target[1:]) == shapes.size(before[1:])
    if target[-1] != before[-1] or not (target[0] == before[0] or is_same_example):
        return None
    channels_first = [target[axis] for axis in to_channels_first(len(target))]
    return [onnx.reshape(x, channels_first)], to_channels_last(len(target))


def reshape_for_transpose(onnx: Builder, operation: Operation) -> list[Value] | None:
    """Replaces a transpose that moves only axes of size 1 by a reshape, which copies nothing."""
    if operation.op != "Transpose":
        return None
    x = operation.input(0)
    perm = operation.attrs["perm"]
    if x.shape is None or 0 in x.shape or not _keeps_order(x.shape, perm):
        return None
    shape = tuple(x.shape[axis] for axis in perm)
    if shape.count(None) > 1:
        return None
    while x.shape != shape and (reshape := x.made_by(*_RESHAPES)):
        x = reshape.input(0)
    return [x if x.shape == shape else onnx.reshape(x, [size or -1 for size in shape])]


def _infer_shape_before(x: Value, perm: Perm, transposed: Value) -> None:
    """Gives a value whose shape is unknown the one that follows from its transpose."""
    if x.shape is None and transposed.shape is not None:
        x.shape = tuple(transposed.shape[axis] for axis in _inverse(perm))


def _keeps_order(shape: Sequence[int | None], perm: Perm) -> bool:
    """Returns whether a transpose leaves the elements in their order."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _inverse(perm: Perm) -> list[int]:
    return [perm.index(axis) for axis in range(len(perm))]


def _without(perm: Perm, dropped: Sequence[int]) -> list[int]:
    """Returns what is left of a permutation once its input has lost some axes."""
    kept = [axis for axis in perm if axis not in dropped]
    return [sorted(kept).index(axis) for axis in kept]


def _reordered(onnx: Builder, vector: Value | list[int], order: Perm) -> Value | list[int]:
    if isinstance(vector, list):
        return [vector[index] for index in order]
    if vector.constant is not None:
        return onnx.constant(vector.constant[list(order)])
    return onnx.op("Gather", vector, order, axis=0)
