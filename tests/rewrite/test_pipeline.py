import numpy as np
import pytest
from support import assert_close, build, normal, ops_of, placeholder, run, tf

import protosurgeon as ps
from protosurgeon import op
from protosurgeon.rewrite.pipeline import PassManager, graph_pass, rule_pass

X = normal(2, 3)
DEPTH = 70


def graph_of(compute, **options):
    return build(lambda: tf.identity(compute(placeholder(shape=X.shape)), name="y"), **options)


def assert_optimizes(source, **options):
    result = ps.optimize(source, outputs="y", **options)
    assert_close(run(result, "y", {"x": X}), run(source, "y", {"x": X}))
    return result


@rule_pass(op.Sin("x"))
def to_cos(x):
    """Turns a sine into a cosine."""
    return op.Cos(x)


@rule_pass(op.Cos("x"))
def to_sin(x):
    return op.Sin(x)


@rule_pass(op.Sin("x"))
def grow(x):
    return op.Sin(op.Neg(x))


@graph_pass()
def idle(graph):
    return 0


def test_a_pass_takes_its_name_description_and_triggers_from_its_rule():
    assert to_cos.name == "to_cos"
    assert to_cos.description == "Turns a sine into a cosine."
    assert set(to_cos.triggers) == {"Sin"}


@pytest.mark.parametrize(
    ("passes", "named"),
    [([to_cos, idle, to_sin], "by 'to_cos' and 'to_sin'"), ([idle, grow], r"by 'grow'\.")],
)
def test_passes_that_never_settle_are_named(passes, named):
    manager = PassManager(ps.load(graph_of(tf.sin)).graph)
    with pytest.raises(ps.SurgeryError, match=named):
        manager.run_to_fixed_point(passes)


def test_a_pass_may_take_one_round_for_each_node():
    @graph_pass(["Sin"])
    def one_at_a_time(graph):
        graph.find(op="Sin")[0].op = "Cos"
        return 1

    def chain(x):
        for _ in range(DEPTH):
            x = tf.sin(x)
        return x

    model = ps.load(graph_of(chain))
    PassManager(model.graph).run_to_fixed_point([one_at_a_time, idle])
    assert ops_of(model).count("Cos") == DEPTH


def test_a_transpose_sinks_down_a_long_chain_in_any_order_of_the_file():
    def chain(x):
        x = tf.transpose(x)
        for _ in range(DEPTH):
            x = tf.tanh(x) * 1.25
        return tf.transpose(x)

    source = graph_of(chain)
    source.node.reverse()
    assert "Transpose" not in ops_of(assert_optimizes(source, layout="nhwc"))


def test_shapes_and_values_that_depend_on_each_other_all_fold():
    def chain(x):
        for _ in range(DEPTH):
            squares = tf.square(tf.cast(tf.raw_ops.Shape(input=x), tf.float32))
            rows = tf.cast(tf.reduce_max(squares), tf.int32) - 7
            x = tf.tanh(tf.tile(x[:1], [rows, 1]))
        return x

    assert "Shape" not in ops_of(assert_optimizes(graph_of(chain)))


@pytest.mark.parametrize("v1_flow", [True, False])
def test_nested_conds_on_computed_constants_all_go(v1_flow):
    def nested(x, level, depth):
        if not depth:
            return tf.sin(x)
        return tf.cond(level > 0, lambda: nested(x, level + 1, depth - 1), lambda: -x)

    source = graph_of(lambda x: nested(x, tf.constant(1), depth=30), v1_flow=v1_flow)
    result = ps.optimize(source, outputs="y")
    assert ops_of(result) == ["Placeholder", "Sin"]
    assert_close(run(result, "y", {"x": X}), np.sin(X))
