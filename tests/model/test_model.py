import pytest
from support import assert_close, checkpoint, placeholder, run, tf, variable

import protosurgeon as ps


@pytest.fixture
def counter(tmp_path):
    """A frozen model that adds its input to a total, which it carries from call to call."""

    def make():
        x = placeholder(shape=())
        total = variable("total", 5.0, resource=True)
        before = total.read_value()
        with tf.control_dependencies([before]):
            update = total.assign_add(x, read_value=False)
        with tf.control_dependencies([update]):
            tf.identity(before * 2, name="y")

    model = ps.freeze(checkpoint(tmp_path, make), outputs="y", expose_state=True)
    assert model.state == {"total": "total/next"}
    return model


def test_state_follows_renamed_and_replaced_nodes(counter):
    counter.graph["total"].name = "sum"
    counter.graph.insert_after("total/next", "Minimum", 6, name="capped")
    assert counter.state == {"sum": "capped"}
    assert_close(run(counter, counter.state["sum"], {"x": 3}), 6)


def test_state_goes_with_its_next_value_and_a_note_says_so(counter):
    counter.graph.prune("y")
    assert counter.state == {}
    assert counter.notes[-1] == "The result no longer carries the state 'total'."


def test_state_comes_along_in_a_splice(counter):
    model = ps.Model(ps.Graph())
    model.graph.splice(counter, "inner", {"x": model.graph.constant(3.0)})
    assert model.state == {"inner/total": "inner/total/next"}
    assert_close(run(model, "inner/total/next"), 8)
    assert counter.state == {"total": "total/next"}


def test_a_copy_shares_no_part_with_its_model(tmp_path):
    model = ps.load(checkpoint(tmp_path, lambda: tf.negative(variable("w", 2.0), name="y")))
    model.outputs = {"result": "y"}
    model.initializers = ["w/Assign"]
    copy = model.copy()
    copy.graph.move_scope("", "moved")

    assert copy.outputs == {"result": "moved/y"}
    assert copy.initializers == ["moved/w/Assign"]
    assert list(copy.store.variables) == ["moved/w"]
    assert list(copy.collections.variables("variables")) == ["moved/w"]
    assert model.outputs == {"result": "y"}
    assert model.initializers == ["w/Assign"]
    assert list(model.store.variables) == ["w"]
    assert list(model.collections.variables("variables")) == ["w"]
