import numpy as np
import pytest
from support import (
    SHARED,
    build,
    function,
    imported,
    is_runnable_graph,
    parse,
    placeholder,
    python,
    run,
    shared,
    tf,
)

import protosurgeon as ps
from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE
from protosurgeon.ops import catalog, registry, shapes

BOTH_KINDS_OF_FLOW = pytest.mark.parametrize(
    "v1_flow", [True, False], ids=["switches", "functions"]
)


def graph_of(make, **options):
    return ps.load(build(make, **options)).graph


def proven(graph, name):
    return graph.analyses.proven_shapes[graph.tensor(name)]


def tensors_of(graph):
    return [tensor for node in graph for tensor in node.outputs]


def node_anywhere(graph, op):
    """Returns the one node of this op in a graph or in the functions that it calls."""
    (node,) = [node for one in (graph, *graph.library.bodies(graph)) for node in one.find(op=op)]
    return node


def accumulating_loop():
    x = placeholder()
    _, total = tf.while_loop(
        lambda i, _: i < 3,
        lambda i, total: (i + 1, total - x),
        [0, tf.zeros_like(x)],
        [tf.TensorShape([]), tf.TensorShape(None)],
    )
    tf.identity(total, "y")


# Real models


@shared("corpus", is_runnable_graph)
def test_dtypes_are_tensorflows_and_shapes_hold_when_run(case):
    model = ps.load(case.model)
    model.inputs = {name: name for name in case.inputs}
    analyses = model.graph.analyses
    reference = imported(model)
    tensors = tensors_of(model.graph)
    expected_dtypes = [reference.get_tensor_by_name(tensor.name).dtype for tensor in tensors]
    assert [tensor.dtype.enum for tensor in tensors] == expected_dtypes

    needed = walks.upstream(model.graph[name] for name in case.outputs)
    claims = [
        tensor
        for tensor in tensors
        if tensor.node in needed and analyses.places[tensor] == OUTSIDE
        if tensor.shape is not None and not tensor.dtype.is_opaque
    ]
    assert claims
    values = run(model, [tensor.name for tensor in claims], case.feeds())
    for tensor, value in zip(claims, values, strict=True):
        assert shapes.implies(getattr(value, "shape", ()), tensor.shape), tensor
        assert shapes.implies(getattr(value, "shape", ()), analyses.proven_shapes[tensor]), tensor


@shared("corpus", is_runnable_graph)
def test_it_knows_as_much_as_tensorflow(case):
    model = ps.load(case.model)
    reference = imported(model)
    behind = []
    for tensor in tensors_of(model.graph):
        theirs = shapes.from_proto(reference.get_tensor_by_name(tensor.name).shape.as_proto())
        if not shapes.implies(tensor.shape, theirs):
            behind.append(tensor)
    assert behind == []


@pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")
def test_the_boxes_of_a_detector():
    graph = ps.load(SHARED / "production/ssd_tf1/model.pb").graph
    assert proven(graph, "image_tensor")[0] == 1
    assert proven(graph, "detection_boxes") == (1, 100, 4)  # TensorFlow leaves the batch open


# Open sizes


def test_the_batch_is_followed_through_arithmetic_on_shapes():
    def make():
        x = placeholder(shape=[None, 4, 6])
        flat = tf.reshape(x, [-1, 6], "flat")
        tf.reshape(flat, [-1, 24], "wide")
        tf.stack([tf.shape(x)[0], 5], name="target")

    graph = graph_of(make)
    known = graph.analyses.proven_shapes
    x = graph.tensor("x")
    assert known.is_batch(known.sizes(graph.tensor("wide"))[0], of=x)
    assert not known.is_batch(known.sizes(graph.tensor("flat"))[0], of=x)
    assert known.is_batch(known.sizes_in(graph.tensor("target"))[0], of=x)
    assert known.integers_in(graph.tensor("target")) == (None, 5)


def test_a_broadcast_of_two_open_sizes_is_neither():
    def make():
        a = placeholder("a")
        tf.add(a, placeholder("b"), "both")
        tf.add(a, tf.tanh(a), "twice")

    graph = graph_of(make)
    known = graph.analyses.proven_shapes
    a = graph.tensor("a")
    b = graph.tensor("b")
    both = graph.tensor("both")
    assert known.have_same_shape(graph.tensor("twice"), a)
    assert not known.have_same_shape(a, b)
    assert not known.have_same_shape(both, a)
    assert not known.have_same_shape(both, b)


