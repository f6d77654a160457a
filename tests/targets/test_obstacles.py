"""Tests how obstacles are listed, and the advice that comes with them."""

import pickle

import pytest
from support import TESTDATA, build, cli, function, normal, placeholder, tf
from targets.exports import graph_of

import protosurgeon as ps
from protosurgeon.targets.obstacles import ObstacleError


def keyword_spotter():
    audio, _ = tf.audio.decode_wav(placeholder("wav", (), "string"), 1, 12)
    features = tf.reshape(audio, [4, 3], name="features")
    network = function(lambda x: tf.math.erfc(x @ normal(3, 3)))
    tf.identity(network(features), name="y")


@pytest.mark.parametrize("target", ["onnx", "litert", "unity"])
def test_check_lists_every_obstacle_and_a_cut_that_works(target):
    source = build(keyword_spotter)
    faults = ps.check(source, target=target)
    kinds_by_op = {fault.op: fault.kind for fault in faults}
    assert kinds_by_op["DecodeWav"] == "obstacle"
    assert kinds_by_op["Erfc"] == "removable"
    assert "--inputs DecodeWav" in faults[0].message
    assert ps.export(source, target=target, inputs="DecodeWav").verification


@pytest.mark.slow
def test_check_on_the_command_line(tmp_path):
    before = cli("check", TESTDATA / "a.pb", "--target", "tf1.7")
    assert before.returncode == 1
    assert "FusedBatchNormV3" in before.stdout

    export = cli("export", TESTDATA / "a.pb", "--target", "unity-tfsharp", cwd=tmp_path)
    assert export.returncode == 0
    assert export.stderr == ""

    after = cli("check", tmp_path / "exported.bytes", "--target", "tf1.7")
    assert after.returncode == 0


def test_a_training_flag_that_was_kept_is_named_as_the_way_out():
    def mix_in_training(x):
        training = placeholder("training", (), "bool")
        return tf.cond(training, lambda: x + x[1], lambda: x)

    with pytest.raises(ps.SurgeryError, match="--set training=false"):
        ps.export(graph_of(mix_in_training), target="unity", inputs="x,training", outputs="y")


def test_a_refusal_survives_pickling():
    with pytest.raises(ObstacleError) as raised:
        ps.export(graph_of(lambda x: tf.math.bessel_i0e(tf.sin(x))), target="tf1.4")
    error = raised.value
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is ObstacleError
    assert str(restored) == str(error)
    assert [obstacle.op for obstacle in restored.obstacles] == ["BesselI0e"]
    assert restored.advice == "Export only the part that the target can run, with --outputs Sin"


def refusal_of(source, target="onnx", **options):
    with pytest.raises(ObstacleError) as raised:
        ps.export(source, target=target, **options)
    return raised.value


def dense(x, name):
    return tf.matmul(x, normal(3, 3), name=name)


def unmappable(x, name):
    return tf.raw_ops.BesselI0e(x=x, name=name)


def test_the_cut_keeps_the_layers_between_two_obstacles():
    def compute(x):
        hidden = dense(tf.nn.relu(dense(unmappable(x, "early"), "first")), "second")
        return unmappable(hidden, "late")

    source = graph_of(compute, (None, 3))
    assert (
        refusal_of(source).advice
        == "Export only the part that the target can run, with --inputs early --outputs second"
    )
    assert ps.export(source, target="onnx", inputs="early", outputs="second").verification


def test_the_cut_keeps_layers_rather_than_many_cheap_nodes():
    def compute(x):
        x = unmappable(dense(x, "layer"), "obstacle")
        for _ in range(10):
            x = tf.sin(x)
        return x

    assert (
        refusal_of(graph_of(compute, (None, 3))).advice
        == "Export only the part that the target can run, with --outputs layer"
    )


def test_the_cut_goes_before_the_fan_out_to_many_obstacles():
    def compute(x):
        scores = dense(x, "scores")
        return tf.add_n([unmappable(scores * (index + 2), "obstacle") for index in range(20)])

    advice = refusal_of(graph_of(compute, (None, 3))).advice
    assert advice == "Export only the part that the target can run, with --outputs scores"


def test_the_cut_keeps_the_inputs_and_outputs_that_are_not_in_the_way():
    def make():
        mixed = unmappable(placeholder("x"), "obstacle") + placeholder("side")
        tf.identity(dense(mixed, "layer"), name="y")

    assert (
        refusal_of(build(make)).advice
        == "Export only the part that the target can run, with --inputs obstacle,side"
    )


def test_no_cut_is_advised_that_leaves_only_zeros():
    source = graph_of(lambda x: unmappable(tf.zeros_like(x), "obstacle") * 2 + unmappable(x, "o"))
    assert "--outputs" not in refusal_of(source).advice


def test_no_cut_is_advised_that_would_be_refused_too():
    # A new input of unknown rank is refused by Unity.
    def compute(x):
        return tf.sin(tf.py_func(abs, [x], tf.float32, stateful=False))

    assert "only the part" not in refusal_of(graph_of(compute), "unity").advice


def test_a_refusal_names_the_node_that_a_loop_was_unrolled_from():
    def compute(x):
        def step(i, x):
            return i + 1, unmappable(x, "obstacle")

        return tf.while_loop(lambda i, x: i < 3, step, [0, dense(x, "layer")])[1]

    error = refusal_of(graph_of(compute, (2, 3)), "unity")
    assert [obstacle.node for obstacle in error.obstacles] == ["while/obstacle"]
    assert error.advice == "Export only the part that the target can run, with --outputs layer"


def test_the_cut_goes_before_the_arrays_of_a_loop():
    def compute(x):
        return tf.map_fn(lambda row: unmappable(row * 2, "obstacle"), dense(x, "layer"))

    assert (
        refusal_of(graph_of(compute, (None, 3))).advice
        == "Export only the part that the target can run, with --outputs layer"
    )


def test_the_cut_goes_before_a_loop_that_the_target_lacks():
    def compute(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) < 9, tf.exp, [dense(x, "layer")])

    error = refusal_of(graph_of(compute, (2, 3)), "unity")
    assert [obstacle.node for obstacle in error.obstacles] == ["while/Exit"]
    assert error.advice.endswith(
        "Or export only the part that the target can run, with --outputs layer"
    )
