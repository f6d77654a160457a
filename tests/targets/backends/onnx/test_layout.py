"""Tests that whole regions become channels-first, and that the numbers stay the same."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_close, normal, run, tf, tf2
from targets.exports import graph_of

import protosurgeon as ps

SHAPE = (None, 6, 8, 4)
IMAGE = normal(2, 6, 8, 4)
PADDINGS = [[0, 0], [1, 2], [0, 1], [0, 0]]


def conv(x, filters=4):
    kernel = normal(3, 3, int(x.shape[-1]), filters) / 6
    return tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), normal(filters))


def squeeze_and_excite(x):
    pooled = tf.reshape(tf.reduce_mean(x, [1, 2]), [-1, 1, 1, 4])
    return x * tf.sigmoid(conv(pooled))


def dense_gate(x):
    gate = tf.sigmoid(tf.reduce_max(x, [1, 2]) @ normal(4, 4))
    return x * gate[:, None, None, :]


def swap_halves(x):
    first, second = tf.split(x, 2, -1)
    return tf.concat([second, first], 3)


def normalize_channels(x):
    mean, variance = tf.nn.moments(x, [3], keepdims=True)
    return (x - mean) * tf.rsqrt(variance + 0.1) * normal(4)


def as_sequence(x):
    rows = tf.nn.conv1d(tf.reshape(x, [-1, 48, 4]), normal(3, 4, 4), 1, "SAME")
    return tf.reshape(tf.nn.max_pool1d(tf.tanh(rows), 2, 2, "VALID"), [-1, 4, 6, 4])


BETWEEN_CONVOLUTIONS = {
    "activation": lambda x: tf.nn.relu6(x) * tf.sigmoid(x),
    "residual": lambda x: x + conv(tf.tanh(x)),
    "constants": lambda x: tf.tanh(x) * normal(8, 4) + normal(6, 1, 1),
    "selection": lambda x: tf2.where(x > 0, x, x * normal(4)),
    "squeeze_and_excite": squeeze_and_excite,
    "dense_gate": dense_gate,
    "split_and_concat": swap_halves,
    "normalization": normalize_channels,
    "softmax": tf.nn.softmax,
    "padding": lambda x: tf.pad(tf.pad(x, PADDINGS), PADDINGS, "REFLECT"),
    "slice": lambda x: x[:, 1:, ::-2, :3],
    "gather": lambda x: tf.gather(x, [3, 0, 0], axis=3),
    "tile": lambda x: tf.tile(x, [1, 2, 1, 3]),
    "pool": lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME"),
    "resize": lambda x: tf2.image.resize(x, [9, 5]),
    "depth_to_space": lambda x: tf.nn.depth_to_space(x, 2),
    "dilation": lambda x: tf.nn.atrous_conv2d(x, normal(3, 3, 4, 4), 2, "SAME"),
    "doubles": lambda x: tf.cast(conv_in_doubles(tf.cast(x, "float64")), "float32"),
    "sequence": as_sequence,
}


def conv_in_doubles(x):
    return tf.nn.conv2d(x, normal(1, 1, 4, 4).astype(np.float64), 1, "SAME")


HEADS = {
    "pooled": lambda x: tf.reduce_mean(x, [1, 2]) @ normal(4, 3),
    "flattened": lambda x: tf.reshape(x, [tf.shape(x)[0], -1]) @ normal(6 * 8 * 4, 3),
    "labels": lambda x: tf.argmax(x, -1),
    "one_channel": lambda x: x[..., 2],
    "shape": lambda x: tf.shape(x) * 2,
}


def transposes_in_a_right_file(source, x=IMAGE, **options):
    """Exports a model, checks its numbers, and returns the number of transposes in the file."""
    data = ps.export(source, target="onnx", verify=False, **options).exported
    expected = run(source, "y", {"x": x})
    if options.get("channels_first"):
        x = np.moveaxis(x, -1, 1)
        expected = np.moveaxis(expected, -1, 1) if expected.ndim >= 4 else expected
    (actual,) = onnxruntime.InferenceSession(data).run(None, {"x": x})
    assert_close(actual, expected)
    return [node.op_type for node in onnx.load_from_string(data).graph.node].count("Transpose")


@pytest.mark.parametrize("name", BETWEEN_CONVOLUTIONS)
def test_a_network_has_transposes_only_at_its_ends(name):
    source = graph_of(lambda x: conv(BETWEEN_CONVOLUTIONS[name](conv(x))), SHAPE)
    assert transposes_in_a_right_file(source) == 2
    assert transposes_in_a_right_file(source, channels_first=True) == 0


@pytest.mark.parametrize("name", HEADS)
def test_a_head_needs_no_transpose(name):
    source = graph_of(lambda x: HEADS[name](tf.tanh(conv(x))), SHAPE)
    assert transposes_in_a_right_file(source) <= 1
    assert transposes_in_a_right_file(source, channels_first=True) == 0


def test_open_sizes_need_no_more_transposes():
    def upsample(x):
        small = conv(tf.nn.max_pool2d(conv(x), 2, 2, "SAME"))
        return conv(tf2.image.resize(small, tf.shape(x)[1:3])) + x

    source = graph_of(upsample, (None, None, None, 4))
    assert transposes_in_a_right_file(source, normal(1, 7, 5, 4)) == 2
    assert transposes_in_a_right_file(source, normal(1, 7, 5, 4), channels_first=True) == 0


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: tf.reshape(x, [-1, 4, 6, 8]),
        lambda x: tf.reshape(x, [-1, 8, 4]),
        lambda x: tf.reshape(x, [-1, 8 * 4]) @ normal(8 * 4, 3),
        lambda x: x[..., None] * normal(3),
        lambda x: x + normal(3, 1, 1, 1, 1),
        lambda x: tf.gather(x, [[0, 1], [2, 0]], axis=1),
        lambda x: tf.reduce_sum(x, tf.shape(x)[0]),
        lambda x: tf.transpose(x, [2, 0, 3, 1]) + 1,
    ],
)
def test_an_op_that_depends_on_the_layout_keeps_it(compute):
    assert transposes_in_a_right_file(graph_of(lambda x: compute(conv(x)), SHAPE)) >= 1


def test_a_channels_first_source_is_left_so():
    def nchw(x):
        return tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 6, 2), 1, "SAME", data_format="NCHW"))

    source = graph_of(nchw, SHAPE)
    plain = ps.export(source, target="onnx", verify=False).exported
    assert ps.export(source, target="onnx", channels_first=True).exported == plain
    assert [node.op_type for node in onnx.load_from_string(plain).graph.node] == ["Conv", "Relu"]


def test_a_channels_first_file_is_verified_and_says_so():
    result = ps.export(graph_of(conv, SHAPE), target="onnx", channels_first=True)
    assert result.verification
    assert "The file declares 'x' and 'y' channels-first." in result.notes


def test_other_targets_take_no_channels_first():
    with pytest.raises(ps.SurgeryError, match="takes no --channels-first"):
        ps.export(graph_of(conv, SHAPE), target="tf1.15", channels_first=True)
