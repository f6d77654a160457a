"""Tests the export of brains that are laid out as ML-Agents trains them."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from runtimes import run_exported
from support import SHARED, build, checkpoint, normal, placeholder, tf, variable
from targets.exports import exported, onnx_attrs, path_for

import protosurgeon as ps
from protosurgeon.targets.backends.onnx.translation import MAPPINGS

SCOPES = ("one", "two")
CONSTANTS = {
    "version_number": 2,
    "memory_size": 0,
    "is_continuous_control": 1,
    "action_output_shape": 2,
}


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


def continuous_brain(**changed_constants):
    """Returns a brain that sees, and samples its action. A constant that is None is left out."""

    def make():
        image = placeholder("visual_observation_0", (None, 6, 5, 3))
        features = tf.nn.conv2d(image, normal(3, 3, 3, 4), 1, "VALID")
        mean = tf.reshape(features, [-1, 48]) @ normal(48, 2)
        tf.add(mean, tf.random_normal(tf.shape(mean)), name="action")
        for name, value in (CONSTANTS | changed_constants).items():
            if value is not None:
                tf.constant(value, name=name)

    return build(make)


def recurrent_brain():
    length = placeholder("sequence_length", (), "int32")
    steps = tf.reshape(placeholder("vector_observation"), [length, -1, 3])
    memory = tf.foldl(lambda state, step: tf.tanh(state + step), steps, placeholder("recurrent_in"))
    tf.identity(memory, name="recurrent_out")
    tf.matmul(memory, normal(3, 2), name="action")
    for name, value in (CONSTANTS | {"memory_size": 3}).items():
        tf.constant(value, name=name)


def constants_in(data):
    """Returns the outputs of an ONNX file that are initializers."""
    graph = onnx.load_from_string(data).graph
    arrays = {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer}
    return {output.name: arrays[output.name] for output in graph.output if output.name in arrays}


def note_on_releases(result):
    (note,) = [note for note in result.notes if "ML-Agents" in note and "--target" in note]
    return note


def test_sentis_gets_the_constants_in_the_dtypes_that_ml_agents_reads():
    constants = constants_in(ps.export(continuous_brain(), target="unity").exported)
    assert {name: (array.dtype, array.tolist()) for name, array in constants.items()} == {
        "version_number": (np.float32, [2]),
        "memory_size": (np.float32, [0]),
        "is_continuous_control": (np.int32, [1]),
        "action_output_shape": (np.int32, [2]),
    }


def test_barracuda_gets_an_initializer_for_each_constant_even_where_two_are_equal():
    constants = constants_in(ps.export(continuous_brain(), target="barracuda").exported)
    assert {name: array.item() for name, array in constants.items()} == CONSTANTS


@pytest.mark.parametrize("target", ["unity", "barracuda"])
def test_a_brain_takes_images_channels_first_and_draws_anew_for_each_agent(target):
    data = ps.export(continuous_brain(), target=target, verify=False).exported
    assert "Shape" not in [node.op_type for node in onnx.load_from_string(data).graph.node]
    session = onnxruntime.InferenceSession(data)
    feeds = {"visual_observation_0": np.zeros((4, 3, 6, 5), np.float32)}
    actions = [session.run(["action"], feeds) for _ in range(2)]
    assert len(np.unique(actions)) == 2 * 4 * 2


def test_a_network_that_is_no_brain_keeps_its_layout():
    result = ps.export(continuous_brain(version_number=None), target="unity", verify=False)
    (image,) = onnxruntime.InferenceSession(result.exported).get_inputs()
    assert image.shape[1:] == [6, 5, 3]


@pytest.mark.parametrize(
    ("target", "constants", "expected"),
    [
        ("unity", {}, "ML-Agents 3.x and 4.x can"),
        ("barracuda", {}, "ML-Agents 1.x and 2.x can"),
        ("barracuda", {"version_number": 3}, "ML-Agents 2.x can"),
        ("unity", {"version_number": None}, "No release.*lacks 'version_number'.*unity-tfsharp"),
        ("barracuda", {"memory_size": None}, "No release.*lacks 'memory_size'"),
        ("barracuda", {"version_number": 1}, "No release.*version_number is 1"),
        ("unity", {"memory_size": 8}, "No release.*recurrent.*still runs in Sentis"),
    ],
)
def test_the_report_names_the_releases_that_take_a_brain(target, constants, expected):
    result = ps.export(continuous_brain(**constants), target=target, verify=False)
    assert re.match(expected, note_on_releases(result))


@pytest.mark.parametrize("target", ["unity", "barracuda"])
@pytest.mark.parametrize(("pinned", "steps"), [({}, 1), ({"sequence_length": 2}, 2)])
def test_a_recurrent_brain_takes_one_step_unless_told_otherwise(target, pinned, steps):
    result = ps.export(build(recurrent_brain), target=target, set=pinned)
    assert sorted(result.inputs) == ["recurrent_in", "vector_observation"]
    assert len(result.graph.find(op="Tanh")) == steps


def test_a_sequence_length_that_is_named_stays_an_input():
    inputs = ["vector_observation", "recurrent_in", "sequence_length"]
    with pytest.raises(ps.SurgeryError, match="cannot run on Unity Sentis"):
        ps.export(build(recurrent_brain), target="unity", inputs=inputs)


@pytest.mark.skipif(not (SHARED / "brains").is_dir(), reason="../shared/brains is absent")
@pytest.mark.parametrize("target", ["unity", "barracuda"])
@pytest.mark.parametrize("name", ["continuous", "discrete", "visual", "recurrent"])
def test_the_brains_that_ml_agents_froze(name, target):
    result = ps.export(SHARED / "brains" / f"{name}.pb", target=target)
    assert result.verification
    assert list(constants_in(result.exported)) == list(CONSTANTS)
    assert note_on_releases(result).startswith("No release") == (name == "recurrent")
