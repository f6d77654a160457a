"""Tests that --quantize float16 halves a file, in the form that each importer reads."""

import numpy as np
import onnx
import pytest
from runtimes import run_exported
from support import assert_close, normal, run, tf
from targets.exports import IMAGE, exported, graph_of

import protosurgeon as ps

with_both_importers = pytest.mark.parametrize("target", ["unity", "barracuda"])
LAYERS = ("Conv", "ConvTranspose", "Gemm")


def network(x):
    x = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 4, 64) / 8, 2, "SAME") + normal(64))
    x = tf.nn.conv2d_transpose(x, normal(2, 2, 32, 64) / 8, [tf.shape(x)[0], 6, 6, 32], 2)
    x = tf.reshape(tf.tanh(x), [-1, 1152]) @ (normal(1152, 16) / 32) + normal(16)
    return x + tf.gather(normal(16, 16), tf.cast(x[:, 0] > 1000, tf.int32))


def halved(compute, target, folder, **options):
    return exported(graph_of(compute), target, folder, quantize="float16", **options)


def large_constants(path):
    arrays = [onnx.numpy_helper.to_array(one) for one in onnx.load(path).graph.initializer]
    return [array for array in arrays if array.size >= 128]


@with_both_importers
def test_the_file_is_half_the_size_and_nearly_right(target, tmp_path):
    source = graph_of(network)
    whole = ps.export(source, target=target, verify=False).exported
    path = halved(network, target, tmp_path)
    assert path.stat().st_size < 0.52 * len(whole)
    assert [array.dtype for array in large_constants(path)] == [np.float16] * 4
    (actual,) = run_exported(path, target, ["y"], {"x": IMAGE})
    assert actual.dtype == np.float32
    assert_close(actual, run(source, "y", {"x": IMAGE}), atol=0.01)


def test_sentis_gets_each_weight_through_a_cast(tmp_path):
    graph = onnx.load(halved(network, "unity", tmp_path, verify=False)).graph
    halves = {one.name for one in graph.initializer if one.data_type == onnx.TensorProto.FLOAT16}
    consumers = [node.op_type for node in graph.node if halves.intersection(node.input)]
    assert consumers == ["Cast"] * 4


def test_barracuda_gets_the_weights_of_a_layer_as_bare_constants(tmp_path):
    graph = onnx.load(halved(network, "barracuda", tmp_path, verify=False)).graph
    constants = {one.name for one in graph.initializer}
    layers = [node for node in graph.node if node.op_type in LAYERS]
    assert len(layers) == 3
    assert all(constants.issuperset(layer.input[1:]) for layer in layers)


@with_both_importers
@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_a_weight_that_would_overflow_or_vanish_stays(target, scale, tmp_path):
    path = halved(lambda x: tf.reshape(x, [-1, 144]) @ (normal(144, 4) * scale), target, tmp_path)
    assert [array.dtype for array in large_constants(path)] == [np.float32]


@with_both_importers
@pytest.mark.parametrize("method", ["int8", "dynamic"])
def test_eight_bits_are_refused(target, method):
    with pytest.raises(ps.SurgeryError, match="only --quantize float16"):
        ps.export(graph_of(tf.tanh), target=target, quantize=method)
