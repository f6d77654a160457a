"""Rounding and ties are no faults, and no fault passes for rounding."""

import numpy as np
import pytest
from networks import graph_of, network, renamed, verdict
from support import build, normal, placeholder, run, tf

import protosurgeon as ps


def test_tiny_values_are_held_to_their_own_scale():
    assert verdict(network(lambda h: h * 1e-9), network(lambda h: h * 1e-9)).status == "match"
    assert (
        verdict(network(lambda h: h * 1e-9), renamed(network(lambda h: h * -1e-9))).status
        == "mismatch"
    )


def test_a_value_that_is_finite_on_one_side_only_has_no_error_to_show():
    capped = lambda limit: build(lambda: tf.add(placeholder(), [0, 0, limit], name="y"))
    (verdict,) = ps.verify(capped(np.inf), capped(3e38)).outputs
    assert verdict.status == "mismatch"
    assert verdict.error is None


def test_sixteen_bit_floats_may_differ_by_their_rounding():
    def scaled(factor):
        return network(lambda hidden: tf.cast(hidden * factor, tf.float16))

    assert ps.verify(scaled(1.0), scaled(1.001))
    assert not ps.verify(scaled(1.0), scaled(1.001), rtol=0)
    assert not ps.verify(scaled(1.0), scaled(1.005))


def test_an_error_is_held_against_the_scale_of_an_image():
    def picture(offset):
        return graph_of(lambda x: tf.nn.relu(tf.tanh(x)) * 255 + offset, (None, 16, 16, 3))

    assert ps.verify(picture(0.0), picture(0.0005))
    assert not ps.verify(picture(0.0), picture(0.05))


def test_a_regression_near_ten_thousand_may_be_summed_in_another_order():
    weights = normal(200, 4) * 1000
    whole = graph_of(lambda x: x @ weights, (None, 200))

    def in_halves(factor):
        def compute(x):
            return x[:, 100:] @ weights[100:] + x[:, :100] @ (weights[:100] * factor)

        return graph_of(compute, (None, 200))

    assert verdict(whole, in_halves(1)).error > 1e-4
    assert ps.verify(whole, in_halves(1))
    assert not ps.verify(whole, in_halves(1.001))


def test_a_large_column_does_not_excuse_a_small_one():
    def columns(factor):
        return graph_of(lambda x: tf.tanh(x) * [1e5, 1e5, factor])

    assert not ps.verify(columns(1.0), renamed(columns(1.01)))


def deep(dtype, factor=1.0):
    def compute(x):
        x = tf.cast(x, dtype)
        for layer in range(8):
            weights = normal(32, 32, seed=layer) / 4
            x = tf.nn.relu(x @ tf.constant(weights * (factor if layer == 4 else 1), dtype))
        return tf.cast(x, tf.float32)

    return graph_of(compute, (None, 32))


def test_a_model_in_mixed_float16_is_judged_by_its_narrowest_float():
    assert verdict(deep("float32"), deep("float16")).error > 1e-3
    assert ps.verify(deep("float32"), deep("float16"))
    assert ps.verify(deep("float32"), deep("float16", factor=1.02)).differs


def test_a_step_that_rounding_tips_is_no_fault():
    weights = normal(64, 4000)

    def stepped(product):
        return graph_of(lambda x: tf.floor(product(x) * 100), (None, 64))

    def in_halves(x, factor=1.0):
        return x[:, 32:] @ weights[32:] + x[:, :32] @ (weights[:32] * factor)

    reference = stepped(lambda x: x @ weights)
    feeds = {"x": normal(40, 64)}
    assert (run(reference, "y", feeds) != run(stepped(in_halves), "y", feeds)).any()
    assert ps.verify(reference, stepped(in_halves), feeds=feeds)
    assert ps.verify(reference, stepped(lambda x: in_halves(x, 1.001)), feeds=feeds).differs


def tied_scores(x, lead):
    """Returns scores of which the first two tie, but for a lead of the second."""
    first = tf.tanh(x[:, :1]) + 2
    return tf.concat([first, first * (1 + lead), x[:, 1:] + 2], axis=1)


RANKINGS = {
    "label": lambda scores: tf.argmax(scores, 1),
    "top k": lambda scores: tf.math.top_k(scores, 2).indices,
}


@pytest.mark.parametrize("rank", RANKINGS.values(), ids=RANKINGS)
def test_a_ranking_may_flip_where_scores_tie(rank):
    def ranked(lead):
        return graph_of(lambda x: rank(tied_scores(x, lead)))

    feeds = {"x": np.float32([[1, 0, 0], [0, 2, 0], [2, -1, 0.5]])}
    assert (run(ranked(-1e-6), "y", feeds) != run(ranked(1e-6), "y", feeds)).any()
    assert ps.verify(ranked(-1e-6), ranked(1e-6), feeds=feeds)
    assert ps.verify(ranked(-1e-2), ranked(1e-2), feeds=feeds).differs


def detections(lead, shift=0.0):
    def make():
        x = placeholder(shape=(1, 3))
        scores = tf.sigmoid(tied_scores(x, lead))[0]
        corners = tf.constant([[0.0], [2.0], [4.0], [6.0]]) + tf.tanh(x[:, :2])
        boxes = tf.concat([corners, corners + 1], axis=1)
        kept = tf.image.non_max_suppression(boxes, scores, 4)
        tf.add(tf.gather(boxes, kept), shift, name="boxes")
        tf.gather(scores, kept, name="scores")

    return build(make)


def test_detections_whose_scores_tie_may_swap():
    feeds = {"x": np.float32([[0.5, -1, -2]])}
    swapped = [run(detections(lead), "boxes", feeds) for lead in (-1e-5, 1e-5)]
    assert np.abs(swapped[0] - swapped[1]).max() > 1
    assert ps.verify(detections(-1e-5), detections(1e-5), feeds=feeds)
    assert ps.verify(detections(-1e-5), detections(1e-5, shift=0.01), feeds=feeds).differs


def test_a_box_that_a_last_bit_decides_is_no_fault():
    def kept_above_a_threshold(offset):
        def compute(x):
            boxes = np.float32([[0, 0, 1, 1], [2, 2, 3, 3]])
            threshold = np.float32(0.5) + np.float32(0.001)
            kept = tf.image.non_max_suppression(boxes, x + offset, 2, score_threshold=threshold)
            return tf.gather(boxes, kept)

        return graph_of(compute, [2])

    reference = kept_above_a_threshold(0.5)
    rounded_up = kept_above_a_threshold(0.50000006)
    feeds = {"x": np.float32([0.3, 0.001])}
    assert len(run(reference, "y", feeds)) < len(run(rounded_up, "y", feeds))
    assert not ps.verify(reference, rounded_up, feeds=feeds).differs
    assert ps.verify(reference, kept_above_a_threshold(0.501), feeds=feeds).differs


def test_a_step_behind_a_math_function_is_not_judged_at_its_tie():
    def rounded(error):
        return graph_of(lambda x: tf.round(tf.sigmoid(x) + error))

    assert ps.verify(rounded(0.0), rounded(1e-7))
    assert ps.verify(rounded(0.0), rounded(0.05)).differs