@BOTH_KINDS_OF_FLOW
def test_the_batch_is_followed_through_calls_conds_and_loops(v1_flow):
    def make():
        x = placeholder(shape=[None, 7, 3])
        by_time = function(lambda x: tf.transpose(x, [1, 0, 2]))(x)
        states = tf.scan(lambda state, step: tf.tanh(state + step), by_time)
        chosen = tf.cond(placeholder("flag", [], "bool"), lambda: states, lambda: -by_time)
        tf.transpose(chosen, [1, 0, 2], "y")

    graph = graph_of(make, v1_flow=v1_flow)
    assert graph.analyses.proven_shapes.have_same_shape(graph.tensor("y"), graph.tensor("x"))


def test_a_sum_takes_its_shape_from_any_term():
    def make():
        terms = [placeholder("any", None), tf.boolean_mask(placeholder(), [True]), tf.ones([1, 3])]
        tf.add_n(terms, "y")

    assert proven(graph_of(make), "y") == (1, 3)


def test_two_calls_of_one_function_do_not_share_its_open_sizes():
    def make():
        positive = function(lambda x: tf.where(x > 0), input_signature=[tf.TensorSpec([None, 3])])
        x = placeholder()
        tf.identity(positive(x), "a")
        tf.identity(positive(-x), "b")

    graph = graph_of(make)
    assert proven(graph, "a") == (None, 2)
    assert not graph.analyses.proven_shapes.have_same_shape(graph.tensor("a"), graph.tensor("b"))


# What is not to be trusted


def test_the_value_of_a_fed_node_is_not_known():
    model = ps.load(build(lambda: tf.fill(tf.constant([2, 3], name="size"), 1.0, "y")))
    assert proven(model.graph, "y") == (2, 3)
    model.inputs = {"size": "size:0"}
    assert proven(model.graph, "y") == (None, None)


def test_the_default_of_a_placeholder_is_not_its_value():
    graph = graph_of(lambda: tf.fill(tf.placeholder_with_default([2, 3], [2]), 1.0, "y"))
    assert proven(graph, "y") == (None, None)


def test_a_variable_that_may_change_its_shape_has_none():
    graph = graph_of(lambda: tf.identity(tf.Variable([1.0], name="v", use_resource=False), "y"))
    assert proven(graph, "y") == (1,)
    graph.add("Assign", graph["v"], [1.0, 2.0], validate_shape=False)
    assert proven(graph, "y") is None


def test_only_one_of_the_analyses_trusts_recorded_shapes():
    graph = graph_of(lambda: tf.tanh(tf.py_func(np.ones, [3], tf.float64, name="opaque"), "y"))
    graph["opaque"].attrs["_output_shapes"] = [(3,)]
    assert graph.analyses.shapes[graph.tensor("y")] == (3,)
    assert proven(graph, "y") is None


# Edits


@BOTH_KINDS_OF_FLOW
def test_an_edit_inside_a_loop_reaches_its_results(v1_flow):
    model = ps.load(build(accumulating_loop, v1_flow=v1_flow))
    assert proven(model.graph, "y") == (None, 3)
    step = node_anywhere(model.graph, "Sub")
    step.become("ConcatV2", [*step.inputs, 1])
    assert proven(model.graph, "y") == (None, None)


@BOTH_KINDS_OF_FLOW
def test_an_edit_before_a_loop_reaches_its_results(v1_flow):
    graph = graph_of(accumulating_loop, v1_flow=v1_flow)
    assert proven(graph, "y") == (None, 3)
    graph["x"].attrs["shape"] = (5, 2)
    assert proven(graph, "y") == (5, 2)


def test_an_edit_in_a_nested_function_reaches_the_outer_call():
    def make():
        inner = function(lambda x: tf.tanh(x))
        tf.identity(function(lambda x: inner(x))(placeholder()), "y")

    model = ps.load(build(make))
    assert proven(model.graph, "y") == (None, 3)
    deep = node_anywhere(model.graph, "Tanh")
    deep.become("ExpandDims", [deep.inputs[0], 0])
    assert proven(model.graph, "y") == (1, None, 3)


