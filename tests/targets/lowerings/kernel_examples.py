"""Lists, for each rule that spells an op out, the calls on which it must agree with the kernel."""

from functools import partial

import numpy as np
from support import normal, tf, tf2
from tensorflow.python.framework import op_def_library, op_def_registry

from protosurgeon.targets.lowerings.features import (
    ordering,
    ragged,
    scatters,
    segments,
    slicing,
    sparse,
    tables,
)
from protosurgeon.targets.lowerings.numeric import (
    bits,
    broadcasts,
    diagonals,
    elementwise,
    fused_layers,
    integers,
    linear_systems,
    losses,
    special,
    trigonometry,
)
from protosurgeon.targets.lowerings.signal import audio, fourier, pairs
from protosurgeon.targets.lowerings.vision import (
    colors,
    fake_quantization,
    filters,
    sampling,
    suppression,
    windows,
)

raw = tf.raw_ops


class Example:
    """Holds a function of tensors, and the values to feed it.

    `fixed` is the number of trailing axes whose sizes the rule needs. All others are left open.
    """

    def __init__(self, compute, *values, fixed=0, atol=1e-5):
        self.compute = compute
        self.values = [np.asarray(value) for value in values]
        self.fixed = fixed
        self.atol = atol


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def longs(*values):
    return np.array(values, np.int64)


def whole(*shape, dtype=np.int32):
    return (normal(*shape) * 10).astype(np.int32).astype(dtype)


def fused(op, inputs, **attrs):
    """Adds one of Grappler's ops, for which TensorFlow has no Python function."""
    optional = [attr for attr in op_def_registry.get(op).attr if attr.HasField("default_value")]
    defaults = {attr.name: None for attr in optional if attr.name != "num_host_args"}
    return op_def_library.apply_op(op, "fused", **inputs, **(defaults | attrs))


def fused_product(x):
    inputs = {"a": x, "b": normal(4, 3), "args": [normal(4)]}
    attrs = {"transpose_b": True, "fused_ops": ["BiasAdd", "LeakyRelu"], "leakyrelu_alpha": 0.3}
    return fused("_FusedMatMul", inputs, **attrs)


def fused_convolution(x):
    statistics = [tf.constant(normal(2, seed=seed) ** 2) for seed in range(4)]
    inputs = {"input": x, "filter": normal(3, 3, 3, 2), "args": statistics, "host_args": []}
    attrs = {"num_args": 4, "fused_ops": ["FusedBatchNorm", "Relu6"], "epsilon": 0.5}
    return fused("_FusedConv2D", inputs, strides=[1, 2, 1, 1], padding="SAME", **attrs)


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


EDGES = floats(0, -0.0, 1, -1, 1e-10, -1e-6, 0.3, -0.7, 2.5, 80, -120, np.inf, -np.inf, np.nan)
EDGE_PAIRS = (EDGES[:, None], EDGES)
IMAGES = uniform(2, 7, 9, 3)
BYTES = (IMAGES * 255).astype(np.uint8)
COLORS = np.concatenate([IMAGES, np.round(IMAGES * 2) / 2])


