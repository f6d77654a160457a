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

X, W = normal(2, 3), normal(3, 3)


@shared("corpus", is_trained)
@pytest.mark.parametrize("format", ["pb", "checkpoint", "saved-model"])
def test_a_real_model_in_an_ensemble_with_itself(case, format, tmp_path):
    floats = {
        name: value
        for name, value in zip(case.outputs, case.expected(), strict=True)
        if value.dtype.kind == "f"
    }
    options = case.loading | ({"outputs": list(floats)} if "outputs" in case.loading else {})
    options |= {"weights": "0.3,0.7", "output": tmp_path / "out", "format": format}
    if not floats:
        with pytest.raises(ps.SurgeryError, match="cannot be summed"):
            ps.ensemble([case.model] * 2, **options)
        return
    ps.ensemble([case.model] * 2, **options)
    runner = run if format == "pb" else plain_tensorflow.run
    for actual, expected in zip(
        runner(tmp_path / "out", list(floats), case.feeds()), floats.values(), strict=True
    ):
        assert_close(actual, expected, case.facts.get("atol", 1e-4))


def video_classifier(folder, weights, scope):
    def make():
        with tf.name_scope(scope), tf.device("/cpu:1"):
            _, frames, lengths = tf.train.batch(
                [tf.constant("id"), tf.random.normal([3]), tf.constant(1.0)], 2
            )
            scores = frames @ variable("w", weights) / lengths[:, None]
        tf.train.create_global_step()
        for key, tensor in (
            ("input_batch_raw", frames),
            ("num_frames", lengths),
            ("predictions", scores),
        ):
            tf.add_to_collection(key, tensor)

    checkpoint(folder, make)
    (folder / "model_flags.json").write_text(scope)
    return folder


def test_inputs_and_outputs_from_collections(tmp_path):
    sources = [
        video_classifier(tmp_path / "a", W, "first"),
        video_classifier(tmp_path / "b", W * 5, "second"),
    ]
    collections = {
        "input_collections": "input_batch_raw,num_frames",
        "output_collections": "predictions",
    }
    result = ps.ensemble(
        sources,
        weights="0.75,0.25",
        copy="model_flags.json",
        output=tmp_path / "out",
        verify=True,
        **collections,
    )
    assert not [op for op in ops_of(result) if "Queue" in op]
    assert ps.inspect(result).devices == {}
    assert (tmp_path / "out/model_flags.json").read_text() == "second"
    with plain_tensorflow.opened(tmp_path / "out") as (session, _):
        (frames,), (lengths,), (scores,) = map(
            tf.get_collection, ("input_batch_raw", "num_frames", "predictions")
        )
        assert (frames.name, scores.name, tf.get_collection("queue_runners")) == (
            "first/batch:1",
            "first/truediv:0",
            [],
        )
        assert_close(session.run(scores, {frames: X, lengths: [2, 4]}), X @ W * 2 / [[2], [4]])


def classifier(width=3, name="x"):
    def make():
        tf.argmax(scores := tf.exp(placeholder(name, (None, width)), name="y"), 1, name="label")
        tf.negative(scores, name="z")

    return build(make)


def test_equal_weights_by_default_and_labels_are_left_out():
    result = ps.ensemble([classifier(), classifier(name="other"), classifier()], verify=True)
    assert (result.inputs, result.outputs) == ({"x": "x"}, {"z": "z"})
    assert "Left out 'label'" in " ".join(result.notes)
    assert_close(run(result, "z", {"x": X}), -np.exp(X))


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([classifier()], {}, "two or more"),
        ([classifier()] * 2, {"weights": "1"}, "as many --weights"),
        ([classifier()] * 2, {"weights": "0.5,0.5002"}, "add up to 1.0002"),
        ([classifier()] * 2, {"weights": "nan,1"}, "add up to"),
        ([classifier()] * 2, {"weights": "half,half"}, "numbers"),
        ([classifier(), "absent"], {}, "no model 'absent'"),
        ([classifier(), classifier(4)], {}, "shapes differ"),
        ([classifier(), TESTDATA / "a.pb"], {}, "outputs do not fit"),
        ([classifier()] * 2, {"outputs": "label"}, "cannot be summed"),
        ([classifier()] * 2, {"output_collections": "predictions"}, "no collection"),
        ([classifier()] * 2, {"output": TESTDATA}, "in use"),
        ([classifier()] * 2, {"copy": "absent.json"}, "not there"),
    ],
)
def test_refusals(models, options, message, tmp_path):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.ensemble(models, **{"output": tmp_path / "out", **options})
    assert not list(tmp_path.iterdir())


def test_a_variable_without_a_value_is_left_out_unless_it_is_needed(tmp_path):
    def make():
        saved["w"] = variable("w", 2.0)
        tf.multiply(
            tf.multiply(placeholder(), saved["w"], name="y"), variable("lost", 3.0), name="z"
        )

    saved = {}
    sources = [checkpoint(tmp_path / "in", make, var_list=saved)] * 2
    ps.ensemble(sources, outputs="y", output=tmp_path / "out")
    assert [name for name, _ in tf.train.list_variables(str(tmp_path / "out"))] == [
        "model_0/w",
        "model_1/w",
    ]
    with pytest.raises(ps.SurgeryError, match=r"'model_0/lost'.* is missing"):
        ps.ensemble(sources, outputs="z", output=tmp_path / "other")


def test_two_collections_may_hold_one_tensor(tmp_path):
    def make():
        y = tf.multiply(placeholder(), variable("w", 2.0), name="y")
        for key, tensor in (("p", y), ("q", y), ("r", tf.negative(y, name="z"))):
            tf.add_to_collection(key, tensor)

    source = checkpoint(tmp_path, make)
    records = ps.ensemble([source, source], output_collections="p,q,r").collections
    assert [records.names(key) for key in "pqr"] == [["y:0"], ["y:0"], ["z:0"]]
