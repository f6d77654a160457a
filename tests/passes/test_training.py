import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, saved_module, tf, tf2

import protosurgeon as ps

X = normal(2, 3)


def noise(x):
    return tf.random.uniform(tf.shape(x))


def dropout_by_rate(x, keep):
    rate = 1 - keep
    return x * (1 / (1 - rate)) * tf.cast(noise(x) >= rate, tf.float32)


GENERATIONS = {
    "0.x": lambda x, keep: x * tf.reciprocal(keep) * tf.floor(keep + noise(x)),
    "1.12": lambda x, keep: tf.div(x, keep) * tf.floor(keep + noise(x)),
    "1.15": dropout_by_rate,
    "2": lambda x, keep: tf2.nn.dropout(x, 1 - keep),
    "stateless": lambda x, keep: tf2.nn.experimental.stateless_dropout(x, 1 - keep, [1, 2]),
    "spatial": lambda x, keep: tf2.nn.dropout(x, 1 - keep, [1, 3]),
}
KEEPS = {"constant": lambda: tf.constant(0.7), "fed": lambda: placeholder("p", ())}


def with_dropout(dropout, keep):
    return build(lambda: tf.exp(dropout(tf.sin(placeholder()), keep()), name="y"))


@pytest.mark.parametrize("dropout", GENERATIONS.values(), ids=GENERATIONS)
@pytest.mark.parametrize("keep", KEEPS.values(), ids=KEEPS)
def test_dropout_goes_only_on_request(dropout, keep):
    graph_def = with_dropout(dropout, keep)
    result = ps.optimize(graph_def, outputs="y", inference=True, verify=True)
    assert ops_of(result) == ["Placeholder", "Sin", "Exp"]
    assert len(ps.optimize(graph_def, outputs="y").graph) > 3


@pytest.mark.parametrize(
    "lookalike",
    [
        lambda x, keep: x * 3 * tf.floor(keep + noise(x)),
        lambda x, keep: x / keep * tf.floor(keep + tf.random.uniform([3], maxval=5)),
        lambda x, keep: x / keep * tf.floor(keep + tf.sigmoid(x)),
    ],
)
def test_what_only_looks_like_dropout_stays(lookalike):
    source = with_dropout(lookalike, KEEPS["constant"])
    assert "Floor" in ops_of(ps.optimize(source, inference=True))


def test_a_named_keep_probability_stays_an_input():
    source = with_dropout(GENERATIONS["1.12"], KEEPS["fed"])
    result = ps.optimize(source, inputs="x,p", inference=True)
    assert "RandomUniform" in ops_of(result)
    assert "The result is random" in result.notes[-1]


@pytest.mark.parametrize("name", ["is_training", "Placeholder_3"])
@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_flag_is_pinned_to_false_and_not_to_its_default(name, v1_flow):
    def make():
        x = placeholder()
        flag = tf.placeholder_with_default(True, (), name=name)
        y = tf.cond(flag, lambda: tf.nn.dropout(x, rate=0.5), lambda: x * 2)
        tf.identity(tf.cond(placeholder("mirror", (), "bool"), lambda: -y, lambda: y), name="y")

    result = ps.optimize(build(make, v1_flow=v1_flow), outputs="y", inference=True, verify=True)
    assert list(result.inputs) == ["x", "mirror"]
    assert_close(run(result, "y", {"x": X, "mirror": True}), X * -2)


def test_a_norm_in_training_mode_is_reported():
    def make():
        y, _, _ = tf.nn.fused_batch_norm(placeholder(shape=(2, 1, 1, 3)), X[0], X[1])
        tf.identity(y, name="y")

    assert "statistics of the batch" in ps.optimize(build(make), inference=True).notes[-1]


FLAG_NAMES = ["is_training", "isTrain", "istraining", "phase_train", "net/TRAINING"]
OTHER_NAMES = ["constrain_output", "use_trained", "pretrain", "not_training"]


