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

X, OTHER, W = normal(2, 3), normal(2, 3, seed=1), normal(3, 3)
FEEDS = {"x": X, "other": OTHER}


def model_of(make):
    return ps.load(build(lambda: make(placeholder(), placeholder("other"))))


def copies(model, scope="copy"):
    return [node.name.removeprefix(f"{scope}/") for node in model.graph.find(scope=scope)]


def chain(x, _):
    a = tf.exp(x, name="a")
    c = tf.sin(tf.negative(a, name="b"), name="c")
    tf.add(tf.multiply(c, tf.constant(2.0, name="two"), name="d"), a, name="y")


def test_only_the_paths_from_a_replaced_tensor_are_copied():
    model = model_of(chain)
    twin = ps.clone(model, "y", "copy", replace={"b": "other"})
    assert (str(twin), copies(model)) == ("copy/y:0", ["c", "d", "y"])
    assert_close(
        run(model, ["y", str(twin)], FEEDS),
        [2 * np.sin(z) + np.exp(X) for z in (-np.exp(X), OTHER)],
    )


@pytest.mark.parametrize("replace", [None, {"other": "x"}])
def test_without_a_replacement_that_matters_only_the_output_is_copied(replace):
    model = model_of(chain)
    (twin,) = ps.clone(model, ["y"], "copy", replace=replace)
    assert (copies(model), twin.node.inputs) == (["y"], model.graph["y"].inputs)
    assert_close(*run(model, ["y", str(twin)], FEEDS))


def test_a_replaced_output_comes_back_as_its_replacement():
    model = model_of(chain)
    assert [
        str(tensor) for tensor in ps.clone(model, ["c", "d"], "copy", replace={"c": "other"})
    ] == ["other:0", "copy/d:0"]
    assert_close(run(model, "copy/d", FEEDS), OTHER * 2)


def test_the_walk_stops_at_a_replaced_tensor():
    model = model_of(chain)
    twin = ps.clone(model, "y", "copy", replace={"a": "x", "c": "other"})
    assert copies(model) == ["d", "y"]
    assert_close(run(model, str(twin), FEEDS), OTHER * 2 + X)


def test_ports_are_kept_and_replaced_one_by_one():
    def make(x, other):
        _, second, third = tf.unstack(x, axis=1, name="unstack")
        tf.subtract(second, third, name="y")
        tf.reduce_sum(other, 1, name="sums")

    model = model_of(make)
    assert str(ps.clone(model, "unstack:2", "copy1")) == "copy1/unstack:2"
    twin = ps.clone(model, "y", "copy", replace={"unstack:1": "sums"})
    assert_close(
        run(model, ["copy1/unstack:2", str(twin)], FEEDS), [X[:, 2], OTHER.sum(1) - X[:, 2]]
    )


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
    assert_close(run(model, str(twin), FEEDS), 2 * np.sin(OTHER) + np.exp(OTHER))


def test_a_placeholder_may_replace_another():
    model = model_of(chain)
    twin = str(ps.clone(model, "y", "copy", replace={"x": "other"}))
    assert_close(run(model, twin, {"other": X}), run(model, "y", {"x": X}))
    with pytest.raises(tf.errors.InvalidArgumentError, match="other"):
        run(model, twin, {"x": X})


def dense(x, _):
    with tf.name_scope("dense"):
        tf.matmul(x, variable("kernel", W))


def test_from_scope_and_shared_variables():
    model = model_of(dense)
    twin = ps.clone(
        model, "dense/MatMul", "dense/copy1", from_scope="dense", replace={"x": "other"}
    )
    assert (str(twin), twin.node.proto.input) == (
        "dense/copy1/MatMul:0",
        ["other", "dense/kernel/read"],
    )
    assert_close(run(model, str(twin), {"other": OTHER, "dense/kernel/read": W}), OTHER @ W)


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
    model = model_of(lambda *inputs: (dense(*inputs), tf.constant(1)))
    before = graph_def_of(model)
    with pytest.raises(error, match=message):
        ps.clone(model, "dense/MatMul", **{"to_scope": "copy", **options})
    assert graph_def_of(model) == before


def recurrent(x, weights):
    def step(i, h, outputs):
        h = tf.cond(i > 0, lambda: tf.tanh(h @ weights), lambda: h * 2)
        return i + 1, h, outputs.write(i, h)

    _, _, outputs = tf.while_loop(lambda i, *_: i < 3, step, (0, x, tf.TensorArray(tf.float32, 3)))
    return tf.reduce_sum(outputs.stack() ** 2)


def convolution(x, weights):
    image = tf.nn.conv2d(tf.reshape(x, [-1, 1, 1, 3]), tf.reshape(weights, [1, 1, 3, 3]), 1, "SAME")
    mean, ones = (
        tf.get_variable("mean", initializer=W[0], trainable=False, use_resource=False),
        np.ones(3, "f"),
    )
    flag = tf.get_default_graph().get_tensor_by_name("is_training:0")
    normed, batch_mean, _ = tf.cond(
        flag,
        lambda: tf.nn.fused_batch_norm(image, ones, ones * 0, epsilon=0.5),
        lambda: tf.nn.fused_batch_norm(image, ones, ones * 0, mean, ones, is_training=False),
    )
    tf.assign_sub(mean, (mean - batch_mean) * 0.1, name="update")
    return tf.reduce_sum(tf.sin(normed + 1))


def train(prefix, loss, update=None):
    """The losses along three steps of gradient descent, and then in inference mode."""
    with tf.Graph().as_default() as graph, tf.Session(config=config()) as session:
        tf.train.import_meta_graph(f"{prefix}.meta").restore(
            session, str(prefix.with_name("model"))
        )
        steps = [
            tf.train.GradientDescentOptimizer(0.05).minimize(graph.get_tensor_by_name(loss)),
            *filter(None, [update]),
        ]
        feeds = {"x:0": X, "other:0": OTHER, "is_training:0": True}
        losses = []
        for _ in range(3):
            losses.append(session.run(["loss:0", loss], feeds)[1])
            for step in reversed(steps):
                session.run(step, feeds)
        return [*losses, session.run(loss, feeds | {"is_training:0": False})]


@pytest.mark.parametrize("network", [recurrent, convolution])
def test_loops_and_conds_clone_whole_and_train(network, tmp_path, request):
    request.addfinalizer(tf.enable_control_flow_v2)

    def on(name):
        def make():
            inputs = {"x": placeholder(), "other": placeholder("other")}
            placeholder("is_training", (), "bool")
            tf.identity(network(inputs[name], variable("w", W)), name="loss")

        return checkpoint(tmp_path / name, make)

    model, has_update = ps.load(on("x")), network is convolution
    ps.clone(model, "loss", "without", replace={"x": "other"})
    assert "without/update" not in model.graph
    ps.clone(model, ["loss", *["update"] * has_update], "copy", replace={"x": "other"})
    ps.save(model, tmp_path / "x/cloned.meta")
    direct = on("other")
    tf.disable_control_flow_v2()  # for the gradient of a TensorArray
    cloned = train(tmp_path / "x/cloned", "copy/loss:0", has_update and "copy/update")
    assert_close(cloned, train(direct, "loss:0", has_update and "update"))
    assert abs(cloned[2] - cloned[0]) > 1e-2
