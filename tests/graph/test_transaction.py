from contextlib import contextmanager

import pytest
from support import TESTDATA, assert_close, build, function, normal, placeholder, run, tf, tf2
from three_formats import IMAGES, each_format, logits, saved

import protosurgeon as ps
from protosurgeon import op
from protosurgeon.graph.index import Index

A = TESTDATA / "a.pb"


@contextmanager
def failing(graph):
    with pytest.raises(KeyboardInterrupt), graph.transaction():
        yield
        raise KeyboardInterrupt


def test_edits_stay_where_nothing_is_raised():
    graph = ps.load(A).graph
    with graph.transaction():
        graph["conv/Relu6"].op = "Relu"
    assert graph["conv/Relu6"].op == "Relu"


def test_nodes_that_a_script_holds_are_good_again():
    model = ps.load(A)
    graph = model.graph
    relu = graph["conv/Relu6"]
    bias = graph["dense/bias"]
    with failing(graph):
        bias.value = [1, 2, 3, 4]
        bias.name = "offset"
        bias.device = "/cpu:0"
        graph.bypass(relu)
        added = relu.inputs[0] * 2
    assert graph.to_graph_def() == ps.load(A).graph.to_graph_def()
    assert graph["conv/Relu6"] is relu
    assert graph["dense/bias"] is bias
    assert added.node not in graph


def test_an_inner_transaction_fails_alone_and_an_outer_one_takes_both():
    graph = ps.load(A).graph
    with failing(graph):
        with graph.transaction():
            graph.constant(1, name="kept")
        with failing(graph):
            graph.constant(2, name="undone")
        assert "kept" in graph
        assert "undone" not in graph
    assert "kept" not in graph


def test_functions_and_their_bodies_are_restored():
    graph_def = build(lambda: tf.identity(function(tf.nn.relu)(placeholder()), name="y"))
    model = ps.load(graph_def)
    graph = model.graph
    with failing(graph):
        assert ps.rule(op.Relu("x"))(lambda x: -x).apply(model) == 1
        graph.splice(build(lambda: function(tf.sin)(placeholder())), "other", {"x": "y"})
        assert len(graph.library) == 2
    assert graph.to_graph_def() == graph_def


def test_the_parts_of_the_model_are_restored(tmp_path):
    model = ps.load(TESTDATA / "run1")
    graph = model.graph
    model.signatures["main"] = ps.Signature(model.likely_inputs(), model.likely_outputs())
    ps.save(model, tmp_path / "before", format="saved-model")
    signatures = model.signatures
    with failing(graph):
        variable = model.variables[0]
        model.weights[variable.name] = -model.weights[variable.name]
        signatures["weights"] = ps.Signature({}, {"value": variable})
        del signatures["main"]
        graph.move_scope("", "moved")
        graph.splice(ps.load(TESTDATA / "run2"), "other")
        graph.prune(variable)
        model.notes.append("Edited.")
    assert list(signatures) == ["main"]
    assert model.notes == []
    ps.save(model, tmp_path / "after", format="saved-model")
    for name in ("saved_model.pb", "variables/variables.data-00000-of-00001"):
        assert (tmp_path / "after" / name).read_bytes() == (tmp_path / "before" / name).read_bytes()


@each_format
def test_each_format_is_written_as_if_nothing_had_happened(format, tmp_path):
    model = ps.load(saved(format).path)
    ps.save(model, tmp_path / "before", format="saved-model")
    with failing(model.graph):
        (relu,) = model.find(op="Relu")
        relu.graph.replace(relu, relu.graph.call(tf.sin, relu) * 2)
        for name, weight in model.weights.items():
            model.weights[name] = -weight
    ps.save(model, tmp_path / "after", format="saved-model")
    serve = tf2.saved_model.load(str(tmp_path / "after")).signatures["serving_default"]
    (actual,) = serve(image=tf.constant(IMAGES)).values()
    assert_close(actual, logits(IMAGES))
    before = (tmp_path / "before" / "saved_model.pb").read_bytes()
    assert (tmp_path / "after" / "saved_model.pb").read_bytes() == before


def test_a_later_edit_drops_the_recorded_shapes_that_came_back():
    model = ps.infer_shapes(build(lambda: tf.tanh(tf.sin(placeholder(), name="h"), name="y")))
    with failing(model.graph):
        model.graph.insert_after("h", "ExpandDims", 0)
    model.graph.insert_after("h", "ExpandDims", 0)
    assert run(model, "y", {"x": normal(2, 3)}).shape == (1, 2, 3)


def test_undoing_does_not_go_through_the_graph(monkeypatch):
    graph = ps.Graph()
    tensors = [graph.add("Placeholder", name="x", dtype="float32", shape=[3]).output]
    for _ in range(50):
        tensors.append(-tensors[-1])
    graph.replace(tensors[1], tensors[1] * 1)  # builds the index and the analyses
    with monkeypatch.context() as patch:
        patch.setattr(Index, "order", property(lambda _: pytest.fail("The graph was walked.")))
        for tensor in tensors[2:-1]:
            with failing(graph):
                graph.replace(tensor, tensor * 2)
                graph.bypass(tensor)
    assert_close(run(graph.to_graph_def(), tensors[-1].name, {"x": [1, 2, 3]}), [1, 2, 3])
