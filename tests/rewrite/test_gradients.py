"""A model that keeps its variables keeps its gradients, as plain TensorFlow takes them."""

import gc
import random

import numpy as np
import pytest
from passes.random_graphs import random_tensor, straight_through
from support import (
    assert_close,
    checkpoint,
    config,
    function,
    normal,
    ops_of,
    placeholder,
    tf,
    variable,
)
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.function import Defun

import protosurgeon as ps

X = normal(2, 3, seed=1)
W = normal(2, 3, seed=2)


@tf.RegisterGradient("TripledForTests")
def _tripled(_, *gradients):
    return [3 * gradient for gradient in gradients]


@tf.RegisterGradient("TripledFirstForTests")
def _tripled_first(op, gradient):
    return [3 * gradient] + [None] * (len(op.inputs) - 1)


def trained(folder, compute, resource=False, v1_flow=True):
    """Saves a model whose output `y` is computed from the product of an input and a variable."""

    def make():
        hidden = placeholder(shape=(2, 3)) * variable("w", W, resource)
        tf.identity(compute(hidden), name="y")

    return checkpoint(folder / "source", make, v1_flow=v1_flow)


def output_and_gradients(folder, feeds=None):
    """Returns `y` and the gradient of its squares by `w`, for two inputs."""
    with tf.Graph().as_default() as graph:
        if (folder / "saved_model.pb").exists():
            saved_model = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
            saver = tf.train.import_meta_graph(saved_model.meta_graphs[0])
            prefix = str(folder / "variables" / "variables")
        else:
            prefix = tf.train.latest_checkpoint(str(folder))
            saver = tf.train.import_meta_graph(f"{prefix}.meta")
        if graph.as_graph_def().library.function:
            gc.collect()  # the gradient functions of an earlier graph would clash by name
        y = graph.get_tensor_by_name("y:0")
        (w,) = tf.trainable_variables()
        (gradient,) = tf.gradients(y * y, w, unconnected_gradients="zero")
    with tf.Session(graph=graph, config=config()) as session:
        saver.restore(session, prefix)
        return [session.run([y, gradient], {"x:0": x, **(feeds or {})}) for x in (X, -X)]


def assert_keeps_gradients(source, verb, *arguments, format="checkpoint", **options):
    output = source.parent.parent / "result"
    expected = output_and_gradients(source.parent)
    result = verb(source, *arguments, outputs="y", output=output, format=format, **options)
    assert_close(output_and_gradients(output), expected)
    return result


def overridden(op, compute, gradient="TripledForTests"):
    def with_override(hidden):
        with tf.get_default_graph().gradient_override_map({op: gradient}):
            return compute(hidden)

    return with_override


def rounded_straight_through(hidden):
    return hidden + tf.stop_gradient(tf.round(hidden) - hidden)


def tripled_by_defun(hidden):
    @Defun(tf.float32, tf.float32)
    def backward(tensor, gradient):
        return 3 * gradient

    @Defun(tf.float32, grad_func=backward)
    def forward(tensor):
        return tf.sin(tensor)

    return forward(hidden)


def in_cond(compute):
    return lambda hidden: tf.cond(hidden[0, 0] > 0, lambda: compute(hidden), lambda: -hidden)


def in_loop(compute):
    def body(i, state):
        return i + 1, compute(state * 1.5)

    return lambda hidden: tf.while_loop(lambda i, _: i < 2, body, (0, hidden))[1]


OWN_GRADIENTS = {
    "StopGradient": rounded_straight_through,
    "Identity": overridden("Identity", lambda h: tf.sin(tf.identity(h))),
    "IdentityN": overridden("IdentityN", lambda h: tf.identity_n([h])[0]),
    "a duplicate": lambda h: tf.sin(h) * overridden("Sin", tf.sin)(h),
    "a product with one": overridden("Mul", lambda h: h * 1, "TripledFirstForTests"),
    "two negations": lambda h: tf.negative(overridden("Neg", tf.negative)(h)),
    "zeros": lambda h: h + overridden("ZerosLike", lambda h: tf.raw_ops.ZerosLike(x=h))(h),
    "a scaled layer": overridden("Mul", lambda h: h @ normal(3, 3) * 2, "TripledFirstForTests"),
    "a function with a gradient function": tripled_by_defun,
}


@pytest.mark.parametrize("format", ["checkpoint", "saved-model"])
@pytest.mark.parametrize("compute", OWN_GRADIENTS.values(), ids=OWN_GRADIENTS)
def test_optimize_keeps_a_node_with_its_own_gradient(compute, format, tmp_path):
    assert_keeps_gradients(trained(tmp_path, compute), ps.optimize, format=format)


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize("around", [in_cond, in_loop])
def test_gradients_pass_conds_and_loops(around, v1_flow, tmp_path):
    compute = around(lambda h: tf.identity(rounded_straight_through(h)) + 0)
    source = trained(tmp_path, compute, resource=True, v1_flow=v1_flow)
    result = assert_keeps_gradients(source, ps.optimize)
    assert "remove_no_ops" in [step.name for step in result.steps]


