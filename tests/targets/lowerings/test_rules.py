"""Runs a graph before and after each rule that lowers an op."""

import importlib
import pkgutil
from functools import partial

import numpy as np
import pytest
from support import assert_close, normal, run, tf, tf2
from targets.exports import assert_file_is_right, exported, graph_of
from targets.lowerings import kernel_examples

import protosurgeon as ps
from protosurgeon.rewrite.rules import Rule
from protosurgeon.targets import catalog, lowerings
from protosurgeon.targets.lowerings import (
    activations,
    arithmetic,
    arrays,
    casts,
    einsums,
    layers,
    mobile_dtypes,
    products,
    recurrences,
    resizing,
)

SHAPE = (None, 4, 5, 6)
SMOOTH = normal(2, 4, 5, 6)
WITH_TIES_AND_ZEROS = np.round(normal(3, 4, 5, 6) * 2) / 2


def whole(x):
    return tf.cast(x * 5, tf.int32)


def lstm_cell(x, **options):
    states = {"cs_prev": normal(5, 3), "h_prev": normal(5, 3, seed=1)}
    peepholes = {"wci": normal(3), "wcf": normal(3, seed=1), "wco": normal(3, seed=2)}
    weights = {"w": normal(9, 12), "b": normal(12)}
    outputs = tf.raw_ops.LSTMBlockCell(x=x[0, 0], **states, **peepholes, **weights, **options)
    return tf.stack(list(outputs))


def gru_cell(x):
    weights = {"w_ru": normal(9, 6), "w_c": normal(9, 3), "b_ru": normal(6), "b_c": normal(3)}
    return tf.stack(list(tf.raw_ops.GRUBlockCell(x=x[0, 0], h_prev=normal(5, 3), **weights)))


def block_lstm(x, make_lstm, **options):
    outputs = make_lstm(
        seq_len_max=4,
        x=x[0],
        cs_prev=normal(5, 3),
        h_prev=normal(5, 3, seed=1),
        w=normal(9, 12),
        wci=normal(3),
        wcf=normal(3, seed=1),
        wco=normal(3, seed=2),
        b=normal(12),
        **options,
    )
    return tf.stack(list(outputs))


def clipped_lstm_with_peepholes(x):
    return block_lstm(x, tf.raw_ops.BlockLSTM, use_peephole=True, forget_bias=0.7, cell_clip=0.9)


def partitioned_lookup(x):
    ids = tf.cast(tf.abs(tf.reshape(x, [-1])) * 10, tf.int32) % 9
    tables = [normal(3, 2, seed=seed) for seed in range(3)]
    return tf.nn.embedding_lookup(tables, ids)


def batch_norm(x, **options):
    return tf.nn.fused_batch_norm(x, normal(6), normal(6, seed=1), epsilon=0.1, **options)[0]


def swapped(x):
    return tf.linalg.matrix_transpose(x)


