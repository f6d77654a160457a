"""TensorFlow refuses a graph whose `_output_shapes` are stale, so each edit must drop them."""

import numpy as np
import pytest
from support import TESTDATA, assert_close, build, function, normal, placeholder, run, tf

import protosurgeon as ps

A = TESTDATA / "a.pb"
IMAGE = normal(2, 8, 8, 3)
KERNEL = normal(3, 3, 3, 4)


def annotated(make):
    model = ps.infer_shapes(build(make))
    assert "_output_shapes" in model.graph["y"].attrs
    return model


def convolution():
    x = placeholder(shape=[2, 8, 8, 3])
    conv = tf.nn.conv2d(x, tf.constant(KERNEL, name="kernel"), 2, "SAME", name="conv")
    active = tf.nn.relu(conv, name="relu")
    flat = tf.reshape(active, tf.constant([2, -1], name="target"), name="flat")
    tf.identity(flat, name="y")


def set_strides(graph):
    graph["conv"].attrs["strides"] = [1, 1, 1, 1]


def set_strides_by_hand(graph):
    with graph["conv"].editing() as proto:
        proto.attr["strides"].list.i[:] = [1, 1, 1, 1]


def set_strides_behind_a_new_node(graph):
    graph["relu"].attrs.discard("_output_shapes")
    set_strides(graph)


def set_inputs(graph):
    graph["relu"].inputs = ["x"]


def set_op(graph):
    graph["flat"].op = "Max"
    graph["target"].value = [1, 2]


def set_target(graph):
    graph["target"].value = [4, -1]


def set_kernel(graph):
    graph["kernel"].value = KERNEL[..., :1]


@pytest.mark.parametrize(
    ("edit", "shape"),
    [
        (set_strides, (2, 256)),
        (set_strides_by_hand, (2, 256)),
        (set_strides_behind_a_new_node, (2, 256)),
        (set_inputs, (2, 192)),
        (set_op, (2, 4)),
        (set_target, (4, 32)),
        (set_kernel, (2, 16)),
        (lambda graph: graph["relu"].set_input(0, "x"), (2, 192)),
        (lambda graph: graph["relu"].become("Sum", ["conv", 3]), (2, 16)),
        (lambda graph: graph["relu"].become_constant(np.ones(6, np.float32)), (2, 3)),
        (lambda graph: graph.bypass("conv"), (2, 192)),
        (lambda graph: graph.insert_after("conv", "Sum", 3), (2, 16)),
        (lambda graph: graph.replace("target", graph.constant([-1, 8])), (16, 8)),
    ],
)
def test_tensorflow_takes_the_graph_after_an_edit_that_changes_a_shape(edit, shape):
    model = annotated(convolution)
    assert model.graph["y"].output.shape == (2, 64)
    edit(model.graph)
    assert run(model, "y", {"x": IMAGE}).shape == shape
    assert model.graph["y"].output.shape == shape
    assert ps.check(model) == []


def test_a_new_placeholder_shape():
    model = annotated(convolution)
    model.graph["x"].attrs["shape"] = [2, 4, 4, 3]
    assert run(model, "y", {"x": IMAGE[:, :4, :4]}).shape == (2, 16)
    assert model.graph["y"].output.shape == (2, 16)


def test_edits_that_change_no_shape_keep_them():
    graph = annotated(convolution).graph
    graph["kernel"].value = KERNEL * 2
    graph["conv"].attrs["strides"] = [1, 2, 2, 1]
    graph["conv"].attrs["_note"] = "text"
    graph["relu"].controls = ["x"]
    graph["relu"].name = "active"
    with graph["flat"].editing() as proto:
        proto.device = "/cpu:0"
    assert all("_output_shapes" in node.attrs for node in graph)


def test_shapes_that_are_recorded_again_are_dropped_again():
    model = annotated(convolution)
    set_strides(model.graph)
    model.graph["y"].attrs["_output_shapes"] = [(2, 256)]
    set_kernel(model.graph)
    assert run(model, "y", {"x": IMAGE}).shape == (2, 64)


def calling():
    @function
    def halve(x):
        return tf.nn.max_pool(x, 2, 2, "SAME", name="pool")

    tf.negative(function(halve)(placeholder(shape=[2, 8, 8, 3])), name="y")


def test_an_edit_in_a_body_reaches_its_callers():
    model = annotated(calling)
    assert model.graph["y"].output.shape == (2, 4, 4, 3)
    (pool,) = [node for graph in model.graph.with_bodies() for node in graph.find("pool")]
    pool.attrs["strides"] = [1, 4, 4, 1]
    assert run(model, "y", {"x": IMAGE}).shape == (2, 2, 2, 3)
    assert model.graph["y"].output.shape == (2, 2, 2, 3)


def test_an_edit_before_a_call_reaches_its_body():
    model = annotated(calling)
    model.graph["x"].attrs["shape"] = [2, 4, 4, 3]
    assert run(model, "y", {"x": IMAGE[:, :4, :4]}).shape == (2, 2, 2, 3)
    assert model.graph["y"].output.shape == (2, 2, 2, 3)


def test_the_shapes_upstream_of_an_edit_stay():
    model = ps.infer_shapes(A)
    for name in ("dense/kernel", "dense/bias"):
        model.graph[name].value = model.graph[name].value[..., :2]
    assert "_output_shapes" in model.graph["flat"].attrs
    assert_close(run(model, "logits", {"image": IMAGE}), run(A, "logits", {"image": IMAGE})[:, :2])


def test_shapes_are_inferred_past_a_custom_op_and_over_stale_ones():
    model = ps.infer_shapes(A)
    model.graph["conv/Relu6"].op = "Mine"
    model.graph["logits"].attrs["_output_shapes"] = [(7,)]
    inferred = ps.infer_shapes(model).graph
    assert inferred["logits"].attrs["_output_shapes"] == [(None, 4)]
    assert inferred["conv/Relu6"].op == "Mine"


def test_input_shape_drops_stale_shapes():
    fixed = ps.convert(A, input_shape={"image": [1, 8, 8, 3]}, add_shapes=True)
    assert fixed.graph["logits"].attrs["_output_shapes"] == [(1, 4)]
    wider = ps.convert(fixed, input_shape="image=2,8,8,3")
    assert_close(run(wider, "logits", {"image": IMAGE}), run(A, "logits", {"image": IMAGE}))
