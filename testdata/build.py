"""Builds the small models in this folder: python testdata/build.py"""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

HERE = Path(__file__).parent


def weights(name, *shape):
    """Returns a constant of random values, which its name seeds."""
    random = np.random.default_rng(list(name.encode()))
    fan_in = np.prod(shape[:-1])
    return tf.constant(random.normal(0, 1 / np.sqrt(fan_in), shape), tf.float32, name=name)


def dense(x, units, scope):
    with tf.name_scope(scope):
        product = tf.matmul(x, weights("kernel", int(x.shape[-1]), units))
        return tf.nn.bias_add(product, weights("bias", units))


def classifier(filters):
    image = tf.placeholder(tf.float32, [None, 8, 8, 3], name="image")
    with tf.name_scope("conv"):
        x = tf.nn.conv2d(image, weights("kernel", 3, 3, 3, filters), strides=2, padding="SAME")
        scale = weights("gamma", filters)
        offset = weights("beta", filters)
        mean = weights("mean", filters)
        variance = tf.constant(np.linspace(0.5, 2, filters), tf.float32, name="variance")
        x, _, _ = tf.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)
        x = tf.nn.relu6(x)
    flat = tf.reshape(x, [-1, 16 * filters], name="flat")
    tf.identity(dense(flat, 4, "dense"), name="logits")


def decoder():
    z = tf.placeholder(tf.float32, [None, 4], name="z")
    step = weights("step", 4, 4)
    _, state = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ step)), (0, z))
    tf.nn.softmax(dense(state, 2, "dense"), name="probs")


def trainable(seed):
    """Builds a classifier with what training needs: a flag, dropout, a loss and an optimizer."""
    image = tf.placeholder(tf.float32, [None, 8, 8, 3], name="image")
    is_training = tf.placeholder(tf.bool, [], name="is_training")
    keep_prob = tf.placeholder(tf.float32, [], name="keep_prob")
    labels = tf.placeholder(tf.int32, [None], name="labels")
    random = np.random.default_rng(seed)
    kernel = tf.Variable(random.normal(0, 0.1, (192, 4)), name="dense/kernel", dtype=tf.float32)
    bias = tf.Variable(random.normal(0, 0.1, 4), name="dense/bias", dtype=tf.float32)
    flat = tf.reshape(image, [-1, 192], name="flat")
    flat = tf.cond(is_training, lambda: tf.nn.dropout(flat, rate=1 - keep_prob), lambda: flat)
    logits = tf.nn.bias_add(flat @ kernel, bias, name="logits")
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = tf.reduce_mean(losses, name="loss")
    tf.train.GradientDescentOptimizer(0.1).minimize(loss, name="train")


def write_checkpoint(name, seed):
    with tf.Graph().as_default(), tf.Session() as session:
        trainable(seed)
        session.run(tf.global_variables_initializer())
        tf.train.Saver(save_relative_paths=True).save(session, str(HERE / name / "model"))


def write_graph(name, build):
    with tf.Graph().as_default() as graph:
        build()
    (HERE / name).write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))


if __name__ == "__main__":
    tf.disable_v2_behavior()
    write_graph("a.pb", lambda: classifier(4))
    write_graph("b.pb", lambda: classifier(6))
    write_graph("dec.pb", decoder)
    write_checkpoint("run1", seed=1)
    write_checkpoint("run2", seed=2)
