"""Corners of TensorFlow's semantics, in which a plausible rewrite gives other numbers."""

import numpy as np
import pytest
from support import assert_close, build, function, normal, placeholder, run, tf, tf2
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import gen_state_ops, inplace_ops

import protosurgeon as ps
from protosurgeon.passes.control_flow import selects

raw = tf.raw_ops
X = np.float32([0, 1, 2])


def graph_of(compute, shape=(3,), v1_flow=True):
    return build(lambda: tf.identity(compute(placeholder(shape=shape)), name="y"), v1_flow=v1_flow)


def after(step, compute):
    """Returns the result of ops that wait for a step."""
    with tf.control_dependencies([step]):
        return compute()


def copied_before_a_write(copy):
    def compute(x):
        v = raw.VariableV2(shape=[3], dtype=tf.float32)
        old = copy(tf.identity(tf.assign(v, x)))
        write = after(old, lambda: tf.assign_add(v, [10.0] * 3))
        return after(write, lambda: old * 2)

    return compute


def argument_read_after_a_write(x):
    v = raw.VariableV2(shape=[3], dtype=tf.float32)
    read = tf.identity(tf.assign(v, x))
    big = after(read, lambda: tf.random.uniform([400, 400]))
    slow = tf.reduce_sum(big @ big @ big)
    write = tf.assign_add(v, tf.sign(slow) * tf.ones([3]))
    return after(write, lambda: function(lambda t: t * 2)(read))


def write_behind(call):
    def compute(x):
        handle = raw.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="h")
        token = after(raw.AssignVariableOp(resource=handle, value=x), lambda: tf.identity(True))
        return call(token, lambda *_: raw.ReadVariableOp(resource=handle, dtype=tf.float32))

    return compute


def reshaped_variable(x):
    v = raw.VariableV2(shape=[2], dtype=tf.float32)
    return after(tf.assign(v, x, validate_shape=False), lambda: raw.Shape(input=tf.identity(v)))


def merge_that_waits_for_a_dead_node(x):
    dead = tf.identity(raw.Switch(data=x, pred=x[0] > 5)[1])
    sides = [side * 2 for side in raw.Switch(data=x, pred=True)]
    return after(dead, lambda: raw.Merge(inputs=sides)[0])


def doubled_in_scratch_space(x):
    v = gen_state_ops.temporary_variable(shape=[3], dtype=tf.float32)
    doubled = tf.assign_add(tf.assign(v, x), x)
    return gen_state_ops.destroy_temporary_variable(doubled, var_name=v.op.name)


def scratch_space_in_two_calls(x):
    double = function(doubled_in_scratch_space)
    return double(double(x))


def updated_in_place_twice(x):
    return tf.stack([inplace_ops.inplace_add(x, [index], [9.0]) for index in (0, 1)])


def cond_on_token(token, read):
    return tf.cond(token, read, lambda: tf.zeros([3]))


def rounded_logarithms(x):
    powers = 2.0 ** np.arange(1, 31, dtype=np.float32)
    return tf.ceil(tf.log(powers) / tf.log(2.0)) + x[0]


def open_size_beside_zero(x):
    empty = tf.zeros([tf.cast(x[0], tf.int32), 6])
    return tf.reshape(tf.reshape(empty, [-1, 3]), [2 * tf.shape(empty)[0], -1])


def shift_after_spread_channels(x):
    layer = tf.nn.conv2d(x * normal(2, 2, 2, 3), normal(1, 1, 3, 2), 1, "SAME")
    return tf.batch_to_space_nd(layer, [1, 1, 2], [[0, 0]] * 3) + 1


def write_in_a_loop_behind_a_shape(x):
    handle = raw.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="h")

    def body(i, state):
        write = raw.AssignVariableOp(resource=handle, value=x)
        return after(write, lambda: (i + 1, tf.identity(state)))

    _, looped = tf.while_loop(lambda i, _: i < 2, body, (0, x))
    size = raw.Size(input=tf.sin(looped))
    return after(size, lambda: raw.ReadVariableOp(resource=handle, dtype=tf.float32))


CORNERS = {
    "two copies that are updated in place": updated_in_place_twice,
    "x + 0 of a ref": copied_before_a_write(lambda v: v + 0),
    "a snapshot of a ref": copied_before_a_write(lambda v: raw.Snapshot(input=v)),
    "two negations of a ref": copied_before_a_write(lambda v: tf.negative(-v)),
    "a call that waits for a write to its argument": argument_read_after_a_write,
    "a predicate that waits": write_behind(cond_on_token),
    "a variable that an assignment reshapes": reshaped_variable,
    "a Merge with a dead control input": merge_that_waits_for_a_dead_node,
    "a temporary variable in a function": scratch_space_in_two_calls,
    "the last bit of a logarithm": rounded_logarithms,
    "a subnormal product": lambda x: x + tf.cast(tf.multiply(1e-20, 1e-20) > 0, tf.float32),
    "-1 beside a size of zero": open_size_beside_zero,
    "channels that are spread": shift_after_spread_channels,
}


@pytest.mark.parametrize("compute", CORNERS.values(), ids=CORNERS)
def test_optimize(compute):
    source = graph_of(compute, v1_flow=False)
    assert_close(run(ps.optimize(source, outputs="y"), "y", {"x": X}), run(source, "y", {"x": X}))


def test_what_an_unread_argument_waits_for_still_happens():
    source = graph_of(write_behind(lambda token, read: function(read)(token)))
    assert_close(run(ps.optimize(source, outputs="y"), "y", {"x": X}), X)


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_write_in_a_loop_still_happens_before_a_folded_shape(v1_flow):
    result = ps.optimize(graph_of(write_in_a_loop_behind_a_shape, v1_flow=v1_flow), outputs="y")
    assert not result.graph.find(op=["Size", "Sin"])
    assert_close(run(result, "y", {"x": X}), X)