@pytest.mark.parametrize("name", FLAG_NAMES + OTHER_NAMES)
def test_only_a_flag_that_is_named_after_training_is_pinned(name):
    def make():
        x = placeholder()
        tf.identity(tf.cond(placeholder(name, [], "bool"), lambda: x * 2, lambda: -x), name="y")

    is_pinned = name not in ps.optimize(build(make), inference=True).inputs
    assert is_pinned == (name in FLAG_NAMES)


def test_a_flag_is_pinned_to_the_side_that_does_not_train():
    def make():
        x = placeholder(shape=(None, 2, 2, 3))
        keep = placeholder("keep_prob", ())

        def head(is_training):
            moving = () if is_training else (normal(3), normal(3) ** 2)
            y, _, _ = tf.nn.fused_batch_norm(
                x, normal(3), normal(3), *moving, is_training=is_training
            )
            return tf.nn.dropout(y, keep)

        y = tf.cond(placeholder("is_test", (), "bool"), lambda: head(False), lambda: head(True))
        flag = placeholder("head", (), "bool")
        tf.cond(flag, lambda: tf.nn.dropout(y, keep), lambda: tf.nn.dropout(-y, keep), name="y")

    result = ps.optimize(build(make), outputs="y/Merge", inference=True)
    feeds = {"x": normal(2, 2, 2, 3), "head": True}
    expected = run(build(make), "y/Merge", feeds | {"is_test": True, "keep_prob": 1})
    assert_close(run(result, "y/Merge", feeds), expected)


def test_a_rate_that_serves_another_end_stays_an_input():
    def make():
        progress = placeholder("progress", ())
        tf.multiply(tf.nn.dropout(placeholder(), rate=0.5 * progress), 1 + progress, name="y")

    result = ps.optimize(build(make), outputs="y", inference=True, verify=True)
    assert_close(run(result, "y", {"x": normal(2, 3), "progress": 0.5}), normal(2, 3) * 1.5)


@pytest.mark.parametrize("has_default", [True, False])
def test_a_flag_that_an_ensemble_lists_in_its_signature_is_pinned(has_default, tmp_path):
    def make():
        if has_default:
            flag = tf.placeholder_with_default(True, (), "training")
        else:
            flag = placeholder("training", (), "bool")
        x = placeholder()
        tf.identity(tf.cond(flag, lambda: x * 3, lambda: x * 2), name="y")

    ensemble = ps.ensemble([build(make)] * 2, output=tmp_path, format="saved-model")
    assert "training" in ensemble.inputs
    assert_close(run(ps.export(tmp_path, target="tf1.15"), "y", {"x": X}), X * 2)


@pytest.mark.parametrize(
    ("name", "is_pinned"),
    [("training", True), ("train_phase", True), ("travels_by_train", False), ("train_mask", False)],
)
def test_a_feature_in_a_signature_is_no_training_flag(name, is_pinned, tmp_path):
    specs = [tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([], "bool", name=name)]
    saved_module(tmp_path, lambda x, flag: x + tf.cast(flag, "float32"), *specs)
    assert (name not in ps.optimize(tmp_path, inference=True, verify=True).inputs) == is_pinned


@pytest.mark.parametrize("keep", [lambda: tf.constant(0.7), lambda: placeholder("keep_prob", ())])
def test_dropout_goes_from_a_loop_that_is_handed_its_rate(keep):
    def make():
        share = keep()

        def step(count, state):
            return count + 1, tf.sin(dropout_by_rate(state, share))

        _, last = tf.while_loop(lambda count, _: count < 2, step, [0, placeholder()])
        tf.identity(last, name="y")

    result = ps.optimize(build(make, v1_flow=False), outputs="y", inference=True, verify=True)
    assert "RandomUniform" not in ops_of(result)
    assert_close(run(result, "y", {"x": X}), np.sin(np.sin(X)))
