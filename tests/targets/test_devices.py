"""What Unity and Android cannot take, by their makers' sources. Neither runs here, so the files are looked into."""

import numpy as np
import onnx
import onnxruntime
import pytest
from runtimes import SUFFIXES, run_exported
from support import assert_close, build, graph_def_of, normal, placeholder, run, tf, tf2

import protosurgeon as ps

IMAGE = normal(2, 6, 6, 4)
ELEMENTWISE = ("AddV2", "Greater", "Less")


def graph_of(compute, x=IMAGE):
    return build(
        lambda: tf.identity(
            compute(placeholder(shape=(None, *x.shape[1:]), dtype=x.dtype)), name="y"
        )
    )


def exported(compute, target, folder, x=IMAGE):
    source, file = graph_of(compute, x), folder / f"model{SUFFIXES.get(target, '.pb')}"
    ps.export(source, target=target, output=file, verify=False)
    assert_close(
        *run_exported(file, target, ["y"], {"x": x}), run(source, "y", {"x": x}), atol=1e-3
    )
    return file


def attrs_of(file, op):
    nodes = (node for node in onnx.load(file).graph.node if node.op_type == op)
    return [
        {attr.name: onnx.helper.get_attribute_value(attr) for attr in node.attribute}
        for node in nodes
    ]


def transposed(x, kernel):
    return tf.nn.conv2d_transpose(x, normal(*kernel, 3, 4), [tf.shape(x)[0], 12, 12, 3], 2, "SAME")


def rows(x):
    return tf.reshape(x, [-1, 4])


@pytest.mark.parametrize(
    ("compute", "op", "attr", "values"),
    [
        (lambda x: tf.subtract(*tf.split(x, 2, 3)), "Split", "split", [[2, 2]]),
        (lambda x: tf.add_n(tf.unstack(x, axis=3)), "Split", "split", [[1] * 4]),
        (lambda x: tf.nn.conv2d(x, normal(3, 3, 2, 6), 1, "SAME"), "Conv", "group", [1, 1]),
        (
            lambda x: tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 2), [1] * 4, "SAME"),
            "Conv",
            "group",
            [8],
        ),
        (
            lambda x: tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 1), [1] * 4, "SAME"),
            "Gather",
            "axis",
            [],
        ),
        (lambda x: transposed(x, (3, 5)), "ConvTranspose", "pads", [[0] * 4]),
        (lambda x: transposed(x, (4, 4)), "ConvTranspose", "pads", [[1] * 4]),
        (lambda x: tf.reduce_mean(x, [1, -2, 3]), "ReduceMean", "keepdims", [1]),
        (lambda x: tf.image.resize_bilinear(x, [12, 12]), "Upsample", "mode", []),
        (lambda x: tf2.image.resize(x, [12, 12]), "Upsample", "mode", []),
        (lambda x: tf2.image.resize(x, [12, 18], "nearest"), "Upsample", "mode", [b"nearest"]),
        (lambda x: rows(x) @ normal(4, 4) + tf.tanh(rows(x)), "Gemm", "transA", []),
        (lambda x: tf.reshape(x[0], [36, 4]) @ normal(4, 3) + normal(3), "Gemm", "transA", [0]),
    ],
)
def test_barracuda_gets_what_its_importer_reads(compute, op, attr, values, tmp_path):
    assert [
        attrs[attr] for attrs in attrs_of(exported(compute, "barracuda", tmp_path), op)
    ] == values


