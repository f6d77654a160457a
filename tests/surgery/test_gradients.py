"""A result that keeps its variables has the gradients of its source, in plain TensorFlow."""

import gc

import numpy as np
import pytest
from support import (
    assert_close,
    build,
    checkpoint,
    config,
    function,
    normal,
    placeholder,
    tf,
    variable,
)
from tensorflow.python.framework.function import Defun

import protosurgeon as ps

X = normal(2, 3)
W = normal(3, 3)


def straight_through(h):
    return h + tf.stop_gradient(tf.round(h) - h)


def stopped_in_a_function(h):
    return function(lambda g: g * tf.stop_gradient(g))(h)


def overridden_gradient(h):
    with tf.get_default_graph().gradient_override_map({"Sign": "Identity"}):
        return tf.sign(h)


def own_gradient_function(h):
    @Defun(tf.float32, tf.float32)
    def steeper(x, upstream):
        return upstream * 5

    @Defun(tf.float32, grad_func=steeper)
    def sine(x):
        return tf.sin(x)

    return sine(h)


def branch(h):
    return tf.cond(tf.size(h) > 0, lambda: tf.sin(h), lambda: h * 2)


def loop(h, activation=tf.sin):
    _, result = tf.while_loop(lambda i, _: i < 3, lambda i, g: (i + 1, activation(g * h)), (0, h))
    return result


def branch_in_a_loop(h):
    return loop(h, activation=branch)


LAYERS = pytest.mark.parametrize(
    ("layer", "v1_flow"),
    [
        (straight_through, True),
        (stopped_in_a_function, True),
        (overridden_gradient, True),
        (own_gradient_function, True),
        (branch, True),
        (branch, False),
        (loop, True),
        (loop, False),
        (branch_in_a_loop, True),
    ],
)
BOTH_KINDS = pytest.mark.parametrize("resource", [False, True], ids=["ref", "resource"])


def network(layer, weights, gain):
    tf.identity(layer(placeholder() @ weights) * gain, name="y")


def trained(folder, layer, v1_flow, resource):
    def make():
        network(layer, variable("w", W, resource), variable("gain", 3.0, resource))

    checkpoint(folder, make, v1_flow=v1_flow)
    return folder


def gradient(folder, output="y", weights="w"):
    """Returns the gradient of an output's sum with respect to a trainable variable."""
    prefix = tf.train.latest_checkpoint(str(folder))
    with tf.Graph().as_default() as graph:
        saver = tf.train.import_meta_graph(f"{prefix}.meta")
        if any(op.type.endswith("While") for op in graph.get_operations()):
            gc.collect()  # An earlier graph's gradient functions would clash with their namesakes.
        trainable = {one.op.name: one for one in tf.trainable_variables()}
        # The gradient of a While changes that node, so it comes before the session.
        (symbolic,) = tf.gradients(graph.get_tensor_by_name(f"{output}:0"), trainable[weights])
        with tf.Session(config=config()) as session:
            saver.restore(session, prefix)
            value = session.run(symbolic, {"x:0": X})
    assert np.abs(value).max() > 0.1
    return value


@LAYERS
@BOTH_KINDS
def test_extracting_merging_and_averaging_keep_gradients(layer, v1_flow, resource, tmp_path):
    source = trained(tmp_path / "source", layer, v1_flow, resource)
    expected = gradient(source)

    ps.extract(source, outputs="y", output=tmp_path / "part", format="checkpoint")
    assert_close(gradient(tmp_path / "part"), expected)

    parts = {"a": source, "b": source}
    ps.merge(parts, share="x", combine="sum", output=tmp_path / "both", format="checkpoint")
    assert_close(gradient(tmp_path / "both", "combined", "b/w"), expected)

    ps.ensemble([source, source], weights="0.25,0.75", outputs="y", output=tmp_path / "ensemble")
    assert_close(gradient(tmp_path / "ensemble", "y", "model_1/w"), expected * 0.75)


@LAYERS
@BOTH_KINDS
def test_a_variable_that_is_not_frozen_keeps_its_gradient(layer, v1_flow, resource, tmp_path):
    source = trained(tmp_path / "source", layer, v1_flow, resource)
    result = tmp_path / "result"
    ps.freeze(source, outputs="y", keep="w", output=result, format="checkpoint")
    assert_close(gradient(result), gradient(source))


@pytest.mark.parametrize("layer", [straight_through, overridden_gradient, branch, loop])
def test_an_unfrozen_weight_gets_its_gradient_back(layer, tmp_path):
    frozen = build(lambda: network(layer, tf.constant(W, name="w"), 3.0), v1_flow=False)
    ps.unfreeze(frozen, output=tmp_path / "result")
    source = trained(tmp_path / "source", layer, v1_flow=False, resource=True)
    assert_close(gradient(tmp_path / "result"), gradient(source))
