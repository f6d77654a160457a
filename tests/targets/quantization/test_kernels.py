"""Tests each op that the table says has an int8 kernel, against TensorFlow and its converter."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support import build, normal, placeholder, run, tf, tf2
from targets.exports import graph_of
from targets.quantization.quantized import INF, convolve, dense, operators, quantized, run_file

from protosurgeon.targets.quantization.tflite.kernels import KERNELS
from protosurgeon.targets.quantization.tflite.network import Network

SAMPLES = normal(12, 8, 8, 4)
PADDINGS = [[0, 0], [1, 2], [2, 1], [0, 0]]
NO_CROPS = [[0, 0], [0, 0]]


def transposed_convolution(x):
    spread = tf.nn.conv2d_transpose(x, normal(2, 2, 3, 8), [1, 16, 16, 3], 2)
    return spread + normal(3)


def parametric_relu(x):
    return tf.nn.relu(x) + normal(1, 1, 8) * tf.nn.relu(-x)


USES = {
    "ABS": tf.abs,
    "ADD": lambda x: x + normal(8, 8, 8),
    "ARG_MAX": lambda x: tf.argmax(x, -1),
    "ARG_MIN": lambda x: tf.argmin(x, -1),
    "AVERAGE_POOL_2D": lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"),
    "BATCH_MATMUL": lambda x: x[0] @ tf.tanh(x[0]),
    "BATCH_TO_SPACE_ND": lambda x: tf.batch_to_space_nd(
        tf.reshape(x, [4, 4, 4, 8]), [2, 2], NO_CROPS
    ),
    "CONCATENATION": lambda x: tf.concat([x, tf.tanh(x)], -1),
    "CONV_2D": lambda x: convolve(x, size=3),
    "DEPTH_TO_SPACE": lambda x: tf.depth_to_space(x, 2),
    "DEPTHWISE_CONV_2D": lambda x: tf.nn.depthwise_conv2d(x, normal(3, 3, 8, 2), [1] * 4, "SAME"),
    "ELU": tf.nn.elu,
    "EXP": lambda x: tf.exp(tf.tanh(x)),
    "FULLY_CONNECTED": lambda x: tf.reshape(x, [8, 64]) @ normal(64, 5) + normal(5),
    "GATHER": lambda x: tf.gather(x, [3, 0, 3], axis=2),
    "GELU": lambda x: tf2.nn.gelu(x, approximate=True),
    "HARD_SWISH": lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "L2_NORMALIZATION": lambda x: tf.nn.l2_normalize(x, -1),
    "LEAKY_RELU": tf.nn.leaky_relu,
    "LOG_SOFTMAX": tf.nn.log_softmax,
    "LOGISTIC": tf.sigmoid,
    "MAX_POOL_2D": lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
    "MAXIMUM": lambda x: tf.maximum(x, normal(8)),
    "MEAN": lambda x: tf.reduce_mean(x, 1),
    "MINIMUM": lambda x: tf.minimum(x, normal(8)),
    "MIRROR_PAD": lambda x: tf.pad(x, PADDINGS, "REFLECT"),
    "MUL": lambda x: x * tf.tanh(x),
    "PACK": lambda x: tf.stack([x[0], tf.tanh(x)[0]]),
    "PAD": lambda x: tf.pad(x, PADDINGS),
    "PADV2": lambda x: tf.pad(x, PADDINGS, constant_values=9),
    "PRELU": lambda x: parametric_relu(tf.abs(x) - 1),
    "REDUCE_MAX": lambda x: tf.reduce_max(x, 1),
    "REDUCE_MIN": lambda x: tf.reduce_min(x, 1),
    "RELU": tf.nn.relu,
    "RELU6": tf.nn.relu6,
    "RELU_N1_TO_1": lambda x: tf.clip_by_value(x, -1, 1),
    "RESHAPE": lambda x: tf.reshape(x, [2, -1]),
    "RESIZE_BILINEAR": lambda x: tf2.image.resize(x, [11, 13]),
    "RESIZE_NEAREST_NEIGHBOR": lambda x: tf2.image.resize(x, [16, 16], "nearest"),
    "RSQRT": lambda x: tf.rsqrt(tf.abs(x) + 1),
    "SLICE": lambda x: tf.slice(x, [0, 1, 2, 3], [1, 3, 3, 3]),
    "SOFTMAX": tf.nn.softmax,
    "SPACE_TO_BATCH_ND": lambda x: tf.space_to_batch_nd(x, [2, 2], [[1, 1], [0, 0]]),
    "SPACE_TO_DEPTH": lambda x: tf.space_to_depth(x, 2),
    "SPLIT": lambda x: tf.add(*tf.split(x, 2, -1)),
    "SPLIT_V": lambda x: tf.add(*tf.split(x, [1, 7], -1)),
    "SQUARED_DIFFERENCE": lambda x: tf.squared_difference(tf.tanh(x), normal(8)),
    "STRIDED_SLICE": lambda x: x[:, ::2, 1:],
    "SUB": lambda x: normal(8, 8, 8) - x,
    "SUM": lambda x: tf.reduce_sum(x, 1),
    "TANH": tf.tanh,
    "TRANSPOSE": lambda x: tf.transpose(x, [0, 3, 1, 2]),
    "TRANSPOSE_CONV": transposed_convolution,
    "UNPACK": lambda x: tf.add_n(tf.unstack(x, axis=1)),
}
ON_OPEN_SIZES = ("EXPAND_DIMS", "SHAPE", "SQUEEZE")
"""Names the ops that the converter folds away where all sizes are known."""


@pytest.fixture(scope="module")
def source():
    def make():
        features = convolve(placeholder("x", (1, 8, 8, 4)))
        for kind, use in USES.items():
            with tf.name_scope(f"use_of_{kind}"):
                result = use(features)
            tf.identity(result, name=f"out/{kind}")

    return build(make)


@pytest.fixture(scope="module")
def result(source):
    return quantized(source, SAMPLES, outputs=[f"out/{kind}" for kind in USES], max_error=INF)


@pytest.fixture(scope="module", params=["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "BUILTIN_REF"])
def values(request, source, result):
    """Holds what TensorFlow and each set of LiteRT's kernels give, by the op under test."""
    names = [f"out/{kind}" for kind in USES]
    expected = run(source, names, {"x": SAMPLES[:1]})
    interpreter = Interpreter(
        model_content=result.exported, experimental_op_resolver_type=OpResolverType[request.param]
    )
    actual = interpreter.get_signature_runner()(x=SAMPLES[:1])
    return {kind: (one, actual[f"out/{kind}"]) for kind, one in zip(USES, expected, strict=True)}


