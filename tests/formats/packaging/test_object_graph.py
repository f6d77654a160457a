"""An edited SavedModel of TensorFlow 2 computes the new model through every entry point."""

import numpy as np
import pytest
from fresh_process import run_fresh
from support import (
    assert_close,
    checkpoint,
    normal,
    placeholder,
    saved_module,
    tf,
    tf2,
    variable,
    warnings_of_saving,
)

import protosurgeon as ps

X = normal(2, 3)
W = normal(3, 3)
SPEC = tf.TensorSpec([None, 3], name="x")

EXPORT = """
import sys, keras
x = keras.Input([3], name="x")
hidden = keras.layers.BatchNormalization()(keras.layers.Dense(300, "relu")(x))
keras.Model(x, keras.layers.Dense(2)(hidden)).export(sys.argv[1])
"""

JUDGE = """
import pathlib, sys, keras, numpy as np, tensorflow as tf
source, results = map(pathlib.Path, sys.argv[1:])
x = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
original = tf.saved_model.load(source)
y = original.serve(x).numpy()
for folder in sorted(results.iterdir()):
    expected = -y if folder.name.startswith("negated") else y
    loaded = tf.saved_model.load(folder)
    layer = keras.layers.TFSMLayer(folder)
    found = [loaded.serve(x), layer(x)]
    found += [loaded.signatures[key](x=x)["output_0"] for key in ("serve", "serving_default")]
    np.testing.assert_allclose(found, [expected] * 4, atol=1e-4, err_msg=folder.name)
    if folder.name == "frozen":
        assert not loaded.variables
        continue
    for kind in ("variables", "trainable_variables"):
        for a, b in zip(getattr(loaded, kind), getattr(original, kind), strict=True):
            assert np.array_equal(a, b), folder.name
    assert len(layer.trainable_weights) == 6
    with tf.GradientTape() as tape:
        loss = loaded.serve(x) ** 2
    assert all(np.any(one) for one in tape.gradient(loss, list(loaded.trainable_variables)))
tf.saved_model.save(loaded, results / "again")
again = tf.saved_model.load(results / "again")
np.testing.assert_allclose(again.serve(x), y, atol=1e-4)
"""


def negate(model):
    model.graph.insert_after(model.outputs["output_0"], "Neg")
    return model


@pytest.mark.slow
def test_every_entry_point_of_a_keras_export_follows_an_edit(tmp_path):
    source = tmp_path / "source"
    results = tmp_path / "results"
    run_fresh(EXPORT, source)
    inlined = ps.inline(source)
    assert len(inlined.graph.find(op="Relu")) == 1
    rebound = ps.load(source)
    rebound.outputs["output_0"] = rebound.graph.add("Neg", rebound.outputs["output_0"])
    models = {
        "negated": negate(ps.load(source)),
        "negated_inline": negate(inlined),
        "negated_by_hand": rebound,
        "frozen": ps.freeze(source),
    }
    for name, model in models.items():
        assert warnings_of_saving(model, results / name) == []
    ps.save(negate(ps.load(results / "negated")), results / "twice", format="saved-model")
    ps.optimize(source, output=results / "optimized", format="saved-model", verify=True)
    run_fresh(JUDGE, source, results)


@pytest.mark.slow
def test_keras_2_does_not_rebuild_the_old_model_from_its_config(tmp_path):
    pytest.importorskip("tf_keras")
    script = """
import sys, warnings, numpy as np, tf_keras as keras, protosurgeon as ps
source, result = sys.argv[1:]
model = keras.Sequential([keras.Input([3], name="x"), keras.layers.Dense(2, name="y")])
model.compile("adam", "mse")
x = np.ones((1, 3), "float32")
model.fit(x, x[:, :2], verbose=0)
model.save(source)
edited = ps.load(source)
edited.graph.insert_after(edited.outputs["y"], "Neg")
with warnings.catch_warnings(record=True) as caught:
    ps.save(edited, result, format="saved-model")
notes = " ".join(str(one.message) for one in caught)
assert "'keras_metadata.pb'" in notes and "'__call__'" in notes, notes
loaded = keras.models.load_model(result)
assert not callable(loaded)
assert np.allclose(loaded.signatures["serving_default"](x=x)["y"], -model(x), atol=1e-6)
assert len(loaded.variables) == 2
assert np.array_equal(getattr(loaded, "layer_with_weights-0").kernel, model.weights[0])
"""
    run_fresh(script, tmp_path / "source", tmp_path / "result")


