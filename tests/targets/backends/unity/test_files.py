"""Looks into the files for Unity, whose importers cannot run here."""

import numpy as np
import onnx
import onnxruntime
import pytest
from runtimes import run_exported
from support import assert_close, normal, run, tf, tf2
from targets.exports import (
    IMAGE,
    assert_file_is_right,
    exported,
    graph_of,
    onnx_attrs,
    transposed_convolution,
)

import protosurgeon as ps


def checked_export(compute, target, folder):
    """Returns the path of an export that gives TensorFlow's numbers in onnxruntime."""
    source = graph_of(compute)
    path = exported(source, target, folder, verify=False)
    assert_file_is_right(path, target, source, IMAGE, atol=1e-3)
    return path


def rows(x):
    return tf.reshape(x, [-1, 4])


def depthwise(x, multiplier):
    return tf.nn.depthwise_conv2d(x, normal(3, 3, 4, multiplier), [1, 1, 1, 1], "SAME")


@pytest.mark.parametrize(
    ("compute", "op", "attr", "values"),
    [
        (lambda x: tf.subtract(*tf.split(x, 2, 3)), "Split", "split", [[2, 2]]),
        (lambda x: tf.add_n(tf.unstack(x, axis=3)), "Split", "split", [[1, 1, 1, 1]]),
        (lambda x: tf.nn.conv2d(x, normal(3, 3, 2, 6), 1, "SAME"), "Conv", "group", [1, 1]),
        (lambda x: tf.nn.conv2d(x, normal(3, 3, 1, 4), 1, "SAME"), "Conv", "group", [4]),
        (lambda x: depthwise(x, multiplier=2), "Conv", "group", [8]),
        (lambda x: transposed_convolution(x, (3, 5)), "ConvTranspose", "pads", [[0, 0, 0, 0]]),
        (lambda x: transposed_convolution(x, (4, 4)), "ConvTranspose", "pads", [[1, 1, 1, 1]]),
        (lambda x: tf.reduce_mean(x, [1, -2, 3]), "ReduceMean", "keepdims", [1]),
        (lambda x: tf2.image.resize(x, [12, 18], "nearest"), "Upsample", "mode", [b"nearest"]),
        (lambda x: tf.squeeze(tf.reduce_sum(x, [0], True)), "Squeeze", "axes", [[0]]),
    ],
)
def test_barracuda_gets_attrs_that_its_importer_reads(compute, op, attr, values, tmp_path):
    path = checked_export(compute, "barracuda", tmp_path)
    assert [attrs[attr] for attrs in onnx_attrs(path, op)] == values


@pytest.mark.parametrize(
    ("compute", "op"),
    [
        (lambda x: depthwise(x, multiplier=1), "Gather"),
        (lambda x: tf.image.resize_bilinear(x, [12, 12]), "Upsample"),
        (lambda x: tf2.image.resize(x, [12, 12]), "Upsample"),
        (lambda x: rows(x) @ normal(4, 4) + tf.tanh(rows(x)), "Gemm"),
    ],
)
def test_barracuda_does_not_get_an_op_that_is_needless_or_misread(compute, op, tmp_path):
    assert onnx_attrs(checked_export(compute, "barracuda", tmp_path), op) == []


@pytest.mark.parametrize(
    "to_integers",
    [
        lambda x: tf.cast(x, tf.int32),
        lambda x: tf.cast(x, tf.int32) // 2,
        lambda x: tf.cast(x, tf.int32) % 3,
        lambda x: tf.truncatediv(tf.cast(x, tf.int32), -2),
        lambda x: tf.reduce_mean(tf.cast(x, tf.int32), 3),
    ],
)
def test_integers_come_out_whole_where_a_cast_does_nothing(to_integers, tmp_path):
    def compute(x):
        return tf.cast(to_integers(x * 4), tf.float32)

    model = onnx.load(checked_export(compute, "barracuda", tmp_path))
    for node in model.graph.node:
        if node.op_type == "Cast":
            node.attribute[0].i = onnx.TensorProto.FLOAT
    for constant in model.graph.initializer:
        value = onnx.numpy_helper.to_array(constant)
        if value.dtype == "int32":
            constant.CopyFrom(onnx.numpy_helper.from_array(value.astype("float32"), constant.name))
    onnx.save(model, tmp_path / "no_casts.onnx")
    (actual,) = run_exported(tmp_path / "no_casts.onnx", "barracuda", ["y"], {"x": IMAGE})
    assert_close(actual, run(graph_of(compute), "y", {"x": IMAGE}))


