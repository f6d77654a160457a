import keras
import numpy as np
import pytest
from support import (
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    normal,
    ops_of,
    placeholder,
    python,
    run,
    tf,
    variable,
)
from three_formats import IMAGES, each_format, logits, saved

import protosurgeon as ps
from protosurgeon.targets.catalog import TARGETS

SEQUENCE = normal(2, 4, 3)
KERNEL = normal(3, 3)
LOOP_OPS = {"LoopCond", "While", "StatelessWhile"}


def recurrence(store=tf.constant, steps=4):
    x = placeholder("x", (None, steps, 3))
    kernel = store(KERNEL)
    states = tf.scan(lambda h, row: tf.tanh(row + h @ kernel), tf.transpose(x, [1, 0, 2]), x[:, 0])
    tf.identity(states[-1], name="y")


def last_state():
    return run(build(recurrence), "y", {"x": SEQUENCE})


def assert_unrolled(source, output="y"):
    unrolled = ps.freeze(ps.transform(source, "unroll_loops"))
    assert not LOOP_OPS & set(ops_of(unrolled))
    return run(unrolled, output, {"x": SEQUENCE})


@pytest.mark.parametrize("v1_flow", [True, False])
def test_unrolling_a_frozen_graph(v1_flow):
    assert_close(assert_unrolled(build(recurrence, v1_flow=v1_flow)), last_state())


@pytest.mark.parametrize("resource", [True, False])
def test_unrolling_a_checkpoint(resource, tmp_path):
    prefix = checkpoint(tmp_path, lambda: recurrence(lambda value: variable("w", value, resource)))
    assert_close(assert_unrolled(prefix), last_state())


def test_unrolling_a_keras_model(tmp_path):
    x = keras.Input((4, 3), name="x")
    model = keras.Model(x, keras.layers.LSTM(2)(x))
    model.export(tmp_path, verbose=False)
    assert_close(assert_unrolled(tmp_path, "output_0"), model(SEQUENCE))


def test_a_loop_of_open_length_stays_and_is_named():
    graph_def = build(lambda: recurrence(steps=None))
    assert "Did not unroll 'scan/while" in " ".join(ps.transform(graph_def, "unroll_loops").notes)
    fixed = ps.transform(graph_def, "unroll_loops", input_shape={"x": (None, 4, 3)})
    assert not LOOP_OPS & set(ops_of(fixed))


def test_a_lowering_rule_runs_alone():
    graph_def = build(lambda: tf.nn.leaky_relu(tf.nn.softsign(placeholder()), 0.3, name="y"))
    lowered = ps.transform(graph_def, "leaky_relu")
    assert "LeakyRelu" not in ops_of(lowered)
    assert "Softsign" in ops_of(lowered)
    x = np.array([[-2, 0, 3]], np.float32)
    assert_close(run(lowered, "y", {"x": x}), run(graph_def, "y", {"x": x}))


def transform_names():
    return {signature.partition("(")[0] for signature in ps.list_transforms()}


def test_every_rewrite_of_every_target_is_a_transform():
    limits = [limit for target in TARGETS.values() for limit in target.all_limits]
    assert {rewrite.name for limit in limits for rewrite in limit.rewrites} <= transform_names()


def test_every_step_of_a_report_is_a_transform():
    results = [
        ps.optimize(TESTDATA / "run1", inference=True),
        ps.optimize(saved("keras").path, quantize="int8", layout="nhwc"),
        ps.export(build(recurrence, v1_flow=False), target="tf1.4", verify=False),
    ]
    steps = {step.name for result in results for step in result.steps}
    assert {"freeze", "inference", "unroll_short_loops"} < steps
    assert steps <= transform_names()


@each_format
def test_the_steps_of_optimize_can_be_run_one_by_one(format):
    path, output = saved(format)
    result = ps.transform(path, "freeze prune inference inline_calls remove_identities")
    assert result.variables == []
    assert_close(run(result, output, {"image": IMAGES}), logits(IMAGES))


def test_inference_pins_the_training_inputs():
    result = ps.transform(TESTDATA / "run1", "freeze inference optimize")
    assert list(result.inputs) == ["image"]
    assert "RandomUniform" not in ops_of(result)


def test_a_recipe_without_lowerings_does_not_load_the_targets():
    code = "import sys, protosurgeon as ps\n"
    code += "ps.transform(sys.argv[1], 'prune')\n"
    code += "print('protosurgeon.targets.catalog' in sys.modules)"
    assert python(code, TESTDATA / "a.pb") == "False\n"
