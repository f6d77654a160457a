"""A written variable is frozen where that loses nothing, and else exposed or refused."""

import numpy as np
import pytest
import tf_keras
from support import (
    assert_close,
    checkpoint,
    config,
    function,
    normal,
    ops_of,
    placeholder,
    run,
    saved_module,
    tf,
    tf2,
    variable,
)

import protosurgeon as ps

W = normal(3, 3)
X = normal(2, 3)
V = normal(3)

STYLES = pytest.mark.parametrize(
    ("resource", "v1_flow"),
    [(False, True), (True, True), (True, False)],
    ids=["ref", "resource", "functional"],
)
KINDS = pytest.mark.parametrize("resource", [False, True], ids=["ref", "resource"])


def restored_run(prefix, feeds, calls=1):
    """Returns the `y` of each call, as plain TensorFlow computes it from a checkpoint."""
    feeds = {f"{name}:0": value for name, value in feeds.items()}
    with tf.Graph().as_default(), tf.Session(config=config()) as session:
        tf.train.import_meta_graph(f"{prefix}.meta").restore(session, str(prefix))
        return [session.run("y:0", feeds) for _ in range(calls)]


def saved(folder, compute, resource, v1_flow=True):
    """Writes a checkpoint whose `y` is `compute(x, v, flag)`, where `v` is a variable."""

    def make():
        x = placeholder()
        v = variable("v", V, resource)
        flag = placeholder("flag", (), "bool")
        tf.identity(compute(x, v, flag), name="y")

    return checkpoint(folder, make, v1_flow=v1_flow)


def assert_same_for_both_flags(frozen, prefix):
    for flag in (False, True):
        feeds = {"x": X, "flag": flag}
        (expected,) = restored_run(prefix, feeds)
        assert_close(run(frozen, "y", feeds), expected)


def after(write, compute):
    with tf.control_dependencies([write]):
        return compute()


def loop(body, start):
    """Returns the result of three iterations of `body(index, value)`."""
    _, result = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, body(i, h)), (0, start))
    return result


# These graphs can be frozen.


def read_in_nested_branches_and_loops(x, v, flag):
    def times_each_element(h):
        return loop(lambda j, g: g * tf.gather(v, j), h)

    return loop(lambda _, h: tf.cond(flag, lambda: times_each_element(h), lambda: h + v), x)


def write_that_nobody_reads(x, v, flag):
    return after(v.assign_add(x[0]), lambda: x * 2)


def write_in_one_branch_read_in_the_other(x, v, flag):
    def writing():
        return after(v.assign_sub(x[0]), lambda: tf.constant(V * 7))

    return tf.cond(flag, writing, lambda: v * 1)


def write_and_read_under_one_flag_in_two_conds(x, v, flag):
    written = tf.cond(flag, lambda: after(v.assign(x[0]), lambda: x * 2), lambda: x * 3)
    return after(written, lambda: tf.cond(flag, lambda: x * 1, lambda: x * v))


def result_of_an_assignment(x, v, flag):
    return x * v.assign(x[0])


def read_after_a_write(x, v, flag):
    return after(v.assign(x[0]), lambda: x * v)


def read_in_a_branch_after_a_write(x, v, flag):
    return after(v.assign(x[0]), lambda: tf.cond(flag, lambda: v * 1, lambda: v * 2))


def read_in_a_loop_after_a_write(x, v, flag):
    return after(v.assign(x[0]), lambda: loop(lambda _, h: h * v, x))


def add_after_an_assignment(x, v, flag):
    added = after(v.assign(x[0]), lambda: v.assign_add(x[1]))
    return after(added, lambda: x * v)


def write_in_a_loop_that_nobody_reads(x, v, flag):
    return loop(lambda _, h: after(v.assign_add(h[0]), lambda: h * 2), x)


def scratch_space_in_a_loop(x, v, flag):
    return loop(lambda _, h: h * v.assign(h[0] + 1), x)


def optimizer_step_beside_the_output(x, v, flag):
    return after(v.scatter_nd_add([[0]], x[0, :1]), lambda: x * 2)


@STYLES
@pytest.mark.parametrize(
    "compute",
    [
        read_in_nested_branches_and_loops,
        write_that_nobody_reads,
        write_in_one_branch_read_in_the_other,
        write_and_read_under_one_flag_in_two_conds,
        result_of_an_assignment,
        read_after_a_write,
        read_in_a_branch_after_a_write,
        read_in_a_loop_after_a_write,
        add_after_an_assignment,
        write_in_a_loop_that_nobody_reads,
        scratch_space_in_a_loop,
        optimizer_step_beside_the_output,
    ],
)
def test_what_can_be_frozen(compute, resource, v1_flow, tmp_path):
    prefix = saved(tmp_path, compute, resource, v1_flow)
    frozen = ps.freeze(prefix, inputs="x,flag", outputs="y", verify=True)
    variable_ops = ("Ref", "Assign", "Var", "Resource", "ReadVar")
    assert not [op for op in ops_of(frozen) if op.startswith(variable_ops)]
    assert "DT_RESOURCE" not in str(frozen.graph.to_graph_def())
    assert_same_for_both_flags(frozen, prefix)