def bit_patterns(dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 6, 7, 31, 100, limits.max, limits.min, limits.max // 3], dtype)
    values = np.concatenate([values, ~values])
    return values[:, None], values


def in_each(function, dtypes):
    return [Example(function, *bit_patterns(dtype), atol=0) for dtype in dtypes]


def band_examples(make):
    """Returns the examples of each band and alignment, in a wide and in a tall matrix."""
    bands = [(0, "LEFT_LEFT"), (-1, "RIGHT_LEFT"), ((-2, 1), "RIGHT_LEFT"), ((1, 2), "LEFT_RIGHT")]
    return [
        Example(partial(make, k=k, align=align), normal(2, *shape))
        for k, align in [*bands, ((-1, 2), "RIGHT_RIGHT")]
        for shape in [(3, 5), (4, 3)]
    ]


def with_new_band(x, **band):
    packed = tf.linalg.diag_part(x, padding_value=7, **band) * 2
    # TensorFlow infers a wrong rank where that of the band is known and the sizes are open.
    return tf.linalg.set_diag(x, tf.placeholder_with_default(packed, None), **band)


def from_band(x, **band):
    packed = tf.linalg.diag_part(x, **band)
    rows = tf.shape(x)[1]
    columns = tf.shape(x)[2]
    sized = tf.linalg.diag(packed, num_rows=rows, num_cols=columns, padding_value=9, **band)
    return sized, tf.linalg.diag(packed, **band)


NUMERIC = {
    elementwise.log1p: [Example(tf.math.log1p, EDGES, atol=0)],
    elementwise.expm1: [Example(tf.math.expm1, EDGES, atol=0)],
    elementwise.divide_unless_zero: [Example(tf.math.divide_no_nan, *EDGE_PAIRS)],
    elementwise.multiply_unless_zero: [Example(tf.math.multiply_no_nan, *EDGE_PAIRS)],
    elementwise.zero_where_x_is: [
        Example(function, *EDGE_PAIRS)
        for function in (tf.math.xdivy, tf.math.xlogy, tf.math.xlog1py)
    ],
    elementwise.atan2: [Example(tf.atan2, *EDGE_PAIRS)],
    elementwise.approximately_equal: [
        Example(lambda x: raw.ApproximateEqual(x=x, y=x * 1.1, tolerance=0.05), EDGES)
    ],
    elementwise.compare_fitting_shapes: [
        Example(lambda x: raw.Equal(x=x, y=1.0, incompatible_shape_error=False), EDGES)
    ],
    elementwise.truncated_remainder: [
        Example(tf.truncatemod, whole(4, 1), ints(3, -4)),
        Example(tf.truncatemod, normal(4, 1), floats(0.3, -0.4)),
    ],
    elementwise.truncated_quotient: [Example(tf.truncatediv, whole(4, 1), ints(3, -4))],
    elementwise.classify_by_comparing: [
        Example(lambda x: (tf.is_nan(x), tf.is_inf(x), tf.is_finite(x)), EDGES)
    ],
    elementwise.add_in_pairs: [
        Example(lambda x: raw.AccumulateNV2(inputs=[x, x * x, -x * 3], shape=[3]), normal(3))
    ],
    elementwise.cross_product: [Example(tf.linalg.cross, normal(2, 3), uniform(2, 3))],
    elementwise.evenly_spaced: [
        Example(lambda x, n=n: raw.LinSpace(start=x[0], stop=x[1], num=n), floats(0.3, -2))
        for n in (1, 7)
    ],
    special.log_gamma: [Example(tf.math.lgamma, EDGES)],
    special.digamma: [Example(tf.math.digamma, floats(0, -2, 1, 1e-3, 0.3, -0.7, 2.5, 80, -9.2))],
    special.hurwitz_zeta: [
        Example(tf.math.zeta, floats([0.5], [1], [1.5], [2], [3], [30]), floats(-1, -0.5, 0.4, 50))
    ],
    fused_layers.unfuse_layer: [
        Example(fused_product, normal(5, 3), fixed=1),
        Example(fused_convolution, normal(2, 5, 4, 3), fixed=3),
    ],
    bits.sign_bit_by_comparing: [
        Example(
            lambda x: tf.bitwise.bitwise_and(tf.bitcast(x, tf.int32), -(2**31)),
            floats(-np.inf, -2, -1e-40, -0.0, 0, 1e-40, 3, np.inf),
        )
    ],
    bits.bitwise_by_digits: [
        *in_each(tf.bitwise.bitwise_and, [np.int32, np.uint8]),
        *in_each(tf.bitwise.bitwise_or, [np.int64, np.int8]),
        *in_each(tf.bitwise.bitwise_xor, [np.int32, np.uint32]),
    ],
    bits.shift_left: in_each(tf.bitwise.left_shift, [np.int32, np.uint8, np.int64]),
    bits.shift_right: in_each(tf.bitwise.right_shift, [np.int32, np.int8, np.uint32]),
    losses.l2_loss: [Example(tf.nn.l2_loss, x) for x in (normal(3, 4), np.float32(3))],
    losses.euclidean_norm: [Example(partial(tf.math.reduce_euclidean_norm, axis=1), IMAGES)],
    losses.cross_entropy: [
        Example(
            lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y),
            floats([120, 0, -120], [1, 2, 3]),
            uniform(2, 3),
        )
    ],
    losses.sparse_cross_entropy: [
        Example(
            lambda x, y: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y),
            floats([120, 0, -120], [1, -np.inf, 3]),
            longs(2, 0),
        )
    ],
    losses.in_top_k: [
        Example(
            lambda x, y: (tf.nn.in_top_k(x, y, 1), raw.InTopK(predictions=x, targets=y, k=2)),
            floats([1, 1, 0], [3, 2, 1], [3, 2, 1], [3, np.nan, 1], [3, 2, 1], [-1, -2, -3]),
            ints(1, 1, 2, 0, 3, -1),
        )
    ],
    losses.cumulative_product: [
        Example(partial(tf.cumprod, **options), normal(3, 5).round(1), fixed=fixed)
        for options in [{"axis": 1}, {"axis": -2, "exclusive": True, "reverse": True}]
        for fixed in (0, 2)
    ],
    diagonals.read_diagonals: [
        *band_examples(partial(tf.linalg.diag_part, padding_value=7)),
        Example(lambda x: raw.MatrixDiagPart(input=x), whole(4, 3)),
    ],
    diagonals.set_diagonals: [
        *band_examples(with_new_band),
        Example(lambda x: raw.MatrixSetDiag(input=x, diagonal=x[:, 0]), whole(3, 4)),
    ],
    diagonals.matrix_of_diagonals: [
        *band_examples(from_band),
        Example(lambda x: raw.MatrixDiag(diagonal=x), EDGES),
    ],
    diagonals.tensor_of_diagonal: [Example(tf.diag, normal(2, 3))],
    diagonals.diagonal_of_tensor: [Example(tf.diag_part, normal(2, 3, 2, 3))],
    linear_systems.invert_by_elimination: [
        Example(tf.linalg.inv, floats([0, 2], [4, 1]), fixed=2),
        Example(partial(tf.linalg.inv, adjoint=True), np.float64(normal(2, 16, 16)), fixed=2),
    ],
    linear_systems.solve_by_elimination: [
        Example(tf.linalg.solve, normal(2, 3, 3), normal(2, 3, 4), fixed=2, atol=1e-4)
    ],
    linear_systems.determinant_by_elimination: [
        Example(tf.linalg.det, x, fixed=2) for x in (normal(5, 4, 4), floats([0, 1], [0, 2]))
    ],
}

