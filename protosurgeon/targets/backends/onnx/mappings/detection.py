"""Maps the suppression of a whole batch and all its classes, which would otherwise be a loop."""

from __future__ import annotations

import math

from protosurgeon.graph.node import Node
from protosurgeon.targets.backends.onnx import static
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Value
from protosurgeon.targets.backends.onnx.operators import UnmappableError
from protosurgeon.targets.backends.onnx.translation import maps


@maps("CombinedNonMaxSuppression")
def combined_suppression(
    onnx: Builder,
    node: Node,
    boxes: Value,
    scores: Value,
    max_per_class: Value,
    max_total: Value,
    iou_threshold: Value,
    score_threshold: Value,
) -> list[Value]:
    """Maps onto ONNX's op, which lists the boxes of all images, and takes each image's best."""
    box_sets = _fixed_size(boxes, 2)
    class_count = _fixed_size(scores, 2)
    limit = static.integer(max_per_class, "max_output_size_per_class")
    total = static.integer(max_total, "max_total_size")
    if node.attrs["pad_per_class"]:
        total = min(total, limit * class_count)

    batch_size = onnx.op("Gather", onnx.op("Shape", scores), onnx.constant(0), axis=0)
    boxes = onnx.transpose(boxes, [0, 2, 1, 3])
    scores = onnx.transpose(scores, [0, 2, 1])
    # Where each class has boxes of its own, ONNX takes it for an image with one class.
    boxes = onnx.op("Flatten", boxes, axis=2)
    boxes = onnx.reshape(boxes, [0, -1, 4])
    scores = onnx.op("Flatten", scores, axis=1 if box_sets == 1 else 2)
    scores = onnx.reshape(scores, [0, class_count // box_sets, -1])
    thresholds = [onnx.unsqueeze(value, [0]) for value in (iou_threshold, score_threshold)]
    selected = onnx.op("NonMaxSuppression", boxes, scores, onnx.constant([limit]), *thresholds)

    def padded(rows: Value, padding: object) -> Value:
        return onnx.op("Concat", rows, onnx.constant([padding] * total, rows.dtype), axis=0)

    def field(index: int | list[int]) -> Value:
        return onnx.op("Gather", selected, onnx.constant(index), axis=1)

    set_count = onnx.constant(box_sets)
    images = padded(onnx.op("Div", field(0), set_count), -1)
    classes = onnx.op("Add", field(1), onnx.op("Mod", field(0), set_count))
    corners = onnx.op("GatherND", boxes, field([0, 2]))
    if node.attrs["clip_boxes"]:
        corners = onnx.op("Min", onnx.op("Relu", corners), onnx.constant(1, "float32"))
    all_scores = padded(onnx.op("GatherND", scores, selected), 0)

    image_numbers = onnx.op("Range", onnx.constant(0), batch_size, onnx.constant(1))
    is_own = onnx.op("Equal", onnx.unsqueeze(image_numbers, [1]), images)
    nothing = onnx.constant(-math.inf, "float32")
    own_scores = onnx.op("Where", is_own, all_scores, nothing)
    best, rows = onnx.op_with_outputs("TopK", 2, own_scores, k=onnx.constant([total]), axis=1)
    is_valid = onnx.op("Greater", best, nothing)
    rows = onnx.op("Where", is_valid, rows, onnx.constant(-1))  # The last row is padding.

    columns = [padded(corners, [0] * 4), all_scores, padded(onnx.cast(classes, "float32"), 0)]
    counts = onnx.op("ReduceSum", onnx.cast(is_valid, "int32"), axes=[1], keepdims=0)
    return [*(onnx.op("Gather", column, rows, axis=0) for column in columns), counts]


def _fixed_size(value: Value, axis: int) -> int:
    size = value.shape[axis] if value.shape else None
    if not isinstance(size, int):
        raise UnmappableError("has a dynamic number of classes")
    return size
