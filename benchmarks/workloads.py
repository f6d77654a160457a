"""Builds one workload: python benchmarks/workloads.py NAME FOLDER"""

import sys
from pathlib import Path

import numpy as np
import shapes
import tensorflow.compat.v1 as tf

random = np.random.default_rng(0)


def constant(name, value):
    return tf.constant(value, name=name)


def weights(store, name, *shape):
    return store(
        name,
        random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[:-1]) or 1)),
    )


def convolution(store, x, size, filters, stride=1):
    with tf.variable_scope(None, "conv"):
        x = tf.nn.conv2d(
            x, weights(store, "kernel", size, size, int(x.shape[-1]), filters), stride, "SAME"
        )
        parameters = (
            store(name, random.uniform(0.5, 1, filters).astype("f"))
            for name in ("g", "b", "m", "v")
        )
        return tf.nn.fused_batch_norm(x, *parameters, is_training=False)[0]


def head(store, x, classes):
    logits = tf.reduce_mean(x, [1, 2]) @ weights(store, "dense", int(x.shape[-1]), classes)
    return tf.identity(logits, name="y")


def cnn(store):
    x = tf.placeholder(tf.float32, [None, 32, 32, 3], name="x")
    for filters in (16, 32, 64):
        x = tf.nn.relu(convolution(store, x, 3, filters, 2))
    return head(store, x, 10)


def resnet(store):
    x = tf.placeholder(tf.float32, [None, 224, 224, 3], name="x")
    x = tf.nn.max_pool2d(tf.nn.relu(convolution(store, x, 7, 64, 2)), 3, 2, "SAME")
    for filters, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and filters > 64 else 1
            shortcut = x if block else convolution(store, x, 1, 4 * filters, stride)
            x = tf.nn.relu(convolution(store, x, 1, filters, stride))
            x = tf.nn.relu(convolution(store, x, 3, filters))
            x = tf.nn.relu(convolution(store, x, 1, 4 * filters) + shortcut)
    return head(store, x, 1000)


def gigabyte(store):
    x = tf.placeholder(tf.float32, [None, 4096], name="x")
    for layer in range(16):
        x = tf.nn.relu(x @ weights(store, f"kernel_{layer}", 4096, 4096))
    return tf.identity(x, name="y")


def many_nodes(store):
    """100,000 nodes, as frozen dense layers have them."""
    x = tf.placeholder(tf.float32, [None, 4], name="x")
    for layer in range(100_000 // 7):
        with tf.name_scope(f"block_{layer // 100}/layer_{layer}"):
            kernel, bias = (
                tf.identity(weights(store, "kernel", 4, 4)),
                tf.identity(weights(store, "bias", 4)),
            )
            x = tf.tanh(tf.nn.bias_add(x @ kernel, bias))
    return tf.identity(x, name="y")


def variable(name, value):
    """Fed its value through a placeholder, so that the graph stays small."""
    initial = tf.placeholder_with_default(tf.zeros(value.shape), value.shape)
    tf.add_to_collection("feeds", (initial, value))
    return tf.Variable(initial, name=name, trainable=name not in ("m", "v"), use_resource=False)


def checkpoint(network, folder):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        y = network(variable)
        if network is not gigabyte:
            tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(y))
        session.run(tf.global_variables_initializer(), dict(graph.get_collection("feeds")))
        graph.clear_collection("feeds")
        tf.train.Saver().save(session, str(folder / "model"))


def build(name, folder):
    kind, _, size = Path(name).stem.rpartition("_")
    if kind == "functions":
        shapes.save_functions(int(size), folder / name)
        return
    if size.isdecimal():
        graph_def = shapes.graph_def(kind, int(size))
        (folder / name).write_bytes(
            str(graph_def).encode() if name.endswith("txt") else graph_def.SerializeToString()
        )
        return
    if name == "efficientnet":
        import keras

        keras.applications.EfficientNetB0(weights=None).export(folder / name)
        return
    if name.endswith(".ckpt"):
        checkpoint(globals()[Path(name).stem], folder / name)
        return
    network = globals()[Path(name).stem]
    with tf.Graph().as_default() as graph:
        network(constant)
    (folder / name).write_bytes(graph.as_graph_def().SerializeToString())


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