ROWS = normal(6, 2)
NO_ROWS = normal(0, 2)
SORTED_IDS = ints(1, 1, 1, 3, 4, 4)
UNSORTED_IDS = ints(3, -1, 0, 3, 1, -5)
PLACES = ints([2, 1], [0, 0], [2, 1], [1, 3])
PADDED_IDS = longs([3, 0, 5, 1], [0, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 0])
LOGITS = np.eye(3, dtype=np.float32)[ints([0, 2], [0, 1], [2, 1], [0, 0], [1, 2])] + uniform(
    5, 2, 3
)


def sparse_parts(dense):
    indices = tf.where(tf.not_equal(dense, 0))
    return indices, tf.gather_nd(dense, indices), tf.shape(dense, out_type=tf.int64)


def as_sparse(dense):
    return tf.SparseTensor(*sparse_parts(dense))


def filled_rows(dense):
    indices, values, shape = sparse_parts(dense)
    return raw.SparseFillEmptyRows(
        indices=indices[::-1], values=values, dense_shape=shape, default_value=9
    )


def reshaped_sparse(dense):
    indices, _, shape = sparse_parts(dense)
    return raw.SparseReshape(input_indices=indices, input_shape=shape, new_shape=[2, -1, 2])


def reordered_sparse(dense):
    indices, values, shape = sparse_parts(dense)
    return raw.SparseReorder(input_indices=indices[::-1], input_values=values, input_shape=shape)


def dense_bincount(x, weights=(), **options):
    weights = tf.cast(weights, tf.float32)
    return raw.DenseBincount(input=x, size=tf.cast(4, x.dtype), weights=weights, **options)


def decoded(logits, lengths, **options):
    return raw.CTCGreedyDecoder(inputs=logits, sequence_length=lengths, **options)


def nested(values):
    splits = [longs(0, 3, 3, 4), longs(0, 2, 2, 5, 6)]
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def by_row_ids(values, ids):
    return tf.RaggedTensor.from_value_rowids(values, ids, nrows=6, validate=False).to_tensor(7)


def gathered_rows(values, indices):
    rows = tf.gather(nested(values), indices)
    return rows.flat_values, *rows.nested_row_splits


def ragged_as_sparse(values):
    result = nested(values).to_sparse()
    return result.indices, result.values, result.dense_shape


def after_import(read, largest_key=2**40 + 1):
    """Returns a function that reads a table, which is filled as in a frozen model."""

    def compute(keys):
        table = raw.HashTableV2(key_dtype=tf.int64, value_dtype=tf.float32)
        rows = {"keys": longs(7, -3, largest_key, 0, 12), "values": normal(5)}
        with tf.control_dependencies([raw.LookupTableImportV2(table_handle=table, **rows)]):
            return read(table, keys)

    return compute


def find(table, keys):
    return raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=-1.0)


def plus_size(table, keys):
    return keys + raw.LookupTableSizeV2(table_handle=table)


KEYS = longs([7, -3, 2**40 + 1, 2**40], [0, 12, -9, 2**50])

