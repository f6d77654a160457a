"""Small computations that between them use the shape rules.

Each is a function whose parameters name its inputs. A letter in the shape of an input is an open
size, which each run gives another number.
"""

import numpy as np
import tensorflow as tf2
from support import function, tf

raw = tf2.raw_ops

INPUTS = {
    "scalar": ("float32", []),
    "vector": ("float32", ["b"]),
    "other_vector": ("float32", ["t"]),
    "rows": ("float32", ["b", 6]),
    "other_rows": ("float32", ["t", 6]),
    "steps": ("float32", ["b", "t", 6]),
    "fixed": ("float32", [2, 3, 6]),
    "squares": ("float32", ["b", 3, 3]),
    "image": ("float32", ["b", 8, 12, 4]),
    "any_image": ("float32", ["b", "h", "w", 4]),
    "volume": ("float32", ["b", 4, 6, 8, 2]),
    "ids": ("int32", ["b"]),
    "id_rows": ("int32", ["b", "t"]),
    "count": ("int32", []),
    "flag": ("bool", []),
    "words": ("string", ["b"]),
}

FUSED_CONVOLUTION = {
    "paddings": [[0, 0], [1, 2], [2, 0], [0, 0]],
    "mode": "REFLECT",
    "strides": [1, 2, 1, 1],
    "padding": "VALID",
}


def ones(*shape):
    return tf.constant(np.ones(shape, np.float32))


def batch(x):
    return tf.shape(x)[0]


def gradient(y, *xs):
    return tf.gradients(y, xs)


def quantized(x):
    return raw.QuantizeV2(input=x, min_range=-4.0, max_range=4.0, T=tf.quint8)


def ragged(rows):
    return tf.RaggedTensor.from_row_lengths(rows, tf.ones([batch(rows)], tf.int64))


def sparse(rows):
    return tf.sparse.from_dense(rows)


