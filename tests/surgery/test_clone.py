"""Cloning copies the paths from replaced tensors to the outputs, and shares everything else."""

import numpy as np
import pytest
from support import (
    assert_close,
    build,
    checkpoint,
    config,
    graph_def_of,
    normal,
    placeholder,
    run,
    tf,
    variable,
)

import protosurgeon as ps

X = normal(2, 3)
OTHER = normal(2, 3, seed=1)
W = normal(3, 3)
FEEDS = {"x": X, "other": OTHER}


def model_of(make):
    """Loads the graph that a function builds on the placeholders `x` and `other`."""
    return ps.load(build(lambda: make(placeholder(), placeholder("other"))))


def copies(model):
    return [node.name.removeprefix("copy/") for node in model.graph.find(scope="copy")]


def chain(x, _):
    a = tf.exp(x, name="a")
    b = tf.negative(a, name="b")
    c = tf.sin(b, name="c")
    d = tf.multiply(c, tf.constant(2.0, name="two"), name="d")
    tf.add(d, a, name="y")


def test_only_the_paths_from_a_replaced_tensor_are_copied():
    model = model_of(chain)
    twin = ps.clone(model, "y", "copy", replace={"b": "other"})
    assert twin.name == "copy/y:0"
    assert copies(model) == ["c", "d", "y"]
    assert_close(run(model, "y", FEEDS), 2 * np.sin(-np.exp(X)) + np.exp(X))
    assert_close(run(model, twin.name, FEEDS), 2 * np.sin(OTHER) + np.exp(X))


@pytest.mark.parametrize("replace", [None, {"other": "x"}])
def test_without_a_replacement_that_matters_only_the_output_is_copied(replace):
    model = model_of(chain)
    (twin,) = ps.clone(model, ["y"], "copy", replace=replace)
    assert copies(model) == ["y"]
    assert twin.node.inputs == model.graph["y"].inputs
    assert_close(run(model, twin.name, FEEDS), run(model, "y", FEEDS))


def test_a_replaced_output_comes_back_as_its_replacement():
    model = model_of(chain)
    twins = ps.clone(model, ["c", "d"], "copy", replace={"c": "other"})
    assert [twin.name for twin in twins] == ["other:0", "copy/d:0"]
    assert_close(run(model, "copy/d", FEEDS), OTHER * 2)


def test_the_walk_stops_at_a_replaced_tensor():
    model = model_of(chain)
    twin = ps.clone(model, "y", "copy", replace={"a": "x", "c": "other"})
    assert copies(model) == ["d", "y"]
    assert_close(run(model, twin.name, FEEDS), OTHER * 2 + X)


def test_ports_are_kept_and_replaced_one_by_one():
    def make(x, other):
        _, second, third = tf.unstack(x, axis=1, name="unstack")
        tf.subtract(second, third, name="y")
        tf.reduce_sum(other, 1, name="sums")

    model = model_of(make)
    assert str(ps.clone(model, "unstack:2", "copy1")) == "copy1/unstack:2"
    twin = ps.clone(model, "y", "copy", replace={"unstack:1": "sums"})
    assert_close(run(model, "copy1/unstack:2", FEEDS), X[:, 2])
    assert_close(run(model, twin.name, FEEDS), OTHER.sum(1) - X[:, 2])


def test_a_control_input_moves_to_the_copy():
    def make(x, _):
        with tf.control_dependencies([tf.Assert(tf.reduce_all(x > 0), ["not positive"])]):
            tf.identity(tf.constant(1.0), name="y")

    model = model_of(make)
    twin = str(ps.clone(model, "y", "copy", replace={"x": "other"}))
    assert run(model, twin, {"other": abs(X)}) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        run(model, twin, {"x": abs(X), "other": X})


def test_a_control_input_on_a_replaced_node_stays_on_the_original_in_its_place():
    model = model_of(chain)
    model.graph["y"].controls = ["d", "b", "c"]
    twin = ps.clone(model, "y", "copy", replace={"b": "other", "x": "other"})
    assert [node.name for node in twin.node.controls] == ["copy/d", "b", "copy/c"]
    assert_close(run(model, twin.name, FEEDS), 2 * np.sin(OTHER) + np.exp(OTHER))


def test_a_placeholder_may_replace_another():
    model = model_of(chain)
    twin = str(ps.clone(model, "y", "copy", replace={"x": "other"}))
    assert_close(run(model, twin, {"other": X}), run(model, "y", {"x": X}))
    with pytest.raises(tf.errors.InvalidArgumentError, match="other"):
        run(model, twin, {"x": X})


def test_shapes_that_came_from_the_value_of_a_replaced_tensor_are_not_copied():
    with tf.Graph().as_default() as graph:
        tf.reshape(placeholder(shape=(2, 3)), tf.constant([3, 2], name="sizes"), name="y")
        tf.constant([1, 6], name="other_sizes")
    model = ps.load(graph.as_graph_def(add_shapes=True))
    twin = ps.clone(model, "y", "copy", replace={"sizes": "other_sizes"})
    assert_close(run(model, twin.name, {"x": X}), X.reshape(1, 6))


