"""Tests what tf2onnx would get wrong, mostly on inputs that verification does not draw."""

import numpy as np
import pytest
from runtimes import run_exported
from support import normal, run, tf, tf2
from targets.exports import (
    IMAGE,
    assert_file_is_right,
    exported,
    graph_of,
    onnx_attrs,
    transposed_convolution,
)

import protosurgeon as ps

ANY_IMAGE = (None, None, None, 1)


@pytest.mark.parametrize(
    ("target", "compute", "size"),
    [
        ("onnx", lambda x: tf.image.resize_nearest_neighbor(x, [16, 16]), (46, 14)),
        ("barracuda", lambda x: tf.image.resize_bilinear(x, [224, 9]), (23, 46)),
        ("onnx", lambda x: tf.nn.conv2d(x, normal(3, 3, 1, 2), 1, "SAME", dilations=2), (5, 7)),
    ],
)
def test_an_image_of_open_size_gives_tensorflows_numbers(target, compute, size, tmp_path):
    source = graph_of(compute, ANY_IMAGE)
    path = exported(source, target, tmp_path)
    assert_file_is_right(path, target, source, normal(1, *size, 1), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 4, 4, 1), ANY_IMAGE])
def test_a_whole_factor_stays_a_resize(shape, tmp_path):
    def enlarge(x):
        return tf.image.resize_nearest_neighbor(x, tf.shape(x)[1:3] * [2, 3])

    path = exported(graph_of(enlarge, shape), "unity", tmp_path)
    assert len(onnx_attrs(path, "Resize")) == 1


def convolution_with_output_padding(x):
    sizes = [tf.shape(x)[0], 20, 17, 3]
    return tf.nn.conv2d_transpose(x, normal(3, 2, 3, 4), sizes, strides=3, padding="VALID")


@pytest.mark.parametrize("target", ["onnx", "unity", "barracuda"])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: transposed_convolution(x, (1, 1)),
        convolution_with_output_padding,
        lambda x: tf.stack([tf.reduce_any(x > 1, 3), tf.reduce_all(x > -1, 3)]),
    ],
)
def test_what_the_converter_leaves_unfinished_is_finished(compute, target, tmp_path):
    source = graph_of(compute)
    path = exported(source, target, tmp_path, verify=False)
    assert_file_is_right(path, target, source, IMAGE)


@pytest.mark.parametrize(
    "noise",
    [
        lambda: tf2.random.normal([4000]) - tf2.random.normal([4000]),
        lambda: tf.raw_ops.Add(x=tf2.random.normal([2000, 2]) * [1.0, 2.0], y=[1.0, 3.0]),
    ],
)
def test_noise_keeps_its_spread(noise, tmp_path):
    source = graph_of(lambda x: tf.tanh(x) + noise(), [1])
    feeds = {"x": np.float32([0])}
    (actual,) = run_exported(exported(source, "unity", tmp_path), "unity", ["y"], feeds)
    assert actual.std() == pytest.approx(run(source, "y", feeds).std(), rel=0.15)


def test_noise_that_would_become_a_constant_is_refused():
    source = graph_of(lambda x: tf.tanh(x) + tf2.random.truncated_normal([3]), [3])
    with pytest.raises(ps.SurgeryError, match=r"TruncatedNormal.* the same numbers on every run"):
        ps.export(source, target="onnx")
