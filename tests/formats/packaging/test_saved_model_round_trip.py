"""An unedited SavedModel is written as it was, and any edit is noticed."""

import os
import shutil
import stat

import numpy as np
import pytest
from fresh_process import run_fresh
from support import (
    assert_close,
    build,
    normal,
    placeholder,
    saved_module,
    shared,
    tf,
    tf2,
    variable,
    warnings_of_saving,
)

import protosurgeon as ps

X = normal(2, 3)
needs_modes = pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def modes_in(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def source(tmp_path):
    gain = tf2.Variable(2.0, name="gain")
    serve = lambda x: {"y": tf.nn.relu(x * gain)}
    folder = saved_module(tmp_path / "source", serve, tf.TensorSpec([None, 3], name="x"), gain=gain)
    (folder / "assets.extra").mkdir()
    (folder / "assets.extra/warmup").write_text("requests")
    (folder / "assets/unnamed.txt").write_text("words")
    (folder / "keras_metadata.pb").write_text("config")
    return folder


def served(folder):
    return tf2.saved_model.load(str(folder)).signatures["serving_default"](x=X)["y"].numpy()


@shared("corpus", lambda facts: facts["kind"] == "saved_model")
def test_real_models_round_trip(case, tmp_path):
    options = {"signature": case.facts.get("signature")}
    if "tags" in case.facts:
        options["tags"] = ",".join(case.facts["tags"])
    ps.convert(case.model, output=tmp_path, format="saved-model", **options)
    assert files_in(tmp_path) == files_in(ps.load(case.model, **options).origin.file.parent)
    assert not ps.diff(case.model, tmp_path, **options)


def test_looking_is_no_edit(source, tmp_path):
    model = ps.load(source)
    for graph in model.graph.with_bodies():
        assert [tensor.shape for node in graph for tensor in node.outputs]
    assert warnings_of_saving(model.copy(), tmp_path / "out") == []
    assert files_in(tmp_path / "out") == files_in(source)


@pytest.mark.slow
def test_keras_loads_a_converted_model(tmp_path):
    pytest.importorskip("tf_keras")
    script = """
import sys, numpy as np, tensorflow as tf, tf_keras as keras, protosurgeon as ps
source, result = sys.argv[1:]
model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2, "tanh")])
model.save(source)
ps.convert(source, output=result, format="saved-model")
x = np.ones((1, 3), "float32")
again = keras.models.load_model(result)
assert again.layers[0].get_config() == model.layers[0].get_config()
assert np.allclose(again(x), model(x), atol=1e-6)
loaded = tf.saved_model.load(result)
assert np.allclose(loaded(x), model(x), atol=1e-6)
"""
    run_fresh(script, tmp_path / "source", tmp_path / "result")


def relu_of(model):
    return next(node for body in model.graph.with_bodies() for node in body.find(op="Relu"))


def write_into_a_body(model):
    relu_of(model).proto.op = "Elu"


def write_into_a_function_def(model):
    for function in model.graph.library.values():
        for proto in function.proto.node_def:
            if proto.op == "Relu":
                proto.op = "Elu"


@pytest.mark.parametrize("edit", [write_into_a_body, write_into_a_function_def])
def test_a_raw_write_is_an_edit(edit, source, tmp_path):
    model = ps.load(source)
    edit(model)
    notes = warnings_of_saving(model, tmp_path / "out")
    assert_close(served(tmp_path / "out"), np.where(X > 0, X * 2, np.expm1(X * 2)))
    assert notes == ["Left out 'keras_metadata.pb', which would describe the unedited model."]
    files = files_in(tmp_path / "out")
    assert files["assets.extra/warmup"] == b"requests"
    assert files["assets/unnamed.txt"] == b"words"
    assert not {"keras_metadata.pb", "fingerprint.pb"} & files.keys()


def test_other_values_replace_only_the_checkpoint(source, tmp_path):
    gain = tf2.Variable(5.0)
    other = tf2.train.Checkpoint(gain=gain).write(str(tmp_path / "other"))
    ps.convert(source, checkpoint=other, output=tmp_path / "out", format="saved-model")
    assert_close(served(tmp_path / "out"), np.maximum(X * 5, 0))
    before = files_in(source)
    after = files_in(tmp_path / "out")
    changed = {name.split("/")[0] for name in before if before[name] != after.get(name)}
    assert changed == {"variables", "fingerprint.pb"}


def test_an_edit_in_place_removes_what_describes_the_old_model(source):
    ps.optimize(source, output=source, format="saved-model", force=True)
    assert_close(served(source), np.maximum(X * 2, 0))
    assert not {"keras_metadata.pb", "fingerprint.pb"} & files_in(source).keys()


def test_a_source_that_is_gone_is_written_from_memory(tmp_path):
    spec = tf.TensorSpec([None, 3], name="x")
    model = ps.load(saved_module(tmp_path / "source", lambda x: {"y": -x}, spec))
    shutil.rmtree(tmp_path / "source")
    (note,) = warnings_of_saving(model, tmp_path / "out")
    assert "was deleted" in note
    assert_close(served(tmp_path / "out"), -X)


def test_other_graphs_stay_until_an_edit(tmp_path):
    def make():
        x = placeholder()
        y = tf.identity(x * variable("gain", 2.0))
        signatures = {"serving_default": tf.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder = tf.saved_model.Builder(str(tmp_path / "source"))
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.add_meta_graph(["serve", "gpu"], signatures)
        builder.save()

    build(make)
    ps.convert(tmp_path / "source", output=tmp_path / "same", format="saved-model")
    assert files_in(tmp_path / "same") == files_in(tmp_path / "source")
    edited = ps.optimize(tmp_path / "source", output=tmp_path / "edited", format="saved-model")
    assert "Left out the graph tagged 'serve,gpu'" in " ".join(edited.notes)


def test_another_format_names_what_it_cannot_hold(source, tmp_path):
    (note,) = ps.convert(source, output=tmp_path / "out", format="checkpoint").notes
    assert note.endswith("the object graph, 'keras_metadata.pb', 'assets.extra'.")


@needs_modes
@pytest.mark.parametrize("verb", [ps.convert, ps.optimize])
def test_private_files_stay_private(verb, source, tmp_path):
    for name in files_in(source):
        (source / name).chmod(0o600)
    verb(source, output=tmp_path / "out/folder", format="saved-model")
    ps.freeze(source, output=tmp_path / "out/frozen.pb")
    assert modes_in(tmp_path / "out") == {0o600}


@needs_modes
def test_a_link_that_leads_out_is_named_and_not_followed(source, tmp_path):
    (tmp_path / "other.txt").write_text("not the model's")
    (source / "assets.extra/link").symlink_to(tmp_path / "other.txt")
    (note,) = warnings_of_saving(source, tmp_path / "out")
    assert "'assets.extra/link'" in note
    assert not (tmp_path / "out/assets.extra/link").exists()
