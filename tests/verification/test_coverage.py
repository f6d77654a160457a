"""Only a node that is identical, or in which a fault would have shown, counts as proved."""

import numpy as np
import pytest
from networks import W, detector, graph_of, network, renamed, verdict
from support import SHARED, build, normal, placeholder, run, tf

import protosurgeon as ps

BLIND_HEADS = {
    "NaN": lambda h: tf.log(-1 - h * h),
    "saturated": lambda h: tf.nn.relu(h - 1e12),
    "empty": lambda h: h[:0],
    "always one class": lambda h: tf.random.categorical(tf.tanh(h) + np.float32([30, 0, 0]), 1),
}


@pytest.mark.parametrize("head", BLIND_HEADS.values(), ids=BLIND_HEADS)
def test_an_output_that_shows_nothing_is_judged_further_up(head):
    assert verdict(network(head), network(head)).status == "upstream"
    wrong = verdict(network(head), network(head, W * 1.01))
    assert wrong.status == "mismatch"
    assert wrong.first_divergence == "w"


def test_a_weight_behind_the_last_witness_must_be_compared_too():
    a, b = (
        network(lambda h, w=w: tf.log(-1 - h * h) @ tf.constant(w, name="last")) for w in (W, -W)
    )
    assert verdict(a, b).status == "mismatch"
    assert verdict(a, renamed(b)).status == "unproved"


def test_a_path_that_the_output_hides_is_compared_too():
    def graph(weights):
        return network(lambda h: tf.nn.relu(h - 1000) + placeholder("other"), weights)

    assert verdict(graph(W), graph(W)).status == "match"
    assert verdict(graph(W), graph(W * 2)).status == "mismatch"


@pytest.mark.parametrize("head", BLIND_HEADS.values(), ids=BLIND_HEADS)
def test_identical_nodes_are_found_under_other_names(head):
    assert ps.verify(network(head), renamed(network(head), kept="xy"))
    assert not ps.verify(network(head), renamed(network(head, W * 1.01), kept="xy"))


def test_a_renamed_layer_that_differs_behind_a_constant_label_is_a_mismatch():
    def labels(activation):
        def head(hidden):
            logits = tf.nn.bias_add(activation(hidden) @ W, [100.0, 0.0, 0.0])
            return tf.argmax(logits, 1)

        return network(head)

    assert verdict(labels(tf.tanh), renamed(labels(tf.sin))).status == "mismatch"


def test_a_changed_node_that_no_value_wakes_is_named():
    def blind(op):
        return network(lambda h: op(tf.log(-1 - h * h), name="last"))

    verification = ps.verify(blind(tf.sin), blind(tf.tanh))
    assert not verification
    assert [(one.status, one.unexercised) for one in verification.outputs] == [
        ("unproved", ("last",))
    ]
    assert "did not exercise 'last'" in str(verification)


@pytest.mark.parametrize("fault", [{"threshold": 0.5}, {"box_scale": -3.0}], ids=str)
def test_a_tail_that_no_input_wakes_is_fed_at_a_cut(fault):
    assert not run(detector(), "boxes", {"x": normal(1, 6) * 255}).size
    verification = ps.verify(detector(), detector(**fault))
    assert verification.differs
    assert "with values fed at" in str(verification)


def test_a_rewritten_tail_that_no_input_wakes_is_proved_at_a_cut():
    verification = ps.optimize(detector(), verify=True).verification
    assert verification.tried.cuts > 0


def test_duplicates_that_the_result_has_merged_are_fed_alike():
    def twice(x):
        first, second = [tf.tanh(x) @ W for _ in range(2)]
        return tf.nn.relu6(first - 30) - tf.minimum(tf.nn.relu(second - 30), 3.0)

    def once(x):
        return tf.clip_by_value(tf.tanh(x) @ W - 33, 0.0, 3.0)

    verification = ps.verify(graph_of(twice), graph_of(once))
    assert verification
    assert verification.tried.cuts > 0


def test_a_cut_does_not_feed_past_a_node_that_the_result_has_lost():
    def scores(limit):
        return graph_of(lambda x: tf.sin(limit(tf.matmul(tf.tanh(x), W, name="logits"))))

    assert ps.verify(scores(lambda x: tf.maximum(x, -20.0)), scores(lambda x: x)).differs


def rare_branch(activation, v1_flow):
    def choose(x):
        is_rare = tf.equal(tf.reduce_sum(tf.sin(x)), 0.123)
        return tf.cond(is_rare, lambda: activation(x), lambda: x)

    return graph_of(choose, v1_flow=v1_flow)


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_branch_that_no_input_takes_is_taken_by_force(v1_flow):
    reference = rare_branch(lambda x: x + x, v1_flow)
    assert ps.verify(reference, rare_branch(lambda x: x * 2, v1_flow))
    assert ps.verify(reference, rare_branch(lambda x: x * 3, v1_flow)).differs


