"""An exported file is covered as a graph is."""

import numpy as np
import pytest
from networks import graph_of, network
from support import normal, tf

import protosurgeon as ps
from protosurgeon.targets.target import Target

TARGETS = pytest.mark.parametrize("target", ["onnx", "litert"])


@pytest.fixture
def convert_instead(target, monkeypatch):
    """Returns a function that makes `export` convert another graph than it has lowered."""

    def instead(graph_def):
        other = ps.export(graph_def, target=target, verify=False)
        convert = Target.convert
        monkeypatch.setattr(Target, "convert", lambda self, _: convert(self, other))

    return instead


def sleeping(gain, activation=tf.tanh):
    """Returns a network whose tail no input wakes."""

    def head(hidden):
        logits = tf.nn.bias_add(activation(hidden) @ normal(3, 6), [-30.0] * 6, name="logits")
        return tf.maximum(tf.sigmoid(logits) - 0.5, 0.0) * gain

    return network(head)


@TARGETS
def test_a_tail_that_no_input_wakes_is_fed_inside_the_file(target, convert_instead):
    verification = ps.export(sleeping(2.0), target=target).verification
    assert verification.ok
    assert verification.tried.cuts > 0
    convert_instead(sleeping(3.0))
    with pytest.raises(ps.VerificationError, match="with values fed at 'logits'"):
        ps.export(sleeping(2.0), target=target)


@TARGETS
def test_a_large_fault_before_a_tail_that_no_input_wakes_is_found(target, convert_instead):
    convert_instead(sleeping(2.0, tf.cos))
    with pytest.raises(ps.VerificationError, match="hides a difference further up: 'logits'"):
        ps.export(sleeping(2.0), target=target)


@TARGETS
def test_a_fault_that_a_label_hides_is_found_inside_the_file(target, convert_instead):
    def labels(factor):
        return network(lambda h: tf.argmax(tf.tanh(h) @ (normal(3, 6) * factor), 1))

    assert ps.export(labels(1.0), target=target).verification
    convert_instead(labels(1.02))
    with pytest.raises(ps.VerificationError, match="hides a difference"):
        ps.export(labels(1.0), target=target)


def sampling(gain):
    def head(hidden):
        noise = tf.random.normal(tf.shape(hidden), stddev=gain) + tf.random.uniform([3], -2, 2)
        return hidden + noise

    return network(head)


@TARGETS
def test_the_file_gets_the_random_numbers_of_the_graph(target, convert_instead):
    (found,) = ps.export(sampling(2.0), target=target).verification.outputs
    assert found.status == "match"
    convert_instead(sampling(2.1))
    with pytest.raises(ps.VerificationError):
        ps.export(sampling(2.0), target=target)


@TARGETS
def test_the_logits_of_a_sampled_class_are_compared(target, convert_instead):
    def sampled(factor):
        return network(lambda h: tf.random.categorical(tf.tanh(h) * factor, 1))

    assert ps.export(sampled(2.0), target=target).verification
    convert_instead(sampled(3.0))
    with pytest.raises(ps.VerificationError):
        ps.export(sampled(2.0), target=target)


@pytest.mark.parametrize("target", ["onnx"])
@pytest.mark.parametrize(("width", "new_width"), [(470, 300), (640, 224)])
def test_a_runtime_may_round_a_sampling_position(width, new_width, target, convert_instead):
    def resized(gain):
        def compute(x):
            return tf.image.resize_bilinear(x, [8, new_width], half_pixel_centers=True) * gain

        return graph_of(compute, (1, 30, width, 3))

    assert ps.export(resized(2.0), target=target).verification
    convert_instead(resized(2.002))
    with pytest.raises(ps.VerificationError):
        ps.export(resized(2.0), target=target)


DISCRETE = {
    "argmax": (lambda x: tf.argmax(x, 1), "float32"),
    "a mask": (lambda x: tf.not_equal(x, 0), "int32"),
    "count_nonzero": (lambda x: tf.count_nonzero(x, 1), "int32"),
    "any": (lambda x: tf.reduce_any(x > 2, 1), "float32"),
}


@pytest.mark.parametrize(("compute", "dtype"), DISCRETE.values(), ids=DISCRETE)
@pytest.mark.parametrize("is_given", [False, True])
def test_discrete_outputs_are_proved(compute, dtype, is_given):
    feeds = {"x": np.ones((2, 3), dtype)} if is_given else None
    assert ps.export(graph_of(compute, dtype=dtype), target="onnx", feeds=feeds).verification


def test_an_export_with_unexercised_nodes_is_written_and_names_them(tmp_path):
    source = graph_of(lambda x: tf.is_inf(x))
    path = tmp_path / "model.onnx"
    verification = ps.export(source, target="onnx", output=path).verification
    assert path.exists()
    assert not verification
    assert verification.outputs[0].unexercised == ("y",)


def test_an_export_of_which_nothing_was_proved_is_not_written(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(ps.VerificationError, match="Nothing was proved"):
        ps.export(graph_of(lambda x: x * np.nan), target="onnx", output=path)
    assert not path.exists()


@TARGETS
def test_the_first_node_that_diverges_in_the_file_is_named(target, convert_instead):
    def layers(factor):
        def head(hidden):
            biased = tf.nn.bias_add(hidden, [1.0, 2.0, 3.0])
            scaled = tf.multiply(tf.sin(biased, name="before"), factor, name="scaled")
            return tf.exp(tf.cos(scaled, name="after"))

        return network(head)

    convert_instead(layers(3.0))
    with pytest.raises(ps.VerificationError, match="first node that diverges is 'scaled'"):
        ps.export(layers(2.0), target=target)
