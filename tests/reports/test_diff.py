import pytest
from support import TESTDATA, build, checkpoint, function, placeholder, tf, variable

import protosurgeon as ps

A = TESTDATA / "a.pb"
DEC = TESTDATA / "dec.pb"


def changes(a, b):
    return [(change.kind, change.node) for change in ps.diff(a, b).changes]


def test_blind_to_order_port_zero_defaults_and_how_a_constant_is_stored():
    model = ps.load(A)
    graph = model.graph
    graph.unchecked.reorder(reversed(list(graph)))
    with graph["logits"].editing() as proto:
        proto.input[0] += ":0"
    del graph["conv/Conv2D"].attrs["dilations"]
    tensor = graph["dense/bias"].proto.attr["value"].tensor
    tensor.float_val.extend(graph["dense/bias"].value)
    tensor.ClearField("tensor_content")
    assert not ps.diff(A, model)


def test_each_kind_of_change():
    model = ps.load(A)
    graph = model.graph
    graph["conv/Relu6"].op = "Relu"
    graph["conv/Conv2D"].attrs["padding"] = "VALID"
    graph["dense/kernel"].value = graph["dense/kernel"].value + 0.25
    graph["flat"].name = "features"
    graph.bypass("dense/BiasAdd")
    graph.add("Softmax", "logits")
    assert changes(A, model) == [
        ("removed", "dense/BiasAdd"),
        ("attr", "conv/Conv2D"),
        ("op", "conv/Relu6"),
        ("renamed", "features"),
        ("weights", "dense/kernel"),
        ("rewired", "logits"),
        ("added", "Softmax"),
    ]
    assert ps.diff(A, model).changes[4].largest_difference == pytest.approx(0.25)
    assert "padding: 'SAME' -> 'VALID'" in str(ps.diff(A, model))


def test_a_whole_graph_under_a_new_scope_is_only_renamed():
    model = ps.load(DEC)
    model.graph.move_scope("", "moved")
    found = ps.diff(DEC, model).changes
    assert {change.kind for change in found} == {"renamed"}
    for change in found:
        assert change.detail == "was " + change.node.removeprefix("moved/")


def test_long_diffs_are_grouped_by_scope():
    merged = ps.merge([DEC] * 3)
    found = ps.diff(A, merged)
    assert str(found).count("\n") <= 40 < len(found.changes)
    assert str(found).count("dec_2/dense") == 1


def test_checkpoints_and_function_bodies(tmp_path):
    a = checkpoint(tmp_path / "a", lambda: variable("w", 1.0))
    b = checkpoint(tmp_path / "b", lambda: variable("w", 3.0))
    assert ("weights", "w") in changes(a, b)
    before = build(lambda: function(tf.exp)(placeholder()))
    after = ps.load(before)
    (called,) = after.graph.library.values()
    called.body["Exp"].op = "Sin"
    (change,) = ps.diff(before, after).changes
    assert (change.kind, change.node, change.detail) == ("op", "PartitionedCall/Exp", "Exp -> Sin")


def test_weights_that_became_nan():
    before = build(lambda: tf.constant([1.0, 2.0], name="w"))
    after = build(lambda: tf.constant([1.0, float("nan")], name="w"))
    assert "1 of 2 values are finite on one side only" in str(ps.diff(before, after))


def test_recorded_shapes_are_listed_only_where_nothing_else_differs():
    annotated = ps.infer_shapes(A)
    assert ("attr", "logits") in changes(A, annotated)
    annotated.graph["conv/Relu6"].op = "Relu"
    assert changes(A, annotated) == [("op", "conv/Relu6")]
