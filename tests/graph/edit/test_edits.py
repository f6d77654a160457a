import re

import numpy as np
import pytest
from support import (
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    graph_def_of,
    normal,
    placeholder,
    run,
    tf,
    variable,
)

import protosurgeon as ps

A = TESTDATA / "a.pb"
DEC = TESTDATA / "dec.pb"
X = normal(2, 3)
Z = normal(2, 4)
IMAGE = normal(2, 8, 8, 3)


def named(nodes):
    return [node.name for node in nodes]


def diamond():
    def make():
        x = placeholder()
        top = tf.exp(x, name="top")
        tf.subtract(tf.sin(top, name="left"), tf.cos(top, name="right"), name="y")

    return ps.load(build(make))


def test_find():
    graph = ps.load(A).graph
    assert named(graph.find("*/kernel")) == ["conv/kernel", "dense/kernel"]
    assert named(graph.find(re.compile("^l|ma$"))) == ["conv/gamma", "logits"]
    assert named(graph.find(scope="dense", op=["MatMul", "Conv2D"])) == ["dense/MatMul"]
    assert named(graph.find(op="Const", where=lambda node: node.value.ndim == 4)) == ["conv/kernel"]
    assert graph.find(scope="con") == []


def test_walks():
    graph = diamond().graph
    assert named(graph.upstream("left")) == ["left", "top", "x"]
    assert named(graph.upstream("y", stop="top")) == ["y", "left", "right"]
    assert named(graph.downstream("left")) == ["left", "y"]
    assert named(graph.between("top", ["left"])) == ["top", "left"]
    graph.unchecked.reorder(reversed(list(graph)))
    assert named(graph.topological()) == ["x", "top", "left", "right", "y"]


def test_types_and_counts_are_inferred_and_numbers_become_constants():
    model = ps.load(build(lambda: placeholder(dtype="float64")))
    graph = model.graph
    joined = graph.add("ConcatV2", "x", graph.add("Mul", 2, "x"), [[1, 2, 3]], 0)
    graph.add("Split", 1, joined, num_split=3, name="y")
    assert joined.attrs["N"] == 3
    assert joined.attrs["T"] == "float64"
    assert joined.attrs["Tidx"] == "int32"
    assert_close(run(model, "y:2", {"x": X}), np.vstack([X, X * 2, [1, 2, 3]])[:, 2:])
    assert repr(graph.tensor("y:2")) == "<Tensor y:2 float64>"
    assert repr(graph["Mul"]) == "<Node Mul = Mul(Mul/c, x)>"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.add("Mul", "x"), "takes 2 inputs, not 1"),
        (lambda g: g.add("Mul", "x", g["y"], alpha=1), "has no attr 'alpha'"),
        (lambda g: g.add("Cast", "x"), "needs a value for attr 'DstT'"),
        (lambda g: g.add("Reshape", [1.0], [0.5]), "does not fit int32"),
        (lambda g: g.add("Neg", "x", name="y"), "taken"),
        (lambda g: g.add("Neg", "lfet"), "Did you mean 'left'"),
        (lambda g: g.remove("top"), "still read by 'left' and 'right'"),
        (lambda g: g["top"].become("NoOp", []), "would lack the output 'top:0'"),
        (lambda g: setattr(g["y"], "op", "Neg"), "takes 1 input, not 2"),
        (lambda g: g.insert_after("top", "Cast", DstT="int32"), "cannot replace"),
        (lambda g: g.bypass("x"), "no input"),
        (lambda g: g.move_scope("nowhere", "else"), "no scope"),
        (lambda g: g.splice(ps.load(DEC), "dec", {"z": "y"}), "shapes differ"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, message):
    model = diamond()
    with pytest.raises(ps.SurgeryError, match=message):
        edit(model.graph)
    assert graph_def_of(model) == graph_def_of(diamond())


def test_replace_spares_what_the_new_tensor_is_made_from():
    model = diamond()
    graph = model.graph
    graph.replace("top", graph.add("Neg", graph.add("Square", "top")))
    assert_close(run(model, "y", {"x": X}), np.sin(-np.exp(2 * X)) - np.cos(-np.exp(2 * X)))


def test_insert_after_and_bypass_carry_the_models_outputs_along():
    model = ps.extract(diamond(), outputs="y")
    doubled = model.graph.insert_after("y", "Mul", 2)
    assert model.tensor("y") == doubled.output
    with pytest.raises(ps.SurgeryError, match="outputs"):
        model.graph.remove(doubled)
    model.graph.bypass("top")
    assert_close(run(model, doubled.name, {"x": X}), 2 * (np.sin(X) - np.cos(X)))


