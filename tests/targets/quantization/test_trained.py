"""Tests int8 files that take their ranges from FakeQuant nodes."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support import normal, run, tf
from targets.exports import graph_of
from targets.quantization.quantized import INF, convolve, output_dtypes, quantized, run_file

import protosurgeon as ps

X = normal(40, 16)
STEP = 6 / 255


def rounded(x, low, high, **attrs):
    return tf.fake_quant_with_min_max_vars(x, float(low), float(high), **attrs)


def trained_layer(x, bits=8):
    weights = rounded(normal(16, 16) / 4, -0.6, 0.7, narrow_range=True)
    return rounded(rounded(x, -3, 3, num_bits=bits) @ weights, -1, 5, num_bits=bits)


def test_the_ranges_need_no_feeds_and_give_the_trained_levels():
    source = graph_of(trained_layer, (None, 16))
    result = quantized(source, None, verify=True)
    assert output_dtypes(result, "FULLY_CONNECTED") == ["int8"]
    differences = np.abs(run_file(result, x=X)["y"] - run(source, "y", {"x": X}))
    assert differences.max() < 1.01 * STEP
    assert np.mean(differences < 1e-6) > 0.9


@pytest.mark.parametrize(("low", "high"), [(-3, 3), (0.5, 2), (-2, -1), (-0.1, 6)])
def test_a_range_is_nudged_as_tensorflow_does_it(low, high):
    source = graph_of(lambda x: tf.sin(rounded(tf.sin(x) * 4, low, high)), (None, 16))
    y = run_file(quantized(source, None), x=X)["y"]
    np.testing.assert_allclose(y, run(source, "y", {"x": X}), atol=1e-5)


def test_the_trained_ranges_hold_against_the_feeds():
    result = quantized(graph_of(trained_layer, (None, 16)), X / 100, io="int8", max_error=INF)
    (details,) = Interpreter(model_content=result.exported).get_input_details()
    assert details["quantization"][0] == pytest.approx(STEP)


def test_ranges_of_other_widths_do_not_replace_feeds():
    with pytest.raises(ps.SurgeryError, match="FakeQuant nodes of eight bits"):
        quantized(graph_of(lambda x: trained_layer(x, bits=4), (None, 16)), None)


def test_a_tensor_that_is_also_read_unrounded_stays_so():
    def compute(x):
        features = tf.sin(x) * 4
        return rounded(tf.tanh(rounded(features, 0, 1)), -1, 1) + features

    source = graph_of(compute, (None, 16))
    y = run_file(quantized(source, None), x=X)["y"]
    np.testing.assert_allclose(y, run(source, "y", {"x": X}), atol=0.01)


def on_an_image(dtype):
    def compute(image):
        scaled = tf.cast(image, tf.float32) / 128 - 1
        return rounded(convolve(tf.abs(scaled)), -3, 3)

    return graph_of(compute, (1, 8, 8, 3), dtype)


@pytest.mark.parametrize(("dtype", "pixel_range"), [("uint8", None), ("float32", "0,255")])
def test_the_range_of_an_image_serves_the_first_layer(dtype, pixel_range):
    source = on_an_image(dtype)
    result = quantized(source, None, pixel_range=pixel_range)
    assert output_dtypes(result, "CONV_2D") == ["int8"]
    x = np.linspace(0, 255, 192).reshape(1, 8, 8, 3).astype(dtype)
    np.testing.assert_allclose(
        run_file(result, x=x)["y"], run(source, "y", {"x": x}), atol=2 * STEP
    )


def test_no_range_is_guessed_for_a_float_input():
    source = on_an_image("float32")
    result = quantized(source, None)
    assert output_dtypes(result, "CONV_2D") == ["float32"]
    assert any("since no value range is known" in note for note in result.notes)
    with pytest.raises(ps.SurgeryError, match="lack a FakeQuant node"):
        quantized(source, None, max_error=INF)
    with pytest.raises(ps.SurgeryError, match="needs a finite range for 'x'"):
        quantized(source, None, io="int8")
