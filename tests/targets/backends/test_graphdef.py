"""Tests how a GraphDef is spelled for an old TensorFlow."""

from functools import partial

import pytest
from support import tf
from targets.exports import IMAGE, assert_file_is_right, exported, graph_of

import protosurgeon as ps


def pooling_in_functions(padding):
    def compute(x):
        pool = partial(tf.nn.max_pool, ksize=2, strides=1, padding=padding)
        return tf.cond(x[0, 0, 0, 0] > 0, lambda: pool(x), lambda: pool(-x))

    return graph_of(compute, IMAGE.shape, v1_flow=False)


def test_a_newer_attr_at_its_default_is_dropped_in_functions_too(tmp_path):
    source = pooling_in_functions("SAME")
    path = exported(source, "tf1.15", tmp_path)
    assert b"explicit_paddings" in source.SerializeToString()
    assert b"explicit_paddings" not in path.read_bytes()
    assert_file_is_right(path, "tf1.15", source, IMAGE)


def test_a_newer_attr_with_another_value_is_refused():
    source = pooling_in_functions([[0, 0], [1, 0], [0, 0], [0, 0]])
    with pytest.raises(ps.SurgeryError, match=r"MaxPool\) has explicit_paddings=\[0, 0, 1"):
        ps.export(source, target="tf1.15")