FEATURES = {
    segments.reduce_unsorted_segments: [
        Example(partial(reduce, num_segments=5), x, ids)
        for reduce in (
            tf.unsorted_segment_sum,
            tf.unsorted_segment_prod,
            tf.unsorted_segment_max,
            tf.unsorted_segment_min,
        )
        for x, ids in [
            (ROWS, UNSORTED_IDS),
            (whole(2, 3), np.int64(UNSORTED_IDS.reshape(2, 3))),
            (NO_ROWS, ints()),
        ]
    ],
    segments.reduce_sorted_segments: [
        Example(reduce, x, SORTED_IDS)
        for reduce in (
            tf.segment_sum,
            tf.segment_prod,
            tf.segment_max,
            tf.segment_min,
            tf.segment_mean,
        )
        for x in (EDGES[-8:-2], whole(6, 2))
    ],
    segments.reduce_sparse_segments: [
        Example(tf.sparse.segment_sum, ROWS, ints(5, 0, 0, 2, 1, 3), SORTED_IDS),
        Example(tf.sparse.segment_sum, ROWS, ints(), ints()),
        Example(tf.sparse.segment_mean, ROWS, longs(5, 0, 0, 2, 1, 3), SORTED_IDS),
        Example(partial(tf.sparse.segment_sqrt_n, num_segments=7), ROWS, SORTED_IDS, SORTED_IDS),
    ],
    segments.count_into_bins: [
        Example(lambda x: raw.Bincount(arr=x, size=4, weights=ints()), SORTED_IDS),
        Example(lambda x, w: raw.Bincount(arr=x, size=6, weights=w), SORTED_IDS, normal(6)),
        Example(dense_bincount, SORTED_IDS, floats()),
        Example(dense_bincount, PADDED_IDS, normal(4, 4)),
        Example(partial(dense_bincount, binary_output=True), PADDED_IDS),
    ],
    segments.histogram_by_edges: [
        Example(lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 10), normal(9, 9).round(1)),
        Example(lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 2), floats(-1e-20, -1e-10, 0)),
        Example(lambda x: tf.histogram_fixed_width(x, [0.0, 1.0], 1), normal(5)),
        Example(lambda x: tf.histogram_fixed_width(x, [-9, 12], 7), np.arange(-11, 15, dtype="i")),
    ],
    segments.histogram: [
        Example(lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 10), normal(9, 9).round(1)),
        Example(lambda x: tf.histogram_fixed_width(x, [-9, 12], 7), whole(30)),
    ],
    scatters.scatter_as_sums: [
        Example(partial(tf.scatter_nd, shape=[3, 4, 2]), PLACES, normal(4, 2), fixed=1),
        Example(partial(tf.scatter_nd, shape=[4]), PLACES[:, :, None], whole(4, 2), fixed=1),
    ],
    scatters.scatter_as_reduction: [
        Example(scatter, normal(3, 4), PLACES, normal(4), fixed=1)
        for scatter in (
            tf.tensor_scatter_nd_add,
            tf.tensor_scatter_nd_sub,
            tf.tensor_scatter_nd_max,
            tf.tensor_scatter_nd_min,
        )
    ],
    scatters.scatter_as_gather: [
        Example(tf.tensor_scatter_nd_update, normal(3, 4, 2), PLACES, normal(4, 2), fixed=1)
    ],
    scatters.stitch_last_rows: [
        Example(lambda x, i: tf.dynamic_stitch([i, 0], [x, x[2] * 2]), ROWS, ints(3, 1, 0, 2, 1, 4))
    ],
    scatters.partition_rows: [
        Example(partial(tf.dynamic_partition, num_partitions=5), normal(4, 2, 3), PLACES)
    ],
    sparse.sparse_to_dense: [
        Example(lambda x: tf.sparse.to_dense(as_sparse(x), 9), PADDED_IDS),
        Example(lambda x: tf.sparse_to_dense(x, [5], 2.0, -1.0), ints(1, 3)),
    ],
    sparse.add_sparse_to_dense: [Example(lambda x: tf.sparse.add(as_sparse(x), x + 1), PADDED_IDS)],
    sparse.sparse_product: [
        Example(
            lambda x, y, flag=flag: tf.sparse.sparse_dense_matmul(as_sparse(x), y, flag, flag),
            np.float32(PADDED_IDS),
            normal(4, 4),
        )
        for flag in (False, True)
    ],
    sparse.reshape_sparse: [Example(reshaped_sparse, PADDED_IDS)],
    sparse.reorder_sparse: [Example(reordered_sparse, PADDED_IDS)],
    sparse.fill_empty_rows: [Example(filled_rows, x) for x in (PADDED_IDS, PADDED_IDS * 0)],
    sparse.decode_greedily: [
        Example(partial(decoded, merge_repeated=True), LOGITS, ints(5, 3)),
        Example(partial(decoded, blank_index=0), LOGITS, ints(0, 5)),
        Example(decoded, LOGITS, ints(0, 1)),
    ],
    ragged.ragged_range: [
        Example(lambda x: raw.RaggedRange(starts=2, limits=x, deltas=2), ints(7, 0, 2, 6)),
        Example(lambda x: raw.RaggedRange(starts=x, limits=0.0, deltas=-0.5), floats(1.25, -1, 2)),
    ],
    ragged.gather_ragged_rows: [Example(gathered_rows, ROWS, ints(2, 1, 0, 0))],
    ragged.ragged_to_sparse: [Example(ragged_as_sparse, ROWS)],
    ragged.ragged_to_dense: [
        Example(lambda x: nested(x).to_tensor([7, 8]), ROWS, fixed=1),
        Example(lambda x: nested(x).to_tensor(shape=[4, 2, None]), normal(6)),
        Example(by_row_ids, whole(6), np.int64(SORTED_IDS)),
    ],
    tables.look_up_by_bisection: [
        Example(after_import(find, largest_key=99), longs([7, -3, 99, 98], [0, 12, -9, 100])),
        Example(after_import(find), KEYS),
    ],
    tables.table_size: [Example(after_import(plus_size), KEYS)],
    tables.drop_unread_table: [Example(after_import(lambda table, keys: keys + 1), KEYS)],
    slicing.slice_by_gathering: [
        Example(lambda x: tf.concat([x[:, :0], x * 2], 1), ROWS),
        Example(lambda x: x[-1, None, ..., ::-2, 1:, 0], normal(2, 1, 2, 2, 5, 3, 2)),
    ],
    ordering.bucketize: [
        Example(lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 0.3, 7]), x)
        for x in (EDGES, whole(3, 4))
    ],
    ordering.search_by_counting: [
        Example(partial(tf.searchsorted, side=side), [SORTED_IDS], [ints(0, 1, 2, 4, 9)])
        for side in ("left", "right")
    ],
    ordering.nth_element: [
        Example(lambda x, flag=flag: raw.NthElement(input=x, n=1, reverse=flag), normal(3, 5))
        for flag in (False, True)
    ],
    ordering.invert_by_sorting: [Example(tf.invert_permutation, longs(3, 0, 1, 4, 2))],
    ordering.list_difference: [
        Example(tf.setdiff1d, UNSORTED_IDS, x) for x in (SORTED_IDS, ints())
    ],
    ordering.unique_by_comparing: [
        Example(tf.unique, UNSORTED_IDS),
        Example(tf.unique_with_counts, floats(2, 0.5, 2, 7, 0.5, 2)),
    ],
    ordering.roll_by_gathering: [Example(lambda x: tf.roll(x, [-9, 2, 1], [1, -2, 1]), IMAGES)],
    ordering.reverse_sequences_by_gathering: [
        Example(partial(tf.reverse_sequence, seq_axis=1, batch_axis=3), IMAGES, longs(0, 7, 4))
    ],
    ordering.shuffle_by_sorting: [Example(lambda x: tf.sort(tf.random.shuffle(x)), normal(9))],
    ordering.plain_concat: [Example(lambda x: tf.parallel_stack([x, -x]), ROWS, fixed=2)],
    ordering.broadcast_shapes: [
        Example(tf.broadcast_dynamic_shape, ints(2, 1, 0, 1), ints(3, 1, 1))
    ],
}

