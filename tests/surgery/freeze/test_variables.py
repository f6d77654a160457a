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

W, X, V = normal(3, 3), normal(2, 3), normal(3)

STYLES = pytest.mark.parametrize(
    ("resource", "v1_flow"),
    [(False, True), (True, True), (True, False)],
    ids=["ref", "resource", "functional"],
)
KINDS = pytest.mark.parametrize("resource", [False, True], ids=["ref", "resource"])


def restored_run(prefix, feeds, calls=1):
    with tf.Graph().as_default(), tf.Session(config=config()) as session:
        tf.train.import_meta_graph(f"{prefix}.meta").restore(session, str(prefix))
        return [
            session.run("y:0", {f"{name}:0": value for name, value in feeds.items()})
            for _ in range(calls)
        ]


def saved(folder, compute, resource, v1_flow=True):
    def make():
        tf.identity(
            compute(placeholder(), variable("v", V, resource), placeholder("flag", (), "bool")),
            name="y",
        )

    return checkpoint(folder, make, v1_flow=v1_flow)


def assert_freezes_rightly(prefix):
    frozen = ps.freeze(prefix, inputs="x,flag", outputs="y", verify=True)
    assert not [
        op
        for op in ops_of(frozen)
        if op.startswith(("Ref", "Assign", "Var", "Resource", "ReadVar"))
    ]
    assert "DT_RESOURCE" not in str(frozen.graph.to_graph_def())
    for flag in (False, True):
        assert_close(
            run(frozen, "y", {"x": X, "flag": flag}), *restored_run(prefix, {"x": X, "flag": flag})
        )
    return frozen


def after(write, compute):
    with tf.control_dependencies([write]):
        return compute()


def loop(body, start):
    return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, body(i, h)), (0, start))[1]


FREEZABLE = {
    "read in nested branches and loops": lambda x, v, flag: loop(
        lambda i, h: tf.cond(
            flag, lambda: loop(lambda j, g: g * tf.gather(v, j), h), lambda: h + v
        ),
        x,
    ),
    "write that nobody reads": lambda x, v, flag: after(v.assign_add(x[0]), lambda: x * 2),
    "write in one branch, read in the other": lambda x, v, flag: tf.cond(
        flag, lambda: after(v.assign_sub(x[0]), lambda: tf.constant(V * 7)), lambda: v * 1
    ),
    "write and read under one flag in two conds": lambda x, v, flag: after(
        tf.cond(flag, lambda: after(v.assign(x[0]), lambda: x * 2), lambda: x * 3),
        lambda: tf.cond(flag, lambda: x * 1, lambda: x * v),
    ),
    "result of an assignment": lambda x, v, flag: x * v.assign(x[0]),
    "read after a write": lambda x, v, flag: after(v.assign(x[0]), lambda: x * v),
    "read in a branch after a write": lambda x, v, flag: after(
        v.assign(x[0]), lambda: tf.cond(flag, lambda: v * 1, lambda: v * 2)
    ),
    "read in a loop after a write": lambda x, v, flag: after(
        v.assign(x[0]), lambda: loop(lambda i, h: h * v, x)
    ),
    "add after an assignment": lambda x, v, flag: after(
        after(v.assign(x[0]), lambda: v.assign_add(x[1])), lambda: x * v
    ),
    "write in a loop that nobody reads": lambda x, v, flag: loop(
        lambda i, h: after(v.assign_add(h[0]), lambda: h * 2), x
    ),
    "scratch space in a loop": lambda x, v, flag: loop(lambda i, h: h * v.assign(h[0] + 1), x),
    "optimizer step beside the output": lambda x, v, flag: after(
        v.scatter_nd_add([[0]], x[0, :1]), lambda: x * 2
    ),
}

STATEFUL = {
    "counter": lambda x, v, flag: x * v.assign_add(x[0]),
    "read before a write": lambda x, v, flag: after(v.assign((y := x * v)[0]), lambda: y * 1),
    "write in one branch, read after both": lambda x, v, flag: after(
        tf.cond(flag, lambda: after(v.assign(x[0]), lambda: x * 1), lambda: x * 2), lambda: x * v
    ),
    "accumulator in a loop": lambda x, v, flag: loop(lambda i, h: h * v.assign_add(h[0]), x),
    "scatter": lambda x, v, flag: after(v.scatter_nd_add([[0]], x[0, :1]), lambda: x * v),
}


