"""The trials reach the shapes and values at which models differ."""

import numpy as np
import pytest
from networks import W, graph_of, network, renamed, verdict
from support import build, function, normal, placeholder, tf

import protosurgeon as ps


@pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["graph", "function"])
def test_generated_inputs_suit_their_use(wrap):
    def body(with_extras):
        y = wrap(lambda ids: tf.gather(normal(3, 5), ids))(placeholder("ids", (None, 50), "int32"))
        if with_extras:
            y = tf.nn.dropout(y, keep_prob=placeholder("p", None))
            y = tf.cond(placeholder("training", (), "bool"), lambda: y * 2, lambda: y)
        tf.identity(tf.ensure_shape(y, (7, 50, 5)), name="y")

    assert (
        verdict(build(lambda: body(True)), build(lambda: body(False)), batch_size=7).status
        == "match"
    )


def ids():
    return placeholder("ids", [None, 4], "int32")


def embedded(rows):
    return tf.gather(normal(1000, 2) * (np.arange(1000) < rows)[:, None], ids())


def branch_on_a_flag(value):
    return tf.cond(placeholder("wide", (), "bool"), lambda: tf.constant(value), lambda: 1.0)


def masked(smallest):
    tokens = ids()
    return tf.gather(normal(9), tokens) * tf.cast(tokens >= smallest, tf.float32)


def with_a_default(value):
    return placeholder() / tf.placeholder_with_default(value, [], name="temperature")


def case_with_first_branch(factor):
    x = placeholder()
    branches = [lambda: x * factor, lambda: x + 1, lambda: x - 1, lambda: -x]
    return tf.switch_case(placeholder("k", (), "int32"), branches)


def image():
    return placeholder(shape=(None, None, None, 3))


def integers():
    return placeholder(shape=[None], dtype="int32")


def mask():
    return placeholder(shape=(None, 30), dtype="bool")


def texts():
    return placeholder(shape=[None], dtype="string")


def resized(axes):
    x = image()
    return tf.image.resize_bilinear(x, tf.gather(tf.shape(x), axes))


def power(exponent):
    return placeholder() * tf.cast(placeholder("k", (), "int32"), tf.float32) ** exponent


def length_of(index):
    sequences = [placeholder(name, (None, None)) for name in ("question", "context")]
    length = tf.cast(tf.shape(sequences[index])[1], tf.float32)
    return tf.reduce_sum(tf.concat(sequences, axis=1)) / length


HIDDEN = {
    "inputs of unequal lengths": (length_of, 0, 1),
    "the true branch": (branch_on_a_flag, 2.0, 3.0),
    "the first branch of a case": (case_with_first_branch, 2.0, 3.0),
    "a default": (with_a_default, 1.0, 2.0),
    "a lone integer": (power, 1, 2),
    "the last rows of a table": (embedded, 1000, 999),
    "a mask on padding": (masked, 0, 1),
    "batch 2": (lambda shape: tf.reshape(placeholder(), shape), [-1, 3, 1], [2, -1, 1]),
    "odd sizes": (lambda mode: tf.nn.max_pool2d(image(), 2, 2, mode), "SAME", "VALID"),
    "unequal sizes": (resized, [1, 2], [2, 1]),
    "long sequences": (lambda most: placeholder(shape=(None, None))[:, :most], 1000, 100),
    "pixels": (lambda act: act(placeholder() / 25), tf.nn.relu6, tf.nn.relu),
    "positive only": (lambda act: act(tf.log(placeholder(shape=(2, 30)))), tf.tanh, tf.sin),
    "tiny": (lambda least: tf.nn.l2_normalize(placeholder(), 1, least), 1e-12, 1e-5),
    "zeros": (lambda op: tf.cast(op(placeholder(), 0.0), tf.int32), tf.greater, tf.greater_equal),
    "ties": (lambda op: op(placeholder()), tf.round, lambda x: tf.floor(x + 0.5)),
    "negative integers": (lambda op: op(integers(), 2), tf.floordiv, tf.truncatediv),
    "large integers": (
        lambda dtype: tf.cast(tf.cast(integers(), dtype), "int64"),
        "int32",
        "int16",
    ),
    "integers that a float32 rounds": (
        lambda dtype: tf.cast(tf.cast(integers(), dtype), "int32"),
        "float64",
        "float32",
    ),
    "many rows": (lambda most: placeholder(shape=(None, 64))[:most], 1000, 32),
    "a full mask": (lambda most: tf.count_nonzero(mask(), 1) % most, 31, 30),
    "spaces": (lambda tidy: tf.strings.length(tidy(texts())), tf.strings.strip, tf.identity),
    "accents": (lambda encoding: tf.strings.lower(texts(), encoding), "utf-8", ""),
    "a long text": (lambda most: tf.strings.substr(texts(), 0, most), 10_000, 64),
    "a far threshold": (lambda limit: tf.minimum(placeholder() @ W, limit), 5e4, 6e4),
    "a narrow window": (lambda value: tf.cast(tf.equal(integers(), value), "int32"), 4711, 4712),
}


