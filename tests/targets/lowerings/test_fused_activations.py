"""Tests that GELU and hard swish reach a .tflite file as builtins, however they are spelled."""

import keras
import numpy as np
import pytest
from runtimes import litert_ops
from support import normal, tf, tf2
from targets.exports import assert_file_is_right, exported, graph_of

ROOT_2 = np.sqrt(2)


def ops_of_activation(activation, folder):
    """Checks the file of an activation behind a layer, and returns its other ops."""
    source = graph_of(lambda x: activation(x @ normal(4, 8)), (None, 4))
    path = exported(source, "litert", folder, verify=False)
    assert_file_is_right(path, "litert", source, normal(9, 4) * 2)
    return [op for op in litert_ops(path) if op != "FULLY_CONNECTED"]


@pytest.mark.parametrize(
    "gelu",
    [
        tf2.nn.gelu,
        lambda x: tf2.nn.gelu(x, approximate=True),
        keras.activations.gelu,
        lambda x: 0.5 * x * (1 + tf.erf(x / ROOT_2)),
        lambda x: x * (0.5 * (1 + tf.erf(x / ROOT_2))),
        lambda x: (tf.erf(0.70711 * x) + 1) * x * 0.5,
        lambda x: x * (0.5 - tf.erf(-x / ROOT_2) / 2),
    ],
)
def test_gelu_is_one_builtin(gelu, tmp_path):
    assert ops_of_activation(gelu, tmp_path) == ["GELU"]


@pytest.mark.parametrize(
    "hard_swish",
    [
        keras.activations.hard_silu,
        lambda x: x * tf.nn.relu6(x + 3) / 6,
        lambda x: tf.nn.relu6(3 + x) / 6 * x,
        lambda x: x * tf.nn.relu6(x + 3) * 0.5 / 3,
    ],
)
def test_hard_swish_is_one_builtin(hard_swish, tmp_path):
    assert ops_of_activation(hard_swish, tmp_path) == ["HARD_SWISH"]


def test_another_factor_is_kept(tmp_path):
    compute = lambda x: 0.16 * x * tf.nn.relu6(x + 3)
    assert ops_of_activation(compute, tmp_path) == ["HARD_SWISH", "MUL"]


def gelu_whose_gate_has_another_use(x):
    gate = tf.erf(x / ROOT_2)
    return 0.5 * x * (1 + gate) + gate


@pytest.mark.parametrize(
    "other",
    [
        gelu_whose_gate_has_another_use,
        lambda x: x * (0.5 + tf.erf(x / ROOT_2) / 2) + tf.sin(x * 0.5),
        lambda x: 0.5 * x * (1 + tf.erf(x)),
        lambda x: 0.5 * x * (1 - tf.erf(x / ROOT_2)),
        lambda x: 0.5 * (x + 1) * (1 + tf.erf(x / ROOT_2)),
        lambda x: 0.5 * x * (1 + tf.erf(x / ROOT_2 + 1)),
        lambda x: 0.5 * tf.sin(x) * (1 + tf.erf(x / ROOT_2)),
        lambda x: x * tf.nn.relu6(x + 2) / 6,
        lambda x: x * (tf.nn.relu6(x + 3) + 1) / 6,
    ],
)
def test_a_function_that_only_looks_alike_is_left_as_it_is(other, tmp_path):
    assert not {"GELU", "HARD_SWISH"} & set(ops_of_activation(other, tmp_path))
