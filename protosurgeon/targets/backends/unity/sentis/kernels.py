"""Lists the pitfalls of Sentis's kernels."""

from __future__ import annotations

import numpy as np

from protosurgeon.graph.tensor_protos import Array
from protosurgeon.targets.backends.onnx import rewriting
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Operation, Value
from protosurgeon.targets.backends.onnx.mappings.slicing import Cut, sliced
from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.pitfalls import Pitfall, Survey

_MAX_RANK = 8
_MAX_PAIRS_OF_BOXES = 2**31 - 1
_PIXEL_AXES = (2, 3)
_JUST_ABOVE_ONE = np.nextafter(np.float32(1), np.float32(2))
_LOWEST = np.finfo(np.float32).min
_SECOND_LOWEST = np.nextafter(_LOWEST, np.float32(0))


def _picks_other_pixels(resize: Operation, survey: Survey) -> bool:
    coordinates = resize.attrs.get("coordinate_transformation_mode", "asymmetric")
    return bool(resize.attrs["mode"] == "nearest" and coordinates != "asymmetric")


def _states_its_sizes(resize: Operation, survey: Survey) -> bool:
    """Sentis turns sizes into scales and back, rounding down. So 41 pixels to 1 become none."""
    return resize.inputs[-1] is not None and resize.inputs[-1].dtype.is_integer


def _resize_by_scales(onnx: Builder, resize: Operation) -> list[Value]:
    """States scales instead, each of which is raised by its last bit where it would fall short."""
    image, region, _, sizes = resize.inputs
    assert image is not None
    assert sizes is not None
    before = [image.size(axis) for axis in _PIXEL_AXES]
    after = [resize.outputs[0].size(axis) for axis in _PIXEL_AXES]
    if None in before or None in after:
        scales = _computed_scales(onnx, onnx.op("Shape", image), sizes)
    else:
        scales = onnx.constant(
            _fixed_scales(np.array(before, "float32"), np.array(after, "float32")), "float32"
        )
    return rewriting.copy(onnx, resize, [image, region, scales])


def _fixed_scales(before: Array, after: Array) -> list[float]:
    ratios = after / before
    return [1, 1, *np.where(ratios * before < after, ratios * _JUST_ABOVE_ONE, ratios)]


def _computed_scales(onnx: Builder, old_shape: Value, new_shape: Value) -> Value:
    def pixels(shape: Value) -> Value:
        return onnx.cast(sliced(onnx, shape, [Cut(0, start=_PIXEL_AXES[0])]), "float32")

    before = pixels(old_shape)
    after = pixels(new_shape)
    ratios = onnx.op("Div", after, before)
    falls_short = onnx.op("Less", onnx.op("Mul", ratios, before), after)
    scales = onnx.op("Where", falls_short, onnx.op("Mul", ratios, _JUST_ABOVE_ONE), ratios)
    return onnx.op("Concat", onnx.constant([1, 1], "float32"), scales, axis=0)


def _may_score_its_threshold(suppression: Operation, survey: Survey) -> bool:
    """Sentis keeps a box whose score equals the threshold, as a zero may. ONNX drops it."""
    choice = suppression.input(1).made_by("Where")
    threshold = suppression.input(4).constant
    is_applied_before = choice is not None and choice.input(1).made_by("Max") is not None
    return not (is_applied_before and threshold is not None and threshold == _LOWEST)


def _apply_the_threshold_before(onnx: Builder, suppression: Operation) -> list[Value]:
    """Moves each score to either side of the lowest float, which becomes the threshold."""
    boxes, scores, max_count, iou_threshold, threshold = suppression.operands
    is_kept = onnx.op("Greater", scores, threshold)
    scores = onnx.op("Where", is_kept, onnx.op("Max", scores, _SECOND_LOWEST), -np.inf)
    inputs = [boxes, scores, max_count, iou_threshold, onnx.constant(_LOWEST, "float32")]
    return rewriting.copy(onnx, suppression, inputs)


def _has_too_many_boxes(suppression: Operation, survey: Survey) -> bool:
    """Sentis keeps a flag for each pair of an image's boxes, and counts the flags in an int32."""
    boxes = suppression.input(0)
    return (boxes.size(0) or 1) * (boxes.size(1) or 1) ** 2 > _MAX_PAIRS_OF_BOXES


PITFALLS = (
    Pitfall(
        f"has a rank above {_MAX_RANK}",
        None,
        lambda operation, _: any((x.rank or 0) > _MAX_RANK for x in both.tensors_of(operation)),
    ),
    Pitfall("would pick different pixels than TensorFlow does", ["Resize"], _picks_other_pixels),
    Pitfall("may lose a row or a column", ["Resize"], _states_its_sizes, _resize_by_scales),
    Pitfall(
        "would keep boxes whose score equals the threshold",
        ["NonMaxSuppression"],
        _may_score_its_threshold,
        _apply_the_threshold_before,
    ),
    Pitfall("has too many boxes to compare", ["NonMaxSuppression"], _has_too_many_boxes),
)
