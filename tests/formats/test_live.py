"""Keras models and functions of this process load with the values that they have."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_close, function, normal, run

import protosurgeon as ps

X = normal(2, 3)
SPEC = tf.TensorSpec([None, 3])


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_keras_model_keeps_its_layers_names_and_present_values(library, capfd):
    class Shift(library.layers.Layer):
        def __init__(self, offset):
            super().__init__()
            self.offset = offset

        def call(self, x):
            return x + self.offset

    layers = library.layers
    x = library.Input((3,), name="x")
    word = library.Input((1,), dtype="string", name="Word")
    hidden = Shift(np.float32(2))(layers.Dropout(0.5)(layers.BatchNormalization()(x)))
    ids = layers.StringLookup(vocabulary=["a", "b"], name="ids")(word)
    model = library.Model([x, word], [layers.Dense(2, name="y")(hidden), ids])
    words = [["b"], ["?"]]
    expected = model([tf.constant(X), tf.constant(words)])
    capfd.readouterr()

    loaded = ps.load(model)
    assert capfd.readouterr() == ("", "")
    model.get_layer("y").kernel.assign(np.zeros((3, 2)))
    results = run(ps.freeze(loaded, verify=True), ["y", "ids"], {"x": X, "Word": words})
    assert_close(results[0], expected[0])
    assert results[1].tolist() == [[2], [0]]


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_sequential_model_is_written_as_a_saved_model(library, tmp_path):
    model = library.Sequential([library.Input((3,), name="x"), library.layers.Dense(2, name="y")])
    ps.save(model, tmp_path / "out", format="saved-model")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert_close(loaded.signatures["serving_default"](x=X)["y"], model(X))


def test_a_function_and_a_concrete_function():
    weight = tf.Variable(normal(3, 3))
    offset = tf.constant(normal(200, 3))

    def compute(x, scale=2.0):
        return {"y": x @ weight * scale + offset[5], "more": [-x]}

    with_signature = function(compute, input_signature=[SPEC])
    concrete = function(compute).get_concrete_function(SPEC, 3.0)
    for source, expected in ((with_signature, compute(X)), (concrete, compute(X, 3.0))):
        results = run(ps.freeze(source, verify=True), ["y", "more_0"], {"x": X})
        assert_close(results[0], expected["y"])
        assert_close(results[1], -X)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: function(lambda x: x), "get_concrete_function"),
        (lambda: keras.Sequential([keras.layers.Dense(1)]), "has no input shapes"),
        (lambda: function(lambda x: x.nothing, input_signature=[SPEC]), "cannot trace"),
        (lambda: len, "A model is a path"),
    ],
)
def test_what_cannot_be_traced_is_refused(make, advice):
    with pytest.raises(ps.SurgeryError, match=advice):
        ps.load(make())
