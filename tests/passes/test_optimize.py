import random

import numpy as np
import pytest
from passes.random_graphs import call, random_tensor
from support import (
    SHARED,
    TESTDATA,
    Case,
    assert_close,
    build,
    checkpoint,
    graph_def_of,
    is_runnable_graph,
    normal,
    ops_of,
    placeholder,
    python,
    run,
    shared,
    tf,
    variable,
)

import protosurgeon as ps

X = normal(2, 3)
W = normal(3, 3)


def optimized(compute, feeds=({"x": X},), shape=(None, 3), v1_flow=True, **options):
    """Returns the ops that are left, once the numbers are seen to hold."""
    graph_def = build(
        lambda: tf.identity(compute(placeholder(shape=shape)), name="y"), v1_flow=v1_flow
    )
    result = ps.optimize(graph_def, outputs="y", **options)
    for values in feeds:
        used = {name: value for name, value in values.items() if name in result.graph}
        assert_close(run(result, "y", used), run(graph_def, "y", values))
    return [op for op in ops_of(result) if op not in ("Const", "Placeholder")]


@shared("cases", lambda facts: facts["job"] == "optimize")
def test_optimize_cases(case):
    flag, *values = case.facts.get("options", [None])
    inference = flag == "--inference"
    result = ps.optimize(case.model, inference=inference, set=values, verify=True, **case.loading)
    case.assert_computed_by(result)


@shared("corpus", lambda facts: facts["runs"])
def test_real_models_keep_their_outputs(case):
    result = ps.optimize(case.model, **case.loading)
    case.assert_computed_by(result)
    # The model without inputs is all eight-bit ops, which we do not fold.
    if case.facts.get("peer_nodes") and case.inputs:
        assert len(result.graph) <= case.facts["peer_nodes"]


@pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")
def test_the_real_frozen_graphs_together():
    cases = [Case(path.parent) for path in SHARED.glob("corpus/*/case.json")]
    counts = [
        len(ps.optimize(case.model, **case.loading).graph)
        for case in cases
        if is_runnable_graph(case.facts)
    ]
    assert len(counts) == 23
    assert sum(counts) <= 3100


def test_it_does_not_start_tensorflow():
    code = """
import sys, protosurgeon as ps
ps.optimize(sys.argv[1], inference=True, quantize="int8")
print([name for name in sys.modules if name.startswith("tensorflow.python")])
"""
    assert python(code, TESTDATA / "a.pb") == "[]\n"


def test_the_report_adds_up_and_a_second_run_finds_nothing():
    result = ps.optimize(TESTDATA / "a.pb")
    assert 16 + sum(step.nodes for step in result.steps) == len(result.graph) < 16
    assert "fold_norms" in [step.name for step in result.steps if step.bytes < 0]
    assert graph_def_of(ps.optimize(result)) == graph_def_of(result)


@pytest.mark.parametrize(
    ("compute", "left"),
    [
        (lambda x: tf.check_numerics(tf.stop_gradient(tf.identity_n([-x, x])[0]), ""), ["Neg"]),
        (lambda x: tf.exp(x) * tf.exp(x) + x @ W @ W, ["Exp", "Mul", "MatMul", "MatMul", "AddV2"]),
        (lambda x: x * (tf.reduce_sum(W * 2, 0) + 1), ["Mul"]),
        (lambda x: x * tf.cast(tf.shape(x)[1] + tf.raw_ops.Rank(input=x), tf.float32), ["Mul"]),
        (
            lambda x: x * tf.cast(tf.shape(x)[0], tf.float32),
            ["Shape", "StridedSlice", "Cast", "Mul"],
        ),
        (lambda x: tf.exp((x + 0) * tf.ones([1, 3]) / 1 - np.zeros(3, "f")), ["Exp"]),
        (lambda x: x * tf.ones([2, 1, 1]), ["Mul"]),
        (lambda x: 0 - x, ["Sub"]),
        (lambda x: tf.exp(tf.reshape(tf.reshape(x, [-1]), [-1, 3])), ["Exp"]),
        (lambda x: tf.exp(tf.transpose(tf.transpose(x))), ["Exp"]),
        (lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 1]), ["Reshape"]),
        (lambda x: tf.reshape(x, [tf.shape(x)[1] - 1, -1]), ["Reshape"]),
        (lambda x: tf.expand_dims(tf.expand_dims(x, 0), -1), ["Reshape"]),
        (
            lambda x: x + tf.reduce_sum(tf.fill([1000, 1000], 2.0)[:, :3] * x[0], 0),
            ["Fill", "StridedSlice", "StridedSlice", "Mul", "Sum", "AddV2"],
        ),
        (lambda x: x @ tf.cast(normal(3, 1000).astype(np.float16), tf.float32), ["Cast", "MatMul"]),
    ],
)
def test_what_goes_and_what_stays(compute, left):
    assert optimized(compute) == left