@pytest.mark.parametrize("target", ["unity", "barracuda"])
def test_a_number_becomes_a_bool_by_comparing(target, tmp_path):
    path = checked_export(lambda x: tf.cast(tf.nn.relu(x), tf.bool), target, tmp_path)
    assert len(onnx_attrs(path, "Greater")) == 1


@pytest.mark.parametrize(
    ("size", "modes"), [([12, 18], [b"asymmetric"]), ([9, 9], []), ([6 * 41, 6], [])]
)
def test_sentis_gets_a_nearest_resize_in_a_mode_that_it_knows(size, modes, tmp_path):
    path = checked_export(lambda x: tf2.image.resize(x, size, "nearest"), "unity", tmp_path)
    resizes = onnx_attrs(path, "Resize")
    assert [attrs["coordinate_transformation_mode"] for attrs in resizes] == modes


def enlarge_to_a_fixed_size(x):
    return tf.nn.conv2d_transpose(x, normal(4, 4, 2, 3), [1, 8, 8, 2], strides=2)


def test_a_transposed_convolution_states_its_padding_on_an_open_size(tmp_path):
    source = graph_of(enlarge_to_a_fixed_size, [1, None, None, 3])
    path = exported(source, "unity", tmp_path, verify=False)
    assert [attrs["pads"] for attrs in onnx_attrs(path, "ConvTranspose")] == [[1, 1, 1, 1]]
    assert_file_is_right(path, "unity", source, normal(1, 4, 4, 3))


def test_barracuda_gets_a_dense_layer_as_a_plain_gemm(tmp_path):
    path = checked_export(lambda x: rows(x) @ normal(4, 3) + normal(3), "barracuda", tmp_path)
    assert onnx_attrs(path, "Gemm") == [{}]


def test_barracuda_gets_channels_first_ends_and_no_transpose_to_guess_from(tmp_path):
    def shuffle_between_layers(x):
        return depthwise(tf.reshape(depthwise(x, 1), [-1, 4, 6, 6])[..., :4], 1)

    path = checked_export(shuffle_between_layers, "barracuda", tmp_path)
    (declared,) = onnx.load(path).graph.input
    assert [dim.dim_value for dim in declared.type.tensor_type.shape.dim[1:]] == [4, 6, 6]
    perms = [attrs["perm"] for attrs in onnx_attrs(path, "Transpose")]
    assert perms
    assert [0, 3, 1, 2] not in perms
    assert [0, 2, 3, 1] not in perms


def test_sentis_gets_no_constant_in_front_of_a_sigmoid(tmp_path):
    path = checked_export(lambda x: tf.multiply(normal(4), tf.sigmoid(x)), "unity", tmp_path)
    sigmoid, product = onnx.load(path).graph.node
    assert product.input[0] == sigmoid.output[0]


def pooling_indices(x):
    return tf.nn.max_pool_with_argmax(x, [1, 2, 2, 1], [1, 1, 1, 1], "VALID").argmax


def double_the_size(x):
    return tf.image.resize_bilinear(x, tf.shape(x)[1:3] * 2)