@STYLES
@pytest.mark.parametrize("compute", FREEZABLE.values(), ids=FREEZABLE)
def test_what_can_be_frozen(compute, resource, v1_flow, tmp_path):
    assert_freezes_rightly(saved(tmp_path, compute, resource, v1_flow))


@STYLES
@pytest.mark.parametrize("compute", STATEFUL.values(), ids=STATEFUL)
def test_what_carries_state_is_refused(compute, resource, v1_flow, tmp_path):
    with pytest.raises(ps.SurgeryError, match=r"'v'.*--keep"):
        ps.freeze(saved(tmp_path, compute, resource, v1_flow), outputs="y")


@KINDS
@pytest.mark.parametrize("name", ["counter", "read before a write"])
def test_exposed_state_gives_the_same_series(name, resource, tmp_path):
    prefix = saved(tmp_path, STATEFUL[name], resource)
    frozen, feeds = ps.freeze(prefix, outputs="y", expose_state=True, verify=True), {"x": X}
    for expected in restored_run(prefix, {"x": X}, calls=3):
        actual, feeds["v"] = run(frozen, ["y", "v/next"], feeds)
        assert_close(actual, expected)


@STYLES
def test_a_pinned_flag_rules_out_a_write(resource, v1_flow, tmp_path):
    prefix = saved(tmp_path, STATEFUL["write in one branch, read after both"], resource, v1_flow)
    assert_close(
        run(ps.freeze(prefix, outputs="y", set={"flag": False}, verify=True), "y", {"x": X}), X * V
    )


@KINDS
def test_an_assertion_before_a_dropped_write_still_runs(resource, tmp_path):
    def compute(x, v, flag):
        return after(after(tf.Assert(flag, ["stop"]), lambda: v.assign(x[0])), lambda: x * 2)

    frozen = ps.freeze(saved(tmp_path, compute, resource), outputs="y")
    with pytest.raises(tf.errors.InvalidArgumentError, match="stop"):
        run(frozen, "y", {"x": X, "flag": False})


def test_batch_norm_in_training_mode_is_judged_by_port(tmp_path):
    mean, variance = tf2.Variable(V), tf2.Variable(V * V)

    def serve(x):
        y, new_mean, _ = tf.nn.fused_batch_norm(x, V, V, mean, variance, exponential_avg_factor=0.1)
        mean.assign(new_mean)
        return {"y": y, "running": new_mean}

    folder = saved_module(
        tmp_path, serve, tf.TensorSpec([2, 2, 2, 3], name="x"), mean=mean, variance=variance
    )
    assert ps.freeze(folder, outputs="y", verify=True)
    with pytest.raises(ps.SurgeryError, match="carries state"):
        ps.freeze(folder, outputs="running")


def test_gathers_and_a_function_that_two_variables_share(tmp_path):
    first, second = tf2.Variable(W), tf2.Variable(W.astype(np.float64) * 2)

    @function
    def pick(table, ids):
        rows = tf.raw_ops.ResourceGather(
            resource=table.handle, indices=ids, dtype=table.dtype, batch_dims=1
        )
        return tf.cast(
            rows + tf.gather_nd(table, [[0, 1]]) + tf.cast(tf.size(table), table.dtype), tf.float32
        )

    def serve(ids, branch):
        return {
            "y": tf.switch_case(
                branch,
                [lambda: pick(first, ids), lambda: loop(lambda i, h: h + pick(second, ids), V)],
            )
        }

    specs = tf.TensorSpec([3], tf.int32, "ids"), tf.TensorSpec([], tf.int32, "branch")
    frozen = ps.freeze(saved_module(tmp_path, serve, *specs, first=first, second=second))
    assert {"Case", "While", "GatherV2", "GatherNd"} <= set(ops_of(frozen))
    for branch in (0, 1):
        assert_close(
            run(frozen, "y", {"ids": [2, 0, 1], "branch": branch}),
            serve([2, 0, 1], tf.constant(branch))["y"],
        )


@STYLES
@pytest.mark.parametrize("name", ["write in one branch, read in the other", "read after a write"])
def test_a_graph_that_another_tool_broke_is_mended(name, resource, v1_flow, tmp_path):
    prefix = saved(tmp_path, FREEZABLE[name], resource, v1_flow)
    with tf.Graph().as_default() as graph:
        tf.train.import_meta_graph(f"{prefix}.meta")
    broken = tf.graph_util.extract_sub_graph(graph.as_graph_def(), ["y", "flag"])
    (node,) = (node for node in broken.node if node.name == "v")
    node.CopyFrom(ps.Graph().constant(V, name="v").proto)
    assert "`protosurgeon freeze` mends it" in str(ps.check(broken))
    for flag in (False, True):
        mended = ps.freeze(broken, inputs="x,flag", outputs="y")
        assert_close(
            run(mended, "y", {"x": X, "flag": flag}), *restored_run(prefix, {"x": X, "flag": flag})
        )


