import math
import shlex
import sys
from collections import Counter

import pytest
import three_formats
from support import (
    TESTDATA,
    assert_close,
    build,
    cli,
    graph_def_of,
    normal,
    ops_of,
    placeholder,
    run,
    tf,
)
from three_formats import DENSE, IMAGES, each_format, saved

import protosurgeon as ps

A = TESTDATA / "a.pb"
PYTHON = shlex.quote(sys.executable)


def has(*ops):
    return lambda model: set(ops) <= set(ops_of(model))


def computing_ops(model):
    return Counter(op for op in ops_of(model) if op not in ("Placeholder", "Const", "Identity"))


@each_format
def test_the_part_keeps_its_weights_and_has_a_typed_input(format):
    part = ps.reduce(saved(format).path, fails=has("MatMul"))
    assert computing_ops(part) == {"MatMul": 1}
    (fed,) = part.inputs.values()
    assert (part.tensor(fed).dtype, part.tensor(fed).shape) == ("float32", (None, 144))
    flat = three_formats.features(IMAGES).reshape(2, -1)
    assert_close(run(part, list(part.outputs), {fed: flat})[0], flat @ DENSE)


def residual_blocks(count, special):
    x = placeholder()
    for index in range(count):
        left = special(x) if index == count // 3 else tf.tanh(x)
        x = left + tf.sin(x @ normal(3, 3))
    tf.identity(x, name="y")


@pytest.mark.parametrize("blocks", [4, 250])
def test_the_tries_are_logarithmic(blocks):
    tried = []

    def fails(model):
        tried.append(model)
        assert ps.check(model) == []
        return has("Erf", "Sqrt")(model)

    graph_def = build(lambda: residual_blocks(blocks, lambda x: tf.sqrt(tf.erf(x))))
    assert computing_ops(ps.reduce(graph_def, fails=fails)) == {"Erf": 1, "Sqrt": 1}
    assert len(tried) <= 2 * math.log2(len(graph_def.node)) + 4


def test_a_branch_between_the_culprits_is_cut_off():
    def erf_feeds_a_sum(model):
        return any(node.op == "AddV2" for erf in model.find(op="Erf") for node in erf.consumers)

    part = ps.reduce(build(lambda: residual_blocks(9, tf.erf)), fails=erf_feeds_a_sum)
    assert computing_ops(part) == {"Erf": 1, "AddV2": 1}
    assert len(part.inputs) == 2


def test_a_cut_at_a_later_output_and_across_a_control_dependency():
    def make():
        x = placeholder()
        _, indices = tf.math.top_k(tf.tanh(x), 2)
        with tf.control_dependencies([tf.sin(x)]):
            tf.negative(indices, name="y")

    part = ps.reduce(build(make), fails=has("Neg"))
    assert not {"TopKV2", "Sin"} & set(ops_of(part))
    (fed,) = part.inputs
    assert run(part, "y", {fed: [[1, 2]]}).tolist() == [[-1, -2]]


def test_the_sizes_of_a_reshape_are_not_cut_off():
    def make():
        hidden = tf.tanh(placeholder())
        tf.exp(tf.reshape(hidden, [tf.shape(hidden)[0], 3, 1]), name="y")

    part = ps.reduce(build(make), fails=has("Reshape"))
    assert list(part.inputs) == ["Tanh"]
    assert run(part, "Reshape", {"Tanh": normal(2, 3)}).shape == (2, 3, 1)


def test_the_culprit_may_compute_on_weights_alone():
    graph_def = build(lambda: tf.tanh(placeholder() @ tf.exp(tf.erf(normal(3, 3))), name="y"))
    assert ops_of(ps.reduce(graph_def, fails=has("Erf"))) == ["Const", "Erf"]


def with_control_flow():
    def row(x):
        return tf.cond(x[0] > 0, lambda: tf.tanh(tf.erf(x)), lambda: -x)

    tf.identity(tf.exp(tf.map_fn(row, tf.sin(placeholder()))), name="y")


