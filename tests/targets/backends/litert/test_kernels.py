"""Tests the ops whose LiteRT kernels lack a dtype or a shape, or that have no kernel at all."""

import numpy as np
import pytest
from runtimes import litert_ops, run_exported
from support import build, normal, placeholder, run, tf, tf2
from targets.exports import exported, graph_of

import protosurgeon as ps

raw = tf.raw_ops


def assert_litert_agrees(computations, samples, folder, rtol=0.0):
    """Exports one graph with open sizes and an output for each computation, and runs it."""
    names = [f"x{index}" for index in range(len(samples[0]))]
    outputs = list(computations)

    def make():
        pairs = zip(names, samples[0], strict=True)
        inputs = [placeholder(name, [None, *x.shape[1:]], x.dtype) for name, x in pairs]
        for name, compute in computations.items():
            with tf.name_scope("inner"):
                result = compute(*inputs)
            tf.identity(result, name)

    source = build(make)
    path = exported(source, "litert", folder, inputs=names, outputs=outputs, verify=False)
    for sample in samples:
        feeds = dict(zip(names, sample, strict=True))
        results = run_exported(path, "litert", outputs, feeds)
        expected = run(source, outputs, feeds)
        for name, ours, theirs in zip(outputs, results, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol, err_msg=name, strict=True)
            if not rtol:  # The comparison above is in float64, which rounds an int64.
                np.testing.assert_array_equal(ours, theirs, name)


def integers(dtype, seed):
    """Returns small integers other than zero, and two that lie near the ends of the dtype."""
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(max(limits.min, -9), 10, (2, 4, 4, 3), dtype)
    values[values == 0] = 3
    values.flat[seed] = limits.max - 1
    values.flat[-1 - seed] = limits.min + 1
    return values


ON_INTEGERS = {
    "equal": lambda x, y: tf.equal(x, y[0]),
    "less": lambda x, y: x < y[0],
    "sum": lambda x, y: x + y,
    "difference": lambda x, y: x - y,
    "product": lambda x, y: x * y,
    "quotient": lambda x, y: x // y,
    "truncated_quotient": lambda x, y: raw.Div(x=x, y=y),
    "remainder": lambda x, y: x % y,
    "maximum": tf.maximum,
    "choice": lambda x, y: tf2.where(x > y, x, y[0]),
    "complement": lambda x, y: tf.bitwise.invert(x),
    "relu6": lambda x, y: tf.nn.relu6(x),
    "biased": lambda x, y: tf.nn.bias_add(x, y[0, 0, 0]),
    "total": lambda x, y: tf.reduce_sum(x, 1),
    "highest": lambda x, y: tf.reduce_max(x, 1),
    "place_of_highest": lambda x, y: tf.argmax(x, 1),
    "place_of_lowest": lambda x, y: tf.argmin(x, -1),
    "padded": lambda x, y: tf.pad(x, [[0, 0], [1, 1], [0, 1], [0, 0]]),
    "tiled": lambda x, y: tf.tile(x, [1, 2, 1, 1]),
    "part": lambda x, y: tf.split(x, 2, -2)[1],
    "channel": lambda x, y: tf.unstack(x, axis=3)[1],
    "nearest": lambda x, y: tf.image.resize_nearest_neighbor(x, [5, 7]),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32, np.int64])
def test_integers_of_each_width_compute_and_overflow_as_in_tensorflow(dtype, tmp_path):
    assert_litert_agrees(ON_INTEGERS, [(integers(dtype, 0), integers(dtype, 1))], tmp_path)


def test_what_only_wide_integers_have(tmp_path):
    computations = {
        "magnitude": lambda x: tf.abs(x),
        "sign": lambda x: tf.sign(x),
        "matrix_product": lambda x: tf.matmul(x[0, 0], x[0, 1], transpose_a=True),
        "batched_product": lambda x: tf.matmul(x, x[0], transpose_b=True),
        "one_hot": lambda x: tf.one_hot(x, 5),
    }
    assert_litert_agrees(computations, [(integers(np.int64, 0),)], tmp_path)


def test_the_mean_of_bytes_is_not_taken_for_that_of_quantized_floats(tmp_path):
    computations = {"mean": lambda x: tf.reduce_mean(x, 1)}
    assert_litert_agrees(computations, [(integers(np.uint8, 0),)], tmp_path)


def test_bools_are_rearranged(tmp_path):
    computations = {
        "part": lambda x: tf.split(x, 2, 1)[1],
        "blocks": lambda x: tf.space_to_depth(x, 2),
    }
    assert_litert_agrees(computations, [(normal(2, 4, 4, 3) > 0,)], tmp_path)


