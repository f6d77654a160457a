"""Builds random graphs of [2,3] tensors, full of what the passes rewrite."""

import numpy as np
from support import function, normal, tf

X = normal(2, 3)
W = normal(3, 3)
_MAX_DEPTH = 2

_PLAIN_STEPS = [
    lambda a, b, c: tf.identity(a),
    lambda a, b, c: tf.tanh(a * b),
    lambda a, b, c: a + c,
    lambda a, b, c: c * a,
    lambda a, b, c: tf.ones([2, 3]) * c - c,
    lambda a, b, c: tf.nn.bias_add(a @ W, X[1]) * c,
    lambda a, b, c: tf.transpose(tf.transpose(a)),
    lambda a, b, c: tf.reshape(tf.reshape(a, [-1]), tf.raw_ops.Shape(input=b)),
    lambda a, b, c: tf.zeros_like(a, optimize=False) + tf.cast(_size(b), tf.float32),
]
"""Each makes a tensor of two earlier ones and a constant."""


def call(a, b, c):
    return function(lambda u, v: u - tf.identity(v))(a, b)


def straight_through(a, b, c):
    return a + tf.stop_gradient(tf.sin(b) - a)


def _size(tensor):
    return tf.raw_ops.Size(input=tensor)


def random_tensor(rng, pool, extra_steps, depth=0):
    """Adds some steps to a pool of tensors, and returns one that reads the last."""
    pool = list(pool)

    def nested(*more):
        return random_tensor(rng, [*pool, *more], extra_steps, depth + 1)

    def predicate(a):
        kind = rng.choice(["constant", "value", "size"])
        if kind == "constant":
            return tf.constant(rng.random() < 0.5)
        return a[0, 0] > 0 if kind == "value" else _size(a) > 3

    def loop(a, b, c):
        def body(i, state):
            return i + 1, tf.reshape(nested(state), [2, 3])

        return tf.while_loop(lambda i, _: i < 2, body, (0, tf.reshape(a, [2, 3])))[1]

    steps = [*_PLAIN_STEPS, *extra_steps]
    if depth < _MAX_DEPTH:
        steps += [
            lambda a, b, c: tf.cond(predicate(a), nested, nested),
            lambda a, b, c: tf.cond(predicate(a), lambda: tf.constant(X), nested),
            loop,
        ]
    can_wait = depth == 0 or not tf.control_flow_v2_enabled()  # a function sees no outer node
    for _ in range(rng.randint(2, 8 - 2 * depth)):
        a, b = rng.choices(pool, k=2)
        constant = tf.constant(np.float32(rng.choice([0, 1, 0.5, X, X[0]])))
        awaited = [rng.choice(pool)] if can_wait and rng.random() < 0.25 else []
        with tf.control_dependencies(awaited):
            pool.append(rng.choice(steps)(a, b, constant))
    return pool[-1] + rng.choice(pool)
