import base64
import marshal
import os
import sys

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_close, normal, run, shared

import protosurgeon as ps
from protosurgeon.runtime.keras_loading.lambdas import is_native

A = normal(2, 5, 3)
B = normal(2, 4)
ABS_BY_PYTHON = {
    6: (
        "4wEAAAAAAAAAAQAAAAIAAABDAAAAcwgAAAB0AHwAgwFTACkBTikB2gNhYnMpAdoBeKkAcgMAAADa"
        "CDxzdHJpbmc+2gg8bGFtYmRhPgEAAABzAAAAAA=="
    ),
    8: (
        "YwEAAAAAAAAAAAAAAAEAAAACAAAAQwAAAHMIAAAAdAB8AIMBUwApAU4pAdoDYWJzKQHaAXipAHIC"
        "AAAA2gg8c3RyaW5nPtoIPGxhbWJkYT4BAAAA8wAAAAA="
    ),
    10: (
        "YwEAAAAAAAAAAAAAAAEAAAACAAAAQwAAAHMIAAAAdAB8AIMBUwApAU4pAdoDYWJzKQHaAXipAHIC"
        "AAAA2gg8c3RyaW5nPtoIPGxhbWJkYT4BAAAAcwIAAAAIAA=="
    ),
    11: (
        "YwEAAAAAAAAAAAAAAAMAAAADAAAA8yAAAACXAHQBAAAAAAAAAAAAAHwApgEAAKsBAAAAAAAAAABT"
        "ACkBTikB2gNhYnMpAdoBeHMBAAAAIPoIPHN0cmluZz76CDxsYW1iZGE+cgQAAAABAAAAcwwAAACA"
        "AI0jiGGJJowmgADzAAAAAA=="
    ),
    12: (
        "YwEAAAAAAAAAAAAAAAMAAAADAAAA8xgAAACXAHQBAAAAAAAAAAB8AKsBAAAAAAAAUwApAU4pAdoD"
        "YWJzKQHaAXhzAQAAACDaCDxzdHJpbmc+2gg8bGFtYmRhPnIEAAAAAQAAAHMIAAAAgACMI4hhjCbz"
        "AAAAAA=="
    ),
    13: (
        "YwEAAAAAAAAAAAAAAAMAAAADAAAA8xgAAACVAFsBAAAAAAAAAABVADUBAAAAAAAAJAApAU4pAdoD"
        "YWJzKQHaAXhzAQAAACDaCDxzdHJpbmc+2gg8bGFtYmRhPnIEAAAAAQAAAHMIAAAAgACMI4hhjCbz"
        "AAAAAA=="
    ),
}
"""Holds `lambda x: abs(x)` as Keras encodes it, by the minor version of Python 3."""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "name"), [(keras, "m.keras"), (keras, "m.h5"), (tf_keras, "m.h5")]
)
def test_inputs_and_outputs_are_named_after_the_layers(library, name, tmp_path):
    layers = library.layers
    steps = library.Input((5, 3), name="steps")
    extra = library.Input((4,), name="Extra")
    hidden = layers.LSTM(4, recurrent_activation="hard_sigmoid")(steps)
    hidden = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Add()([hidden, extra])))
    outputs = [layers.Dense(2, name="z")(hidden), layers.Dense(3, name="a")(hidden)]
    model = library.Model([steps, extra], outputs)
    model.save(str(tmp_path / name))
    frozen = ps.freeze((tmp_path / name).rename(tmp_path / "odd [name].model"), verify=True)
    assert list(frozen.inputs) == ["steps", "Extra"]
    assert list(frozen.outputs) == ["z", "a"]
    results = run(frozen, ["z", "a"], {"steps": A, "Extra": B})
    for actual, expected in zip(results, model([A, B]), strict=True):
        assert_close(actual, expected)


