"""Tests which conds run both of their branches, and that the idle one does no harm."""

import numpy as np
import pytest
from support import assert_close, normal, ops_of, run, tf
from targets.exports import graph_of

import protosurgeon as ps
from protosurgeon.passes.control_flow.selects import run_both_branches, select_for_if

ROWS = (None, 3)
FEEDS = [normal(0, 3), np.abs(normal(1, 3)), -np.abs(normal(4, 3)), np.abs(normal(6, 3))]


def length_of(x):
    return tf.shape(x)[0]


def with_a_layer(x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: x @ normal(3, 3), lambda: -x)


def pad_or_clip(x):
    def pad():
        return tf.concat([x, tf.zeros([4 - length_of(x), 3])], 0)

    return tf.cond(length_of(x) > 4, lambda: tf.gather(x, [0, 1, 2, 3]), pad)


def pad_if_short(x):
    return tf.cond(length_of(x) < 4, lambda: tf.pad(x, [[0, 4 - length_of(x)], [0, 0]]), lambda: x)


def repeat_if_long(x):
    return tf.cond(length_of(x) > 2, lambda: tf.tile(x, [length_of(x) - 2, 1]), lambda: x)


def fifth_row_if_any(x):
    return tf.cond(length_of(x) > 4, lambda: tf.gather(x, 4), lambda: tf.zeros([3]))


def sliced_row_if_any(x):
    return tf.cond(length_of(x) > 4, lambda: x[4], lambda: tf.zeros([3]))


def differing_in_two_axes(x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.zeros([1, 2]), lambda: tf.ones([2, 1]))


def differing_in_rank(x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.reduce_sum(x), lambda: x)


COSTLY = [with_a_layer, pad_or_clip, pad_if_short, repeat_if_long, fifth_row_if_any]


def loaded(compute):
    return ps.load(graph_of(compute, ROWS, v1_flow=False))


@pytest.mark.parametrize("compute", COSTLY)
def test_a_cond_that_is_costly_or_can_fail_is_no_plain_select(compute):
    assert select_for_if(loaded(compute).graph) == 0


@pytest.mark.parametrize("compute", COSTLY)
def test_both_branches_run_as_a_last_resort(compute):
    model = loaded(compute)
    assert run_both_branches(model.graph) == 1
    assert "StatelessIf" not in [node.op for node in model.graph]
    for x in FEEDS:
        assert_close(run(model, "y", {"x": x}), run(loaded(compute), "y", {"x": x}))


@pytest.mark.parametrize("compute", [sliced_row_if_any, differing_in_two_axes, differing_in_rank])
def test_a_cond_stays_where_no_guard_or_choice_exists(compute):
    model = loaded(compute)
    before = ops_of(model)
    assert run_both_branches(model.graph) == 0
    assert ops_of(model) == before


@pytest.mark.parametrize(("target", "op"), [("tf1.13", "Merge"), ("unity", "SelectV2")])
def test_a_layer_stays_in_its_branch_where_the_runtime_can_branch(target, op):
    result = ps.export(loaded(with_a_layer), target=target, outputs="y", verify=False)
    assert op in ops_of(result)