def test_asking_leaves_the_functions_as_they_were():
    graph_def = build(accumulating_loop, v1_flow=False)
    graph = ps.load(graph_def).graph
    assert proven(graph, "y") == (None, 3)
    assert graph.to_graph_def() == graph_def


# Broken and huge graphs

BROKEN = """
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "dangling" op: "AddV2" input: "x" input: "nowhere" }
    node { name: "no_port" op: "Relu" input: "x:7" }
    node { name: "a" op: "Relu" input: "b" }
    node { name: "b" op: "Relu" input: "a" }
    node { name: "itself" op: "Merge" input: "itself" }
    node { name: "no_enter" op: "Merge" input: "next" }
    node { name: "next" op: "NextIteration" input: "no_enter" }
    node { name: "no_value" op: "Const" }
    node { name: "lost" op: "PartitionedCall" attr { key: "f" value { func { name: "g" } } } }
    node { name: "recursive" op: "f" input: "x" }
    library { function {
        signature { name: "f" input_arg { name: "x" type: DT_FLOAT }
                    output_arg { name: "y" type: DT_FLOAT } }
        node_def { name: "again" op: "f" input: "x" }
        ret { key: "y" value: "again:y:0" }
    } }
"""


def test_a_broken_graph_gets_answers():
    graph = ps.load(parse(BROKEN)).graph
    assert {graph.analyses.shapes[ps.Tensor(node, 0)] for node in graph} == {None}


def test_no_rule_raises_on_inputs_that_do_not_fit():
    graph = ps.Graph()
    values = [
        0,
        -7,
        2**31 - 1,
        0.5,
        True,
        b"text",
        [],
        [3, -1],
        [[1, 2], [0, 9]],
        np.ones((2,) * 4),
    ]
    sources = [graph.constant(value).name for value in values]
    sources.append(graph.add("Placeholder", dtype="float32").name)
    graph_def = graph.to_graph_def()
    rng = np.random.default_rng(0)
    for op in catalog.RECORDS:
        facts = registry.registered(op)
        for attempt in range(8 if facts else 0):
            inputs = rng.choice(sources, len(facts.proto.input_arg))
            node = graph_def.node.add(name=f"{op}_{attempt}", op=op, input=inputs)
            for name in facts.required:
                node.attr[name].i = rng.choice([0, 1, 2, -1, 2**40])
    graph = ps.load(graph_def).graph
    for node in graph:
        shape = graph.analyses.shapes[ps.Tensor(node, 0)]
        assert all(size is None or size >= 0 for size in shape or ())


def test_a_long_chain_needs_no_deep_recursion():
    graph_def = build(placeholder)
    for index in range(5000):
        graph_def.node.add(name=f"n{index}", op="Relu", input=[graph_def.node[-1].name])
    assert proven(ps.load(graph_def).graph, "n4999") == (None, 3)


def test_calls_that_multiply_are_inferred_once_for_each_function():
    graph_def = build(placeholder)
    float32 = tf.float32.as_datatype_enum
    for level in range(30):
        inner = f"f{level - 1}" if level else "Relu"
        output = "y" if level else "activations"
        function_def = graph_def.library.function.add(ret={"y": f"second:{output}:0"})
        function_def.signature.name = f"f{level}"
        function_def.signature.input_arg.add(name="x", type=float32)
        function_def.signature.output_arg.add(name="y", type=float32)
        attr = {} if level else {"T": tf.AttrValue(type=float32)}
        function_def.node_def.add(name="first", op=inner, input=["x"], attr=attr)
        function_def.node_def.add(name="second", op=inner, input=[f"first:{output}:0"], attr=attr)
    graph_def.node.add(name="y", op="f29", input=["x"])
    assert proven(ps.load(graph_def).graph, "y") == (None, 3)


def test_it_imports_neither_tensorflow_nor_numpy(tmp_path):
    def make():
        x = placeholder(shape=[None, 4, 6])
        tf.reshape(x, tf.concat([tf.shape(x)[:1], [-1]], 0), "y")

    path = tmp_path / "model.pb"
    path.write_bytes(build(make).SerializeToString())
    code = """
import sys, protosurgeon as ps
shape = ps.load(sys.argv[1]).graph.tensor("y").shape
print(shape, {"numpy", "tensorflow"} & set(sys.modules))
"""
    assert python(code, path) == "(None, 24) set()\n"
