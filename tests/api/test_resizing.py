"""--input-shape on a fixed size: in each verb, on each kind of model, and its proof."""

import runpy

import keras
import numpy as np
import production
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from support import assert_close, build, checkpoint, normal, placeholder, run, variable
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import protosurgeon as ps
from protosurgeon.surgery.resize import arrays, plan, tracing

KERNEL = normal(12, 2)
X = normal(4, 2, 6)
EXPECTED = X.reshape(4, 12) @ KERNEL


def flatten_and_multiply(kernel=KERNEL):
    rows = tf.reshape(placeholder(shape=(1, 2, 6)), [1, -1])
    tf.matmul(rows, kernel, name="y")


@pytest.fixture(scope="module")
def frozen():
    return build(flatten_and_multiply)


@pytest.mark.parametrize("verb", [ps.freeze, ps.extract, ps.optimize, ps.inline, ps.unfreeze])
def test_each_verb_takes_a_new_batch_and_proves_it(frozen, verb):
    result = verb(frozen, input_shape="x=4,2,6", verify=True)
    assert "The new batch gives the source's numbers, row by row." in result.notes
    assert_close(run(ps.freeze(result, outputs="y"), "y", {"x": X}), EXPECTED)


def test_transform_convert_export_check_and_verify_take_a_new_batch(frozen):
    options = {"input_shape": "x=4,2,6"}
    exported = ps.export(frozen, target="tf1.15", **options)
    for result in (ps.transform(frozen, "sort_by_execution_order", **options), exported):
        assert_close(run(result, "y", {"x": X}), EXPECTED)
    assert ps.verify(frozen, ps.convert(frozen, **options), **options)
    with pytest.raises(ps.SurgeryError, match="12 of 'y/b'"):
        ps.check(frozen, input_shape="x=1,3,6")


@pytest.mark.parametrize("shape", [4, ["a", 2, 6], [1.5, 2, 6]])
def test_what_is_no_shape_is_refused(frozen, shape):
    with pytest.raises(TypeError, match="Expected a shape of whole numbers"):
        ps.convert(frozen, input_shape={"x": shape})


def test_a_merge_and_an_ensemble_take_a_new_batch(frozen):
    tail = build(lambda: tf.reshape(placeholder("h", (1, 2)), [1, 1, 2], name="z"))
    options = {"connect": {"b/h": "a/y"}, "input_shape": "a/x=?,2,6", "verify": True}
    merged = ps.merge({"a": frozen, "b": tail}, **options)
    assert_close(run(merged, "b/z", {"a/x": X}), EXPECTED[:, None])
    averaged = ps.ensemble([frozen, frozen], input_shape="x=4,2,6", verify=True)
    assert_close(run(averaged, "y", {"x": X}), EXPECTED)


def test_a_checkpoint_keeps_its_variables(tmp_path):
    prefix = checkpoint(tmp_path / "in", lambda: flatten_and_multiply(variable("w", KERNEL)))
    ps.convert(prefix, input_shape="x=?,2,6", output=tmp_path / "out", format="checkpoint")
    with tf.Session(graph=tf.Graph()) as session:
        saver = tf.train.import_meta_graph(str(tmp_path / "out/model.meta"))
        saver.restore(session, str(tmp_path / "out/model"))
        assert_close(session.run("y:0", {"x:0": X}), EXPECTED)


def test_the_proof_refuses_rows_that_are_mixed(monkeypatch):
    source = build(lambda: tf.cumsum(placeholder(shape=(1, 3)), name="y"))
    monkeypatch.setitem(tracing._RULES, "Cumsum", arrays.RULES["Transpose"])
    with pytest.raises(ps.VerificationError, match="row by row"):
        ps.extract(source, input_shape="x=4,3", verify=True)


def test_the_proof_refuses_a_wrong_constant_for_another_size(monkeypatch):
    def make():
        image = placeholder(shape=(1, 4, 4, 1))
        tf.nn.conv2d_transpose(image, normal(3, 3, 1, 1), [1, 8, 8, 1], 2, name="y")

    result = ps.extract(build(make), input_shape="x=1,5,5,1", verify=True)
    assert "The rewritten model gives the source's numbers at the old size." in result.notes
    monkeypatch.setattr(plan.Formula, "at", lambda self, size: size * self.scale - 1)
    with pytest.raises(ps.VerificationError):
        ps.extract(build(make), input_shape="x=1,5,5,1", verify=True)


def recurrent_model(batch, steps):
    x = keras.Input((steps, 3), batch_size=batch, name="x")
    sequence = keras.layers.Bidirectional(keras.layers.GRU(3, return_sequences=True))(x)
    sequence = keras.layers.TimeDistributed(keras.layers.Dense(6, "tanh"))(sequence)
    inner = keras.Sequential([keras.Input((steps, 6), batch_size=batch), keras.layers.LSTM(3)])
    return keras.Model(x, keras.layers.Dense(2, name="y")(inner(sequence)))


@pytest.fixture(scope="module")
def recurrent():
    """A Keras model of 1 row and 3 steps, and what it gives for 2 rows of 9."""
    model = recurrent_model(1, 3)
    longer = recurrent_model(2, 9)
    longer.set_weights(model.get_weights())
    return model, longer(normal(2, 9, 3)).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["2,9,3", "?,?,3"])
