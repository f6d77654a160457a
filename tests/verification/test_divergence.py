"""A mismatch names the first node that diverges."""

import pytest
from networks import W, graph_of, network, renamed, verdict
from support import build, function, normal, placeholder, tf

import protosurgeon as ps


def test_a_mismatch_names_the_first_node_that_diverges():
    found = verdict(
        network(lambda h: tf.exp(tf.tanh(h, name="act"))),
        network(lambda h: tf.exp(tf.sin(h, name="act"))),
    )
    assert found.status == "mismatch"
    assert found.first_divergence == "act"


def test_a_node_that_has_changed_its_name_with_its_op_is_blamed_and_not_the_next():
    def layers(activation):
        return network(lambda h: tf.exp(activation(tf.cos(h)) @ W, name="last"))

    assert verdict(layers(tf.tanh), layers(tf.sin)).first_divergence == "Tanh"
    assert verdict(layers(tf.tanh), renamed(layers(tf.sin))).first_divergence == "Tanh"
    assert verdict(layers(tf.tanh), layers(lambda x: x)).first_divergence == "Tanh"


def test_a_node_is_blamed_through_a_last_layer_that_has_lost_its_zero_bias():
    def layers(activation):
        return network(lambda h: tf.nn.bias_add(activation(h) @ W, [0.0, 0.0, 0.0]))

    assert verdict(layers(tf.tanh), ps.optimize(layers(tf.sin))).first_divergence == "Tanh"


def test_one_wrong_value_in_a_large_weight():
    def wide(weights):
        return build(lambda: tf.matmul(placeholder(), weights, name="y"))

    weights = normal(3, 40_000)
    other = weights.copy()
    other[2, -1] += 1
    assert ps.verify(wide(weights), wide(weights))
    assert ps.verify(wide(weights), wide(other)).outputs[0].first_divergence == "y/b"


def test_a_node_in_a_called_function_is_named_as_the_function_does():
    def calling(activation):
        def head(hidden):
            return tf.exp(activation(hidden, name="act"))

        return network(function(head))

    found = verdict(calling(tf.tanh), calling(tf.sin))
    assert found.first_divergence == "act"
    assert "(Tanh), in the function 'head'." in found.detail


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_node_in_a_loop_is_named(v1_flow):
    def looping(activation):
        def step(index, value):
            return index + 1, tf.cos(activation(value * 2, name="act"))

        def loop(x):
            return tf.while_loop(lambda index, _: index < 3, step, [0, x])[1]

        return graph_of(loop, v1_flow=v1_flow)

    assert verdict(looping(tf.tanh), looping(tf.sin)).first_divergence.endswith("act")


def test_a_node_in_a_branch_is_named():
    def branching(activation):
        def choose(x):
            flag = placeholder("wide", (), "bool")
            return tf.cond(flag, lambda: activation(x, name="act") + 1, lambda: x)

        return graph_of(choose, v1_flow=False)

    found = verdict(branching(tf.tanh), branching(tf.sin))
    assert found.first_divergence == "act"
    assert "'wide' set to true" in found.detail


def test_a_harmless_difference_further_up_is_not_blamed():
    def scaled(factor, activation):
        def head(hidden):
            undone = tf.multiply(tf.multiply(hidden, factor, name="scaled"), 1 / factor, "undone")
            return activation(undone, name="act")

        return network(head)

    assert verdict(scaled(2.0, tf.tanh), scaled(4.0, tf.sin)).first_divergence == "act"
