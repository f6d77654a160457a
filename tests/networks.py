"""Builds small graphs from an input `x` to an output `y`, and verifies them."""

from support import build, normal, placeholder, tf

import protosurgeon as ps

W = normal(3, 3)


def network(head=tf.identity, weights=W, shape=(None, 3)):
    """Returns the GraphDef of `y = head(x @ w)`. The product is called `hidden`."""

    def make():
        hidden = tf.matmul(placeholder(shape=shape), tf.constant(weights, name="w"), name="hidden")
        tf.identity(head(hidden), name="y")

    return build(make)


def graph_of(compute, shape=(None, 3), dtype="float32", **options):
    """Returns the GraphDef of `y = compute(x)`."""
    return build(lambda: tf.identity(compute(placeholder("x", shape, dtype)), name="y"), **options)


def renamed(graph_def, kept=("x", "y", "hidden")):
    """Returns the model with new names for all other nodes."""
    model = ps.load(graph_def)
    others = [node.name for node in model.graph if node.name not in kept]
    model.graph.rename({name: f"other/{name}" for name in others})
    return model


def verdict(*arguments, **options):
    """Returns the verdict on the one output."""
    (only,) = ps.verify(*arguments, **options).outputs
    return only


def detector(threshold=0.3, box_scale=1.0, bias=-30.0):
    """Returns a detector in which no generated image gives a detection, for its low bias."""

    def make():
        features = tf.tanh(placeholder(shape=(1, 6)))
        logits = tf.nn.bias_add(features @ normal(6, 20), [bias] * 20, name="logits")
        corners = tf.nn.bias_add(features @ normal(6, 40), normal(40), name="corners")
        corners = tf.reshape(corners, (20, 2))
        boxes = tf.concat([corners, corners + 0.1], axis=1)
        scores = tf.sigmoid(logits[0])
        kept = tf.image.non_max_suppression(boxes, scores, 5, score_threshold=threshold)
        tf.multiply(tf.gather(boxes, kept), box_scale, name="boxes")
        tf.gather(scores, kept, name="scores")

    return build(make)
