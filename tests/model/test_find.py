"""`model.find` looks inside calls, loops and branches."""

import numpy as np
import pytest
from support import assert_close, normal, saved_module, tf2

import protosurgeon as ps


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    scale = tf2.Variable(2.0)

    def serve(x):
        with tf2.name_scope("layer"):
            x = tf2.nn.relu(x * scale)
        x = tf2.cond(x[0] > 100, lambda: tf2.sin(x), lambda: tf2.cos(x))
        return tf2.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, tf2.tanh(x)), (0, x))[1]

    return saved_module(tmp_path_factory.mktemp("find"), serve, tf2.TensorSpec([3]), scale=scale)


def test_it_finds_each_node_once_and_nothing_of_the_saver(saved):
    model = ps.load(saved)
    wanted = iter(["Relu", "Sin", "Cos", "Tanh", "SaveV2", "RestoreV2", "_Arg"])
    assert sorted(node.op for node in model.find(op=wanted)) == ["Cos", "Relu", "Sin", "Tanh"]
    assert [node.name for node in model.find("*/R*", scope="layer", op="Relu")] == ["layer/Relu"]
    assert model.find(where=lambda node: node.op == "VarHandleOp") == model.variables


def test_an_edit_of_what_it_finds_reaches_the_file(saved, tmp_path):
    model = ps.load(saved)
    (relu,) = model.find(op="Relu")
    relu.op = "Abs"
    ps.save(model, tmp_path / "edited", format="saved-model")
    x = normal(3) - 1
    loaded = tf2.saved_model.load(str(tmp_path / "edited"))
    (result,) = loaded.signatures["serving_default"](x=tf2.constant(x)).values()
    assert_close(result.numpy(), np.tanh(np.tanh(np.cos(np.abs(x * 2)))))


def test_finding_is_no_edit(saved, tmp_path):
    model = ps.load(saved)
    assert model.find(op="Relu")
    ps.save(model, tmp_path / "same", format="saved-model")
    written = (tmp_path / "same" / "saved_model.pb").read_bytes()
    assert written == (saved / "saved_model.pb").read_bytes()
