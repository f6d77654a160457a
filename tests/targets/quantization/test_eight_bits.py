"""Tests int8 and dynamic files: their accuracy, the layers left in float, and the budget."""

import re

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support import build, normal, placeholder, run, saved_module, tf, tf2
from targets.exports import graph_of
from targets.quantization.quantized import (
    IMAGES,
    INF,
    convolve,
    dense,
    on_images,
    operators,
    output_dtypes,
    quantized,
    relative_error,
    run_file,
)

import protosurgeon as ps


def stack_with_a_bottleneck(x, layers=12, loud=300):
    """Returns layers of which one has a loud channel that the next ignores.

    An Elu lies between the two, so no scaling of channels can mend that.
    """
    gains = np.array([loud, *[1] * 7])
    for index in range(layers):
        with tf.name_scope(f"layer_{index}"):
            if index == 2:
                x = tf.nn.elu(convolve(x, seed=index, gains=gains))
                x = x * (gains == 1).astype(np.float32)
            else:
                x = tf.nn.leaky_relu(convolve(x, seed=index), 0.8)
    return x


@pytest.fixture(scope="module")
def fragile():
    return on_images(stack_with_a_bottleneck)


@pytest.mark.parametrize(
    ("method", "size", "error"),
    [("float16", 0.6, 0.001), ("dynamic", 0.3, 0.02), ("int8", 0.3, 0.03)],
)
def test_a_quantized_file_is_smaller_and_close(method, size, error):
    source = graph_of(lambda x: dense(x, 256), (1, 256))
    samples = normal(50, 256)
    result = quantized(source, samples if method == "int8" else None, quantize=method)
    assert len(result.exported) < size * source.ByteSize()
    assert 0 < relative_error(result, source, samples[-1:]) < error


def test_the_layers_that_cost_the_most_stay_in_float(fragile):
    result = quantized(fragile)
    kept = result.quantization.layers.kept_in_float
    assert kept[0].startswith("layer_2/")
    assert output_dtypes(result, "CONV_2D").count("float32") == len(kept) <= 3
    all_in_int8 = quantized(fragile, max_error=INF)
    assert relative_error(result, fragile) < relative_error(all_in_int8, fragile) / 4


def test_no_layer_stays_in_float_for_a_small_gain():
    def compute(x):
        for seed in range(8):
            x = x + tf.tanh(convolve(x, channels=4, size=3, seed=seed)) / 2
        return convolve(x)

    assert quantized(on_images(compute)).quantization.layers.kept_in_float == []


def test_an_infinite_budget_leaves_nothing_in_float(fragile):
    result = quantized(fragile, max_error=INF)
    assert {operator.output.dtype for operator in operators(result)[:-1]} == {"int8"}


def test_a_budget_that_int8_meets_leaves_no_layer_in_float(fragile):
    assert quantized(fragile, max_error=100).quantization.layers.kept_in_float == []


def test_a_miss_names_what_would_meet_the_budget(fragile, tmp_path):
    path = tmp_path / "model.tflite"
    with pytest.raises(ps.SurgeryError, match="even with 6 layers left in float") as refusal:
        quantized(fragile, max_error=0.002, output=path)
    assert not path.exists()

    method, budget = re.search(
        r"--quantize (\w+) meets.*--max-error (\S+)", str(refusal.value)
    ).groups()
    assert quantized(fragile, quantize=method, max_error=0.002).exported
    (error,) = quantized(fragile, max_error=float(budget)).quantization.errors
    assert 0.002 < error.mean <= float(budget)


@pytest.mark.parametrize(("method", "x"), [("int8", normal(20, 64)), ("dynamic", None)])
def test_a_ruined_model_is_not_written(method, x):
    # One weight in each column takes the whole range, and its input is as small as it is large.
    weights = normal(64, 64)
    weights[0] *= 1e4
    shrunk = np.array([1e-6, *[1] * 63], np.float32)
    source = graph_of(lambda x: tf.tanh(x * shrunk) @ weights, (1, 64))
    with pytest.raises(ps.SurgeryError, match=r"too much accuracy.*float16 meets the budget"):
        quantized(source, x, quantize=method)


