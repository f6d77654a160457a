"""Tests the surgery that makes int8 more exact: equalization, ranges, and corrected biases."""

import numpy as np
import pytest
from support import normal, run, tf
from targets.exports import graph_of
from targets.quantization.quantized import (
    IMAGES,
    INF,
    OTHER_IMAGES,
    convolve,
    dense,
    on_images,
    operators,
    quantized,
    relative_error,
    run_file,
)

import protosurgeon as ps
from protosurgeon.runtime import litert_files
from protosurgeon.targets.quantization.calibration.equalization import equalize
from protosurgeon.targets.quantization.calibration.rewrites import suit_to_int8
from protosurgeon.targets.quantization.calibration.statistics import observe
from protosurgeon.targets.quantization.tflite.layers import layers_of
from protosurgeon.targets.quantization.tflite.network import Network

UNEVEN = np.geomspace(1, 1 / 30, 8)


def depthwise(x, gains=1, multiplier=1):
    kernel = normal(3, 3, 8, multiplier) * np.reshape(gains, (-1, 1)) / 3
    return tf.nn.depthwise_conv2d(x, kernel.astype(np.float32), [1] * 4, "SAME")


def uneven(x, seed=0):
    return convolve(x, seed=seed, gains=UNEVEN) + (normal(8) * UNEVEN / 4).astype(np.float32)


def gated(x):
    x = tf.nn.relu(uneven(x))
    gate = tf.sigmoid(convolve(tf.nn.avg_pool2d(x, 8, 1, "VALID")))
    return convolve(x * gate, seed=1)


def swish(x):
    return x * tf.sigmoid(x)


def hard_swish(x):
    return x * tf.nn.relu6(x + 3) / 6


def used_twice(x):
    x = uneven(x)
    return depthwise(x) + tf.tanh(x)


SCALABLE = {
    "relu": lambda x: depthwise(tf.nn.relu(uneven(x))),
    "relu6": lambda x: depthwise(tf.nn.relu6(4 * uneven(x))),
    "residual": lambda x: convolve(uneven(x) + uneven(tf.tanh(x), seed=1)),
    "pooled": lambda x: convolve(tf.nn.max_pool2d(tf.nn.leaky_relu(uneven(x)), 2, 2, "VALID")),
    "gated": gated,
    "swish": lambda x: depthwise(swish(8 * uneven(x))),
    "hard_swish": lambda x: depthwise(hard_swish(8 * uneven(x))),
    "dense": lambda x: tf.reshape(uneven(x), [-1, 8]) @ normal(8, 3),
}
UNSCALABLE = {
    "output": uneven,
    "tanh": lambda x: convolve(tf.tanh(uneven(x))),
    "sigmoid": lambda x: depthwise(tf.sigmoid(uneven(x))),
    "used_twice": used_twice,
    "squared": lambda x: convolve(uneven(x) * uneven(x, seed=1)),
    "shifted": lambda x: convolve(tf.nn.relu(uneven(x)) + normal(8, 8, 8)),
    "flattened": lambda x: tf.reshape(uneven(x), [-1, 512]) @ normal(512, 3),
    "mean_of_channels": lambda x: tf.reduce_mean(uneven(x), -1)[0] @ normal(8, 3),
    "transposed": lambda x: convolve(tf.transpose(uneven(x), [0, 1, 3, 2])),
    "multiplier": lambda x: depthwise(uneven(x), multiplier=2),
}


