"""Lowers conds, loops and lists, and compares the result with the source in TensorFlow."""

from dataclasses import replace

import numpy as np
import pytest
from runtimes import run_exported
from support import (
    assert_close,
    build,
    checkpoint,
    config,
    imported,
    normal,
    ops_of,
    placeholder,
    saved_module,
    tf,
    variable,
)
from targets import control_flow_examples as examples
from targets.control_flow_examples import EXAMPLES, NO_STEPS, SEQUENCES, SHAPE, length_of
from targets.exports import assert_file_is_right, exported, graph_of

import protosurgeon as ps
from protosurgeon.graph.edit.pruning import prune
from protosurgeon.rewrite.pipeline import PassManager
from protosurgeon.targets import catalog
from protosurgeon.targets.limits import control_flow
from protosurgeon.targets.lowering import lower

RAISED = (*control_flow.TENSORFLOW_1, *control_flow.RECURRENT_OPS)

with_both_kinds_of_control_flow = pytest.mark.parametrize("v1_flow", [True, False])


def lowered(source, *limits):
    """Returns a model that is lowered for a target with only these limits."""
    model = ps.optimize(source, outputs="y")
    target = replace(catalog.TARGETS["litert"], limits=limits)
    lower(model, target, PassManager(model.graph, prune))
    return model


def results_of(source, sequences):
    with tf.Session(graph=imported(source), config=config()) as session:
        return [session.run("y:0", {"x:0": x}) for x in sequences]


def assert_same_results(result, source, sequences=SEQUENCES):
    pairs = zip(results_of(result, sequences), results_of(source, sequences), strict=True)
    for actual, expected in pairs:
        assert_close(actual, expected)


def ops_like(model, *parts):
    return [op for op in ops_of(model) if any(part in op for part in parts)]


@with_both_kinds_of_control_flow
@pytest.mark.parametrize("compute", EXAMPLES)
def test_only_if_while_and_plain_tensors_remain(compute, v1_flow):
    source = graph_of(compute, SHAPE, v1_flow=v1_flow)
    result = lowered(source, *RAISED, control_flow.LISTS)
    assert not ops_like(result, "Switch", "Merge", "Case", "TensorArray", "TensorList", "LSTM")
    assert_same_results(result, source)