@pytest.mark.slow
def test_a_keras_file_becomes_a_saved_model(tmp_path):
    script = """
import sys, keras, numpy as np, protosurgeon as ps
source, result = sys.argv[1:]
x = keras.Input([3], name="x")
model = keras.Model(x, keras.layers.Dense(2, name="y")(x))
model.save(source)
assert ps.convert(source, output=result, format="saved-model").notes == []
layer = keras.layers.TFSMLayer(result, "serving_default")
ones = np.ones((1, 3), "float32")
assert np.allclose(layer(ones)["y"], model(ones), atol=1e-6)
assert len(layer.trainable_weights) == 2
"""
    run_fresh(script, tmp_path / "model.keras", tmp_path / "result")


def optimized(source, **options):
    result = source.with_name("result")
    notes = ps.optimize(source, output=result, format="saved-model", **options).notes
    return tf2.saved_model.load(str(result)), " ".join(notes)


def test_endpoints_keep_their_structure_and_stale_traces_go(tmp_path):
    module = tf2.Module()
    specs = [tf.TensorSpec([None, 3], name="z"), tf.TensorSpec([], name="a")]
    module.other = tf2.function(lambda x: -x, input_signature=[SPEC])
    module.pair = tf2.function(lambda z, a: (z * a, z - a), input_signature=specs)
    module.concrete = module.pair.get_concrete_function()
    tf2.saved_model.save(module, str(tmp_path / "source"), module.pair)

    loaded, notes = optimized(tmp_path / "source", input_shape="z=?,5")
    wide = normal(2, 5)
    assert isinstance(loaded.pair(wide, 2.0), tuple)
    assert_close([one.numpy() for one in loaded.pair(wide, a=2.0)], [wide * 2, wide - 2])
    assert_close(loaded.concrete(z=tf.constant(wide), a=tf.constant(2.0))[0].numpy(), wide * 2)
    assert "concrete functions of 'other'" in notes
    assert not hasattr(loaded, "other")


@pytest.mark.parametrize(("steps", "follows"), [(3, True), (4, False)])
def test_a_function_that_was_traced_twice_stays_one(steps, follows, tmp_path):
    def traced(steps):
        step = lambda i, h: (i + 1, tf.tanh(h))
        loop = lambda x: {"y": tf.while_loop(lambda i, _: i < steps, step, (0, x))[1]}
        return tf2.function(loop, input_signature=[SPEC])

    signatures = {"serving_default": traced(3), "twin": traced(steps)}
    tf2.saved_model.save(tf2.Module(), str(tmp_path / "source"), signatures)
    model = ps.load(tmp_path / "source")
    model.graph.insert_after(model.outputs["y"], "Neg")
    ps.save(model, tmp_path / "result", format="saved-model")
    found = tf2.saved_model.load(str(tmp_path / "result")).signatures["twin"](x=X)["y"]
    before = traced(steps)(X)["y"].numpy()
    assert_close(found.numpy(), -before if follows else before)


def test_attributes_lead_to_the_variables_that_functions_use(tmp_path):
    layers = [{"w": tf2.Variable(W)}]
    saved_module(tmp_path / "source", lambda x: {"y": x @ layers[0]["w"]}, SPEC, layers=layers)
    loaded, _ = optimized(tmp_path / "source")
    loaded.layers[0]["w"].assign(W * 2)
    assert_close(loaded.signatures["serving_default"](x=X)["y"].numpy(), X @ W * 2)