def test_bypass_keeps_control_order():
    model = diamond()
    graph = model.graph
    first = graph.add("NoOp", name="first")
    last = graph.add("NoOp", name="last")
    graph["left"].controls = [first]
    last.controls = ["left"]
    graph.bypass("left")
    assert named(graph["y"].controls) == ["first"]
    assert named(last.controls) == ["top", "first"]


def test_a_pivot_cannot_be_bypassed():
    model = ps.load(
        build(lambda: tf.cond(placeholder(shape=(), dtype="bool"), lambda: 1.0, lambda: 2.0))
    )
    with pytest.raises(ps.SurgeryError, match="pivot"):
        model.graph.bypass("cond/switch_t")


def test_edits_inside_a_loop_get_their_inputs_into_its_frame():
    model = ps.load(DEC)
    graph = model.graph
    gain = graph.add("Placeholder", name="gain", dtype="float32")
    graph["while/Tanh"].become("Mul", [graph.add("Add", "while/matmul", 1), gain])
    expected = Z
    for _ in range(3):
        expected = (expected @ graph["step"].value + 1) * 0.5
    assert_close(run(model, "while/Exit_1", {"z": Z, "gain": 0.5}), expected)
    graph["while/Tanh"].become_constant(Z)
    assert_close(run(model, "while/Exit_1", {"z": Z, "gain": 0.5}), Z)
    with pytest.raises(ps.SurgeryError, match="inside a while loop"):
        graph["dense/MatMul"].set_input(0, "while/Tanh")


def test_collapse_a_scope_into_a_custom_op():
    model = ps.load(A)
    layer = model.graph.collapse("conv", "ConvBlock", filters=4)
    assert repr(layer) == "<Node conv = ConvBlock(image)>"
    assert layer.attrs["filters"] == 4
    assert model.graph.find(scope="conv") == []
    assert named(layer.consumers) == ["flat"]
    assert ps.check(model) == []
    around = diamond()
    around.graph.rename({"top": "s/top", "y": "s/y"})
    with pytest.raises(ps.SurgeryError, match="comes back"):
        around.graph.collapse("s", "Mine")


def detector_parts():
    x = placeholder()
    with tf.name_scope("Preprocessor"):
        scaled = x * 2
    boxes = tf.concat([scaled, tf.abs(x, name="ToFloat")], 1, name="concat")
    tf.identity(boxes, name="y")


def test_collapse_several_scopes_and_nodes_into_one():
    model = ps.load(build(detector_parts))
    plugin = model.graph.collapse(["concat", "Preprocessor/", "ToFloat"], "Plugin")
    assert repr(plugin) == "<Node concat = Plugin(x)>"
    assert named(model.graph) == ["x", "y", "concat"]
    assert named(plugin.consumers) == ["y"]


@pytest.mark.parametrize(
    ("scopes", "name", "message"),
    [
        (["concat", "Preprocesor"], None, "Did you mean 'Preprocessor'"),
        (["Preprocessor", "y"], None, "comes back"),
        (["x", "ToFloat"], None, "the input 'x'"),
        (["concat", "ToFloat"], "y", "'y' is taken"),
        ([], None, "Name the scopes"),
    ],
)
def test_a_refused_collapse_changes_nothing(scopes, name, message):
    graph_def = build(detector_parts)
    graph = ps.load(graph_def).graph
    with pytest.raises(ps.SurgeryError, match=message):
        graph.collapse(scopes, "Plugin", name=name)
    assert graph.to_graph_def() == graph_def


def test_moving_a_scope_takes_values_and_records_along(tmp_path):
    saved = checkpoint(
        tmp_path, lambda: tf.multiply(placeholder(), variable("old/w", 3.0), name="y")
    )
    model = ps.load(saved)
    model.graph.move_scope("old", "tmp")
    model.graph.move_scope("tmp", "new/deeper")
    assert list(model.collections.variables("trainable_variables")) == ["new/deeper/w"]
    assert_close(run(ps.freeze(model, outputs="y"), "y", {"x": X}), X * 3)


def test_splicing_one_graph_twice_keeps_its_loops_apart():
    model = ps.load(A)
    decoder = ps.load(DEC)
    for scope in ("one", "two"):
        model.graph.splice(decoder, scope, {"z": "logits"})
    expected = run(DEC, "probs", {"z": run(A, "logits", {"image": IMAGE})})
    assert_close(run(model, ["one/probs", "two/probs"], {"image": IMAGE}), [expected] * 2)
    assert graph_def_of(decoder) == graph_def_of(DEC)
