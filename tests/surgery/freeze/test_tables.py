"""A frozen table has its rows in the graph, and needs no init call and no file."""

import shutil

import numpy as np
import pytest
from support import (
    assert_close,
    checkpoint,
    ops_of,
    placeholder,
    run,
    saved_module,
    tf,
    tf2,
    variable,
)

import protosurgeon as ps

WORDS = np.array([b"b", b"zebra", b"a"], object)
WORDS_SPEC = tf.TensorSpec([None], tf.string, "words")
LINE = tf.lookup.TextFileIndex.WHOLE_LINE
NUMBER = tf.lookup.TextFileIndex.LINE_NUMBER


def look_up_words(frozen):
    return run(frozen, "y", {"words": WORDS}).tolist()


def saved_lookup(folder, table):
    """Writes a SavedModel that looks words up in a table."""
    return saved_module(folder, lambda words: {"y": table.lookup(words)}, WORDS_SPEC, table=table)


def looking_up(folder, make_table):
    """Writes a checkpoint whose graph looks words up in a table."""

    def make():
        variable("step", 0)  # a Saver needs a variable
        tf.identity(make_table().lookup(placeholder("words", [None], "string")), name="y")

    return checkpoint(folder, make)


def from_file(path, key=LINE, value=NUMBER, dtype=tf.int64, **options):
    initializer = tf.lookup.TextFileInitializer(str(path), tf.string, key, dtype, value, **options)
    return tf.lookup.StaticHashTable(initializer, -1)


def assert_fills_itself_from_constants(frozen):
    assert not [op for op in ops_of(frozen) if op.startswith(("Mutable", "Initialize"))]
    (fill,) = frozen.graph.find(op="LookupTableImportV2")
    assert [tensor.node.op for tensor in fill.inputs] == ["HashTableV2", "Const", "Const"]


def test_a_table_from_computed_constants(tmp_path):
    def table():
        keys = tf.constant(["a", "b"])
        values = tf.cast(tf.range(tf.size(keys)), tf.int64)
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -1)

    frozen = ps.freeze(looking_up(tmp_path, table), outputs="y", verify=True)
    assert_fills_itself_from_constants(frozen)
    assert look_up_words(frozen) == [1, -1, 0]
    assert look_up_words(ps.freeze(frozen)) == [1, -1, 0]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (b"a\r\nb\r\nzebra", {}, [1, 2, 0]),
        (b"a\nb\nzebra\n", {"vocab_size": 2, "value_index_offset": 10}, [11, -1, 10]),
        (
            b"1\ta\n2\tb",
            {"key": 1, "value": 0, "dtype": tf.int32, "value_index_offset": 10},
            [12, -1, 11],
        ),
        (
            b"0.5,a\n-2,b\n",
            {"key": 1, "value": 0, "dtype": tf.float32, "delimiter": ","},
            [-2, -1, 0.5],
        ),
    ],
)
def test_a_vocabulary_is_found_by_name_in_the_moved_folder(content, options, expected, tmp_path):
    old = tmp_path / "old"
    looking_up(old, lambda: from_file(old / "vocab.txt", **options))
    (old / "vocab.txt").write_bytes(content)
    moved = old.rename(tmp_path / "new")
    frozen = ps.freeze(moved, outputs="y", verify=True)
    shutil.rmtree(moved)
    assert_fills_itself_from_constants(frozen)
    assert look_up_words(frozen) == expected


def test_a_value_of_nan_is_not_taken_for_a_repeated_key(tmp_path):
    path = tmp_path / "vocab.txt"
    looking_up(tmp_path, lambda: from_file(path, key=0, value=1, dtype=tf.float32))
    path.write_text("a\tnan\nb\t2\n")
    np.testing.assert_equal(look_up_words(ps.freeze(tmp_path, outputs="y")), [2, -1, np.nan])
    path.write_text("a\t1\nb\t2\na\t3\n")
    with pytest.raises(ps.SurgeryError, match=r"Line 3 .* repeats a key"):
        ps.freeze(tmp_path, outputs="y")


