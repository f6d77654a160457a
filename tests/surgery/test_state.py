"""Models with exposed state keep it through a merge or an ensemble, each its own."""

import numpy as np
import pytest
from support import assert_close, checkpoint, normal, placeholder, run, tf, variable

import protosurgeon as ps

X = normal(3)


def accumulator(folder, start):
    """Returns a frozen model whose `y` is the sum of `start` and every `x` so far, squared."""

    def make():
        total = variable("total", np.full(3, start, np.float32), resource=True)
        tf.square(total.assign_add(placeholder(shape=[3])), name="y")

    return ps.freeze(checkpoint(folder, make), outputs="y", expose_state=True)


@pytest.fixture
def models(tmp_path):
    return [accumulator(tmp_path / "a", start=1), accumulator(tmp_path / "b", start=5)]


def third_call(model, output, inputs):
    """Runs a model three times in plain TensorFlow, feeding back what `Model.state` says."""
    feeds = dict.fromkeys(inputs, X)
    for _ in range(3):
        result, *state = run(model, [output, *model.state.values()], feeds)
        feeds.update(zip(model.state, state, strict=True))
    return result


def test_a_merge_has_the_state_of_each_part(models):
    merged = ps.merge(models, scope="a,b", verify=True)
    assert merged.state == {"a/total": "a/total/next", "b/total": "b/total/next"}
    assert_close(third_call(merged, "b/y", ["a/x", "b/x"]), (5 + 3 * X) ** 2)


def test_state_outlives_sharing_and_combining(models):
    merged = ps.merge(models, scope="a,b", share="x", combine="sum", outputs="a/y,b/y")
    assert merged.state == {"a/total": "a/total/next", "b/total": "b/total/next"}
    assert_close(third_call(merged, "combined", ["x"]), (1 + 3 * X) ** 2 + (5 + 3 * X) ** 2)


def test_state_that_is_connected_is_no_longer_carried(models):
    merged = ps.merge(models, scope="a,b", connect={"b/total": "a/y"})
    assert merged.state == {"a/total": "a/total/next"}


@pytest.mark.parametrize("named", [{}, {"outputs": "y"}, {"inputs": "x", "outputs": "y"}])
def test_each_member_of_an_ensemble_carries_its_own_state(named, models):
    result = ps.ensemble(models, weights="0.25,0.75", verify=True, **named)
    assert result.state == {
        "model_0/total": "model_0/total/next",
        "model_1/total": "model_1/total/next",
    }
    assert list(result.inputs) == ["x", *result.state]
    assert list(result.outputs) == ["y", *result.state.values()]
    expected = 0.25 * (1 + 3 * X) ** 2 + 0.75 * (5 + 3 * X) ** 2
    assert_close(third_call(result, "y", ["x"]), expected)


def test_an_ensemble_shares_state_that_is_named_as_an_input(models):
    result = ps.ensemble(models, inputs="x,total", outputs="y,total/next")
    assert result.state == {}
    assert_close(run(result, ["y", "total/next"], {"x": X, "total": X}), [4 * X**2, 2 * X])


def test_an_ensemble_drops_state_that_its_outputs_do_not_need(models):
    for model in models:
        model.graph.add("Neg", "x", name="z")
    result = ps.ensemble(models, outputs="z")
    assert result.state == {}
    assert list(result.inputs) == ["x"]