def test_float16_that_overflows_is_not_written():
    source = graph_of(lambda x: x @ (normal(64, 64) * 1e6), (1, 64))
    with pytest.raises(ps.SurgeryError, match=r"too much accuracy.*The float file meets"):
        quantized(source, None, quantize="float16")


def test_the_same_input_gives_the_same_bytes(fragile):
    assert quantized(fragile).exported == quantized(fragile).exported


def test_sizes_that_are_computed_in_floats_stay_exact():
    def compute(x):
        features = convolve(x)
        sizes = tf.cast(tf.cast(tf.shape(features)[1:3], tf.float32) * 1.5, tf.int32)
        return convolve(tf.image.resize_nearest_neighbor(features, sizes))

    source = graph_of(compute, (1, None, None, 4))
    result = quantized(source, IMAGES[:1], max_error=INF)
    assert run_file(result, x=normal(1, 20, 14, 4))["y"].shape == (1, 30, 21, 8)


def test_a_mask_of_minus_infinity_stays_in_float():
    mask = np.array([-np.inf, *[0] * 7], np.float32)
    source = on_images(lambda x: convolve(tf.nn.softmax(tf.tanh(convolve(x)) + mask)))
    result = quantized(source)
    assert output_dtypes(result, "CONV_2D") == ["int8", "int8"]
    assert relative_error(result, source) < 0.03


def test_a_dead_channel_keeps_its_bias():
    gains = np.array([0, 1e-12, *[1] * 6])
    source = on_images(lambda x: convolve(x, gains=gains) + np.float32(2))
    y = run_file(quantized(source), x=IMAGES)["y"]
    np.testing.assert_allclose(y[..., :2], 2, atol=0.05)


@pytest.mark.parametrize("method", ["int8", "dynamic"])
def test_an_embedding_is_looked_up_in_eight_bits(method):
    source = graph_of(lambda x: dense(tf.gather(normal(500, 32), x), 4), (None,), "int32")
    ids = np.arange(500, dtype=np.int32)
    result = quantized(source, ids, quantize=method)
    assert output_dtypes(result, "GATHER") == ["int8"]
    assert len(result.exported) < 0.3 * source.ByteSize()
    assert relative_error(result, source, ids) < 0.03


def test_dynamic_rounds_the_weights_of_every_kind_of_convolution():
    def compute(x):
        x = convolve(x, 128, size=3)
        x = tf.nn.depthwise_conv2d(x, normal(3, 3, 128, 1), [1] * 4, "SAME")
        x = tf.nn.conv2d_transpose(x, normal(2, 2, 16, 128), [1, 16, 16, 16], 2)
        return tf.nn.conv3d(x[None], normal(1, 3, 3, 16, 16), [1] * 5, "SAME")

    source = graph_of(compute, (1, 8, 8, 4))
    result = quantized(source, None, quantize="dynamic")
    assert len(result.quantization.layers.dynamic) == 4
    assert len(result.exported) < 0.5 * source.ByteSize()
    assert relative_error(result, source, IMAGES[:1]) < 0.03


def test_a_table_is_filled_before_calibration_reads_it(tmp_path):
    words = np.array([b"a", b"b", b"c"], object)
    rows = tf2.lookup.KeyValueTensorInitializer(words, np.int64([2, 0, 1]))
    table = tf2.lookup.StaticHashTable(rows, 0)
    embeddings = normal(3, 16)
    serve = lambda x: {"y": dense(tf.gather(embeddings, table.lookup(x)), 4)}
    source = saved_module(tmp_path, serve, tf2.TensorSpec([None], tf.string, "x"), table=table)
    y = run_file(quantized(source, words), x=words)["y"]
    np.testing.assert_allclose(y, dense(embeddings[[2, 0, 1]], 4), atol=0.05)


