import shutil
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, build, checkpoint, normal, placeholder, run, tf, tf2, variable

import protosurgeon as ps

W = normal(3, 4)
X = normal(2, 3)


def linear(weights=W):
    return lambda: tf.matmul(placeholder(), variable("w", weights), name="y")


def assert_freezes(source, weights=W, **options):
    assert_close(run(ps.freeze(source, outputs="y", **options), "y", {"x": X}), X @ weights)


@pytest.mark.parametrize("prefix", ["model", "model.ckpt", "model-7.cptk", "model.ckpt-1000"])
def test_by_prefix_by_any_file_and_by_folder(prefix, tmp_path):
    saved = checkpoint(tmp_path, linear(), prefix=prefix)
    assert len(list(tmp_path.iterdir())) == 4
    for path in (saved, tmp_path, *tmp_path.iterdir()):
        assert_freezes(path)


@pytest.mark.parametrize("version", [tf.train.SaverDef.V1, tf.train.SaverDef.V2])
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("folder", ["plain", "run[1] *"])
def test_versions_shards_partitions_and_odd_paths(version, sharded, folder, tmp_path):
    def make():
        parts = tf.get_variable(
            "w", W.shape, initializer=initializer, partitioner=tf.fixed_size_partitioner(2, axis=1)
        )
        with tf.device("/cpu:1"):
            bias = variable("b", 1.0)
        tf.subtract(placeholder() @ tf.convert_to_tensor(parts) + bias, tf.constant(1.0), name="y")

    def initializer(shape, dtype, partition_info):
        start = partition_info.var_offset[1]
        return W[:, start : start + shape[1]]

    checkpoint(tmp_path / "made", make, write_version=version, sharded=sharded)
    checkpoint(tmp_path / "run1 x", linear(W * 2))  # The odd path matches this as a glob.
    (tmp_path / "made").rename(tmp_path / folder)
    assert_freezes(tmp_path / folder, verify=True)
    assert_freezes(tmp_path / folder / "model")


def test_an_odd_path_where_links_are_denied(tmp_path, monkeypatch):
    def deny(*_, **__):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", deny)
    checkpoint(tmp_path / "made", linear())
    checkpoint(tmp_path / "run1", linear(W * 2))
    assert_freezes((tmp_path / "made").rename(tmp_path / "run[1]"), verify=True)


def test_a_copied_folder_uses_its_own_files_and_not_those_that_its_state_names(tmp_path):
    checkpoint(tmp_path / "a", linear(), prefix="model-1")
    checkpoint(tmp_path / "a", linear(W * 2), prefix="model-2")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    checkpoint(tmp_path / "a", linear(W * 3), prefix="model-2")
    assert_freezes(tmp_path / "b", W * 2)
    (tmp_path / "b/checkpoint").write_text(
        '\ufeffmodel_checkpoint_path: "C:\\\\runs\\\\model-1"\r\n'
    )
    assert_freezes(tmp_path / "b")
    (tmp_path / "b/checkpoint").write_text('model_checkpoint_path: "model-9"')
    with pytest.raises(ps.SurgeryError, match="'model-1' and 'model-2'"):
        ps.load(tmp_path / "b")


def test_a_graph_without_a_saver_matches_by_name(tmp_path):
    assert_freezes(build(linear(W * 0)), checkpoint=checkpoint(tmp_path, linear()), verify=True)


def test_the_restore_op_decides_and_not_the_name(tmp_path):
    def make():
        swapped.update(other=variable("w", W), w=variable("other", W * 2))
        tf.matmul(placeholder(), swapped["other"], name="y")

    swapped = {}
    saved = checkpoint(tmp_path, make, var_list=swapped)
    assert_freezes(saved)
    assert_freezes(ps.load(saved).graph.to_graph_def(), checkpoint=saved)


def test_the_object_graph_gives_the_key_of_a_name(tmp_path):
    saved = tf2.train.Checkpoint(layer=tf2.Variable(W, name="w")).write(str(tmp_path / "objects"))
    assert_freezes(build(linear(W * 0)), checkpoint=saved)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: variable("v", W), "'w' is missing"),
        (lambda: variable("w", W[:2]), r"'w' is float32\[3,4\], but .* float32\[2,4\]"),
        (lambda: variable("w", W.astype(np.float64)), r"has float64\[3,4\]"),
    ],
)
def test_the_checkpoint_of_another_model(other, message, tmp_path):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.freeze(build(linear()), checkpoint=checkpoint(tmp_path, other))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), "lacks its .data files"),
        (lambda data: data.write_bytes(data.read_bytes()[:-4]), "truncated or corrupt"),
        (lambda data: data.write_bytes(bytes(data.stat().st_size)), "truncated or corrupt"),
        (lambda data: data.with_name("model.index").write_bytes(b""), "is empty"),
        (lambda data: data.rename(data.with_name("model.data-00000-of-00002")), "00001-of-00002"),
    ],
)
def test_a_damaged_checkpoint(damage, message, tmp_path):
    checkpoint(tmp_path, linear())
    damage(tmp_path / "model.data-00000-of-00001")
    with pytest.raises(ps.SurgeryError, match=message):
        ps.freeze(tmp_path)


def test_inspect_shows_variables_or_else_tensors(tmp_path):
    checkpoint(tmp_path, linear())
    assert "Variables: w [3,4]" in str(ps.inspect(tmp_path))
    (tmp_path / "model.meta").unlink()
    assert "w  float32  [3,4]" in str(ps.inspect(tmp_path))
    with pytest.raises(ps.SurgeryError, match="has no graph"):
        ps.freeze(tmp_path)
