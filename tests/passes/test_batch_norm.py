import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, tf

import protosurgeon as ps

IMAGE = normal(2, 6, 6, 4)
GAMMA = normal(8, seed=0)
BETA = normal(8, seed=1)
MEAN = normal(8, seed=2)
VARIANCE = normal(8) ** 2 + 0.1

LAYERS = {
    "Conv2D": lambda x: tf.nn.conv2d(x, normal(3, 3, 4, 8), 2, "SAME"),
    "DepthwiseConv2dNative": lambda x: tf.nn.depthwise_conv2d(
        x, normal(3, 3, 4, 2), [1] * 4, "VALID"
    ),
    "Conv2DBackpropInput": lambda x: tf.nn.conv2d_transpose(
        x, normal(3, 3, 8, 4), [2, 12, 12, 8], 2
    ),
}


def fused(op, **options):
    arguments = {
        "scale": GAMMA,
        "offset": BETA,
        "mean": MEAN,
        "variance": VARIANCE,
        "epsilon": 0.05,
        "is_training": False,
    }
    return lambda x: getattr(tf.raw_ops, op)(x=x, **arguments | options)[0]


NORMS = {
    **{op: fused(op) for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")},
    "spelled out": lambda x: tf.nn.batch_normalization(x, MEAN, VARIANCE, BETA, GAMMA, 0.05),
    "standardized": lambda x: (x - MEAN) / np.sqrt(VARIANCE) * GAMMA + BETA,
}


def left_of(compute, x=IMAGE):
    """Returns the ops that `optimize` leaves, once the numbers are seen to hold."""
    graph_def = build(lambda: tf.identity(compute(placeholder(shape=x.shape)), name="y"))
    result = ps.optimize(graph_def, outputs="y")
    assert_close(run(result, "y", {"x": x}), run(graph_def, "y", {"x": x}))
    return sorted(op for op in ops_of(result) if op not in ("Const", "Placeholder"))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "bias",
    [lambda x: x, lambda x: tf.nn.bias_add(x, MEAN * 2), lambda x: x + MEAN.reshape(1, 1, 1, 8)],
)
def test_a_norm_folds_into_the_layer_before(layer, norm, bias):
    assert left_of(lambda x: NORMS[norm](bias(LAYERS[layer](x)))) == ["BiasAdd", layer]


@pytest.mark.parametrize("transposed", [False, True])
def test_matmul(transposed):
    def compute(x):
        return NORMS["spelled out"](tf.matmul(x, normal(8, 8), transpose_b=transposed))

    assert left_of(compute, normal(2, 8)) == ["BiasAdd", "MatMul"]


def test_through_an_atrous_convolution():
    def compute(x):
        return NORMS["FusedBatchNormV3"](tf.nn.atrous_conv2d(x, normal(3, 3, 4, 8), 2, "SAME"))

    assert "FusedBatchNormV3" not in left_of(compute)


def test_through_a_concat():
    def compute(x):
        halves = [tf.nn.conv2d(x, normal(1, 1, 4, 4, seed=seed), 1, "SAME") for seed in (0, 1)]
        return NORMS["FusedBatchNormV3"](tf.concat(halves, 3))

    assert "FusedBatchNormV3" not in left_of(compute)


@pytest.mark.parametrize("scale_after", [True, False])
def test_the_oldest_norm(scale_after):
    def make():
        tf.identity(LAYERS["Conv2D"](placeholder(shape=IMAGE.shape)), name="conv")

    model = ps.load(build(make, producer=8))
    options = {"variance_epsilon": 0.05, "scale_after_normalization": scale_after}
    model.graph.add(
        "BatchNormWithGlobalNormalization", "conv", MEAN, VARIANCE, BETA, GAMMA, name="y", **options
    )
    assert "BatchNormWithGlobalNormalization" not in ops_of(ps.optimize(model, verify=True))


def test_a_shared_kernel_is_copied():
    def compute(x):
        kernel = tf.constant(normal(1, 1, 4, 8))
        normalized = NORMS["FusedBatchNormV3"](tf.nn.conv2d(x, kernel, 1, "SAME"))
        return normalized + tf.nn.conv2d(-x, kernel, 1, "SAME")

    assert "FusedBatchNormV3" not in left_of(compute)


@pytest.mark.parametrize(
    ("stays", "compute"),
    [
        ("FusedBatchNormV3", lambda y: NORMS["FusedBatchNormV3"](y) + y),
        ("FusedBatchNormV3", fused("FusedBatchNormV3", is_training=True)),
        ("FusedBatchNormV3", fused("FusedBatchNormV3", data_format="NCHW")),
        ("Mul", lambda y: y * GAMMA.reshape(8, 1)),
        ("Mul", lambda y: y * GAMMA.reshape(1, 1, 1, 1, 8)),
        ("RealDiv", lambda y: tf.tanh(y / np.where(np.arange(8) > 0, GAMMA, 0))),
    ],
)
def test_where_it_must_not_fold(stays, compute):
    def after_a_layer(x):
        return compute(tf.nn.conv2d(x, normal(1, 1, 4, 8), 1, "SAME"))

    assert stays in left_of(after_a_layer, normal(2, 8, 8, 4))


@pytest.mark.parametrize(("width", "products"), [(8, 0), (256, 4)])
def test_a_shared_kernel_is_copied_only_where_that_is_cheap(width, products):
    def make():
        x = placeholder(shape=(None, width))
        kernel = tf.constant(normal(width, width) / width)
        for seed in range(4):
            x = tf.tanh(x @ kernel * normal(width, seed=seed))
        tf.identity(x, name="y")

    result = ps.optimize(build(make))
    feeds = {"x": normal(2, width)}
    assert ops_of(result).count("Mul") == products
    assert_close(run(result, "y", feeds), run(build(make), "y", feeds))


def test_a_shift_does_not_become_a_bias_along_spread_channels():
    def body():
        layer = tf.nn.conv2d(
            placeholder(shape=(2, 3, 2, 2)), normal(1, 1, 3, 2), 1, "SAME", data_format="NCHW"
        )
        tf.add(tf.batch_to_space_nd(layer, [2], [[0, 0]]), 1.0, name="y")

    assert not ps.optimize(build(body)).graph.find(op="BiasAdd")


def test_moving_statistics_are_used_on_request_while_the_other_outputs_are_read():
    def make(is_training):
        x = placeholder(shape=(2, 3, 3, 8))
        statistics = {"scale": GAMMA, "offset": BETA, "mean": MEAN, "variance": VARIANCE}
        outputs = tf.raw_ops.FusedBatchNormV3(x=x, is_training=is_training, **statistics)
        tf.identity(outputs[0], name="y")
        tf.identity(outputs[1], name="batch_mean")

    result = ps.transform(build(lambda: make(True)), "use_moving_statistics")
    feeds = {"x": normal(2, 3, 3, 8)}
    assert result.graph["batch_mean"].inputs[0].node.op == "FusedBatchNormV3"
    assert_close(run(result, "y", feeds), run(build(lambda: make(False)), "y", feeds))
