import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, tf

import protosurgeon as ps

IMAGE = normal(2, 6, 8, 4)


def network(x, layout):
    """The same function in either layout."""
    order = lambda *items: [items[0], items[3], *items[1:3]] if layout == "NCHW" else list(items)
    gain = normal(4).reshape(order(1, 1, 1, 4))
    y = tf.nn.conv2d(
        x,
        normal(3, 3, 4, 4),
        order(1, 1, 1, 1),
        order([0, 0], [2, 0], [1, 1], [0, 0]),
        data_format=layout,
    )
    y = tf.nn.relu(tf.nn.bias_add(y, normal(4), layout)) * gain + x
    y = tf.nn.fused_batch_norm(
        y, *(normal(4, seed=seed) ** 2 for seed in range(4)), data_format=layout, is_training=False
    )[0]
    y = tf.nn.max_pool(y, order(1, 3, 2, 1), order(1, 1, 2, 1), "SAME", layout)
    y = tf.nn.depthwise_conv2d_native(y, normal(2, 2, 4, 1), order(1, 2, 2, 1), "SAME", layout)
    y = tf.nn.conv2d_transpose(
        y, normal(2, 2, 8, 4), order(2, 6, 4, 8), order(1, 2, 2, 1), data_format=layout
    )
    return tf.identity(tf.nn.depth_to_space(y, 2, data_format=layout), name="y")


def test_channels_first_runs_on_a_cpu_with_one_transpose_at_each_end():
    first = IMAGE.transpose(0, 3, 1, 2)
    result = ps.optimize(
        build(lambda: network(placeholder(shape=first.shape), "NCHW")), layout="nhwc", verify=True
    )
    expected = run(
        build(lambda: network(placeholder(shape=IMAGE.shape), "NHWC")), "y", {"x": IMAGE}
    )
    assert_close(run(result, "y", {"x": first}), expected.transpose(0, 3, 1, 2))
    assert ops_of(result).count("Transpose") == 2
    assert "NCHW" not in str(result.graph.to_graph_def())


@pytest.mark.parametrize("shape", [(2, 4), (2, 4, 3), (2, 4, 3, 5)])
def test_a_bias_on_an_unknown_rank(shape):
    result = ps.optimize(
        build(lambda: tf.nn.bias_add(placeholder(shape=None), normal(4), "NCHW", name="y")),
        layout="nhwc",
    )
    assert "BiasAdd" not in ops_of(result)
    assert_close(
        run(result, "y", {"x": normal(*shape)}),
        normal(*shape) + np.expand_dims(normal(4), tuple(range(1, len(shape) - 1))),
    )
