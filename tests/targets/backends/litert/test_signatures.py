"""Tests the SignatureDefs of a .tflite file, as an app would call them."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support import TESTDATA, assert_close, normal, tf2

import protosurgeon as ps

KERNEL = normal(64, 64) / 8
X = normal(3, 64)


class Codec(tf2.Module):
    def __init__(self):
        self.kernel = tf2.Variable(KERNEL)

    def encode(self, x):
        return {"code": tf2.tanh(x @ self.kernel), "total": tf2.reduce_sum(x)}

    def repeat(self, z, times):
        def body(step, z):
            return step + 1, tf2.cond(step > 0, lambda: tf2.sin(z @ self.kernel), lambda: -z)

        return {"z": tf2.while_loop(lambda step, z: step < times, body, [0, z])[1]}

    def read(self, text):
        return {"number": tf2.strings.to_number(text)}

    def learn(self, x):
        return {"kernel": self.kernel.assign_add(tf2.transpose(x) @ x)}


def saved(folder, **methods):
    """Saves a Codec with a signature for each keyword, whose value names the method."""
    codec = Codec()
    rows = tf2.TensorSpec([None, 64])
    specs = {
        "encode": [rows],
        "repeat": [rows, tf2.TensorSpec([], tf2.int32)],
        "read": [tf2.TensorSpec([None], tf2.string)],
        "learn": [rows],
    }
    signatures = {}
    for key, name in methods.items():
        function = tf2.function(getattr(codec, name), autograph=False)
        signatures[key] = function.get_concrete_function(*specs[name])
    tf2.saved_model.save(codec, str(folder), signatures)
    return folder


@pytest.fixture(scope="module")
def two_signatures(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("codec"), encode="encode", repeat="repeat")


def opened(result):
    return Interpreter(model_content=result.exported)


def test_a_graph_without_signatures_gets_the_default_one():
    result = ps.export(TESTDATA / "a.pb", target="litert", verify=False)
    signatures = opened(result).get_signature_list()
    assert signatures == {"serving_default": {"inputs": ["image"], "outputs": ["logits"]}}


def test_each_signature_runs_and_is_verified_and_the_weights_are_stored_once(two_signatures):
    result = ps.export(two_signatures, target="litert")

    interpreter = opened(result)
    encoded = interpreter.get_signature_runner("encode")(x=X)
    assert_close(encoded["code"], np.tanh(X @ KERNEL))
    assert_close(encoded["total"], X.sum())
    repeated = interpreter.get_signature_runner("repeat")(z=X, times=np.array(2, np.int32))
    assert_close(repeated["z"], np.sin(-X @ KERNEL))
    assert [one.output for one in result.verification.outputs] == ["code", "total", "repeat: z"]
    assert len(result.exported) < 1.5 * KERNEL.nbytes
    assert not any("Left out" in note for note in result.notes)


def test_an_input_shape_goes_to_the_signature_that_has_the_input(two_signatures):
    result = ps.export(two_signatures, target="litert", input_shape={"z": [5, 64]}, verify=False)
    interpreter = opened(result)
    z = interpreter.get_signature_runner("repeat").get_input_details()["z"]
    x = interpreter.get_signature_runner("encode").get_input_details()["x"]
    assert z["shape_signature"].tolist() == [5, 64]
    assert x["shape_signature"].tolist() == [-1, 64]


def test_the_user_may_choose_one_signature(two_signatures):
    result = ps.export(two_signatures, target="litert", signature="repeat", verify=False)
    assert list(opened(result).get_signature_list()) == ["repeat"]


def test_check_needs_no_choice_either(two_signatures):
    assert {fault.kind for fault in ps.check(two_signatures, target="litert")} <= {"removable"}


def test_a_further_signature_that_cannot_run_is_left_out_by_name(tmp_path):
    source = saved(tmp_path, serving_default="encode", read="read", learn="learn")
    result = ps.export(source, target="litert", verify=False)
    assert list(opened(result).get_signature_list()) == ["serving_default"]
    learning, reading = [note for note in result.notes if note.startswith("Left out")]
    assert "'learn'" in learning
    assert "'read'" in reading
    assert "StringToNumber" in reading
