import numpy as np
import pytest
from runtimes import run_exported
from support import TESTDATA, assert_close, build, normal, ops_of, placeholder, run, tf, tf2

import protosurgeon as ps
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets.lowerings import (
    activations,
    arithmetic,
    arrays,
    casts,
    einsums,
    layers,
    products,
    recurrences,
    resizing,
)

X = normal(2, 4, 5, 6)


def lstm_block(op, **options):
    weights = normal(9, 12), *(normal(3, seed=seed) for seed in range(3)), normal(12)
    names = ("w", "wci", "wcf", "wco", "b")
    state = {
        "cs_prev": normal(5, 3),
        "h_prev": normal(5, 3, seed=1),
        **dict(zip(names, weights, strict=True)),
    }
    return lambda x: tf.add_n(list(op(seq_len_max=4, x=x[0], **state, **options)))


def whole(x):
    return tf.cast(x * 5, tf.int32)


def lookup(x):
    ids = tf.cast(tf.abs(tf.reshape(x, [-1])) * 10, tf.int32) % 9
    return tf.nn.embedding_lookup([normal(3, 2, seed=seed) for seed in range(3)], ids)


def transposed(*kernel):
    return lambda x: tf.nn.conv2d_transpose(
        x, normal(*kernel, 2, 6), [tf.shape(x)[0], 8, 10, 2], 2, "SAME"
    )


def norm(**options):
    return lambda x: tf.nn.fused_batch_norm(x, normal(6), normal(6, seed=1), **options)[0]


