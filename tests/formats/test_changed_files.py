"""A loaded model has the values that it was loaded with, or says that its files have changed."""

import os
import pickle
import shutil

import pytest
from support import (
    assert_close,
    checkpoint,
    normal,
    placeholder,
    run,
    saved_module,
    tf,
    tf2,
    variable,
)

import protosurgeon as ps

W = normal(3, 4)
X = normal(2, 3)
CHANGED = "has changed since the model was loaded"
GONE = "was moved or deleted since the model was loaded"

LAYOUTS = {
    "V2": {},
    "V2 in shards": {"sharded": True},
    "V1": {"write_version": tf.train.SaverDef.V1},
    "V1 in shards": {"write_version": tf.train.SaverDef.V1, "sharded": True},
}


@pytest.fixture(params=LAYOUTS)
def train(request):
    """Returns a function that saves a checkpoint with the given weights into a folder."""

    def save(folder, weights):
        def make():
            with tf.device("/cpu:1"):
                bias = variable("b", 0.0)
            tf.add(placeholder() @ variable("w", weights), bias, name="y")

        return checkpoint(folder, make, **LAYOUTS[request.param])

    return save


def assert_has_first_weights(model):
    assert_close(run(ps.freeze(model, outputs="y", verify=True), "y", {"x": X}), X @ W)


def overwrite_in_place(folder, source):
    """Copies as `cp -p` does, and so keeps each file's inode, size and modification time."""
    for path in folder.iterdir():
        status = path.stat()
        path.write_bytes((source / path.name).read_bytes())
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_training_saves_over_it(train, in_place, was_read, tmp_path):
    model = ps.load(train(tmp_path / "run", W))
    if was_read:
        assert_has_first_weights(model)
    if in_place:
        overwrite_in_place(tmp_path / "run", train(tmp_path / "next", W * 2).parent)
    else:
        train(tmp_path / "run", W * 2)
    with pytest.raises(ps.SurgeryError, match=CHANGED):
        ps.freeze(model, outputs="y")
    with pytest.raises(ps.SurgeryError, match=CHANGED):
        ps.verify(model, tmp_path / "run", outputs="y")


def test_it_is_deleted(train, tmp_path):
    model = ps.load(train(tmp_path / "run", W))
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(ps.SurgeryError, match=GONE):
        ps.freeze(model, outputs="y")


def test_only_the_data_is_written_so_far(tmp_path):
    def save(folder, weights):
        return checkpoint(folder, lambda: tf.negative(variable("w", weights), name="y"))

    model = ps.load(save(tmp_path / "run", W))
    save(tmp_path / "next", W * 2)
    shutil.copy(tmp_path / "next/model.data-00000-of-00001", tmp_path / "run")
    with pytest.raises(ps.SurgeryError, match=CHANGED):
        ps.freeze(model, outputs="y")


def test_the_same_content_is_no_change(train, tmp_path):
    model = ps.load(train(tmp_path / "run", W))
    shutil.copytree(tmp_path / "run", tmp_path / "backup", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "run")
    (tmp_path / "backup").rename(tmp_path / "run")
    for path in (tmp_path / "run").iterdir():
        path.chmod(0o400)
    assert_has_first_weights(model)


@pytest.mark.parametrize("format", ["checkpoint", "saved-model"])
def test_a_model_that_is_saved_over_its_own_source(format, train, tmp_path):
    ps.convert(train(tmp_path / "run", W), output=tmp_path / "out", format=format)
    model = ps.load(tmp_path / "out")
    ps.save(model, tmp_path / "out", format=format, force=True)
    assert_has_first_weights(model)

    model.graph["w"].name = "renamed"
    ps.save(model, tmp_path / "out", format=format, force=True)
    with pytest.raises(ps.SurgeryError, match=CHANGED):
        ps.freeze(model, outputs="y")
    assert_has_first_weights(tmp_path / "out")


def test_a_vocabulary_is_edited(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    words = tf2.lookup.TextFileInitializer(str(tmp_path / "words.txt"), "string", -2, "int64", -1)
    table = tf2.lookup.StaticHashTable(words, -1)
    serve = lambda x: {"y": table.lookup(x)}
    folder = saved_module(tmp_path / "m", serve, tf.TensorSpec([None], "string", "x"), table=table)
    model = ps.load(folder)
    (folder / "assets/words.txt").write_text("dog\ncat\n")
    with pytest.raises(ps.SurgeryError, match=f"words.txt' {CHANGED}"):
        ps.freeze(model)
    with pytest.raises(ps.SurgeryError, match=CHANGED):
        ps.save(model, tmp_path / "out", format="saved-model")
    with pytest.raises(ps.SurgeryError, match=CHANGED):
        ps.verify(model, folder)


def test_a_model_whose_checkpoint_has_been_read_can_be_pickled(tmp_path):
    def make():
        tf.matmul(placeholder(), variable("w", normal(3, 3)), name="y")

    model = ps.load(checkpoint(tmp_path / "run [1]", make))
    ps.freeze(model, outputs="y")
    copy = pickle.loads(pickle.dumps(model))
    frozen = ps.freeze(copy, outputs="y")
    assert_close(run(frozen, "y", {"x": normal(2, 3)}), normal(2, 3) @ normal(3, 3))
