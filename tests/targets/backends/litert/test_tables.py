"""Tests lookup tables, of which LiteRT has only those from strings to int64 and back."""

import numpy as np
import pytest
from runtimes import run_exported
from support import saved_module, tf2
from targets.exports import exported

WORDS = np.array([b"a", b"unknown", b"c", b"b"], object)


def table(keys, values, default):
    initializer = tf2.lookup.KeyValueTensorInitializer(keys, values)
    return tf2.lookup.StaticHashTable(initializer, default)


def result_of(compute, x, tables, folder):
    spec = tf2.TensorSpec([None], tf2.constant(x).dtype, "x")
    source = saved_module(folder / "source", lambda x: {"y": compute(x)}, spec, tables=tables)
    (y,) = run_exported(exported(source, "litert", folder), "litert", ["y"], {"x": x})
    return y.tolist()


@pytest.mark.parametrize(
    ("values", "default"), [([4, 5, 6], -1), ([0.5, 1.5, 2.5], 9.0), ([b"x", b"yy", b"z"], b"?")]
)
def test_strings_map_to_any_dtype(values, default, tmp_path):
    words = table(["c", "a", "b"], values, default)
    expected = [values[1], default, values[0], values[2]]
    assert result_of(words.lookup, WORDS, [words], tmp_path) == expected


def test_two_tables_stay_apart(tmp_path):
    tens = table(["a", "b"], np.int64([10, 20]), 0)
    ones = table(["c", "b"], np.int64([5, 6]), 0)
    total = result_of(lambda x: tens.lookup(x) + ones.lookup(x), WORDS, [tens, ones], tmp_path)
    assert total == [10, 0, 5, 26]


def test_a_loop_looks_up_strings(tmp_path):
    words = table(["a", "b"], [1, 2], 0)
    compute = lambda x: tf2.map_fn(words.lookup, x, fn_output_signature=tf2.int32)
    assert result_of(compute, WORDS, [words], tmp_path) == [1, 0, 0, 2]


def test_a_branch_in_a_loop_looks_up_integers(tmp_path):
    successors = table(np.int64([5, 2, 3]), np.int64([3, 1, 2]), -4)

    def step(x):
        return [tf2.cond(x[0] > 1, lambda: successors.lookup(x), lambda: x - 1)]

    compute = lambda x: tf2.while_loop(lambda x: x[0] > 0, step, [x])[0]
    assert result_of(compute, np.int64([5, 2]), [successors], tmp_path) == [0, -5]
