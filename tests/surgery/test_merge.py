"""The models of a merge compute what they did alone, whatever names they have in common."""

import numpy as np
import pytest
from support import (
    TESTDATA,
    assert_close,
    build,
    function,
    graph_def_of,
    imported,
    is_runnable_graph,
    normal,
    ops_of,
    placeholder,
    run,
    run_as_recorded,
    shared,
    tf,
)

import protosurgeon as ps
from protosurgeon.graph.renaming import Renaming
from protosurgeon.surgery.scopes import default_scopes

X = normal(2, 3)


def merge_and_run(a, b, x=X):
    """Returns the merge of two graphs, and the `y` that each part computes from `x`."""
    merged = ps.merge({"a": a, "b": b})
    return merged, run(merged, ["a/y", "b/y"], {"a/x": x, "b/x": x})


@shared("corpus", is_runnable_graph)
def test_a_real_graph_merged_with_itself(case, tmp_path):
    ps.merge([case.model, case.model], scope="a,b", output=tmp_path / "m.pb")
    outputs = [f"{scope}/{name}" for scope in "ab" for name in case.outputs]
    values = run_as_recorded(tmp_path / "m.pb", outputs, case.feeds("a/") | case.feeds("b/"))
    case.assert_outputs(values[: len(case.outputs)])
    case.assert_outputs(values[len(case.outputs) :])


@shared("cases", lambda facts: facts["job"] == "merge")
def test_merge_cases(case):
    parts = [case.folder / name for name in case.facts["model"]]
    case.assert_computed_by(ps.merge(parts, verify=True))


@pytest.mark.parametrize(
    ("paths", "scopes"),
    [
        (["x/my model (2).pb", "_é.pb"], ["my_model_2_", "graph"]),
        (["run1/frozen.pb", "run2/frozen.pb", "other.pb"], ["run1", "run2", "other"]),
        (["x/a.pb", "x/a.pb", "x/a.pbtxt"], ["a", "a_1", "a_2"]),
    ],
)
def test_default_scopes(paths, scopes):
    assert default_scopes(paths) == scopes


@pytest.mark.parametrize("scopes", ["a,a", "a,a/b", "a", "a,b c"])
def test_unusable_scopes_are_refused(scopes):
    with pytest.raises(ps.SurgeryError, match="scope"):
        ps.merge([TESTDATA / "a.pb"] * 2, scope=scopes)


def test_arguments_are_left_alone_and_the_bytes_repeat(tmp_path):
    model = ps.load(TESTDATA / "a.pb")
    graph_def = graph_def_of(TESTDATA / "b.pb")
    for name in ("1.pb", "2.pb"):
        ps.merge({"a": model, "b": graph_def}, share="image", output=tmp_path / name)
    assert graph_def_of(model) == graph_def_of(TESTDATA / "a.pb")
    assert graph_def == graph_def_of(TESTDATA / "b.pb")
    assert (tmp_path / "1.pb").read_bytes() == (tmp_path / "2.pb").read_bytes()


@pytest.mark.parametrize("v1_flow", [True, False])
def test_loops_stay_apart(v1_flow):
    def doubling_loop(iterations):
        def make():
            start = (0, placeholder())
            _, y = tf.while_loop(lambda i, _: i < iterations, lambda i, h: (i + 1, h * 2), start)
            tf.identity(y, name="y")

        return build(make, v1_flow=v1_flow)

    _, values = merge_and_run(doubling_loop(2), doubling_loop(3))
    assert_close(values, [X * 4, X * 8])


def lookup(x, values, **sharing):
    table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.float32, **sharing)
    filled = tf.raw_ops.LookupTableImportV2(table_handle=table, keys=np.arange(2), values=values)
    with tf.control_dependencies([filled]):
        return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=0.0)


@pytest.mark.parametrize("sharing", [{"shared_name": "t"}, {"use_node_name_sharing": True}])
@pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["graph", "function"])
def test_tables_stay_apart(sharing, wrap):
    def graph(values):
        find = wrap(lambda x: lookup(x, values, **sharing))
        return build(lambda: tf.identity(find(placeholder(shape=[2], dtype="int64")), name="y"))

    _, found = merge_and_run(graph([1.0, 2.0]), graph([3.0, 4.0]), x=[0, 1])
    assert_close(found, [[1, 2], [3, 4]])


@pytest.mark.parametrize("name", ["v", ""])
def test_resource_variables_stay_apart(name):
    def graph(value):
        def make():
            handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=name)
            tf.raw_ops.AssignVariableOp(resource=handle, value=value, name="init")
            tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32, name="y")

        return build(make)

    merged = ps.merge({"a": graph(1.0), "b": graph(2.0)})
    with tf.Session(graph=imported(merged)) as session:
        session.run("a/init")
        session.run("b/init")
        assert session.run(["a/y:0", "b/y:0"]) == [1, 2]