def quantized_layers(image):
    x, low, high = quantized(image)
    kernel, kernel_low, kernel_high = quantized(ones(3, 3, 4, 2))
    y, y_low, y_high = raw.QuantizedConv2D(
        input=x,
        filter=kernel,
        min_input=low,
        max_input=high,
        min_filter=kernel_low,
        max_filter=kernel_high,
        strides=[1, 2, 2, 1],
        padding="SAME",
    )
    ends = raw.RequantizationRange(input=y, input_min=y_low, input_max=y_high)
    return [
        *ends,
        *raw.QuantizedRelu(features=x, min_features=low, max_features=high),
        *raw.QuantizedAdd(x=x, y=x, min_x=low, max_x=high, min_y=low, max_y=high),
        *raw.QuantizedReshape(tensor=x, shape=[-1, 4], input_min=low, input_max=high),
        *tf.nn.quantized_max_pool(x, low, high, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"),
        *raw.Requantize(
            input=y,
            input_min=y_low,
            input_max=y_high,
            requested_output_min=ends[0],
            requested_output_max=ends[1],
            out_type=tf.quint8,
        ),
        *raw.QuantizedConcat(
            concat_dim=3, values=[x, x], input_mins=[low] * 2, input_maxes=[high] * 2
        ),
        *raw.QuantizedMatMul(
            a=x[0, 0], b=x[0, 0], transpose_b=True, min_a=low, max_a=high, min_b=low, max_b=high
        ),
        tf.dequantize(x, low, high),
    ]


def recurrent_cells(steps):
    state = tf.zeros([tf.shape(steps)[1], 5])
    peepholes = {"wci": ones(5), "wcf": ones(5), "wco": ones(5)}
    lstm = {"cs_prev": state, "h_prev": state, "w": ones(11, 20), "b": ones(20), **peepholes}
    block = raw.BlockLSTM(seq_len_max=tf.cast(batch(steps), tf.int64), x=steps, **lstm)
    gru_weights = {"w_ru": ones(11, 10), "w_c": ones(11, 5), "b_ru": ones(10), "b_c": ones(5)}
    gru_inputs = {"x": steps[0], "h_prev": state, **gru_weights}
    gru = raw.GRUBlockCell(**gru_inputs)
    cell = raw.LSTMBlockCell(x=steps[0], **lstm)
    gates = {name: value for name, value in cell._asdict().items() if name != "h"}
    return [
        *gradient(block.h, steps),
        raw.LSTMBlockCellGrad(
            x=steps[0], cs_grad=state, h_grad=state, use_peephole=True, **lstm, **gates
        ),
        raw.GRUBlockCellGrad(r=gru.r, u=gru.u, c=gru.c, d_h=state, **gru_inputs),
    ]


def convolution_gradients(any_image, volume):
    kernel = ones(3, 3, 4, 2)
    cube = ones(2, 3, 3, 2, 5)
    depthwise = tf.nn.depthwise_conv2d(any_image, kernel, [1, 1, 1, 1], "SAME")
    return [
        *gradient(tf.nn.conv2d(any_image, kernel, 2, "SAME"), any_image, kernel),
        *gradient(depthwise, any_image, kernel),
        *gradient(tf.nn.conv3d(volume, cube, [1, 1, 1, 1, 1], "VALID"), volume, cube),
    ]


def batch_norm(any_image, is_training):
    scale = ones(4)
    statistics = {} if is_training else {"mean": ones(4), "variance": ones(4)}
    y = tf.nn.fused_batch_norm(any_image, scale, ones(4), is_training=is_training, **statistics)[0]
    return gradient(y, any_image, scale)


def suppression(rows):
    boxes = rows[:, :4]
    scores = rows[:, 4]
    return [
        tf.image.non_max_suppression(boxes, scores, 3),
        *tf.image.non_max_suppression_with_scores(boxes, scores, 3),
        *raw.NonMaxSuppressionV4(
            boxes=boxes,
            scores=scores,
            max_output_size=7,
            iou_threshold=0.5,
            score_threshold=0.0,
            pad_to_max_output_size=True,
        ),
    ]


def parsed_examples(words):
    examples = tf.fill(tf.shape(words), b"")
    features = {
        "dense": tf.io.FixedLenFeature([2], tf.float32, [0.0, 0.0]),
        "sequence": tf.io.FixedLenSequenceFeature([3], tf.float32, allow_missing=True),
        "sparse": tf.io.VarLenFeature(tf.int64),
        "ragged": tf.io.RaggedFeature(tf.int64),
    }
    context = {name: features[name] for name in ("dense", "sparse", "ragged")}
    sequences = {name: features[name] for name in ("sequence", "sparse", "ragged")}
    early = {"dense_defaults": [[0.0, 0.0]], "sparse_types": [tf.int64], "dense_shapes": [[2]]}
    keys = {"sparse_keys": ["sparse"], "dense_keys": ["dense"]}
    return [
        tf.io.parse_example(examples, features),
        tf.io.parse_single_example(b"", features),
        tf.io.parse_sequence_example(examples, context, sequences),
        tf.io.parse_single_sequence_example(b"", context, sequences),
        raw.ParseExample(serialized=examples, names=[], **keys, **early),
        raw.ParseSingleExample(serialized=b"", num_sparse=1, **keys, **early),
        raw.ParseSingleSequenceExample(
            serialized=b"",
            feature_list_dense_missing_assumed_empty=["dense"],
            context_sparse_keys=["sparse"],
            context_dense_keys=[],
            feature_list_sparse_keys=["sparse"],
            feature_list_dense_keys=["dense"],
            context_dense_defaults=[],
            debug_name="",
            context_sparse_types=[tf.int64],
            feature_list_dense_types=[tf.float32],
            feature_list_sparse_types=[tf.int64],
            feature_list_dense_shapes=[[3]],
        ),
    ]


def looked_up(words):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    vectors = tf2.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0])
    with tf.control_dependencies([table.initializer]):
        return [table.lookup(words), table.size(), vectors.lookup(words), vectors.export()]


def variables(ids, use_resource):
    table = tf.Variable(ones(3, 4), use_resource=use_resource)
    with tf.control_dependencies([table.initializer]):
        updated = tf.scatter_add(table, ids, tf.ones([batch(ids), 4]))
        return [
            tf.gather(updated, ids),
            tf.gather_nd(table, ids[:, None]),
            tf.assign_add(table, ones(3, 4)),
            raw.VariableShape(input=table.handle) if use_resource else tf.shape(table),
        ]


def restored():
    prefix = "ram://shapes/model"
    save = raw.SaveV2(
        prefix=prefix, tensor_names=["w"], shape_and_slices=[""], tensors=[ones(4, 6)]
    )
    with tf.control_dependencies([save]):
        return raw.RestoreV2(
            prefix=prefix,
            tensor_names=["w", "w"],
            shape_and_slices=["4 6 1,2:-", ""],
            dtypes=[tf.float32, tf.float32],
        )


def dequeued(rows):
    queue = tf.queue.PaddingFIFOQueue(9, [tf.float32], [[None, 6]])
    with tf.control_dependencies([queue.enqueue(rows) for _ in range(4)]):
        return [queue.dequeue(), queue.dequeue_many(2), queue.dequeue_up_to(1), queue.size()]


def iterated(rows):
    iterator = tf.data.make_initializable_iterator(tf.data.Dataset.from_tensors(rows).batch(2))
    with tf.control_dependencies([iterator.initializer]):
        return iterator.get_next()


