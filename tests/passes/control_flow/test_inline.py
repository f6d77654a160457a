import pytest
from support import assert_close, build, function, normal, ops_of, parse, placeholder, run, tf

import protosurgeon as ps

X = normal(2, 3)


@function
def top(x):
    values, indices = tf.math.top_k(x, 2)
    return tf.cast(indices, tf.float32) + 1, values, x


@function
def twice(x):
    return top(x)[0] * top(-x)[1]


def assert_inlines(graph_def, feeds):
    inlined = ps.inline(graph_def)
    assert not [op for op in ops_of(inlined) if "PartitionedCall" in op]
    assert_close(run(inlined, "y", feeds), run(graph_def, "y", feeds))
    return inlined


def test_nested_calls_with_several_results_stay_fetchable():
    def make():
        x = placeholder()
        tf.add(twice(x), top(x)[2][:, :2], name="y")

    source = build(make)
    inlined = assert_inlines(source, {"x": X})
    assert len(inlined.graph.library) == 0
    result = "PartitionedCall_1:1"
    assert_close(run(inlined, result, {"x": X}), run(source, result, {"x": X}))


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize("flag", [True, False])
def test_calls_in_branches_and_loops(v1_flow, flag):
    constant = function(lambda x: tf.constant(X))

    def body(i, state):
        return i + 1, state * constant(state) + twice(state)[0, 0]

    def make():
        x = placeholder()
        start = tf.cond(placeholder("flag", (), "bool"), lambda: constant(x), lambda: x * 2)
        _, y = tf.while_loop(lambda i, _: i < 2, body, (0, start))
        tf.identity(y, name="y")

    inlined = assert_inlines(build(make, v1_flow=v1_flow), {"x": X + 1, "flag": flag})
    assert v1_flow or {"StatelessIf", "StatelessWhile"} <= set(ops_of(inlined))


def test_effects_still_happen_and_in_order():
    def make():
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        key = tf.constant(0, tf.int64)

        @function
        def store(value):
            table.insert(key, value)

        @function
        def load():
            return table.lookup(key)

        @function
        def store_and_load_twice(x):
            store(x)
            first = load()
            store(x * 3)
            return first + load()

        tf.identity(store_and_load_twice(placeholder(shape=())), name="y")

    assert run(assert_inlines(build(make), {"x": 1.0}), "y", {"x": 1.0}) == 4


def calling(levels, callee):
    """Returns a graph with the functions f0, f1, ..., each of which calls another twice."""
    functions = "".join(
        f"""function {{
            signature {{ name: "f{level}" input_arg {{ name: "x" type: DT_FLOAT }}
                         output_arg {{ name: "y" type: DT_FLOAT }} }}
            node_def {{ name: "a" op: "{callee(level)}" input: "x" }}
            node_def {{ name: "b" op: "{callee(level)}" input: "a:y:0" }}
            ret {{ key: "y" value: "b:y:0" }} }}"""
        for level in range(levels)
    )
    x = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    return parse(f'{x} node {{ name: "y" op: "f0" input: "x" }} library {{ {functions} }}')


def test_endless_and_exploding_calls_are_refused_at_once():
    with pytest.raises(ps.SurgeryError, match="calls itself"):
        ps.inline(calling(2, lambda level: f"f{1 - level}"))
    with pytest.raises(ps.SurgeryError, match="over 500,000 nodes"):
        ps.inline(calling(60, lambda level: f"f{level + 1}" if level < 59 else "Mine"))
