from functools import cache

import keras
import numpy as np
import pytest
import tf_keras
from runtimes import SUFFIXES, run_exported
from support import assert_close, normal, saved_module, tf

import protosurgeon as ps


def mlp(layers, x):
    hidden = layers.LeakyReLU()(layers.Dropout(0.5)(layers.Dense(8, activation="relu")(x)))
    return layers.Dense(3, activation="softmax")(hidden)


def cnn(layers, x):
    x = layers.MaxPooling2D()(
        layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x)))
    )
    return layers.Dense(3)(
        layers.Flatten()(layers.BatchNormalization()(layers.Conv2D(4, 2, dilation_rate=2)(x)))
    )


def mobilenet_block(layers, x):
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(12, 1, use_bias=False)(x)))
    y = layers.ReLU(6)(
        layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same", use_bias=False)(y))
    )
    return layers.Add()([x, layers.BatchNormalization()(layers.Conv2D(3, 1, use_bias=False)(y))])


def efficientnet_block(layers, x):
    y = layers.DepthwiseConv2D(3, strides=2, depth_multiplier=2)(
        layers.ZeroPadding2D(((0, 1), (0, 1)))(x)
    )
    y = layers.Activation("swish")(layers.BatchNormalization()(y))
    squeezed = layers.Conv2D(2, 1, activation="swish")(
        layers.Reshape((1, 1, 6))(layers.GlobalAveragePooling2D()(y))
    )
    return layers.Multiply()([y, layers.Conv2D(6, 1, activation="sigmoid")(squeezed)])


def lstm(layers, x):
    return layers.LSTM(3)(layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x))


def gru(layers, x):
    return layers.Dense(2, activation="softmax")(layers.GRU(4, return_sequences=True)(x))


def attention(layers, x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    return layers.LayerNormalization()(layers.Dense(4, activation="gelu")(x))


def embedding(layers, x):
    return layers.Dense(2)(layers.GlobalAveragePooling1D()(layers.Embedding(20, 4)(x)))


def upsampling(layers, x):
    x = layers.UpSampling2D(interpolation="bilinear")(layers.Conv2DTranspose(2, 3, 2)(x))
    return layers.Conv2D(2, 3)(layers.UpSampling2D((1, 3))(x))


IMAGES, STEPS = normal(3, 8, 8, 3), normal(3, 5, 4)
INPUTS = {
    mlp: normal(3, 4),
    **dict.fromkeys((cnn, mobilenet_block, efficientnet_block, upsampling), IMAGES),
    **dict.fromkeys((lstm, gru, attention), STEPS),
    embedding: np.arange(15, dtype=np.int32).reshape(3, 5),
}


@cache
def saved(library, network, base):
    x = INPUTS[network]
    model = library.Model(
        inputs := library.Input(x.shape[1:], dtype=x.dtype.name), network(library.layers, inputs)
    )
    fresh = [normal(*weight.shape, seed=seed) / 2 for seed, weight in enumerate(model.weights)]
    model.set_weights(
        [
            abs(new) + 0.5 if "variance" in old.name else new
            for old, new in zip(model.weights, fresh, strict=True)
        ]
    )
    variables = [getattr(variable, "_value", variable) for variable in model.variables]
    spec = tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x")
    folder = saved_module(
        base / f"{library.__name__}_{network.__name__}",
        lambda x: {"y": model(x, training=False)},
        spec,
        weights=variables,
    )
    return folder, np.asarray(model(x, training=False))


@pytest.mark.parametrize("target", ["tf1.4", "tf1.7", "tf1.13", "tf1.15", "litert", "unity"])
@pytest.mark.parametrize("network", INPUTS, ids=lambda network: network.__name__)
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "tf_keras"])
def test_the_real_runtime_gives_the_numbers_of_keras(
    library, network, target, tmp_path, tmp_path_factory
):
    folder, expected = saved(library, network, tmp_path_factory.getbasetemp())
    path = tmp_path / f"model{SUFFIXES.get(target, '.pb')}"
    ps.export(folder, target=target, output=path)
    assert_close(*run_exported(path, target, ["y"], {"x": INPUTS[network]}), expected)


@pytest.mark.parametrize("target", ["android", "barracuda", "onnx"])
@pytest.mark.parametrize("network", [cnn, lstm, attention], ids=lambda network: network.__name__)
def test_the_other_targets(network, target, tmp_path, tmp_path_factory):
    test_the_real_runtime_gives_the_numbers_of_keras(
        keras, network, target, tmp_path, tmp_path_factory
    )