def dense(x, _):
    with tf.name_scope("dense"):
        tf.matmul(x, variable("kernel", W))


def test_from_scope_and_shared_variables():
    model = model_of(dense)
    scopes = {"to_scope": "dense/copy1", "from_scope": "dense"}
    twin = ps.clone(model, "dense/MatMul", replace={"x": "other"}, **scopes)
    assert twin.name == "dense/copy1/MatMul:0"
    assert twin.node.proto.input == ["other", "dense/kernel/read"]
    assert_close(run(model, twin.name, {"other": OTHER, "dense/kernel/read": W}), OTHER @ W)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"replace": {"dense/kernel": "x"}}, TypeError, "Use tensors"),
        ({"replace": {"x": "dense/kernel:0"}}, TypeError, "Use tensors"),
        ({"replace": {"x": "Const"}}, ps.SurgeryError, r"'Const:0' \(int32\) cannot replace"),
        ({"from_scope": "dense", "to_scope": "dense"}, ps.SurgeryError, "taken"),
    ],
)
def test_refusals_leave_the_graph_unchanged(options, error, message):
    model = model_of(dense)
    model.graph.constant(1)
    before = graph_def_of(model)
    options = {"to_scope": "copy"} | options
    with pytest.raises(error, match=message):
        ps.clone(model, "dense/MatMul", **options)
    assert graph_def_of(model) == before


def recurrent(x, weights):
    def step(i, h, outputs):
        h = tf.cond(i > 0, lambda: tf.tanh(h @ weights), lambda: h * 2)
        return i + 1, h, outputs.write(i, h)

    _, _, outputs = tf.while_loop(lambda i, *_: i < 3, step, (0, x, tf.TensorArray(tf.float32, 3)))
    return tf.reduce_sum(outputs.stack() ** 2)


def convolution(x, weights):
    """Returns the loss of a convolution with a batch norm, whose mean the node `update` moves."""
    image = tf.nn.conv2d(tf.reshape(x, [-1, 1, 1, 3]), tf.reshape(weights, [1, 1, 3, 3]), 1, "SAME")
    mean = tf.get_variable("mean", initializer=W[0], trainable=False, use_resource=False)
    ones = np.ones(3, np.float32)
    zeros = np.zeros(3, np.float32)
    normalized, batch_mean, _ = tf.cond(
        tf.get_default_graph().get_tensor_by_name("is_training:0"),
        lambda: tf.nn.fused_batch_norm(image, ones, zeros, epsilon=0.5),
        lambda: tf.nn.fused_batch_norm(image, ones, zeros, mean, ones, is_training=False),
    )
    tf.assign_sub(mean, (mean - batch_mean) * 0.1, name="update")
    return tf.reduce_sum(tf.sin(normalized + 1))


def train(prefix, loss, updates):
    """Returns the losses along three steps of gradient descent, and then in inference mode."""
    with tf.Graph().as_default() as graph, tf.Session(config=config()) as session:
        saver = tf.train.import_meta_graph(f"{prefix}.meta")
        saver.restore(session, str(prefix.with_name("model")))
        descend = tf.train.GradientDescentOptimizer(0.05).minimize(graph.get_tensor_by_name(loss))
        feeds = {"x:0": X, "other:0": OTHER, "is_training:0": True}
        losses = []
        for _ in range(3):
            # The original runs beside the copy, to show that they share no scratch state.
            _, value = session.run(["loss:0", loss], feeds)
            losses.append(value)
            session.run(updates, feeds)
            session.run(descend, feeds)
        return [*losses, session.run(loss, feeds | {"is_training:0": False})]


@pytest.mark.parametrize(("network", "updates"), [(recurrent, []), (convolution, ["update"])])
def test_loops_and_conds_clone_whole_and_train(network, updates, tmp_path, request):
    request.addfinalizer(tf.enable_control_flow_v2)

    def built_on(name):
        def make():
            inputs = {"x": placeholder(), "other": placeholder("other")}
            placeholder("is_training", (), "bool")
            tf.identity(network(inputs[name], variable("w", W)), name="loss")

        return checkpoint(tmp_path / name, make)

    model = ps.load(built_on("x"))
    ps.clone(model, "loss", "without", replace={"x": "other"})
    assert "without/update" not in model.graph
    ps.clone(model, ["loss", *updates], "copy", replace={"x": "other"})
    ps.save(model, tmp_path / "x/cloned.meta")
    direct = built_on("other")

    tf.disable_control_flow_v2()  # for the gradient of a TensorArray
    losses = train(tmp_path / "x/cloned", "copy/loss:0", [f"copy/{name}" for name in updates])
    assert_close(losses, train(direct, "loss:0", updates))
    assert abs(losses[2] - losses[0]) > 1e-2
