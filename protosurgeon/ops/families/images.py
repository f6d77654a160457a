"""Ops that decode, resize, crop and rearrange images, and that select boxes."""

from __future__ import annotations

import math

from protosurgeon.ops import sizes
from protosurgeon.ops.facts import Attrs, Fact
from protosurgeon.ops.families.layers import dilated, layout_of, window_count
from protosurgeon.ops.families.rearranging import padding_totals
from protosurgeon.ops.records import Layout, Record, Trait
from protosurgeon.ops.rules import (
    SCALAR,
    VECTOR,
    fixed,
    like_first,
    like_input,
    scalar,
    sized_by_input,
    with_range,
)
from protosurgeon.ops.sizes import Sizes

# Resizing and cropping


def _resized_shape(_: Attrs, image: Fact, size: Fact, *_others: Fact) -> Sizes:
    batch, _height, _width, channels = image.of_rank(4)
    return (batch, *size.as_sizes_of_rank(2), channels)


def _crops_shape(_: Attrs, image: Fact, boxes: Fact, box_ids: Fact, size: Fact) -> Sizes:
    count = sizes.agreed(boxes.size_at(0), box_ids.size_at(0))
    return (count, *size.as_sizes_of_rank(2), image.size_at(3))


def _patches_shape(attrs: Attrs, image: Fact) -> Sizes:
    window = attrs["ksizes"]
    rates = attrs.get("rates", [1] * len(window))
    shape = image.of_rank(len(window))
    counts = []
    for axis in range(1, len(window) - 1):
        extent = dilated(window[axis], rates[axis])
        counts.append(window_count(shape[axis], extent, attrs["strides"][axis], attrs["padding"]))
    return (shape[0], *counts, sizes.multiply(shape[-1], math.prod(window)))


# Blocks


def _space_to_depth_shape(attrs: Attrs, image: Fact) -> Sizes:
    block = attrs["block_size"]
    by_letter = dict(zip(layout_of(attrs), image.of_rank(4), strict=True))
    by_letter["H"] = sizes.divide(by_letter["H"], block)
    by_letter["W"] = sizes.divide(by_letter["W"], block)
    by_letter["C"] = sizes.multiply(by_letter["C"], block * block)
    return tuple(by_letter.values())


def _depth_to_space_shape(attrs: Attrs, image: Fact) -> Sizes:
    block = attrs["block_size"]
    by_letter = dict(zip(layout_of(attrs), image.of_rank(4), strict=True))
    by_letter["H"] = sizes.multiply(by_letter["H"], block)
    by_letter["W"] = sizes.multiply(by_letter["W"], block)
    by_letter["C"] = sizes.divide(by_letter["C"], block * block)
    return tuple(by_letter.values())


def _space_to_batch_shape(_: Attrs, x: Fact, block: Fact, padding: Fact) -> Sizes:
    factors = block.as_sizes
    added = padding_totals(padding, len(factors))
    spatial = [
        sizes.divide(sizes.add(x.sizes[1 + axis], added[axis]), factor)
        for axis, factor in enumerate(factors)
    ]
    return (sizes.product([x.sizes[0], *factors]), *spatial, *x.sizes[1 + len(factors) :])


def _batch_to_space_shape(_: Attrs, x: Fact, block: Fact, crops: Fact) -> Sizes:
    factors = block.as_sizes
    removed = padding_totals(crops, len(factors))
    spatial = [
        sizes.subtract(sizes.multiply(x.sizes[1 + axis], factor), removed[axis])
        for axis, factor in enumerate(factors)
    ]
    batch = sizes.divide(x.sizes[0], sizes.product(factors))
    return (batch, *spatial, *x.sizes[1 + len(factors) :])


def _square_block(attrs: Attrs) -> Fact:
    return Fact((2,), (attrs["block_size"], attrs["block_size"]))


# Boxes


def _padded_selection(attrs: Attrs, limit: Fact) -> Sizes:
    return (limit.as_size,) if attrs["pad_to_max_output_size"] else VECTOR


def _suppression_v4_shape(attrs: Attrs, *inputs: Fact) -> list[Sizes]:
    return [_padded_selection(attrs, inputs[2]), SCALAR]


def _suppression_v5_shape(attrs: Attrs, *inputs: Fact) -> list[Sizes]:
    selected = _padded_selection(attrs, inputs[2])
    return [selected, selected, SCALAR]


