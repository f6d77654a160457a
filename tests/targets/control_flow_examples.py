"""Computations with conds, loops and lists, from a sequence `x` of shape [time, batch, 4]."""

import numpy as np
from support import normal, tf

SHAPE = (None, None, 4)
SEQUENCES = [normal(5, 2, 4), -normal(5, 2, 4), normal(1, 3, 4), normal(2, 1, 4)]
KERNEL = normal(4, 4)


def length_of(x):
    return tf.shape(x)[0]


def counted_loop(x):
    def body(i, state):
        return i + 1, tf.tanh(state @ KERNEL + x[i])

    return tf.while_loop(lambda i, _: i < length_of(x), body, (0, tf.reduce_sum(x, 0)))[1]


def loop_with_a_growing_variable(x):
    def body(i, rows):
        return i + 1, tf.concat([rows, tf.sin(x[i])], 0)

    invariants = (tf.TensorShape([]), tf.TensorShape([None, 4]))
    _, rows = tf.while_loop(lambda i, _: i < length_of(x), body, (0, KERNEL), invariants)
    return rows * tf.cast(length_of(rows), tf.float32)


def scanned(x):
    return tf.scan(lambda state, row: tf.tanh(state @ KERNEL + row), x, tf.reduce_sum(x, 0))


def scanned_backwards(x):
    return tf.scan(lambda state, row: tf.tanh(state + row), x, reverse=True)


def mapped_pairs(x):
    return tf.map_fn(lambda pair: pair[0] * pair[1], (x, tf.sin(x[::-1])), tf.float32)


def nested_maps(x):
    return tf.map_fn(lambda rows: tf.map_fn(lambda row: row * tf.reduce_sum(rows), rows), x)


def cond_in_a_map(x):
    def choose(rows):
        return tf.cond(rows[0, 0] > 0, lambda: tf.gather(rows, [3, 2, 1, 0], axis=1), lambda: -rows)

    return tf.map_fn(choose, x)


def map_in_a_cond(x):
    return tf.cond(x[0, 0, 0] > 0, lambda: tf.map_fn(tf.sin, x), lambda: x[:1])


def nested_conds(x):
    is_positive = x[0, 0, 0] > 0

    def inner():
        same = tf.cond(is_positive, lambda: tf.sin(x), lambda: tf.cos(x))
        return tf.cond(x[0, 0, 1] > 0, lambda: same[:1], lambda: tf.constant(normal(2, 2, 4)))

    return tf.cond(is_positive, inner, lambda: x * 2)


def conds_in_a_row(x):
    is_positive = x[0, 0, 0] > 0
    first, second = tf.cond(is_positive, lambda: (x[:1], x + 1), lambda: (-x, x * 3))
    return tf.cond(is_positive, lambda: first * second, lambda: first - second[:1])


def switch_case(x):
    branches = [lambda: x[:1], lambda: tf.sin(x), lambda: -x, lambda: x * x]
    return tf.stack(
        [tf.reduce_sum(tf.switch_case(length_of(x) + shift, branches)) for shift in (-3, -1, 0)]
    )


def decoding(x):
    """Stops at a value, and grows its array as it goes."""

    def goes_on(i, state, _):
        return (i < 7) & ((i < 1) | (state[0, 0] < 0.9))

    def body(i, state, tokens):
        state = tf.tanh(state @ KERNEL)
        return i + 1, state, tokens.write(i, tf.argmax(state, 1))

    tokens = tf.TensorArray(tf.int64, 0, dynamic_size=True)
    return tf.while_loop(goes_on, body, (0, x[0], tokens))[2].stack()


def stopping_early(x):
    """Leaves the last elements unwritten, which then are zero."""

    def body(i, rows):
        return i + 1, rows.write(i, x[i, 0] + 1)

    rows = tf.TensorArray(tf.float32, length_of(x) + 1, element_shape=[4])
    return tf.while_loop(lambda i, _: i < length_of(x) - 1, body, (0, rows))[1].stack()


def reading_what_was_written(x):
    def body(i, rows):
        return i + 1, rows.write(i, rows.read(i - 1) * 0.5 + x[i])

    rows = tf.TensorArray(tf.float32, length_of(x), clear_after_read=False).write(0, x[0])
    return tf.while_loop(lambda i, _: i < length_of(x), body, (1, rows))[1].stack()


def reading_without_stacking(x):
    def body(i, rows):
        return i + 1, rows.write(i, tf.gather(x, i) * 2)

    rows = tf.TensorArray(tf.float32, length_of(x))
    _, rows = tf.while_loop(lambda i, _: i < length_of(x), body, (0, rows))
    return rows.read(length_of(x) // 2)


def computed_indices(x):
    order = tf.range(length_of(x))[::-1]
    rows = tf.TensorArray(tf.float32, length_of(x), clear_after_read=False).scatter(order, x)
    size = tf.cast(rows.size(), tf.float32)
    return rows.gather(order[:2]) * size + rows.read(length_of(x) // 2) + rows.stack()[0]


def concatenated_in_a_loop(x):
    def body(i, rows):
        return i + 1, rows.write(i, tf.stack([x[i, 0], -x[i, 0]]))

    rows = tf.TensorArray(tf.float32, length_of(x))
    return tf.while_loop(lambda i, _: i < length_of(x), body, (0, rows))[1].concat()


def prefixes_concatenated_in_a_loop(x):
    def body(i, pieces):
        return i + 1, pieces.write(i, x[: i + 1])

    pieces = tf.TensorArray(tf.float32, length_of(x), infer_shape=False)
    return tf.while_loop(lambda i, _: i < length_of(x), body, (0, pieces))[1].concat()


def pieces_of_several_lengths(x):
    pieces = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False)
    pieces = pieces.split(tf.transpose(x), [1, 3])
    swapped = tf.TensorArray(tf.float32, 2, infer_shape=False)
    return swapped.write(0, pieces.read(1)).write(1, pieces.read(0)).concat()


def block_lstm(x, make=tf.raw_ops.BlockLSTM, unused_steps=0, only_hidden=False, **options):
    state = tf.reduce_sum(x, 0)[:, :3]
    outputs = make(
        seq_len_max=tf.cast(length_of(x) - unused_steps, tf.int64),
        x=x,
        cs_prev=state,
        h_prev=tf.sin(state),
        w=normal(7, 12),
        wci=normal(3),
        wcf=normal(3, seed=1),
        wco=normal(3, seed=2),
        b=normal(12),
        **options,
    )
    return outputs.h if only_hidden else tf.concat([outputs.h, outputs.cs], 2)


def clipped_block_lstm_with_peepholes(x):
    return block_lstm(x, use_peephole=True, cell_clip=0.5)


def newer_block_lstm(x):
    return block_lstm(x, tf.raw_ops.BlockLSTMV2)


def shortened_block_lstm(x):
    return block_lstm(tf.concat([x, x], 0), unused_steps=1)


EXAMPLES = [
    counted_loop,
    loop_with_a_growing_variable,
    scanned,
    scanned_backwards,
    mapped_pairs,
    nested_maps,
    cond_in_a_map,
    map_in_a_cond,
    nested_conds,
    conds_in_a_row,
    switch_case,
    decoding,
    stopping_early,
    reading_what_was_written,
    reading_without_stacking,
    computed_indices,
    concatenated_in_a_loop,
    prefixes_concatenated_in_a_loop,
    pieces_of_several_lengths,
    clipped_block_lstm_with_peepholes,
    newer_block_lstm,
    shortened_block_lstm,
]

NO_STEPS = np.zeros((0, 2, 4), np.float32)
