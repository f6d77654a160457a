"""Exports small Keras networks, and runs the files on the real runtimes."""

from functools import cache

import keras
import numpy as np
import pytest
import tf_keras
from runtimes import run_exported
from support import assert_close, normal, saved_module, tf
from targets.exports import exported


def mlp(layers, x):
    x = layers.Dense(8, activation="relu")(x)
    x = layers.Dropout(0.5)(x)
    x = layers.LeakyReLU()(x)
    return layers.Dense(3, activation="softmax")(x)


def cnn(layers, x):
    x = layers.Conv2D(4, 3, padding="same")(x)
    x = layers.BatchNormalization()(x)
    x = layers.ReLU()(x)
    x = layers.MaxPooling2D()(x)
    x = layers.Conv2D(4, 2, dilation_rate=2)(x)
    x = layers.BatchNormalization()(x)
    x = layers.Flatten()(x)
    return layers.Dense(3)(x)


def mobilenet_block(layers, x):
    y = layers.Conv2D(12, 1, use_bias=False)(x)
    y = layers.BatchNormalization()(y)
    y = layers.ReLU(6)(y)
    y = layers.DepthwiseConv2D(3, padding="same", use_bias=False)(y)
    y = layers.BatchNormalization()(y)
    y = layers.ReLU(6)(y)
    y = layers.Conv2D(3, 1, use_bias=False)(y)
    y = layers.BatchNormalization()(y)
    return layers.Add()([x, y])


def efficientnet_block(layers, x):
    x = layers.ZeroPadding2D(((0, 1), (0, 1)))(x)
    x = layers.DepthwiseConv2D(3, strides=2, depth_multiplier=2)(x)
    x = layers.BatchNormalization()(x)
    x = layers.Activation("swish")(x)
    gate = layers.GlobalAveragePooling2D()(x)
    gate = layers.Reshape((1, 1, 6))(gate)
    gate = layers.Conv2D(2, 1, activation="swish")(gate)
    gate = layers.Conv2D(6, 1, activation="sigmoid")(gate)
    return layers.Multiply()([x, gate])


def upsampling(layers, x):
    x = layers.Conv2DTranspose(2, 3, 2)(x)
    x = layers.UpSampling2D(interpolation="bilinear")(x)
    x = layers.UpSampling2D((1, 3))(x)
    return layers.Conv2D(2, 3)(x)


def lstm(layers, x):
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x)
    return layers.LSTM(3)(x)


def gru(layers, x):
    x = layers.GRU(4, return_sequences=True)(x)
    return layers.Dense(2, activation="softmax")(x)


def attention(layers, x):
    attended = layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(x + attended)
    x = layers.Dense(4, activation="gelu")(x)
    return layers.LayerNormalization()(x)


def embedding(layers, x):
    x = layers.Embedding(20, 4)(x)
    x = layers.GlobalAveragePooling1D()(x)
    return layers.Dense(2)(x)


IMAGES = normal(3, 8, 8, 3)
SEQUENCES = normal(3, 5, 4)
INPUTS = {
    mlp: normal(3, 4),
    cnn: IMAGES,
    mobilenet_block: IMAGES,
    efficientnet_block: IMAGES,
    upsampling: IMAGES,
    lstm: SEQUENCES,
    gru: SEQUENCES,
    attention: SEQUENCES,
    embedding: np.arange(15, dtype=np.int32).reshape(3, 5),
}


def randomize_weights(model):
    """Replaces the zeros and ones that layers start with, which would hide mistakes."""
    values = []
    for seed, weight in enumerate(model.weights):
        value = normal(*weight.shape, seed=seed) / 2
        values.append(abs(value) + 0.5 if "variance" in weight.name else value)
    model.set_weights(values)


@cache
def saved_network(library, network, base_folder):
    """Returns the folder of a network's SavedModel, and the output that Keras gives."""
    x = INPUTS[network]
    inputs = library.Input(x.shape[1:], dtype=x.dtype.name)
    model = library.Model(inputs, network(library.layers, inputs))
    randomize_weights(model)
    # Keras 3 wraps each tf.Variable, and a tf.Module tracks only the bare ones.
    variables = [getattr(variable, "_value", variable) for variable in model.variables]
    folder = saved_module(
        base_folder / f"{library.__name__}_{network.__name__}",
        lambda x: {"y": model(x, training=False)},
        tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x"),
        weights=variables,
    )
    return folder, np.asarray(model(x, training=False))


@pytest.fixture
def assert_exports_rightly(tmp_path, tmp_path_factory):
    def check(library, network, target, **options):
        folder, expected = saved_network(library, network, tmp_path_factory.getbasetemp())
        path = exported(folder, target, tmp_path, **options)
        (actual,) = run_exported(path, target, ["y"], {"x": INPUTS[network]})
        assert_close(actual, expected)

    return check


@pytest.mark.slow
@pytest.mark.parametrize("target", ["tf1.4", "tf1.7", "tf1.13", "tf1.15", "litert", "unity"])
@pytest.mark.parametrize("network", INPUTS)
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_the_runtime_gives_the_numbers_of_keras(library, network, target, assert_exports_rightly):
    assert_exports_rightly(library, network, target)


@pytest.mark.slow
@pytest.mark.parametrize("network", INPUTS)
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_barracuda_takes_each_network_with_an_open_batch(library, network, assert_exports_rightly):
    assert_exports_rightly(library, network, "barracuda", verify=False)


@pytest.mark.parametrize("target", ["android", "barracuda", "onnx"])
@pytest.mark.parametrize("network", [cnn, lstm, attention])
def test_the_other_targets_give_the_numbers_of_keras(network, target, assert_exports_rightly):
    assert_exports_rightly(keras, network, target)
