"""Exposed state goes through every verb, or the verb says that it was left out."""

import numpy as np
import onnxruntime
import pytest
from support import assert_close, build, checkpoint, placeholder, run, tf, variable

import protosurgeon as ps

X = np.float32([1, 2])
START = np.float32([10, 20])
LOST = "The result no longer carries the state"


@pytest.fixture(scope="module")
def summer(tmp_path_factory):
    """Returns a model that adds `x` to the state `total`, and gives twice the sum as `y`."""

    def make():
        total = variable("total", START, resource=True)
        tf.identity(total.assign_add(placeholder(shape=[2])) * 2, name="y")

    prefix = checkpoint(tmp_path_factory.mktemp("summer"), make)
    return ps.freeze(prefix, outputs="y", expose_state=True)


def doubled_total(calls, x=X):
    return 2 * (START + calls * x)


def third_call(model, output, feeds):
    """Returns an output of the third call, with the declared state carried from call to call."""
    for fed, fetched in model.state.items():
        assert fed in model.inputs.values()
        assert fetched in model.outputs.values()
    carried = {}
    for _ in range(3):
        value, *state = run(model, [output, *model.state.values()], feeds | carried)
        carried = dict(zip(model.state, state, strict=True))
    return value


def has_lost_state(model):
    return any(note.startswith(LOST) for note in model.notes)


BOTH_STATES = {"a/total": "a/total/next", "b/total": "b/total/next"}


@pytest.mark.parametrize("outputs", [None, "a/y", "a/y,a/total/next"])
def test_each_part_of_a_merge_keeps_its_state(summer, outputs):
    merged = ps.merge({"a": summer, "b": summer}, outputs=outputs, verify=True)
    assert merged.state == BOTH_STATES
    assert_close(third_call(merged, "a/y", {"a/x": X, "b/x": -X}), doubled_total(3))


def test_state_is_not_combined(summer):
    merged = ps.merge({"a": summer, "b": summer}, combine="sum", verify=True)
    assert merged.state == BOTH_STATES
    expected = doubled_total(3) + doubled_total(3, 5 * X)
    assert_close(third_call(merged, "combined", {"a/x": X, "b/x": 5 * X}), expected)


def test_state_stays_in_a_chain_of_parts(summer):
    merged = ps.merge({"a": summer, "b": summer}, connect={"b/x": "a/y"}, verify=True)
    assert merged.state == BOTH_STATES
    fed_to_b = doubled_total(1) + doubled_total(2) + doubled_total(3)
    assert_close(third_call(merged, "b/y", {"a/x": X}), 2 * (START + fed_to_b))


def test_a_connection_onto_the_state_ends_it(summer):
    merged = ps.merge({"a": summer, "b": summer}, connect={"b/total": "a/y"}, verify=True)
    assert merged.state == {"a/total": "a/total/next"}
    assert has_lost_state(merged)
    assert_close(third_call(merged, "b/y", {"a/x": X, "b/x": X}), 2 * (doubled_total(3) + X))


def test_the_next_state_may_feed_another_part(summer):
    negation = build(lambda: tf.negative(placeholder(shape=[2]), name="y"))
    merged = ps.merge({"a": summer, "b": negation}, connect={"b/x": "a/total/next"}, verify=True)
    assert_close(third_call(merged, "b/y", {"a/x": X}), -doubled_total(3) / 2)


def test_each_member_of_an_ensemble_keeps_its_state(summer):
    averaged = ps.ensemble([summer, summer], weights=[0.25, 0.75], verify=True)
    assert list(averaged.state) == ["model_0/total", "model_1/total"]
    assert_close(third_call(averaged, "y", {"x": X}), doubled_total(3))


REWRITES = {
    "extract": ps.extract,
    "freeze": ps.freeze,
    "optimize": ps.optimize,
    "transform": lambda model, **options: ps.transform(model, "optimize", **options),
    "export": lambda model, **options: ps.export(model, target="tf1.15", **options),
}
each_rewrite = pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)


@each_rewrite
@pytest.mark.parametrize("options", [{}, {"inputs": "x"}, {"outputs": "y,total/next"}], ids=str)
def test_a_rewrite_keeps_the_state(summer, rewrite, options):
    result = rewrite(summer, verify=True, **options)
    assert result.state == {"total": "total/next"}
    assert [verdict.output for verdict in result.verification.outputs] == ["y", "total/next"]
    assert_close(third_call(result, "y", {"x": X}), doubled_total(3))


@each_rewrite
def test_state_that_the_outputs_leave_out_is_named(summer, rewrite):
    result = rewrite(summer, outputs="y", verify=True)
    assert result.state == {}
    assert has_lost_state(result)
    assert_close(run(result, "y", {"x": X}), doubled_total(1))


@pytest.mark.parametrize("verb", [*REWRITES.values(), ps.convert, ps.inline])
def test_state_that_is_set_is_carried_no_more(summer, verb):
    result = verb(summer, set={"total": [0, 0]})
    assert result.state == {}
    assert has_lost_state(result)
    assert_close(run(result, "y", {"x": X}), 2 * X)


def test_state_follows_a_renaming_transform(summer):
    recipe = "rename_node(old_node_name=total, new_node_name=sum)"
    renamed = ps.transform(summer, recipe, verify=True)
    assert renamed.state == {"sum": "total/next"}
    assert_close(third_call(renamed, "y", {"x": X}), doubled_total(3))


def test_an_onnx_file_takes_and_gives_the_state(summer):
    session = onnxruntime.InferenceSession(ps.export(summer, target="onnx").exported)
    y, total = session.run(["y", "total/next"], {"x": X, "total": -X})
    assert_close(total, [0, 0])
    assert_close(y, [0, 0])


def test_two_models_with_exposed_state_are_compared_on_the_same_state(summer):
    assert ps.verify(summer, summer)
    wrong = summer.copy()
    wrong.graph["total/next"].op = "Neg"
    assert not ps.verify(summer, wrong)
