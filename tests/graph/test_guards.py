import random

import numpy as np
import pytest
from support import assert_close, build, normal, placeholder, run, tf

import protosurgeon as ps

X = normal(2, 3)


def branching():
    x, flag = placeholder(), placeholder("flag", [], "bool")
    tf.identity(tf.cond(flag, lambda: tf.tanh(x, name="t"), lambda: -tf.sin(tf.cos(x))), name="y")


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda graph: graph["cond/t"].become_constant(np.zeros((2, 3), np.float32)), 0 * X),
        (lambda graph: graph["cond/t"].become("Exp", ["x"]), np.exp(X)),
        (lambda graph: graph["cond/t"].set_input(0, "x"), np.tanh(X)),
        (lambda graph: setattr(graph["cond/t"], "inputs", ["x"]), np.tanh(X)),
        (lambda graph: graph.replace("cond/t", "x"), X),
    ],
)
def test_an_edited_branch_runs_only_when_it_is_taken(edit, expected):
    model = ps.load(build(branching))
    edit(model.graph)
    assert_close(run(model, "y", {"x": X, "flag": True}), expected)
    assert_close(run(model, "y", {"x": X, "flag": False}), -np.sin(np.cos(X)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not have value"):
        run(model, model.graph["cond/Merge"].inputs[1].name, {"x": X, "flag": False})


def test_a_loop_whose_body_gives_an_outer_tensor_still_ends():
    def looping():
        x = placeholder()
        _, last = tf.while_loop(
            lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h, name="t")), (0, -x)
        )
        tf.identity(last, name="y")

    model = ps.load(build(looping))
    model.graph.replace("while/t", "x")
    (carried,) = model.graph["while/NextIteration_1"].producers
    assert [pivot.producers[0].op for pivot in carried.controls] == [
        "Switch"
    ]  # without it, TensorFlow hangs
    assert_close(run(model, "y", {"x": X}), X)
    with pytest.raises(ps.SurgeryError, match="inside a while loop"):
        ps.extract(model, outputs="while/t")


def chain():
    return ps.load(
        build(lambda: tf.negative(tf.sin(tf.exp(placeholder(), name="e"), name="s"), name="y"))
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph: graph["e"].set_input(0, "y"),
        lambda graph: graph["e"].become("Cos", ["e"]),
        lambda graph: setattr(graph["s"], "inputs", ["y"]),
        lambda graph: setattr(graph["e"], "controls", ["y"]),
    ],
)
def test_a_cycle_is_refused(edit):
    model = chain()
    with pytest.raises(ps.SurgeryError, match="cycle"):
        edit(model.graph)
    assert not ps.diff(model, chain())


@pytest.mark.parametrize("seed", range(20))
def test_no_series_of_replacements_closes_a_cycle(seed):
    rng, graph = random.Random(seed), chain().graph
    for _ in range(40):
        a, b, c = rng.choices(list(graph), k=3)
        graph.insert_after(a, "Sin") if rng.random() < 0.5 else graph.replace(
            a, graph.add("Mul", b, c)
        )
    assert ps.check(graph.to_graph_def()) == []


def test_a_graph_def_can_be_spliced_in():
    model = chain()
    copies = model.graph.splice(chain().graph.to_graph_def(), "again", inputs={"x": "y"})
    assert_close(run(model, copies["y"].name, {"x": X}), -np.sin(np.exp(-np.sin(np.exp(X)))))