def rare_branch_in_a_loop(compute, v1_flow):
    def step(index, x):
        is_rare = tf.equal(tf.reduce_sum(tf.sin(x)), 0.123)
        return index + 1, tf.cond(is_rare, lambda: compute(x), lambda: x + 1)

    return graph_of(lambda x: tf.while_loop(lambda i, _: i < 2, step, [0, x])[1], v1_flow=v1_flow)


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_branch_that_cannot_be_forced_is_unexercised(v1_flow):
    reference = rare_branch_in_a_loop(tf.sin, v1_flow)
    assert ps.verify(reference, reference)
    found = verdict(reference, rare_branch_in_a_loop(tf.tanh, v1_flow))
    assert found.status == "unproved"
    assert any(name.endswith("Sin") for name in found.unexercised)


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_folded_constant_is_checked_in_a_branch_that_never_runs(v1_flow):
    def scaled(factor):
        return rare_branch_in_a_loop(lambda x: tf.multiply(x, factor(), name="scaled"), v1_flow)

    reference = scaled(lambda: tf.raw_ops.AddV2(x=2.0, y=3.0, name="factor"))
    assert ps.verify(reference, scaled(lambda: tf.constant(5.0, name="factor")))
    assert not ps.verify(reference, scaled(lambda: tf.constant(6.0, name="factor")))


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_slice_of_zeros_shows_its_bounds_in_its_shape(v1_flow):
    def filling(rest_of):
        def step(index, rows, x):
            return index + 1, tf.concat([rows[:index], x, rest_of(rows, index + 1)], 0), x * 2

        def fill(x):
            start = [0, tf.zeros([4, 3]), x]
            invariants = [tf.TensorShape([]), tf.TensorShape([None, 3]), x.shape]
            return tf.while_loop(lambda index, *_: index < 4, step, start, invariants)[1]

        return graph_of(fill, (1, 3), v1_flow=v1_flow)

    reference = filling(lambda rows, first: rows[first:])
    assert ps.verify(reference, filling(lambda rows, first: rows[first:, :]))
    assert ps.verify(reference, filling(lambda rows, first: rows[first - 1 :])).differs


def test_a_comparison_that_no_value_can_meet_is_a_constant():
    def divided(divisor):
        return network(lambda h: h / (divisor + tf.cast(h[:1, :1] > np.inf, tf.float32)))

    assert ps.verify(network(lambda h: h / 3.0), renamed(divided(3.0)))
    assert ps.verify(network(lambda h: h / 3.0), renamed(divided(3.1))).differs


def test_a_branch_that_a_set_input_rules_out_is_not_needed():
    def choose(x):
        return tf.cond(placeholder("wide", (), "bool"), lambda: tf.sin(x), lambda: x * 2)

    assert ps.verify(graph_of(choose), graph_of(lambda x: x * 2), set={"wide": False})
    assert ps.verify(graph_of(choose), graph_of(lambda x: x * 2)).differs


def test_a_seam_may_differ_where_a_later_node_makes_up_for_it():
    def scaled(before, after):
        def head(hidden):
            rectified = tf.nn.relu(tf.multiply(hidden, before, name="scaled"), name="rectified")
            return tf.reverse(rectified, [1], name="reversed") * after

        return network(head)

    assert ps.verify(scaled(2.0, 3.0), scaled(3.0, 2.0))


def test_one_wrong_row_of_a_large_table_is_found():
    table = normal(50_000, 2)
    other = table.copy()
    other[31_337] += 1

    def embedding(rows):
        return graph_of(lambda ids: tf.gather(tf.constant(rows, name="rows"), ids), [None], "int32")

    assert verdict(embedding(table), embedding(other)).first_divergence == "rows"


def test_a_trial_that_cannot_be_judged_exercises_nothing():
    def awake_only_beside_a_nan(op):
        def compute(x):
            is_negative = x < 0
            awake = op(tf.cast(is_negative, tf.float32) * x, name="awake")
            return tf.stack([awake + tf.abs(x), tf.sqrt(x)])

        return graph_of(compute)

    found = verdict(awake_only_beside_a_nan(tf.sin), renamed(awake_only_beside_a_nan(tf.abs)))
    assert not found.is_proved


def test_both_sides_draw_the_same_random_numbers():
    def noisy(scale):
        return network(lambda h: h + scale(tf.random.normal(tf.shape(h))))

    reference = noisy(lambda noise: noise + noise)
    assert verdict(reference, noisy(lambda noise: noise * 2)).status == "match"
    assert verdict(reference, renamed(noisy(lambda noise: noise * 2))).status == "match"
    assert verdict(reference, noisy(lambda noise: noise * 2.1)).status == "mismatch"


def test_two_draws_are_not_one():
    def difference(is_one):
        first = tf.random.uniform([3], name="first")
        second = first if is_one else tf.random.uniform([3], name="second")
        tf.subtract(first, second, name="y")

    assert ps.verify(build(lambda: difference(False)), build(lambda: difference(True))).differs


MUTANTS = sorted((SHARED / "mutants").glob("*/mutant.pb"))
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")


@needs_shared
@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda path: path.parent.name)
def test_the_shared_mutants_differ(mutant):
    assert ps.verify(mutant.with_name("reference.pb"), mutant).differs


def raise_thresholds(graph):
    for node in graph.find("*FilterGreaterThan*/Greater/y"):
        node.value = 0.5


def mirror_boxes(graph):
    boxes = graph["detection_boxes"]
    boxes.set_input(0, graph.add("Mul", boxes.inputs[0], -3.0))


@needs_shared
@pytest.mark.parametrize("plant", [raise_thresholds, mirror_boxes])
def test_a_fault_in_the_tail_of_a_real_detector_is_found(plant):
    path = SHARED / "production/ssd_tf1/model.pb"
    mutant = ps.load(path)
    plant(mutant.graph)
    assert ps.verify(path, mutant).differs
