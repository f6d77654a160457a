"""Tests detectors: LiteRT's own post-processing op, and second stages that get no boxes."""

import numpy as np
import pytest
from runtimes import ends_of, litert_ops, run_exported
from support import assert_close, build, normal, placeholder, run_without_onednn, tf, tf2
from targets.exports import exported

import protosurgeon as ps

POST_PROCESS = "TFLite_Detection_PostProcess"
ANCHORS = np.float32([[0.25, 0.25, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5]])
"""Holds the center and the size of two boxes."""
SETTINGS = {
    "max_detections": 2,
    "max_classes_per_detection": 1,
    "num_classes": 2,
    "use_regular_nms": False,
    "nms_score_threshold": 0.6,
    "nms_iou_threshold": 0.5,
    **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0),
}
LOGITS = np.float32([[[0, -3, -3], [0, -1, 2]]])
"""Holds a row for each anchor, with the background first."""
DETECTIONS = ["boxes", "classes", "scores", "count"]


def heads(logits):
    return tf.zeros_like(logits[..., :1]) + tf.zeros(4), tf.sigmoid(logits), tf.constant(ANCHORS)


def ssd_of_tensorflow_1(before=tf.identity):
    def make():
        tf.identity_n(heads(before(placeholder("x", LOGITS.shape))), name=POST_PROCESS)

    graph_def = build(make)
    node = graph_def.node[-1]
    node.op = POST_PROCESS
    node.attr.clear()
    node.attr["_output_types"].list.type.extend([tf.float32.as_datatype_enum] * 4)
    fields = {int: "i", bool: "b", float: "f"}
    for name, value in SETTINGS.items():
        setattr(node.attr[name], fields[type(value)], value)
    return graph_def


def assert_finds_the_second_anchor(path, outputs):
    boxes, classes, scores, count = run_exported(path, "litert", outputs, {"x": LOGITS})
    assert count.tolist() == [1]
    assert_close(boxes[0, 0], [0.5, 0.5, 1, 1])
    assert classes[0, 0] == 1
    assert_close(scores[0, 0], 1 / (1 + np.exp(-2)))


def test_the_op_passes_through_and_its_inputs_are_verified(tmp_path):
    path = tmp_path / "model.tflite"
    result = ps.export(ssd_of_tensorflow_1(), target="litert", output=path)

    outputs = [POST_PROCESS, *(f"{POST_PROCESS}:{port}" for port in (1, 2, 3))]
    assert ends_of(path) == [["x"], outputs]
    assert_finds_the_second_anchor(path, outputs)
    assert result.verification
    assert f"{POST_PROCESS}/input_1" in [one.output for one in result.verification.outputs]
    assert any("verified only up to the inputs of that op" in note for note in result.notes)


def test_no_other_op_passes_through_with_it():
    with pytest.raises(ps.SurgeryError, match=r"\(Erfinv\) does not convert"):
        ps.export(ssd_of_tensorflow_1(before=tf.math.erfinv), target="litert")


def ssd_of_tensorflow_2(folder):
    node = ssd_of_tensorflow_1().node[-1]
    implemented = tf.NameAttrList(
        name=POST_PROCESS, attr={name: node.attr[name] for name in SETTINGS}
    )

    @tf2.function(experimental_implements=str(implemented), autograph=False)
    def stand_in(encodings, scores, anchors):
        return [tf.constant(0.0) for _ in DETECTIONS]

    @tf2.function(input_signature=[tf.TensorSpec(LOGITS.shape)], autograph=False)
    def serve(x):
        return dict(zip(DETECTIONS, stand_in(*heads(x)), strict=True))

    tf2.saved_model.save(tf2.Module(), str(folder), serve)
    return folder


def test_the_stand_in_of_tensorflow_2_becomes_the_op(tmp_path):
    source = ssd_of_tensorflow_2(tmp_path / "ssd")
    assert_finds_the_second_anchor(exported(source, "litert", tmp_path), DETECTIONS)


@pytest.mark.parametrize("verb", [ps.freeze, ps.optimize])
def test_the_stand_in_survives_an_earlier_step(tmp_path, verb):
    verb(ssd_of_tensorflow_2(tmp_path / "ssd"), output=tmp_path / "ssd.pb", verify=True)
    path = exported(tmp_path / "ssd.pb", "litert", tmp_path, outputs=DETECTIONS)
    assert_finds_the_second_anchor(path, DETECTIONS)


def test_the_zeros_of_the_stand_in_are_not_exported_to_another_runtime(tmp_path):
    with pytest.raises(ps.SurgeryError, match="PartitionedCall"):
        ps.export(ssd_of_tensorflow_2(tmp_path / "ssd"), target="onnx")


def second_stage(boxes, scores):
    chosen = tf.image.non_max_suppression(boxes, scores, 5, 0.4, score_threshold=0.0)
    kept = tf.stack(tf.unstack(tf.gather(boxes, chosen), axis=1), axis=1)
    crops = tf.image.crop_and_resize(normal(1, 9, 9, 2), kept, tf.zeros_like(chosen), [6, 6])
    features = tf.nn.relu(tf.nn.conv2d(crops, normal(3, 3, 2, 4), 1, "VALID") + normal(4))
    features += tf.nn.conv2d(features, normal(1, 1, 4, 4), 1, "SAME")
    centered = features - tf.reduce_sum(features, 0)
    tf.identity(tf.nn.conv2d(centered, normal(2, 2, 4, 1), 2, "VALID"), "masks")
    tf.identity(features, "features")
    tf.identity(chosen, "chosen")


def test_a_second_stage_takes_any_number_of_boxes_and_none(tmp_path):
    source = build(lambda: second_stage(placeholder("b", [None, 4]), placeholder("s", [None])))
    outputs = ["masks", "features", "chosen"]
    path = exported(source, "litert", tmp_path, outputs=outputs, verify=False)
    assert litert_ops(path).count("CONV_2D") == 3

    samples = [
        {"b": np.abs(normal(count, 4)) / 3, "s": normal(count) + lift}
        for count, lift in [(20, 0), (7, -9), (0, 0), (1, 9)]
    ]
    # With oneDNN, TensorFlow itself gives an empty convolution the wrong shape.
    references = run_without_onednn(source, outputs, samples)
    for feeds, reference in zip(samples, references, strict=True):
        results = run_exported(path, "litert", outputs, feeds)
        for actual, expected in zip(results, reference, strict=True):
            assert_close(actual, expected, atol=1e-3)
