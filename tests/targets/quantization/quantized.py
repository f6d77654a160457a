"""Builds small models, quantizes them, and looks into the files with LiteRT's own interpreter."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from support import normal, run, tf
from targets.exports import graph_of

import protosurgeon as ps
from protosurgeon.targets.quantization.tflite.network import Network

INF = float("inf")
IMAGE_SHAPE = (None, 8, 8, 4)
IMAGES = normal(16, 8, 8, 4)
OTHER_IMAGES = normal(16, 8, 8, 4, seed=1)


def convolve(x, channels=8, size=1, seed=0, gains=1):
    """Returns a convolution that keeps the magnitude of its input, times a gain a channel."""
    fan_in = size * size * x.shape[-1]
    kernel = normal(size, size, x.shape[-1], channels, seed=seed) * gains / np.sqrt(fan_in)
    return tf.nn.conv2d(x, kernel.astype(np.float32), 1, "SAME")


def dense(x, units, seed=0):
    return x @ (normal(x.shape[-1], units, seed=seed) / np.float32(np.sqrt(x.shape[-1])))


def on_images(compute):
    return graph_of(compute, IMAGE_SHAPE)


def quantized(source, x=IMAGES, **options):
    """Exports a model in int8, calibrated on `x`, unless the options say otherwise."""
    defaults = {"quantize": "int8", "feeds": None if x is None else {"x": x}, "verify": False}
    return ps.export(source, target="litert", **{**defaults, **options})


def run_file(result, /, **feeds):
    """Returns the outputs of a file, as an app gets them through its signature."""
    return Interpreter(model_content=result.exported).get_signature_runner()(**feeds)


def relative_error(result, source, x=OTHER_IMAGES):
    """Returns the mean error of `y` against TensorFlow, as a share of its mean magnitude."""
    expected = run(source, "y", {"x": x})
    actual = run_file(result, x=x)["y"]
    assert actual.shape == expected.shape
    return np.abs(actual - expected).mean() / np.abs(expected).mean()


def operators(result, kind=None):
    """Returns the operators in all subgraphs of a file, or those of one kind."""
    subgraphs = Network.parse(result.exported).subgraphs
    return [op for one in subgraphs for op in one.operators if kind in (None, op.kind)]


def output_dtypes(result, kind):
    return [operator.output.dtype for operator in operators(result, kind)]
