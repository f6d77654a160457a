"""Tests the rounds of lowering, and what they make of loops and conds."""

from dataclasses import replace
from functools import partial

import pytest
from support import TESTDATA, assert_close, normal, ops_of, placeholder, python, run, tf
from targets.exports import IMAGE, graph_of

import protosurgeon as ps
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.targets import catalog
from protosurgeon.targets.limits.limit import Limit
from protosurgeon.targets.lowering import lower
from protosurgeon.targets.lowerings import activations, arithmetic
from protosurgeon.targets.obstacles import ObstacleError

with_both_kinds_of_control_flow = pytest.mark.parametrize("v1_flow", [True, False])


@pytest.mark.parametrize(
    ("target", "ops"),
    [
        ("tf1.15", {"LeakyRelu", "AddV2"}),
        ("tf1.7", {"Maximum", "Mul", "AddV2"}),
        ("tf1.4", {"Maximum", "Mul", "Add"}),
    ],
)
def test_a_target_lowers_only_what_it_refuses(target, ops):
    result = ps.export(graph_of(lambda x: tf.nn.leaky_relu(x) + x), target=target)
    assert set(ops_of(result)) - {"Placeholder", "Const"} == ops


def lowered(compute, *limits):
    """Returns a model that is lowered for a target with only these limits."""
    model = ps.load(graph_of(compute))
    model.outputs = {"y": "y"}
    target = replace(catalog.TARGETS["onnx"], limits=limits)
    lower(model, target, PassManager(model.graph))
    return model


def test_a_rule_serves_only_the_limit_that_lists_it():
    model = lowered(
        lambda x: tf.nn.softsign(tf.math.erfc(x)),
        Limit("is unwanted", ["Erfc"], lowerings=[activations.erfc, activations.softsign]),
        Limit("is unwanted", ["Softsign"]),
    )
    assert "Erfc" not in ops_of(model)
    assert "Softsign" in ops_of(model)


def test_lowerings_that_undo_each_other_are_an_error():
    with pytest.raises(
        ObstacleError, match=r"\(AddV2\) is new.*'older_add'.* does not reach a fixed point"
    ):
        lowered(
            lambda x: x + tf.sin(x),
            Limit("is new", ["AddV2"], lowerings=[arithmetic.older_add]),
            Limit("is old", ["Add"], lowerings=[arithmetic.newer_add]),
        )


@pytest.mark.parametrize("target", ["tf1.7", "onnx"])
def test_a_default_that_is_no_input_is_verified_at_its_value(target):
    source = graph_of(lambda x: x * tf.placeholder_with_default(3.0, [], name="gain"))
    assert ps.export(source, target=target).verification
    assert ps.optimize(source, verify=True).verification


def test_an_attr_of_a_newer_tensorflow_is_dropped_only_at_its_default():
    with tf.Graph().as_default():
        tf.matmul(placeholder(shape=[1, 3]), normal(3, 3), name="y")
        meta = tf.train.export_meta_graph()
    definitions = {op.name: op for op in meta.meta_info_def.stripped_op_list.op}
    definitions["MatMul"].attr.add(name="novelty", type="int").default_value.i = 1
    product = meta.graph_def.node[-1]

    product.attr["novelty"].i = 1
    assert "novelty" not in ps.export(meta, target="tf1.15").graph["y"].attrs

    product.attr["novelty"].i = 2
    with pytest.raises(ps.SurgeryError, match="novelty=2"):
        ps.export(meta, target="tf1.15")


def nested_loops(x):
    """Loops over the rows of x. In iteration i, an inner loop takes the sine i times."""
    length = tf.shape(x)[0]
    rows = tf.TensorArray(tf.float32, length).unstack(x)

    def outer_body(i, state, outputs):
        start = state * 0.5 + rows.read(i)
        _, state = tf.while_loop(lambda j, _: j < i, lambda j, h: (j + 1, tf.sin(h)), (0, start))
        return i + 1, state, outputs.write(i, state)

    initial = (0, x[0], tf.TensorArray(tf.float32, length))
    _, _, outputs = tf.while_loop(lambda i, *_: i < length, outer_body, initial)
    return outputs.stack()


def assert_same_result(result, source, x):
    assert_close(run(result, "y", {"x": x}), run(source, "y", {"x": x}))


@with_both_kinds_of_control_flow
def test_nested_loops_unroll_once_their_length_is_fixed(v1_flow):
    source = graph_of(nested_loops, (None, 6), v1_flow=v1_flow)
    with pytest.raises(ps.SurgeryError, match="--input-shape"):
        ps.export(source, target="unity", outputs="y")

    result = ps.export(source, target="unity", outputs="y", input_shape={"x": [4, 6]})
    assert ops_of(result).count("Sin") == 0 + 1 + 2 + 3
    assert_same_result(result, source, normal(4, 6))


