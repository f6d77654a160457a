"""Tests whole exports to ONNX, mostly on inputs that verification does not draw."""

import hashlib

import numpy as np
import onnx
import onnxruntime
import pytest
from runtimes import run_exported
from support import assert_close, build, normal, placeholder, python, run, tf, tf2
from targets.exports import (
    IMAGE,
    assert_file_is_right,
    exported,
    graph_of,
    onnx_attrs,
    transposed_convolution,
)

import protosurgeon as ps

ANY_IMAGE = (None, None, None, 1)


@pytest.mark.parametrize(
    ("target", "compute", "size"),
    [
        ("onnx", lambda x: tf.image.resize_nearest_neighbor(x, [16, 16]), (46, 14)),
        ("unity", lambda x: tf.image.resize_bilinear(x, [224, 9]), (23, 46)),
        ("onnx", lambda x: tf.nn.conv2d(x, normal(3, 3, 1, 2), 1, "SAME", dilations=2), (5, 7)),
    ],
)
def test_an_image_of_open_size_gives_tensorflows_numbers(target, compute, size, tmp_path):
    source = graph_of(compute, ANY_IMAGE)
    path = exported(source, target, tmp_path)
    assert_file_is_right(path, target, source, normal(1, *size, 1), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 4, 4, 1), ANY_IMAGE])
def test_a_whole_factor_stays_a_resize(shape, tmp_path):
    def enlarge(x):
        return tf.image.resize_nearest_neighbor(x, tf.shape(x)[1:3] * [2, 3])

    path = exported(graph_of(enlarge, shape), "unity", tmp_path)
    assert len(onnx_attrs(path, "Resize")) == 1


def convolution_with_output_padding(x):
    sizes = [tf.shape(x)[0], 20, 17, 3]
    return tf.nn.conv2d_transpose(x, normal(3, 2, 3, 4), sizes, strides=3, padding="VALID")


@pytest.mark.parametrize("target", ["onnx", "unity", "barracuda"])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: transposed_convolution(x, (1, 1)),
        convolution_with_output_padding,
        lambda x: tf.stack([tf.reduce_any(x > 1, 3), tf.reduce_all(x > -1, 3)]),
    ],
)
def test_each_target_gets_uneven_padding_and_bools_right(compute, target, tmp_path):
    source = graph_of(compute)
    path = exported(source, target, tmp_path, verify=False)
    assert_file_is_right(path, target, source, IMAGE)


@pytest.mark.parametrize(
    "noise",
    [
        lambda: tf2.random.normal([4000]) - tf2.random.normal([4000]),
        lambda: tf.raw_ops.Add(x=tf2.random.normal([2000, 2]) * [1.0, 2.0], y=[1.0, 3.0]),
    ],
)
def test_noise_keeps_its_spread(noise, tmp_path):
    source = graph_of(lambda x: tf.tanh(x) + noise(), [1])
    feeds = {"x": np.float32([0])}
    (actual,) = run_exported(exported(source, "unity", tmp_path), "unity", ["y"], feeds)
    assert actual.std() == pytest.approx(run(source, "y", feeds).std(), rel=0.15)


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("size", [4000, None])
@pytest.mark.parametrize(
    "draw",
    [
        lambda x: tf2.random.uniform(tf.shape(x), -1, 3),
        lambda x: tf2.random.normal(tf.shape(x) * 2, 1, 2, dtype="float64"),
        lambda x: tf2.random.uniform(tf.shape(x), -1, 3, dtype="int32"),
        lambda x: tf2.random.categorical(x[:, None] + [0.0, 2.0, 1.0], 2),
    ],
)
def test_each_run_draws_anew_from_tensorflows_distribution(draw, size, opset):
    source = graph_of(draw, [size])
    feeds = {"x": np.zeros(4000, np.float32)}
    result = ps.export(source, target="onnx", inputs="x", opset=opset, verify=False)
    session = onnxruntime.InferenceSession(result.exported)
    (first,) = session.run(None, feeds)
    (second,) = session.run(None, feeds)
    expected = run(source, "y", feeds)
    assert first.dtype == expected.dtype
    assert first.shape == expected.shape
    assert (first != second).any()
    assert first.mean() == pytest.approx(expected.mean(), abs=0.2)
    assert first.std() == pytest.approx(expected.std(), rel=0.1)


def test_a_seed_gives_the_same_numbers_in_each_session(tmp_path):
    source = graph_of(lambda x: x + tf.random_uniform([9], seed=3), [1])
    path = exported(source, "onnx", tmp_path, verify=False)
    first, second = (run_exported(path, "onnx", ["y"], {"x": np.float32([0])}) for _ in range(2))
    assert_close(first, second, atol=0)


@pytest.mark.parametrize(
    ("compute", "opset", "reason"),
    [
        (lambda x: tf.raw_ops.Qr(input=x, name="qr").q, 17, r"'qr' \(Qr\) has no counterpart"),
        (lambda x: tf.nn.top_k(x, tf.shape(x)[0], name="top")[0], 9, r"'top' .* needs opset 10"),
        (lambda x: tf.raw_ops.Cast(x=x, DstT="float16", Truncate=True), 17, "truncates"),
    ],
)
def test_what_has_no_mapping_is_refused_by_name(compute, opset, reason):
    with pytest.raises(ps.SurgeryError, match=reason):
        ps.export(graph_of(compute), target="onnx", outputs="y", opset=opset)


def test_a_node_in_a_loop_is_refused_by_its_own_name():
    def body(step, x):
        return step + 1, tf.raw_ops.Qr(input=x, name="qr").q + 1

    def loop(x):
        return tf.while_loop(lambda step, x: step < tf.shape(x)[0], body, [0, x])[1]

    with pytest.raises(ps.SurgeryError, match=r"'(while/)?qr' \(Qr\)"):
        ps.export(graph_of(loop, [None, 3, 3], v1_flow=False), target="onnx", outputs="y")


