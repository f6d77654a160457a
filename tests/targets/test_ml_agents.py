"""Tests the export of brains that are laid out as ML-Agents trains them."""

import pytest
from runtimes import run_exported
from support import build, checkpoint, normal, placeholder, tf, variable
from targets.exports import exported, onnx_attrs, path_for

import protosurgeon as ps
from protosurgeon.targets.backends.onnx.translation import MAPPINGS

SCOPES = ("one", "two")


def brains():
    for seed, scope in enumerate(SCOPES):
        with tf.name_scope(scope):
            logits = placeholder("vector_observation") @ variable("w", normal(3, 4, seed=seed))
            tf.identity(tf.random.categorical(logits, 1), name="action")
            tf.reduce_sum(logits * placeholder("advantages", (None, 4)), name="loss")
            variable("version_number", 2, trainable=False)


@pytest.fixture
def training_run(tmp_path):
    """Returns a folder with a checkpoint and a bare graph, as ML-Agents leaves it."""
    folder = tmp_path / "run"
    checkpoint(folder, brains, prefix="model-7.cptk")
    (folder / "model-7.cptk.meta").unlink()
    (folder / "raw_graph_def.pb").write_bytes(build(brains).SerializeToString())
    return folder


@pytest.mark.parametrize("target", ["unity", "barracuda", "unity-tfsharp"])
def test_outputs_are_found_by_name_and_a_sampled_action_is_proved(target, training_run, tmp_path):
    path = path_for(target, tmp_path)
    result = ps.export(training_run, target=target, output=path)
    assert [(verdict.output, verdict.status) for verdict in result.verification.outputs] == [
        ("one/action", "match"),
        ("one/version_number", "match"),
        ("two/action", "match"),
        ("two/version_number", "match"),
    ]
    assert "itself was not run" in result.notes[-1]

    feeds = dict.fromkeys(result.inputs, normal(2, 3))
    action, version = run_exported(path, target, ["one/action", "one/version_number"], feeds)
    assert action.shape == (2, 1)
    assert version == 2


@pytest.mark.parametrize("target", ["unity", "barracuda"])
def test_sampling_stays_unseeded(target, training_run, tmp_path):
    samplers = onnx_attrs(exported(training_run, target, tmp_path), "Multinomial")
    assert len(samplers) == len(SCOPES)
    assert not any("seed" in attrs for attrs in samplers)


@pytest.mark.parametrize("output", ["one/action", "one/matmul"])
def test_a_wrong_conversion_is_caught_and_not_written(output, training_run, tmp_path, monkeypatch):
    (multiply,) = MAPPINGS["MatMul"]

    def multiply_wrongly(builder, node, *operands):
        return builder.op("Mul", multiply(builder, node, *operands), 1.01)

    monkeypatch.setitem(MAPPINGS, "MatMul", [multiply_wrongly])
    path = path_for("onnx", tmp_path)
    with pytest.raises(ps.VerificationError):
        ps.export(training_run, target="onnx", outputs=output, output=path)
    assert not path.exists()

    unverified = ps.export(training_run, target="onnx", outputs=output, verify=False)
    assert "Not run" in unverified.notes[-1]
