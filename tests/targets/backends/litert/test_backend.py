"""Tests what LiteRT's converter would get wrong."""

import os
from dataclasses import replace

import numpy as np
import pytest
from support import normal, tf
from targets.exports import assert_file_is_right, exported, graph_of, path_for

import protosurgeon as ps
from protosurgeon.runtime import converters, litert_files
from protosurgeon.targets import catalog


def test_an_l2_normalization_keeps_its_epsilon(tmp_path):
    source = graph_of(lambda x: tf.nn.l2_normalize(x, -1, epsilon=1e-4), [1, 4])
    tiny = np.full((1, 4), 1e-4, np.float32)
    assert_file_is_right(exported(source, "litert", tmp_path), "litert", source, tiny)


def test_a_crash_of_the_interpreter_is_a_refusal(monkeypatch, tmp_path):
    # Without its lowering, LiteRT takes the bytes for quantized floats, and aborts.
    target = catalog.TARGETS["litert"]
    monkeypatch.setitem(catalog.TARGETS, "litert", replace(target, limits=()))
    source = graph_of(lambda x: tf.equal(x, x[:1]), [2, 3], "uint8")
    with pytest.raises(ps.SurgeryError, match="LiteRT cannot run the model: it crashed"):
        exported(source, "litert", tmp_path)
    assert not path_for("litert", tmp_path).exists()


def test_a_crash_of_the_converter_is_a_refusal_that_says_how_to_find_its_cause(monkeypatch):
    def crash(*arguments, **options):
        converters.isolated("The LiteRT converter failed", os.abort)

    monkeypatch.setattr(litert_files, "to_litert", crash)
    with pytest.raises(ps.SurgeryError, match=r"crashed.*reduce --target litert"):
        ps.export(graph_of(tf.tanh, [2]), target="litert")


def test_weights_are_aligned_to_sixteen_bytes():
    kernels = [normal(3, 5), normal(5, 7), normal(7, 9)]
    source = graph_of(lambda x: tf.sin(tf.sin(x @ kernels[0]) @ kernels[1]) @ kernels[2], [1, 3])
    data = ps.export(source, target="litert", verify=False).exported
    assert [data.index(kernel.T.tobytes()) % 16 for kernel in kernels] == [0, 0, 0]
