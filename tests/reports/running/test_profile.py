import json
import re

import numpy as np
import pytest
from support import TESTDATA, build, cli, normal, placeholder, python, tf, tf2
from three_formats import DENSE, KERNEL, MULTIPLY_ADDS, each_format, saved

import protosurgeon as ps
from protosurgeon.ops import kinds
from protosurgeon.ops.catalog import record_of

A = TESTDATA / "a.pb"
FLOAT = 4


@each_format
@pytest.mark.parametrize("measure", [True, False])
def test_the_totals_and_the_layers(format, measure):
    profile = ps.profile(saved(format).path, batch_size=3, measure=measure)
    assert profile.inputs == {"image": (3, 8, 8, 3)}
    assert profile.multiply_adds == 3 * MULTIPLY_ADDS
    assert profile.weight_bytes == KERNEL.nbytes + DENSE.nbytes
    assert profile.peak_bytes == 3 * (8 * 8 * 3 + 6 * 6 * 4) * FLOAT
    assert profile.uncounted == []
    (dense,) = [cost for scope, cost in profile.scopes.items() if "dense" in scope]
    assert (dense.multiply_adds, dense.weight_bytes) == (3 * DENSE.size, DENSE.nbytes)
    if measure:
        assert profile.seconds > 0
        assert dense.seconds > 0
    else:
        assert profile.seconds is dense.seconds is None


def ones(*shape):
    return tf.ones(shape)


def lstm_cell(x):
    state = ones(2, 4)
    peepholes = dict.fromkeys(["wci", "wcf", "wco"], ones(4))
    cell = tf.raw_ops.LSTMBlockCell
    return cell(x=x, cs_prev=state, h_prev=state, w=ones(7, 16), b=ones(16), **peepholes).h


def block_lstm(x):
    state = ones(2, 4)
    weights = dict.fromkeys(["wci", "wcf", "wco"], ones(4)) | {"w": ones(7, 16), "b": ones(16)}
    return tf.raw_ops.BlockLSTM(seq_len_max=5, x=x, cs_prev=state, h_prev=state, **weights).h


def gru_cell(x):
    weights = {"w_ru": ones(7, 8), "w_c": ones(7, 4), "b_ru": ones(8), "b_c": ones(4)}
    return tf.raw_ops.GRUBlockCell(x=x, h_prev=ones(2, 4), **weights).h


PRODUCTS = {
    "strided": ((2, 6, 6, 3), lambda x: tf.nn.conv2d(x, ones(3, 2, 3, 5), 3, "VALID")),
    "grouped": ((1, 4, 4, 6), lambda x: tf.nn.conv2d(x, ones(2, 2, 3, 4), 1, "VALID")),
    "3d": ((1, 3, 4, 4, 2), lambda x: tf2.nn.conv3d(x, ones(2, 2, 2, 2, 3), [1] * 5, "VALID")),
    "depthwise": (
        (1, 5, 5, 3),
        lambda x: tf.nn.depthwise_conv2d(x, ones(2, 3, 3, 2), [1] * 4, "VALID"),
    ),
    "transposed": (
        (1, 3, 3, 2),
        lambda x: tf2.nn.conv2d_transpose(x, ones(3, 3, 5, 2), [1, 7, 7, 5], 2, "VALID"),
    ),
    "kernel gradient": (
        (1, 4, 4, 2),
        lambda x: tf.nn.conv2d_backprop_filter(x, [2, 2, 2, 5], ones(1, 3, 3, 5), [1] * 4, "VALID"),
    ),
    "matmul": ((3, 2), lambda x: tf.matmul(x, ones(3, 5), transpose_a=True)),
    "broadcast": ((2, 1, 3, 4), lambda x: tf.matmul(x, ones(5, 3, 6), adjoint_a=True)),
    "einsum": ((2, 3, 4), lambda x: tf.einsum("...td,dhk->...htk", x, ones(4, 5, 6))),
    "sparse": ((3, 4), lambda x: tf.sparse.sparse_dense_matmul(tf.sparse.eye(3), x)),
}


@pytest.mark.parametrize(("shape", "compute"), PRODUCTS.values(), ids=PRODUCTS)
def test_the_count_is_what_a_product_of_ones_adds_up_to(shape, compute):
    graph_def = build(lambda: tf.identity(compute(placeholder("x", shape)), name="y"))
    assert ps.profile(graph_def).multiply_adds == np.sum(compute(tf.ones(shape)))


@pytest.mark.parametrize(
    ("shape", "cell", "expected"),
    [
        ((2, 3), lstm_cell, 2 * 7 * 16),
        ((5, 2, 3), block_lstm, 5 * 2 * 7 * 16),
        ((2, 3), gru_cell, 2 * 7 * 12),
    ],
)
def test_recurrent_cells(shape, cell, expected):
    graph_def = build(lambda: tf.identity(cell(placeholder("x", shape)), name="y"))
    assert ps.profile(graph_def, measure=False).multiply_adds == expected


def test_every_layer_with_weights_has_a_cost_rule():
    layers = [op for op in kinds.WITH_WEIGHTS if "Gather" not in op]
    assert [op for op in layers if not record_of(op).cost] == []


