import copy

import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, tf

import protosurgeon as ps
from protosurgeon import op

X = normal(3, 3)
MATRIX = normal(3, 3, seed=1)
EXPRESSIONS = {
    "sum": lambda x: x + 1,
    "reflected": lambda x: (1 + x) * (2 - x) / (3 * x) + 4 / x,
    "difference": lambda x: -x - abs(x),
    "floor": lambda x: x // 0.3 + x % 0.3 + 2 // x + 2 % x,
    "power": lambda x: x**2 + 2**x,
    "array first": lambda x: MATRIX * x + np.float32(2) * x,
    "list first": lambda x: [1.0, 2.0, 3.0] * x,
    "product": lambda x: x @ MATRIX - MATRIX @ x,
}
each_expression = pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)


def identity_of(shape=(3, 3), dtype="float32"):
    return ps.load(build(lambda: tf.identity(placeholder("x", shape, dtype), name="y")))


@each_expression
@pytest.mark.parametrize("lookup", [ps.Graph.tensor, ps.Graph.__getitem__], ids=["tensor", "node"])
def test_arithmetic_adds_nodes(expression, lookup):
    model = identity_of()
    result = expression(lookup(model.graph, "y"))
    assert isinstance(result, ps.Tensor)
    assert_close(run(model, result.name, {"x": X}), expression(X))


@each_expression
def test_arithmetic_is_the_same_in_a_rule(expression):
    model = identity_of()
    assert ps.rule(op.Identity("x"))(lambda x: expression(x)).apply(model) == 1
    assert_close(run(model, "y", {"x": X}), expression(X))


def test_a_rule_mixes_tensors_of_the_graph_with_expressions():
    model = identity_of()
    gate = ps.rule(op.Identity("x"))(lambda root, x: root.inputs[0] * op.Relu(x))
    assert gate.apply(model) == 1
    assert_close(run(model, "y", {"x": X}), X * np.maximum(X, 0))


def test_a_product_of_matrices_is_a_plain_matmul():
    model = identity_of((2, 3, 3))
    batched = model.graph["x"] @ MATRIX
    assert (model.graph.constant(X) @ MATRIX).node.op == "MatMul"
    assert_close(run(model, batched.name, {"x": [X, -X]}), np.stack([X, -X]) @ MATRIX)


def test_the_pattern_of_a_product_does_not_match_a_transposed_one():
    def make():
        x = placeholder("x", (3, 3))
        tf.matmul(x, x, name="plain")
        tf.matmul(x, x, transpose_b=True, name="transposed")

    matches = ps.match(ps.capture("a") @ "b", ps.load(build(make)))
    assert [match.root.name for match in matches] == ["plain"]


def test_strings_are_joined():
    model = identity_of((), "string")
    assert run(model, (model.graph["x"] + b"!").name, {"x": b"hi"}) == b"hi!"


@pytest.mark.parametrize(
    ("expression", "message"),
    [(lambda x: x / 2, "Divide it with //"), (lambda x: x * 0.5, "does not fit int32")],
)
def test_integers_are_not_truncated(expression, message):
    model = identity_of(dtype="int32")
    with pytest.raises(ps.SurgeryError, match=message):
        expression(model.graph.tensor("x"))
    assert ops_of(model) == ["Placeholder", "Identity"]


def test_a_tensor_is_a_value():
    graph = identity_of().graph
    tensor = graph.tensor("x")
    assert {tensor: 1}[graph["y"].inputs[0]] == 1
    assert copy.copy(tensor) == tensor
    assert tensor not in (graph.tensor("y"), ps.Tensor(tensor.node, 1), graph.copy().tensor("x"))
    node, port = tensor
    assert (node, port) == (graph["x"], 0)


def test_a_rule_cannot_build_on_its_own_root():
    model = identity_of()
    with pytest.raises(ps.SurgeryError, match="read itself"):
        ps.rule(op.Identity("x"))(lambda root: root * 2 + 1).apply(model)
    assert ops_of(model) == ["Placeholder", "Identity"]