def lists(steps, rows):
    listed = raw.TensorListFromTensor(tensor=steps, element_shape=[-1, 6])
    empty = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=tf.float32)
    pushed = raw.TensorListPushBack(input_handle=empty, tensor=rows)
    reserved = raw.TensorListReserve(element_shape=[-1, 6], num_elements=3, element_dtype="float32")
    written = raw.TensorListSetItem(input_handle=reserved, index=1, item=rows)
    scattered = raw.TensorListScatter(tensor=rows[None], indices=[2], element_shape=[-1, 6])
    asked = {"element_shape": [-1, 6], "element_dtype": tf.float32}
    return [
        raw.TensorListStack(input_handle=listed, **asked),
        raw.TensorListGetItem(input_handle=listed, index=0, **asked),
        raw.TensorListGather(input_handle=listed, indices=[0, 0], **asked),
        raw.TensorListPopBack(input_handle=pushed, **asked).tensor,
        raw.TensorListLength(input_handle=pushed),
        raw.TensorListGetItem(input_handle=written, index=0, **asked),
        raw.TensorListStack(input_handle=written, **asked),
        # An element that was never written has the shape that the reader asks for.
        raw.TensorListGetItem(
            input_handle=written, index=0, element_shape=[7, 6], element_dtype=tf.float32
        ),
        raw.TensorListStack(
            input_handle=raw.TensorListResize(input_handle=written, size=5), **asked
        ),
        raw.TensorListStack(input_handle=scattered, **asked),
        raw.TensorListStack(
            input_handle=raw.TensorListScatterIntoExistingList(
                input_handle=scattered, tensor=rows[None], indices=[1]
            ),
            **asked,
        ),
        raw.TensorListConcat(input_handle=listed, element_dtype=tf.float32),
    ]


def growing_loop(rows, count):
    return tf.while_loop(
        lambda i, _grown, _same: i < count,
        lambda i, grown, same: (i + 1, tf.concat([grown, rows], 0), tf.tanh(same)),
        [0, rows, rows],
        [tf.TensorShape([]), tf.TensorShape([None, 6]), tf.TensorShape(None)],
    )


def swapping_loop(rows, other_rows, count):
    return tf.while_loop(
        lambda i, *_: i < count, lambda i, a, b: (i + 1, b, a), [0, rows, other_rows]
    )


def shifting_loop(count):
    """Returns a loop in which a change takes more iterations to spread than the solver tries."""
    loose = [tf.TensorShape([]), *[tf.TensorShape([None])] * 20]
    return tf.while_loop(
        lambda i, *_: i < count * 15,
        lambda i, *carried: (i + 1, ones(2), *carried[:-1]),
        [0, *[ones(1)] * 20],
        loose,
    )


def loop_writing_other_sizes(other_vector):
    def body(i, array):
        return i + 1, array.write(i, other_vector[:i])

    start = tf.TensorArray(tf.float32, 3, infer_shape=False, clear_after_read=False)
    _, array = tf.while_loop(lambda i, _: i < 3, body, [0, start])
    return [array.read(0), array.read(2), array.concat()]


def loop_pushing_other_sizes(other_vector):
    def body(i, listed):
        return i + 1, raw.TensorListPushBack(input_handle=listed, tensor=other_vector[:i])

    floats = {"element_shape": [-1], "element_dtype": tf.float32}
    empty = raw.EmptyTensorList(max_num_elements=-1, **floats)
    _, listed = tf.while_loop(lambda i, _: i < 3, body, [0, empty])
    return [raw.TensorListGetItem(input_handle=listed, index=index, **floats) for index in (1, 2)]


def nested_loops(steps):
    return tf.map_fn(lambda rows: tf.scan(lambda total, row: total + row, rows), steps)


def trained_rnn(steps):
    weights = ones(6, 6)
    by_time = tf.transpose(steps, [1, 0, 2])
    states = tf.scan(
        lambda state, x: tf.tanh(state @ weights) * x, by_time, tf.zeros_like(by_time[0])
    )
    return [states, *gradient(states, weights, steps)]


@function
def flattened(x):
    return tf.reshape(x, [batch(x), -1]), tf.where(x > 0)


