"""--precision, judged in plain TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from support import assert_close, build, checkpoint, normal, placeholder, run, variable

import protosurgeon as ps
from protosurgeon.passes.precision import narrow_doubles, widen_halves

IMAGES = normal(2, 6, 6, 3)
X = normal(2, 3)


def dtypes_of(model, op):
    return [node.attrs["T"] for node in model.find(op=op)]


def classifier(kernel=None):
    kernel = normal(3, 3, 3, 4) / 4 if kernel is None else kernel
    features = tf.nn.conv2d(placeholder(shape=(None, 6, 6, 3)), kernel, 1, "SAME")
    features = tf.nn.relu(tf.nn.bias_add(features, normal(4)))
    logits = tf.matmul(tf.reduce_mean(features, [1, 2]), normal(4, 5), name="logits")
    tf.nn.softmax(logits, name="y")


def assert_near(actual, expected):
    """The result is float32, and differs by the rounding of float16 and no more."""
    assert actual.dtype == np.float32
    assert 0 < np.abs(actual - expected).max() < 5e-3 * np.abs(expected).max()


def test_products_go_to_half_and_the_ends_and_sums_stay():
    source = build(classifier)
    result = ps.optimize(source, outputs="y,logits", precision="float16", feeds={"x": IMAGES})
    for op in ("Conv2D", "BiasAdd", "Relu", "MatMul"):
        assert dtypes_of(result, op) == ["float16"]
    assert dtypes_of(result, ["Mean", "Softmax"]) == ["float32", "float32"]
    weights = [node for node in result.find(op="Const") if node.attrs["dtype"].is_float]
    assert {node.attrs["dtype"] for node in weights} == {"float16"}
    for name in ("y", "logits"):
        actual = run(result, name, {"x": IMAGES})
        expected = run(source, name, {"x": IMAGES})
        assert_near(actual, expected)
        assert result.costs[name] == pytest.approx(np.abs(actual - expected).max(), rel=0.5)
    assert [step.bytes for step in result.steps if step.name == "halve"] == [-2 * (108 + 4 + 20)]
    assert any("largest error" in note for note in result.notes)


@pytest.mark.parametrize(("weights", "inputs"), [(1e6, 1e-5), (1e-7, 1e3), (100, 1e3), (1, 1e-6)])
def test_what_float16_cannot_hold_stays_in_float32(weights, inputs):
    source = build(lambda: tf.matmul(placeholder(), normal(3, 2) * weights, name="y"))
    feeds = {"x": X * inputs}
    result = ps.optimize(source, precision="float16", feeds=feeds)
    assert dtypes_of(result, "MatMul") == ["float32"]
    assert np.array_equal(run(result, "y", feeds), run(source, "y", feeds))


def test_a_constant_that_float32_reads_too_keeps_its_digits():
    def make():
        kernel = tf.constant(normal(3, 3))
        tf.matmul(placeholder(), kernel, name="y")
        tf.divide(placeholder("z", (3, 3)), kernel, name="exact")

    source = build(make)
    result = ps.optimize(source, outputs="y,exact", precision="float16")
    assert_near(run(result, "y", {"x": X}), run(source, "y", {"x": X}))
    feeds = {"z": normal(3, 3, seed=1)}
    assert np.array_equal(run(result, "exact", feeds), run(source, "exact", feeds))


def looping(dtype):
    """Returns a maker of a loop with a list, which computes in a dtype between float32 ends."""

    def make():
        kernel = tf.cast(normal(3, 3) / 2, dtype)

        def step(i, state, states):
            state = tf.tanh(tf.matmul(state, kernel))
            return i + 1, state, states.write(i, state)

        count = tf.placeholder_with_default(3, [], name="count")
        start = (0, tf.cast(placeholder(), dtype), tf.TensorArray(dtype, count))
        states = tf.while_loop(lambda i, *_: i < count, step, start)[2]
        tf.identity(tf.cast(states.stack(), tf.float32), "y")

    return make


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_loop_goes_to_half(v1_flow):
    source = build(looping(tf.float32), v1_flow=v1_flow)
    result = ps.optimize(source, inputs="x,count", outputs="y", precision="float16")
    assert dtypes_of(result, "MatMul") == ["float16"]
    assert_near(run(result, "y", {"x": X, "count": 3}), run(source, "y", {"x": X}))


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize(
    ("dtype", "rewrite"),
    [(tf.float16, widen_halves), (tf.bfloat16, widen_halves), (tf.float64, narrow_doubles)],
)
def test_a_loop_goes_to_float32(dtype, rewrite, v1_flow):
    model = ps.extract(build(looping(dtype), v1_flow=v1_flow), outputs="y")
    assert rewrite(model.graph)
    assert not rewrite(model.graph)
    assert dtypes_of(model, ["MatMul", "Tanh"]) == ["float32", "float32"]
    expected = run(build(looping(tf.float32)), "y", {"x": X})
    assert_close(run(model, "y", {"x": X}), expected, atol=1e-6)


def test_inputs_outputs_and_bits_in_half_keep_their_dtype():
    def make():
        x = placeholder(dtype="float16")
        tf.split(x * x, 3, axis=1, name="y")
        tf.bitcast(x + x, tf.int16, name="bits")

    source = build(make)
    result = ps.optimize(source, outputs="y,bits", precision="float32")
    assert dtypes_of(result, ["Mul", "Square"]) == ["float32"]
    feeds = {"x": X.astype(np.float16)}
    for name in ("y:2", "bits"):
        np.testing.assert_array_equal(
            run(result, name, feeds), run(source, name, feeds), strict=True
        )


def test_a_checkpoint_keeps_its_variables_in_float32(tmp_path):
    prefix = checkpoint(tmp_path / "in", lambda: classifier(variable("w", normal(3, 3, 3, 4) / 4)))
    options = {"outputs": "y", "output": tmp_path / "out", "format": "checkpoint"}
    assert dtypes_of(ps.optimize(prefix, precision="float16", **options), "Conv2D") == ["float16"]
    with tf.Session(graph=tf.Graph()) as session:
        tf.train.import_meta_graph(f"{tmp_path}/out/model.meta").restore(
            session, f"{tmp_path}/out/model"
        )
        assert session.run("w:0").dtype == np.float32
        assert_near(session.run("y:0", {"x:0": IMAGES}), run(build(classifier), "y", {"x": IMAGES}))


def keras_model(policy):
    x = keras.Input((6, 6, 3), name="x")
    features = keras.layers.Conv2D(4, 3, activation="relu", dtype=policy)(x)
    features = keras.layers.BatchNormalization(dtype=policy)(features)
    features = keras.layers.Flatten(dtype=policy)(features)
    return keras.Model(x, keras.layers.Dense(2, dtype="float32")(features))


def test_a_keras_saved_model_goes_to_half_and_a_mixed_one_back(tmp_path):
    single = keras_model("float32")
    mixed = keras_model("mixed_float16")
    mixed.set_weights(single.get_weights())
    results = {}
    for precision, model in (("float16", single), ("float32", mixed)):
        model.export(tmp_path / "in", verbose=False)
        options = {"output": tmp_path / precision, "format": "saved-model", "verify": True}
        result = ps.optimize(tmp_path / "in", precision=precision, **options)
        assert dtypes_of(result, "Conv2D") == [precision]
        assert all(error > 0 for error in result.costs.values())
        loaded = tf2.saved_model.load(str(tmp_path / precision))
        results[precision] = loaded.serve(IMAGES).numpy()
    assert_near(results["float16"], single(IMAGES).numpy())
    assert_close(results["float32"], single(IMAGES).numpy(), atol=1e-5)


def test_wrong_options_are_refused():
    with pytest.raises(ps.SurgeryError, match="float16"):
        ps.optimize(build(classifier), precision="float8")
    with pytest.raises(ps.SurgeryError, match="Drop --quantize"):
        ps.optimize(build(classifier), precision="float16", quantize="int8")
