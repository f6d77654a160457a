"""A cut replaces the inputs before it, even where the outputs wait for what reads them."""

import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, saved_module, tf, tf2

import protosurgeon as ps

EMBEDDINGS = normal(4, 3)


def text_model(folder):
    words = tf2.lookup.KeyValueTensorInitializer(["a", "b"], np.array([1, 3]))
    table = tf2.lookup.StaticHashTable(words, default_value=0)

    def serve(text):
        tf2.debugging.assert_positive(tf2.strings.length(text))
        ids = tf2.abs(table.lookup(tf2.strings.lower(text)), name="net/ids")
        return {"y": tf2.gather(EMBEDDINGS, ids)}

    return saved_module(folder, serve, tf2.TensorSpec([None], tf2.string), table=table)


def test_a_cut_at_the_ids_leaves_the_text_and_the_table_behind(tmp_path):
    part = ps.extract(text_model(tmp_path), inputs="net/ids", verify=True)
    assert list(part.inputs) == ["net/ids"]
    assert not {"LookupTableFindV2", "HashTableV2", "StringLength"} & set(ops_of(part))
    assert_close(run(part, part.outputs["y"], {"net/ids": [3, 0]}), EMBEDDINGS[[3, 0]])
    assert any("lookups and checks" in note for note in part.notes)


def test_the_advised_cut_is_behind_the_lookup(tmp_path):
    with pytest.raises(ps.SurgeryError, match=r"--inputs (\S*/)?(ids|\S*LookupTableFindV2)$"):
        ps.export(text_model(tmp_path), target="unity")


def counts_its_input(x):
    total = tf.Variable(0.0, name="total")
    return tf.assign_add(total, tf.reduce_sum(x))


def counts_in_a_branch(x):
    calls = tf.Variable(0.0, name="calls")
    return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.assign_add(calls, 1.0), lambda: 0.0)


@pytest.mark.parametrize("write", [counts_its_input, counts_in_a_branch])
def test_an_input_stays_for_a_write_that_the_outputs_wait_for(write):
    def make():
        x = placeholder()
        hidden = tf.exp(x, name="hidden")
        with tf.control_dependencies([write(x)]):
            tf.negative(hidden, name="y")

    part = ps.extract(build(make), inputs="hidden", outputs="y")
    assert list(part.inputs) == ["hidden", "x"]


def test_an_input_stays_where_it_chooses_between_constants():
    def make():
        x = placeholder()
        hidden = tf.exp(x, name="hidden")
        factor = tf.cond(tf.reduce_sum(x) > 0, lambda: 2.0, lambda: 3.0)
        tf.multiply(hidden, factor, name="y")

    part = ps.extract(build(make), inputs="hidden", outputs="y")
    ones = np.ones((1, 3))
    assert_close(run(part, "y", {"hidden": ones, "x": -ones}), 3 * ones)


def test_a_check_stays_on_an_input_that_the_cut_does_not_replace():
    def make():
        hidden = tf.exp(placeholder(), name="hidden")
        with tf.control_dependencies([tf.Assert(placeholder("ready", (), "bool"), ["no"])]):
            tf.negative(hidden, name="y")

    part = ps.extract(build(make), inputs="hidden", outputs="y")
    assert list(part.inputs) == ["hidden", "ready"]
