"""Builds graphs from an input `x` to an output `y`, and exports them."""

import onnx
from runtimes import SUFFIXES, run_exported
from support import assert_close, build, normal, placeholder, run, tf

import protosurgeon as ps

IMAGE = normal(2, 6, 6, 4)


def graph_of(compute, shape=(None, 6, 6, 4), dtype="float32", **options):
    """Returns the GraphDef of `y = compute(x)`. The default shape is that of IMAGE."""

    def make():
        x = placeholder("x", shape, dtype)
        tf.identity(compute(x), name="y")

    return build(make, **options)


def path_for(target, folder):
    return folder / f"model{SUFFIXES.get(target, '.pb')}"


def exported(source, target, folder, **options):
    """Exports a model into a folder, and returns the file's path."""
    path = path_for(target, folder)
    ps.export(source, target=target, output=path, **options)
    return path


def assert_file_is_right(path, target, source, x, atol=1e-4):
    """Asserts that a file gives the same `y` in its runtime as the source does in TensorFlow."""
    (actual,) = run_exported(path, target, ["y"], {"x": x})
    assert_close(actual, run(source, "y", {"x": x}), atol)


def onnx_attrs(path, op):
    """Returns the attributes of each node with this op in an ONNX file."""
    value_of = onnx.helper.get_attribute_value
    nodes = [node for node in onnx.load(path).graph.node if node.op_type == op]
    return [{attr.name: value_of(attr) for attr in node.attribute} for node in nodes]


def transposed_convolution(x, kernel_size):
    """Doubles an image's height and width, with SAME padding."""
    _, height, width, channels = x.shape
    kernel = normal(*kernel_size, 3, channels)
    sizes = [tf.shape(x)[0], height * 2, width * 2, 3]
    return tf.nn.conv2d_transpose(x, kernel, sizes, strides=2, padding="SAME")