# These graphs carry state from one run to the next.


def counter(x, v, flag):
    return x * v.assign_add(x[0])


def read_before_a_write(x, v, flag):
    y = x * v
    return after(v.assign(y[0]), lambda: y * 1)


def write_in_one_branch_read_after_both(x, v, flag):
    written = tf.cond(flag, lambda: after(v.assign(x[0]), lambda: x * 1), lambda: x * 2)
    return after(written, lambda: x * v)


def accumulator_in_a_loop(x, v, flag):
    return loop(lambda _, h: h * v.assign_add(h[0]), x)


def read_after_a_scatter(x, v, flag):
    return after(v.scatter_nd_add([[0]], x[0, :1]), lambda: x * v)


@STYLES
@pytest.mark.parametrize(
    "compute",
    [
        counter,
        read_before_a_write,
        write_in_one_branch_read_after_both,
        accumulator_in_a_loop,
        read_after_a_scatter,
    ],
)
def test_what_carries_state_is_refused(compute, resource, v1_flow, tmp_path):
    with pytest.raises(ps.SurgeryError, match=r"'v'.*--keep"):
        ps.freeze(saved(tmp_path, compute, resource, v1_flow), outputs="y")


@KINDS
@pytest.mark.parametrize("compute", [counter, read_before_a_write])
def test_exposed_state_gives_the_same_series(compute, resource, tmp_path):
    prefix = saved(tmp_path, compute, resource)
    frozen = ps.freeze(prefix, outputs="y", expose_state=True, verify=True)
    feeds = {"x": X}
    for expected in restored_run(prefix, {"x": X}, calls=3):
        actual, state = run(frozen, ["y", "v/next"], feeds)
        assert_close(actual, expected)
        feeds["v"] = state


@STYLES
def test_a_pinned_flag_rules_out_a_write(resource, v1_flow, tmp_path):
    prefix = saved(tmp_path, write_in_one_branch_read_after_both, resource, v1_flow)
    frozen = ps.freeze(prefix, outputs="y", set={"flag": False}, verify=True)
    assert_close(run(frozen, "y", {"x": X}), X * V)


@KINDS
def test_an_assertion_before_a_dropped_write_still_runs(resource, tmp_path):
    def compute(x, v, flag):
        write = after(tf.Assert(flag, ["stop"]), lambda: v.assign(x[0]))
        return after(write, lambda: x * 2)

    frozen = ps.freeze(saved(tmp_path, compute, resource), outputs="y")
    with pytest.raises(tf.errors.InvalidArgumentError, match="stop"):
        run(frozen, "y", {"x": X, "flag": False})


def test_batch_norm_in_training_mode_is_judged_by_port(tmp_path):
    mean = tf2.Variable(V)
    variance = tf2.Variable(V * V)

    def serve(x):
        y, new_mean, _ = tf.nn.fused_batch_norm(x, V, V, mean, variance, exponential_avg_factor=0.1)
        mean.assign(new_mean)
        return {"y": y, "running": new_mean}

    spec = tf.TensorSpec([2, 2, 2, 3], name="x")
    folder = saved_module(tmp_path, serve, spec, mean=mean, variance=variance)
    assert ps.freeze(folder, outputs="y", verify=True)
    with pytest.raises(ps.SurgeryError, match="carries state"):
        ps.freeze(folder, outputs="running")


def test_gathers_and_a_function_that_two_variables_share(tmp_path):
    first = tf2.Variable(W)
    second = tf2.Variable(W.astype(np.float64) * 2)

    @function
    def pick(table, ids):
        dtype = table.dtype
        rows = tf.raw_ops.ResourceGather(
            resource=table.handle, indices=ids, dtype=dtype, batch_dims=1
        )
        total = rows + tf.gather_nd(table, [[0, 1]]) + tf.cast(tf.size(table), dtype)
        return tf.cast(total, tf.float32)

    def serve(ids, branch):
        branches = [lambda: pick(first, ids), lambda: loop(lambda _, h: h + pick(second, ids), V)]
        return {"y": tf.switch_case(branch, branches)}

    specs = [tf.TensorSpec([3], tf.int32, "ids"), tf.TensorSpec([], tf.int32, "branch")]
    frozen = ps.freeze(saved_module(tmp_path, serve, *specs, first=first, second=second))
    assert {"Case", "While", "GatherV2", "GatherNd"} <= set(ops_of(frozen))
    for branch in (0, 1):
        expected = serve([2, 0, 1], tf.constant(branch))["y"]
        assert_close(run(frozen, "y", {"ids": [2, 0, 1], "branch": branch}), expected)