def test_a_keras_saved_model_runs_all_of_the_new_steps(recurrent, shape, tmp_path):
    model, expected = recurrent
    model.export(tmp_path / "in", verbose=False)
    options = {"output": tmp_path / "out", "format": "saved-model", "verify": True}
    ps.extract(tmp_path / "in", input_shape=f"x={shape}", **options)
    loaded = tf2.saved_model.load(str(tmp_path / "out"))
    assert_close(loaded.serve(normal(2, 9, 3)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["2,9,3", "?,?,3"])
def test_a_keras_file_is_built_anew(recurrent, shape, tmp_path):
    model, expected = recurrent
    model.save(tmp_path / "model.keras")
    result = ps.freeze(tmp_path / "model.keras", input_shape=f"x={shape}", verify=True)
    assert "Keras rebuilt the model with the new input shape." in result.notes
    assert_close(run(result, "y", {"x": normal(2, 9, 3)}), expected)


def test_a_frozen_keras_function_runs_all_of_the_new_steps_and_proves_it(recurrent):
    model, expected = recurrent
    traced = tf2.function(model).get_concrete_function(tf2.TensorSpec((1, 3, 3), name="x"))
    source = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    result = ps.freeze(source, input_shape="x=2,9,3", verify=True)
    assert list(result.outputs) == ["Identity"]
    assert_close(run(result, "Identity", {"x": normal(2, 9, 3)}), expected)


@pytest.mark.slow
def test_a_keras_layer_that_fails_at_an_open_size_is_refused(tmp_path):
    (tmp_path / "layer.py").write_text(
        "import keras\n"
        "class Steps(keras.Layer):\n"
        "    def call(self, x):\n"
        "        return x[:, : x.shape[1] or 1]\n"
    )
    layer = runpy.run_path(str(tmp_path / "layer.py"))["Steps"](name="y")
    keras.Sequential([keras.Input((5, 3), name="x"), layer]).save(tmp_path / "model.keras")
    options = {"input_shape": "x=?,?,3", "custom_objects": tmp_path / "layer.py"}
    with pytest.raises(ps.SurgeryError, match=r"'y' .* \(1, 1, 3\) instead of \(1, 32, 3\)"):
        ps.freeze(tmp_path / "model.keras", **options)


@pytest.mark.slow
def test_a_keras_layer_that_computes_otherwise_at_an_open_size_fails_the_proof(tmp_path):
    (tmp_path / "layer.py").write_text(
        "import keras\n"
        "class Average(keras.Layer):\n"
        "    def call(self, x):\n"
        "        return keras.ops.sum(x, 1) / (x.shape[1] or 1)\n"
    )
    layer = runpy.run_path(str(tmp_path / "layer.py"))["Average"](name="y")
    keras.Sequential([keras.Input((5, 3), name="x"), layer]).save(tmp_path / "model.keras")
    options = {"input_shape": "x=?,?,3", "custom_objects": tmp_path / "layer.py"}
    with pytest.raises(ps.VerificationError, match="at the same size"):
        ps.freeze(tmp_path / "model.keras", verify=True, **options)


@pytest.mark.filterwarnings("ignore:.*destroy the mask")
def test_time_distributed_runs_every_step_of_an_open_length():
    ids = keras.Input((None, 4), dtype="int32", name="x")
    letters = keras.layers.Embedding(5, 3, mask_zero=True)(ids)
    model = keras.Model(ids, keras.layers.TimeDistributed(keras.layers.GRU(2), name="y")(letters))
    call = keras.layers.TimeDistributed.call
    result = ps.freeze(model)
    assert keras.layers.TimeDistributed.call is call
    for shape in [(1, 3, 4), (3, 2, 4)]:
        x = np.random.default_rng(0).integers(0, 5, shape, np.int32)
        assert_close(run(result, "y", {"x": x}), model(x))


@pytest.mark.slow
def test_a_keras_file_takes_a_new_batch_and_proves_it(tmp_path):
    layers = [
        keras.Input((2, 6), 1, name="x"),
        keras.layers.Flatten(),
        keras.layers.Dense(2, name="y"),
    ]
    model = keras.Sequential(layers)
    model.set_weights([KERNEL, np.zeros(2)])
    model.save(tmp_path / "model.keras")
    result = ps.freeze(tmp_path / "model.keras", input_shape="x=?,2,6", verify=True)
    assert "The new batch gives the source's numbers, row by row." in result.notes
    assert_close(run(result, "y", {"x": X}), EXPECTED)


@production.each_model(lambda model: model.name in ("selfie", "ssd_tf1"))
def test_a_production_model_takes_an_open_batch(model):
    shape = (None, *model.shape[1:])
    result = ps.extract(model.model, outputs=model.outputs, input_shape={model.input: shape})
    images = list(model.images.values())
    batch = run(result, model.outputs, {model.input: np.concatenate(images)})
    rows = {
        image.tobytes(): [output[row : row + 1] for output in batch]
        for row, image in enumerate(images)
    }
    model.assert_computed_by(lambda image: rows[image.tobytes()])


@production.each_model(lambda model: model.name == "selfie")
def test_a_production_model_with_global_pooling_takes_any_image_size(model):
    result = ps.extract(model.model, input_shape={model.input: "1,?,?,3"})
    model.assert_computed_by(lambda image: run(result, model.outputs, {model.input: image}))
    (mask,) = run(result, model.outputs, {model.input: np.zeros((1, 64, 96, 3))})
    assert mask.shape == (1, 64, 96, 1)


@production.each_model(lambda model: model.name in ("deeplab", "deeplab_qat", "ssd_tf2"))
def test_a_production_model_that_is_written_for_one_image_is_refused(model):
    with pytest.raises(ps.SurgeryError, match=r"drops that axis|that axis into exactly 1"):
        ps.extract(model.model, outputs=model.outputs, input_shape={model.input: "?,?,?,3"})
