import numpy as np
import pytest
from support import (
    assert_close,
    build,
    function,
    graph_def_of,
    normal,
    ops_of,
    placeholder,
    run,
    tf,
)

import protosurgeon as ps
from protosurgeon import capture, const, op, optional

X = normal(2, 3)


def is_slope(value):
    return value.ndim == 0 and 0 < value < 1


@ps.rule(op.Maximum("x", capture("x") * const("alpha", where=is_slope)))
def leaky_relu(x, alpha):
    return op.LeakyRelu(x, alpha=float(alpha))


def with_shared_product(x):
    low = x * 0.5
    return tf.maximum(x, low) + low


def model_of(compute, **options):
    return ps.load(build(lambda: tf.identity(compute(placeholder()), name="y"), **options))


def assert_fires(rule, model, times=1, feeds=({"x": X},)):
    before = graph_def_of(model)
    assert rule.apply(model) == times
    assert ps.check(model) == []
    for values in feeds:
        assert_close(run(model, "y", values), run(before, "y", values))


@pytest.mark.parametrize(
    "spelling", [lambda x: tf.maximum(x, x * 0.25), lambda x: tf.maximum(0.25 * x, x)]
)
def test_operands_commute_and_the_outer_name_stays(spelling):
    model = model_of(spelling)
    assert_fires(leaky_relu, model)
    assert [(node.name, node.op) for node in model.graph] == [
        ("x", "Placeholder"),
        ("Maximum", "LeakyRelu"),
        ("y", "Identity"),
    ]


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        (lambda x: tf.maximum(x, x * 2), "the value of 'mul/y:0' does not meet the condition"),
        (lambda x: tf.maximum(x, tf.exp(x) * 0.5), "'x' would be both 'x:0' and 'Exp:0'"),
        (lambda x: tf.maximum(x, x * x), "'x:0' is not a constant"),
        (lambda x: tf.maximum(x, x / 2), "'truediv' has the op RealDiv, not Mul"),
        (with_shared_product, "the inner node 'mul' is also read by 'add'"),
    ],
)
def test_a_near_match_says_why_it_failed(compute, reason):
    model = model_of(compute)
    assert leaky_relu.apply(model) == 0
    assert reason in leaky_relu.explain(model.graph["Maximum"])


@pytest.mark.parametrize("ends", [{"outputs": "y,mul"}, {"inputs": "x,alpha", "outputs": "y"}])
def test_outputs_and_inputs_are_not_rewritten_away(ends):
    model = model_of(
        lambda x: tf.maximum(x, x * tf.placeholder_with_default(0.5, (), name="alpha"))
    )
    if "inputs" not in ends:
        model.graph["alpha"].become_constant(0.5)
    assert leaky_relu.apply(ps.extract(model, **ends)) == 0


def test_control_edges_stay():
    def compute(x):
        with tf.control_dependencies([tf.Assert(tf.size(x) > 3, ["too small"])]):
            low = x * 0.5
        return tf.maximum(x, low)

    model = model_of(compute)
    assert_fires(leaky_relu, model)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        run(model, "y", {"x": X[:1]})


@ps.rule(op.Softplus("x"))
def spelled_out_softplus(x):
    return op.Log(1 + op.Exp(x))


@ps.rule(capture("x") * 0)
def times_zero(x):
    return np.zeros((2, 3))


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize(
    ("rule", "layer"), [(spelled_out_softplus, tf.nn.softplus), (times_zero, lambda h: h * 0)]
)
def test_rules_work_in_loops_branches_and_functions(rule, layer, v1_flow):
    def body(i, state):
        return i + 1, layer(state) + state

    def compute(x):
        branch = tf.cond(x[0, 0] > 0, lambda: layer(x), lambda: -x)
        _, looped = tf.while_loop(lambda i, _: i < 2, body, (0, branch))
        return function(layer)(looped) + looped

    model = model_of(compute, v1_flow=v1_flow)
    assert_fires(rule, model, 3, [{"x": X}, {"x": -X}])
    assert not {"Softplus", "Mul"} & set(ops_of(model))


def test_alternatives_optional_nodes_attrs_and_named_nodes():
    product = op.MatMul(
        "x", const("w"), transpose_a=False, transpose_b=lambda flag: not flag, name="product"
    )
    pattern = op("Relu", "Relu6")(optional(op.BiasAdd(product, "bias"))) | op.Tanh(product)

    def compute(x):
        w = tf.identity(normal(3, 3))
        biased = tf.nn.relu6(tf.nn.bias_add(x @ w, X[0]))
        transposed = tf.matmul(x, w, transpose_b=True)
        return biased + tf.nn.relu(x @ w) + tf.tanh(x @ w) + tf.tanh(transposed)

    found = ps.match(pattern, model_of(compute))
    assert [(match.root.op, "bias" in match.captures) for match in found] == [
        ("Relu6", True),
        ("Relu", False),
        ("Tanh", False),
    ]
    assert found[0]["product"].op == "MatMul"
    assert found[0]["w"].tolist() == normal(3, 3).tolist()


def test_a_root_whose_other_output_is_read_stays():
    @ps.rule(op.TopKV2("x", 1))
    def top_one(x):
        return op.Max(x, -1, keep_dims=True)

    assert_fires(top_one, model_of(lambda x: tf.math.top_k(x, 1)[0]))
    assert top_one.apply(model_of(lambda x: tf.math.top_k(x, 1)[1])) == 0


def test_a_rule_may_decline_and_must_name_real_captures():
    declining = ps.rule(op.Exp("x"))(lambda x: None)
    assert "function returned None" in declining.explain(model_of(tf.exp).graph["Exp"])
    with pytest.raises(ps.SurgeryError, match="takes 'z'"):
        ps.rule(op.Exp("x"))(lambda z: z)


def relu():
    return ps.load(build(lambda: tf.negative(tf.nn.relu(placeholder(), name="r"), name="y")))


def test_captured_tensors_take_part_in_arithmetic():
    model = relu()
    assert ps.rule(op.Relu("x"))(lambda x: (x + x) * 2.0 - x).apply(model) == 1
    assert_close(run(model, "y", {"x": X}), -3 * X)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda x: op.Greater(x, 0.0), "from float32 to bool"),
        (lambda root: op.Neg(root), "read itself"),
    ],
)
def test_a_replacement_that_would_break_the_graph_is_refused(replacement, message):
    model = relu()
    with pytest.raises(ps.SurgeryError, match=message):
        ps.rule(op.Relu("x"))(replacement).apply(model)
    assert not ps.diff(model, relu())


def test_a_rule_that_changes_a_shape_drops_the_shapes_recorded_after_it():
    model = ps.infer_shapes(relu())
    assert ps.rule(op.Relu("x"))(lambda x: op.ConcatV2(x, x, 1)).apply(model) == 1
    assert_close(run(model, "y", {"x": X}), -np.concatenate([X, X], 1))
    assert "_output_shapes" in model.graph["x"].attrs


def test_our_own_rules_keep_the_recorded_shapes():
    model = ps.infer_shapes(model_of(lambda x: tf.exp(x + 0)))
    result = ps.transform(model, "remove_no_ops")
    assert result.graph["add"].op == "Identity"
    assert result.graph["Exp"].attrs["_output_shapes"] == [(None, 3)]


def test_an_input_that_a_rule_drops_is_cut_off_even_after_a_side_effect():
    def compute(x):
        return x * tf.Print(placeholder("gain"), [], "read")

    model = model_of(compute)
    assert ps.rule(op.Mul("x", "gain"))(lambda x: x).apply(model) == 1
    assert_close(run(model, "y", {"x": X}), X)