def test_tables_and_assets_work_and_can_be_saved_again(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog")
    lines = tf2.lookup.TextFileInitializer(str(tmp_path / "words.txt"), "string", -2, "int64", -1)
    table = tf2.lookup.StaticHashTable(lines, -1)
    gains = tf2.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    gains.insert(np.arange(2), np.array([10, 20], np.float32))
    serve = lambda words: {"y": gains.lookup(table.lookup(words))}
    spec = tf.TensorSpec([None], tf.string, "words")
    saved_module(tmp_path / "source", serve, spec, table=table, gains=gains)

    loaded, notes = optimized(tmp_path / "source", verify=True)
    assert "Left out" not in notes
    tf2.saved_model.save(loaded, str(tmp_path / "again"), loaded.signatures)
    ps.freeze(tmp_path / "result", output=tmp_path / "frozen", format="saved-model")
    for name in ("result", "again", "frozen"):
        again = tf2.saved_model.load(str(tmp_path / name))
        found = again.signatures["serving_default"](words=tf.constant(["dog", "cat", "eel"]))
        assert found["y"].numpy().tolist() == [20, 10, 0]


def test_sparse_and_ragged_outputs_stay_so_and_can_be_named(tmp_path):
    def serve(x):
        return {"s": tf.sparse.from_dense(x), "r": tf.ragged.range(x), "d": x + 1}

    saved_module(tmp_path / "source", serve, tf.TensorSpec([None], tf.int64, "x"))
    loaded, _ = optimized(tmp_path / "source", outputs="s,r")
    found = loaded.signatures["serving_default"](x=tf.constant([0, 2], tf.int64))
    assert found.keys() == {"s", "r"}
    assert found["r"].to_list() == [[], [0, 1]]
    assert tf.sparse.to_dense(found["s"]).numpy().tolist() == [0, 2]


def test_any_key_can_be_used(tmp_path):
    model = ps.load(saved_module(tmp_path / "source", lambda x: {"y": x}, SPEC))
    gain = model.graph.add("PlaceholderWithDefault", 3.0, shape=())
    product = model.graph.add("Mul", model.outputs["y"], gain)
    model.signatures["a/b"] = ps.Signature({"in/put": "x", "gain": gain}, {"out:put": product})
    model.signatures["keyword"] = ps.Signature({"in": "x"}, {"y": product})
    ps.save(model, tmp_path / "result", format="saved-model")
    signatures = tf2.saved_model.load(str(tmp_path / "result")).signatures
    assert_close(signatures["a/b"](**{"in/put": X, "gain": 2.0})["out:put"].numpy(), X * 2)
    assert_close(signatures["keyword"](**{"in": tf.constant(X)})["y"].numpy(), X * 3)


def test_frozen_weights_are_stored_once(tmp_path):
    values = normal(3, 100_000)
    w = tf2.Variable(values)
    saved_module(tmp_path / "source", lambda x: {"y": x @ w}, SPEC, w=w)
    ps.freeze(tmp_path / "source", output=tmp_path / "result", format="saved-model")
    assert (tmp_path / "result/saved_model.pb").stat().st_size < values.nbytes * 1.1
    loaded = tf2.saved_model.load(str(tmp_path / "result"))
    assert_close(loaded.signatures["serving_default"](x=X)["y"].numpy(), X @ values)


def test_a_part_from_tensorflow_1_is_named_as_the_obstacle(tmp_path):
    old = checkpoint(tmp_path / "a", lambda: tf.multiply(placeholder(), variable("k", 2.0), "y"))
    new = saved_module(tmp_path / "b", lambda x: {"y": -x}, SPEC)
    options = {"connect": "b/x=a/y", "output": tmp_path / "result", "format": "saved-model"}
    merged = ps.merge({"a": old, "b": new}, **options)
    assert "a tf.function cannot contain 'a/k'" in " ".join(merged.notes)
    loaded = tf2.saved_model.load(str(tmp_path / "result"))
    assert np.array_equal(loaded.signatures["serving_default"](tf.constant(X))["b/y"], X * -2)