CORNERS = uniform(40, 4).round(1)
SCORES = uniform(40).round(1)
HALF_OVERLAPS = floats([0, 0, 1, 1], [0, 0, 1, 0.5], [0, 0, 1, 0.75], [2, 2, 3, 3])
DETECTIONS = [
    (CORNERS, SCORES),
    (HALF_OVERLAPS, floats(0.9, 0.8, 0.7, 0.3)),
    (CORNERS, SCORES * 0),
    (CORNERS[:0], SCORES[:0]),
]
TIES = np.arange(-600, 600, dtype=np.float32).reshape(-1, 3) / 510
CROPS = floats([0, 0, 1, 1], [0.8, 0.9, 0.1, 0.2], [-0.2, 0.3, 0.7, 1.4], [0.25, 0.5, 0.25, 0.5])
TRANSFORMS = floats([0.9, 1.3, -9.2, -0.4, 2.1, 0.3, 0.01, 0.02], [3, 0, -1.25, 0, -2, 2.25, 0, 0])


def suppress(op, **attrs):
    """Returns a function of boxes and scores that calls an op of the third version or later."""
    defaults = {"max_output_size": 12, "iou_threshold": 0.5, "score_threshold": 0.3}
    return lambda boxes, scores: op(boxes=boxes, scores=scores, **(defaults | attrs))