def converter_for(source, outputs):
    spec = tf.TensorSpec((1, 8, 8, 4), name="x")
    output_specs = [tf.TensorSpec(None, name=name) for name in outputs]
    converter = tf.lite.TFLiteConverter(source, [spec], output_specs)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    return converter


def int8_versions(found):
    """Returns the highest version that each kind of operator has where it reads int8."""
    versions = {}
    for operator in found:
        if any(tensor.dtype == "int8" for tensor in operator.inputs):
            versions[operator.kind] = max(operator.version, versions.get(operator.kind, 0))
    return versions


def test_each_kernel_has_a_use():
    assert {*USES, *ON_OPEN_SIZES} == set(KERNELS)


def test_nothing_computes_on_floats(result):
    assert result.quantization.float_ops == []


@pytest.mark.parametrize("kind", USES)
def test_a_kernel_computes_in_int8_what_tensorflow_does(kind, result, values):
    assert kind in int8_versions(operators(result))
    expected, actual = values[kind]
    assert actual.shape == expected.shape
    if expected.dtype.kind == "i":
        assert np.mean(actual == expected) > 0.9
    else:
        assert np.abs(actual - expected).mean() < 0.01 * np.ptp(expected)


def test_the_ops_on_open_sizes_compute_in_int8():
    def make():
        features = convolve(placeholder("x", (None, None, 1, 4)))
        rows = tf.tanh(tf.expand_dims(tf.sigmoid(tf.squeeze(features, 2)), 1))
        tf.identity(rows, name="y")
        tf.identity(tf.shape(rows), name="sizes")

    source = build(make)
    x = normal(5, 7, 1, 4)
    result = quantized(source, x, outputs=["y", "sizes"], max_error=INF)
    assert set(ON_OPEN_SIZES) <= set(int8_versions(operators(result)))
    actual = run_file(result, x=x)
    np.testing.assert_allclose(actual["y"], run(source, "y", {"x": x}), atol=0.02)
    assert actual["sizes"].tolist() == [5, 1, 7, 8]


def test_operators_ask_for_the_versions_that_the_converter_gives_them(source, result):
    converter = converter_for(source, [f"out/{kind}" for kind in USES])
    converter.representative_dataset = lambda: ([sample[None]] for sample in SAMPLES)
    theirs = int8_versions(Network.parse(converter.convert()).main.operators)

    ours = int8_versions(operators(result))
    common = ours.keys() & theirs.keys()
    assert len(common) > 0.9 * len(USES)
    assert {kind: ours[kind] for kind in common} == {kind: theirs[kind] for kind in common}


def test_dynamic_layers_are_those_of_the_converter_and_run_without_a_delegate():
    source = graph_of(lambda x: dense(convolve(x, 64, size=3), 32), (1, 8, 8, 4))
    result = quantized(source, None, quantize="dynamic")
    theirs = Network.parse(converter_for(source, ["y"]).convert()).main.operators
    assert int8_versions(operators(result)) == int8_versions(theirs) != {}

    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=result.exported, experimental_op_resolver_type=resolver)
    y = interpreter.get_signature_runner()(x=SAMPLES[:1])["y"]
    np.testing.assert_allclose(y, run(source, "y", {"x": SAMPLES[:1]}), atol=0.06)
