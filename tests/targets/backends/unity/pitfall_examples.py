"""Holds graphs that run into each pitfall of Unity's importers, by the pitfall's reason."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from support import normal, tf, tf2
from targets.exports import transposed_convolution

IMAGES = (None, 6, 8, 4)
ROWS = (None, 4)
SEQUENCES = (None, 9, 4)
OPEN_IMAGES = (1, None, None, 4)


class Example(NamedTuple):
    """Computes one output or a list of them, from a float input of this shape."""

    compute: Callable
    shape: tuple = IMAGES


def whole(x, dtype=tf.int32, scale=3):
    return tf.cast(tf.cast(x * scale, tf.int32), dtype)


def batch_of(x):
    return tf.shape(x)[0]


def convolve(x, kernel=(3, 3), strides=1, padding="SAME", **options):
    return tf.nn.conv2d(x, normal(*kernel, x.shape[-1], 8), strides, padding, **options)


def enlarge(x, size, kernel=(3, 3), strides=2, padding="SAME", **options):
    sizes = [batch_of(x), *size, 3]
    weights = normal(*kernel, 3, x.shape[-1])
    return tf.nn.conv2d_transpose(x, weights, sizes, strides, padding, **options) + normal(3)


def enlarge_a_sequence(x):
    return tf.nn.conv1d_transpose(x, normal(3, 2, 4), [batch_of(x), 18, 2], 2)


def with_its_input(first, then):
    """Returns a computation whose second output is made from its first."""

    def compute(x):
        result = first(x)
        return [result, then(result)]

    return compute


def gate_read_twice(x):
    gate = tf.sigmoid(x)
    return x * gate + gate


def twice_the_same_weights(x):
    weights = tf.constant(normal(4, 4))
    return tf.tanh(x @ weights) @ weights


def suppress(x, scores, threshold):
    boxes = tf.concat([x[:, :2], x[:, :2] + 1], 1)
    return tf.image.non_max_suppression(boxes, scores, 20, 0.5, threshold)


def suppress_in_batches(x):
    scores = tf.nn.relu(x[..., :2])
    return list(tf.image.combined_non_max_suppression(x[:, :, None], scores, 9, 20, 0.5, 0.0))


def large_ones():
    """Returns a constant that is too large for `optimize` to fold."""
    return tf.fill([1024, 1024, 4], 1.5)


IN_BOTH = {
    "is dilated": [Example(lambda x: enlarge(x, (6, 8), strides=1, dilations=[1, 2, 3, 1]))],
    "would not wrap around on integer overflow": [
        Example(lambda x: whole(x, tf.uint8, 200)),
        Example(lambda x: whole(x, tf.int8, 200)),
        Example(lambda x: whole(x, tf.uint8, 50) * whole(x + 1, tf.uint8, 50)),
        Example(lambda x: whole(x, tf.int16, 40_000)),
    ],
}

IN_SENTIS = {
    "has a constant of a dtype that Sentis cannot read": [
        Example(lambda x: tf.gather(np.int16([5, -7, 300]), tf.argmax(x[:, :3], 1)), ROWS),
        Example(lambda x: [-x, tf.constant([5, -300], tf.int16)], ROWS),
    ],
    "fills a tensor of a dtype that Sentis cannot read": [
        Example(lambda x: tf.zeros_like(x, tf.int16), ROWS)
    ],
    "multiplies matrices of integers": [
        Example(lambda x: whole(x) @ np.int32([[2**24 + 1], [3], [-5], [7]]), ROWS),
        Example(lambda x: tf.matmul(whole(x), whole(-x), transpose_b=True)),
    ],
    "raises integers to a power": [
        Example(lambda x: tf.pow(whole(x, scale=2), tf.abs(whole(x + 1))), ROWS),
        Example(lambda x: tf.pow(tf.sign(whole(x)), tf.abs(whole(x, scale=90))), ROWS),
    ],
    "sorts integers": [
        Example(lambda x: list(tf.math.top_k(whole(x, scale=1), 3))),
        Example(lambda x: list(tf.math.top_k(whole(x, scale=1) * 2**28 + whole(-x), 4)), ROWS),
        Example(lambda x: tf.argsort(whole(x[:, 0], tf.int64, 1e8), stable=True), ROWS),
    ],
    "may lose a row or a column": [
        Example(lambda x: tf2.image.resize(x, [1, 47]), (None, 41, 3, 2)),
        Example(lambda x: tf.image.resize_bilinear(x, [7, 11], align_corners=True)),
        Example(lambda x: tf.image.resize_bilinear(x, [7, 11]), OPEN_IMAGES),
    ],
    "would keep boxes whose score equals the threshold": [
        Example(lambda x: suppress(x, tf.nn.relu(x[:, 3]), 0.0), (12, 4)),
        Example(lambda x: suppress(x, tf.log(tf.nn.relu(x[:, 3])), -np.inf), (12, 4)),
        Example(lambda x: suppress(x, tf.minimum(x[:, 3], 0) * 3e38, x[0, 3] - 9), (12, 4)),
        Example(suppress_in_batches, SEQUENCES),
    ],
    "has a constant as its first operand": [Example(lambda x: large_ones() + x, (1, 4))],
    "would be mistaken for a swish": [
        Example(lambda x: tf.square(tf.sigmoid(x))),
        Example(gate_read_twice),
    ],
    "would be fused into a model output, and change it": [
        Example(with_its_input(lambda x: x @ normal(4, 3), lambda y: y + normal(3)), ROWS),
        Example(with_its_input(lambda x: x * 3, lambda y: y + 1), ROWS),
    ],
    "would be mistaken for a bias": [
        Example(lambda x: x @ normal(4, 3) + tf.reduce_sum(x), ROWS),
        Example(lambda x: tf.tanh(x) + x @ normal(4, 4), (1, 4)),
        Example(lambda x: tf.matmul(x, normal(2, 4, 3)) + 2, (2, 5, 4)),
    ],
    "would be mistaken for a negative bias": [
        Example(lambda x: tf.matmul(x, normal(2, 4, 3)) - 2, (2, 5, 4))
    ],
    "subtracts a sum from a constant": [
        Example(lambda x: tf.subtract(normal(6, 1, 1), x + normal(4, seed=1)))
    ],
    "would give a scalar": [Example(lambda x: tf.reduce_sum(x) * [2.0])],
    "would be rounded differently than in TensorFlow": [
        Example(lambda x: (tf.round(x) * 41) // 41),
        Example(lambda x: tf.cast(tf.reduce_sum(x) / [0.3], tf.int32)),
    ],
    "would be mistaken for an empty slice": [
        Example(lambda x: tf.constant(normal(9))[batch_of(x) :], ROWS)
    ],
}

IN_BARRACUDA = {
    "would not truncate an integer quotient": [Example(lambda x: tf.truncatediv(whole(x), -2))],
    "concatenates an empty tensor": [Example(lambda x: tf.concat([x, tf.tanh(x)[:, :0], -x], 1))],
    "takes more than 100 elements, or from an axis of dynamic size": [
        Example(lambda x: list(tf.math.top_k(x, 3)), ROWS),
        Example(lambda x: list(tf.math.top_k(whole(x, scale=1), 4))),
        Example(lambda x: list(tf.math.top_k(tf.where(x > 0, x, x - np.inf), 4)), ROWS),
    ],
    "changes a rank above 5": [
        Example(lambda x: tf.squeeze(tf.transpose(x[:, None, None], [0, 1, 2, 4, 3, 5]), [1, 2]))
    ],
    "has several axes": [
        Example(lambda x: tf.reduce_mean(convolve(x), [1, 2])),
        Example(lambda x: x * tf.reduce_max(x), ROWS),
    ],
    "gives a scalar": [Example(lambda x: tf.reshape(tf.tanh(x), []), (1, 1))],
    "would drop the wrong axes": [
        Example(lambda x: tf.reduce_max(x, [3, 1, 2])),
        Example(lambda x: tf.argmax(tf.stack([x, -x], 1), 3)),
    ],
    "has indices that are not a plain vector": [
        Example(lambda x: tf.gather(x, [[0, 2], [1, 1]], axis=2)),
        Example(lambda x: tf.gather(normal(4, 5), tf.argmax(x, 2)), SEQUENCES),
        Example(lambda x: tf.gather(x, tf.argmax(x[0]), axis=1), ROWS),
    ],
    "multiplies tensors of a rank other than 2 or 4": [
        Example(lambda x: tf.matmul(x, x, transpose_b=True), SEQUENCES),
        Example(lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=tf.tanh(x[0, :4])), SEQUENCES),
        Example(lambda x: tf.matmul(*[tf.stack([x, -x], 1)] * 2, transpose_a=True)),
    ],
    "pads a tensor that is not an image, or axes that Barracuda misreads": [
        Example(lambda x: tf.pad(x, [[1, 2], [3, 0]], constant_values=2), ROWS),
        Example(lambda x: tf.pad(x, [[0, 0], [2, 1], [1, 0]], "REFLECT"), SEQUENCES),
        Example(lambda x: tf.pad(x, [[1, 0], [1, 1], [0, 2], [2, 0]])),
    ],
    "would be mistaken for a change of layout": [
        Example(lambda x: convolve(tf.reshape(convolve(x), [-1, 4, 6, 16]) ** 2)[:, ::2])
    ],
    "has sizes that would be mistaken for a change of layout": [
        Example(lambda x: tf.reshape(tf.tanh(x), [-1, 8, 4, 6]) ** 2, (None, 6, 8, 4))
    ],
    "fills a computed shape": [
        Example(lambda x: tf.concat([x, tf.fill([batch_of(x), 3], 2.0)], 1), ROWS),
        Example(lambda x: tf.concat([x, tf.ones([batch_of(x) * 3, 4])], 0), ROWS),
        Example(lambda x: tf.concat([x, tf.ones_like(x)], 1), (None, None)),
        Example(lambda x: tf.concat([x > 0, tf.ones([batch_of(x), 2], tf.bool)], 1), ROWS),
    ],
    "has computed multiples": [
        Example(
            lambda x: tf.concat([tf.tile(normal(1, 1, 4), [batch_of(x), 2, 1]), x], 1), SEQUENCES
        )
    ],
    "expands to a higher rank or a dynamic size": [
        Example(lambda x: tf.broadcast_to(x, [3, 2, 4]), (2, 4)),
        Example(lambda x: tf.broadcast_to(x[:1, :1], tf.shape(x))),
    ],
    "has an input of lower rank": [
        Example(lambda x: tf.reshape(x, [-1, 1, 1, 2, 2]) * normal(3, 1, 2), ROWS),
        Example(lambda x: x - tf.reduce_max(x, 0), ROWS),
    ],
    "broadcasts its condition": [
        Example(lambda x: tf2.where(x[:, :1] > 0, x, normal(4)), ROWS),
        Example(lambda x: tf2.where(x[:, :1] > 0, 1.0, normal(4)), ROWS),
        Example(lambda x: tf2.where(tf.reduce_sum(x) > 0, x, -x), ROWS),
    ],
    "is dilated unevenly": [Example(lambda x: convolve(x, dilations=[1, 1, 2, 1]))],
    "has a window that is not square": [
        Example(lambda x: tf.nn.max_pool1d(x, 2, 2, "VALID"), SEQUENCES),
        Example(lambda x: tf.nn.avg_pool1d(x, 4, 2, "SAME"), SEQUENCES),
        Example(lambda x: tf.nn.avg_pool2d(x, [3, 2], [2, 1], "SAME")),
        Example(lambda x: tf.nn.max_pool2d(x, [3, 1], [1, 2], "SAME")),
    ],
    "has strides that are not square": [
        Example(lambda x: tf.nn.conv1d(x, normal(3, 4, 2), 2, "SAME"), SEQUENCES),
        Example(lambda x: convolve(x, strides=[2, 3])),
        Example(lambda x: convolve(x, (6, 2), [4, 2], "VALID")),
        Example(lambda x: tf.nn.max_pool2d(x, 2, [1, 2], "SAME")),
    ],
    "is padded beyond its width": [
        Example(lambda x: convolve(x, dilations=[1, 9, 9, 1])),
        Example(lambda x: convolve(x, strides=2), (None, 5, 1, 4)),
        Example(
            lambda x: convolve(x, (1, 6), padding=[[0, 0], [0, 0], [0, 5], [0, 0]]), (1, 2, 3, 4)
        ),
    ],
    "is padded unevenly": [
        Example(lambda x: transposed_convolution(x, (3, 5))),
        Example(lambda x: enlarge(x, (14, 17), padding="VALID")),
    ],
    "enlarges by strides that are not square": [
        Example(enlarge_a_sequence, SEQUENCES),
        Example(lambda x: enlarge(x, (12, 24), strides=[2, 3])),
    ],
    "shares its weights": [Example(twice_the_same_weights, ROWS)],
    "would be fused incorrectly with the op before it": [
        Example(lambda x: convolve(x / 2 + 1)),
        Example(lambda x: convolve(x * normal(8, 1))),
    ],
    "would be fused incorrectly into a convolution": [
        Example(lambda x: convolve(x) + normal(8, 1))
    ],
    "would rearrange an output": [
        Example(with_its_input(tf.transpose, lambda y: tf.reshape(y, [2, -1])), ROWS)
    ],
    "would lose its rank": [Example(lambda x: x + tf.floor(tf.random.uniform([2, 4])), (2, 4))],
}

REFUSED_BY_BOTH = {
    "computes in uint32 or uint64, and would not wrap around": [
        Example(lambda x: tf.cast(tf.abs(x), tf.uint32) - 3),
        Example(lambda x: tf.cast(tf.abs(x), tf.uint64) * 1664525),
    ],
    "works on strings": [Example(lambda x: tf.gather(["a", "b", "c", "d"], tf.argmax(x, 1)), ROWS)],
    "also outputs the indices of its maxima": [
        Example(lambda x: tf.nn.max_pool_with_argmax(x, [1, 2, 2, 1], [1] * 4, "VALID").argmax)
    ],
}

REFUSED_BY_SENTIS = {
    "has too many boxes to compare": [Example(lambda x: suppress(x, x[:, 3], 0.5), (46341, 4))],
    "has a rank above 8": [Example(lambda x: tf.reshape(x, [-1, 2, 2, *[1] * 6]), ROWS)],
    "has a constant that int32 cannot hold": [
        Example(lambda x: whole(x, tf.int64) + 2**40),
        Example(lambda x: [-x, tf.constant(2**40, tf.int64)]),
    ],
}

REFUSED_BY_BARRACUDA = {
    "has a constant that would lose its value": [
        Example(lambda x: whole(x) + (2**24 + 1)),
        Example(lambda x: [-x, tf.constant(2**24 + 1)]),
        Example(lambda x: tf.cast(x, tf.float64) * 1e12),
    ],
    "gives an empty tensor": [Example(lambda x: x[:, 2:2], ROWS)],
    "has an output size that depends on the data": [Example(lambda x: tf.where(x > 0), ROWS)],
    "names no axes": [Example(tf.squeeze, (None, 1, 3))],
    "has a rank that is known only at run time": [
        Example(lambda x: tf.tanh(tf.squeeze(x)), (None, 1))
    ],
    "has a rank above 5": [Example(lambda x: tf.tanh(x), (2, 2, 2, 2, 2, 2))],
    "keeps a dynamic size above rank 4": [
        Example(lambda x: tf.reshape(x, [batch_of(x), tf.shape(x)[1], 8, 2, 2]), (None, None, 8, 4))
    ],
    "reads a dynamic size": [Example(lambda x: x / tf.cast(batch_of(x), tf.float32))],
    "has a computed shape": [
        Example(lambda x: tf.reshape(x, tf.reverse(tf.shape(x), [0])), OPEN_IMAGES)
    ],
    "splits an axis of dynamic size": [Example(lambda x: tf.subtract(*tf.split(x, 2)))],
    "has weights that are not constant": [
        Example(lambda x: tf.nn.conv2d(x, tf.reshape(x[0, 0], [1, 1, 4, 8]), 1, "SAME"))
    ],
    "is a grouped convolution": [
        Example(lambda x: tf.nn.conv3d(x, normal(1, 2, 2, 2, 6), [1] * 5, "VALID"), (1, 2, 3, 3, 4))
    ],
    "has three dimensions": [Example(lambda x: tf.nn.max_pool3d(x[..., None], 2, 2, "VALID"))],
    "has padding that depends on a dynamic size": [
        Example(lambda x: convolve(x, strides=2), OPEN_IMAGES)
    ],
    "would be folded into a constant, and so draw its random values only once": [
        Example(lambda x: x + tf.cast(tf.random.categorical([[0.0, 1]], 4), tf.float32), ROWS)
    ],
}