def suppress_without_threshold(op):
    return lambda boxes, scores: op(
        boxes=boxes, scores=scores, max_output_size=9, iou_threshold=0.5
    )


def combined(per_class, total, **options):
    return partial(
        tf.image.combined_non_max_suppression,
        max_output_size_per_class=per_class,
        max_total_size=total,
        iou_threshold=0.3,
        **options,
    )


def transformed(images, transforms, **options):
    return raw.ImageProjectiveTransformV3(
        images=images, transforms=transforms, output_shape=[8, 6], fill_value=0.5, **options
    )


def shifted(images):
    return raw.ScaleAndTranslate(
        images=images, size=[9, 8], scale=[1.3, 0.6], translation=[2, -1.5]
    )


def patches(x, padding):
    return tf.image.extract_patches(x, [1, 2, 3, 1], [1, 3, 2, 1], [1, 2, 1, 1], padding)


VISION = {
    fake_quantization.fake_quantize: [
        Example(quantize, TIES, atol=0)
        for quantize in (
            partial(tf.fake_quant_with_min_max_args, min=-0.5, max=0.5),
            partial(tf.fake_quant_with_min_max_args, min=0.1, max=1, num_bits=4, narrow_range=True),
            partial(tf.fake_quant_with_min_max_vars, min=-0.5, max=0.5),
            partial(tf.fake_quant_with_min_max_vars, min=0.0, max=0.0),
            partial(tf.fake_quant_with_min_max_vars_per_channel, min=[-1, 0, 0], max=[-0.2, 0, 1]),
        )
    ],
    suppression.suppress_at_any_score: [
        Example(suppress_without_threshold(op), CORNERS, SCORES - 0.8)
        for op in (raw.NonMaxSuppression, raw.NonMaxSuppressionV2)
    ],
    suppression.suppress_and_count: [
        Example(compute, *detections)
        for compute in (
            suppress(raw.NonMaxSuppressionV4, pad_to_max_output_size=True),
            suppress(raw.NonMaxSuppressionV5, soft_nms_sigma=0.0),
        )
        for detections in DETECTIONS
    ],
    suppression.suppress_without_threshold: [
        Example(suppress(raw.NonMaxSuppressionV3), *detections) for detections in DETECTIONS
    ],
    suppression.suppress_by_rank: [
        Example(suppress(raw.NonMaxSuppressionV3, iou_threshold=overlap), *detections)
        for overlap in (0.0, 0.5, 1.0)
        for detections in DETECTIONS
    ],
    suppression.suppress_softly: [
        *[
            Example(suppress(raw.NonMaxSuppressionV5, soft_nms_sigma=0.3), *x)
            for x in DETECTIONS[1:]
        ],
        Example(
            suppress(
                raw.NonMaxSuppressionV5,
                soft_nms_sigma=0.1,
                score_threshold=-0.4,
                max_output_size=25,
                pad_to_max_output_size=True,
            ),
            uniform(20, 4),
            normal(20),
        ),
    ],
    suppression.suppress_each_class: [
        Example(combined(4, 9), uniform(2, 10, 1, 4) * 1.2, uniform(2, 10, 3)),
        Example(combined(20, 40, score_threshold=0.7), uniform(2, 10, 3, 4), uniform(2, 10, 3)),
        Example(
            combined(2, 9, pad_per_class=True, clip_boxes=False),
            normal(1, 10, 1, 4),
            uniform(1, 10, 3),
        ),
    ],
    sampling.crop_by_gathering: [
        Example(
            partial(
                tf2.image.crop_and_resize, crop_size=size, method=method, extrapolation_value=3
            ),
            images,
            CROPS[:count],
            ints(1, 0, 1, 1)[:count],
        )
        for size, method, images, count in [
            ([4, 5], "bilinear", IMAGES, 4),
            ([1, 3], "bilinear", BYTES, 4),
            ([5, 17], "nearest", IMAGES, 4),
            ([2, 2], "bilinear", IMAGES, 0),
        ]
    ],
    sampling.transform_by_gathering: [
        Example(partial(transformed, interpolation=method, fill_mode=mode), IMAGES, TRANSFORMS)
        for method in ("NEAREST", "BILINEAR")
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    ],
    filters.resize_bicubic: [
        Example(partial(tf.image.resize_bicubic, size=[16, 4]), BYTES, atol=1e-3),
        Example(partial(tf.image.resize_bicubic, size=[1, 13], align_corners=True), IMAGES),
        Example(partial(tf.image.resize_bicubic, size=[16, 4], half_pixel_centers=True), IMAGES),
    ],
    filters.resize_area: [
        Example(partial(tf.image.resize_area, size=[16, 4]), BYTES),
        Example(partial(tf.image.resize_area, size=[1, 4], align_corners=True), IMAGES),
    ],
    filters.scale_and_translate: [
        *[
            Example(partial(tf2.image.resize, size=[16, 4], method=method, antialias=True), IMAGES)
            for method in ("bilinear", "bicubic", "lanczos3", "gaussian", "mitchellcubic")
        ],
        Example(partial(tf2.image.resize, size=[3, 12], method="lanczos5"), BYTES, atol=1e-3),
        Example(shifted, IMAGES),
    ],
    windows.patches_by_gathering: [
        Example(partial(patches, padding="SAME"), BYTES),
        Example(partial(patches, padding="VALID"), IMAGES),
        Example(
            lambda x: tf.extract_volume_patches(x, [1, 2, 3, 2, 1], [1, 1, 2, 3, 1], "SAME"),
            normal(2, 3, 4, 5, 2),
        ),
    ],
    windows.dilate_by_gathering: [
        Example(
            lambda x: tf.nn.dilation2d(x, normal(2, 3, 3), [1] * 4, [1, 2, 1, 1], "SAME"), IMAGES
        )
    ],
    windows.pool_in_two_steps: [
        Example(
            lambda x: tf.nn.max_pool3d(x, [2, 3, 1], [1, 2, 2], "VALID"), normal(2, 3, 6, 5, 2)
        ),
        Example(lambda x: tf.nn.avg_pool3d(x, [3, 2, 3], [2, 1, 2], "SAME"), normal(2, 4, 6, 5, 2)),
    ],
    colors.rgb_to_hsv: [Example(tf.image.rgb_to_hsv, COLORS)],
    colors.hsv_to_rgb: [Example(tf.image.hsv_to_rgb, COLORS * 1.2)],
    colors.adjust_hue: [
        Example(partial(tf.image.adjust_hue, delta=x), COLORS) for x in (0.3, -0.9)
    ],
    colors.adjust_saturation: [
        Example(partial(tf.image.adjust_saturation, saturation_factor=x), COLORS) for x in (0.3, 2)
    ],
    colors.adjust_contrast: [Example(partial(tf.image.adjust_contrast, contrast_factor=2), COLORS)],
}


