"""Tests the notes of `check` on what would stay off the GPU delegate."""

import json

import pytest
from support import cli, normal, tf
from targets.exports import graph_of

import protosurgeon as ps

IMAGE = (1, 6, 6, 4)


def convolution(x):
    return tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 4, 4), 1, "SAME"))


def notes_on(compute, shape=IMAGE):
    faults = ps.check(graph_of(compute, shape), target="litert")
    assert faults == []
    return faults.notes


def test_a_plain_network_has_no_notes():
    assert notes_on(convolution) == []


def test_each_op_that_the_delegate_lacks_is_named_once():
    (note,) = notes_on(lambda x: tf.nn.lrn(convolution(tf.nn.lrn(x))))
    assert note.endswith("lacks some ops: 2 LOCAL_RESPONSE_NORMALIZATION. The first is 'LRN'.")


def test_an_open_input_is_named():
    (note,) = notes_on(convolution, (None, 6, 6, 4))
    assert "Give 'x' an --input-shape" in note


def test_a_size_that_depends_on_the_data_is_named():
    notes = notes_on(lambda x: tf.where(x > 0))
    assert any("depends on the data" in note for note in notes)


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        (lambda x: tf.sin(tf.stack([x, x * x])), "no rank above 4"),
        (lambda x: tf.cast(x, tf.int64) * 3, "does not compute in int64"),
        (lambda x: tf.gather(x[0], [[0, 1], [2, 1]]), "a vector of indices"),
        (lambda x: x[:, 1], "to the same rank"),
    ],
)
def test_a_limit_of_an_op_that_it_has_is_named(compute, reason):
    assert any(reason in note for note in notes_on(compute))


@pytest.mark.slow
def test_the_command_shows_the_notes_and_exits_with_0(tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(graph_of(tf.nn.lrn, IMAGE).SerializeToString())
    done = cli("check", path, "--target", "litert", "--json")
    assert done.returncode == 0
    facts = json.loads(done.stdout)
    assert facts["faults"] == []
    assert "LOCAL_RESPONSE_NORMALIZATION" in facts["notes"][0]