def test_temporary_variables_and_colocation_stay_apart():
    def make():
        x = placeholder()
        scratch = tf.raw_ops.TemporaryVariable(shape=[2, 3], dtype=tf.float32, name="t")
        with tf.colocate_with(scratch.op):
            assigned = tf.assign(scratch, x * 2)
            tf.raw_ops.DestroyTemporaryVariable(ref=assigned, var_name="t", name="y")

    merged, values = merge_and_run(build(make), build(make))
    assert_close(values, [X * 2, X * 2])
    assert merged.graph["b/y"].attrs["_class"] == ["loc:@b/t"]


def nested_functions(factor):
    """Returns a model with the functions `outer` and `inner`. Only `inner` holds the factor."""
    inner = function(lambda x: x * factor)
    outer = function(lambda x: inner(x) + 1)
    model = ps.load(build(lambda: tf.identity(outer(placeholder()), name="y")))
    new_names = dict.fromkeys(model.graph.library, "inner")
    new_names[model.graph["PartitionedCall"].attrs["f"]] = "outer"
    model.graph.unchecked.apply(Renaming(functions=new_names))
    for called in model.graph.library.values():
        for proto in called.node_protos():
            proto.attr.pop("_gradient_op_type", None)  # it has a serial number
    return model


def test_namesake_functions_are_compared_through_what_they_call():
    a = nested_functions(2.0)
    b = nested_functions(3.0)
    assert a.graph.library["outer"].proto == b.graph.library["outer"].proto
    merged, values = merge_and_run(a, b)
    assert_close(values, [X * 2 + 1, X * 3 + 1])
    assert sorted(merged.graph.library) == ["inner", "inner_b", "outer", "outer_b"]
    with_itself, _ = merge_and_run(a, a)
    assert sorted(with_itself.graph.library) == ["inner", "outer"]


def test_gradients_and_functions_called_as_ops_follow_a_renaming():
    a = nested_functions(2.0)
    b = nested_functions(3.0)
    b.graph["PartitionedCall"].become("outer")
    b.graph.library.rest.gradient.add(function_name="outer", gradient_func="inner")
    merged, values = merge_and_run(a, b)
    assert_close(values, [X * 2 + 1, X * 3 + 1])
    (gradient,) = graph_def_of(merged).library.gradient
    assert gradient.function_name == "outer_b"
    assert gradient.gradient_func == "inner_b"


def doubling(producer):
    """Returns a graph of the given GraphDef version, whose placeholder has the shape []."""

    def make():
        tf.multiply(placeholder(shape=[]), tf.constant(2.0), name="y")

    return build(make, producer=producer)


def test_an_old_placeholder_stays_of_unknown_shape():
    merged = ps.merge({"old": doubling(21), "new": doubling(1000)})
    graph = imported(merged)
    assert merged.graph.versions.producer == 1000
    assert graph.get_tensor_by_name("old/x:0").shape.rank is None
    assert graph.get_tensor_by_name("new/x:0").shape.rank == 0
    assert_close(run(merged, "old/y", {"old/x": X}), X * 2)


def test_a_retired_op_holds_the_version_back_and_a_new_scalar_stays_one():
    old = build(lambda: tf.matrix_inverse(placeholder(shape=[2, 2]), name="y"), producer=10)
    old.node[1].op = "BatchMatrixInverse"
    merged = ps.merge({"old": old, "new": doubling(1000)})
    assert merged.graph.versions.producer == 12
    assert imported(merged).get_tensor_by_name("new/x:0").shape.rank == 0
    inverse, doubled = run(merged, ["old/y", "new/y"], {"old/x": np.eye(2) * 4, "new/x": 3})
    assert_close(inverse, np.eye(2) / 4)
    assert doubled == 6


def test_nested_reduction_axes_hold_the_version_back():
    old = ps.load(build(lambda: tf.reduce_sum(placeholder(), [1], name="y"), producer=15))
    old.graph["y/reduction_indices"].value = [[1]]
    merged = ps.merge({"old": old, "new": doubling(1000)})
    assert_close(run(merged, "old/y", {"old/x": X}), X.sum(1))


def test_consumer_limits_add_up():
    a = doubling(30)
    b = doubling(40)
    a.versions.min_consumer = 12
    b.versions.min_consumer = 5
    a.versions.bad_consumers[:] = [7, 9]
    b.versions.bad_consumers[:] = [8, 9]
    versions = ps.merge({"a": a, "b": b}).graph.versions
    assert versions.producer == 40
    assert versions.min_consumer == 12
    assert versions.bad_consumers == [7, 8, 9]


def test_custom_ops_pass_through():
    custom = doubling(30)
    custom.node[-1].op = "Mine"
    assert ops_of(ps.merge({"a": custom, "b": custom})).count("Mine") == 2


def test_only_faults_of_a_source_may_stay():
    broken = doubling(30)
    broken.node[-1].input[0] = "gone"
    assert "dangling input" in ps.merge({"a": broken, "b": doubling(30)}).notes[-1]
    assigning = build(lambda: tf.assign(tf.Variable(1.0, name="v", use_resource=False), 2.0))
    with pytest.raises(ps.SurgeryError, match=r"would be broken.*float32_ref"):
        ps.merge({"a": doubling(30), "b": assigning}, connect={"b/v": "a/y"})
