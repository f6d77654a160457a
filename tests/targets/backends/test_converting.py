"""Tests what holds for every converted file."""

import numpy as np
import pytest
from runtimes import ends_of, run_exported
from support import assert_close, build, normal, placeholder, run, tf, tf2
from targets.exports import assert_file_is_right, exported, graph_of

import protosurgeon as ps
from protosurgeon.targets import catalog

with_each_converter = pytest.mark.parametrize("target", ["onnx", "litert"])
X = normal(2, 3)


@with_each_converter
def test_names_and_order_survive(target, tmp_path):
    def make():
        dataset = tf.data.Dataset.from_tensors((X, X, X))
        first, second, _ = tf.data.make_one_shot_iterator(dataset).get_next()
        placeholder("unused")
        tf.subtract(second, first, name="z")
        tf.constant(7, name="constant")
        tf.exp(second, name="scope/a")

    inputs = ["IteratorGetNext:1", "unused", "IteratorGetNext:0"]
    outputs = ["z", "constant", "scope/a"]
    path = exported(build(make), target, tmp_path, inputs=inputs, outputs=outputs)

    feeds = {"IteratorGetNext:1": X * 3, "unused": X, "IteratorGetNext": X}
    assert ends_of(path) == [list(feeds), outputs]
    (z,) = run_exported(path, target, ["z"], feeds)
    assert_close(z, X * 2)


@with_each_converter
def test_one_tensor_can_have_several_names(target, tmp_path):
    def make():
        x = placeholder()
        tf.identity(tf.tanh(x, name="a"), name="b")
        tf.identity(x, name="c")

    outputs = ["a", "b", "c"]
    path = exported(build(make), target, tmp_path, outputs=outputs)
    assert ends_of(path) == [["x"], outputs]
    assert_close(run_exported(path, target, outputs, {"x": X}), [np.tanh(X), np.tanh(X), X])


@with_each_converter
def test_inner_tensors_can_be_made_outputs_without_changing_the_model(target):
    source = graph_of(lambda x: tf.exp(tf.sin(x, name="inner")), X.shape)
    model = ps.export(source, target=target, verify=False)
    before = model.graph.to_graph_def()

    file = catalog.choose(target).convert(model, {"sine": "inner:0"})

    results = file.run({"x": X})
    assert list(results) == ["sine"]
    assert_close(results["sine"], np.sin(X))
    assert model.graph.to_graph_def() == before


@pytest.mark.parametrize("target", ["onnx", "barracuda", "litert"])
def test_a_file_is_right_on_inputs_that_verification_does_not_draw(target, tmp_path):
    def make():
        x = placeholder("x", [6])
        n = placeholder("n", [6], "int32")
        guarded_root = tf.cond(tf.reduce_min(x) > -50, lambda: tf.sqrt(x + 50), lambda: tf.abs(x))
        guarded_quotient = tf2.where(n > 0, x / tf.cast(n, tf.float32), 0.0)
        floats = [guarded_root, guarded_quotient, tf.round(x)]
        integers = tf.cast(tf.stack([n // 3, n % 3]), tf.float32)
        tf.concat([floats, integers, tf.one_hot(n, 4, axis=0)], 0, name="y")

    source = build(make)
    feeds = {"x": np.float32([0.5, 1.5, 2.5, -0.5, -100, 0]), "n": np.int32([-7, -1, 0, 5, 2, 0])}
    (actual,) = run_exported(exported(source, target, tmp_path), target, ["y"], feeds)
    assert_close(actual, run(source, "y", feeds))


@pytest.mark.parametrize(
    ("target", "x"), [("litert", [-20, 50, 90, 200]), ("barracuda", [-20, -15, -9, 200])]
)
def test_softplus_neither_overflows_nor_vanishes(target, x, tmp_path):
    source = graph_of(lambda x: tf.log(tf.nn.softplus(x)), [4])
    path = exported(source, target, tmp_path)
    assert_file_is_right(path, target, source, np.float32(x), atol=1e-3)
