"""Tests how feeds are divided into the samples that calibrate a file."""

import numpy as np
import pytest
from support import build, checkpoint, normal, placeholder, run, tf
from targets.exports import graph_of
from targets.quantization.quantized import dense, quantized, relative_error, run_file

import protosurgeon as ps


def with_a_side_input(shape):
    def make():
        features = placeholder("x", (None, 4)) * tf.reduce_mean(placeholder("side", shape))
        tf.identity(dense(features, 3), name="y")

    return build(make)


@pytest.mark.parametrize(
    ("shape", "value"),
    [((), 2), ((3,), [1, 2, 3]), ((None,), [1, 2, 3]), ((1, 1), [[2]]), ((None, 1), [[1], [3]])],
)
def test_a_side_input_goes_whole_into_every_sample(shape, value):
    x = normal(200, 4)
    x[-1] *= 10
    feeds = {"x": x, "side": np.array(value, np.float32)}
    source = with_a_side_input(shape)
    result = quantized(source, feeds=feeds)
    assert result.quantization.samples == 200
    np.testing.assert_allclose(run_file(result, **feeds)["y"], run(source, "y", feeds), atol=0.4)


def frames_of(sound):
    return dense(tf.reshape(sound, [-1, 16]), 4)


@pytest.mark.parametrize(("shape", "samples"), [((640,), 1), ((5, 640), 5)])
def test_a_sound_of_open_length_is_not_sliced(shape, samples):
    source = graph_of(frames_of, (None,))
    sounds = normal(*shape)
    result = quantized(source, sounds)
    assert result.quantization.samples == samples
    assert relative_error(result, source, sounds.ravel()) < 0.03


def test_a_first_axis_that_is_time_is_not_sliced():
    source = graph_of(lambda x: dense(tf.cumsum(x), 3), (None, 4))
    steps = 1 + normal(100, 4)
    result = quantized(source, steps)
    assert result.quantization.samples == 1
    assert relative_error(result, source, steps) < 0.03


def test_a_vector_with_a_value_for_each_row_is_divided_too():
    def make():
        features = placeholder("x", (None, 4)) * placeholder("gain", (None,))[:, None]
        tf.identity(dense(features, 3), name="y")

    result = quantized(build(make), feeds={"x": normal(30, 4), "gain": normal(30)})
    assert result.quantization.samples == 30


def test_exposed_state_is_carried_from_sample_to_sample(tmp_path):
    def make():
        total = tf.Variable(np.zeros((1, 4), np.float32), name="total", use_resource=True)
        tf.identity(dense(total.assign_add(placeholder("x", (1, 4))), 3), name="y")

    source = checkpoint(tmp_path, make)
    x = np.ones((50, 4), np.float32)
    result = quantized(source, x, outputs="y", expose_state=True)
    y = run_file(result, x=x[:1], total=45 * x[:1])["y"]
    np.testing.assert_allclose(y, dense(46 * x[:1], 3), atol=0.5)


def test_int8_does_not_guess_a_missing_input():
    source = with_a_side_input((3,))
    with pytest.raises(ps.SurgeryError, match="nothing to calibrate the input 'side'"):
        quantized(source, normal(5, 4))
    assert quantized(source, normal(5, 4), quantize="dynamic").quantization.samples == 5
