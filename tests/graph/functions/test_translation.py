import numpy as np
from support import assert_close, build, function, graph_def_of, normal, parse, placeholder, run, tf

import protosurgeon as ps


def calls_a_function():
    @function
    def inner(x):
        values, indices = tf.math.top_k(x, 2)
        left, right = tf.split(values, 2, axis=1)
        tf.debugging.assert_all_finite(right, "finite")
        return tf.nn.relu(left - right * 3), indices

    difference, indices = inner(placeholder())
    tf.add(difference, tf.cast(indices, tf.float32), name="y")


def test_opening_a_body_changes_nothing():
    graph_def = build(calls_a_function)
    model = ps.load(graph_def)
    (called,) = model.graph.library.values()
    assert called.body.find(op="Cast") == []
    assert [str(result.inputs[0].node.inputs[0]) for result in called.body.results] == [
        "Relu:0",
        "TopKV2:1",
    ]
    assert graph_def_of(model) == graph_def


def test_a_body_is_edited_like_a_graph():
    model = ps.load(build(calls_a_function))
    x = normal(4, 3)
    (called,) = model.graph.library.values()
    called.body["Relu"].become("Mul", ["split:1", "sub"])
    called.body["split"].name = "halves"
    top = -np.sort(-x)[:, :2]
    assert_close(
        run(model, "y", {"x": x}),
        top[:, 1:] * (top[:, :1] - 3 * top[:, 1:]) + np.argsort(-x)[:, :2],
    )


def test_custom_ops_in_a_body_keep_their_output_names():
    graph_def = parse("""library { function {
        signature {
            name: "f"
            input_arg { name: "x" type: DT_FLOAT }
            output_arg { name: "y" type: DT_FLOAT }
        }
        node_def { name: "c" op: "Mine" input: "x" }
        node_def { name: "d" op: "Mine" input: ["c:second:1", "c:first:0"] }
        ret { key: "y" value: "d:first:0" }
    } }""")
    model = ps.load(graph_def)
    model.graph.library["f"].body["c"].name = "e"
    assert graph_def_of(model).library.function[0].node_def[1].input == ["e:second:1", "e:first:0"]
