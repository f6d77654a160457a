"""Exports recurrent layers of open length, and runs them in onnxruntime."""

from functools import partial

import keras
import numpy as np
import onnx
import pytest
from support import normal, tf, tf2
from targets import control_flow_examples as examples
from targets.control_flow_examples import NO_STEPS, SEQUENCES, SHAPE, length_of
from targets.exports import assert_file_is_right, exported, graph_of
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import protosurgeon as ps

UNITS = 3
NO_BATCH = np.zeros((2, 0, 4), np.float32)


def layers_in(path):
    ops = [node.op_type for node in onnx.load(path).graph.node]
    return [op for op in ops if op in ("LSTM", "GRU", "Loop")]


def frozen_layer(layer, shape=SHAPE):
    """Returns a Keras layer as TensorFlow's own freezer leaves it: with Switch, Merge and lists."""
    layer.build(shape)
    weights = layer.get_weights()
    layer.set_weights([normal(*one.shape, seed=seed) for seed, one in enumerate(weights)])

    @tf2.function(input_signature=[tf.TensorSpec(shape, name="x")])
    def serve(x):
        return tf.identity(layer(x), name="y")

    return convert_variables_to_constants_v2(serve.get_concrete_function()).graph.as_graph_def()


def bidirectional_lstm(units):
    return keras.layers.Bidirectional(keras.layers.LSTM(units, return_sequences=True))


KERAS_LAYERS = [
    (keras.layers.LSTM, ["LSTM"]),
    (partial(keras.layers.LSTM, implementation=1, return_sequences=True), ["LSTM"]),
    (partial(keras.layers.LSTM, use_bias=False, go_backwards=True), ["LSTM"]),
    (bidirectional_lstm, ["LSTM", "LSTM"]),
    (partial(keras.layers.GRU, return_sequences=True), ["GRU"]),
    (partial(keras.layers.GRU, reset_after=False), ["GRU"]),
    (partial(keras.layers.GRU, implementation=1), ["GRU"]),
    (partial(keras.layers.LSTM, activation="relu"), ["Loop"]),
    (partial(keras.layers.GRU, recurrent_activation="hard_sigmoid"), ["Loop"]),
]


@pytest.mark.parametrize(("make", "expected"), KERAS_LAYERS)
def test_a_keras_layer_of_open_length(make, expected, tmp_path):
    source = frozen_layer(make(UNITS))
    path = exported(source, "onnx", tmp_path, outputs="y", verify=False)
    assert layers_in(path) == expected
    for x in SEQUENCES:
        assert_file_is_right(path, "onnx", source, x)


@pytest.mark.parametrize("target", ["unity", "barracuda"])
def test_a_keras_lstm_of_fixed_length_is_unrolled(target):
    source = frozen_layer(keras.layers.LSTM(UNITS), (None, 5, 4))
    result = ps.export(source, target=target, outputs="y")
    assert len(result.graph.find(op="Tanh")) == 2 * 5
    assert result.verification


def test_sentis_takes_an_lstm_of_open_length(tmp_path):
    source = frozen_layer(bidirectional_lstm(UNITS))
    path = exported(source, "unity", tmp_path, outputs="y")
    assert layers_in(path) == ["LSTM", "LSTM"]
    assert_file_is_right(path, "unity", source, SEQUENCES[0])


@pytest.mark.parametrize(
    ("target", "layer"), [("unity", keras.layers.GRU), ("barracuda", keras.layers.LSTM)]
)
def test_a_layer_that_unity_lacks_is_refused_with_a_shape_that_would_do(target, layer):
    source = frozen_layer(layer(UNITS, return_sequences=True))
    with pytest.raises(ps.SurgeryError, match=r"--input-shape x=\?,20,4") as refusal:
        ps.export(source, target=target, outputs="y")
    assert len(refusal.value.obstacles) == 1
    assert ps.export(source, target=target, outputs="y", input_shape="x=?,20,4").verification


def last_state(x, step, states=1, skipped_steps=0):
    """Runs `step(row, *states)` over a sequence, and returns all the states side by side."""
    start = tf.reduce_sum(x, 0)[:, :UNITS] + normal(UNITS)

    def body(time, *states):
        return time + 1, *step(tf.gather(x, time), *states)

    initial = (0, *(start * (index + 1) for index in range(states)))
    time, *last = tf.while_loop(lambda time, *_: time < length_of(x) - skipped_steps, body, initial)
    return tf.concat(last, 1) + tf.cast(time, tf.float32)


def gru_cell(row, hidden):
    weights = {"w_ru": normal(7, 6), "w_c": normal(7, 3), "b_ru": normal(6), "b_c": normal(3)}
    return [tf.raw_ops.GRUBlockCell(x=row, h_prev=hidden, **weights).h]


def lstm_cell(row, hidden, cell):
    i, g, f, o = tf.split(tf.concat([row, hidden], 1) @ normal(7, 12) + normal(12), 4, 1)
    cell = tf.sigmoid(f + 1) * cell + tf.tanh(g) * tf.sigmoid(i)
    return tf.tanh(cell) * tf.sigmoid(o), cell


def swapping_lstm_cell(row, hidden, cell):
    return lstm_cell(row, hidden, cell)[::-1]


def row_reversing_gru_cell(row, hidden):
    sums = tf.concat([row, hidden], 1) @ normal(7, 6)
    reset = tf.sigmoid(sums[::-1, :UNITS])
    update = tf.sigmoid(sums[:, UNITS:])
    candidate = tf.tanh(tf.concat([row, reset * hidden], 1) @ normal(7, 3))
    return [update * hidden + (1 - update) * candidate]


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (partial(last_state, step=gru_cell), "GRU"),
        (partial(last_state, step=lstm_cell, states=2), "LSTM"),
        (partial(last_state, step=lstm_cell, states=2, skipped_steps=1), "Loop"),
        (partial(last_state, step=swapping_lstm_cell, states=2), "Loop"),
        (partial(last_state, step=row_reversing_gru_cell), "Loop"),
    ],
)
def test_a_loop_that_is_written_by_hand(compute, expected, tmp_path):
    source = graph_of(compute, SHAPE)
    path = exported(source, "onnx", tmp_path, outputs="y", verify=False)
    assert layers_in(path) == [expected]
    for x in [*SEQUENCES, NO_STEPS]:
        assert_file_is_right(path, "onnx", source, x)


@pytest.mark.parametrize("target", ["onnx", "unity"])
def test_an_empty_batch(target, tmp_path):
    source = graph_of(partial(last_state, step=lstm_cell, states=2), SHAPE)
    path = exported(source, target, tmp_path, outputs="y", verify=False)
    assert_file_is_right(path, target, source, NO_BATCH)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"cell_clip": -1, "use_peephole": True}, "LSTM"), ({"cell_clip": 0.5}, "Loop")],
)
def test_a_block_lstm(options, expected, tmp_path):
    source = graph_of(lambda x: examples.block_lstm(x, only_hidden=True, **options), SHAPE)
    path = exported(source, "onnx", tmp_path, outputs="y", verify=False)
    assert layers_in(path) == [expected]
    for x in SEQUENCES:
        assert_file_is_right(path, "onnx", source, x)