def test_inputs_in_a_dict_and_a_layer_with_two_outputs(tmp_path):
    inputs = {"z": keras.Input((4,), name="first"), "a": keras.Input((4,), name="second")}
    shared = keras.layers.Dense(2, name="y")
    model = keras.Model(inputs, [shared(inputs["z"]), shared(inputs["a"])])
    model.save(tmp_path / "m.keras")
    frozen = ps.freeze(tmp_path / "m.keras")
    results = run(frozen, ["y", "y_1"], {"first": B, "second": -B})
    assert_close(results, model({"z": B, "a": -B}))


@pytest.mark.slow
def test_a_file_that_is_saved_over_is_exported_again(tmp_path):
    path = tmp_path / "m.keras"
    model = keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(2, name="y")])
    model.save(path)
    first = ps.load(path)
    first_result = model(B)

    status = path.stat()
    model.set_weights([weight * 2 for weight in model.get_weights()])
    model.save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_close(run(ps.freeze(path), "y", {"x": B}), model(B))
    assert_close(run(ps.freeze(first), "y", {"x": B}), first_result)


@pytest.mark.slow
@pytest.mark.parametrize(("library", "name"), [(keras, "m.keras"), (tf_keras, "m.h5")])
def test_code_in_a_file_needs_permission(library, name, tmp_path):
    doubling = library.layers.Lambda(lambda x: x * 2, output_shape=(4,), name="y")
    x = library.Input((4,), name="x")
    library.Model(x, doubling(x)).save(str(tmp_path / name))
    with pytest.raises(ps.SurgeryError, match="--allow-code"):
        ps.load(tmp_path / name)
    assert_close(run(ps.freeze(tmp_path / name, allow_code=True), "y", {"x": B}), B * 2)


def test_weights_alone_are_no_model(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ps.SurgeryError, match="weights but no model"):
        ps.load(tmp_path / "m.weights.h5")


@pytest.mark.parametrize(
    ("layer", "attrs", "cause"),
    [
        (lambda: tf_keras.layers.Conv2D(2, 3), {"backend": "theano"}, "Theano"),
        (
            lambda: tf_keras.layers.UpSampling2D(interpolation="bilinear"),
            {"keras_version": "2.2.4-tf"},
            "bilinear",
        ),
    ],
)
def test_an_old_file_whose_meaning_has_changed_is_refused(layer, attrs, cause, tmp_path):
    tf_keras.Sequential([tf_keras.Input((4, 4, 1)), layer()]).save(str(tmp_path / "m.h5"))
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs.update(attrs)
    with pytest.raises(ps.SurgeryError, match=cause):
        ps.load(tmp_path / "m.h5")


def small_model(library, *middle):
    x = library.Input((4,), name="x")
    hidden = library.layers.Dense(4, name="hidden")(x)
    for layer in middle:
        hidden = layer(hidden)
    return library.Model(x, library.layers.Dense(2, name="y")(hidden))


def assert_freezes_to(expected, source, **options):
    assert_close(run(ps.freeze(source, **options), "y", {"x": B}), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("library", "name"), [(keras, "w.weights.h5"), (tf_keras, "w.h5")])
def test_a_json_takes_its_weights_from_checkpoint(library, name, tmp_path):
    model = small_model(library)
    (tmp_path / "m.json").write_text(model.to_json())
    model.save_weights(str(tmp_path / name))
    weights = (tmp_path / name).rename(tmp_path / "best [1].hdf5")
    with pytest.raises(ps.SurgeryError, match=r"without weights.*--checkpoint"):
        ps.load(tmp_path / "m.json")
    assert_freezes_to(model(B), tmp_path / "m.json", checkpoint=weights)


@pytest.mark.slow
@pytest.mark.parametrize(("library", "name"), [(keras, "m.keras"), (tf_keras, "m.h5")])
def test_a_training_checkpoint_replaces_a_files_weights(library, name, tmp_path):
    small_model(library).save(str(tmp_path / name))
    trained = small_model(library)
    other = small_model(library, library.layers.Dense(3))
    prefix = tf.train.Checkpoint(net=trained, other=other).save(str(tmp_path / "ckpt"))
    assert_freezes_to(trained(B), tmp_path / name, checkpoint=prefix)


