import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import plain_tensorflow
import pytest
from support import (
    ROOT,
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    cli,
    graph_def_of,
    normal,
    placeholder,
    run,
    saved_module,
    tf,
    tf2,
    variable,
)

import protosurgeon as ps
from protosurgeon.formats.packaging import variables

X = normal(2, 3)
W = normal(3, 3)
FOLDERS = pytest.mark.parametrize("format", ["checkpoint", "saved-model"])


def recurrent(folder, weights, resource=False):
    def make():
        w = variable("w", weights, resource)
        step = lambda i, h: (i + 1, tf.cond(i > 0, lambda: tf.tanh(h @ w), lambda: h * 2))
        _, last = tf.while_loop(lambda i, _: i < 2, step, (0, placeholder()))
        loss = tf.reduce_sum(tf.identity(last, name="y"))
        optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
        optimizer.minimize(loss, tf.train.create_global_step(), name="train")

    return checkpoint(folder, make)


def modern(folder, weights):
    w = tf2.Variable(weights, name="w")
    fixed = tf2.Variable(2.0, trainable=False, name="fixed")
    spec = tf.TensorSpec([None, 3], name="x")
    return saved_module(folder, lambda x: {"y": tf.tanh(x * fixed @ w)}, spec, w=w, fixed=fixed)


def layer(x, weights):
    return np.tanh(2 * x @ weights)