@pytest.mark.slow
@with_both_kinds_of_control_flow
@pytest.mark.parametrize("compute", EXAMPLES)
def test_the_examples_run_in_onnxruntime(compute, v1_flow, tmp_path):
    source = graph_of(compute, SHAPE, v1_flow=v1_flow)
    path = exported(source, "onnx", tmp_path, outputs="y", verify=False)
    for x, expected in zip(SEQUENCES, results_of(source, SEQUENCES), strict=True):
        assert_close(run_exported(path, "onnx", ["y"], {"x": x})[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["litert", "tf1.4", "tf1.13"])
def test_loops_and_conds_of_open_length_run_on_the_other_runtimes(target, tmp_path):
    def all_examples(x):
        chosen = [compute for compute in EXAMPLES if compute is not examples.computed_indices]
        results = [tf.cast(compute(x), tf.float32) for compute in chosen]
        return tf.concat([tf.reshape(result, [-1]) for result in results], 0)

    source = graph_of(all_examples, SHAPE, v1_flow=False)
    path = exported(source, target, tmp_path, outputs="y", verify=False)
    for x in SEQUENCES[1:3]:
        assert_file_is_right(path, target, source, x)


@with_both_kinds_of_control_flow
@pytest.mark.parametrize("compute", [examples.scanned, examples.stopping_early, examples.decoding])
def test_a_list_that_a_loop_fills_in_order_is_appended_to(compute, v1_flow):
    source = graph_of(compute, SHAPE, v1_flow=v1_flow)
    result = lowered(source, *RAISED, control_flow.UNSTACKED_LISTS)
    stacking = ["EmptyTensorList", "TensorListPushBack", "TensorListStack"]
    assert sorted(ops_like(result, "TensorList")) == stacking
    assert_same_results(result, source)


@with_both_kinds_of_control_flow
@pytest.mark.parametrize("target", ["onnx", "litert", "tf1.7"])
def test_a_loop_without_iterations(target, v1_flow, tmp_path):
    def stack_and_state(x):
        return tf.concat([examples.scanned(x), [examples.counted_loop(x)]], 0)

    source = graph_of(stack_and_state, (None, 2, 4), v1_flow=v1_flow)
    path = exported(source, target, tmp_path, outputs="y", verify=False)
    assert_file_is_right(path, target, source, NO_STEPS)


def test_a_stack_without_iterations_has_the_shape_that_was_computed_for_it(tmp_path):
    source = graph_of(lambda x: examples.block_lstm(x, unused_steps=2), SHAPE)
    path = exported(source, "onnx", tmp_path, outputs="y", verify=False)
    for x in (normal(2, 5, 4), normal(3, 5, 4)):
        assert_file_is_right(path, "onnx", source, x)


@with_both_kinds_of_control_flow
def test_elements_of_several_shapes_are_not_taken_for_rows(v1_flow):
    def prefixes(x):
        def body(i, pieces):
            return i + 1, pieces.write(i, x[: i + 1])

        pieces = tf.TensorArray(tf.float32, length_of(x), infer_shape=False)
        return tf.while_loop(lambda i, _: i < length_of(x), body, (0, pieces))[1].read(0)

    source = graph_of(prefixes, SHAPE, v1_flow=v1_flow)
    with pytest.raises(ps.SurgeryError, match="may differ in shape"):
        ps.export(source, target="onnx", outputs="y", verify=False)


def test_an_array_that_is_read_around_its_flow_stays():
    def late_read(x):
        rows = tf.TensorArray(tf.float32, 1, element_shape=[4])
        with tf.control_dependencies([rows.write(0, x[0, 0]).flow]):
            return rows.read(0)

    source = graph_of(late_read, SHAPE)
    result = lowered(source, *RAISED, control_flow.LISTS)
    assert "TensorArrayV3" in ops_of(result)
    assert_same_results(result, source)


def test_the_results_of_one_cond_share_their_random_numbers():
    def noise_and_its_negative(x):
        def draw():
            noise = tf.random_normal(tf.shape(x))
            return noise, -noise

        return tf.add_n(tf.cond(x[0, 0, 0] > 0, draw, lambda: (x, -x)))

    source = graph_of(noise_and_its_negative, SHAPE)
    result = lowered(source, *RAISED)
    assert ops_like(result, "If", "Random", "Switch") == ["If", "RandomStandardNormal"]
    assert_same_results(result, source)


def test_a_merge_still_tells_which_input_it_took():
    def taken_index(x):
        if_false, if_true = tf.raw_ops.Switch(data=x, pred=x[0, 0, 0] > 0)
        value, index = tf.raw_ops.Merge(inputs=[tf.sin(if_true), if_false])
        return value + tf.cast(index, tf.float32)

    source = graph_of(taken_index, SHAPE)
    result = lowered(source, *RAISED)
    assert "Merge" not in ops_of(result)
    assert_same_results(result, source)


@pytest.mark.parametrize("predicate_of", [lambda x: length_of(x) - 1, lambda x: x[1:]])
def test_a_predicate_that_is_no_bool(predicate_of):
    model = ps.load(graph_of(examples.map_in_a_cond, SHAPE, v1_flow=False))
    predicate = build(lambda: tf.identity(predicate_of(placeholder("x", SHAPE)), name="p"))
    added = model.graph.splice(predicate, "predicate", {"x": "x"})
    (cond,) = model.graph.find(op=["If", "StatelessIf"])
    cond.attrs.discard("_lower_using_switch_merge")  # a Switch takes only a bool
    cond.inputs = [added["p"], *cond.inputs[1:]]
    result = lowered(model, *RAISED)
    assert "NotEqual" in ops_of(result)
    assert_same_results(result, model)


@with_both_kinds_of_control_flow
def test_nested_conds_become_selects(v1_flow):
    def nested(x):
        def inner():
            return tf.cond(tf.reduce_max(x) > 2, lambda: tf.tanh(x), lambda: x + 1)

        return tf.cond(tf.reduce_sum(x) > 0, inner, lambda: -x)

    source = graph_of(nested, SHAPE, v1_flow=v1_flow)
    result = ps.export(source, target="unity", outputs="y", verify=False)
    ones = np.ones((2, 2, 4), np.float32)
    assert_same_results(result, source, [ones, -ones, 3 * ones])


def test_an_if_in_a_loop_of_switches_is_not_selected():
    def cond_in_a_loop(x):
        def body(i, state):
            tf.enable_control_flow_v2()
            return i + 1, tf.cond(i > 0, lambda: state * 2, lambda: state + 1)

        return tf.while_loop(lambda i, _: i < length_of(x), body, (0, x))[1]

    source = graph_of(cond_in_a_loop, SHAPE, v1_flow=True)
    assert {"StatelessIf", "LoopCond"} <= set(ops_of(source))
    result = ps.export(source, target="tf1.13", outputs="y", verify=False)
    assert_same_results(result, source)


def test_a_state_is_exposed_in_the_file(tmp_path):
    def running_sum():
        total = variable("total", normal(3))
        tf.identity(tf.assign_add(total, placeholder("x", [3])), name="y")

    prefix = checkpoint(tmp_path, running_sum)
    with pytest.raises(ps.SurgeryError, match="--expose-state"):
        ps.export(prefix, target="onnx", outputs="y")
    path = exported(prefix, "onnx", tmp_path, outputs="y", expose_state=True)
    feeds = {"x": normal(3, seed=1), "total": normal(3, seed=2)}
    for value in run_exported(path, "onnx", ["y", "total/next"], feeds):
        assert_close(value, feeds["x"] + feeds["total"])


def test_litert_takes_a_loop_whose_invariants_are_wider_than_its_tensors(tmp_path):
    def kept(x):
        boxes = tf.concat([x[..., :2], x[..., :2] + 1 + tf.abs(x[..., 2:4])], -1)
        indices, _ = tf.image.non_max_suppression_padded(
            boxes, tf.sigmoid(x[..., 4]), 5, 0.2, pad_to_max_output_size=True
        )
        return {"y": indices}

    source = saved_module(tmp_path / "source", kept, tf.TensorSpec([1, 20, 5], name="x"))
    path = exported(source, "litert", tmp_path, verify=False)
    x = normal(1, 20, 5)
    with tf.Graph().as_default(), tf.Session() as session:
        expected = session.run(kept(tf.constant(x))["y"])
    assert_close(run_exported(path, "litert", ["y"], {"x": x})[0], expected)