@pytest.mark.parametrize(("compute", "right", "wrong"), HIDDEN.values(), ids=HIDDEN)
def test_differences_that_plain_inputs_would_hide(compute, right, wrong):
    reference = build(lambda: tf.identity(compute(right), name="y"), v1_flow=False)
    result = build(lambda: tf.identity(compute(wrong), name="y"), v1_flow=False)
    assert ps.verify(reference, reference, outputs="y")
    assert ps.verify(reference, result, outputs="y").differs


def test_labels_get_further_trials():
    def labels(weights):
        return graph_of(lambda x: tf.argmax(x @ weights, 1))

    assert verdict(labels(W), renamed(labels(W + normal(3, 3, seed=1) / 2))).status == "mismatch"


def test_a_trial_on_which_the_reference_gives_nan_is_skipped():
    root = graph_of(tf.sqrt)
    guarded = graph_of(lambda x: tf.sqrt(tf.abs(x)))
    assert verdict(root, guarded).status == "match"
    assert verdict(guarded, root).status == "mismatch"


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_factor_of_sizes_is_never_large(v1_flow):
    def pyramid(grow):
        factor = placeholder("factor", ())
        size = tf.while_loop(lambda size: size > 1, lambda size: size * factor, [100.0])
        tf.identity(grow(tf.reshape(size, [])), name="y")

    reference = build(lambda: pyramid(lambda x: x + x), v1_flow=v1_flow)
    verification = ps.verify(reference, build(lambda: pyramid(lambda x: x * 2), v1_flow=v1_flow))
    assert verification
    assert verification.tried.ranges == 0


def test_an_image_that_is_one_short_of_a_window_is_skipped():
    def convolved(x):
        for size in (9, 1, 5):
            x = tf.nn.conv2d(x, normal(size, size, 1, 1), 1, "VALID")
        return x

    graph_def = graph_of(convolved, (None, None, None, 1))
    assert verdict(graph_def, graph_def).status == "match"


def test_the_same_seed_gives_the_same_verdict():
    models = (network(tf.tanh), network(tf.sin))
    assert ps.verify(*models, seed=3) == ps.verify(*models, seed=3)
    assert verdict(*models, seed=3).error != verdict(*models, seed=4).error


@pytest.mark.slow
def test_values_on_which_a_loop_never_ends_are_skipped():
    def endless_on_pixels(x):
        return tf.while_loop(lambda value: tf.reduce_max(value) > 100, tf.abs, [x])

    assert ps.verify(graph_of(endless_on_pixels), graph_of(endless_on_pixels))


def test_an_assertion_on_the_inputs_is_met():
    def checked(factor):
        x = placeholder(shape=(3, 4), dtype="int32")
        z = placeholder("z", (3, 4), "int32")
        with tf.control_dependencies([tf.debugging.assert_greater(x, z)]):
            tf.multiply(x + z, factor, name="y")

    assert ps.verify(build(lambda: checked(1)), build(lambda: checked(2))).differs