def _combined_suppression_shape(
    attrs: Attrs, boxes: Fact, scores: Fact, per_class: Fact, total: Fact, *_thresholds: Fact
) -> list[Sizes]:
    batch = sizes.agreed(boxes.size_at(0), scores.size_at(0))
    count = total.as_size
    if attrs["pad_per_class"]:
        most = sizes.multiply(per_class.as_size, scores.size_at(2))
        count = min(count, most) if isinstance(count, int) and isinstance(most, int) else None
    return [(batch, count, 4), (batch, count), (batch, count), (batch,)]


# Files


def _decoded_shape(attrs: Attrs, *_: Fact) -> Sizes:
    return (None, None, attrs["channels"] or None)


def _decoded_image_shape(attrs: Attrs, contents: Fact) -> Sizes | None:
    return None if attrs["expand_animations"] else _decoded_shape(attrs, contents)


def _decoded_wav_shape(attrs: Attrs, _: Fact) -> list[Sizes]:
    # Both attrs are -1 where the file decides, which is how an unknown size is written.
    return [(attrs["desired_samples"], attrs["desired_channels"]), SCALAR]


_MOVES = {Trait.MOVES_VALUES}

RECORDS = [
    # Resizing and cropping
    Record("ResizeArea ResizeBicubic ResizeBilinear ScaleAndTranslate", shape=_resized_shape),
    Record("ResizeNearestNeighbor", _MOVES, _resized_shape),
    Record("QuantizedResizeBilinear", shape=with_range(_resized_shape)),
    Record("ResizeNearestNeighborGrad", shape=_resized_shape),
    Record("ResizeBicubicGrad ResizeBilinearGrad ScaleAndTranslateGrad", shape=like_input(1)),
    Record(
        "ImageProjectiveTransformV2 ImageProjectiveTransformV3",
        shape=lambda attrs, image, _transforms, size, *_fill: _resized_shape(attrs, image, size),
    ),
    Record("CropAndResize", shape=_crops_shape),
    Record("CropAndResizeGradImage", shape=sized_by_input(3)),
    Record("CropAndResizeGradBoxes", shape=like_input(2)),
    Record("ExtractGlimpse ExtractGlimpseV2", shape=_resized_shape),
    Record("ExtractImagePatches ExtractVolumePatches", _MOVES, _patches_shape),
    # Colors
    Record("AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV", shape=like_first),
    Record("DrawBoundingBoxes DrawBoundingBoxesV2", shape=like_first),
    # Blocks
    Record("SpaceToDepth", _MOVES, _space_to_depth_shape, layout=Layout()),
    Record("DepthToSpace", _MOVES, _depth_to_space_shape, layout=Layout()),
    Record("SpaceToBatchND", _MOVES, _space_to_batch_shape),
    Record("BatchToSpaceND", _MOVES, _batch_to_space_shape),
    Record(
        "SpaceToBatch",
        _MOVES,
        lambda attrs, x, padding: _space_to_batch_shape(attrs, x, _square_block(attrs), padding),
    ),
    Record(
        "BatchToSpace",
        _MOVES,
        lambda attrs, x, crops: _batch_to_space_shape(attrs, x, _square_block(attrs), crops),
    ),
    # Boxes
    Record("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", shape=fixed(VECTOR)),
    Record("NonMaxSuppressionWithOverlaps", shape=fixed(VECTOR)),
    Record("NonMaxSuppressionV4", shape=_suppression_v4_shape),
    Record("NonMaxSuppressionV5", shape=_suppression_v5_shape),
    Record("CombinedNonMaxSuppression", shape=_combined_suppression_shape),
    Record("*SampleDistortedBoundingBox*", shape=fixed((3,), (3,), (1, 1, 4))),
    # Files
    Record("DecodeAndCropJpeg DecodeBmp DecodeJpeg DecodePng", shape=_decoded_shape),
    Record("DecodeGif", shape=fixed((None, None, None, 3))),
    Record("DecodeImage", shape=_decoded_image_shape),
    Record("DecodeWav", shape=_decoded_wav_shape),
    Record("ExtractJpegShape", shape=fixed((3,))),
    Record("EncodeJpeg EncodeJpegVariableQuality EncodeWav", shape=scalar),
    Record("EncodePng", shape=lambda _, image: image.sizes[:-3]),
]