@pytest.mark.parametrize("stored", ["{}/secret.txt", "../secret.txt", "link.txt"])
def test_a_model_cannot_pull_in_a_file_from_elsewhere(stored, tmp_path):
    (tmp_path / "secret.txt").write_text("a\nb\n")
    saved = looking_up(tmp_path / "model", lambda: from_file(stored.format(tmp_path)))
    (tmp_path / "model/link.txt").symlink_to(tmp_path / "secret.txt")
    with pytest.raises(ps.SurgeryError, match="--assets"):
        ps.freeze(saved, outputs="y")
    if "secret" in stored:
        assert look_up_words(ps.freeze(saved, outputs="y", assets=tmp_path)) == [1, -1, 0]


def test_the_asset_of_a_saved_model(tmp_path):
    vocabulary = tmp_path / "vocab.txt"
    vocabulary.write_text("a\nb\n")
    initializer = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, LINE, tf.int64, NUMBER)
    folder = saved_lookup(tmp_path / "model", tf2.lookup.StaticHashTable(initializer, -1))
    vocabulary.unlink()
    frozen = ps.freeze(folder, verify=True)
    assert_fills_itself_from_constants(frozen)
    assert look_up_words(frozen) == [1, -1, 0]


@pytest.mark.parametrize(
    "values", [[1.0, 2.0], [[1.0, 2.0], [3.0, 4.0]]], ids=["scalars", "vectors"]
)
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("in_branch", [False, True])
def test_a_mutable_table_keeps_its_rows(values, dense, in_branch, tmp_path):
    default = np.full(np.shape(values)[1:], -1, np.float32)
    if dense:
        table = tf2.lookup.experimental.DenseHashTable(tf.string, tf.float32, default, "", "$")
    else:
        table = tf2.lookup.experimental.MutableHashTable(tf.string, tf.float32, default)
    table.insert(tf.constant(["a", "b"]), tf.constant(values))

    def serve(words):
        if not in_branch:
            return {"y": table.lookup(words)}
        has_words = tf.size(words) > 0
        found = tf2.cond(has_words, lambda: table.lookup(words), lambda: table.lookup(words[:0]))
        return {"y": found}

    frozen = ps.freeze(saved_module(tmp_path, serve, WORDS_SPEC, table=table), verify=True)
    assert_fills_itself_from_constants(frozen)
    assert_close(look_up_words(frozen), [values[1], default, values[0]])


def test_a_table_that_the_outputs_change_is_refused(tmp_path):
    table = tf2.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def serve(key):
        table.insert(key, table.lookup(key) + 1)
        return table.lookup(key)

    with pytest.raises(ps.SurgeryError, match="changes the table"):
        ps.freeze(saved_module(tmp_path, serve, tf.TensorSpec([], tf.int64), table=table))


@pytest.mark.parametrize(("words", "expected"), [([], [-1, -1, -1]), (["a", "b"], [1, -1, 0])])
def test_rows_that_loading_inserts_and_no_rows_at_all(words, expected, tmp_path):
    def table():
        made = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        if words:
            tf.add_to_collection("table_initializer", made.insert(words, np.arange(len(words))))
        return made

    frozen = ps.freeze(looking_up(tmp_path, table), outputs="y")
    assert look_up_words(frozen) == expected


def test_values_that_no_immutable_table_takes(tmp_path):
    table = tf2.lookup.experimental.DenseHashTable(tf.int64, tf.bool, False, -1, -2)
    table.insert(tf.constant([3], tf.int64), [True])
    spec = tf.TensorSpec([2], tf.int64, "key")
    folder = saved_module(tmp_path, lambda key: {"y": table.lookup(key)}, spec, table=table)
    assert run(ps.freeze(folder), "y", {"key": [3, 4]}).tolist() == [True, False]


def test_an_anonymous_table(tmp_path):
    rows = tf2.lookup.KeyValueTensorInitializer(["a", "b"], [0, 1])
    table = tf2.lookup.StaticHashTable(rows, -1, experimental_is_anonymous=True)
    assert look_up_words(ps.freeze(saved_lookup(tmp_path, table))) == [1, -1, 0]