EXAMPLES = {
    activations.leaky_relu: [partial(tf.nn.leaky_relu, alpha=alpha) for alpha in (0.3, 2.0, -1.0)],
    activations.erfc: [tf.math.erfc],
    activations.erf: [lambda x: tf.math.erf(x * 2)],
    activations.softplus: [lambda x: tf.nn.softplus(x * 50)],
    activations.softsign: [tf.nn.softsign],
    activations.softmax_of_rows: [tf.nn.softmax, lambda x: tf.nn.log_softmax(tf.transpose(x))],
    arithmetic.older_add: [lambda x: x + SMOOTH[0]],
    arithmetic.newer_add: [lambda x: tf.raw_ops.Add(x=x, y=SMOOTH[0])],
    arithmetic.bias_add_as_add: [lambda x: tf.nn.bias_add(x, normal(6))],
    arithmetic.square_of_magnitude: [tf.square],
    arithmetic.floor_from_truncation: [
        lambda x: whole(x) // 3,
        lambda x: whole(x) // -4,
        lambda x: whole(x) % 3,
        lambda x: whole(x) % -4,
    ],
    arithmetic.round_to_even: [lambda x: tf.round(tf.floor(x * 8) / 4)],
    arithmetic.cumsum_by_masking: [
        lambda x: tf.cumsum(whole(x), 1),
        lambda x: tf.cumsum(whole(x), -1, exclusive=True, reverse=True),
    ],
    arrays.plain_identity: [lambda x: tf.ensure_shape(x, SHAPE)],
    arrays.broadcast_by_adding: [
        lambda x: tf.broadcast_to(x[0, 0], [3, 5, 6]),
        lambda x: tf.broadcast_to(x[0, 0] > 0, [3, 5, 6]),
    ],
    arrays.older_select: [
        lambda x: tf2.where(x[0, :, :1] > 0, tf.log(x[0, 0, 0] ** 2), x),
        lambda x: tf2.where(x > 0, x[0] > 1, True),
    ],
    arrays.reverse_by_gathering: [lambda x: tf.reverse(x, [0, -2])],
    arrays.band_as_mask: [
        lambda x: tf.linalg.band_part(x, 1, -1),
        lambda x: tf.linalg.band_part(x, 0, 2),
    ],
    arrays.one_hot_by_comparing: [
        lambda x: tf.one_hot(whole(x), 4),
        lambda x: tf.one_hot(whole(x), 3, on_value=2.0, off_value=-1.0, axis=1),
    ],
    arrays.partition_by_gathering: [partitioned_lookup],
    arrays.stitch_by_gathering: [partitioned_lookup],
    casts.narrow_indices: [
        lambda x: tf.concat([x, -x], np.int64(1)),
        lambda x: tf.reduce_max(x, np.int64([2]), keepdims=True),
    ],
    casts.wide_band_indices: [lambda x: tf.linalg.band_part(x, 1, 0)],
    casts.narrow_fill_shape: [lambda x: tf.fill(tf.shape(x, out_type=tf.int64), x[0, 0, 0, 0])],
    casts.bool_by_comparing: [lambda x: tf.cast(x, tf.bool)],
    casts.round_before_cast: [whole],
    einsums.einsum: [
        lambda x: tf.einsum("abcd->ca", x),
        lambda x: tf.einsum("abcd,cde->abe", x, normal(5, 6, 3)),
        lambda x: tf.einsum("abcd,aecd->aceb", x, tf.sin(x[:, :3])),
        lambda x: tf.einsum("...d,de->...e", x, normal(6, 2)),
        lambda x: tf.einsum("...cd,...de->...ce", x, normal(4, 6, 2)),
        lambda x: tf.einsum("abcd,ef->fa", x, normal(2, 3)),
        lambda x: tf.einsum("abcd,abcd->", x, tf.sin(x)),
    ],
    layers.spell_out_batch_norm: [
        batch_norm,
        partial(batch_norm, mean=normal(6), variance=normal(6) ** 2, is_training=False),
    ],
    layers.pad_before_convolution: [
        lambda x: tf.nn.conv2d(x, normal(2, 2, 6, 3), 2, [[0, 0], [2, 1], [0, 3], [0, 0]])
    ],
    layers.dilate_kernel: [
        lambda x: tf.nn.conv2d(x, normal(2, 2, 6, 3), 1, "SAME", dilations=[1, 3, 2, 1])
    ],
    layers.split_groups: [
        lambda x: tf.nn.conv2d(x, normal(2, 2, 2, 9), 1, "SAME"),
        lambda x: tf.nn.conv2d(x, normal(2, 3, 1, 12), 2, "VALID"),
        lambda x: tf.nn.conv2d(x, normal(2, 2, 1, 6), [1, 2], "SAME"),
        lambda x: tf.nn.conv2d(x, normal(2, 2, 1, 6), 1, "SAME", dilations=2),
    ],
    layers.repeat_channels: [
        lambda x: tf.nn.depthwise_conv2d(x, normal(2, 3, 6, 2), [1, 1, 1, 1], "SAME")
    ],
    mobile_dtypes.compute_in_mobile_dtype: [
        lambda x: tf.transpose(tf.argmax(x, 3)),
        lambda x: tf.nn.relu(tf.cast(x, tf.float16)),
    ],
    mobile_dtypes.compute_in_wider_dtype: [lambda x: tf.cast(whole(x), tf.int8) * 77],
    products.product_with_a_matrix: [
        lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=normal(6, 3)),
        lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=normal(3, 6), adj_y=True),
    ],
    products.older_batch_product: [
        lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=normal(4, 5, 2), adj_x=True),
        lambda x: tf.raw_ops.BatchMatMulV2(x=x[0], y=normal(4, 6, 2)),
    ],
    products.product_as_sum: [
        lambda x: tf.raw_ops.BatchMatMul(x=x, y=swapped(x * x)),
        lambda x: tf.raw_ops.BatchMatMul(x=x, y=x * x, adj_x=True),
        lambda x: tf.raw_ops.BatchMatMul(x=x, y=x * x, adj_y=True),
    ],
    products.integer_product_as_sum: [lambda x: whole(x[0, 0]) @ whole(swapped(x)[0, 1])],
    recurrences.unroll_block_lstm: [
        clipped_lstm_with_peepholes,
        partial(block_lstm, make_lstm=tf.raw_ops.BlockLSTMV2),
    ],
    recurrences.spell_out_lstm_cell: [
        lstm_cell,
        partial(lstm_cell, use_peephole=True, cell_clip=0.5, forget_bias=2.0),
    ],
    recurrences.spell_out_gru_cell: [gru_cell],
    resizing.repeat_pixels: [
        lambda x: tf.image.resize_nearest_neighbor(x, [12, 10], half_pixel_centers=True)
    ],
    resizing.resize_by_gathering: [
        lambda x: tf2.image.resize(x, [11, 10], "bilinear"),
        lambda x: tf2.image.resize(x, [3, 2], "bilinear"),
        lambda x: tf2.image.resize(x, [11, 10], "nearest"),
        lambda x: tf2.image.resize(x, [3, 2], "nearest"),
        lambda x: tf.image.resize_bilinear(x, [7, 3]),
        lambda x: tf.image.resize_bilinear(x, [7, 1], align_corners=True),
        lambda x: tf.image.resize_nearest_neighbor(x, [7, 3]),
        lambda x: tf.image.resize_nearest_neighbor(x, [7, 1], align_corners=True),
    ],
}

