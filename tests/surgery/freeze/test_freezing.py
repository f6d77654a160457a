"""A frozen model computes what its source does, with the options of a freeze."""

from dataclasses import replace

import numpy as np
import pytest
from support import (
    assert_close,
    build,
    checkpoint,
    function,
    graph_def_of,
    normal,
    ops_of,
    placeholder,
    python,
    run,
    shared,
    tf,
    variable,
)

import protosurgeon as ps
from protosurgeon.formats import restores
from protosurgeon.runtime.checkpoints import Checkpoint
from protosurgeon.surgery.freeze import freezing

W = normal(3, 3)
X = normal(2, 3)

FREEZE_AND_THEN_IMPORT = """
import sys
import protosurgeon as ps

ps.freeze(sys.argv[1])
print("tensorflow" in sys.modules)

import tensorflow as tf

print(tf.train.load_variable(sys.argv[1], "w").shape, float(tf.exp(0.0)))
"""


def one_layer():
    tf.matmul(placeholder(), variable("w", W), name="y")


def two_layers():
    tf.matmul(placeholder() @ variable("first/w", W), variable("second/w", W * 2), name="y")


@shared("corpus", lambda facts: facts["runs"] and facts["kind"] != "graph")
def test_real_models(case):
    case.assert_computed_by(ps.freeze(case.model, verify=True, **case.loading))


@shared("cases", lambda facts: facts["job"] == "freeze" and facts.get("refusal") != "required")
def test_freeze_cases(case):
    averages = "--moving-averages" in case.facts.get("options", ())
    frozen = ps.freeze(case.model, moving_averages=averages, verify=True, **case.loading)
    case.assert_computed_by(frozen)


@shared("cases", lambda facts: facts.get("refusal") == "required")
def test_state_is_refused_or_exposed(case):
    with pytest.raises(ps.SurgeryError, match="--expose-state"):
        ps.freeze(case.model)
    frozen = ps.freeze(case.model, expose_state=True, verify=True)
    ((fed, fetched),) = frozen.state.items()
    *first, state = run(frozen, [*case.outputs, fetched], case.feeds())
    case.assert_outputs(first)
    second = run(frozen, case.outputs[0], case.feeds() | {fed: state})
    assert_close(second, np.load(case.folder / "expected_call2.npz")["out0"])


@shared("corpus", lambda facts: facts["kind"] == "saved_model" and not facts["runs"])
def test_models_with_custom_ops(case):
    custom = ps.inspect(case.model).unknown_ops
    assert custom
    if "SimpleMLLoadModelFromPathWithHandle" in custom:
        refusal = r"initialized by .*SimpleMLLoadModel.* when the model is loaded"
        with pytest.raises(ps.SurgeryError, match=refusal):
            ps.freeze(case.model)
    else:
        frozen = ps.freeze(case.model)
        assert ps.inspect(frozen).unknown_ops == custom
        assert not frozen.variables


@pytest.mark.parametrize("resource", [False, True])
def test_one_times_two(resource, tmp_path):
    def make():
        tf.multiply(variable("v", 1.0, resource), tf.constant(2.0), name="y")

    frozen = ps.freeze(checkpoint(tmp_path, make))
    assert len(frozen.graph) <= 4
    assert run(frozen, "y") == 2.0


@pytest.mark.slow
def test_freezing_starts_no_session_and_changes_no_argument(tmp_path):
    saved = checkpoint(tmp_path, one_layer)
    assert python(FREEZE_AND_THEN_IMPORT, saved).splitlines() == ["False", "(3, 3) 1.0"]
    model = ps.load(saved)
    before = graph_def_of(model)
    assert graph_def_of(ps.freeze(model)) == graph_def_of(ps.freeze(model))
    assert graph_def_of(model) == before


def test_what_lies_off_the_path_does_not_matter(tmp_path):
    model = ps.load(checkpoint(tmp_path, one_layer))
    without_value = model.graph.add("VariableV2", dtype="float32", shape=[1])
    model.graph.add("Unheard", "y", without_value)
    frozen = ps.freeze(model, outputs="y", verify=True)
    assert ops_of(frozen) == ["Placeholder", "Const", "Identity", "MatMul"]


def pipeline():
    dataset = tf.data.Dataset.from_tensors((X, 1, X))
    first, _, third = tf.data.make_one_shot_iterator(dataset).get_next()
    tf.subtract(first @ variable("w", W), third, name="y")


def test_a_pipeline_is_refused_until_it_is_cut(tmp_path):
    saved = checkpoint(tmp_path, pipeline)
    with pytest.raises(ps.SurgeryError, match="--inputs IteratorGetNext:0,IteratorGetNext:2"):
        ps.freeze(saved, outputs="y")
    ports = "IteratorGetNext:0, IteratorGetNext:2"
    frozen = ps.freeze(saved, inputs=ports, outputs="y", verify=True)
    assert frozen.graph["IteratorGetNext"].op == "IdentityN"
    assert len(frozen.graph.library) == 0
    by_port = {"IteratorGetNext:0": X, "IteratorGetNext:2": X * 2}
    by_placeholder = {"IteratorGetNext/input_0": X, "IteratorGetNext/input_2": X * 2}
    assert_close(run(frozen, "y", by_port), X @ W - X * 2)
    assert_close(run(frozen, "y", by_placeholder), X @ W - X * 2)


def test_a_constant_can_be_an_input(tmp_path):
    def make():
        tf.matmul(tf.constant(X * 0, name="x"), variable("w", W), name="y")

    frozen = ps.freeze(checkpoint(tmp_path, make), inputs="x", verify=True)
    assert frozen.graph["x"].op == "Placeholder"
    assert_close(run(frozen, "y", {"x": X}), X @ W)


