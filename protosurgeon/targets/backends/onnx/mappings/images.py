"""Maps the ops that resize images, regroup their pixels, or choose among boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from protosurgeon.graph.node import Node
from protosurgeon.ops import sizes
from protosurgeon.targets.backends.onnx import lengths, static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.lengths import Length
from protosurgeon.targets.backends.onnx.mappings.shapes import reshape_to
from protosurgeon.targets.backends.onnx.mappings.slicing import Cut, sliced
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps
from protosurgeon.targets.backends.onnx.windows import as_in_source, channels_first

_FIRST_OPSET_WITH_COORDINATE_MODES = 11
_FIRST_OPSET_WITH_OPTIONAL_INPUTS = 13
_BOX_INDEX_COLUMN = 2


@maps("ResizeNearestNeighbor")
def resize_nearest(onnx: Builder, node: Node, image: Value, size: Value) -> Value:
    factors = _whole_factors(node)
    if factors is None or node.attrs["align_corners"]:
        raise UnmappableError("resizes by a factor that is not a constant integer")
    # At a whole factor, half-pixel centers choose the same pixels.
    x = channels_first(onnx, node, image)
    return as_in_source(onnx, node, _scaled(onnx, x, factors, "nearest", "asymmetric"))


@maps("ResizeBilinear")
def resize_bilinear(onnx: Builder, node: Node, image: Value, size: Value) -> Value:
    coordinates = "asymmetric"
    if node.attrs["align_corners"]:
        coordinates = "align_corners"
    elif node.attrs["half_pixel_centers"]:
        coordinates = "half_pixel"
    x = channels_first(onnx, node, onnx.cast(image, "float32"))
    if factors := _whole_factors(node):
        return as_in_source(onnx, node, _scaled(onnx, x, factors, "linear", coordinates))

    onnx.dialect.require_opset(_FIRST_OPSET_WITH_COORDINATE_MODES)
    kept = [lengths.of_axis(onnx, x, axis) for axis in (0, 1)]
    shape = lengths.vector(onnx, [*kept, *lengths.elements(onnx, node.input(1), size, 2)])
    unused = _unused_input(onnx)
    result = onnx.op(
        "Resize",
        x,
        unused,
        unused,
        shape,
        mode="linear",
        coordinate_transformation_mode=coordinates,
    )
    return as_in_source(onnx, node, result)


def _whole_factors(resize: Node) -> list[int] | None:
    """Returns the factors of the height and the width, if they are whole and exact as floats."""
    shapes = resize.graph.analyses.shapes
    before = shapes.sizes(resize.input(0))
    after = shapes.sizes(resize.output)
    if before is None or after is None:
        return None
    factors = []
    for old, new in zip(before[1:3], after[1:3], strict=True):
        factor = _coefficient(new) // max(_coefficient(old), 1)
        if factor < 1 or not sizes.are_equal(new, sizes.multiply(old, factor)):
            return None
        if float(np.float32(1 / factor)) < 1 / factor:
            return None  # Whoever multiplies by this reciprocal may land on the pixel before.
        factors.append(factor)
    return factors


def _coefficient(size: sizes.Size) -> int:
    return size.factor if isinstance(size, sizes.OpenSize) else size or 0


def _scaled(onnx: Builder, x: Value, factors: Sequence[int], mode: str, coordinates: str) -> Value:
    scales = onnx.constant([1, 1, *factors], "float32")
    if onnx.dialect.opset >= _FIRST_OPSET_WITH_COORDINATE_MODES:
        return onnx.op(
            "Resize",
            x,
            _unused_input(onnx),
            scales,
            mode=mode,
            coordinate_transformation_mode=coordinates,
            nearest_mode="floor" if mode == "nearest" else None,
        )
    if coordinates != "asymmetric":
        onnx.dialect.require_opset(_FIRST_OPSET_WITH_COORDINATE_MODES)
    return onnx.op("Resize" if onnx.dialect.has("Resize") else "Upsample", x, scales, mode=mode)


def _unused_input(onnx: Builder) -> Value | None:
    """Returns what stands for an input of Resize that is not used."""
    is_optional = onnx.dialect.opset >= _FIRST_OPSET_WITH_OPTIONAL_INPUTS
    return None if is_optional else onnx.constant([], "float32")


@maps("DepthToSpace", "SpaceToDepth")
def regroup_depth(onnx: Builder, node: Node, image: Value) -> Value:
    x = channels_first(onnx, node, image)
    return as_in_source(onnx, node, onnx.op(node.op, x, blocksize=node.attrs["block_size"]))


@maps("SpaceToBatchND")
def space_to_batch(onnx: Builder, node: Node, x: Value, block: Value, paddings: Value) -> Value:
    blocks = static.integers(block, "block shape")
    batch, pixels, rest = _split_sizes(onnx, x, len(blocks))
    amounts = lengths.elements(onnx, node.input(2), paddings, 2 * len(blocks))
    unpadded = [0] * len(rest)
    pads = lengths.vector(onnx, [0, *amounts[::2], *unpadded, 0, *amounts[1::2], *unpadded])

    counts = []
    by_block: list[Length] = []
    for index, size in enumerate(blocks):
        padding = lengths.compute(onnx, "Add", amounts[2 * index], amounts[2 * index + 1])
        padded = lengths.compute(onnx, "Add", pixels[index], padding)
        counts.append(lengths.compute(onnx, "Div", padded, size))
        by_block += [counts[-1], size]
    end = 1 + len(by_block)
    perm = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, end + len(rest))]
    new_batch = lengths.compute(onnx, "Mul", batch, math.prod(blocks))
    padded_x = onnx.op("Pad", x, pads=pads)
    return _regrouped(onnx, padded_x, [batch, *by_block, *rest], perm, [new_batch, *counts, *rest])


@maps("BatchToSpaceND")
def batch_to_space(onnx: Builder, node: Node, x: Value, block: Value, crops: Value) -> Value:
    blocks = static.integers(block, "block shape")
    batch, counts, rest = _split_sizes(onnx, x, len(blocks))
    amounts = lengths.elements(onnx, node.input(2), crops, 2 * len(blocks))

    batch_axis = len(blocks)
    perm = [batch_axis]
    pixels = []
    cuts = []
    for index, size in enumerate(blocks):
        perm += [batch_axis + 1 + index, index]
        pixels.append(lengths.compute(onnx, "Mul", counts[index], size))
        end = lengths.compute(onnx, "Sub", pixels[-1], amounts[2 * index + 1])
        cuts.append(Cut(1 + index, amounts[2 * index], end))
    perm += range(len(perm), len(perm) + len(rest))
    new_batch = lengths.compute(onnx, "Div", batch, math.prod(blocks))
    by_block = [*blocks, new_batch, *counts, *rest]
    return sliced(onnx, _regrouped(onnx, x, by_block, perm, [new_batch, *pixels, *rest]), cuts)


def _split_sizes(onnx: Builder, x: Value, count: int) -> tuple[Length, list[Length], list[Length]]:
    """Returns the size of the batch, those of the next `count` axes, and those of the others."""
    batch, *others = (lengths.of_axis(onnx, x, axis) for axis in range(static.rank(x)))
    return batch, others[:count], others[count:]


def _regrouped(
    onnx: Builder, x: Value, split: Sequence[Length], perm: Sequence[int], joined: Sequence[Length]
) -> Value:
    """Splits the axes of a value, reorders them, and joins them again."""

    def reshape(value: Value, shape: Sequence[Length]) -> Value:
        known = [size if isinstance(size, int) else -1 for size in shape]
        if known.count(-1) <= 1 and 0 not in known:
            return onnx.reshape(value, known)
        return reshape_to(onnx, value, lengths.vector(onnx, shape))

    return reshape(onnx.transpose(reshape(x, split), perm), joined)


@maps("NonMaxSuppressionV3")
def non_max_suppression(
    onnx: Builder,
    node: Node,
    boxes: Value,
    scores: Value,
    max_count: Value,
    iou_threshold: Value,
    score_threshold: Value,
) -> Value:
    """Maps onto ONNX's op with one image and one class."""
    selected = onnx.op(
        "NonMaxSuppression",
        onnx.unsqueeze(boxes, [0]),
        onnx.unsqueeze(scores, [0, 1]),
        onnx.cast(max_count, "int64"),
        iou_threshold,
        score_threshold,
    )
    return onnx.cast(onnx.op("Gather", selected, onnx.constant(_BOX_INDEX_COLUMN), axis=1), "int32")
