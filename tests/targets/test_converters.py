"""What the converters get wrong on inputs that a verification does not draw."""

import numpy as np
import onnx
import pytest
from runtimes import SUFFIXES, ends_of, run_exported
from support import assert_close, build, normal, placeholder, run, tf, tf2

import protosurgeon as ps

ANY_IMAGE = (None, None, None, 1)


def graph_of(compute, shape):
    return build(lambda: tf.identity(compute(placeholder(shape=shape)), name="y"))


def exported(source, target, folder, **options):
    file = folder / f"model{SUFFIXES.get(target, '.pb')}"
    ps.export(source, target=target, output=file, **options)
    return file


@pytest.mark.parametrize(
    ("target", "compute", "shape", "x"),
    [
        ("litert", lambda x: tf.log(tf.nn.softplus(x)), [4], np.float32([-20, 50, 90, 200])),
        ("barracuda", lambda x: tf.log(tf.nn.softplus(x)), [4], np.float32([-20, -15, -9, 200])),
        (
            "litert",
            lambda x: tf.nn.l2_normalize(x, -1, 1e-4),
            [1, 4],
            np.full((1, 4), 1e-4, np.float32),
        ),
        (
            "onnx",
            lambda x: tf.image.resize_nearest_neighbor(x, [16, 16]),
            ANY_IMAGE,
            normal(1, 46, 14, 1),
        ),
        (
            "barracuda",
            lambda x: tf.image.resize_bilinear(x, [224, 9]),
            ANY_IMAGE,
            normal(1, 23, 46, 1),
        ),
        (
            "onnx",
            lambda x: tf.nn.conv2d(x, normal(3, 3, 1, 2), 1, "SAME", dilations=2),
            ANY_IMAGE,
            normal(1, 5, 7, 1),
        ),
        (
            "tf1.4",
            lambda x: tf.reduce_sum(tf.pad(x, np.int64([[1, 1], [0, 2]])), np.int64([1])),
            [2, 3],
            normal(2, 3),
        ),
        ("tf1.15", lambda x: tf.nn.bias_add(x, normal(2)), [2] * 6, normal(*[2] * 6)),
    ],
)
def test_the_file_gives_tensorflows_numbers(target, compute, shape, x, tmp_path):
    source = graph_of(compute, shape)
    actual = run_exported(exported(source, target, tmp_path), target, ["y"], {"x": x})
    assert_close(*actual, run(source, "y", {"x": x}), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 4, 4, 1), ANY_IMAGE])
def test_a_whole_factor_stays_a_resize(shape, tmp_path):
    source = graph_of(
        lambda x: tf.image.resize_nearest_neighbor(x, tf.shape(x)[1:3] * [2, 3]), shape
    )
    assert "Resize" in [
        node.op_type for node in onnx.load(exported(source, "unity", tmp_path)).graph.node
    ]


@pytest.mark.parametrize(
    "noise",
    [
        lambda: tf2.random.normal([4000]) - tf2.random.normal([4000]),
        lambda: tf.raw_ops.Add(x=tf2.random.normal([2000, 2]) * [1.0, 2.0], y=[1.0, 3.0]),
    ],
)
def test_noise_keeps_its_spread(noise, tmp_path):
    source, feeds = graph_of(lambda x: tf.tanh(x) + noise(), [1]), {"x": np.float32([0])}
    (actual,) = run_exported(exported(source, "unity", tmp_path), "unity", ["y"], feeds)
    assert actual.std() == pytest.approx(run(source, "y", feeds).std(), rel=0.15)


def test_noise_that_would_become_a_constant_is_refused():
    with pytest.raises(ps.SurgeryError, match=r"TruncatedNormal.* the same numbers on every run"):
        ps.export(
            graph_of(lambda x: tf.tanh(x) + tf2.random.truncated_normal([3]), [3]), target="onnx"
        )


def test_litert_keeps_two_names_for_one_tensor(tmp_path):
    def make():
        tf.identity(tf.tanh(x := placeholder(), name="a"), name="b")
        tf.identity(x, name="c")

    file, x = exported(build(make), "litert", tmp_path, outputs="a,b,c"), normal(2, 3)
    assert ends_of(file) == [["x"], ["a", "b", "c"]]
    assert_close(
        run_exported(file, "litert", ["a", "b", "c"], {"x": x}), [np.tanh(x), np.tanh(x), x]
    )


def test_calibration_on_scalars_alone():
    assert ps.export(
        graph_of(tf.tanh, ()), target="litert", quantize="int8", feeds={"x": np.float32(1)}
    ).exported


@pytest.mark.parametrize("target", ["tf1.7", "tf1.13"])
def test_pooling_indices_that_an_old_runtime_lacks_or_miscounts(target):
    source = graph_of(
        lambda x: tf.nn.max_pool_with_argmax(x, [1, 2, 2, 1], [1, 2, 2, 1], "SAME")[1], [2, 4, 4, 1]
    )
    with pytest.raises(ps.SurgeryError, match="MaxPoolWithArgmax"):
        ps.export(source, target=target, outputs="y")


def test_a_double_input_with_a_default_is_narrowed_and_named():
    source = build(
        lambda: tf.multiply(
            tf.placeholder_with_default(np.float64(2), [], name="gain"),
            tf.constant(3, "double"),
            name="y",
        )
    )
    result = ps.export(source, target="android", inputs="gain")
    assert (run(result, "y"), run(result, "y", {"gain": 5})) == (6, 15)
    assert any("'gain' will be cut to float32" in note for note in result.notes)
