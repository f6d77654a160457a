"""Resized graphs, compared with the graphs that TensorFlow builds at the new shapes."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from support import assert_close, build, normal, placeholder, run

import protosurgeon as ps


def sizes(x):
    return x.shape.as_list()


def conv(x, channels=4, stride=1, **options):
    kernel = normal(3, 3, sizes(x)[-1], channels)
    return tf.nn.conv2d(x, kernel, [1, stride, stride, 1], "SAME", **options)


def dense(x, units=5):
    return tf.matmul(x, normal(sizes(x)[-1], units))


def flattened(x):
    return dense(tf.reshape(conv(x), [sizes(x)[0], -1]))


def flattened_by_number(x):
    return tf.reshape(conv(x), [sizes(x)[0], int(np.prod(sizes(x)[1:3])) * 4])


def dense_on_each_step(x):
    batch, steps, features = sizes(x)
    return tf.reshape(dense(tf.reshape(x, [batch * steps, features])), [batch, steps, 5])


def time_major_dense(x):
    batch, steps, features = sizes(x)
    rows = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, features])
    return tf.transpose(tf.reshape(dense(rows), [steps, batch, 5]), [1, 0, 2])


def with_class_token(x):
    token = tf.tile(normal(1, 1, 3), [sizes(x)[0], 1, 1])
    return tf.concat([token, x], axis=1)


def with_positions(x):
    table = tf.constant(normal(20, 3))
    steps = sizes(x)[1]
    return x + table[:steps] + tf.gather(table * 2, tf.range(steps))


def attention(x):
    batch, steps, _ = sizes(x)
    heads = tf.transpose(
        tf.reshape(tf.tensordot(x, normal(3, 6), 1), [batch, steps, 2, 3]), [0, 2, 1, 3]
    )
    weights = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True))
    mixed = tf.einsum("bhqk,bhkd->bqhd", weights, heads)
    return tf.reshape(mixed, [batch, steps, 6])


def recurrent(x):
    batch, steps, _ = sizes(x)
    inputs = tf.TensorArray(tf.float32, steps).unstack(tf.transpose(x, [1, 0, 2]))

    def step(time, state, outputs):
        state = tf.tanh(dense(inputs.read(time), 3) + dense(state, 3))
        return time + 1, state, outputs.write(time, state)

    start = (0, tf.zeros([batch, 3]), tf.TensorArray(tf.float32, steps, element_shape=[batch, 3]))
    _, _, outputs = tf.while_loop(
        lambda time, *_: time < steps, step, start, maximum_iterations=steps
    )
    return tf.transpose(outputs.stack(), [1, 0, 2])


def summed_in_a_loop(x):
    batch, steps, features = sizes(x)
    start = (0, tf.zeros([batch, features]))
    return tf.while_loop(lambda i, _: i < steps, lambda i, sum: (i + 1, sum / 2 + x[:, i]), start)[
        1
    ]


def refined_three_times(x):
    """Its 3 iterations, its 3 features and its last slice have nothing to do with 3 steps."""
    refined = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.sin(y) * 3), (0, x))[1]
    return tf.reshape(refined, [*sizes(x)[:2], 3, 1])[:, :, 0:3]


def generated_for_each_step(x):
    """Its loop reads no step, and has to run as long as the input only for the sum."""
    steps = sizes(x)[1]

    def step(i, values):
        return i + 1, values.write(i, tf.cast(i + 1, tf.float32))

    values = tf.while_loop(lambda i, _: i < steps, step, (0, tf.TensorArray(tf.float32, steps)))[1]
    return x + values.stack()[:, None]


def mapped(x):
    return tf.map_fn(lambda row: row / tf.reduce_max(tf.abs(row)), x)


def mapped_with_a_constant(x):
    scales = np.tile(normal(1, 3), [sizes(x)[0], 1])
    return tf.map_fn(lambda pair: pair[0] * pair[1], (x, scales), tf.float32)


def branching(x):
    flat = [sizes(x)[0], -1]
    chosen = tf.placeholder_with_default(True, [])
    return tf.cond(chosen, lambda: tf.reshape(x, flat) * 2, lambda: tf.zeros([flat[0], 15]))


def transposed(x):
    batch, height, width, _ = sizes(x)
    return tf.nn.conv2d_transpose(x, normal(3, 3, 2, 3), [batch, 2 * height, 2 * width, 2], 2)


def with_skip_connection(x):
    upsampled = tf.image.resize_bilinear(conv(x, stride=2), sizes(x)[1:3])
    return tf.concat([conv(upsampled), x], axis=-1)


def cropped_to_the_skip(x):
    doubled = repeated_pixels(conv(x, stride=2))
    return tf.concat([x, tf.slice(doubled, [0, 0, 0, 0], [-1, *sizes(x)[1:3], -1])], axis=-1)


def scaled_first(x):
    return dense(tf.reshape(conv(tf.image.resize_bilinear(x, [6, 6])), [sizes(x)[0], 144]))


def repeated_pixels(x):
    batch, height, width, channels = sizes(x)
    spread = tf.reshape(x, [batch, height, 1, width, 1, channels])
    return tf.reshape(tf.tile(spread, [1, 1, 2, 1, 2, 1]), [batch, 2 * height, 2 * width, channels])


def dilated(x):
    return tf.nn.atrous_conv2d(x, normal(3, 3, 3, 2), 4, "SAME")


def sliced(x):
    batch, steps, _ = sizes(x)
    first = tf.slice(x, [0, 0, 0], [batch, steps, 1])
    return (first * x[0:batch, 0:steps, 1:])[:, 1:] + x[:, -1:, :2]


def declared(x):
    return tf.ensure_shape(tf.broadcast_to(x[..., :1], sizes(x)) + tf.fill(sizes(x), 2.0), sizes(x))


def with_folded_anchors(x):
    batch = sizes(x)[0]
    anchors = np.tile(normal(5, 3), [batch, 1])
    return tf.reshape(tf.reshape(x, [-1, 3]) * anchors, [batch, 5, 3])


def shaped_like_the_input(x):
    shape = tf.shape(x)
    rows = tf.reshape(x, [shape[0] * shape[1], shape[2]])
    return tf.reshape(rows, shape) * tf.cast(shape[2], tf.float32) + tf.ones(shape)


def squeezed(x):
    return tf.squeeze(tf.reduce_mean(x, [1, 2], keepdims=True))


def gated(x, pool=tf.nn.avg_pool):
    """Squeeze and excitation, with a window as large as the image."""
    pooled = pool(x, sizes(x)[1:3], sizes(x)[1:3], "VALID")
    return x * tf.sigmoid(tf.nn.conv2d(pooled, normal(1, 1, 3, 3), 1, "SAME"))


def gated_by_the_maximum(x):
    return gated(x, tf.nn.max_pool)


def pooled_and_squeezed(x):
    return dense(tf.squeeze(tf.nn.avg_pool(conv(x), sizes(x)[1:3], 2, "VALID"), [1, 2]))


def pooled_around_each_pixel(x):
    return tf.nn.max_pool(x, 5, 1, "SAME")


def segmented(x):
    return tf.image.resize_bilinear(conv(x, stride=2), sizes(x)[1:3], align_corners=True)


def upsampled_as_in_keras(x):
    features = conv(x, stride=4)
    with tf.name_scope("up_sampling2d_1"):
        return tf.image.resize_bilinear(features, [2 * size for size in sizes(features)[1:3]])


def each_step(x, layer):
    steps = tf.transpose(x, [1, 0, *range(2, len(sizes(x)))])
    return tf.stack([layer(steps[step], step) for step in range(sizes(x)[1])])


def time_distributed(x):
    return each_step(x, lambda rows, _: tf.nn.softmax(dense(rows) + normal(5)))


def time_distributed_images(x):
    return each_step(x, lambda images, _: images * tf.sigmoid(conv(images, 3)))


def time_distributed_features(x):
    def features(images, _):
        return flattened(images) + dense(tf.reduce_mean(images, [1, -2]))

    return each_step(x, features)


def with_a_slice_of_its_shape(x):
    batch = tf.slice(tf.constant(sizes(x)), [0], [1])
    return tf.reshape(tf.reduce_sum(x, 1), batch)


CASES = [
    (with_a_slice_of_its_shape, (2, 3), (5, 3)),
    (time_distributed_features, (2, 3, 4, 4, 3), (3, 5, 4, 4, 3)),
    (time_distributed, (1, 5, 3), (1, 9, 3)),
    (time_distributed, (2, 5, 3), (2, 2, 3)),
    (time_distributed_images, (2, 2, 4, 4, 3), (2, 3, 5, 4, 3)),
    (gated, (1, 4, 4, 3), (2, 6, 3, 3)),
    (gated_by_the_maximum, (1, 4, 5, 3), (1, 4, 7, 3)),
    (pooled_and_squeezed, (1, 4, 4, 3), (2, 7, 6, 3)),
    (pooled_around_each_pixel, (1, 5, 5, 3), (1, 8, 7, 3)),
    (segmented, (1, 5, 5, 3), (2, 9, 8, 3)),
    (upsampled_as_in_keras, (1, 8, 8, 3), (2, 13, 16, 3)),
    (flattened, (1, 4, 4, 3), (4, 4, 4, 3)),
    (flattened, (4, 4, 4, 3), (1, 4, 4, 3)),
    (flattened_by_number, (1, 4, 4, 3), (2, 4, 6, 3)),
    (flattened_by_number, (4, 4, 4, 3), (4, 7, 4, 3)),
    (dense_on_each_step, (1, 3, 3), (2, 5, 3)),
    (dense_on_each_step, (3, 3, 3), (3, 7, 3)),
    (dense_on_each_step, (3, 3, 3), (7, 3, 3)),
    (time_major_dense, (1, 5, 3), (4, 5, 3)),
    (time_major_dense, (3, 3, 3), (2, 4, 3)),
    (with_class_token, (1, 5, 3), (3, 6, 3)),
    (with_class_token, (2, 2, 3), (3, 2, 3)),
    (with_positions, (1, 3, 3), (2, 9, 3)),
    (attention, (1, 3, 3), (2, 5, 3)),
    (attention, (2, 2, 3), (2, 3, 3)),
    (sliced, (3, 3, 3), (2, 6, 3)),
    (declared, (1, 3, 3), (2, 4, 3)),
    (with_folded_anchors, (1, 5, 3), (3, 5, 3)),
    (shaped_like_the_input, (3, 3, 3), (2, 4, 3)),
    (squeezed, (2, 4, 4, 3), (3, 5, 4, 3)),
    (transposed, (1, 4, 4, 3), (2, 4, 5, 3)),
    (with_skip_connection, (1, 8, 8, 3), (2, 8, 12, 3)),
    (cropped_to_the_skip, (1, 5, 5, 3), (2, 8, 7, 3)),
    (scaled_first, (1, 6, 6, 3), (2, 9, 7, 3)),
    (repeated_pixels, (1, 2, 2, 3), (2, 3, 2, 3)),
    (dilated, (1, 9, 9, 3), (2, 11, 12, 3)),
]
CONTROL_FLOW = [
    (recurrent, (1, 5, 3), (1, 9, 3)),
    (recurrent, (1, 3, 3), (4, 2, 3)),
    (recurrent, (3, 3, 3), (2, 3, 3)),
    (summed_in_a_loop, (2, 3, 3), (3, 6, 3)),
    (refined_three_times, (3, 3, 3), (2, 5, 3)),
    (generated_for_each_step, (1, 3, 3), (1, 7, 3)),
    (mapped, (1, 5, 3), (4, 6, 3)),
    (mapped_with_a_constant, (1, 5, 3), (4, 5, 3)),
    (branching, (1, 5, 3), (4, 5, 3)),
]


def graph(function, shape, v1_flow=True):
    return build(lambda: tf.identity(function(placeholder(shape=shape)), "y"), v1_flow=v1_flow)


def assert_resizes(function, old, new, v1_flow=True):
    """Takes a graph to the new shape, and to an open one, where it still serves the old."""
    source = graph(function, old, v1_flow)
    x = normal(*new)
    expected = run(graph(function, new, v1_flow), "y", {"x": x})
    assert_close(run(ps.extract(source, input_shape={"x": new}), "y", {"x": x}), expected)

    open_shape = [size if size == other else None for size, other in zip(old, new, strict=True)]
    opened = ps.extract(source, input_shape={"x": open_shape})
    assert_close(run(opened, "y", {"x": x}), expected)
    assert_close(run(opened, "y", {"x": normal(*old)}), run(source, "y", {"x": normal(*old)}))


@pytest.mark.parametrize(("function", "old", "new"), CASES)
def test_a_resized_graph_computes_what_one_built_at_that_shape_does(function, old, new):
    assert_resizes(function, old, new)


@pytest.mark.parametrize("v1_flow", [True, False])
@pytest.mark.parametrize(("function", "old", "new"), CONTROL_FLOW)
def test_loops_and_branches_follow_only_the_sizes_that_they_run_along(function, old, new, v1_flow):
    assert_resizes(function, old, new, v1_flow)


def test_the_first_axis_of_a_time_major_input_is_a_length():
    assert_resizes(lambda x: recurrent(tf.transpose(x[::-1], [1, 0, 2])), (5, 1, 3), (8, 1, 3))


def test_a_constant_that_two_nodes_share_changes_only_for_one():
    def make():
        target = tf.constant([1, 15])
        x = tf.reshape(placeholder(shape=(1, 5, 3)), target)
        tf.add(x, tf.reshape(normal(15), target), name="y")

    x = normal(4, 5, 3)
    result = ps.convert(build(make), input_shape="x=4,5,3")
    assert_close(run(result, "y", {"x": x}), x.reshape(4, 15) + normal(15))
    assert result.notes == ["Rewrote the sizes in 'Reshape'."]


def test_an_input_that_is_reshaped_first_may_get_another_rank():
    source = graph(lambda x: dense(tf.reshape(x, [-1, 6])), (None, 6))
    x = normal(4, 2, 3)
    expected = run(source, "y", {"x": x.reshape(4, 6)})
    assert_close(run(ps.convert(source, input_shape="x=?,2,3"), "y", {"x": x}), expected)


def test_a_slice_whose_bounds_have_no_known_length_does_not_stand_in_the_way():
    def make():
        bounds = [placeholder(name, None, "int32") for name in ("begin", "end")]
        part = tf.strided_slice(normal(4), *bounds, [1])
        tf.multiply(flattened(placeholder(shape=(1, 4, 4, 3))), tf.reduce_sum(part), name="y")

    feeds = {"x": normal(2, 4, 4, 3), "begin": [0], "end": [2]}
    expected = run(graph(flattened, (2, 4, 4, 3)), "y", {"x": feeds["x"]}) * normal(4)[:2].sum()
    assert_close(run(ps.convert(build(make), input_shape="x=2,4,4,3"), "y", feeds), expected)


def test_each_row_gets_noise_of_its_own():
    source = graph(lambda x: x + tf.random_normal([1, 3]), (1, 3))
    y = run(ps.convert(source, input_shape="x=2,3"), "y", {"x": np.zeros((2, 3))})
    assert not np.allclose(y[0], y[1])


def named(value, name="c"):
    return tf.constant(value, name=name)


def looped(x, limit):
    return tf.while_loop(lambda i, _: i < limit, lambda i, y: (i + 1, y + x[:, i]), (0, x[:, 0]))[1]


def weighted(x):
    weights = named(normal(6))
    return tf.while_loop(
        lambda i, _: i < 6, lambda i, y: (i + 1, y + x[:, i] * weights[i]), (0, x[:, 0])
    )[1]


def asserting(x):
    with tf.control_dependencies([tf.assert_equal(tf.shape(x)[1], named(6))]):
        return x * 2


def with_constant_lengths(x):
    lengths = named([6])

    def step(i, state):
        return i + 1, tf.where(i < lengths, state + x[:, i], state)

    return tf.while_loop(lambda i, _: i < 6, step, (0, x[:, 0]))[1]


def brightest_row(x):
    return tf.argmax(tf.reshape(x, [1, -1, 3]), 1, output_type=tf.int32) // named(4)


def last_of_each_row(x):
    ends = tf.argmax(x[..., 0], 1, output_type=tf.int32)
    return tf.gather(tf.reshape(x, [-1, 3]), named([0, 6]) + ends)


def positions(x):
    return tf.cast(tf.range(sizes(x)[1]), tf.float32)[:, None]


@pytest.mark.parametrize("v1_flow", [True, False])
def test_a_constant_length_that_would_mask_the_new_steps_is_refused(v1_flow):
    with pytest.raises(ps.SurgeryError, match=r"'c'.*old size of 6"):
        ps.extract(graph(with_constant_lengths, (1, 6, 3), v1_flow), input_shape="x=1,8,3")


def test_a_number_that_meets_no_position_and_no_sum_may_equal_the_old_size():
    assert_resizes(lambda x: tf.reduce_max(x / 6 + positions(x) / 4, 1) / 6, (1, 6, 3), (1, 8, 3))


SEQUENCE = ((1, 6, 3), (1, 8, 3))
BATCH = ((1, 6, 3), (None, 6, 3))
IMAGE = ((1, 4, 4, 3), (1, 8, 8, 3))
REFUSALS = [
    (lambda x: tf.matmul(tf.reshape(x, [-1, 18]), named(normal(18, 2))), SEQUENCE, "18 of 'c'"),
    (lambda x: x + named(normal(6, 3)), SEQUENCE, "6 of 'c'"),
    (lambda x: tf.reduce_sum(x, 1) / named(6.0), SEQUENCE, "'c'.*mean of the 6"),
    (lambda x: tf.reshape(x, named([1, 2, 3, 3])), SEQUENCE, "'c'.*splits"),
    (lambda x: tf.gather(x, named(5), axis=1), SEQUENCE, "'c'.*from the end"),
    (lambda x: x[:, 1:5], SEQUENCE, "stack_1'.*from the end"),
    (lambda x: tf.add_n(tf.unstack(x, axis=1)), SEQUENCE, "'unstack'.*exactly 6"),
    (lambda x: looped(x, named(4)), SEQUENCE, "'c'.*4 iterations"),
    (lambda x: x / tf.cast(tf.shape(x)[1], tf.float32), SEQUENCE, "constant 'Shape'"),
    (weighted, SEQUENCE, "6 of 'c'"),
    (lambda x: tf.reshape(named(normal(6)), tf.shape(x)[1:2]), ((None, 6), (None, 8)), "to 'c'"),
    (lambda x: tf.nn.bias_add(named(normal(2, 3)), x), ((3,), (4,)), "3 of 'c'"),
    (asserting, ((None, 6, 3), (None, 8, 3)), "'c'.*asserts"),
    (lambda x: x + placeholder("other", (1, 6, 3)), SEQUENCE, "'other'.*--input-shape too"),
    (lambda x: x - tf.reduce_mean(x), BATCH, "'Mean'.*rows"),
    (lambda x: x - tf.reduce_mean(x, 0), ((4, 3), (2, 3)), "'Mean'.*rows"),
    (lambda x: tf.squeeze(x, 0), BATCH, "'Squeeze'.*drops"),
    (lambda x: tf.linalg.set_diag(x, named(normal(1, 3))), BATCH, "1 of 'c'"),
    (lambda x: tf.linalg.band_part(x, 0, 0), ((3, 3), (4, 3)), "'MatrixBandPart'.*rows"),
    (lambda x: tf.space_to_batch_nd(x, [2], [[0, 0]]), BATCH, "interleaves"),
    (
        lambda x: tf.TensorArray(x.dtype, 2).write(0, x).write(1, named(normal(1, 6, 3))).stack(),
        SEQUENCE,
        "6 of 'c'",
    ),
    (lambda x: x[0], BATCH, "'strided_slice'.*rows"),
    (lambda x: tf.concat([x, x], 0), BATCH, "'concat'.*rows"),
    (lambda x: tf.nn.softmax(tf.reshape(x, [-1])), BATCH, "'Softmax'.*rows"),
    (lambda x: tf.reshape(tf.transpose(x), [-1]), BATCH, "interleaves"),
    (lambda x: tf.py_func(np.sin, [x], tf.float32), BATCH, "'PyFunc'.*not known"),
    (lambda x: tf.image.resize_bilinear(conv(x), named([8, 8])), IMAGE, "'c'.*fixed or a multiple"),
    (lambda x: tf.nn.avg_pool(x, 4, 4, "VALID"), IMAGE, "'AvgPool'.*window of 4"),
    (lambda x: tf.reshape(tf.nn.max_pool(x, 4, 4, "SAME"), [1, -1]), IMAGE, "global pooling"),
    (lambda x: x * tf.nn.avg_pool(x, [4, 1], 1, "VALID"), IMAGE, "global pooling"),
    (lambda x: tf.stack([x[:, step] for step in range(6)]), SEQUENCE, "one of 6 nodes.*unrolled"),
    (lambda x: tf.linalg.set_diag(x, named(normal(4))), ((5, 4), (5, 10)), "shape of 'c'"),
    (lambda x: tf.ones(tf.cast(x, tf.int32)), ((1,), (2,)), "Fill.*'dims'"),
    (
        lambda x: tf.broadcast_dynamic_shape(tf.cast(x, tf.int32), [3, 2]),
        ((2,), (4,)),
        "BroadcastArgs.*'s0'",
    ),
    (lambda x: tf.reduce_sum(x / named(6.0), 1), SEQUENCE, "'c'.*mean of the 6"),
    (lambda x: tf.reduce_sum(tf.reduce_sum(x, 1), 1) * named(1 / 18), SEQUENCE, "'c'.*the 18"),
    (lambda x: tf.matmul(x, x, transpose_a=True) / named(6.0), SEQUENCE, "'c'.*mean of the 6"),
    (lambda x: x + positions(x) / named(5.0), SEQUENCE, "'c'.*old size of 6"),
    (lambda x: x[..., 0] * tf.sequence_mask(named([6]), 6, x.dtype), SEQUENCE, "old size of 6"),
    (brightest_row, IMAGE, "'c'.*old size of 4"),
    (last_of_each_row, ((2, 6, 3), (2, 8, 3)), "'c', which may hold the old size"),
    (lambda x: tf.linalg.band_part(x, named(6), 0), SEQUENCE, "'c'.*all of the diagonals"),
    (lambda x: x[:, 2], ((1, 5, 3), (1, 9, 3)), "its 2 counts from the start or from the end"),
    (lambda x: each_step(x, lambda rows, step: rows * (step + 2.0)), SEQUENCE, "unrolled"),
    (lambda x: each_step(x, lambda rows, _: rows - x[:, 0]), ((2, 6, 3), (2, 8, 3)), "unrolled"),
    (lambda x: each_step(x, lambda rows, _: tf.cumsum(rows)), SEQUENCE, "unrolled"),
    (lambda x: each_step(x, lambda rows, _: rows + tf.random_normal([3])), SEQUENCE, "unrolled"),
    (lambda x: tf.image.resize_bilinear(x, named([2, 2])), IMAGE, "'c'.*fixed or a multiple"),
    (
        lambda x: each_step(x, lambda rows, _: rows - tf.reduce_mean(rows, -2, keepdims=True)),
        ((2, 6, 3), (2, 8, 3)),
        "unrolled",
    ),
    (
        lambda x: each_step(x, lambda rows, _: tf.nn.softmax(tf.reshape(rows, [1, 6]))),
        ((2, 6, 3), (2, 8, 3)),
        "unrolled",
    ),
    (conv, ((1, 3, 3, 3), (1, 3, 3, 4)), "3 of 'Conv2D/filter'"),
    (lambda x: tf.nn.max_pool(x, 3, 1, "VALID"), ((1, 4, 4, 3), (1, 2, 2, 3)), "too small"),
    (with_skip_connection, ((1, 4, 4, 3), (1, 4, 3)), "Give --input-shape 4 sizes"),
]


@pytest.mark.parametrize(("function", "shapes", "message"), REFUSALS)
def test_what_cannot_be_told_or_done_is_refused_by_name(function, shapes, message):
    old, new = shapes
    with pytest.raises(ps.SurgeryError, match=message):
        ps.extract(graph(function, old), input_shape={"x": new})


def test_only_the_nodes_that_stay_have_to_follow():
    def make():
        y = tf.identity(flattened(placeholder(shape=(1, 4, 4, 3))), "y")
        tf.reduce_mean(y, name="loss")

    assert ps.extract(build(make), outputs="y", input_shape="x=2,4,4,3").tensor("y").shape == (2, 5)
    with pytest.raises(ps.SurgeryError, match="'loss'"):
        ps.convert(build(make), input_shape="x=2,4,4,3")
