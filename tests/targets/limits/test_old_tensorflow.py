"""Tests what the kernels of TensorFlow 1 and of TensorFlow Mobile lack."""

import numpy as np
import pytest
from support import build, graph_def_of, normal, run, tf, tf2
from targets.exports import IMAGE, assert_file_is_right, exported, graph_of

import protosurgeon as ps


def test_int64_axes_and_sizes_run_on_the_oldest_runtime(tmp_path):
    def compute(x):
        padded = tf.pad(x, np.int64([[1, 1], [0, 2]]))
        return tf.reduce_sum(padded, np.int64([1]))

    source = graph_of(compute, [2, 3])
    assert_file_is_right(exported(source, "tf1.4", tmp_path), "tf1.4", source, normal(2, 3))


def test_a_bias_is_added_at_rank_six(tmp_path):
    x = normal(2, 2, 2, 2, 2, 2)
    source = graph_of(lambda x: tf.nn.bias_add(x, normal(2)), x.shape)
    assert_file_is_right(exported(source, "tf1.15", tmp_path), "tf1.15", source, x)


@pytest.mark.parametrize("target", ["tf1.7", "tf1.13"])
def test_pooling_indices_that_a_runtime_lacks_or_miscounts_are_refused(target):
    def pooling_indices(x):
        return tf.nn.max_pool_with_argmax(x, [1, 2, 2, 1], [1, 2, 2, 1], "SAME").argmax

    with pytest.raises(ps.SurgeryError, match="MaxPoolWithArgmax"):
        ps.export(graph_of(pooling_indices, IMAGE.shape), target=target, outputs="y")


def graph_for(compute, x):
    """Returns a graph whose input is like x, with an open batch."""
    return graph_of(compute, (None, *x.shape[1:]), x.dtype)


def restricted_dtypes(path):
    """Returns the dtypes of a file's nodes, except where the op has kernels for all dtypes."""
    unrestricted = ("Identity", "IdentityN", "Reshape", "AddV2", "Greater", "Less")
    nodes = [node for node in graph_def_of(path).node if node.op not in unrestricted]
    codes = {node.attr[key].type for node in nodes for key in ("T", "Tparams") if key in node.attr}
    return {tf.as_dtype(code).name for code in codes}


def half_precision_layer(x):
    weights = np.float16(np.eye(4)[::-1])
    return tf.nn.relu(tf.reshape(x, [-1, 4]) @ weights)


PIXELS = (IMAGE * 80).astype(np.int32).astype(np.uint8)


@pytest.mark.parametrize(
    ("compute", "x"),
    [
        (lambda x: tf.transpose(tf.argmax(x, 3)[:, 1:4], [0, 2, 1]), IMAGE),
        (lambda x: tf.concat(tf.split(tf.argmin(x, 3), 2, 1)[::-1], 2), IMAGE),
        (lambda x: tf.image.resize_bilinear(x[:, 1:], [4, 4]), PIXELS),
        (half_precision_layer, IMAGE.astype(np.float16)),
        (lambda x: tf.cast(tf.abs(x) * 50, tf.uint8)[..., ::-1], IMAGE),
        (lambda x: tf.gather(normal(9, 2), tf2.where(x < 0, x + 9, x)), np.int64([[3, -2]])),
        (lambda x: tf.gather(np.arange(50)[::-1], x), np.int64([[3, 49]])),
    ],
)
def test_android_computes_in_its_own_dtypes(compute, x, tmp_path):
    source = graph_for(compute, x)
    path = exported(source, "android", tmp_path, verify=False)
    dtypes = restricted_dtypes(path)
    assert dtypes
    assert dtypes <= {"float32", "int32"}
    assert_file_is_right(path, "android", source, x, atol=1e-3)


@pytest.mark.parametrize(
    ("compute", "x"),
    [
        (lambda x: x[:, 1:], np.int64([[1, 2**40]])),
        (lambda x: tf.cast(x, tf.uint32)[:, 1:], np.int32([[1, -5]])),
    ],
)
def test_android_is_refused_ids_that_may_not_fit(compute, x):
    with pytest.raises(ps.SurgeryError, match=r"StridedSlice.* only for float32, int32 and bool"):
        ps.export(graph_for(compute, x), target="android")


@pytest.mark.parametrize("number", [1e-100, 1e100])
def test_a_double_that_no_float_holds_is_refused(number):
    def compute(x):
        doubles = tf.cast(tf.abs(x), tf.float64)
        return tf.cast(tf.log(doubles + number), tf.float32)

    with pytest.raises(ps.SurgeryError, match="float64"):
        ps.export(graph_of(compute), target="android", verify=False)


def test_a_double_input_with_a_default_is_narrowed_and_named():
    def make():
        gain = tf.placeholder_with_default(np.float64(2), [], name="gain")
        tf.multiply(gain, tf.constant(3, tf.float64), name="y")

    result = ps.export(build(make), target="android", inputs="gain")
    assert run(result, "y") == 6
    assert run(result, "y", {"gain": 5}) == 15
    assert any("'gain' will be rounded to float32" in note for note in result.notes)
