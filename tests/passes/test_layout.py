import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, tf

import protosurgeon as ps

IMAGE = normal(2, 6, 8, 4)


def network(x, layout):
    """Returns the same function in either layout."""

    def order(batch, height, width, channels):
        if layout == "NCHW":
            return [batch, channels, height, width]
        return [batch, height, width, channels]

    gain = normal(4).reshape(order(1, 1, 1, 4))
    paddings = order([0, 0], [2, 0], [1, 1], [0, 0])
    statistics = [normal(4, seed=seed) ** 2 for seed in range(4)]
    y = tf.nn.conv2d(x, normal(3, 3, 4, 4), order(1, 1, 1, 1), paddings, data_format=layout)
    y = tf.nn.relu(tf.nn.bias_add(y, normal(4), layout)) * gain + x
    y, _, _ = tf.nn.fused_batch_norm(y, *statistics, data_format=layout, is_training=False)
    y = tf.nn.max_pool(y, order(1, 3, 2, 1), order(1, 1, 2, 1), "SAME", layout)
    y = tf.nn.depthwise_conv2d_native(y, normal(2, 2, 4, 1), order(1, 2, 2, 1), "SAME", layout)
    strides = order(1, 2, 2, 1)
    y = tf.nn.conv2d_transpose(
        y, normal(2, 2, 8, 4), order(2, 6, 4, 8), strides, data_format=layout
    )
    return tf.identity(tf.nn.depth_to_space(y, 2, data_format=layout), name="y")


def test_channels_first_runs_on_a_cpu_with_one_transpose_at_each_end():
    image = IMAGE.transpose(0, 3, 1, 2)
    source = build(lambda: network(placeholder(shape=image.shape), "NCHW"))
    twin = build(lambda: network(placeholder(shape=IMAGE.shape), "NHWC"))
    result = ps.optimize(source, layout="nhwc", verify=True)
    expected = run(twin, "y", {"x": IMAGE}).transpose(0, 3, 1, 2)
    assert_close(run(result, "y", {"x": image}), expected)
    assert ops_of(result).count("Transpose") == 2
    assert "NCHW" not in str(result.graph.to_graph_def())


@pytest.mark.parametrize("shape", [(2, 4), (2, 4, 3), (2, 4, 3, 5)])
def test_a_bias_on_an_unknown_rank(shape):
    source = build(lambda: tf.nn.bias_add(placeholder(shape=None), normal(4), "NCHW", name="y"))
    result = ps.optimize(source, layout="nhwc")
    assert "BiasAdd" not in ops_of(result)
    x = normal(*shape)
    spatial_axes = tuple(range(1, len(shape) - 1))
    assert_close(run(result, "y", {"x": x}), x + np.expand_dims(normal(4), spatial_axes))


def test_the_statistics_of_a_norm_can_still_be_read():
    def make():
        x = placeholder(shape=IMAGE.shape)
        y, mean, _ = tf.nn.fused_batch_norm(x, normal(6), normal(6), data_format="NCHW")
        tf.identity(y, name="y")
        tf.identity(mean, name="mean")

    result = ps.optimize(build(make), outputs="y,mean", layout="nhwc")
    assert "NCHW" not in str(result.graph.to_graph_def())
    assert_close(run(result, "mean", {"x": IMAGE}), IMAGE.mean(axis=(0, 2, 3)))


@pytest.mark.parametrize(
    ("compute", "transposes"),
    [
        (lambda x: tf.floor(tf.exp(x)), 0),
        (lambda x: tf.nn.leaky_relu(x, 0.5), 0),
        (lambda x: tf.squared_difference(x, normal(6, 8)), 0),
        (lambda x: tf.cast(x > 0, tf.float32), 2),
    ],
)
def test_a_transpose_sinks_through_elementwise_ops_of_its_own_dtype(compute, transposes):
    def make():
        first = tf.transpose(placeholder(shape=IMAGE.shape), [0, 3, 1, 2])
        tf.transpose(compute(first), [0, 2, 3, 1], name="y")

    result = ps.optimize(build(make), layout="nhwc")
    assert ops_of(result).count("Transpose") == transposes
    assert_close(run(result, "y", {"x": IMAGE}), run(build(make), "y", {"x": IMAGE}))


def test_a_transpose_with_two_readers_does_not_sink_and_rise_for_ever():
    def make():
        x = placeholder(shape=(1, 3, 5, 5))
        convolved = tf.nn.conv2d(x, normal(3, 3, 3, 3), 1, "SAME", data_format="NCHW")
        tf.add(convolved, x, name="sum")
        tf.reshape(convolved, [-1], name="flat")

    result = ps.export(build(make), target="tf1.13", outputs="sum,flat")
    image = normal(1, 3, 5, 5)
    with tf.Graph().as_default(), tf.Session() as session:
        last = tf.nn.conv2d(image.transpose(0, 2, 3, 1), normal(3, 3, 3, 3), 1, "SAME")
        expected = session.run(last).transpose(0, 3, 1, 2)
    assert_close(run(result, "sum", {"x": image}), expected + image)
    assert_close(run(result, "flat", {"x": image}), expected.ravel())