def equalized(compute):
    """Returns whether any weights changed, after checking that the function has not."""
    source = on_images(compute)
    network = Network.parse(ps.export(source, target="litert", verify=False).exported)
    main = network.main
    before = [layer.weight_values for layer in layers_of(main)]
    suit_to_int8(main)
    activations = [tensor for tensor in main.tensors() if tensor.is_activation]
    equalize(main, observe(network, activations, [{"x": IMAGES}]))

    actual = litert_files.open_litert(network.serialized(), ["x"], ["y"])({"x": OTHER_IMAGES})
    np.testing.assert_allclose(actual["y"], run(source, "y", {"x": OTHER_IMAGES}), atol=1e-4)
    after = [layer.weight_values for layer in layers_of(main)]
    return not all(np.allclose(old, new) for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("name", SCALABLE)
def test_equalizing_changes_the_weights_and_not_the_function(name):
    assert equalized(SCALABLE[name])


@pytest.mark.parametrize("name", UNSCALABLE)
def test_channels_are_not_scaled_where_that_would_show(name):
    assert not equalized(UNSCALABLE[name])


@pytest.mark.parametrize("activation", [tf.nn.relu, swish, hard_swish])
def test_narrow_channels_keep_their_precision(activation):
    # On the grid of the widest channel, the narrowest would have a mean error of 0.1.
    source = on_images(lambda x: depthwise(activation(uneven(x)), gains=1 / UNEVEN))
    result = quantized(source, max_error=INF)
    expected = run(source, "y", {"x": OTHER_IMAGES})[..., -1]
    actual = run_file(result, x=OTHER_IMAGES)["y"][..., -1]
    assert np.abs(actual - expected).mean() < 0.02


def test_a_global_average_gets_a_grid_of_its_own():
    source = graph_of(
        lambda x: convolve(tf.nn.avg_pool2d(convolve(x), 32, 1, "VALID")), (None, 32, 32, 4)
    )
    images = normal(20, 32, 32, 4)
    result = quantized(source, images, max_error=INF)
    assert operators(result, "MEAN")
    assert relative_error(result, source, images) < 0.03


@pytest.mark.parametrize("compute", [tf.negative, tf.square, lambda x: tf.add_n([x, x * x, -x])])
def test_an_op_without_a_kernel_is_spelled_in_those_that_have_one(compute):
    source = on_images(lambda x: compute(tf.tanh(convolve(x))))
    result = quantized(source, max_error=INF)
    assert result.quantization.float_ops == []
    assert relative_error(result, source) < 0.05


def test_no_levels_are_spent_where_the_next_op_is_flat():
    gains = np.array([100, *[1] * 7])
    source = on_images(lambda x: tf.sigmoid(convolve(x, gains=gains)))
    y = run_file(quantized(source, max_error=INF), x=IMAGES)["y"]
    assert np.abs(y - run(source, "y", {"x": IMAGES}))[..., 1:].max() < 0.03


def spiked(spikes):
    """Returns the range between two layers, where a few of 1.6 million values are large."""
    x = np.random.default_rng(0).laplace(size=(100, 8000, 2)).astype(np.float32)
    x[0, :spikes, 0] = 20
    source = graph_of(
        lambda x: tf.abs(x @ np.float32([[0, -1], [1, 0]])) @ normal(2, 2), (1, 8000, 2)
    )
    result = quantized(source, x, max_error=INF)
    (between,) = operators(result, "ABS")
    return between.output.source.quantization.scale.item() * 255


def test_only_rare_extremes_are_clipped():
    assert spiked(spikes=1000) == pytest.approx(20, rel=0.01)
    assert spiked(spikes=1) < 19.5


def test_the_bias_makes_up_for_rounded_weights():
    # The small weights all round to 0, and their inputs have a mean of 1.
    weights = np.full((200, 1), 0.003, np.float32)
    weights[:2, 0] = [1, 0.0031]
    source = graph_of(lambda x: x @ weights, (None, 200))
    samples = 1 + normal(50, 200) / 4
    assert relative_error(quantized(source, samples, max_error=INF), source, samples) < 0.02


def test_the_input_of_a_maximum_gets_the_range_of_the_maxima():
    source = on_images(lambda x: dense(tf.reduce_max(convolve(x), [1, 2]), 3))
    (convolution,) = operators(quantized(source, max_error=INF), "CONV_2D")
    assert convolution.output.source.quantization.zeroPoint.tolist() == [-128]


def test_the_inputs_of_a_concatenation_are_rounded_once():
    source = on_images(lambda x: convolve(tf.concat([convolve(x), 3 * convolve(x, seed=1)], -1)))
    result = quantized(source, max_error=INF)
    assert len(operators(result, "QUANTIZE")) == 1
    assert relative_error(result, source) < 0.04