def on_complex(function):
    """Returns a function of a real tensor, which applies another to complex numbers made of it."""

    def compute(x):
        result = function(tf.complex(x, x[::-1] * 0.5 - 0.25))
        return (tf.real(result), tf.imag(result)) if result.dtype.is_complex else result

    return compute


def complex_examples(*functions, shape=(4, 6)):
    return [Example(on_complex(one), normal(*shape), fixed=2, atol=1e-4) for one in functions]


def spectrum(transform, lengths):
    def compute(x):
        result = transform(x, lengths)
        return tf.real(result), tf.imag(result)

    return compute


def cepstrum(power, sample_rate, **options):
    return raw.Mfcc(spectrogram=power, sample_rate=sample_rate, **options)


SIGNAL = {
    pairs.part_of_pair: [
        *complex_examples(lambda z: z),
        Example(lambda x: tf.real(tf.complex(x[0], x)), ROWS),
        Example(lambda x: x * tf.imag(tf.constant([1j, 2 + 3j], tf.complex64)), ROWS),
    ],
    pairs.apply_to_each_part: complex_examples(
        lambda z: tf.concat([z[1:, None], -z[:1, None]], 0),
        lambda z: tf.add_n(tf.split(tf.pad(z, [[1, 1], [0, 0]]), 2)),
        lambda z: tf.reduce_mean(tf.gather(z, [2, 0], axis=1), 0) + 2j,
    ),
    pairs.measure_real_part: [Example(on_complex(tf.shape), ROWS)],
    pairs.cast_parts: complex_examples(lambda z: tf.cast(tf.cast(z, tf.float32), tf.complex64)),
    pairs.multiply_pairs: complex_examples(lambda z: z * z[0], lambda z: z / z[0]),
    pairs.multiply_matrices_of_pairs: complex_examples(
        lambda z: tf.matmul(z, z, transpose_b=True),
        lambda z: tf.matmul(z[None], z[None], adjoint_a=True),
    ),
    pairs.function_of_pair: complex_examples(
        tf.abs, lambda z: tf.abs(z * 1e30), tf.angle, tf.conj, tf.square, tf.exp
    ),
    fourier.complex_transform: [
        *complex_examples(tf.signal.fft, tf.signal.ifft2d, shape=(2, 3, 5)),
        *complex_examples(tf.signal.ifft, shape=(2, 600)),
    ],
    fourier.real_transform: [
        Example(spectrum(tf.signal.rfft, [7]), normal(2, 3, 9), fixed=1),
        Example(spectrum(tf.signal.rfft, [2048]), normal(2, 2000), fixed=1, atol=1e-3),
        Example(spectrum(tf.signal.rfft2d, [4, 8]), normal(2, 3, 9), fixed=2),
    ],
    fourier.inverse_real_transform: complex_examples(
        tf.signal.irfft,
        lambda z: tf.signal.irfft(z, [7]),
        lambda z: tf.signal.irfft(z, [1000]),
        tf.signal.irfft2d,
    ),
    audio.spectrogram: [
        Example(lambda x: raw.AudioSpectrogram(input=x, window_size=20, stride=7), normal(50, 2)),
        Example(
            lambda x: raw.AudioSpectrogram(
                input=x, window_size=8, stride=9, magnitude_squared=True
            ),
            normal(26, 1),
        ),
    ],
    audio.mel_cepstrum: [
        Example(partial(cepstrum, sample_rate=16000), uniform(2, 3, 257), atol=1e-4),
        Example(
            partial(cepstrum, lower_frequency_limit=300, filterbank_channel_count=20),
            uniform(1, 3, 129),
            np.int32(22050),
            atol=1e-4,
        ),
    ],
}