def test_random_ops_and_assertions_are_never_merged_or_dropped():
    def make():
        with tf.control_dependencies([tf.Assert(tf.size(placeholder()) > 3, ["too small"])]):
            tf.subtract(tf.random.normal([3]), tf.random.normal([3]), name="y")

    result = ps.optimize(build(make))
    assert ops_of(result).count("RandomStandardNormal") == 2
    assert "The result is random" in result.notes[-1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        run(result, "y", {"x": X[:1]})


def test_a_stale_annotation_is_not_folded():
    model = ps.infer_shapes(build(lambda: tf.shape(tf.exp(placeholder(shape=(1, 3))), name="y")))
    model.graph["x"].attrs["shape"] = (None, 3)
    model.graph["y"].become("Shape", ["Exp"])
    result = ps.optimize(model)
    assert result.graph["y"].op == "Shape"


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize("flag", [True, False])
def test_dead_branches_go_at_any_depth(flag, v1_flow):
    def twice(step, start):
        return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, step(h)), (0, start))[1]

    def compute(x):
        taken = placeholder("flag", (), "bool")

        def inner_cond():
            return tf.cond(taken, lambda: twice(tf.sin, x), lambda: x * 9)

        start = tf.cond(taken, inner_cond, lambda: tf.constant(X))
        return twice(lambda h: tf.cond(taken, lambda: tf.exp(h), lambda: tf.cos(h)), start)

    left = set(optimized(compute, [{"x": X, "flag": flag}], v1_flow=v1_flow, set={"flag": flag}))
    expected = {"Sin", "Exp"} if flag else {"Cos"}
    assert left & {"Sin", "Exp", "Cos", "Mul", "If", "StatelessIf"} == expected


@pytest.mark.parametrize("index", [0, 1, 7, -1])
def test_a_case_on_a_constant(index):
    def compute(x):
        branches = [lambda: tf.sin(x), lambda: tf.cos(x), lambda: tf.exp(x)]
        return tf.switch_case(placeholder("i", (), "int32"), branches)

    assert len(optimized(compute, [{"x": X, "i": index}], v1_flow=False, set={"i": index})) == 1


def test_named_inputs_are_not_folded_and_named_outputs_stay():
    def make():
        gain = tf.constant(2.0, name="gain")
        default = tf.placeholder_with_default(3.0, (), name="default")
        tf.identity(tf.identity(gain * default, name="inner"), name="y")

    result = ps.optimize(build(make), inputs="gain,default", outputs="inner,y")
    assert run(result, ["inner", "y"], {"gain": 5, "default": 7}) == [35, 35]
    assert run(result, "y", {"gain": 5}) == 15


def test_a_folder_keeps_its_variables(tmp_path):
    saved = checkpoint(
        tmp_path / "in", lambda: tf.multiply(placeholder() + 0, variable("w", 2.0), name="y")
    )
    ps.optimize(saved, output=tmp_path / "out", format="checkpoint", verify=True)
    assert tf.train.list_variables(str(tmp_path / "out")) == [("w", [])]


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_keep_their_numbers(seed, v1_flow):
    rng = random.Random(seed)
    shape = rng.choice([(2, 3), (None, 3)])
    optimized(lambda x: random_tensor(rng, [x], [call]), [{"x": X}, {"x": -X}], shape, v1_flow)


def test_duplicates_merge_in_any_order_of_the_file():
    def make():
        x = placeholder()
        tf.add_n([tf.sin(tf.cos(tf.exp(x))) for _ in range(3)], name="y")

    source = build(make)
    source.node.reverse()
    result = ps.transform(source, "merge_duplicate_nodes")
    assert sorted(ops_of(result)) == ["AddN", "Cos", "Exp", "Placeholder", "Sin"]
    assert_close(run(result, "y", {"x": normal(2, 3)}), run(source, "y", {"x": normal(2, 3)}))


@pytest.mark.parametrize(("shape", "is_folded"), [((None, 5, 3), True), ((None, None, 3), False)])
def test_the_shape_arithmetic_of_a_dense_layer_goes_where_one_size_is_open(shape, is_folded):
    source = build(
        lambda: tf.identity(tf.tensordot(placeholder(shape=shape), normal(3, 4), 1), name="y")
    )
    result = ps.optimize(source, outputs="y")
    assert ("Shape" not in ops_of(result)) == is_folded
    for x in (normal(2, 5, 3), normal(0, 5, 3)):
        assert_close(run(result, "y", {"x": x}), x @ normal(3, 4))


@pytest.mark.parametrize("fed", ["sizes", "passed_on"])
def test_a_fed_reshape_target_is_not_taken_for_what_it_computes(fed):
    def make():
        sizes = tf.identity(tf.identity(tf.concat([[2], [6]], 0, name="sizes"), name="passed_on"))
        tf.identity(tf.raw_ops.Shape(input=tf.reshape(placeholder(shape=[12]), sizes))[1], name="y")

    result = ps.transform(build(make), "fold_constants", inputs=["x", fed], outputs="y")
    assert run(result, "y", {"x": normal(12), fed: [3, 4]}) == 4
