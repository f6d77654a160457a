"""Each script in examples/ runs, and writes a model that does what the script says."""

import runpy
import sys

import numpy as np
import pytest
import three_formats
from support import ROOT, TESTDATA, assert_close, normal, ops_of, run, saved_module, tf2
from three_formats import IMAGES, each_format, saved

import protosurgeon as ps

A = TESTDATA / "a.pb"
IMAGE = normal(2, 8, 8, 3) * 10


@pytest.fixture
def example(tmp_path, monkeypatch):
    """A function that runs an example, and returns the file that it writes."""

    def execute(name):
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        (written,) = tmp_path.glob("*.pb")
        assert ps.check(written) == []
        return written

    (tmp_path / "testdata").symlink_to(TESTDATA)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    return execute


def logits(image=IMAGE):
    return run(A, "logits", {"image": image})


def test_every_example_has_a_test():
    for path in (ROOT / "examples").glob("*.py"):
        assert f"test_{path.stem}" in globals()


def test_swap_op(example):
    result = example("swap_op")
    assert "Relu6" not in ops_of(result)
    assert run(A, "conv/Relu6", {"image": IMAGE}).max() == 6
    assert ps.verify(A, result, feeds={"image": IMAGE})


def test_add_preprocessing(example):
    result = example("add_preprocessing")
    pixels = np.random.default_rng(0).integers(256, size=IMAGE.shape)
    assert_close(run(result, "logits", {"pixels": pixels}), logits(pixels / 127.5 - 1))


def test_add_preprocessing_to_a_saved_model(tmp_path, monkeypatch):
    gain = tf2.Variable([1.0, 2.0, 3.0])
    spec = tf2.TensorSpec([None, 2, 2, 3])
    saved_module(tmp_path / "model", lambda image: {"y": image * gain}, spec, gain=gain)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", "model"])
    runpy.run_path(str(ROOT / "examples" / "add_preprocessing.py"))
    loaded = tf2.saved_model.load("camera")
    pixels = np.random.default_rng(0).integers(256, size=(2, 2, 2, 3), dtype="uint8")
    result = loaded.signatures["serving_default"](pixels=tf2.constant(pixels))
    assert_close(result["y"].numpy(), ((pixels / 127.5 - 1) * [1, 2, 3]).astype("float32"))


def test_replace_head(example):
    result = example("replace_head")
    z = run(A, "flat", {"image": IMAGE}).sum(1, keepdims=True) * [0.1, -0.1, 0.2, 0]
    expected = run(TESTDATA / "dec.pb", "probs", {"z": z})
    assert_close(run(result, "probs", {"image": IMAGE}), expected)


def test_siamese_twin(example):
    result = example("siamese_twin")
    distance = run(result, "distance", {"image": IMAGE, "other_image": -IMAGE})
    assert_close(distance, ((logits() - logits(-IMAGE)) ** 2).sum(1))
    assert "twin/conv/kernel" not in ps.load(result).graph


def test_own_rule(example):
    result = example("own_rule")
    assert "BiasAdd" not in ops_of(result)
    assert ps.verify(A, result)


def test_edit_weight(example):
    result = example("edit_weight")
    assert_close(run(result, "logits", {"image": IMAGE}) - logits(), [[1, 0, 0, 0]] * len(IMAGE))


@each_format
def test_add_postprocessing(format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", str(saved(format).path)])
    runpy.run_path(str(ROOT / "examples" / "add_postprocessing.py"))
    loaded = tf2.saved_model.load("classifier")
    actual = loaded.signatures["serving_default"](image=tf2.constant(IMAGES))
    expected = tf2.math.top_k(tf2.nn.softmax(three_formats.logits(IMAGES) / 2), 2)
    assert_close(actual["classes"], expected.indices)
    assert_close(actual["percent"], expected.values * 100)
