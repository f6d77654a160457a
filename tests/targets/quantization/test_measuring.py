"""Tests that the report is about the file that is written, on all samples."""

import json

import numpy as np
import pytest
from support import build, cli, normal, placeholder, run, tf
from targets.exports import graph_of
from targets.quantization.quantized import INF, dense, quantized, run_file

from protosurgeon.targets.quantization.measuring import Yardstick
from protosurgeon.targets.quantization.outputs import OutputRoles
from protosurgeon.targets.quantization.samples import Samples

X = normal(300, 8)
BOXES = np.array([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]], np.float32)
SCORES = np.array([[0.9, 0.8, 0.1]], np.float32)
CLASSES = np.array([[1, 2, 1]], np.float32)
DETECTIONS = {"boxes": BOXES, "scores": SCORES, "classes": CLASSES}


def errors_between(expected, actual, **roles):
    """Returns the error of each output, given what two files give for one sample."""
    samples = Samples([{}], are_real=True, pixels={}, notes=[])
    yardstick = Yardstick(lambda _: expected, samples, OutputRoles(**roles), max_error=None)
    return {error.output: error for error in yardstick.errors(lambda _: actual)}


def test_the_errors_are_those_of_the_file_on_all_samples():
    def make():
        logits = dense(placeholder("x", (None, 8)), 50)
        tf.nn.softmax(logits, name="y")
        tf.argmax(logits, -1, name="label")

    source = build(make)
    result = quantized(source, X, outputs=["y", "label"], max_error=INF)

    expected, labels = run(source, ["y", "label"], {"x": X})
    actual = run_file(result, x=X)
    differences = np.abs(actual["y"] - expected)
    of_values, of_labels = result.quantization.errors
    assert of_values.mean == pytest.approx(differences.mean(), rel=1e-3)
    assert of_values.worst_sample == pytest.approx(differences.mean(axis=1).max(), rel=1e-3)
    assert result.costs == {"y": pytest.approx(differences.max(), rel=1e-3)}
    assert of_values.labels_changed == pytest.approx(np.mean(actual["y"].argmax(-1) != labels))
    assert 0 < of_labels.mean == pytest.approx(np.mean(actual["label"] != labels))
    assert result.quantization.file.bytes == len(result.exported)


@pytest.mark.slow
def test_the_command_does_not_call_a_quantized_file_verified(tmp_path):
    (tmp_path / "m.pb").write_bytes(graph_of(lambda x: dense(x, 5), (None, 8)).SerializeToString())
    np.savez(tmp_path / "feeds.npz", x=X)
    command = ["export", "m.pb", "--target", "litert", "--quantize", "int8", "--feeds", "feeds.npz"]

    text = cli(*command, "-o", "a.tflite", cwd=tmp_path).stdout
    assert "On 300 samples, 'y' has a mean error of" in text
    assert "match" not in text
    assert "Verified" not in text

    done = cli(*command, "-o", "b.tflite", "--max-error", "inf", "--json", cwd=tmp_path)
    facts = json.loads(done.stdout, parse_constant=pytest.fail)
    assert facts["verification"] is None
    assert facts["quantization"]["float_verification"]["ok"]
    assert facts["quantization"]["file"]["bytes"] == (tmp_path / "b.tflite").stat().st_size


def test_random_draws_are_no_error_of_quantizing():
    def make():
        mean = tf.identity(dense(placeholder("x", (None, 8)), 5), name="mean")
        tf.add(mean, tf.random_normal(tf.shape(mean)), name="action")
        keeps_all = tf.floor(1 + tf.random_uniform(tf.shape(mean)) / 2)
        tf.multiply(mean, keeps_all, name="kept")

    report = quantized(build(make), X[:20], outputs=["action", "kept"]).quantization
    assert report.unmeasured == ["action"]
    assert [error.output for error in report.errors] == ["kept"]


def test_a_detector_is_measured_by_its_detections():
    def make():
        scores = tf.sigmoid(dense(placeholder("x", (1, 8)), 3))[0]
        chosen = tf.image.non_max_suppression(BOXES[0], scores, 3)
        tf.gather(BOXES[0], chosen, name="boxes")
        tf.gather(scores, chosen, name="scores")

    report = quantized(build(make), X, outputs=["boxes", "scores"]).quantization
    errors = {error.kind: error for error in report.errors}
    assert errors["detections"].mean == 0
    assert 0 < errors["values"].mean < 0.01


@pytest.mark.parametrize(
    ("changes", "share"),
    [
        ({name: value[:, [1, 0, 2]] for name, value in DETECTIONS.items()}, 0),
        ({"boxes": BOXES + 0.05}, 0),
        ({"boxes": BOXES + np.float32([[0], [0], [7]])}, 0),
        ({"boxes": BOXES + np.float32([[0.5], [0], [0]])}, 2 / 4),
        ({"classes": CLASSES[:, [0, 0, 0]]}, 2 / 4),
        ({"scores": np.float32([[0.9, 0.2, 0.1]])}, 1 / 3),
        ({"scores": np.float32([[0.9, 0.8, 0.7]])}, 1 / 5),
        ({name: value[:, :0] for name, value in DETECTIONS.items()}, 1),
    ],
)
def test_only_confident_detections_without_a_counterpart_count(changes, share):
    errors = errors_between(DETECTIONS, {**DETECTIONS, **changes}, suppressed=set(DETECTIONS))
    assert errors["boxes"].mean == pytest.approx(share)


def test_scores_are_told_from_anchors_and_from_classes_that_are_slightly_off():
    expected = {"anchors": np.float32([[9, 5, 7]]), "classes": CLASSES - 0.01}
    expected.update(boxes=BOXES, scores=SCORES)
    actual = {**expected, "anchors": np.float32([[8, 4, 7]])}
    errors = errors_between(expected, actual, suppressed=set(expected))
    assert {name: error.mean for name, error in errors.items()} == {"scores": 0, "boxes": 0}


def test_the_default_budget_sees_ruin_among_many_classes_and_in_a_small_mask():
    one_hot = np.eye(1000, dtype=np.float32)
    assert not errors_between({"y": one_hot[:1]}, {"y": one_hot[1:2]})["y"].is_within_budget
    mask = (np.arange(1000) < 20).astype(np.int32)
    assert not errors_between({"y": mask}, {"y": 0 * mask}, chosen={"y"})["y"].is_within_budget


def test_an_image_of_bytes_holds_values_and_not_labels():
    image = np.arange(1, 200, dtype=np.uint8)
    error = errors_between({"y": image}, {"y": image - 1})["y"]
    assert (error.kind, error.mean) == ("values", 1)
    assert error.is_within_budget


def test_a_new_nan_misses_any_budget_and_an_old_one_does_not():
    values = np.float32([1, 2, np.nan, np.inf])
    assert errors_between({"y": values}, {"y": values})["y"].mean == 0
    assert errors_between({"y": values}, {"y": values[[2, 1, 2, 3]]})["y"].mean == np.inf