@pytest.mark.parametrize("v1_flow", [True, False])
def test_it_goes_into_loops_and_branches_and_every_part_runs(v1_flow):
    def fails(model):
        ps.run(model)
        return has("Erf")(model)

    part = ps.reduce(build(with_control_flow, v1_flow=v1_flow), fails=fails)
    assert computing_ops(part) == {"Erf": 1}


def test_a_cond_keeps_one_predicate():
    def make():
        x = placeholder()
        tf.cond(x[0, 0] > 0, lambda: tf.erf(x * 2), lambda: -x)

    assert set(ps.reduce(build(make), fails=has("Merge")).inputs) == {"x", "Greater"}
    assert computing_ops(ps.reduce(build(make), fails=has("Erf"))) == {"Erf": 1}


@pytest.mark.parametrize(("v1_flow", "op"), [(True, "LoopCond"), (False, "StatelessWhile")])
def test_a_loop_stays_whole_where_it_is_the_cause(v1_flow, op):
    part = ps.reduce(build(with_control_flow, v1_flow=v1_flow), fails=has(op))
    assert op in ops_of(part)
    assert not {"Sin", "Exp"} & set(ops_of(part))


def test_the_test_may_spoil_what_it_is_given_and_its_errors_come_through():
    def spoiling(model):
        found = model.find(op="Relu6")
        for node in found:
            node.op = "Relu"
        return found

    model = ps.load(A)
    assert ops_of(ps.reduce(model, fails=spoiling)) == ["Placeholder", "Relu6"]
    assert graph_def_of(model) == graph_def_of(A)
    with pytest.raises(ZeroDivisionError):
        ps.reduce(model, fails=lambda _: 1 / 0)


def test_variables_stay_in_a_format_that_holds_them(tmp_path):
    options = {"output": tmp_path / "part", "format": "checkpoint"}
    ps.reduce(saved("checkpoint").path, fails=has("MatMul", "VariableV2"), **options)
    reader = tf.train.load_checkpoint(str(tmp_path / "part"))
    assert list(reader.get_variable_to_shape_map()) == ["dense/kernel"]
    assert_close(reader.get_tensor("dense/kernel"), DENSE)


def test_a_command_must_exit_as_it_did_for_the_whole_model(tmp_path):
    (tmp_path / "test.py").write_text(
        "import sys\n"
        "text = open(sys.argv[1], 'rb').read()\n"
        "sys.exit(3 if b'transpose_a' in text else 1)\n"
    )
    done = cli("reduce", A, "--fails", f"{PYTHON} test.py {{}}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert computing_ops(tmp_path / "reduced.pb") == {"MatMul": 1}


def test_no_name_reaches_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd_folder = tmp_path / "a b;$(touch marker)"
    odd_folder.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(odd_folder))
    source = tmp_path / "$(touch marker).pb"
    source.write_bytes(A.read_bytes())
    part = ps.reduce(source, fails="! grep -q transpose_a {}")
    assert computing_ops(part) == {"MatMul": 1}
    assert not (tmp_path / "marker").exists()


def test_a_target_finds_the_node_that_it_refuses():
    graph_def = build(lambda: residual_blocks(6, lambda x: tf.tanh(tf.exp(x), name="mine")))
    (mine,) = [node for node in graph_def.node if node.name == "mine"]
    mine.op = "Mine"
    part = ps.reduce(graph_def, target="tf1.15")
    assert computing_ops(part) == {"Mine": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --fails"),
        ({"fails": "false {}", "target": "onnx"}, "either --fails"),
        ({"fails": "false"}, "needs {}"),
        ({"fails": "./absent-program {}"}, "cannot be started"),
        ({"fails": "true {}"}, "does not fail"),
        ({"target": "tf1.15"}, "does not fail"),
        ({"target": "tf1.15", "opset": 12}, "opset"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.reduce(A, **options)