EXAMPLES = [
    ("bool_by_comparing", lambda x: tf.cast(tf.cast(whole(x), tf.bool), tf.float32)),
    ("round_before_cast", lambda x: tf.cast(whole(x), tf.float32)),
    ("divide_as_floats", lambda x: tf.cast(whole(x) // 3, tf.float32)),
    ("older_add", lambda x: x + X),
    (
        "leaky_relu",
        lambda x: tf.nn.leaky_relu(x, 0.3) + tf.nn.leaky_relu(x, 2.0) + tf.nn.leaky_relu(x, -1.0),
    ),
    ("erfc", tf.math.erfc),
    ("floor_from_truncation", lambda x: tf.cast(whole(x) // 3 + whole(x) // -4 * 100, tf.float32)),
    ("floor_from_truncation", lambda x: tf.cast(whole(x) % 3 + whole(x) % -4 * 100, tf.float32)),
    ("cumsum_by_masking", lambda x: tf.cast(tf.cumsum(whole(x), 1), tf.float32)),
    (
        "cumsum_by_masking",
        lambda x: tf.cast(tf.cumsum(whole(x), -1, exclusive=True, reverse=True), tf.float32),
    ),
    ("round_to_even", lambda x: tf.round(tf.floor(x * 8) / 4)),
    ("one_hot_by_comparing", lambda x: tf.one_hot(whole(x), 4)),
    ("one_hot_by_comparing", lambda x: tf.one_hot(whole(x), 3, 2.0, -1.0, axis=1)),
    ("erf", lambda x: tf.math.erf(x * 2)),
    ("softplus", lambda x: tf.nn.softplus(x * 50)),
    ("softsign", tf.nn.softsign),
    (
        "softmax_of_rows",
        lambda x: tf.nn.softmax(x) + tf.nn.log_softmax(tf.reshape(x, tf.shape(x) * 1)),
    ),
    ("broadcast_by_adding", lambda x: tf.broadcast_to(x[0, 0], [3, 5, 6])),
    ("older_select", lambda x: tf2.where(x[0, :, :1] > 0, tf.log(x[0, 0, 0] ** 2), x)),
    ("older_select", lambda x: tf.cast(tf2.where(x > 0, x[0] > 1, True), tf.float32)),
    ("wide_band_indices", lambda x: tf.linalg.band_part(x, 1, 0)),
    ("band_as_mask", lambda x: tf.linalg.band_part(x, 1, -1) + tf.linalg.band_part(x, 0, 2)),
    ("reverse_by_gathering", lambda x: tf.reverse(x, [0, -2])),
    ("narrow_fill_shape", lambda x: tf.fill(tf.shape(x, out_type=tf.int64), x[0, 0, 0, 0])),
    ("plain_identity", lambda x: tf.ensure_shape(x, [2, 4, 5, 6])),
    ("product_with_a_matrix", lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=normal(3, 6), adj_y=True)),
    ("older_batch_product", lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=normal(4, 5, 2), adj_x=True)),
    *(
        ("product_as_sum", lambda x, o=o: tf.raw_ops.BatchMatMul(x=x, y=x * x, **o))
        for o in ({"adj_x": True}, {"adj_y": True})
    ),
    ("product_as_sum", lambda x: tf.raw_ops.BatchMatMul(x=x, y=normal(2, 4, 6, 3))),
    *(
        ("einsum", lambda x, equation=equation, shape=shape: tf.einsum(equation, x, normal(*shape)))
        for equation, shape in [
            ("abcd,cde->abe", (5, 6, 3)),
            ("abcd,aecd->aceb", (2, 3, 5, 6)),
            ("...d,de->...e", (6, 2)),
            ("abcd,ef->fa", (2, 3)),
            ("abcd,abcd->", (2, 4, 5, 6)),
        ]
    ),
    ("einsum", lambda x: tf.einsum("abcd->ca", x)),
    ("spell_out_batch_norm", norm(epsilon=0.1)),
    (
        "spell_out_batch_norm",
        norm(mean=normal(6), variance=normal(6) ** 2, is_training=False, epsilon=0.1),
    ),
    (
        "pad_before_convolution",
        lambda x: tf.nn.conv2d(x, normal(2, 2, 6, 3), 2, [[0, 0], [2, 1], [0, 3], [0, 0]]),
    ),
    (
        "dilate_kernel",
        lambda x: tf.nn.conv2d(x, normal(2, 2, 6, 3), 1, "SAME", dilations=[1, 3, 2, 1]),
    ),
    ("split_groups", lambda x: tf.nn.conv2d(x, normal(2, 2, 2, 9), 1, "SAME")),
    *(
        (
            "resize_by_gathering",
            lambda x, method=method, size=size: tf2.image.resize(x, size, method),
        )
        for method in ("bilinear", "nearest")
        for size in ([11, 10], [3, 2])
    ),
    *(
        (
            "resize_by_gathering",
            lambda x, resize=resize, size=size, corners=corners: resize(x, size, corners),
        )
        for resize in (tf.image.resize_bilinear, tf.image.resize_nearest_neighbor)
        for size, corners in (([7, 3], False), ([7, 1], True))
    ),
    ("newer_add", lambda x: tf.raw_ops.Add(x=x, y=X)),
    ("bias_add_as_add", lambda x: tf.nn.bias_add(x, normal(6))),
    ("square_of_magnitude", tf.square),
    (
        "narrow_indices",
        lambda x: tf.reduce_max(tf.concat([x, -x], np.int64(1)), np.int64([2]), keepdims=True),
    ),
    (
        "unroll_block_lstm",
        lstm_block(tf.raw_ops.BlockLSTM, use_peephole=True, forget_bias=0.7, cell_clip=0.9),
    ),
    ("unroll_block_lstm", lstm_block(tf.raw_ops.BlockLSTMV2)),
    ("squeeze_after_reduction", lambda x: tf.reduce_max(x, [-1, 0, 2])),
    ("repeat_channels", lambda x: tf.nn.depthwise_conv2d(x, normal(2, 3, 6, 2), [1] * 4, "SAME")),
    (
        "repeat_pixels",
        lambda x: tf.image.resize_nearest_neighbor(x, [12, 10], half_pixel_centers=True),
    ),
    ("crop_after_transposed_convolution", transposed(3, 5)),
    ("crop_after_transposed_convolution", transposed(4, 3)),
    ("partition_by_gathering", lookup),
    ("stitch_by_gathering", lookup),
]
RULES = {
    name: rule
    for module in (
        activations,
        arithmetic,
        arrays,
        casts,
        einsums,
        layers,
        products,
        recurrences,
        resizing,
    )
    for name, rule in vars(module).items()
    if isinstance(rule, Rule)
}


def graph_of(compute, shape=(None, 4, 5, 6), **options):
    return build(lambda: tf.identity(compute(placeholder(shape=shape)), name="y"), **options)


def test_every_rule_has_an_example():
    assert {name for name, _ in EXAMPLES} == RULES.keys()


@pytest.mark.parametrize(("name", "compute"), EXAMPLES, ids=[name for name, _ in EXAMPLES])
def test_a_lowering_fires_and_keeps_the_numbers(name, compute):
    model = ps.infer_shapes(graph_of(compute))
    assert RULES[name].apply(model)
    assert_close(run(model, "y", {"x": X}), run(graph_of(compute), "y", {"x": X}))


@pytest.mark.parametrize(
    ("name", "compute"),
    [
        ("einsum", lambda x: tf.einsum("abcc->ab", x[..., :5])),
        ("narrow_indices", lambda x: tf.reduce_sum(x, 1)),
        ("stitch_by_gathering", lambda x: tf.dynamic_stitch([[0, 1], [1, 0]], [x, -x])),
        (
            "repeat_pixels",
            lambda x: tf.image.resize_nearest_neighbor(x, [6, 10], half_pixel_centers=True),
        ),
        ("crop_after_transposed_convolution", transposed(4, 4)),
        ("crop_after_transposed_convolution", transposed(1, 3)),
        ("split_groups", lambda x: tf.nn.conv2d(x, normal(2, 2, 6, 9), 1, "SAME")),
    ],
)
def test_where_a_lowering_must_not_fire(name, compute):
    assert RULES[name].apply(ps.infer_shapes(graph_of(compute))) == 0


def test_the_lowered_ops_run_on_the_oldest_runtime(tmp_path):
    def everything(x):
        wanted = (
            compute for name, compute in EXAMPLES if name != "plain_identity" and "lstm" not in name
        )
        return tf.concat([tf.reshape(compute(x), [-1]) for compute in wanted], 0) + tf.zeros([1])

    ps.export(graph_of(everything), target="tf1.4", output=tmp_path / "old.pb", feeds={"x": X})
    assert_close(
        *run_exported(tmp_path / "old.pb", "tf1.4", ["y"], {"x": X}),
        run(graph_of(everything), "y", {"x": X}),
    )


@pytest.mark.parametrize("target", ["onnx", "barracuda", "litert"])
def test_converted_files_hold_on_inputs_that_verification_does_not_draw(target, tmp_path):
    def edges():
        x, n = placeholder("x", [6]), placeholder("n", [6], "int32")
        guarded = tf.cond(tf.reduce_min(x) > -50, lambda: tf.sqrt(x + 50), lambda: tf.abs(x))
        quotient = tf2.where(n > 0, x / tf.cast(n, tf.float32), 0.0)
        integers = tf.cast(tf.stack([n // 3, n % 3]), tf.float32)
        tf.concat(
            [[guarded, quotient, tf.round(x)], integers, tf.one_hot(n, 4, axis=0)], 0, name="y"
        )

    feeds = {"x": np.float32([0.5, 1.5, 2.5, -0.5, -100, 0]), "n": np.int32([-7, -1, 0, 5, 2, 0])}
    file = tmp_path / f"model.{'tflite' if target == 'litert' else 'onnx'}"
    ps.export(build(edges), target=target, output=file)
    assert_close(*run_exported(file, target, ["y"], feeds), run(build(edges), "y", feeds))


@pytest.mark.parametrize("target", ["tf1.7", "onnx"])
def test_a_default_that_is_no_input_is_verified_at_its_value(target):
    source = graph_of(lambda x: x * tf.placeholder_with_default(3.0, [], name="gain"))
    assert ps.export(source, target=target).verification
    assert ps.optimize(source, verify=True).verification


def test_a_target_lowers_only_what_it_refuses():
    source = graph_of(lambda x: tf.nn.leaky_relu(x) + x)
    assert [
        set(ops_of(ps.export(source, target=target))) - {"Placeholder", "Const"}
        for target in ("tf1.15", "tf1.7", "tf1.4")
    ] == [{"LeakyRelu", "AddV2"}, {"Maximum", "Mul", "AddV2"}, {"Maximum", "Mul", "Add"}]


def recurrent(x):
    def step(i, h, outputs):
        h = tf.while_loop(
            lambda j, _: j < i, lambda j, g: (j + 1, tf.sin(g)), (0, h * 0.5 + rows.read(i))
        )[1]
        return i + 1, h, outputs.write(i, h)

    rows = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
    start = (0, x[0], tf.TensorArray(tf.float32, tf.shape(x)[0]))
    return tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, start)[2].stack()


@pytest.mark.parametrize("v1_flow", [True, False])
def test_nested_loops_unroll_once_their_length_is_fixed(v1_flow):
    source = graph_of(recurrent, (None, 6), v1_flow=v1_flow)
    with pytest.raises(ps.SurgeryError, match="--input-shape"):
        ps.export(source, target="unity", outputs="y")
    result = ps.export(source, target="unity", outputs="y", input_shape={"x": [4, 6]})
    assert ops_of(result).count("Sin") == 0 + 1 + 2 + 3
    assert_close(run(result, "y", {"x": normal(4, 6)}), run(source, "y", {"x": normal(4, 6)}))


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_loop_that_is_too_long_is_refused(v1_flow):
    source = graph_of(
        lambda x: tf.while_loop(lambda i, _: i < 10**9, lambda i, h: (i + 1, -h), (0, x))[1],
        v1_flow=v1_flow,
    )
    with pytest.raises(ps.SurgeryError, match="too long to unroll"):
        ps.export(source, target="unity", outputs="y")


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_cond_becomes_a_select_unless_it_guards_something(v1_flow):
    def choosing(then):
        return graph_of(
            lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: then(x), lambda: x * 2), v1_flow=v1_flow
        )

    result = ps.export(choosing(tf.tanh), target="unity", outputs="y")
    for x in (X, -X):
        assert_close(run(result, "y", {"x": x}), np.tanh(x) if x.sum() > 0 else x * 2)
    with pytest.raises(ps.SurgeryError, match="cannot run on Unity Sentis"):
        ps.export(choosing(lambda x: tf.gather(x, [1, 0])), target="unity", outputs="y")


def test_the_enters_of_a_loop_need_not_agree_on_parallel_iterations():
    source = ps.load(graph_of(recurrent, (4, 6), v1_flow=True))
    for index, enter in enumerate(source.graph.find(op="Enter")):
        enter.attrs["parallel_iterations"] = 1 + index
    result = ps.export(source, target="unity", outputs="y")
    assert "Enter" not in ops_of(result)
    assert_close(run(result, "y", {"x": normal(4, 6)}), run(source, "y", {"x": normal(4, 6)}))


def test_a_loop_with_an_enter_of_another_frame_is_refused():
    source = ps.load(TESTDATA / "dec.pb")
    source.graph["while/Enter_1"].attrs["frame_name"] = "other"
    with pytest.raises(ps.SurgeryError, match="cannot run on Unity Sentis"):
        ps.export(source, target="unity", verify=False)


@pytest.mark.parametrize("target", ["unity", "barracuda", "tf1.4"])
def test_a_loop_after_a_dense_layer_unrolls_with_an_open_batch(target):
    def compute(x):
        steps = tf.transpose(tf.tensordot(x, normal(6, 4), 1), [1, 0, 2])
        return tf.foldl(lambda h, step: tf.tanh(h + step), steps, x[:, 0, :4])

    source = graph_of(compute, (None, 5, 6), v1_flow=False)
    result = ps.export(source, target=target, outputs="y")
    assert ops_of(result).count("Tanh") == 5
    assert_close(run(result, "y", {"x": normal(3, 5, 6)}), run(source, "y", {"x": normal(3, 5, 6)}))


def test_a_training_flag_that_was_kept_is_named_as_the_way_out():
    def make():
        x = placeholder()
        tf.identity(
            tf.cond(placeholder("training", (), "bool"), lambda: tf.gather(x, [1, 0]), lambda: x),
            name="y",
        )

    with pytest.raises(ps.SurgeryError, match="--set training=false"):
        ps.export(build(make), target="unity", inputs="x,training", outputs="y")
