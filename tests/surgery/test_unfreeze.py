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


def variables(model):
    return [node.name for node in model.variables]


@shared(
    "corpus",
    lambda facts: (
        is_runnable_graph(facts) and "eight-bit" not in facts["notes"] and facts["inputs"]
    ),
)
def test_unfreezing_and_freezing_again_keeps_the_outputs(case, tmp_path):
    assert ps.unfreeze(case.model, output=tmp_path / "trainable").variables
    case.assert_computed_by(ps.freeze(tmp_path / "trainable", **case.loading))


def test_shapes_axes_and_epsilons_stay_constants():
    def make():
        x = tf.reshape(placeholder(), [-1, 3])
        x = (
            x
            * tf.rsqrt(tf.reduce_mean(x * x, 1, True) + 1e-6)
            * tf.constant(normal(3), name="gain")
        )
        tf.nn.bias_add(
            tf.clip_by_value(x, -normal(3), 9) @ tf.constant(normal(3, 1), name="w"),
            tf.constant([1.0], name="b"),
        )

    assert variables(ps.unfreeze(build(make), verify=True)) == ["gain", "w", "b"]


def test_only_and_keep():
    assert variables(ps.unfreeze(TESTDATA / "a.pb", only="dense/*", keep="*/bias")) == [
        "dense/kernel"
    ]
    with pytest.raises(ps.SurgeryError, match="no float constant like 'flat/shape'"):
        ps.unfreeze(TESTDATA / "a.pb", only="flat/shape")


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_weight_that_is_used_inside_a_loop_and_a_branch(v1_flow):
    def make():
        outer = tf.constant(normal(3, 3), name="outer")
        inner = lambda h: tf.cond(
            h[0, 0] > 0, lambda: h @ tf.constant(normal(3, 3, seed=1)), lambda: h
        )
        tf.identity(
            tf.while_loop(
                lambda i, _: i < 3, lambda i, h: (i + 1, inner(h @ outer)), (0, placeholder())
            )[1],
            name="y",
        )

    assert len(ps.unfreeze(build(make, v1_flow=v1_flow), verify=True).variables) == 1 + v1_flow


def test_the_initializers_of_small_and_large_variables_give_zeros(tmp_path):
    source = build(lambda: tf.identity(placeholder() @ normal(3, 40) @ normal(40, 40), name="y"))
    ps.unfreeze(source, output=tmp_path / "out", name="model")
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(str(tmp_path / "out/model.meta"))
        session.run(tf.global_variables_initializer())
        values = session.run(tf.global_variables())
    assert [(value.shape, value.any()) for value in values] == [((3, 40), False), ((40, 40), False)]


def test_swish_trains_and_another_custom_gradient_is_named(tmp_path):
    def unfrozen(activation):
        source = build(lambda: tf.identity(activation(placeholder() @ normal(3, 3)), name="y"))
        return ps.unfreeze(source, output=tmp_path / "out", force=True)

    assert (
        "cannot pass" in unfrozen(tf.custom_gradient(lambda x: (tf.sign(x), tf.identity))).notes[-1]
    )
    assert (
        "cannot pass"
        in unfrozen(tf.custom_gradient(lambda x: (x * tf.sigmoid(-x), tf.identity))).notes[-1]
    )
    assert "plain one of swish" in unfrozen(tf.nn.swish).notes[-1]
    with plain_tensorflow.opened(tmp_path / "out") as (session, _):
        (gradient,) = tf.gradients(
            session.graph.get_tensor_by_name("y:0"), tf.trainable_variables()
        )
        actual = session.run(gradient, {"x:0": normal(2, 3)})
    product = normal(2, 3) @ normal(3, 3)
    sigmoid = 1 / (1 + np.exp(-product))
    assert_close(actual, normal(2, 3).T @ (sigmoid * (1 + product * (1 - sigmoid))))