@pytest.mark.parametrize("fused", [True, False])
def test_keras_batch_norm_behind_a_flag(fused, tmp_path):
    layer = tf_keras.layers.BatchNormalization(fused=fused)
    image = normal(2, 2, 2, 3)
    layer(image * 3 + 1, training=True)
    specs = tf.TensorSpec([None, 2, 2, 3], name="x"), tf.TensorSpec([], tf.bool, "training")
    folder = saved_module(
        tmp_path, lambda x, training: {"y": layer(x, training=training)}, *specs, layer=layer
    )
    assert ps.freeze(folder, set={"training": False}, verify=True)
    frozen = ps.freeze(folder)
    for flag in (False, True):
        assert_close(run(frozen, "y", {"x": image, "training": flag}), layer(image, training=flag))


def test_exposed_state_verifies_from_the_files(tmp_path):
    prefix = saved(tmp_path, STATEFUL["counter"], resource=True)
    ps.freeze(prefix, outputs="y", expose_state=True, output=tmp_path / "frozen.pb")
    assert ps.verify(prefix, tmp_path / "frozen.pb")


def test_a_step_of_loading_that_freezing_cannot_take_is_refused(tmp_path):
    def compute(x, v, _):
        tf.add_to_collection("table_initializer", tf.scatter_update(v, [0], [9.0]).op)
        return x * v

    with pytest.raises(ps.SurgeryError, match=r"'v' is set up by .*ScatterUpdate"):
        ps.freeze(saved(tmp_path, compute, resource=False), outputs="y")


@KINDS
def test_a_variable_that_is_an_input_verifies(resource, tmp_path):
    prefix = saved(tmp_path, lambda x, v, _: x * v * variable("other", 2.0, resource), resource)
    assert ps.freeze(prefix, inputs="x,v", outputs="y", verify=True)


def test_the_last_branch_of_a_case_is_also_its_default(tmp_path):
    v = tf2.Variable(0.0)
    zero, write = (
        lambda: tf.constant(0.0),
        lambda: after(v.assign_add(1.0), lambda: tf.constant(0.0)),
    )
    serve = lambda i: (
        tf.switch_case(i, [zero, write]) + tf.switch_case(i, [zero, zero, lambda: v + 0])
    )
    with pytest.raises(ps.SurgeryError, match="--keep"):
        ps.freeze(saved_module(tmp_path, serve, tf.TensorSpec([], tf.int32), v=v))


def test_a_snapshot_of_a_ref_reads_it(tmp_path):
    def compute(x, v, flag):
        old = tf.raw_ops.Snapshot(input=v._ref())
        return after(after(old, lambda: v.assign(x[0])), lambda: old + x)

    with pytest.raises(ps.SurgeryError, match="carries state"):
        ps.freeze(saved(tmp_path, compute, resource=False), outputs="y")


def test_a_shape_after_a_write_is_the_new_one(tmp_path):
    v = tf2.Variable([1.0], shape=[None])
    serve = lambda x: after(v.assign(x), lambda: {"y": tf.raw_ops.VariableShape(input=v.handle)})
    assert run(
        ps.freeze(saved_module(tmp_path, serve, tf.TensorSpec([None], name="x"), v=v)),
        "y",
        {"x": V},
    ) == [3]


def test_an_unsigned_counter(tmp_path):
    v = tf2.Variable(np.uint32(1))
    folder = saved_module(
        tmp_path, lambda x: {"y": v.assign_add(x) + 0}, tf.TensorSpec([], tf.uint32, "x"), v=v
    )
    assert run(ps.freeze(folder, expose_state=True), "y", {"x": 2}) == 3


def test_kept_devices_include_those_of_the_variables(tmp_path):
    def make():
        with tf.device("/cpu:1"):
            tf.add(variable("small", 1.0), variable("large", normal(20_000)), name="y")

    ps.freeze(
        checkpoint(tmp_path, make), outputs="y", keep_devices=True, output=tmp_path / "frozen.pb"
    )
    assert {node.device for node in ps.load(tmp_path / "frozen.pb").graph} == {"/device:CPU:1"}
