"""Builds one workload of the benchmarks: python benchmarks/workloads.py NAME FOLDER

Each network takes a function `store(name, value)`, which makes a constant or a variable.
"""

import sys
from pathlib import Path

import large_graphs
import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf

random = np.random.default_rng(0)


def constant(name, value):
    return tf.constant(value, name=name)


def variable(name, value):
    """Returns a variable that is fed its first value, so that the graph stays small."""
    initial = tf.placeholder_with_default(tf.zeros(value.shape), value.shape)
    tf.add_to_collection("feeds", (initial, value))
    is_statistic = name in ("m", "v")
    return tf.Variable(initial, name=name, trainable=not is_statistic, use_resource=False)


def weights(store, name, *shape):
    fan_in = np.prod(shape[:-1])
    return store(name, random.standard_normal(shape, np.float32) / np.float32(np.sqrt(fan_in)))


def convolution(store, x, size, filters, stride=1):
    """Returns a convolution with its batch norm."""
    with tf.variable_scope(None, "conv"):
        kernel = weights(store, "kernel", size, size, int(x.shape[-1]), filters)
        x = tf.nn.conv2d(x, kernel, stride, "SAME")
        gamma, beta, mean, variance = [
            store(name, random.uniform(0.5, 1, filters).astype(np.float32))
            for name in ("g", "b", "m", "v")
        ]
        y, _, _ = tf.nn.fused_batch_norm(x, gamma, beta, mean, variance, is_training=False)
        return y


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
            shortcut = convolution(store, x, 1, 4 * filters, stride) if block == 0 else x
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
    """Builds 100,000 nodes, as frozen dense layers have them."""
    x = tf.placeholder(tf.float32, [None, 4], name="x")
    for layer in range(100_000 // large_graphs.NODES_IN_A_LAYER):
        with tf.name_scope(f"block_{layer // large_graphs.LAYERS_IN_A_BLOCK}/layer_{layer}"):
            kernel = tf.identity(weights(store, "kernel", 4, 4))
            bias = tf.identity(weights(store, "bias", 4))
            x = tf.tanh(tf.nn.bias_add(x @ kernel, bias))
    return tf.identity(x, name="y")


def recurrence(store):
    """Builds 100,000 nodes, as an unrolled recurrence has them."""
    x = tf.placeholder(tf.float32, [None, 4], name="x")
    state = x
    for step in range(20_000):
        with tf.name_scope(f"step_{step}"):
            kernel = tf.identity(weights(store, "kernel", 4, 4))
            state = tf.tanh(state @ kernel + x)
    return tf.identity(state, name="y")


NETWORKS = {
    "cnn": cnn,
    "resnet": resnet,
    "gigabyte": gigabyte,
    "many_nodes": many_nodes,
    "recurrence": recurrence,
}


def write_checkpoint(network, folder):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        y = network(variable)
        if network is not gigabyte:
            tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(y))
        session.run(tf.global_variables_initializer(), dict(graph.get_collection("feeds")))
        graph.clear_collection("feeds")
        tf.train.Saver().save(session, str(folder / "model"))


def write_graph(graph_def, path):
    if path.suffix == ".pbtxt":
        path.write_text(str(graph_def))
    else:
        path.write_bytes(graph_def.SerializeToString())


def write_efficientnet(folder):
    import keras

    keras.applications.EfficientNetB0(weights=None).export(folder)


def write_functions(count, folder):
    """Writes a SavedModel that calls many functions, each with a variable of its own."""

    def step_with(gain):
        return tf2.function(lambda x: tf.sin(x * gain), autograph=False)

    module = tf.Module()
    module.gains = [tf2.Variable(1 + index / 1e6) for index in range(count)]
    steps = [step_with(gain) for gain in module.gains]

    @tf2.function(input_signature=[tf.TensorSpec([None, 4], name="x")], autograph=False)
    def serve(x):
        return {"y": tf.add_n([step(x) for step in steps])}

    tf2.saved_model.save(module, str(folder), serve)


def build(path):
    """Writes the workload that a name such as `cnn.ckpt` or `chain_10000.pb` stands for."""
    kind, _, size = path.stem.rpartition("_")
    if kind == "functions":
        write_functions(int(size), path)
    elif kind in large_graphs.KINDS:
        write_graph(large_graphs.graph_def(kind, int(size)), path)
    elif path.name == "efficientnet":
        write_efficientnet(path)
    elif path.suffix == ".ckpt":
        write_checkpoint(NETWORKS[path.stem], path)
    else:
        with tf.Graph().as_default() as graph:
            NETWORKS[path.stem](constant)
        write_graph(graph.as_graph_def(), path)


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    build(Path(folder, name))