@pytest.mark.parametrize(
    "whole",
    [
        lambda x: tf.cast(x, tf.int32),
        lambda x: tf.cast(x, tf.int32) // 2,
        lambda x: tf.truncatediv(tf.cast(x, tf.int32), -2),
        lambda x: tf.reduce_mean(tf.cast(x, tf.int32), 3),
    ],
)
def test_integers_come_out_whole_where_a_cast_does_nothing(whole, tmp_path):
    def compute(x):
        return tf.cast(whole(x * 4), tf.float32)

    model = onnx.load(exported(compute, "barracuda", tmp_path))
    for node in model.graph.node:
        if node.op_type == "Cast":
            node.op_type = "Identity"
            node.ClearField("attribute")
    (actual,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": IMAGE})
    assert_close(actual, run(graph_of(compute), "y", {"x": IMAGE}))


@pytest.mark.parametrize("target", ["unity", "barracuda"])
def test_a_number_becomes_a_flag_by_comparing(target, tmp_path):
    assert attrs_of(
        exported(lambda x: tf.cast(tf.nn.relu(x), tf.bool), target, tmp_path), "Greater"
    )


@pytest.mark.parametrize(
    ("target", "compute", "shape", "reason"),
    [
        ("unity", tf.tanh, None, "needs the rank"),
        (
            "unity",
            lambda x: tf.nn.conv2d_transpose(x, normal(4, 4, 2, 3), [1, 8, 8, 2], 2),
            [1, None, None, 3],
            "padding",
        ),
        (
            "unity",
            lambda x: tf.nn.max_pool_with_argmax(x, [1, 2, 2, 1], [1] * 4, "VALID")[1],
            [1, 4, 4, 1],
            "indices",
        ),
        (
            "barracuda",
            lambda x: tf.image.resize_bilinear(x, tf.shape(x)[1:3] * 2),
            [1, None, None, 1],
            "--input-shape",
        ),
    ],
)
def test_unity_is_refused_what_it_would_ignore(target, compute, shape, reason):
    source = build(lambda: tf.identity(compute(placeholder(shape=shape)), name="y"))
    with pytest.raises(ps.SurgeryError, match=reason):
        ps.export(source, target=target, outputs="y", verify=False)


@pytest.mark.parametrize("target", ["onnx", "unity", "barracuda"])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: transposed(x, (1, 1)),
        lambda x: tf.nn.conv2d_transpose(
            x, normal(3, 2, 3, 4), [tf.shape(x)[0], 20, 17, 3], 3, "VALID"
        ),
        lambda x: tf.stack([tf.reduce_any(x > 1, 3), tf.reduce_all(x > -1, 3)]),
    ],
)
def test_what_the_converter_leaves_unfinished_is_finished(compute, target, tmp_path):
    assert exported(compute, target, tmp_path).exists()


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        (lambda x: tf.nn.max_pool3d(tf.expand_dims(x, -1), 2, 2, "VALID"), "three dimensions"),
        (lambda x: tf.subtract(*tf.split(x, 2, 0)), "open size"),
        (lambda x: tf.gather(x, [[0, 1], [1, 2]], axis=3), "indices of several axes"),
    ],
)
def test_barracuda_is_refused_what_it_would_misread(compute, reason):
    with pytest.raises(ps.SurgeryError, match=reason):
        ps.export(graph_of(compute), target="barracuda")


@pytest.mark.parametrize(
    ("size", "modes"), [([12, 18], [b"asymmetric"]), ([9, 9], []), ([6 * 41, 6], [])]
)
def test_sentis_gets_a_nearest_resize_in_a_mode_that_it_knows(size, modes, tmp_path):
    file = exported(lambda x: tf2.image.resize(x, size, "nearest"), "unity", tmp_path)
    assert [attrs["coordinate_transformation_mode"] for attrs in attrs_of(file, "Resize")] == modes


@pytest.mark.parametrize(
    ("compute", "x"),
    [
        (lambda x: tf.transpose(tf.argmax(x, 3)[:, 1:4], [0, 2, 1]), IMAGE),
        (lambda x: tf.concat(tf.split(tf.argmin(x, 3), 2, 1)[::-1], 2), IMAGE),
        (
            lambda x: tf.image.resize_bilinear(x[:, 1:], [4, 4]),
            (IMAGE * 80).astype(np.int32).astype(np.uint8),
        ),
        (lambda x: tf.nn.relu(rows(x) @ np.float16(np.eye(4)[::-1])), IMAGE.astype(np.float16)),
        (lambda x: tf.cast(tf.abs(x) * 50, tf.uint8)[..., ::-1], IMAGE),
        (lambda x: tf.gather(normal(9, 2), tf2.where(x < 0, x + 9, x)), np.int64([[3, -2]])),
        (lambda x: tf.gather(np.arange(50)[::-1], x), np.int64([[3, 49]])),
    ],
)
def test_android_computes_in_its_three_dtypes(compute, x, tmp_path):
    nodes = graph_def_of(exported(compute, "android", tmp_path, x)).node
    typed = [
        node for node in nodes if node.op not in ("Identity", "IdentityN", "Reshape", *ELEMENTWISE)
    ]
    dtypes = {node.attr[key].type for node in typed for key in ("T", "Tparams") if key in node.attr}
    assert dtypes
    assert dtypes <= {tf.float32.as_datatype_enum, tf.int32.as_datatype_enum}


@pytest.mark.parametrize(
    ("compute", "x"),
    [
        (lambda x: x[:, 1:], np.int64([[1, 2**40]])),
        (lambda x: tf.cast(x, tf.uint32)[:, 1:], np.int32([[1, -5]])),
    ],
)
def test_android_is_refused_ids_that_may_not_fit(compute, x):
    with pytest.raises(ps.SurgeryError, match=r"StridedSlice.* only for float32, int32 and bool"):
        ps.export(graph_of(compute, x), target="android")


@pytest.mark.parametrize("number", [1e-100, 1e100])
def test_a_double_that_no_float_holds_is_refused(number):
    source = graph_of(
        lambda x: tf.cast(tf.log(tf.cast(tf.abs(x), tf.float64) + number), tf.float32)
    )
    with pytest.raises(ps.SurgeryError, match="float64"):
        ps.export(source, target="android", verify=False)