def test_a_folded_constant_still_waits_for_a_call_without_inputs():
    @function
    def fail():
        tf.Assert(tf.random.uniform([]) < 0, ["it was called"])
        return 0

    def compute(x):
        return x + tf.exp(after(fail(), lambda: tf.constant(1.0)))

    result = ps.transform(graph_of(compute), "fold_values", outputs="y")
    assert result.graph["Exp"].op == "Const"
    with pytest.raises(tf.errors.InvalidArgumentError, match="it was called"):
        run(result, "y", {"x": X})


def test_what_is_updated_in_place_is_not_made_a_constant():
    def compute(x):
        return raw.InplaceAdd(x=raw.Fill(dims=[1, 3], value=1.0), i=[0], v=x[None])

    assert ps.optimize(graph_of(compute)).graph["y"].inputs[0].node.op == "Fill"


def test_a_renamed_temporary_variable_is_still_destroyed():
    result = ps.transform(graph_of(doubled_in_scratch_space), "obfuscate_names")
    assert_close(run(result, "y", {"x": X}), X * 2)


def test_a_permutation_may_count_from_the_end():
    image = normal(3, 3, 3, 3)
    source = graph_of(lambda x: tf.transpose(x, [0, -1, 1, 2]) + normal(3, 1, 1), image.shape)
    result = ps.optimize(source, layout="nhwc")
    assert result.graph["y"].op == "Transpose"
    assert_close(run(result, "y", {"x": image}), run(source, "y", {"x": image}))


def test_an_unread_argument_is_not_needed():
    source = graph_of(lambda x: function(lambda x, _: -x)(x, -placeholder("labels")))
    assert_close(run(ps.inline(source), "y", {"x": X}), -X)


def test_each_unrolled_iteration_draws_other_numbers():
    def twice(step, start):
        return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, step(h)), (0, start))[1]

    def shift_in(state):
        drawn = tf.random.uniform([1], seed=1) + tf.zeros_like(state[:1])
        return tf.concat([state[1:], drawn], 0)

    source = graph_of(lambda x: twice(lambda h: twice(shift_in, h), x), [4])
    result = ps.export(source, target="onnx", outputs="y", verify=False)
    assert not result.graph.find(op="Enter")
    assert len(set(run(result, "y", {"x": np.zeros(4)}))) == 4


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 3])
def test_a_case_that_tensorflows_freezer_lowered(index):
    def choose(x, i):
        branches = [lambda: tf.constant([7.0] * 3), lambda: x * 2, lambda: tf.constant([9.0] * 3)]
        return tf.switch_case(i, branches)

    specs = [tf.TensorSpec([3], name="x"), tf.TensorSpec([], tf.int32, "i")]
    traced = function(choose).get_concrete_function(*specs)
    source = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    expected = traced(X, tf2.constant(index))
    assert "_SwitchN" in str(source)
    assert [port.name for port in ps.inspect(source).outputs] == ["Identity"]
    assert_close(run(ps.optimize(source), "Identity", {"x": X, "i": index}), expected)
    pinned = ps.optimize(source, set={"i": index})
    assert not pinned.graph.find(op=["_SwitchN", "Merge"])
    assert_close(run(pinned, "Identity", {"x": X}), expected)


def read_in_branches(x):
    items = tf.TensorArray(tf.float32, 3, clear_after_read=False).unstack(x + 5)
    item = tf.cond(tf.reduce_sum(x) < 100, lambda: items.read(0), lambda: items.read(2))
    return tf2.where(x > 100, x, item)


def gradient_of_a_read(x):
    item = tf.TensorArray(tf.float32, 3).unstack(x + 5).read(1)
    (gradient,) = tf.gradients(item * 3, x)
    return tf2.where(x > 100, x, gradient)


@pytest.mark.parametrize("compute", [read_in_branches, gradient_of_a_read])
def test_tensor_arrays(compute):
    result = ps.export(graph_of(compute), target="tf1.13", outputs="y", verify=False)
    assert_close(run(result, "y", {"x": X}), run(graph_of(compute), "y", {"x": X}))


@pytest.mark.parametrize(
    ("shape", "then", "otherwise"),
    [
        ([None], lambda x: tf.reduce_sum(tf.fill([tf.size(x) - 2], 1.0)), tf.reduce_sum),
        ([None], lambda x: tf.squeeze(x, [0]), tf.reduce_sum),
        ([None], lambda x: tf.reduce_sum(x * X), tf.reduce_sum),
        (None, lambda x: x + X, tf.negative),
    ],
)
def test_a_cond_that_guards_a_size_is_no_select(shape, then, otherwise):
    def compute(x):
        return tf.cond(tf.size(x) > 1, lambda: then(x), lambda: otherwise(x))

    source = graph_of(compute, shape, v1_flow=False)
    result = ps.export(source, target="tf1.13", outputs="y", verify=False)
    assert result.graph.find(op="Merge")
    assert not result.graph.find(op=("Select", "SelectV2"))
    assert_close(run(result, "y", {"x": [2.0]}), run(source, "y", {"x": [2.0]}))


@pytest.mark.parametrize(("dtype", "is_select"), [("float32", True), ("int32", False)])
def test_a_power_leaves_its_cond_only_where_it_cannot_fail(dtype, is_select):
    def make():
        x = placeholder(shape=(), dtype=dtype)
        tf.identity(tf.cond(x > 0, lambda: tf.pow(x, x), lambda: -x), name="y")

    result = ps.load(build(make, v1_flow=False))
    assert selects.select_for_if(result.graph) == (1 if is_select else 0)
    assert run(result, "y", {"x": -2}) == 2
    assert run(result, "y", {"x": 3}) == 27