@pytest.mark.parametrize(
    "text", ['{"class_name": "Sequential", "config": {},}', '{\n  "format": "graph-model"\n}']
)
def test_a_json_that_is_no_architecture_is_not_called_a_text_graph(text, tmp_path):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(ps.SurgeryError, match=r"is JSON that has a syntax error, or .*to_json"):
        ps.load(tmp_path / "m.json")


@pytest.mark.slow
def test_weights_of_another_model_are_refused(tmp_path):
    (tmp_path / "m.json").write_text(small_model(tf_keras).to_json())
    small_model(tf_keras, tf_keras.layers.Dense(3)).save_weights(str(tmp_path / "w.h5"))
    with pytest.raises(ps.SurgeryError, match="do not fit"):
        ps.load(tmp_path / "m.json", checkpoint=tmp_path / "w.h5")


OWN_CODE = """
from math import tanh  # This must not replace the activation of that name.

from keras.layers import Layer

SHIFT = 3.0

class Gain(Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="normal")

    def call(self, x):
        return x * self.gain

def cubed(x):
    return x * x * x
"""


@pytest.mark.slow
@pytest.mark.parametrize(("library", "name"), [(keras, "m.keras"), (tf_keras, "m.h5")])
def test_own_layers_and_lambdas_that_use_the_usual_names(library, name, tmp_path):
    (tmp_path / "own.py").write_text(OWN_CODE)
    own = {"__name__": "__main__", "tf": tf, "K": tf_keras.backend, "np": np}
    exec(OWN_CODE.replace("from keras", f"from {library.__name__}"), own)
    function = eval("lambda x: K.square(tf.sin(x)) * np.pi + SHIFT", own)
    layers = library.layers
    middle = [layers.Lambda(function), own["Gain"](), layers.Activation("tanh")]
    model = small_model(library, *middle, layers.Activation(own["cubed"]))
    model.save(str(tmp_path / name))
    assert_freezes_to(model(B), tmp_path / name, custom_objects=tmp_path / "own.py")
    assert not (tmp_path / "__pycache__").exists()


def test_a_missing_file_of_custom_objects_is_refused(tmp_path):
    small_model(keras).save(tmp_path / "m.keras")
    with pytest.raises(ps.SurgeryError, match=r"--custom-objects names .*own\.py"):
        ps.load(tmp_path / "m.keras", custom_objects=tmp_path / "own.py")


def encoded(function):
    return base64.encodebytes(marshal.dumps(function.__code__)).decode()


def test_only_this_pythons_bytecode_is_native():
    assert is_native(encoded(small_model))
    for minor, code in ABS_BY_PYTHON.items():
        assert is_native(code) == (minor == sys.version_info.minor)


@pytest.mark.slow
@pytest.mark.parametrize(("library", "name"), [(keras, "m.keras"), (tf_keras, "m.h5")])
def test_bytecode_of_another_python_is_named_and_can_be_replaced(
    library, name, tmp_path, monkeypatch
):
    layer = library.layers.Lambda(lambda x: abs(x), lambda shape: shape, name="lambda")
    model = small_model(library, layer)
    with monkeypatch.context() as patch:
        patch.setattr(marshal, "dumps", lambda _: base64.b64decode(ABS_BY_PYTHON[6]))
        model.save(str(tmp_path / name))
    with pytest.raises(
        ps.SurgeryError, match=r"layer 'lambda'.*a Python version other than.*'lambda_'"
    ):
        ps.load(tmp_path / name, allow_code=True)
    (tmp_path / "own.py").write_text("def lambda_(x):\n    return abs(x)\n")
    assert_freezes_to(model(B), tmp_path / name, custom_objects=tmp_path / "own.py")


def needs_code_or_weights(facts):
    symptom = facts.get("symptom", "")
    return any(part in symptom for part in ("in JSON", "names K and tf", "layers.py"))


@shared("reports", needs_code_or_weights)
def test_reported_files_load(case):
    code = next(case.folder.glob("*.py"), None)
    frozen = ps.freeze(case.model, allow_code=True, custom_objects=code, **case.loading)
    case.assert_computed_by(frozen)