def test_int64_is_divided_exactly_at_every_magnitude(tmp_path):
    random = np.random.default_rng(0)
    limits = np.iinfo(np.int64)
    spread = random.integers(limits.min, limits.max, 256) >> np.arange(256) % 63
    x = np.concatenate([spread, [limits.min, limits.max, 2**62 + 1, -(2**62) - 1, 1, -2, 3]])
    y = x[(x != 0) & (x != -1)]
    computations = {"quotient": lambda x, y: x // y}
    assert_litert_agrees(computations, [(x[:, None], y)], tmp_path)


def test_open_sizes_work_down_to_an_empty_batch(tmp_path):
    computations = {
        "middle_axis": lambda x: x[:, None, :],
        "last_axis": lambda x: x[..., None],
        "around_an_ellipsis": lambda x: x[None, :, None, ..., None, 0, None],
        "among_slices": lambda x: x[::-1, 1, None, 1:],
        "computed_bound": lambda x: x[None, : tf.shape(x)[0] - 1, None],
        "tiled": lambda x: tf.tile(x[:, :1], [1, 3, 1]) * 2,
        "column": lambda x: tf.unstack(x, axis=2)[1],
        "reversed": lambda x: tf.reverse(x, [0, 2]),
        "sequences": lambda x: tf.reverse_sequence(x, tf.fill(tf.shape(x)[:1], 2), 1, 0),
        "clipped": lambda x: raw.ClipByValue(t=x, clip_value_min=0.0, clip_value_max=1.0),
        "angle": lambda x: tf.atan2(x, x[:, :1]),
        "dot": lambda x: tf.einsum("...c,...c->...", x, x),
        "summed": lambda x: tf.einsum("abc->ca", x),
    }
    samples = [(normal(size, 3, 4),) for size in (2, 0, 5)]
    assert_litert_agrees(computations, samples, tmp_path, rtol=1e-5)


def test_circular_and_hyperbolic_functions_are_accurate_from_tiny_to_huge(tmp_path):
    names = ["Tan", "Atan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
    computations = {name: lambda x, name=name: getattr(raw, name)(x=x) for name in names}
    magnitudes = np.float32([0, 1e-12, 1e-4, 0.3, 0.999, 1.001, 2.5, 30, 88])
    assert_litert_agrees(computations, [(np.append(magnitudes, -magnitudes),)], tmp_path, 1e-5)
    inverses = {name: computations[name] for name in ("Atan", "Asinh", "Acosh")}
    assert_litert_agrees(inverses, [(np.float32([1e8, 1e30, -1e30]),)], tmp_path, 1e-5)


def test_a_quotient_that_is_rounded_or_compared_is_exact(tmp_path):
    computations = {
        "floor": lambda x: tf.floor(x / 41),
        "whole": lambda x: tf.cast(tf.transpose(x / [41, -7] + 1), tf.int32),
        "reached": lambda x: tf.reduce_sum(x[:1, :1]) / 41 >= 1,
    }
    multiples = np.arange(1, 201, dtype=np.float32).reshape(100, 2) * 41
    with_nan = np.concatenate([np.full((1, 2), np.nan, np.float32), multiples])
    assert_litert_agrees(computations, [(multiples,), (multiples[:0],)], tmp_path)
    assert_litert_agrees({"floor": computations["floor"]}, [(with_nan,)], tmp_path)


def test_a_crop_that_ends_at_the_border_keeps_its_last_row(tmp_path):
    boxes = np.random.default_rng(0).random((100, 4), np.float32)
    boxes[:, 2:] = 1
    image = np.ones((1, 38, 50, 1), np.float32)
    crop = lambda x: tf.image.crop_and_resize(image, x, np.zeros(100, np.int32), [14, 14])
    assert_litert_agrees({"crops": crop}, [(boxes,)], tmp_path)


@pytest.mark.parametrize(
    "inexact",
    [
        lambda x: tf.exp(x / 3),
        lambda x: tf.nn.relu(tf.nn.conv2d(x, normal(1, 1, 4, 2), 1, "SAME")) / 3,
    ],
)
def test_a_quotient_that_is_inexact_anyway_may_become_a_product(inexact, tmp_path):
    source = graph_of(lambda x: tf.floor(inexact(x)))
    assert "DIV" not in litert_ops(exported(source, "litert", tmp_path, verify=False))


def test_an_infinite_constant_stays_infinite(tmp_path):
    computations = {"masked": lambda x: tf2.where(x > 0, x, -np.inf)}
    assert_litert_agrees(computations, [(normal(6),)], tmp_path)


def test_a_histogram_whose_edges_are_computed_is_refused():
    source = graph_of(lambda x: tf.histogram_fixed_width(x, [0.0, tf.reduce_max(x)], 10), [9])
    with pytest.raises(ps.SurgeryError, match="HistogramFixedWidth"):
        ps.export(source, target="litert")