@with_both_kinds_of_control_flow
def test_a_loop_that_is_too_long_is_refused(v1_flow):
    def long_loop(x):
        return tf.while_loop(lambda i, _: i < 10**9, lambda i, h: (i + 1, -h), (0, x))[1]

    with pytest.raises(ps.SurgeryError, match="too long to unroll"):
        ps.export(graph_of(long_loop, v1_flow=v1_flow), target="unity", outputs="y")


def test_the_enters_of_a_loop_need_not_agree_on_parallel_iterations():
    source = ps.load(graph_of(nested_loops, (4, 6), v1_flow=True))
    for index, enter in enumerate(source.graph.find(op="Enter")):
        enter.attrs["parallel_iterations"] = 1 + index
    result = ps.export(source, target="unity", outputs="y")
    assert "Enter" not in ops_of(result)
    assert_same_result(result, source, normal(4, 6))


def test_a_loop_with_an_enter_of_another_frame_is_refused():
    source = ps.load(TESTDATA / "dec.pb")
    source.graph["while/Enter_1"].attrs["frame_name"] = "other"
    with pytest.raises(ps.SurgeryError, match="cannot run on Unity Sentis"):
        ps.export(source, target="unity", verify=False)


@pytest.mark.parametrize("target", ["unity", "barracuda", "tf1.4"])
def test_a_loop_after_a_dense_layer_unrolls_with_an_open_batch(target):
    def dense_and_loop(x):
        steps = tf.transpose(tf.tensordot(x, normal(6, 4), 1), [1, 0, 2])
        return tf.foldl(lambda state, step: tf.tanh(state + step), steps, x[:, 0, :4])

    source = graph_of(dense_and_loop, (None, 5, 6), v1_flow=False)
    result = ps.export(source, target=target, outputs="y")
    assert ops_of(result).count("Tanh") == 5
    assert_same_result(result, source, normal(3, 5, 6))


def cond_on_the_sum(x, then):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: then(x), lambda: x * 2)


@with_both_kinds_of_control_flow
def test_a_cond_becomes_a_select(v1_flow):
    source = graph_of(partial(cond_on_the_sum, then=tf.tanh), v1_flow=v1_flow)
    result = ps.export(source, target="unity", outputs="y")
    assert_same_result(result, source, IMAGE)
    assert_same_result(result, source, -IMAGE)


@with_both_kinds_of_control_flow
def test_a_cond_that_guards_an_op_which_can_fail_is_refused(v1_flow):
    guarded = partial(cond_on_the_sum, then=lambda x: x + x[1])
    with pytest.raises(ps.SurgeryError, match="cannot run on Unity Sentis"):
        ps.export(graph_of(guarded, v1_flow=v1_flow), target="unity", outputs="y")


def test_transposes_are_left_alone_where_no_layout_was_changed():
    def pairwise_sums(x):
        columns = tf.transpose(x)
        return tf.nn.leaky_relu(columns + x) * tf.reduce_sum(columns)

    result = ps.export(graph_of(pairwise_sums, (3, 3)), target="tf1.7")
    assert "LeakyRelu" not in ops_of(result)
    assert [tensor.name for tensor in result.graph["add"].inputs] == ["transpose:0", "x:0"]


def test_the_transposes_between_channels_first_layers_cancel():
    def two_layers(x):
        for seed in range(2):
            x = tf.nn.conv2d(x, normal(3, 3, 2, 2, seed=seed), 1, "SAME", data_format="NCHW")
            x = tf.nn.relu(x)
        return x

    result = ps.export(graph_of(two_layers, (1, 2, 5, 5)), target="tf1.15")
    assert ops_of(result).count("Transpose") == 2


@pytest.mark.parametrize("target", ["tf1.4", "unity", "barracuda", "litert"])
def test_a_dissolved_tensor_array_leaves_nothing_behind(target):
    def through_a_loop_and_an_array(x):
        x = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.sin(h)), (0, x))[1]
        array = tf.TensorArray(tf.float32, 2).write(0, x).write(1, -x)
        return array.stack()

    result = ps.export(graph_of(through_a_loop_and_an_array, (2, 3)), target=target, outputs="y")
    assert [op for op in ops_of(result) if op.startswith("TensorArray")] == []


def test_lowering_does_not_start_tensorflow():
    code = """
import sys
import protosurgeon as ps

result = ps.export(sys.argv[1], target="tf1.4", verify=False)
print(bool(result.graph.find(op="AddV2")), "tensorflow" in sys.modules)
"""
    source = TESTDATA / "dec.pb"
    assert "AddV2" in ops_of(source)
    assert python(code, source).split() == ["False", "False"]