def in_a_fresh_process(folder, feeds, output):
    """Runs and trains a model in plain TensorFlow, and returns the output and the weights."""
    feeds_file = folder.parent / "feeds.npz"
    result_file = folder.parent / "result.npz"
    np.savez(feeds_file, **feeds)
    script = ROOT / "tests/plain_tensorflow.py"
    command = [sys.executable, script, folder, feeds_file, output, result_file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.load(result_file)


def assert_trains(found, trained, untouched=()):
    for name, value in trained.items():
        assert found[f"before/{name}"].tobytes() == value.tobytes()
        assert not np.allclose(found[f"after/{name}"], value)
    for name in untouched:
        assert np.array_equal(found[f"before/{name}"], found[f"after/{name}"])


@pytest.mark.slow
@FOLDERS
def test_a_merge_of_mixed_formats_restores_runs_and_trains(format, tmp_path):
    sources = [
        recurrent(tmp_path / "a", W).parent,
        recurrent(tmp_path / "b", W * 2, resource=True).parent,
        modern(tmp_path / "c", W * 3),
    ]
    ps.merge(
        sources,
        connect=["b/x=a/y", "c/x=b/y"],
        output=tmp_path / "made",
        format=format,
        verify=True,
    )
    found = in_a_fresh_process((tmp_path / "made").rename(tmp_path / "moved"), {"a/x": X}, "c/y")
    assert_close(found["output"], layer(layer(layer(X, W), W * 2), W * 3))
    assert_trains(found, {"a/w": W, "b/w": W * 2, "c/w": W * 3}, ["c/fixed", "a/w/Momentum"])


@pytest.mark.slow
@FOLDERS
def test_an_ensemble_restores_runs_and_trains(format, tmp_path):
    sources = [recurrent(tmp_path / "a", W), recurrent(tmp_path / "b", W * 2)]
    ps.ensemble(
        sources,
        weights=[0.7, 0.3],
        outputs="y",
        output=tmp_path / "out",
        format=format,
        verify=True,
    )
    found = in_a_fresh_process(tmp_path / "out", {"x": X}, "y")
    assert_close(found["output"], 0.7 * layer(X, W) + 0.3 * layer(X, W * 2))
    assert_trains(found, {"model_0/w": W, "model_1/w": W * 2}, ["model_1/global_step"])


@pytest.mark.slow
@FOLDERS
def test_an_unfrozen_graph_restores_runs_and_trains(format, tmp_path):
    image = normal(2, 8, 8, 3)
    graph = ps.load(TESTDATA / "a.pb").graph
    ps.unfreeze(TESTDATA / "a.pb", output=tmp_path / "out", format=format, verify=True)
    found = in_a_fresh_process(tmp_path / "out", {"image": image}, "logits")
    assert_close(found["output"], run(TESTDATA / "a.pb", "logits", {"image": image}))
    trained = {
        name: graph[name].value
        for name in ("conv/kernel", "conv/gamma", "dense/kernel", "dense/bias")
    }
    assert_trains(found, trained, ["conv/mean", "conv/variance"])


def test_the_original_training_op_goes_on_and_one_saver_saves_all(tmp_path):
    sources = {"a": recurrent(tmp_path / "a", W), "b": recurrent(tmp_path / "b", W)}
    ps.merge(sources, output=tmp_path / "out", format="checkpoint", name="both-7")
    assert (tmp_path / "out/checkpoint").read_text().startswith('model_checkpoint_path: "both-7"')
    with tf.Graph().as_default() as graph, tf.Session() as session:
        saver = tf.train.import_meta_graph(str(tmp_path / "out/both-7.meta"))
        saver.restore(session, str(tmp_path / "out/both-7"))
        session.run("b/train", {"b/x:0": X})
        saver.save(session, str(tmp_path / "next"))
    assert [op.type for op in graph.get_operations() if "RestoreV2" in op.type] == ["RestoreV2"]
    assert tf.train.load_variable(str(tmp_path / "next"), "a/global_step") == 0
    assert tf.train.load_variable(str(tmp_path / "next"), "b/global_step") == 1


def vocabulary(path, words, default=-1):
    """Returns a table from each line of a new text file to its number."""
    path.write_text(words)
    lines = tf2.lookup.TextFileInitializer(str(path), "string", -2, "int64", -1)
    return tf2.lookup.StaticHashTable(lines, default)


def vocabulary_model(folder, words):
    folder.mkdir()
    table = vocabulary(folder / "vocab.txt", words)
    gains = tf2.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    gains.insert(np.arange(2), np.array([10, 20], np.float32))
    spec = tf.TensorSpec([None], tf.string, "words")
    serve = lambda words: {"y": gains.lookup(table.lookup(words))}
    return saved_module(folder, serve, spec, table=table, gains=gains)


@pytest.mark.slow
def test_tables_assets_and_signatures_follow_into_every_loader(tmp_path):
    sources = [
        vocabulary_model(tmp_path / "a", "cat\ndog"),
        vocabulary_model(tmp_path / "b", "dog\ncat"),
    ]
    for format in ("checkpoint", "saved-model"):
        ps.merge(sources, share="words", output=tmp_path / format, format=format, verify=True)
        results = plain_tensorflow.run(tmp_path / format, ["a/y", "b/y"], {"words": ["cat"]})
        assert_close(results, [[10], [20]])

    moved = (tmp_path / "saved-model").rename(tmp_path / "moved")
    loaded = tf2.saved_model.load(str(moved))
    served = loaded.signatures["serving_default"](tf.constant(["dog"]))
    assert {key: float(y[0]) for key, y in served.items()} == {"a/y": 20, "b/y": 10}
    assert float(loaded.signatures["b/serving_default"](tf.constant(["dog"]))["y"][0]) == 10

    tool = Path(sys.executable).with_name("saved_model_cli")
    flags = "--tag_set serve --signature_def serving_default --input_exprs words=['cat']"
    command = [tool, "run", "--dir", moved, *flags.split()]
    assert "[20.]" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert_close(run(ps.freeze(moved), "b/y", {"words": ["cat"]}), [20])


def test_a_frozen_graph_is_wrapped_for_serving(tmp_path):
    image = normal(2, 8, 8, 3)
    ps.convert(TESTDATA / "a.pb", output=tmp_path / "served", format="saved-model")
    loaded = tf2.saved_model.load(str(tmp_path / "served"))
    assert_close(
        loaded.signatures["serving_default"](image=image)["logits"],
        run(TESTDATA / "a.pb", "logits", {"image": image}),
    )


def test_variables_load_in_tensorflow_2(tmp_path):
    ps.inline(modern(tmp_path / "in", W), output=tmp_path / "out", format="saved-model")
    loaded = tf2.saved_model.load(str(tmp_path / "out"))
    assert_close(loaded.signatures["serving_default"](x=X)["y"], layer(X, W))
    assert sorted(variable.trainable for variable in loaded.variables) == [False, True]


def test_weights_are_written_a_shard_at_a_time_and_partitions_stay_partitions(
    tmp_path, monkeypatch
):
    def make():
        table = tf.get_variable("table", (9, 4), partitioner=tf.fixed_size_partitioner(3))
        tf.nn.embedding_lookup(table, placeholder("ids", [None], "int32"), name="y")

    saved = checkpoint(tmp_path / "in", make)
    monkeypatch.setattr(variables, "SHARD_BYTES", 100)
    ps.merge({"a": saved, "b": saved}, output=tmp_path / "out [1]", format="checkpoint")
    assert len(list((tmp_path / "out [1]").glob("*.data-*-of-00003"))) == 3
    (tmp_path / "out [1]").rename(tmp_path / "out")
    written = tf.train.load_variable(str(tmp_path / "out"), "b/table")
    assert written.tobytes() == tf.train.load_variable(str(saved), "table").tobytes()


def test_trained_values_are_never_dropped_unasked(tmp_path):
    saved = recurrent(tmp_path / "in", W)
    model = ps.load(saved)
    before = graph_def_of(model)
    with pytest.raises(ps.SurgeryError, match="`freeze`"):
        ps.save(model, tmp_path / "bare.pb")
    with pytest.raises(ps.SurgeryError, match="`freeze`"):
        ps.convert(model, output=tmp_path / "bare.pb")
    ps.save(model, tmp_path / "structure.meta")
    ps.save(model, tmp_path / "folder", format="saved-model")
    assert graph_def_of(model) == graph_def_of(ps.load(tmp_path / "structure.meta")) == before
    merged = ps.merge(
        {"a": saved, "b": modern(tmp_path / "b", W * 2)},
        share="x",
        output=tmp_path / "bare.pb",
        verify=True,
    )
    assert "frozen" in " ".join(merged.notes)
    assert_close(
        run(tmp_path / "bare.pb", ["a/y", "b/y"], {"x": X}), [layer(X, W), layer(X, W * 2)]
    )


@FOLDERS
def test_force_replaces_only_the_models_own_files_and_the_bytes_repeat(
    format, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    sources = [recurrent(tmp_path / "a", W), recurrent(tmp_path / "b", W * 2)]

    def write_to_a_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def files():
        return {
            path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()
        }

    ps.save(sources[0], out, format=format)
    (out / "notes.txt").write_text("mine")
    first = files()
    with pytest.raises(ps.SurgeryError, match="--force"):
        ps.save(sources[1], out, format=format)
    with monkeypatch.context() as patched:
        patched.setattr(variables.checkpoints, "write", write_to_a_full_disk)
        with pytest.raises(ps.SurgeryError, match="Cannot write"):
            ps.save(sources[1], out, format=format, force=True)
    assert files() == first
    ps.save(sources[1], out, format=format, force=True)
    assert files() != first
    ps.save(sources[0], out, format=format, force=True)
    assert files() == first


def test_the_two_merges_of_the_manual_work_as_typed(tmp_path):
    product = lambda x, w, y, value: tf.multiply(placeholder(x, ()), variable(w, value), name=y)
    checkpoint(tmp_path / "g1", lambda: product("a", "b", "c", 2.0))
    checkpoint(tmp_path / "g2", lambda: product("d", "e", "f", 5.0))
    for line in (
        "merge g1 g2 --outputs g1/c,g2/f --combine sum --format checkpoint -o side",
        "merge g1 g2 --connect g2/d=g1/c --format checkpoint -o chain",
    ):
        assert cli(*line.split(), cwd=tmp_path).returncode == 0
    assert plain_tensorflow.run(tmp_path / "side", ["combined"], {"g1/a": 3, "g2/d": 7}) == [41]
    assert plain_tensorflow.run(tmp_path / "chain", ["g2/f"], {"g1/a": 3}) == [30]


def gradient_of(prefix):
    found = []

    def differentiate():
        with tf.Session() as session:
            tf.train.import_meta_graph(f"{prefix}.meta").restore(session, str(prefix))
            y = session.graph.get_tensor_by_name("y:0")
            gradients = tf.gradients(y, tf.trainable_variables())
            found.extend(session.run(gradients, {"x:0": normal(2, 3)}))

    build(differentiate)
    return sum(found)


def scanning(activation=tf.tanh):
    w = variable("w", normal(3))
    step = lambda h, row: activation(h * w + row, name="step")
    tf.identity(tf.scan(step, placeholder(), tf.ones(3)), name="y")


def test_a_loop_keeps_the_exits_that_its_gradient_needs(tmp_path):
    source = checkpoint(tmp_path / "source", scanning)
    ps.ensemble([source, source], outputs="y", output=tmp_path / "both")
    assert_close(gradient_of(tmp_path / "both" / "model"), gradient_of(source))


def test_a_node_that_is_added_inside_a_loop_has_a_gradient(tmp_path):
    model = ps.load(checkpoint(tmp_path / "source", scanning))
    model.graph.insert_after(model.graph.find("*/step")[0], "Mul", 0.5)
    ps.save(model, tmp_path / "edited", format="checkpoint")
    built = checkpoint(tmp_path / "built", lambda: scanning(lambda x, name: tf.tanh(x) * 0.5))
    assert_close(gradient_of(tmp_path / "edited" / "model"), gradient_of(built))


def test_the_path_of_an_asset_is_not_taken_for_a_weight_of_its_name(tmp_path):
    table = vocabulary(tmp_path / "words.txt", "a\nb\nc", default=0)
    scores = tf2.Variable([1.0, 2.0, 3.0])
    serve = lambda word: {"y": tf.gather(scores, table.lookup(word))}
    spec = tf.TensorSpec([None], tf.string, "word")
    source = saved_module(tmp_path / "source", serve, spec, table=table, scores=scores)
    ps.ensemble([source, source], output=tmp_path / "both", format="saved-model", verify=True)
    loaded = tf2.saved_model.load(str(tmp_path / "both"))
    assert_close(loaded.signatures["serving_default"](word=tf.constant(["c", "a"]))["y"], [3, 1])


def test_variables_of_one_name_stay_trainable_or_not(tmp_path):
    gains = [tf2.Variable(float(index), trainable=index == 1) for index in range(3)]
    folder = saved_module(
        tmp_path / "model", lambda x: x * tf.add_n(gains), tf.TensorSpec([]), gains=gains
    )
    ps.inline(folder, output=tmp_path / "again", format="saved-model")
    again = tf2.saved_model.load(str(tmp_path / "again"))
    flags = sorted((float(gain), gain.trainable) for gain in again.variables)
    assert flags == [(0, False), (1, True), (2, False)]


def test_a_signature_states_the_default_of_an_input(tmp_path):
    source = build(
        lambda: tf.multiply(placeholder(), tf.placeholder_with_default(3.0, [], name="k"), name="y")
    )
    ps.extract(source, inputs="x,k", output=tmp_path / "served", format="saved-model")
    defaults = ps.load(tmp_path / "served").signatures["serving_default"].stored.defaults
    assert {key: tf.make_ndarray(value) for key, value in defaults.items()} == {"k": 3}


def test_many_small_variables_are_spread_over_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(variables, "SHARD_TENSORS", 3)
    ps.unfreeze(TESTDATA / "a.pb", output=tmp_path / "out")
    assert len(list(tmp_path.glob("out/*.data-*"))) == 3
    feeds = {"image": normal(2, 8, 8, 3)}
    (logits,) = plain_tensorflow.run(tmp_path / "out", ["logits"], feeds)
    assert_close(logits, run(TESTDATA / "a.pb", "logits", feeds))


def test_the_vocabulary_of_tensorflow_2_follows_a_moved_checkpoint(tmp_path):
    table = vocabulary(tmp_path / "words.txt", "cat\ndog\n", default=0)
    scores = tf2.Variable([10.0, 20.0])
    serve = lambda x: {"y": tf.gather(scores, table.lookup(x))}
    spec = tf.TensorSpec([None], "string", "x")
    saved_module(tmp_path / "source", serve, spec, table=table, scores=scores)
    ps.convert(tmp_path / "source", output=tmp_path / "out", format="checkpoint")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert_close(run(ps.freeze(moved, verify=True), "y", {"x": ["dog", "cat"]}), [20, 10])