def test_devices_are_cleared_in_functions_too(tmp_path):
    def make():
        x = placeholder()
        w = variable("w", W, resource=True)

        def pinned():
            with tf.device("/cpu:1"):
                return x @ w

        tf.identity(tf.cond(tf.size(x) > 0, pinned, lambda: x), name="y")

    saved = checkpoint(tmp_path, make, v1_flow=False)
    assert ps.inspect(ps.freeze(saved, outputs="y")).devices == {}
    assert ps.inspect(ps.freeze(saved, outputs="y", keep_devices=True)).devices


def test_only_and_keep(tmp_path):
    saved = checkpoint(tmp_path, two_layers)
    for options in ({"only": "first/*"}, {"keep": "second/w"}, {"only": "*/w", "keep": "s*"}):
        frozen = ps.freeze(saved, verify=True, **options)
        assert [node.name for node in frozen.variables] == ["second/w"]
    refusal = r"no variable like 'frist/w'. Did you mean 'first/w'"
    with pytest.raises(ps.SurgeryError, match=refusal):
        ps.freeze(saved, only="frist/w")


@pytest.mark.parametrize("scope", ["", "tower"])
def test_moving_averages(scope, tmp_path):
    def make():
        w = variable("w", W)
        tf.matmul(placeholder(), w, name="y")
        with tf.variable_scope(scope):
            averages = tf.train.ExponentialMovingAverage(0.9)
            averages.apply([w])
        tf.assign(averages.average(w), W * 5, name="drift")

    saved = checkpoint(tmp_path, make, prepare="drift")
    raw = ps.freeze(saved, outputs="y", verify=True)
    averaged = ps.freeze(saved, outputs="y", moving_averages=True, verify=True)
    assert_close(run(raw, "y", {"x": X}), X @ W)
    assert_close(run(averaged, "y", {"x": X}), X @ W * 5)
    assert "--moving-averages" in " ".join(raw.notes)
    with pytest.raises(ps.SurgeryError, match="no moving average"):
        ps.freeze(checkpoint(tmp_path / "plain", two_layers), moving_averages=True)


def test_a_local_variable_takes_its_initial_value_unless_that_is_random(tmp_path):
    def with_local_variable(initial_value):
        def make():
            w = variable("w", W)
            scale = variable("scale", initial_value(w), collections=[tf.GraphKeys.LOCAL_VARIABLES])
            tf.multiply(placeholder() @ w, scale, name="y")

        return checkpoint(tmp_path, make)

    frozen = ps.freeze(with_local_variable(lambda w: tf.reduce_sum(w, 0)), outputs="y", verify=True)
    assert_close(run(frozen, "y", {"x": X}), X @ W * W.sum(0))
    with pytest.raises(ps.SurgeryError, match=r"'scale' is initialized from .*Random"):
        ps.freeze(with_local_variable(lambda _: tf.random.normal([3])), outputs="y")


def test_too_much_is_refused_before_any_weight_is_read(tmp_path, monkeypatch):
    saved = checkpoint(tmp_path, two_layers)
    monkeypatch.setattr(freezing, "MAX_BYTES", 70)
    monkeypatch.setattr(Checkpoint, "read", lambda *_, **__: pytest.fail("read a weight"))
    with pytest.raises(ps.SurgeryError, match=r"a protobuf holds at most 2 GiB.*--keep"):
        ps.freeze(saved)


def test_verify_does_not_lean_on_our_own_binding(tmp_path, monkeypatch):
    bind = restores.bind

    def bind_wrongly(model, stored):
        bind(model, stored)
        values = model.store.variables
        values["first/w"] = replace(values["first/w"], key="second/w")

    monkeypatch.setattr(restores, "bind", bind_wrongly)
    with pytest.raises(ps.VerificationError, match="first node that diverges is 'first/w'"):
        ps.freeze(checkpoint(tmp_path, two_layers), verify=True)


def test_a_saturated_output_is_proved_inside_its_function(tmp_path):
    def make():
        w = variable("w", W, resource=True)
        layer = function(lambda x: tf.nn.relu(tf.matmul(x, w, name="dense/product") - 1000))
        tf.identity(layer(placeholder()), name="y")

    (verdict,) = ps.freeze(checkpoint(tmp_path, make), verify=True).verification.outputs
    assert verdict.status == "upstream"


def test_a_graph_without_values_says_so():
    with pytest.raises(ps.SurgeryError, match=r"'first/w' has no value.*--checkpoint"):
        ps.freeze(build(two_layers))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_large_values_go_straight_to_the_file_and_give_the_same_bytes(dtype, tmp_path):
    value = (normal(300, 300) * 20).astype(tf.as_dtype(dtype).as_numpy_dtype)
    saved = checkpoint(tmp_path, lambda: tf.identity(variable("w", value), name="y"))
    streamed = ps.freeze(saved, outputs="y", output=tmp_path / "streamed.pb")
    assert streamed.graph["w"].deferred
    ps.save(ps.freeze(saved, outputs="y"), tmp_path / "whole.pb")
    assert (tmp_path / "streamed.pb").read_bytes() == (tmp_path / "whole.pb").read_bytes()
    assert streamed.graph["w"].value.tobytes() == value.tobytes()
    assert run(tmp_path / "streamed.pb", "y").tobytes() == value.tobytes()


def test_a_resource_variable_can_be_an_input(tmp_path):
    def make():
        w = variable("w", W, resource=True)
        tf.multiply(tf.gather(w, [1]), w, name="y")

    frozen = ps.freeze(checkpoint(tmp_path, make), inputs="w", outputs="y")
    assert_close(run(frozen, "y", {"w": W * 2}), 4 * W[1] * W)
