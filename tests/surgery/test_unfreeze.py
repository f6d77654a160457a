"""Unfreezing makes variables of the weights, and of nothing else."""

import numpy as np
import plain_tensorflow
import pytest
from support import (
    TESTDATA,
    assert_close,
    build,
    is_runnable_graph,
    normal,
    placeholder,
    shared,
    tf,
)

import protosurgeon as ps

X = normal(2, 3)
W = normal(3, 3)
KERNELS = [normal(3, 40), normal(40, 40)]


def variable_names(model):
    return [node.name for node in model.variables]


def has_float_weights(facts):
    return is_runnable_graph(facts) and "eight-bit" not in facts["notes"] and facts["inputs"]


@shared("corpus", has_float_weights)
def test_unfreezing_and_freezing_again_keeps_the_outputs(case, tmp_path):
    assert ps.unfreeze(case.model, output=tmp_path / "trainable").variables
    case.assert_computed_by(ps.freeze(tmp_path / "trainable", **case.loading))


def test_shapes_axes_and_epsilons_stay_constants():
    def make():
        x = tf.reshape(placeholder(), [-1, 3])
        normalized = x * tf.rsqrt(tf.reduce_mean(x * x, 1, keepdims=True) + 1e-6)
        scaled = normalized * tf.constant(normal(3), name="gain")
        clipped = tf.clip_by_value(scaled, -normal(3), 9)
        product = clipped @ tf.constant(normal(3, 1), name="w")
        tf.nn.bias_add(product, tf.constant([1.0], name="b"))

    assert variable_names(ps.unfreeze(build(make), verify=True)) == ["gain", "w", "b"]


def test_only_and_keep():
    result = ps.unfreeze(TESTDATA / "a.pb", only="dense/*", keep="*/bias")
    assert variable_names(result) == ["dense/kernel"]
    with pytest.raises(ps.SurgeryError, match="no float constant like 'flat/shape'"):
        ps.unfreeze(TESTDATA / "a.pb", only="flat/shape")


# With functional control flow, the inner weight lies in a function, where no variable can be.
@pytest.mark.parametrize(("v1_flow", "expected"), [(True, 2), (False, 1)])
def test_a_weight_that_is_used_inside_a_loop_and_a_branch(v1_flow, expected):
    def make():
        outer = tf.constant(W, name="outer")

        def step(i, h):
            h = h @ outer
            return i + 1, tf.cond(h[0, 0] > 0, lambda: h @ normal(3, 3, seed=1), lambda: h)

        _, result = tf.while_loop(lambda i, _: i < 3, step, (0, placeholder()))
        tf.identity(result, name="y")

    assert len(ps.unfreeze(build(make, v1_flow=v1_flow), verify=True).variables) == expected


def initialized(prefix, restore):
    """Returns the variables' values after their initializers have run."""
    with tf.Graph().as_default(), tf.Session() as session:
        saver = tf.train.import_meta_graph(f"{prefix}.meta")
        if restore:
            saver.restore(session, str(prefix))
        session.run(tf.global_variables_initializer())
        return np.concatenate(session.run(tf.global_variables()))


def two_layers():
    return build(lambda: tf.identity(placeholder() @ KERNELS[0] @ KERNELS[1], name="y"))


def test_the_initializers_hold_the_weights(tmp_path):
    ps.unfreeze(two_layers(), output=tmp_path)
    assert_close(initialized(tmp_path / "model", restore=False), np.concatenate(KERNELS))


def test_the_initializers_of_weights_too_large_for_the_graph_leave_them_alone(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("protosurgeon.surgery.unfreeze.MAX_INITIAL_BYTES", 1000)
    result = ps.unfreeze(two_layers())
    assert "Their initializers do nothing" in " ".join(result.notes)
    ps.optimize(result, output=tmp_path, format="checkpoint")
    assert_close(initialized(tmp_path / "model", restore=True), np.concatenate(KERNELS))
    with pytest.raises(tf.errors.FailedPreconditionError):
        initialized(tmp_path / "model", restore=False)


def dense_layer(activation):
    return build(lambda: tf.identity(activation(placeholder() @ W), name="y"))


@pytest.mark.parametrize(
    "forward", [tf.sign, lambda x: x * tf.sigmoid(-x)], ids=["sign", "almost swish"]
)
def test_a_custom_gradient_that_is_lost_is_named(forward):
    activation = tf.custom_gradient(lambda x: (forward(x), tf.identity))
    assert "cannot flow through" in ps.unfreeze(dense_layer(activation)).notes[-1]


def test_swish_trains(tmp_path):
    result = ps.unfreeze(dense_layer(tf.nn.swish), output=tmp_path / "out")
    assert "standard gradient of swish" in result.notes[-1]
    with plain_tensorflow.opened(tmp_path / "out") as (session, tensor):
        (gradient,) = tf.gradients(tensor("y"), tf.trainable_variables())
        actual = session.run(gradient, {"x:0": X})
    product = X @ W
    sigmoid = 1 / (1 + np.exp(-product))
    assert_close(actual, X.T @ (sigmoid * (1 + product * (1 - sigmoid))))