OPS = {
    # Element by element
    "unary": lambda rows: [tf.nn.relu(rows), tf.erf(rows), tf.is_nan(rows), tf.nn.softmax(rows)],
    "broadcast": lambda vector, other_vector, rows, scalar: [
        vector[:, None] * other_vector,
        rows + ones(6),
        rows > scalar,
        rows + ones(1, 1, 6),
        rows - rows,
    ],
    "broadcast of two open sizes": lambda vector, count: vector[:count][:1] + vector,
    "lenient equality": lambda vector, other_vector: raw.Equal(
        x=vector, y=other_vector, incompatible_shape_error=False
    ),
    "select": lambda vector, rows: [
        tf.where(vector > 0, rows, rows),
        tf.where_v2(vector[:, None] > 0, rows, 0.0),
        tf.where(rows > 0),
    ],
    "sums": lambda rows, scalar: [
        tf.add_n([rows, rows]),
        raw.AccumulateNV2(inputs=[scalar, scalar], shape=[]),
        tf.clip_by_value(rows, 0, 1),
    ],
    "elementwise gradients": lambda rows: gradient(
        tf.nn.elu(tf.sigmoid(rows)) * tf.sqrt(tf.nn.relu6(rows) + ones(6)), rows
    ),
    "fake quantization": lambda rows: gradient(tf.fake_quant_with_min_max_vars(rows, 0, 1.0), rows),
    "quantized layers": quantized_layers,
    # Reductions
    "reduce": lambda steps, count: [
        tf.reduce_sum(steps, [0, -1]),
        tf.reduce_max(steps, 1, keepdims=True),
        tf.reduce_mean(steps),
        tf.reduce_sum(steps, count),
        tf.reduce_prod(steps, [count, count - 1], keepdims=True),
        tf.argmax(steps, 2),
        tf.nn.l2_loss(steps),
        tf.cumsum(steps, 1),
    ],
    "reduction gradients": lambda steps, fixed: [
        *gradient(tf.reduce_mean(steps, 1), steps),
        *gradient(tf.reduce_prod(fixed, 1), fixed),
        *gradient(tf.reduce_max(fixed, [0, 2]), fixed),
    ],
    "order": lambda rows, ids, count: [
        *tf.nn.top_k(rows, 2),
        *tf.nn.top_k(rows, count),
        tf.nn.in_top_k(rows, ids, 2),
        raw.NthElement(input=rows, n=1),
        tf.searchsorted(tf.sort(rows), rows[:, :2]),
        tf.argsort(rows, 0),
    ],
    "segments": lambda rows, ids: [
        tf.segment_sum(rows, tf.sort(ids)),
        tf.unsorted_segment_max(rows, ids, 5),
        tf.sparse.segment_mean(rows, ids * 0, tf.sort(ids)),
        *gradient(tf2.sparse.segment_sum(rows, ids * 0, tf.sort(ids), sparse_gradient=True), rows),
        tf.sparse.segment_sum(rows, ids * 0, tf.sort(ids), num_segments=4),
    ],
    "counts": lambda ids, id_rows, vector: [
        *tf.unique_with_counts(ids),
        *raw.UniqueV2(x=id_rows, axis=[1]),
        raw.Bincount(arr=ids, size=4, weights=[]),
        raw.DenseBincount(input=id_rows, size=4, weights=[]),
        tf.histogram_fixed_width(vector, [0.0, 1.0], 5),
    ],
    # Making tensors
    "questions": lambda steps, rows: [
        *tf.shape_n([steps, rows]),
        tf.size(steps),
        raw.Rank(input=steps),
        tf.broadcast_dynamic_shape(tf.shape(rows), [3, 1, 1]),
        *raw.BroadcastGradientArgs(s0=[2, 1, 1], s1=[3, 1]),
        *raw.BroadcastGradientArgs(s0=[2, 1], s1=[2, 1]),
    ],
    "filled": lambda rows, ids, count: [
        tf.fill([batch(rows), 2, count], 1.0),
        raw.OnesLike(x=tf.shape(rows)),
        tf.one_hot(ids, 4, axis=0),
        raw.LinSpace(start=0.0, stop=1.0, num=5),
        raw.Empty(shape=tf.shape(rows), dtype=tf.float32),
        tf.placeholder_with_default(rows, [None, 6]),
    ],
    "ranges": lambda rows: [
        tf.range(batch(rows)),
        tf.range(1, batch(rows) + 1),
        tf.range(9, 2, -3),
        tf.range(0.0, 2.0, 0.25),
        tf.range(0.0, 1.0, 0.3),
        tf.range(0.0, 0.3, 0.1),
        tf.range(tf.cast(batch(rows), tf.float32)),
    ],
    "random": lambda rows: [
        tf.random.uniform(tf.shape(rows)),
        tf.random.stateless_normal([batch(rows), 2], [1, 2]),
        tf.random.gamma([2], tf.exp(rows)),
        tf.random.categorical(rows, 3),
        tf.random.shuffle(rows),
        tf.random.truncated_normal([batch(rows), 2]),
        tf.random.stateless_truncated_normal(tf.shape(rows), [1, 2]),
        tf2.random.stateless_gamma([3, 6], [1, 2], ones(6)),
        tf2.random.stateless_poisson([3, 6], [1, 2], ones(6)),
        *raw.StatelessRandomGetKeyCounterAlg(seed=[1, 2]),
        *tf.random.uniform_candidate_sampler([[1], [2]], 1, 3, True, 9),
    ],
    # Arithmetic on shapes
    "sizes computed from sizes": lambda image, any_image: [
        tf.zeros(tf.concat([tf.shape(image)[:1] * 2, tf.gather(tf.shape(image), [2, 1]) // 2], 0)),
        tf.zeros([tf.reduce_prod(tf.shape(any_image)[1:]), tf.maximum(batch(image), 0)]),
        tf.zeros(tf.reverse(tf.shape(image), [0])[:3] + 1),
        tf.zeros(tf.cast(tf.ceil(tf.cast(tf.shape(image)[1:3], tf.float32) * 0.3), tf.int32)),
        tf.zeros(tf.where(tf.shape(image) > 8, tf.shape(image) % 5, tf.shape(image))),
        tf.zeros(tf.tile(tf.unstack(tf.shape(image))[2:], [2]) - 3),
        tf.pad(image, tf.transpose(tf.stack([[0, 1, 2, 0], tf.shape(image) * [0, 1, 0, 0]]))),
        tf.zeros(tf.pad(tf.split(tf.shape(image), 2)[1], [[1, 0]], constant_values=2)),
    ],
    "sizes computed from constants": lambda fixed: [
        tf.reduce_sum(fixed, tf.argmax([[0.0, 1.0, 0.5]], 1)),
        tf.zeros(tf.reduce_max([[1, 5], [4, 2]], 0)),
        tf.zeros(tf.cumsum([1, 2]) ** 2),
        tf.zeros(tf.cumsum([1, 2], exclusive=True)),
    ],
    # Rearranging
    "reshape": lambda steps, image, count: [
        tf.reshape(image, [-1, 384]),
        tf.reshape(image, [batch(image), -1]),
        tf.reshape(image, [batch(image), 4, -1, 2]),
        tf.reshape(steps, [batch(steps), -1]),
        tf.reshape(tf.reshape(steps, [-1, 6]), [batch(steps), tf.shape(steps)[1], -1]),
        tf.reshape(image, [-1, count * 2]),
        tf.reshape(image, [count * 0 - 1, 96]),
    ],
    "axes": lambda steps, fixed, count: [
        tf.squeeze(steps[:, None], 1),
        tf.squeeze(fixed[:1]),
        tf.squeeze(steps),
        tf.expand_dims(steps, -2),
        tf.expand_dims(steps, count),
        tf.transpose(steps, [2, 0, 1]),
        tf.transpose(steps, tf.roll([0, 1, 2], count, 0)),
        tf.transpose(steps, tf.invert_permutation([1, 2, 0])),
        tf.bitcast(steps, tf.uint8),
        tf.bitcast(steps[..., :2], tf.float64),
    ],
    "join": lambda rows, other_rows, count: [
        tf.concat([rows, other_rows], 0),
        tf.concat([rows, rows], 0),
        tf.concat([rows, rows[:, :2]], -1),
        tf.concat([rows, rows], count - 1),
        tf.stack([rows, rows], 1),
        raw.Concat(concat_dim=1, values=[rows, rows]),
        tf.parallel_stack([ones(2), ones(2)]),
        *gradient(tf.concat([rows, other_rows], 0), rows, other_rows),
        *gradient(tf.concat([rows, tf.tanh(rows)], 1), rows),
    ],
    "repeat and pad": lambda rows, image, count: [
        tf.tile(rows, [2, count]),
        tf.broadcast_to(rows, [3, batch(rows), 6]),
        tf.pad(rows, [[0, 0], [1, count]]),
        *gradient(tf.pad(image, [[0, 0], [1, 2], [3, 0], [0, 0]], "REFLECT"), image),
        *gradient(tf.tile(rows, [1, 2]), rows),
    ],
    # Slicing
    "strided slices": lambda steps, rows, count: [
        steps[:, ::-1, 1:5:2],
        steps[..., None, -1],
        steps[1:, :-1],
        steps[: batch(steps), :count, count],
        steps[:2, ::2],
        rows[:, count:],
        *gradient(steps[..., 2:], steps),
    ],
    "slices": lambda steps, count: [
        tf.slice(steps, [0, 0, 2], [-1, tf.shape(steps)[1], -1]),
        tf.slice(steps, [0, 0, count], [-1, -1, 2]),
        tf.slice(steps, [0, 0, 0], [-1, -1, count - 2]),
    ],
    "splits": lambda steps, count: [
        *tf.split(steps, 3, -1),
        *tf.split(steps, [1, -1, 2], 2),
        *tf.split(steps, tf.stack([count, -1]), 2),
        *tf.unstack(steps, axis=2),
    ],
    "gathers": lambda steps, ids, id_rows, count: [
        tf.gather(ones(3, 4), id_rows),
        tf.gather(steps, ids, axis=2),
        tf.gather(steps, id_rows, axis=2, batch_dims=1),
        raw.GatherV2(params=steps, indices=id_rows, axis=2, batch_dims=-1),
        raw.GatherV2(params=ones(3, 4, 5), indices=ids, axis=count),
        tf.gather_nd(ones(3, 3, 5), tf.stack([ids, ids], 1)),
        *gradient(tf.gather(steps, ids, axis=2), steps),
    ],
    "scatters": lambda rows, ids: [
        tf.scatter_nd(ids[:, None], rows, [4, 6]),
        tf.tensor_scatter_nd_add(ones(4, 6), ids[:, None], rows),
        *tf.dynamic_partition(rows, ids, 3),
        tf.dynamic_stitch([[0, 3], [1]], [ones(2, 5), ones(1, 5)]),
        raw.ParallelDynamicStitch(indices=[tf.range(batch(rows))], data=[rows]),
        *tf.dynamic_partition([5, 6, 7], [1, 0, 1], 3),
        *tf.setdiff1d([1, 2, 3], [2]),
        tf.unravel_index(ids, [2, 2]),
    ],
    # Linear algebra
    "products": lambda rows, other_rows, steps: [
        tf.matmul(rows, other_rows, transpose_b=True),
        tf.matmul(rows, rows, transpose_a=True),
        tf.matmul(steps, ones(1, 2, 6), adjoint_b=True),
        tf.matmul(steps, steps, adjoint_a=True),
        raw.Einsum(inputs=[steps, other_rows], equation="...ij,kj->k...i"),
        tf.tensordot(steps, ones(6, 2), 1),
    ],
    "diagonals": lambda vector, steps, fixed: [
        tf.diag_part(tf.diag(vector)),
        tf.linalg.diag(steps),
        tf.linalg.diag(fixed, k=1),
        tf.linalg.diag_part(fixed),
        tf.linalg.diag_part(fixed, k=-1),
        tf.linalg.diag_part(fixed, k=(-1, 2)),
        tf.linalg.diag_part(fixed, k=(4, 5)),
        tf.linalg.band_part(steps, 1, 0),
    ],
    "decompositions": lambda squares, fixed: [
        tf.linalg.inv(squares),
        tf.linalg.det(squares),
        *tf.linalg.slogdet(squares),
        tf.linalg.solve(squares, squares[..., :2]),
        tf.linalg.tridiagonal_solve(squares, squares[..., :2]),
        tf.linalg.tridiagonal_matmul(squares, squares[..., :2]),
        *tf.linalg.lu(squares),
        *tf.linalg.eigh(squares),
        *tf.linalg.qr(fixed),
        *tf.linalg.qr(fixed, full_matrices=True),
        *tf.linalg.svd(fixed),
        *tf.linalg.svd(fixed, full_matrices=True),
        *raw.Svd(input=fixed, compute_uv=False),
    ],
    "signals": lambda rows, image: [
        tf.signal.irfft(tf.signal.rfft(rows, [8])),
        tf.signal.irfft2d(tf.signal.rfft2d(image)),
        tf.signal.irfft3d(tf.signal.rfft3d(image)),
        tf.signal.stft(tf.reshape(image, [-1, 384]), 64, 32),
        raw.Mfcc(
            spectrogram=raw.AudioSpectrogram(input=ones(900, 2), window_size=400, stride=160),
            sample_rate=16000,
        ),
    ],
    # Layers
    "convolutions": lambda image, any_image, volume: [
        tf.nn.conv2d(image, ones(3, 2, 4, 5), [1, 2, 3, 1], "VALID"),
        tf.nn.conv2d(image, ones(3, 3, 2, 6), [1, 3, 5, 1], "SAME"),
        tf.nn.conv2d(image, ones(3, 3, 4, 5), 1, "VALID", dilations=2),
        tf.nn.conv2d(image, ones(3, 3, 4, 5), 2, [[0, 0], [1, 2], [0, 3], [0, 0]]),
        tf.nn.conv2d(any_image, ones(3, 3, 4, 5), 1, "SAME"),
        tf.nn.conv2d(any_image, ones(1, 3, 4, 5), 1, "VALID"),
        tf.nn.conv3d(volume, ones(2, 3, 3, 2, 5), [1, 1, 2, 2, 1], "VALID"),
        tf.nn.depthwise_conv2d(image, ones(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        tf.nn.atrous_conv2d(image, ones(3, 3, 4, 5), 2, "SAME"),
        tf.nn.atrous_conv2d(any_image, ones(3, 3, 4, 5), 2, "SAME"),
        tf.nn.dilation2d(image, ones(3, 2, 4), [1, 1, 2, 1], [1, 2, 1, 1], "VALID"),
    ],
    "fused convolutions": lambda image: [
        raw.FusedPadConv2D(input=image, **FUSED_CONVOLUTION, filter=ones(3, 3, 4, 2)),
        raw.FusedResizeAndPadConv2D(
            input=image, size=[5, 9], **FUSED_CONVOLUTION, filter=ones(3, 3, 4, 2)
        ),
    ],
    "transposed convolutions": lambda image: [
        tf.nn.conv2d_transpose(image, ones(3, 3, 5, 4), [batch(image), 16, 24, 5], 2),
        tf.nn.conv2d_backprop_input([16, 24], ones(3, 3, 5, 4), image, [1, 2, 2, 1], "SAME"),
    ],
    "convolution gradients": convolution_gradients,
    "pools": lambda image, any_image, volume: [
        *gradient(tf.nn.max_pool(image, 3, 2, "VALID"), image),
        *gradient(tf.nn.avg_pool(any_image, 2, 2, "SAME"), any_image),
        *gradient(tf.nn.max_pool3d(volume, 2, 2, "VALID"), volume),
        *gradient(tf.nn.avg_pool3d(volume, 3, 1, "SAME"), volume),
        tf.nn.max_pool(image, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        raw.MaxPoolV2(input=image, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="VALID"),
        *gradient(gradient(tf.nn.max_pool(image, 2, 2, "SAME") ** 2, image), image),
        *tf.nn.fractional_max_pool(image, [1, 1.5, 1.5, 1]),
        *tf.nn.max_pool_with_argmax(image, [1, 2, 2, 1], [1, 2, 2, 1], "SAME"),
    ],
    "biases": lambda rows, image: [
        *gradient(tf.nn.bias_add(rows, rows[0]), rows),
        *gradient(tf.nn.bias_add(image, image[0, :, 0, 0], "NCHW"), image),
        *gradient(tf.nn.lrn(image), image),
    ],
    "batch norm": lambda any_image: batch_norm(any_image, is_training=False),
    "batch norm in training": lambda any_image: batch_norm(any_image, is_training=True),
    "recurrent cells": recurrent_cells,
    "losses": lambda rows, ids, steps: [
        *raw.SoftmaxCrossEntropyWithLogits(features=rows, labels=ones(1, 6)),
        *raw.SparseSoftmaxCrossEntropyWithLogits(features=rows, labels=ids),
        tf.nn.ctc_loss(tf.SparseTensor([[0, 0]], [1], [1, 1]), steps[:, :1], [1]),
        tf.nn.ctc_greedy_decoder(steps, tf.ones([tf.shape(steps)[1]], tf.int32)),
        tf.nn.ctc_beam_search_decoder(steps, tf.ones([tf.shape(steps)[1]], tf.int32), top_paths=2),
    ],
    # Images
    "resize": lambda any_image, image, count: [
        *gradient(tf.image.resize_bilinear(any_image, [5, 7]), any_image),
        *gradient(tf.image.resize_nearest_neighbor(image, tf.shape(image)[1:3] * 2), image),
        tf.image.resize_bicubic(image, [count, 3]),
        tf2.image.resize(any_image, [4, 4], "lanczos3"),
    ],
    "crop": lambda image, rows, ids: [
        *gradient(tf.image.crop_and_resize(image, rows[:, :4], ids * 0, [3, 5]), image, rows),
        tf.image.extract_glimpse(image, [2, 3], rows[:, :2]),
        tf.image.extract_patches(image, [1, 2, 3, 1], [1, 2, 2, 1], [1, 2, 1, 1], "VALID"),
        raw.ImageProjectiveTransformV2(
            images=image, transforms=ones(1, 8), output_shape=[3, 4], interpolation="NEAREST"
        ),
        *tf.image.sample_distorted_bounding_box([9, 9, 3], [[[0.0, 0.0, 1.0, 1.0]]]),
        tf.image.adjust_hue(image[..., :3], 0.1),
    ],
    "blocks": lambda image: [
        tf.depth_to_space(tf.space_to_depth(image, 4), 2),
        tf.batch_to_space_nd(
            tf.space_to_batch_nd(image, [2, 5], [[0, 0], [1, 2]]), [2, 5], [[1, 0], [0, 2]]
        ),
        raw.BatchToSpace(
            input=raw.SpaceToBatch(input=image, paddings=[[0, 2], [0, 0]], block_size=2),
            crops=[[0, 0], [1, 1]],
            block_size=2,
        ),
    ],
    "suppression": suppression,
    "combined suppression": lambda steps: [
        *tf.image.combined_non_max_suppression(steps[:, :, None, :4], steps, 2, 20),
        *tf.image.combined_non_max_suppression(
            steps[:, :, None, :4], steps, 2, 20, pad_per_class=True
        ),
    ],
    "files": lambda other_vector: [
        tf.image.decode_png(tf.image.encode_png(tf.zeros([4, 5, 3], tf.uint8)), 1),
        tf.image.decode_jpeg(tf.image.encode_jpeg(tf.zeros([4, 5, 3], tf.uint8))),
        tf.io.decode_image(
            tf.image.encode_png(tf.zeros([4, 5, 3], tf.uint8)), 3, expand_animations=False
        ),
        tf.image.extract_jpeg_shape(tf.image.encode_jpeg(tf.zeros([4, 5, 3], tf.uint8))),
        *tf.audio.decode_wav(tf.audio.encode_wav(other_vector[:, None], 8000), 2, 16),
    ],
    # Text, sparse and ragged tensors
    "strings": lambda words, id_rows: [
        tf.strings.join([words, "-", words]),
        tf.strings.reduce_join(tf.as_string(id_rows), 1),
        tf.strings.to_hash_bucket_fast(words, 9),
        tf.strings.substr(words, 0, 1),
        tf.string_split(words),
        tf.strings.unicode_encode(tf.strings.unicode_decode(words, "UTF-8"), "UTF-8"),
        tf.io.decode_raw(words, tf.uint8),
        tf2.io.decode_raw(words, tf.int16, fixed_length=8),
        tf.strings.ngrams(words, 1),
        tf.fingerprint(words),
        *tf.io.decode_csv(words, [""]),
    ],
    "examples": parsed_examples,
    "sparse": lambda rows: [
        tf.sparse.to_dense(tf.sparse.reorder(tf.sparse.reshape(sparse(rows), [-1, 2, 3]))),
        tf.sparse.fill_empty_rows(sparse(rows), 0.0),
        tf.sparse.sparse_dense_matmul(sparse(rows), ones(6, 2)),
        tf.sparse.add(sparse(rows), rows),
        tf.sparse.concat(0, [tf.sparse.add(sparse(rows), sparse(rows)), sparse(rows) * 2.0]),
        tf.sparse.split(sp_input=sparse(rows), num_split=2, axis=1),
        tf.sparse.reduce_sum(sparse(rows), 0),
        tf.sparse.maximum(sparse(rows), sparse(rows)),
        tf.sparse.cross_hashed([sparse(tf.cast(rows, tf.int64))], 9),
        tf.io.deserialize_many_sparse(tf.io.serialize_many_sparse(sparse(rows)), tf.float32),
        tf.io.serialize_sparse(sparse(rows)),
        tf2.math.bincount(sparse(tf.cast(abs(rows), tf.int32)), maxlength=4, minlength=4, axis=-1),
        *gradient(
            tf.sparse.fill_empty_rows(tf.sparse.add(sparse(rows), sparse(rows)), 0.0)[0].values,
            rows,
        ),
        tf.sets.intersection(tf.cast(rows, tf.int32), tf.cast(rows, tf.int32)),
    ],
    "ragged": lambda rows, ids: [
        ragged(rows).to_tensor(),
        ragged(rows).to_tensor(shape=[None, 4, None]),
        ragged(rows).to_sparse(),
        tf.gather(ragged(rows), ids * 0),
        tf2.math.bincount(tf.ragged.range(ids + 1), maxlength=4, minlength=4, axis=-1),
    ],
    # State
    "tables": looked_up,
    "ref variables": lambda ids: variables(ids, use_resource=False),
    "resource variables": lambda ids: variables(ids, use_resource=True),
    "restores": restored,
    "queues": dequeued,
    "iterators": iterated,
    "lists": lists,
    "checks": lambda rows: [
        tf.ensure_shape(tf.squeeze(rows[None, :, :, None], [0]), [None, 6, 1]),
        *tf.identity_n([tf.check_numerics(rows, ""), tf.shape(rows)]),
        tf.summary.histogram("rows", rows),
    ],
}

CONTROL_FLOW = {
    "cond": lambda flag, rows, other_rows: [
        tf.cond(flag, lambda: rows * 2, lambda: tf.tanh(rows)),
        tf.cond(flag, lambda: rows, lambda: other_rows),
        tf.cond(flag, lambda: rows, lambda: rows[0]),
        tf.zeros(tf.cond(flag, lambda: tf.constant([2, 3]), lambda: tf.constant([2, 4]))),
    ],
    "cond gradient": lambda flag, rows: gradient(
        tf.cond(flag, lambda: rows * rows, lambda: tf.tanh(rows)), rows
    ),
    "case": lambda count, rows: tf.switch_case(
        count, [lambda: rows, lambda: rows[:, :2], lambda: -rows]
    ),
    "calls": lambda image, rows: [*flattened(image), *flattened(rows), *flattened(-rows)],
    "growing loop": growing_loop,
    "swapping loop": swapping_loop,
    "shifting loop": shifting_loop,
    "counter as a size": lambda count: tf.zeros(
        tf.while_loop(lambda i: i < count, lambda i: i + 1, [0])
    ),
    "loop writing other sizes": loop_writing_other_sizes,
    "loop pushing other sizes": loop_pushing_other_sizes,
    "nested loops": nested_loops,
    "trained rnn": trained_rnn,
}
