"""Compares the loops that replace CudnnRNN with Keras's layers, since a CPU cannot run it."""

from functools import partial

import keras
import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, tf

import protosurgeon as ps
from protosurgeon.passes.recurrent.cudnn import spell_out_cudnn

UNITS = 3
FEATURES = 4
GATE_ORDERS = {"lstm": [0, 1, 2, 3], "gru": [1, 0, 2], "rnn_tanh": [0], "rnn_relu": [0]}
"""For each of cuDNN's gates, its position among those of Keras."""


def keras_layer(mode, features, seed, backwards=False):
    options = {"return_sequences": True, "return_state": True, "go_backwards": backwards}
    if mode.startswith("rnn_"):
        layer = keras.layers.SimpleRNN(UNITS, activation=mode.removeprefix("rnn_"), **options)
    else:
        layer = getattr(keras.layers, mode.upper())(UNITS, **options)
    layer.build((None, None, features))
    layer.set_weights([normal(*one.shape, seed=seed) for one in layer.get_weights()])
    return layer


def flat_parameters(mode, layers):
    """Returns the weights in the order in which Keras hands them to cuDNN."""

    def by_gate(weight):
        parts = np.split(weight, len(GATE_ORDERS[mode]), axis=-1)
        return [parts[position].T.ravel() for position in GATE_ORDERS[mode]]

    kernels = []
    biases = []
    for layer in layers:
        kernel, recurrent_kernel, bias = layer.get_weights()
        input_bias, recurrent_bias = bias if mode == "gru" else (bias * 0.25, bias * 0.75)
        kernels += by_gate(kernel) + by_gate(recurrent_kernel)
        biases += by_gate(input_bias) + by_gate(recurrent_bias)
    return np.concatenate(kernels + biases)


def run_in_keras(layers, x, states):
    """Runs bidirectional layers on one sequence. Returns the output and the last hidden states."""
    last = []
    for first in range(0, len(layers), 2):
        outputs = []
        for index in (first, first + 1):
            output, hidden, *_ = layers[index](x, [state[index] for state in states])
            outputs.append(np.asarray(output))
            last.append(hidden)
        x = np.concatenate([outputs[0], outputs[1][:, ::-1]], axis=2)
    return x, np.stack(last)


@pytest.mark.parametrize("mode", GATE_ORDERS)
def test_two_bidirectional_layers_on_sequences_of_several_lengths(mode):
    widths = [FEATURES, FEATURES, 2 * UNITS, 2 * UNITS]
    layers = [keras_layer(mode, width, seed, seed % 2 == 1) for seed, width in enumerate(widths)]
    states = [normal(4, 2, UNITS), normal(4, 2, UNITS, seed=1)]
    lengths = [4, 2]
    parameters = flat_parameters(mode, layers)

    def make():
        y, hidden, *_ = tf.raw_ops.CudnnRNNV3(
            input=placeholder("x", [None, None, FEATURES]),
            input_h=states[0].swapaxes(0, 1),
            input_c=states[1].swapaxes(0, 1),
            params=parameters,
            sequence_lengths=lengths,
            rnn_mode=mode,
            direction="bidirectional",
            time_major=False,
        )
        tf.identity(y, name="y")
        tf.identity(hidden, name="hidden")

    model = ps.load(build(make))
    assert spell_out_cudnn(model.graph) == 1
    x = normal(2, 4, FEATURES)
    y, hidden = run(model, ["y", "hidden"], {"x": x})
    used_states = states if mode == "lstm" else states[:1]
    for row, length in enumerate(lengths):
        own_states = [tf.constant(state[:, row : row + 1]) for state in used_states]
        expected, last = run_in_keras(layers, x[row : row + 1, :length], own_states)
        assert_close(y[row, :length], expected[0])
        assert not y[row, length:].any()
        assert_close(hidden[row], last[:, 0])


def lstm(parameters, **options):
    zeros = tf.zeros([1, 2, UNITS])
    outputs = tf.raw_ops.CudnnRNN(
        input=placeholder("x", [None, 2, FEATURES]),
        input_h=zeros,
        input_c=zeros,
        params=parameters,
        **options,
    )
    tf.identity(outputs.output, name="y")


def test_a_frozen_graph_runs_on_a_cpu_unless_it_keeps_its_devices():
    layer = keras_layer("lstm", FEATURES, seed=0)
    source = build(partial(lstm, flat_parameters("lstm", [layer])))
    frozen = ps.freeze(source, outputs="y", verify=True)
    for length in (1, 5):
        x = normal(length, 2, FEATURES)
        expected, *_ = layer(x.swapaxes(0, 1))
        assert_close(run(frozen, "y", {"x": x}), np.swapaxes(expected, 0, 1))
    assert "CudnnRNN" in ops_of(ps.freeze(source, outputs="y", keep_devices=True))


def test_an_input_that_skips_the_kernel_is_refused():
    source = build(lambda: lstm(normal(60), input_mode="skip_input"))
    with pytest.raises(ps.SurgeryError, match="runs only on a GPU"):
        ps.export(source, target="onnx", outputs="y")
    assert "only on a GPU, since 'CudnnRNN'" in " ".join(ps.freeze(source, outputs="y").notes)