def test_an_inlined_call_keeps_the_gradient_of_its_body(tmp_path):
    """TensorFlow takes no gradient through an imported call, so a twin without one is compared."""
    source = trained(tmp_path, function(rounded_straight_through))
    twin = trained(tmp_path / "twin", rounded_straight_through)
    ps.optimize(source, outputs="y", output=tmp_path / "result", format="checkpoint")
    assert_close(output_and_gradients(tmp_path / "result"), output_and_gradients(twin.parent))


def test_a_loop_variable_with_two_consumers_gets_the_gradient_of_both(tmp_path):
    def compute(hidden):
        return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h * h), (0, hidden))[1]

    assert_keeps_gradients(trained(tmp_path, compute), ps.optimize)


def test_a_functional_loop_inherits_no_control_input(tmp_path):
    def compute(hidden):
        with tf.control_dependencies([tf.Assert(tf.size(hidden) > 1, ["too small"])]):
            checked = tf.identity(hidden)
        return in_loop(tf.sin)(checked)

    assert_keeps_gradients(trained(tmp_path, compute, v1_flow=False), ps.optimize)


def test_a_prevented_gradient_stays_prevented(tmp_path):
    source = trained(tmp_path, lambda h: tf.raw_ops.PreventGradient(input=h, message="not here"))
    ps.optimize(source, outputs="y", output=tmp_path / "result", format="checkpoint")
    with pytest.raises(LookupError, match="not here"):
        output_and_gradients(tmp_path / "result")


def test_a_loop_stays_differentiable_when_the_cond_around_it_goes(tmp_path):
    def compute(hidden):
        flag = placeholder("flag", (), "bool")
        return tf.cond(flag, lambda: in_loop(in_cond(tf.sin))(hidden), lambda: tf.cos(hidden))

    source = trained(tmp_path, compute)
    output = tmp_path / "result"
    result = ps.optimize(source, outputs="y", set="flag=true", output=output, format="checkpoint")
    assert "Cos" not in ops_of(result)
    expected = output_and_gradients(source.parent, {"flag:0": True})
    assert_close(output_and_gradients(output), expected)


@pytest.mark.parametrize(
    "recipe",
    [
        "optimize",
        "fold_constants",
        "merge_duplicate_nodes",
        "inline_partitionedcall",
        "remove_identities",
        "remove_nodes(op=Identity)",
        "remove_control_dependencies",
        "fuse_pad_and_conv",
        "obfuscate_names",
    ],
)
def test_transforms_keep_gradients(recipe, tmp_path):
    def convolve(hidden):
        image = tf.reshape(hidden, [1, 2, 3, 1])
        padded = tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
        return tf.reshape(tf.nn.conv2d(padded, normal(3, 3, 1, 1), 1, "VALID"), [2, 3])

    def compute(hidden):
        branched = in_cond(tf.sin)(hidden) * in_cond(tf.sin)(hidden)
        return tripled_by_defun(in_loop(rounded_straight_through)(convolve(branched)))

    assert_keeps_gradients(trained(tmp_path, compute), ps.transform, recipe)


def test_a_layout_change_carries_an_override_along(tmp_path):
    def add_bias(hidden):
        image = tf.reshape(hidden, [1, 2, 3, 1])
        return tf.reshape(tf.nn.bias_add(image, normal(2), "NCHW"), [2, 3])

    source = trained(tmp_path, overridden("BiasAdd", add_bias, "TripledFirstForTests"))
    result = assert_keeps_gradients(source, ps.optimize, layout="nhwc")
    assert [node.attrs["data_format"] for node in result.graph.find(op="BiasAdd")] == ["NHWC"]


def test_stop_gradient_goes_from_a_frozen_model_and_on_request(tmp_path):
    source = trained(tmp_path, rounded_straight_through)
    assert "StopGradient" not in ops_of(ps.optimize(source, outputs="y"))
    output = tmp_path / "result"
    recipe = "remove_nodes(op=StopGradient)"
    ps.transform(source, recipe, outputs="y", output=output, format="checkpoint")
    for _, gradient in output_and_gradients(output):
        assert_close(gradient, np.zeros((2, 3)))


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_random_models_keep_their_gradients(seed, v1_flow, tmp_path):
    rng = random.Random(seed)

    def compute(hidden):
        return random_tensor(rng, [hidden], [straight_through]) + hidden

    source = trained(tmp_path, compute, resource=seed % 2 == 0, v1_flow=v1_flow)
    assert_keeps_gradients(source, ps.optimize)