@STYLES
@pytest.mark.parametrize("compute", [write_in_one_branch_read_in_the_other, read_after_a_write])
def test_a_graph_that_another_tool_broke_is_mended(compute, resource, v1_flow, tmp_path):
    prefix = saved(tmp_path, compute, resource, v1_flow)
    with tf.Graph().as_default() as graph:
        tf.train.import_meta_graph(f"{prefix}.meta")
    broken = tf.graph_util.extract_sub_graph(graph.as_graph_def(), ["y", "flag"])
    (node,) = [node for node in broken.node if node.name == "v"]
    node.CopyFrom(ps.Graph().constant(V, name="v").proto)
    assert "`protosurgeon freeze` repairs it" in str(ps.check(broken))
    assert_same_for_both_flags(ps.freeze(broken, inputs="x,flag", outputs="y"), prefix)


@pytest.mark.parametrize("fused", [True, False])
def test_keras_batch_norm_behind_a_flag(fused, tmp_path):
    layer = tf_keras.layers.BatchNormalization(fused=fused)
    image = normal(2, 2, 2, 3)
    layer(image * 3 + 1, training=True)

    def serve(x, training):
        return {"y": layer(x, training=training)}

    specs = [tf.TensorSpec([None, 2, 2, 3], name="x"), tf.TensorSpec([], tf.bool, "training")]
    folder = saved_module(tmp_path, serve, *specs, layer=layer)
    assert ps.freeze(folder, set={"training": False}, verify=True)
    frozen = ps.freeze(folder)
    for flag in (False, True):
        assert_close(run(frozen, "y", {"x": image, "training": flag}), layer(image, training=flag))


def test_exposed_state_verifies_from_the_files(tmp_path):
    prefix = saved(tmp_path, counter, resource=True)
    ps.freeze(prefix, outputs="y", expose_state=True, output=tmp_path / "frozen.pb")
    assert ps.verify(prefix, tmp_path / "frozen.pb")


def test_a_step_of_loading_that_freezing_cannot_take_is_refused(tmp_path):
    def compute(x, v, _):
        tf.add_to_collection("table_initializer", tf.scatter_update(v, [0], [9.0]).op)
        return x * v

    with pytest.raises(ps.SurgeryError, match=r"'v' is initialized by .*ScatterUpdate"):
        ps.freeze(saved(tmp_path, compute, resource=False), outputs="y")


@KINDS
def test_a_variable_that_is_an_input_verifies(resource, tmp_path):
    prefix = saved(tmp_path, lambda x, v, _: x * v * variable("other", 2.0, resource), resource)
    assert ps.freeze(prefix, inputs="x,v", outputs="y", verify=True)


def test_the_last_branch_of_a_case_is_also_its_default(tmp_path):
    v = tf2.Variable(0.0)

    def zero():
        return tf.constant(0.0)

    def write():
        return after(v.assign_add(1.0), zero)

    def read():
        return v + 0

    def serve(index):
        # An index of 2 takes the last branch of both.
        return tf.switch_case(index, [zero, write]) + tf.switch_case(index, [zero, zero, read])

    with pytest.raises(ps.SurgeryError, match="--keep"):
        ps.freeze(saved_module(tmp_path, serve, tf.TensorSpec([], tf.int32), v=v))


def test_a_snapshot_of_a_ref_reads_it(tmp_path):
    def compute(x, v, flag):
        old = tf.raw_ops.Snapshot(input=v._ref())
        write = after(old, lambda: v.assign(x[0]))
        return after(write, lambda: old + x)

    with pytest.raises(ps.SurgeryError, match="carries state"):
        ps.freeze(saved(tmp_path, compute, resource=False), outputs="y")


def test_a_shape_after_a_write_is_the_new_one(tmp_path):
    v = tf2.Variable([1.0], shape=[None])

    def serve(x):
        return {"y": after(v.assign(x), lambda: tf.raw_ops.VariableShape(input=v.handle))}

    frozen = ps.freeze(saved_module(tmp_path, serve, tf.TensorSpec([None], name="x"), v=v))
    assert run(frozen, "y", {"x": V}) == [3]


def test_an_unsigned_counter(tmp_path):
    v = tf2.Variable(np.uint32(1))
    spec = tf.TensorSpec([], tf.uint32, "x")
    folder = saved_module(tmp_path, lambda x: {"y": v.assign_add(x) + 0}, spec, v=v)
    assert run(ps.freeze(folder, expose_state=True), "y", {"x": 2}) == 3


def test_kept_devices_include_those_of_the_variables(tmp_path):
    def make():
        with tf.device("/cpu:1"):
            tf.add(variable("small", 1.0), variable("large", normal(20_000)), name="y")

    result = tmp_path / "frozen.pb"
    ps.freeze(checkpoint(tmp_path, make), outputs="y", keep_devices=True, output=result)
    assert {node.device for node in ps.load(result).graph} == {"/device:CPU:1"}
