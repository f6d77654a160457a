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
    def shuffle_in_training(x):
        training = placeholder("training", (), "bool")
        return tf.cond(training, lambda: tf.gather(x, [1, 0]), lambda: x)

    with pytest.raises(ps.SurgeryError, match="--set training=false"):
        ps.export(graph_of(shuffle_in_training), target="unity", inputs="x,training", outputs="y")


def test_a_refusal_survives_pickling():
    with pytest.raises(ObstacleError) as raised:
        ps.export(graph_of(lambda x: tf.math.bessel_i0e(tf.sin(x))), target="tf1.4")
    error = raised.value
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is ObstacleError
    assert str(restored) == str(error)
    assert [obstacle.op for obstacle in restored.obstacles] == ["BesselI0e"]
    assert restored.advice == "Cut that off with --outputs Sin"
