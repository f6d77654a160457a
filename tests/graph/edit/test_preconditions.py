import random

import numpy as np
import pytest
from support import assert_close, build, normal, placeholder, run, tf

import protosurgeon as ps

X = normal(2, 3)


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


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph: graph.bypass("while/NextIteration"),
        lambda graph: graph.replace("while/NextIteration", "while/add"),
        lambda graph: graph["while/NextIteration"].become("Identity"),
        lambda graph: graph["while/Merge"].become("Add"),
        lambda graph: graph["while/Less"].set_input(0, "while/NextIteration"),
    ],
)
def test_a_loop_cannot_be_turned_into_a_cycle(edit):
    model = ps.load(build(lambda: tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0])))
    with pytest.raises(ps.SurgeryError, match="cycle"):
        edit(model.graph)
    assert ps.check(model) == []


@pytest.mark.parametrize("seed", range(20))
def test_no_series_of_replacements_closes_a_cycle(seed):
    rng = random.Random(seed)
    graph = chain().graph
    for _ in range(40):
        a, b, c = rng.choices(list(graph), k=3)
        if rng.random() < 0.5:
            graph.insert_after(a, "Sin")
        else:
            graph.replace(a, graph.add("Mul", b, c))
    assert ps.check(graph.to_graph_def()) == []


def test_a_graph_def_can_be_spliced_in():
    model = chain()
    copies = model.graph.splice(chain().graph.to_graph_def(), "again", inputs={"x": "y"})
    assert_close(run(model, copies["y"].name, {"x": X}), -np.sin(np.exp(-np.sin(np.exp(X)))))