@pytest.mark.parametrize(
    ("target", "compute", "shape", "reason"),
    [
        ("unity", tf.tanh, None, "needs the rank"),
        ("barracuda", tf.squeeze, [None, 1, 3], "names no axes"),
        ("unity", pooling_indices, [1, 4, 4, 1], "indices"),
        ("barracuda", double_the_size, [1, None, None, 1], "--input-shape"),
    ],
)
def test_unity_is_refused_what_it_would_ignore(target, compute, shape, reason):
    with pytest.raises(ps.SurgeryError, match=reason):
        ps.export(graph_of(compute, shape), target=target, outputs="y", verify=False)


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        (lambda x: tf.nn.max_pool3d(tf.expand_dims(x, -1), 2, 2, "VALID"), "three dimensions"),
        (lambda x: tf.subtract(*tf.split(x, 2, 0)), "dynamic size"),
    ],
)
def test_barracuda_is_refused_what_it_would_misread(compute, reason):
    with pytest.raises(ps.SurgeryError, match=reason):
        ps.export(graph_of(compute), target="barracuda")


@pytest.mark.parametrize("target", ["unity", "barracuda"])
def test_the_producer_is_not_tf2onnx_and_each_tensor_is_raw_data(target, tmp_path):
    path = checked_export(lambda x: tf.concat([x, tf.ones_like(x)], 1) * 2, target, tmp_path)
    model = onnx.load(path)
    in_attrs = [
        attr.t for node in model.graph.node for attr in node.attribute if attr.HasField("t")
    ]
    assert model.producer_name == "protosurgeon"
    assert all(tensor.raw_data for tensor in [*model.graph.initializer, *in_attrs])


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (1, 2, 3, 4)])
def test_barracudas_noise_of_a_fixed_shape_is_verified(shape):
    source = graph_of(lambda x: x + tf.random_uniform(shape), shape)
    assert ps.export(source, target="barracuda").verification


def test_sentis_gets_scales_from_which_it_arrives_at_the_sizes(tmp_path):
    """Sentis multiplies in float32 and rounds down, and 41 times 1 / 41 is less than 1 there."""
    source = graph_of(lambda x: tf2.image.resize(x, [1, 4]), [1, 41, 47, 1])
    graph = onnx.load(exported(source, "unity", tmp_path, verify=False)).graph
    (resize,) = [node for node in graph.node if node.op_type == "Resize"]
    (scales,) = [one for one in graph.initializer if one.name == resize.input[2]]
    sizes = np.float32([1, 1, 41, 47]) * onnx.numpy_helper.to_array(scales)
    assert np.floor(sizes).tolist() == [1, 1, 1, 4]


def test_sentis_gets_scales_that_give_the_sizes_from_any_image(tmp_path):
    source = graph_of(lambda x: tf2.image.resize(x, [1, 300]), [1, None, None, 1])
    session = onnxruntime.InferenceSession(exported(source, "unity", tmp_path, verify=False))
    for size in range(1, 200):
        (resized,) = session.run(["y"], {"x": np.zeros([1, size, size, 1], "float32")})
        assert resized.shape == (1, 1, 300, 1)


def test_sentis_gets_no_scatter_in_which_repeated_indices_would_race(tmp_path):
    def scatter(x):
        indices = tf.argmax(rows(x), 1)[:, None]
        return tf.tensor_scatter_nd_update(normal(5, 4), indices, rows(x))

    path = checked_export(scatter, "unity", tmp_path)
    assert not [node for node in onnx.load(path).graph.node if "Scatter" in node.op_type]


def test_barracuda_takes_a_lookup_of_constant_ids_in_a_partitioned_table(tmp_path):
    def look_up(x):
        return tf.nn.embedding_lookup([x[0, 0], x[0, 1], x[0, 2]], [7, 0, 11, 7, 2])

    checked_export(look_up, "barracuda", tmp_path)


def test_a_refusal_names_no_opset_that_the_target_lacks():
    source = graph_of(lambda x: tf.pad(x, [[0, 0], [1, 1]], constant_values=x[0, 0]), [2, 3])
    with pytest.raises(ps.SurgeryError, match="needs a later ONNX than the target reads"):
        ps.export(source, target="barracuda")
