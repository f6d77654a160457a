"""An ensemble feeds its members from common inputs, and sums their outputs by weight."""

import numpy as np
import plain_tensorflow
import pytest
from support import (
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    is_trained,
    normal,
    ops_of,
    placeholder,
    run,
    shared,
    tf,
    variable,
)

import protosurgeon as ps

X = normal(2, 3)
W = normal(3, 3)


@shared("corpus", is_trained)
@pytest.mark.parametrize("format", ["pb", "checkpoint", "saved-model"])
def test_a_real_model_in_an_ensemble_with_itself(case, format, tmp_path):
    expected = dict(zip(case.outputs, case.expected(), strict=True))
    floats = [name for name, value in expected.items() if value.dtype.kind == "f"]
    options = case.loading | {"weights": "0.3,0.7", "output": tmp_path / "out", "format": format}
    if "outputs" in options:
        options["outputs"] = floats
    if not floats:
        with pytest.raises(ps.SurgeryError, match="cannot be summed"):
            ps.ensemble([case.model] * 2, **options)
        return
    ps.ensemble([case.model] * 2, **options)
    runner = run if format == "pb" else plain_tensorflow.run
    values = runner(tmp_path / "out", floats, case.feeds())
    for name, value in zip(floats, values, strict=True):
        assert_close(value, expected[name], case.facts.get("atol", 1e-4))


def video_classifier(folder, weights, scope):
    """Saves a model that reads a queue, and lists its inputs and outputs in collections."""

    def make():
        with tf.name_scope(scope), tf.device("/cpu:1"):
            example = [tf.constant("id"), tf.random.normal([3]), tf.constant(1.0)]
            _, frames, lengths = tf.train.batch(example, batch_size=2)
            scores = frames @ variable("w", weights) / lengths[:, None]
        tf.train.create_global_step()
        tf.add_to_collection("input_batch_raw", frames)
        tf.add_to_collection("num_frames", lengths)
        tf.add_to_collection("predictions", scores)

    checkpoint(folder, make)
    (folder / "model_flags.json").write_text(scope)
    return folder


def test_inputs_and_outputs_from_collections(tmp_path):
    first = video_classifier(tmp_path / "a", W, "first")
    second = video_classifier(tmp_path / "b", W * 5, "second")
    result = ps.ensemble(
        [first, second],
        weights="0.75,0.25",
        input_collections="input_batch_raw,num_frames",
        output_collections="predictions",
        copy="model_flags.json",
        output=tmp_path / "out",
        verify=True,
    )
    assert not [op for op in ops_of(result) if "Queue" in op]
    assert ps.inspect(result).devices == {}
    assert (tmp_path / "out/model_flags.json").read_text() == "second"
    with plain_tensorflow.opened(tmp_path / "out") as (session, _):
        (frames,) = tf.get_collection("input_batch_raw")
        (lengths,) = tf.get_collection("num_frames")
        (scores,) = tf.get_collection("predictions")
        assert frames.name == "first/batch:1"
        assert scores.name == "first/truediv:0"
        assert tf.get_collection("queue_runners") == []
        assert_close(session.run(scores, {frames: X, lengths: [2, 4]}), X @ W * 2 / [[2], [4]])


def classifier(width=3, name="x"):
    def make():
        scores = tf.exp(placeholder(name, (None, width)), name="y")
        tf.argmax(scores, 1, name="label")
        tf.negative(scores, name="z")

    return build(make)


def test_equal_weights_by_default_and_labels_are_left_out():
    result = ps.ensemble([classifier(), classifier(name="other"), classifier()], verify=True)
    assert result.inputs == {"x": "x"}
    assert result.outputs == {"z": "z"}
    assert "Left out 'label'" in " ".join(result.notes)
    assert_close(run(result, "z", {"x": X}), -np.exp(X))


TWO = [classifier(), classifier()]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([classifier()], {}, "two or more"),
        (TWO, {"weights": "1"}, "as many --weights"),
        (TWO, {"weights": "0.5,0.5002"}, "add up to 1.0002"),
        (TWO, {"weights": "nan,1"}, "add up to"),
        (TWO, {"weights": "half,half"}, "numbers"),
        ([classifier(), "absent"], {}, "no model 'absent'"),
        ([classifier(), classifier(width=4)], {}, "shapes differ"),
        ([classifier(), TESTDATA / "a.pb"], {}, "outputs do not match"),
        (TWO, {"outputs": "label"}, "cannot be summed"),
        (TWO, {"output_collections": "predictions"}, "no collection"),
        (TWO, {"output": TESTDATA}, "is not empty"),
        (TWO, {"copy": "absent.json"}, "does not exist"),
    ],
)
def test_refusals(models, options, message, tmp_path):
    options = {"output": tmp_path / "out"} | options
    with pytest.raises(ps.SurgeryError, match=message):
        ps.ensemble(models, **options)
    assert not list(tmp_path.iterdir())


def test_a_variable_without_a_value_is_left_out_unless_it_is_needed(tmp_path):
    to_save = {}

    def make():
        to_save["w"] = variable("w", 2.0)
        y = tf.multiply(placeholder(), to_save["w"], name="y")
        tf.multiply(y, variable("lost", 3.0), name="z")

    source = checkpoint(tmp_path / "in", make, var_list=to_save)
    ps.ensemble([source, source], outputs="y", output=tmp_path / "out")
    stored = [name for name, _ in tf.train.list_variables(str(tmp_path / "out"))]
    assert stored == ["model_0/w", "model_1/w"]
    with pytest.raises(ps.SurgeryError, match=r"'model_0/lost'.* is missing"):
        ps.ensemble([source, source], outputs="z", output=tmp_path / "other")


def test_two_collections_may_hold_one_tensor(tmp_path):
    def make():
        y = tf.multiply(placeholder(), variable("w", 2.0), name="y")
        tf.add_to_collection("p", y)
        tf.add_to_collection("q", y)
        tf.add_to_collection("r", tf.negative(y, name="z"))

    source = checkpoint(tmp_path, make)
    collections = ps.ensemble([source, source], output_collections="p,q,r").collections
    assert collections.names("p") == ["y:0"]
    assert collections.names("q") == ["y:0"]
    assert collections.names("r") == ["z:0"]