EXAMPLES = NUMERIC | FEATURES | VISION | SIGNAL

LONGS = longs(-(2**63) + 1, -(2**40), -7, 3, 2**31, 2**62 + 1, 2**63 - 1)

FOR_LITERT = {
    broadcasts.zero_by_subtracting: [
        Example(lambda x: x * 0, EDGES),
        Example(lambda x: np.zeros((3, 1), np.int32) * x, whole(4)),
    ],
    broadcasts.broadcast_before_bounding: [
        Example(lambda x: tf.maximum(np.zeros((3, 1), np.float32), x), normal(2, 1, 4)),
        Example(lambda x: tf.minimum(tf.nn.relu(x), [6.0, 6.0]), normal(5, 1) * 9, fixed=1),
    ],
    broadcasts.broadcast_selected_side: [
        Example(lambda x: tf2.where([[[False]], [[False]]], x, x[:1] * 2), normal(3, 4))
    ],
    elementwise.clip_by_comparing: [
        Example(lambda x: raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=0.5), normal(9))
    ],
    integers.magnitude: [Example(tf.abs, LONGS)],
    integers.sign: [Example(tf.sign, np.append(LONGS, 0))],
    integers.complement: [Example(tf.bitwise.invert, LONGS)],
    integers.relu6_by_clamping: [Example(tf.nn.relu6, LONGS)],
    integers.index_of_extreme: [Example(tf.argmin, np.tile(LONGS[::-1], 2))],
    integers.truncating_division: [Example(lambda x, y: raw.Div(x=x, y=y), LONGS[:, None], LONGS)],
    integers.long_division: [Example(tf.floordiv, LONGS[:, None], LONGS)],
    slicing.add_axes_after_slicing: [Example(lambda x: x[None, 1:, ..., None, 0], IMAGES)],
    slicing.reverse_each_axis: [Example(partial(tf.reverse, axis=[0, -1]), IMAGES)],
    slicing.slice_in_two_steps: [
        Example(lambda x: x[0:100], normal(3)),
        Example(lambda x: x[2:10, 1:-1], normal(4, 5)),
        Example(lambda x: x[2:10], normal(1)),
    ],
    slicing.split_by_sizes: [Example(lambda x: tf.split(x, 3, -2), IMAGES)],
    slicing.tile_by_gathering: [Example(partial(tf.tile, multiples=[2, 1, 3, 1]), IMAGES)],
    slicing.unpack_by_gathering: [Example(partial(tf.unstack, axis=-1), IMAGES, fixed=1)],
    trigonometry.tangent: [Example(tf.tan, EDGES)],
    trigonometry.arctangent: [Example(tf.atan, EDGES)],
    trigonometry.arcsine: [Example(tf.asin, EDGES)],
    trigonometry.arccosine: [Example(tf.acos, EDGES)],
    trigonometry.hyperbolic_cosine: [Example(tf.cosh, EDGES)],
    trigonometry.hyperbolic_sine: [Example(tf.sinh, EDGES)],
    trigonometry.inverse_hyperbolic_sine: [Example(tf.asinh, EDGES)],
    trigonometry.inverse_hyperbolic_cosine: [Example(tf.acosh, EDGES)],
    trigonometry.inverse_hyperbolic_tangent: [Example(tf.atanh, EDGES)],
}
"""Lists the rules for ops that the other targets have."""
