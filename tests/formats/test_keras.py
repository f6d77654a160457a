import os

import h5py
import keras
import pytest
import tf_keras
from support import assert_close, normal, run

import protosurgeon as ps

A = normal(2, 5, 3)
B = normal(2, 4)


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