def growing_loop():
    """Its four iterations multiply 1, 2, 4 and 8 rows, and the odd ones do so twice."""
    weights = tf.constant(normal(3, 3))

    def step(i, rows):
        product = rows @ weights
        product = tf.cond(tf.equal(i % 2, 1), lambda: product @ weights, lambda: product)
        return i + 1, tf.concat([rows, product], 0)

    invariants = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    _, rows = tf.while_loop(lambda i, _: i < 4, step, (0, placeholder()), invariants, 1)
    tf.identity(rows, name="y")


@pytest.mark.parametrize("v1_flow", [True, False])
def test_loops_and_branches_count_as_often_as_they_run(v1_flow):
    graph_def = build(growing_loop, v1_flow=v1_flow)
    profile = ps.profile(graph_def, depth=1)
    assert profile.multiply_adds == profile.scopes["while"].multiply_adds == (15 + 10) * 9
    assert profile.weight_bytes == 9 * FLOAT
    assert profile.peak_bytes >= (8 + 16) * 3 * FLOAT
    assert profile.scopes["while"].seconds > 0
    assert profile.uncounted == []
    unmeasured = ps.profile(graph_def, measure=False)
    assert unmeasured.multiply_adds == 0
    assert "(MatMul) runs an unknown number of times (2 nodes)" in str(unmeasured)


def test_a_layer_takes_in_its_inner_scopes_that_multiply_nothing():
    def make():
        product = tf.matmul(placeholder(), normal(3, 3), name="net/dense/MatMul")
        tf.tanh(tf.sin(product, name="net/dense/norm/Sin"), name="net/activation/Tanh")

    assert list(ps.profile(build(make), measure=False).scopes) == [
        "x",
        "net/dense",
        "net/activation",
    ]
    assert list(ps.profile(build(make), measure=False, depth=1).scopes) == ["x", "net"]


def test_a_skip_connection_stays_in_memory_and_a_reshape_takes_none():
    def make():
        x = placeholder("x", (100,))
        wide = tf.reshape(tf.tile(x, [4]), [4, 100])
        tf.add(tf.reduce_sum(tf.tanh(wide), 0), x, name="y")

    assert ps.profile(build(make), measure=False).peak_bytes == (100 + 400 + 400) * FLOAT


def test_what_cannot_be_counted_is_marked():
    def make():
        x = placeholder("x", (3, 3))
        tf.identity(tf.tanh(tf.linalg.inv(x @ x, name="inverse"), name="mine") @ x, name="y")

    model = ps.load(build(make))
    model.graph["mine"].op = "Mine"
    profile = ps.profile(model)
    assert profile.seconds is None
    assert "was not run" in profile.notes[-1]
    reasons = {one.node: one.reason for one in profile.uncounted}
    assert "no formula" in reasons["inverse"]
    assert "custom op" in reasons["mine"]
    assert "size" in reasons["matmul_1"]
    assert profile.multiply_adds == 27
    assert re.search(r"^total .* \?$", str(profile), re.MULTILINE)


def test_open_sizes_come_from_the_feeds_or_the_input_shape():
    graph_def = build(
        lambda: tf.nn.conv2d(placeholder("x", (None, None, None, 3)), KERNEL, 1, "SAME", name="y")
    )
    assert ps.profile(graph_def, measure=False).uncounted
    assert "dynamic sizes of 'x'" in str(ps.profile(graph_def))
    fed = ps.profile(graph_def, feeds={"x": normal(2, 5, 7, 3)})
    declared = ps.profile(graph_def, input_shape={"x": (2, 5, 7, 3)}, measure=False)
    assert fed.multiply_adds == declared.multiply_adds == 2 * 5 * 7 * KERNEL.size


def test_counting_alone_does_not_start_tensorflow():
    code = "import sys, protosurgeon as ps\n"
    code += "ps.profile(sys.argv[1], measure=False)\n"
    code += "print('tensorflow.python.client.session' in sys.modules)"
    assert python(code, A) == "False\n"


def test_the_command_gives_json():
    report = json.loads(cli("profile", A, "--no-measure", "--json").stdout)
    assert report["multiply_adds"] == sum(one["multiply_adds"] for one in report["scopes"].values())
    assert report["scopes"]["dense"]["multiply_adds"] == 64 * 4


def saturation_of(label, drawing):
    return float(re.search(rf'{label}[^"]*", fillcolor="\S+ (\S+) 1"', drawing.dot)[1])


@each_format
def test_a_picture_is_shaded_by_cost(format):
    path = saved(format).path
    by_work = ps.draw(path, shade="multiply-adds")
    assert "3,888 multiply-adds" in by_work.dot
    assert saturation_of("Conv2D", by_work) > saturation_of("MatMul", by_work) > 0
    by_size = ps.draw(path, shade="weights")
    assert saturation_of("MatMul", by_size) > saturation_of("Conv2D", by_size) > 0
    assert saturation_of("Conv2D", ps.draw(path, shade="time")) > 0