def test_a_computed_shape_may_hold_a_zero(tmp_path):
    source = graph_of(lambda x: tf.reshape(x, [tf.shape(x)[1], tf.shape(x)[0]]), [None, None])
    path = exported(source, "onnx", tmp_path)
    assert_file_is_right(path, "onnx", source, normal(3, 0))


def test_what_follows_from_static_shapes_needs_no_mapping(tmp_path):
    def axes_last(x):
        others, _ = tf.raw_ops.ListDiff(x=tf.range(tf.rank(x)), y=[1])
        return tf.transpose(x, tf.concat([others, [1]], 0))

    source = graph_of(axes_last)
    assert_file_is_right(exported(source, "onnx", tmp_path), "onnx", source, IMAGE)


def small_network(x):
    x = tf.nn.conv2d(x * 0.5, normal(3, 3, 4, 64), 1, "SAME", name="conv")
    return tf.nn.relu(tf.nn.bias_add(x, normal(64)), name="act")


def test_nodes_keep_their_names(tmp_path):
    nodes = onnx.load(exported(graph_of(small_network), "onnx", tmp_path)).graph.node
    names = {node.op_type: node.name for node in nodes}
    assert names["Conv"] == "conv"
    assert names["Relu"] in ("act", "y")
    assert len({node.name for node in nodes}) == len(nodes)


def dims_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_open_sizes_that_are_equal_share_a_name(tmp_path):
    source = graph_of(lambda x: small_network(x)[:, ::2], [None, None, None, 4])
    graph = onnx.load(exported(source, "onnx", tmp_path)).graph
    assert dims_of(graph.input[0]) == ["x_dim0", "x_dim1", "x_dim2", 4]
    assert dims_of(graph.output[0]) == ["x_dim0", "y_dim1", "x_dim2", 64]


def test_an_input_of_unknown_rank_gets_the_rank_that_its_layer_needs(tmp_path):
    source = graph_of(small_network, None)
    path = exported(source, "unity", tmp_path, verify=False)
    assert len(dims_of(onnx.load(path).graph.input[0])) == 4
    assert_file_is_right(path, "unity", source, IMAGE)


def test_an_input_whose_rank_nothing_shows_takes_any(tmp_path):
    source = graph_of(lambda x: tf.reshape(x, [-1, 4]) @ normal(4, 2), None)
    path = exported(source, "onnx", tmp_path, verify=False)
    for x in (IMAGE, normal(8)):
        assert_file_is_right(path, "onnx", source, x)


def test_shared_weights_are_stored_once(tmp_path):
    kernel = normal(3, 3, 4, 64)

    def twins(x):
        shared = tf.constant(kernel)
        return tf.nn.conv2d(x, shared, 1, "SAME") - tf.nn.conv2d(tf.tanh(x), shared, 1, "SAME")

    path = exported(graph_of(twins), "onnx", tmp_path)
    assert len(onnx.load(path).graph.initializer) == 1


def test_an_output_may_be_an_input_a_constant_or_another_output(tmp_path):
    def make():
        x = placeholder()
        tf.identity(tf.tanh(x, name="a"), name="b")
        tf.constant(normal(40, 40), name="c")

    path = exported(build(make), "onnx", tmp_path, outputs="a,b,c,x")
    x = normal(2, 3)
    results = run_exported(path, "onnx", ["a", "b", "c", "x"], {"x": x})
    for actual, expected in zip(results, [np.tanh(x), np.tanh(x), normal(40, 40), x], strict=True):
        assert_close(actual, expected)


EXPORT_IN_A_NEW_PROCESS = """
import hashlib, sys
import protosurgeon as ps
data = ps.export(sys.argv[1], target="onnx", verify=False).exported
print(hashlib.sha256(data).hexdigest(), "tensorflow" in sys.modules)
"""


def test_each_process_writes_the_same_bytes_without_tensorflow(tmp_path):
    def branch(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: small_network(x), lambda: -small_network(-x))

    source = tmp_path / "model.pb"
    source.write_bytes(graph_of(branch, v1_flow=False).SerializeToString())
    digest = hashlib.sha256(ps.export(source, target="onnx", verify=False).exported).hexdigest()
    assert python(EXPORT_IN_A_NEW_PROCESS, source).split() == [digest, "False"]


def test_the_sign_of_a_float_is_read_in_an_opset_that_has_bitwise_ops(tmp_path):
    """Keras's argmax reads it this way."""
    source = graph_of(lambda x: tf.bitwise.bitwise_and(tf.bitcast(x, tf.int32), -(2**31)))
    path = exported(source, "onnx", tmp_path, opset=18, verify=False)
    assert_file_is_right(path, "onnx", source, IMAGE)


def test_a_depthwise_convolution_that_grappler_fused_is_exported(tmp_path):
    """Not every TensorFlow has a kernel for it, so the plain ops are the reference."""

    def layer(x):
        product = tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 1), [1] * 4, "VALID", name="layer")
        return tf.nn.relu(tf.nn.bias_add(product, tf.constant(normal(4), name="bias")))

    fused = graph_of(layer)
    nodes = {node.name: node for node in fused.node}
    node = nodes["layer"]
    node.op = "_FusedDepthwiseConv2dNative"
    node.input.append("bias")
    node.attr["num_args"].i = 1
    node.attr["fused_ops"].list.s.extend([b"BiasAdd", b"Relu"])
    nodes["y"].input[0] = "layer"
    path = exported(fused, "onnx", tmp_path, verify=False)
    assert_file_is_right(path, "onnx", graph_of(layer), IMAGE)
