import pytest
from support import TESTDATA, build, parse, placeholder, tf

import protosurgeon as ps


def test_inputs_outputs_ops_and_weights():
    summary = ps.inspect(TESTDATA / "a.pb")
    assert [(port.name, port.dtype, port.shape) for port in summary.inputs] == [
        ("image", "float32", (None, 8, 8, 3))
    ]
    assert [(port.name, port.shape) for port in summary.outputs] == [("logits", (None, 4))]
    assert summary.ops["Conv2D"] == 1
    assert summary.scopes["dense"].parameters == 64 * 4 + 4
    assert summary.scopes["dense"].bytes == 4 * (64 * 4 + 4)


def test_a_training_graph_has_only_its_prediction_as_an_output():
    def body():
        logits = placeholder() @ tf.get_variable("w", (3, 2), use_resource=False)
        tf.nn.softmax(logits, name="head")
        loss = tf.reduce_mean(tf.square(logits - placeholder("labels", (None, 2))), name="loss")
        tf.summary.scalar("loss_summary", loss)
        tf.train.AdamOptimizer().minimize(loss)
        tf.global_variables_initializer()
        tf.train.Saver()

    summary = ps.inspect(build(body))
    assert [port.name for port in summary.inputs] == ["x", "labels"]
    assert [port.name for port in summary.outputs] == ["head"]
    assert summary.optimizer_slots.parameters == 2 * 6 + 2  # Adam's moments and its two powers
    assert "Optimizer slots: 14 values, 56 B" in str(summary)


def test_devices_and_unknown_ops():
    summary = ps.inspect(parse('node { name: "n" op: "Mine" device: "/gpu:1" }'))
    assert summary.devices == {"/gpu:1": 1}
    assert summary.unknown_ops == ["Mine"]


def test_a_large_graph_fits_one_screen():
    graph = ps.Graph()
    for index in range(5000):
        x = graph.add("Placeholder", name=f"{'long_name' * 12}_{index}/x", dtype="float32")
        product = graph.add("Mul", x, graph.constant([1.0] * 20, name=f"scope_{index}/w"))
        graph.add(f"Custom{index}", product).device = f"/gpu:{index}"
    lines = str(ps.inspect(ps.Model(graph))).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100


def test_nodes_are_listed_with_inputs_and_attrs():
    listed = str(ps.inspect(TESTDATA / "a.pb", nodes="conv/C*"))
    assert listed.startswith("conv/Conv2D = Conv2D(image, conv/kernel)")
    assert "strides=[1, 2, 2, 1]" in listed
    with pytest.raises(ps.SurgeryError, match="Did you mean 'logits'"):
        ps.inspect(TESTDATA / "a.pb", nodes="logit")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0.1, "float32[] 0.1"),
        ([[1, 2], [3, 4]], "int32[2,2] [[1, 2], [3, 4]]"),
        ("a", "string[] 'a'"),
        (["a", "b"], "string[2] ['a', 'b']"),
        ([True], "bool[1] [True]"),
        ([0.5] * 17, "float32[17]"),
    ],
)
def test_small_constants_show_their_values(value, shown):
    summary = ps.inspect(build(lambda: tf.constant(value, name="c")), nodes="c")
    assert summary.nodes[0].attrs["value"] == shown


def test_weights_without_a_graph_are_listed_as_they_now_stand(tmp_path):
    ps.save(TESTDATA / "run1", tmp_path / "weights.npz")
    weights = ps.load(tmp_path / "weights.npz")
    weights.weights.rename({"dense/bias": "offset"})
    shapes = {port.name: port.shape for port in ps.inspect(weights).variables}
    assert shapes["offset"] == (4,)
    assert "dense/bias" not in shapes