COUNTEREXAMPLES = {
    arithmetic.cumsum_by_masking: [lambda x: tf.cumsum(x, 1), lambda x: tf.cumsum(whole(x), 0)],
    arrays.stitch_by_gathering: [lambda x: tf.dynamic_stitch([[0, 1], [1, 0]], [x, -x])],
    casts.narrow_indices: [lambda x: tf.reduce_sum(x, 1)],
    einsums.einsum: [
        lambda x: tf.einsum("abcc->ab", x[..., :5]),
        lambda x: tf.einsum("...cd,...de->...ce", x, normal(1, 6, 2)),
    ],
    layers.split_groups: [lambda x: tf.nn.conv2d(x, normal(2, 2, 6, 9), 1, "SAME")],
    mobile_dtypes.compute_in_mobile_dtype: [lambda x: tf.reduce_sum(tf.argmax(x, 3))],
    resizing.repeat_pixels: [
        lambda x: tf.image.resize_nearest_neighbor(x, [6, 10], half_pixel_centers=True)
    ],
}


def cases(table):
    return [
        pytest.param(rule, compute, id=f"{rule.name}-{index}")
        for rule, computations in table.items()
        for index, compute in enumerate(computations)
    ]


def defined_rules():
    rules = set()
    for found in pkgutil.iter_modules(lowerings.__path__):
        module = importlib.import_module(f"{lowerings.__name__}.{found.name}")
        rules.update(item for item in vars(module).values() if isinstance(item, Rule))
    return rules


def test_every_rule_has_an_example_and_a_docstring():
    assert EXAMPLES.keys() == defined_rules()
    assert [rule for rule in EXAMPLES if not rule.__doc__] == []


def test_every_rule_is_listed_by_a_limit(tmp_path):
    without_add = tmp_path / "ops.txt"
    without_add.write_text("AddV2")
    listed = set()
    for target in (*catalog.TARGETS.values(), catalog.choose(None, without_add)):
        for limit in target.all_limits:
            lowerings_of_limit = [*limit.lowerings, *limit.last_lowerings]
            listed.update(item for item in lowerings_of_limit if isinstance(item, Rule))
    assert listed == {*defined_rules(), *kernel_examples.EXAMPLES, *kernel_examples.FOR_LITERT}


@pytest.mark.parametrize(("rule", "compute"), cases(EXAMPLES))
def test_a_rule_fires_and_keeps_the_numbers(rule, compute):
    source = graph_of(compute, SHAPE)
    model = ps.load(source)
    assert rule.apply(model) > 0
    for x in (SMOOTH, WITH_TIES_AND_ZEROS):
        assert_close(run(model, "y", {"x": x}), run(source, "y", {"x": x}))


@pytest.mark.parametrize(("rule", "compute"), cases(COUNTEREXAMPLES))
def test_a_rule_does_not_fire(rule, compute):
    assert rule.apply(ps.load(graph_of(compute, SHAPE))) == 0


def test_the_examples_run_on_the_oldest_runtime(tmp_path):
    def all_examples(x):
        results = [compute(x) for computations in EXAMPLES.values() for compute in computations]
        return tf.concat([tf.reshape(tf.cast(y, tf.float32), [-1]) for y in results], 0)

    source = graph_of(all_examples, SHAPE)
    path = exported(source, "tf1.4", tmp_path, feeds={"x": SMOOTH})
    assert_file_is_right(path, "tf1.4", source, SMOOTH)
