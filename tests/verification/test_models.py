"""Two models are compared at the ends that stand for each other."""

import numpy as np
import pytest
from networks import network, verdict
from support import build, function, placeholder, tf, tf2

import protosurgeon as ps


def test_equal_graphs_match_and_the_error_is_measured():
    found = verdict(network(lambda h: h + 0.0), network(lambda h: h + 5e-5))
    assert found.status == "match"
    assert found.error == pytest.approx(5e-5, rel=0.01)
    assert not ps.verify(network(lambda h: h + 0.0), network(lambda h: h + 5e-5), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "head", [lambda h: h[:, :1] * 1, lambda h: tf.cast(h, tf.float64), lambda h: h * np.nan]
)
def test_other_shapes_dtypes_and_nans_are_mismatches(head):
    assert verdict(network(), network(head)).status == "mismatch"


def test_a_result_that_goes_wrong_on_its_second_run():
    def counting(h):
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        seen = table.lookup(np.int64(0))
        with tf.control_dependencies([table.insert(np.int64(0), seen + 1)]):
            return h + seen

    assert verdict(network(), network(counting)).status == "mismatch"


def test_set_and_input_shape_apply_to_the_reference():
    reference = network(lambda h: h * placeholder("gain", ()), shape=(1, 3))
    result = network(lambda h: h * 3, shape=(5, 3))
    assert ps.verify(reference, result, set={"gain": 3}, input_shape=["x=5,3"])
    assert not ps.verify(reference, result, set=["gain=4"], input_shape=["x=5,3"])


def test_a_constant_in_the_result_is_not_hidden_by_feeding_it():
    reference = network(lambda h: h * placeholder("gain", ()))
    result = network(lambda h: h * tf.constant(3.0, name="gain"))
    assert not ps.verify(reference, result, set={"gain": 4})


def test_lone_inputs_and_outputs_pair_up_whatever_their_names():
    other = ps.load(network())
    other.graph.rename({"x": "input", "y": "output"})
    assert ps.verify(network(), other)
    assert ps.verify(network(), other, inputs="x=input", outputs="y=output")


def test_only_what_the_outputs_need_is_run():
    graph_def = network()
    graph_def.node.add(name="training_only", op="Mine", input=["y"])
    assert ps.verify(graph_def, network(), outputs="y")


def test_a_result_that_cannot_run_is_a_mismatch_and_a_reference_a_refusal():
    failing = network(lambda h: tf.check_numerics(h * np.nan, "boom"))
    assert "boom" in verdict(network(), failing).detail
    with pytest.raises(ps.RunError, match=r"boom.*--feeds"):
        ps.verify(failing, network())


def test_every_port_of_an_output_node_is_compared():
    forward = build(lambda: tf.math.top_k(placeholder(), 2, name="y"))
    backward = build(lambda: tf.math.top_k(placeholder()[:, ::-1], 2, name="y"))
    assert verdict(forward, forward, outputs="y").output == "y"
    verdicts = ps.verify(forward, backward, outputs="y").outputs
    assert [(one.output, one.status) for one in verdicts] == [("y", "match"), ("y:1", "mismatch")]


def test_a_result_that_takes_fewer_batch_sizes_differs():
    found = verdict(network(), network(shape=(2, 3)))
    assert found.status == "mismatch"
    assert "The reference runs with 'x[1,3]'" in found.detail
    assert ps.verify(network(shape=(2, 3)), network())


def test_a_result_that_has_lost_an_output_differs():
    def with_two_outputs(hidden):
        tf.exp(hidden, name="second")
        return hidden

    verdicts = ps.verify(network(with_two_outputs), network()).outputs
    assert {one.output: one.status for one in verdicts} == {"y": "match", "second": "mismatch"}
    assert ps.verify(network(with_two_outputs), network(), outputs="y")
    assert ps.verify(network(), network(with_two_outputs))


def test_a_loss_that_needs_labels_is_no_lost_output():
    def with_a_loss(hidden):
        tf.reduce_sum(hidden * placeholder("labels"), name="cost")
        return hidden

    assert ps.verify(network(with_a_loss), network())


def saved_with_signatures(folder, **factors):
    module = tf.Module()
    spec = tf.TensorSpec([None, 3], name="x")
    signatures = {
        key: function(lambda x, factor=factor: {"y": x * factor}).get_concrete_function(spec)
        for key, factor in factors.items()
    }
    tf2.saved_model.save(module, str(folder), signatures)
    return folder


def test_every_signature_is_compared(tmp_path):
    reference = saved_with_signatures(tmp_path / "a", serving_default=2.0, other=3.0)
    wrong = saved_with_signatures(tmp_path / "b", serving_default=2.0, other=4.0)
    lacking = saved_with_signatures(tmp_path / "c", serving_default=2.0)

    def statuses(result):
        return {one.output: one.status for one in ps.verify(reference, result).outputs}

    assert ps.verify(reference, reference)
    assert statuses(wrong) == {"serving_default: y": "match", "other: y": "mismatch"}
    assert statuses(lacking) == {"serving_default: y": "match", "other": "mismatch"}
    assert ps.verify(reference, wrong, signature="serving_default")


def with_a_custom_op(before=tf.tanh, after=tf.exp):
    graph_def = network(lambda h: after(tf.negative(before(h), name="mine")))
    (node,) = [node for node in graph_def.node if node.name == "mine"]
    node.op = "Mine"
    return graph_def


def test_a_custom_op_is_named_and_all_around_it_is_compared():
    found = verdict(with_a_custom_op(), with_a_custom_op())
    assert found.status == "unproved"
    assert found.unexercised == ("mine",)
    assert ps.verify(with_a_custom_op(), with_a_custom_op(before=tf.sin)).differs
    assert ps.verify(with_a_custom_op(), with_a_custom_op(after=tf.sin)).differs


def test_an_op_without_a_cpu_kernel_is_named_and_all_around_it_is_compared():
    def reduced(after):
        def head(hidden):
            shared = tf.raw_ops.CrossReplicaSum(input=hidden, group_assignment=[[0]], name="on_tpu")
            return after(shared)

        return network(head)

    assert verdict(reduced(tf.exp), reduced(tf.exp)).unexercised == ("on_tpu",)
    assert ps.verify(reduced(tf.exp), reduced(tf.sin)).differs


def test_the_report_says_in_a_line_what_was_tried():
    verification = ps.verify(network(lambda h: h + h), network(lambda h: h * 2))
    tried = verification.tried
    assert tried.identical == 2
    assert tried.exercised == 1
    assert tried.unexercised == 0
    assert str(verification).splitlines()[-2:] == [
        f"Ran {tried.trials} trials ({tried.shapes} shapes, {tried.ranges} ranges of values). "
        "Nodes: 2 identical, 1 exercised.",
        "Verified.",
    ]