def recurrence():
    def make():
        x = placeholder("x", (None, 64))
        weights = tf.constant(normal(64, 64) / 16)

        def step(index, state):
            return index + 1, tf.tanh(state @ weights + x[index])

        _, state = tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, [0, tf.zeros([1, 64])])
        tf.identity(dense(state, 8), name="y")

    return build(make, v1_flow=False)


def test_a_layer_in_a_loop_gets_int8_weights():
    source = recurrence()
    sequences = normal(20, 9, 64)
    result = quantized(source, sequences)
    layers = result.quantization.layers
    assert (len(layers.int8), len(layers.dynamic)) == (1, 1)
    assert relative_error(result, source, sequences[0]) < 0.04


def test_an_infinite_budget_refuses_a_layer_that_cannot_be_int8():
    with pytest.raises(ps.SurgeryError, match=r"leaves no layer in float.*in a loop"):
        quantized(recurrence(), normal(2, 9, 64), max_error=INF)


def test_layers_that_share_weights_still_do():
    weights = normal(128, 128) / 11

    def compute(x):
        for _ in range(4):
            x = tf.nn.relu(x @ weights) + 0.1 * x
        return x

    source = graph_of(compute, (None, 128))
    result = quantized(source, normal(120, 128))
    assert len(result.exported) < 2 * weights.size
    assert relative_error(result, source, normal(9, 128)) < 0.05


def test_a_model_without_layers_is_left_as_it_is():
    source = graph_of(tf.tanh, ())
    result = quantized(source, np.float32(1))
    assert run_file(result, x=np.array(2, np.float32))["y"] == pytest.approx(np.tanh(2))
    assert "Quantized 0 of 0 layers to int8." in result.notes


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_integer_ends_have_their_scales_in_the_file(io):
    def make():
        features = convolve(placeholder("x", (None, 8, 8, 4)))
        tf.identity(features, name="y")
        tf.nn.softmax(features, name="z")
        tf.argmax(features, -1, name="label")

    source = build(make)
    result = quantized(source, io=io, outputs=["z", "y", "label"])
    runner = Interpreter(model_content=result.exported).get_signature_runner()
    scale, zero_point = runner.get_input_details()["x"]["quantization"]
    outputs = runner(x=np.rint(IMAGES / scale + zero_point).astype(io))

    assert outputs["label"].dtype == np.int64
    for name in ("y", "z"):
        assert outputs[name].dtype == io
        scale, zero_point = runner.get_output_details()[name]["quantization"]
        values = (outputs[name].astype(np.float32) - zero_point) * scale
        np.testing.assert_allclose(values, run(source, name, {"x": IMAGES}), atol=0.08)


@pytest.mark.parametrize("pixel_range", [(0, 1), (-1, 1), (0, 255)])
def test_a_uint8_input_takes_raw_pixels(pixel_range, tmp_path):
    # The images are dim, so their own range would give another scale.
    pixels = np.random.default_rng(0).integers(0, 120, (6, 8, 8, 3), np.uint8)
    for index, image in enumerate(pixels):
        (tmp_path / f"{index}.png").write_bytes(tf2.io.encode_png(image).numpy())
    source = graph_of(lambda x: tf.argmax(convolve(x, size=3), -1), (None, 8, 8, 3))

    result = quantized(source, feeds=tmp_path, io="uint8", pixel_range=pixel_range)

    black, white = pixel_range
    expected = run(source, "y", {"x": black + pixels / 255 * (white - black)})
    changed = np.mean(run_file(result, x=pixels)["y"] != expected)
    assert changed < 0.05
    assert result.quantization.errors[0].mean == pytest.approx(changed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feeds": None}, "Give some with --feeds, or take --quantize dynamic"),
        ({"quantize": None, "max_error": 1}, "so it needs --quantize too"),
        ({"quantize": "dynamic", "io": "int8"}, "--io int8 needs --quantize int8"),
        ({"io": "int4"}, "no dtype for --io 'int4'"),
        ({"max_error": -1}, "at least 0"),
        ({"max_error": float("nan")}, "finite number"),
        ({"io": "uint8", "pixel_range": "1,2"}, "includes 0"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        quantized(on_images(convolve), **options)
