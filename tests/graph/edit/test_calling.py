import keras
import numpy as np
import pytest
from support import assert_close, build, function, normal, ops_of, placeholder, run, tf, tf2

import protosurgeon as ps
from protosurgeon import op

X = normal(2, 3)
LARGE = tf2.constant(normal(3, 200))  # TensorFlow captures it, where it would inline a small one.
VARIABLE = tf2.Variable(normal(3, 4))


def identity(producer=None):
    return ps.load(build(lambda: tf.identity(placeholder(), name="y"), producer=producer))


def with_control_flow(x):
    for _ in tf.range(3):
        x = tf.tanh(x)
    if tf.reduce_sum(x) > 0:
        return x
    return -x


FUNCTIONS = {
    "op": tf2.nn.softmax,
    "array": lambda x: x @ normal(3, 5),
    "captured tensor": lambda x: x @ LARGE,
    "variable": lambda x: x @ VARIABLE,
    "embedding": lambda x: tf.gather(VARIABLE, tf.argmax(x, 1)),
    "nested function": lambda x: function(lambda t: t @ LARGE)(x) + 1,
    "control flow": with_control_flow,
    "argument": lambda x: x,
}


@pytest.mark.parametrize("python_function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_graph_computes_what_the_function_does(python_function):
    model = identity()
    first = model.graph.call(python_function, "y")
    second = model.graph.call(python_function, -model.graph["y"])
    assert ps.check(model) == []
    assert ops_of(model).count("Placeholder") == 1
    for x in (X, normal(5, 3)):
        actual = run(model, [first.name, second.name], {"x": x})
        assert_close(actual, [python_function(tf.constant(x)), python_function(tf.constant(-x))])


def test_results_keep_their_structure_and_other_arguments_pass_as_they_are():
    model = identity(producer=10)

    def top(k, x):
        return {"best": tf.math.top_k(x, k), "shape": tf.shape(x)}

    results = model.graph.call(top, 2, "x", name="head")
    assert results["best"].indices.name == "head:1"
    assert results["best"].values.shape == (None, 2)
    assert_close(run(model, "head:1", {"x": X}), np.argsort(-X)[:, :2])
    assert model.graph.versions.producer == 10


def test_an_assertion_is_kept():
    def positive(x):
        tf.debugging.assert_positive(x)
        return x

    model = identity()
    checked = model.graph.call(positive, "x")
    model.graph.prune(checked)
    assert_close(run(model, "positive", {"x": abs(X)}), abs(X))
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(model, "positive", {"x": X})


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_call_works_inside_a_loop_and_a_branch(v1_flow):
    def network(activation):
        def step(i, h):
            return i + 1, tf.cond(i > 0, lambda: activation(h), lambda: h + 1)

        tf.identity(tf.while_loop(lambda i, _: i < 3, step, (0, placeholder()))[1], name="y")

    def activation(h):
        return tf.sin(h) * 2 + tf.ones([3])

    model = ps.load(build(lambda: network(tf.nn.relu), v1_flow=v1_flow))
    (relu,) = model.find(op="Relu")
    relu.graph.replace(relu, relu.graph.call(activation, relu.inputs[0]))
    expected = run(build(lambda: network(activation)), "y", {"x": X})
    assert_close(run(model, "y", {"x": X}), expected)


def test_a_rule_may_return_a_call():
    model = identity()
    gelu = ps.rule(op.Identity("x", where=lambda node: node.name == "y"))(
        lambda root, x: root.graph.call(tf2.nn.gelu, x)
    )
    assert "matches" in gelu.explain(model.graph["y"])
    assert len(model.graph) == 2
    assert gelu.apply(model) == 1
    assert_close(run(model, "y", {"x": X}), tf2.nn.gelu(X))


def test_a_call_in_a_rule_takes_no_expression():
    doubled = ps.rule(op.Identity("x"))(lambda root, x: root.graph.call(tf.sin, x * 2))
    with pytest.raises(TypeError, match="Move its arithmetic into the function"):
        doubled.apply(identity())


def test_a_keras_layer_comes_with_its_weights():
    layer = keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization()])
    model = identity()
    result = model.graph.call(layer, "x")
    assert_close(run(model, result.name, {"x": X}), layer(X))


def in_a_graph():
    with tf.Graph().as_default():
        return tf.constant(1.0)


TABLE = tf2.lookup.StaticHashTable(tf2.lookup.KeyValueTensorInitializer([1], [2]), 0)
FOREIGN = in_a_graph()


@pytest.mark.parametrize(
    ("python_function", "name", "message"),
    [
        (lambda x: x @ normal(4, 4), None, "cannot trace '<lambda>'.*Dimensions must be equal"),
        (lambda x: None, None, "returns NoneType"),
        (tf.sparse.from_dense, None, "returns SparseTensor"),
        (lambda x: VARIABLE.assign_add(VARIABLE), None, "variable to 'AssignAddVariableOp'"),
        (lambda x: TABLE.lookup(tf.cast(x, tf.int32)), None, "A table"),
        (lambda x: x * FOREIGN, None, "tf.Graph|out of scope"),
        (with_control_flow, "y", "'y' is taken"),
    ],
)
def test_a_refusal_changes_nothing(python_function, name, message):
    model = identity()
    before = model.graph.to_graph_def()
    with pytest.raises(ps.SurgeryError, match=message):
        model.graph.call(python_function, "x", name=name)
    assert model.graph.to_graph_def() == before
