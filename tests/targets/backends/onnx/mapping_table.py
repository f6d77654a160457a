"""Lists the cases on which each mapping is compared with TensorFlow's kernel."""

from functools import partial
from inspect import signature
from itertools import product

import numpy as np
from support import normal, tf, tf2

raw = tf.raw_ops

FLOATS = ("float32", "float64", "float16")
SIGNED = ("int32", "int64", "int8", "int16")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32")
NUMBERS = (*FLOATS, *INTEGERS)
SIGNED_NUMBERS = (*FLOATS, *SIGNED)
WIDE_NUMBERS = ("float32", "float64", "int32", "int64")
ANY = ("float32", "float64", "int64", "uint8", "int16", "bool")


class Case:
    """Describes a computation on some inputs.

    An input is an array, which keeps its dtype, or a function that makes one for each of `dtypes`.
    Before the opset `since`, or `open_since` with open sizes, the backend may refuse the case.
    """

    def __init__(self, compute, *inputs, dtypes=("float32",), since=9, open_since=None):
        self.compute = compute
        self.inputs = inputs
        self.dtypes = dtypes
        self.since = since
        self.open_since = open_since or since

    def arrays(self, dtype):
        return [given(dtype) if callable(given) else given for given in self.inputs]


NEVER = 99
"""Stands for the opset of a case that needs static sizes."""


def some(*shape, seed=0):
    """Returns a maker of small numbers of both signs."""

    def make(dtype):
        values = normal(*shape, seed=seed)
        if dtype == "bool":
            return values > 0
        if dtype in FLOATS:
            return values.astype(dtype)
        return (values * 4).astype(np.int64).astype(dtype)

    return make


def edges(dtype):
    """Returns the values at which kernels tend to differ."""
    if dtype == "bool":
        return np.array([True, False])
    if dtype in FLOATS:
        ordinary = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 0.001, 6, 7.3, -30, 120, -120]
        return np.array([*ordinary, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    beyond_floats = [2**24, 2**24 + 1, 2**31, 2**32 + 1, 2**53, 2**53 + 1]
    values = [0, 1, -1, 2, 3, -3, 7, -7, limits.min + 1, limits.max - 1, limits.max, *beyond_floats]
    return np.array([value for value in values if limits.min <= value <= limits.max], dtype)


def finite(dtype):
    values = edges(dtype)
    return values[np.isfinite(values)]


def ordered(dtype):
    values = edges(dtype)
    return values[~np.isnan(values)]


def divisors(dtype):
    return finite(dtype)[np.abs(finite(dtype)) >= 0.5]


def column(make):
    """Returns a maker of a column, which meets each element of a vector by broadcasting."""
    return lambda dtype: make(dtype)[:, None]


def shuffled_rows(make):
    """Returns a maker of a matrix, in which each row has each value twice, in its own order."""
    random = np.random.default_rng
    return lambda dtype: np.stack([random(row).permutation([*make(dtype)] * 2) for row in range(3)])


def ints(values, dtype="int32"):
    return np.array(values, dtype)


def op(name, *constants, **attrs):
    """Returns a function that applies a raw op to its inputs, and then to these constants."""

    def compute(*inputs):
        raw_op = getattr(raw, name)
        arguments = zip(signature(raw_op).parameters, [*inputs, *constants], strict=False)
        return raw_op(**dict(arguments), **attrs)

    return compute


def unary(names, make=edges, dtypes=FLOATS, **options):
    return [Case(op(name), make, dtypes=dtypes, **options) for name in names.split()]


def binary(names, dtypes, first=edges, second=edges, **options):
    inputs = (column(first), second)
    return [Case(op(name), *inputs, dtypes=dtypes, **options) for name in names.split()]


def cast(dtype):
    return partial(tf.cast, dtype=dtype)


BLOCK = some(2, 3, 4)
IMAGE = some(2, 7, 8, 4)
VOLUME = some(2, 4, 5, 6, 2)

ELEMENTWISE = [
    *unary("Abs Neg Sign Square", dtypes=SIGNED_NUMBERS),
    *unary("Floor Ceil Sqrt Rsqrt Reciprocal Inv Exp Log Sigmoid Tanh Softplus Elu Selu"),
    *unary("Sin Cos Tan Asin Acos Atan Asinh Acosh Atanh IsNan IsInf IsFinite"),
    *unary("Sinh Cosh Softsign", finite, dtypes=["float32"]),
    *unary("Round Rint", dtypes=("float32", "float64"), since=11),
    *unary("Erf", finite),
    *unary("Relu Relu6", ordered, dtypes=(*SIGNED_NUMBERS, "uint8")),
    *unary("Invert", dtypes=INTEGERS),
    *unary("LogicalNot", dtypes=["bool"]),
    Case(op("LeakyRelu", alpha=0.3), edges, dtypes=FLOATS),
    Case(op("LeakyRelu", alpha=2.0), edges),
    *binary("Add", (*SIGNED_NUMBERS, "uint8")),
    *binary("AddV2 Sub Mul Less LessEqual Greater GreaterEqual Equal NotEqual", NUMBERS),
    *binary("AddV2 Mul Less GreaterEqual Equal", ["uint64"], since=11),
    *binary("FloorMod", ["uint64"], edges, divisors, since=10),
    *binary("Maximum Minimum", NUMBERS, ordered, ordered),
    *binary("SquaredDifference", WIDE_NUMBERS),
    *binary("RealDiv", FLOATS),
    *binary("Div TruncateDiv FloorDiv", ("float32", *INTEGERS), finite, divisors),
    *binary("Mod TruncateMod", WIDE_NUMBERS, finite, divisors),
    *binary("FloorMod", (*WIDE_NUMBERS, "int8", "uint8", "uint32"), finite, divisors),
    *binary("Pow", ("float32", "float64"), finite, finite),
    *binary("BitwiseAnd BitwiseOr BitwiseXor", INTEGERS, since=18),
    *binary("LogicalAnd LogicalOr Equal NotEqual", ["bool"]),
    Case(lambda x: x**39, ints([-3, 0, 2, 3], "int64")),
    Case(op("Pow"), ints([-3, 0, 2, 3]), ints([3, 0, 30, 19]), since=12),
    Case(op("Equal", 1.0, incompatible_shape_error=False), edges),
    Case(lambda x, y: tf.add_n([x, y, x]), BLOCK, some(2, 3, 4, seed=1), dtypes=WIDE_NUMBERS),
    Case(op("BiasAdd"), IMAGE, some(4), dtypes=WIDE_NUMBERS),
    Case(op("BiasAddV1"), IMAGE, some(4)),
    Case(op("BiasAdd", data_format="NCHW"), IMAGE, some(7)),
    Case(lambda x: op("ClipByValue", 1, 3)(x), ordered, dtypes=WIDE_NUMBERS),
    *[Case(cast(dtype), edges, dtypes=INTEGERS) for dtype in ("float32", "int8", "int64", "bool")],
    *[Case(cast(dtype), edges, dtypes=FLOATS) for dtype in ("float16", "float64", "bool")],
    Case(cast("int32"), finite, dtypes=(*FLOATS, "bool")),
    Case(lambda x: tf.cast(tf.tanh(tf.cast(x, "bfloat16")), "float32"), finite, since=13),
    Case(
        op("SelectV2"),
        np.array([[True], [False]]),
        edges,
        lambda dtype: edges(dtype)[::-1],
        dtypes=ANY,
    ),
    Case(op("Select"), np.array([True, False]), some(2, 2), some(2, 2, seed=1), dtypes=ANY),
    Case(op("Select"), np.array(False), BLOCK, some(2, 3, 4, seed=1)),
    Case(lambda x, y: op("Select")(x > y, x, y), BLOCK, some(2, 3, 4, seed=1)),
]

SHAPES = [
    *unary("Identity Snapshot StopGradient PreventGradient GuaranteeConst", BLOCK, ["float32"]),
    *unary("Shape Size Rank ZerosLike OnesLike", BLOCK, ANY),
    Case(op("CheckNumerics", message=""), BLOCK),
    Case(lambda x: raw.Print(input=x, data=[x], first_n=0), BLOCK),
    Case(lambda x: tf.cast(tf.cast(tf.shape(x), "uint8"), "int64"), some(300)),
    Case(op("EnsureShape", shape=[2, None, 4]), BLOCK),
    Case(op("PlaceholderWithDefault", shape=None), BLOCK),
    Case(lambda x, y: tf.identity_n([x, y]), BLOCK, ints([1, 2])),
    Case(lambda x, y: raw.ShapeN(input=[x, y], out_type="int64"), BLOCK, IMAGE),
    Case(op("Reshape", [4, -1]), BLOCK, dtypes=ANY),
    Case(op("Reshape"), BLOCK, ints([3, 2, -1])),
    Case(op("Reshape", [0, 5]), some(3, 0)),
    Case(op("Reshape", []), some(1, 1)),
    Case(lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2]), BLOCK),
    Case(op("ExpandDims", -2), BLOCK, dtypes=ANY),
    Case(op("ExpandDims"), BLOCK, ints(-2), since=13),
    Case(op("Squeeze"), some(1, 3, 1)),
    Case(op("Squeeze"), BLOCK),
    Case(lambda x: tf.squeeze(x, [-1]), some(1, 3, 1)),
    Case(op("Transpose", [2, 0, 1]), BLOCK, dtypes=ANY),
    Case(op("Fill"), ints([2, 3]), lambda dtype: edges(dtype)[0], dtypes=ANY),
    Case(op("Fill", 7.5), ints([2, 0, 3])),
    Case(op("BroadcastTo"), some(3, 1), ints([2, 3, 4]), dtypes=ANY),
    Case(op("Range"), ints(3), ints(20), ints(4)),
    Case(op("Range"), ints(3), ints(-9), ints(-4)),
    Case(op("Range"), ints(3), ints(3), ints(1)),
    Case(op("Range"), np.float32(1), np.float32(3000.03), np.float32(0.1)),
    Case(op("Tile"), BLOCK, ints([2, 1, 3]), dtypes=ANY),
    Case(lambda x, y: tf.concat([x, y, x], -2), BLOCK, some(2, 0, 4), dtypes=ANY),
    Case(lambda x: raw.Concat(concat_dim=1, values=[x, -x]), BLOCK),
    Case(lambda x, y: tf.stack([x, y], -1), BLOCK, some(2, 3, 4, seed=1), dtypes=ANY),
    Case(lambda x: raw.Pack(values=[x], axis=1), BLOCK),
    Case(op("Unpack", num=3, axis=-2), BLOCK, dtypes=ANY),
    Case(op("Unpack", num=1), some(1, 3)),
    Case(lambda x: tf.split(x, 2, -1), BLOCK, dtypes=ANY),
    Case(lambda x: tf.split(x, [1, 0, 3], 2), BLOCK),
    Case(lambda x: tf.split(x, [1, -1, 2], 2), BLOCK, open_since=10),
    Case(lambda x, sizes: tf.split(x, sizes, 2, num=2), BLOCK, ints([-1, 3]), since=10),
    Case(lambda x: tf.gather(tf.concat([x, x], 0), [2, 1]), np.array([b"a", b"bc"], object)),
]


def slices(x):
    return [
        *(x[1], x[-1], x[:, -2], x[..., 1:3], x[:, 5:], x[:, -9:2], x[:, 2:1]),
        *(x[None, ..., 0, None], x[0, None, :, -1], x[1, 2, 3]),
    ]


def slices_with_steps(x):
    bounds = (None, -4, -3, -1, 0, 2, 3)
    backward = [x[:, start:end:-1] for start, end in product(bounds, bounds)]
    return [*backward, x[..., ::2], x[..., 1::3], x[::-1, :, ::-2], x[..., 9:0:-3]]


PADDINGS = [[0, 0], [2, 1], [0, 3]]

SLICING = [
    Case(slices, BLOCK, dtypes=ANY),
    Case(slices_with_steps, BLOCK, open_since=10),
    Case(lambda x: [x[::-1], x[::2]], some(0, 2), open_since=10),
    Case(lambda x, at: [x[:, at], x[at, ..., at]], BLOCK, ints(1)),
    *[
        Case(
            lambda x, at: [x[:, at:], x[:, :at], x[:, at::-1], x[:, :at:-2]],
            BLOCK,
            ints(at),
            since=10,
        )
        for at in (-4, -1, 1, 5)
    ],
    Case(lambda x, at: x[:, at], BLOCK, ints(-1), since=11),
    Case(op("Slice", [1, 0, 1], [1, -1, 2]), BLOCK, dtypes=ANY),
    Case(op("Slice"), BLOCK, ints([1, 1, 1]), ints([0, -1, 2]), since=10),
    Case(op("ReverseV2", [0, -1]), BLOCK, dtypes=ANY, open_since=10),
    Case(op("ReverseSequence", seq_dim=2, batch_dim=1), BLOCK, ints([4, 0, 2]), since=10),
    Case(op("Pad", PADDINGS), BLOCK, dtypes=("float32", "float64", "int32", "uint8", "bool")),
    Case(op("Pad"), BLOCK, ints(PADDINGS), dtypes=ANY, since=11),
    Case(op("PadV2", PADDINGS, 3), BLOCK, dtypes=("float32", "int32", "int8")),
    Case(
        lambda x, value: tf.pad(x, PADDINGS, constant_values=value), BLOCK, np.float32(3), since=11
    ),
    Case(op("MirrorPad", PADDINGS, mode="REFLECT"), BLOCK),
    Case(op("MirrorPad", [[1, 0], [1, 1], [0, 1]], mode="SYMMETRIC"), BLOCK),
    Case(op("MirrorPad", [[2, 0], [3, 1], [0, 4]], mode="SYMMETRIC"), BLOCK, open_since=10),
]

POSITIONS = ints([[1, 2], [0, 0], [1, 2]])
ONE_ROW_OFTEN = np.zeros((20_000, 1), "int32")
"""Repeats an index often enough for onnxruntime to share the work among threads."""


def scatter(name, since):
    return Case(op(name), BLOCK, POSITIONS, some(3, 4, seed=1), dtypes=WIDE_NUMBERS, since=since)


INDEXING = [
    Case(op("Gather"), BLOCK, ints([1, 1, 0], "int64"), dtypes=ANY),
    Case(op("GatherV2", -2), BLOCK, POSITIONS),
    Case(op("GatherV2", 1), BLOCK, ints(2, "int16")),
    Case(op("GatherV2", 1, batch_dims=1), BLOCK, POSITIONS[:2], since=12),
    Case(op("GatherV2", 3, batch_dims=1), VOLUME, POSITIONS.reshape(2, 1, 3), since=12),
    Case(op("GatherV2", 2, batch_dims=-1), BLOCK, POSITIONS.reshape(2, 3, 1), since=12),
    Case(op("GatherNd"), BLOCK, POSITIONS, dtypes=ANY, since=11),
    Case(op("TensorScatterUpdate"), BLOCK, POSITIONS[:1], some(1, 4, seed=1), dtypes=ANY, since=11),
    Case(op("TensorScatterUpdate"), BLOCK, POSITIONS, some(3, 4, seed=1), dtypes=ANY, since=11),
    Case(op("TensorScatterUpdate"), BLOCK, POSITIONS[:0], some(0, 4), since=11),
    Case(op("TensorScatterUpdate"), some(2, 64), ONE_ROW_OFTEN, some(20_000, 64), since=11),
    scatter("TensorScatterAdd", since=16),
    scatter("TensorScatterSub", since=16),
    scatter("TensorScatterMax", since=18),
    scatter("TensorScatterMin", since=18),
    Case(op("ScatterNd", [2, 3, 4]), POSITIONS, some(3, 4), dtypes=(*FLOATS, "int32"), since=16),
    Case(op("ScatterNd", [2, 64]), ONE_ROW_OFTEN, np.ones((20_000, 64), "float32"), since=16),
    Case(op("ScatterNd", [0, 4]), POSITIONS[:0, :1], some(0, 4), since=16),
    Case(op("Where"), BLOCK, dtypes=("bool", "float32", "int64")),
    Case(op("Unique"), ints([5, 2**40, 1, 5, 2**40 + 1], "int64"), since=11),
    Case(
        op("UniqueWithCounts"),
        lambda dtype: np.array([3, 1, 3, 2, 1], dtype),
        dtypes=WIDE_NUMBERS,
        since=11,
    ),
]


def over_axes(name):
    def compute(x):
        options = product(([1], [-1, 0], ints([]), [0, 1, 2]), (False, True))
        return [op(name, axes, keep_dims=keep)(x) for axes, keep in options]

    return compute


def cumulative_sums(x):
    flags = product((False, True), (False, True))
    return [tf.cumsum(x, -2, exclusive, reverse) for exclusive, reverse in flags]


REDUCTIONS = [
    *[Case(over_axes(name), BLOCK, dtypes=WIDE_NUMBERS) for name in ("Sum", "Prod", "Max", "Min")],
    Case(over_axes("Mean"), BLOCK, dtypes=WIDE_NUMBERS),
    *[Case(over_axes(name), BLOCK, dtypes=["bool"]) for name in ("Any", "All")],
    *[Case(op(name, [1]), shuffled_rows(ordered), dtypes=NUMBERS) for name in ("Max", "Min")],
    *[Case(op(name, [0]), shuffled_rows(ordered), dtypes=WIDE_NUMBERS) for name in ("Max", "Min")],
    *[Case(op(name, [1]), some(2, 0)) for name in ("Sum", "Prod", "Max")],
    *[Case(op(name, [1]), some(2, 0), dtypes=["bool"]) for name in ("Any", "All")],
    Case(op("Sum", [0]), ints([2**24 + 1, 2**30, 2])),
    Case(op("Sum", [0]), ints([2**52 + 1, 2**40, 2], "int64")),
    Case(tf.reduce_sum, BLOCK),
    *[Case(op("Sum"), BLOCK, ints(axes), since=13) for axes in ([-1, 0], 1, [])],
    *[Case(op(name, keep_dims=True), BLOCK, ints([1]), since=18) for name in ("Mean", "Max")],
    *[Case(op(name, -1), shuffled_rows(ordered), dtypes=NUMBERS) for name in ("ArgMax", "ArgMin")],
    Case(op("ArgMax", 0, output_type="int32"), BLOCK),
    Case(cumulative_sums, BLOCK, dtypes=(*WIDE_NUMBERS, "uint8"), since=11),
    Case(op("TopKV2", 9), shuffled_rows(ordered), dtypes=(*FLOATS, "int32", "uint8")),
    Case(op("TopKV2"), shuffled_rows(ordered), ints(9), dtypes=WIDE_NUMBERS, since=11),
    Case(op("TopKV2"), BLOCK, ints(0), since=10),
    *unary("Softmax LogSoftmax", shuffled_rows(finite), ("float32", "float64")),
    *unary("Softmax LogSoftmax", BLOCK),
]

PRODUCTS = [
    Case(op("MatMul"), some(2, 3), some(3, 4), dtypes=(*WIDE_NUMBERS, "float16")),
    Case(op("MatMul", transpose_a=True, transpose_b=True), some(3, 2), some(4, 3)),
    Case(op("MatMul"), some(2, 0), some(0, 4)),
    Case(lambda x: tf.nn.bias_add(x @ normal(3, 4), normal(4)), some(2, 3)),
    Case(op("BatchMatMul", adj_x=True), BLOCK, some(2, 3, 5)),
    Case(op("BatchMatMulV2", adj_y=True), some(5, 1, 2, 4), BLOCK, dtypes=WIDE_NUMBERS),
    Case(op("BatchMatMulV3", Tout="int32"), BLOCK, some(4, 5), dtypes=["int8"]),
    Case(partial(tf.einsum, "abc,dcb->da"), BLOCK, some(5, 4, 3), dtypes=WIDE_NUMBERS, since=12),
    Case(partial(tf.einsum, "...C,Cc->...c"), BLOCK, some(4, 2), since=12),
    Case(partial(tf.einsum, "aab->b"), some(3, 3, 2), since=12),
    Case(op("MatrixDeterminant"), some(2, 3, 3), dtypes=("float32", "float64"), since=11),
]

PADDED = ("SAME", "VALID")
WINDOWS = [((3, 2), (1, 1)), ((3, 3), (2, 2)), ((1, 1), (2, 2)), ((4, 2), (3, 2))]
SPARSE_WINDOW = ((2, 2), (5, 5))
"""Has a stride beyond its size, so that SAME would pad by less than nothing."""


def convolutions(windows, x):
    return [
        tf.nn.conv2d(x, normal(*size, 4, 3), strides, padding)
        for (size, strides), padding in product(windows, PADDED)
    ]


def pools(name, windows, x, **attrs):
    results = [
        op(name, ksize=[1, *size, 1], strides=[1, *strides, 1], padding=padding, **attrs)(x)
        for (size, strides), padding in product(windows, PADDED)
    ]
    return tf2.nest.flatten(results)


def transposed_convolutions(image):
    """Returns each transposed convolution that gives the shape of the image back."""
    results = []
    for (size, strides), padding in product([*WINDOWS, SPARSE_WINDOW], PADDED):
        kernel = normal(*size, 4, 3)
        x = tf.nn.conv2d(image, kernel, strides, padding)
        results.append(tf.nn.conv2d_transpose(x, kernel, tf.shape(image), strides, padding))
    return results


def doubled(size, x):
    batch, height, width, _ = tf.unstack(tf.shape(x))
    return tf.nn.conv2d_transpose(x, normal(*size, 3, 4), [batch, height * 2, width * 2, 3], 2)


def with_channels(compute):
    """States the number of channels, which stays known where the other sizes are open."""
    return lambda x: compute(tf.ensure_shape(x, [None, None, None, 4]))


EXPLICIT = [[0, 0], [1, 2], [0, 1], [0, 0]]
KERNEL = normal(3, 2, 4, 2)
KERNEL_3D = normal(2, 3, 2, 2, 3)
POOL_3D = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 2, 1], "padding": "SAME"}

LAYERS = [
    Case(partial(convolutions, WINDOWS), IMAGE),
    Case(partial(convolutions, [SPARSE_WINDOW]), IMAGE, open_since=11),
    Case(partial(convolutions, [SPARSE_WINDOW]), some(1, 6, 11, 4), open_since=11),
    Case(op("Conv2D", KERNEL, strides=[1] * 4, padding="SAME", dilations=[1, 2, 3, 1]), IMAGE),
    Case(
        op("Conv2D", KERNEL, strides=[1, 2, 2, 1], padding="SAME", dilations=[1, 2, 3, 1]),
        IMAGE,
        open_since=11,
    ),
    Case(lambda x: tf.nn.conv2d(x, KERNEL, 2, EXPLICIT), IMAGE),
    Case(with_channels(lambda x: tf.nn.conv2d(x, normal(3, 3, 2, 6), 1, "SAME")), IMAGE),
    Case(
        lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "VALID"),
        IMAGE,
        some(2, 2, 4, 3),
        dtypes=("float32", "float64"),
        open_since=NEVER,
    ),
    Case(op("DepthwiseConv2dNative", KERNEL, strides=[1, 2, 2, 1], padding="SAME"), IMAGE),
    Case(op("Conv3D", KERNEL_3D, strides=[1, 2, 1, 2, 1], padding="SAME"), VOLUME),
    Case(lambda x: tf.nn.atrous_conv2d(x, KERNEL, 3, "SAME"), IMAGE, open_since=11),
    Case(
        lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, "VALID", [2, 3]), IMAGE, open_since=11
    ),
    Case(
        lambda x: tf.nn.convolution(x, normal(3, 4, 2), "SAME", dilation_rate=[2]),
        some(2, 9, 4),
        open_since=11,
    ),
    Case(transposed_convolutions, IMAGE, open_since=11),
    Case(transposed_convolutions, some(1, 9, 6, 4), open_since=11),
    *[Case(partial(doubled, size), IMAGE) for size in ((1, 1), (2, 3), (4, 5))],
    Case(lambda x: tf.nn.conv2d_transpose(x, KERNEL, [1, 7, 8, 4], 2, EXPLICIT), some(1, 4, 4, 2)),
    Case(lambda x: tf.nn.conv3d_transpose(x, KERNEL_3D, [1, 4, 5, 6, 2], 2), some(1, 2, 3, 3, 3)),
    Case(partial(pools, "MaxPool", WINDOWS), IMAGE, dtypes=(*FLOATS, "int32", "uint8")),
    Case(partial(pools, "AvgPool", WINDOWS), IMAGE, dtypes=FLOATS),
    *[
        Case(partial(pools, name, [SPARSE_WINDOW]), image, open_since=11)
        for name, image in product(("MaxPool", "AvgPool"), (IMAGE, some(1, 6, 11, 4)))
    ],
    Case(lambda x: tf.nn.max_pool2d(x, 3, 2, EXPLICIT), IMAGE),
    Case(lambda x: tf.nn.max_pool2d(tf.pad(x - 9, EXPLICIT), 3, 2, "VALID"), IMAGE),
    Case(lambda x: tf.nn.avg_pool2d(tf.pad(x, EXPLICIT), 3, 2, "SAME"), IMAGE),
    Case(op("MaxPoolV2", [1, 2, 3, 1], [1, 2, 1, 1], padding="SAME"), IMAGE),
    Case(op("MaxPool3D", **POOL_3D), VOLUME),
    Case(op("AvgPool3D", **POOL_3D), VOLUME),
    Case(partial(pools, "MaxPoolWithArgmax", WINDOWS), IMAGE),
    Case(partial(pools, "MaxPoolWithArgmax", WINDOWS, include_batch_in_index=True), IMAGE),
    Case(op("LRN", depth_radius=1, bias=2.0, alpha=0.7, beta=0.6), IMAGE),
    Case(op("LRN"), IMAGE),
]


def scaled(name, factors, x, **attrs):
    return op(name, **attrs)(x, tf.shape(x)[1:3] * factors)


def boxes(dtype):
    corners = np.abs(normal(40, 2))
    return np.concatenate([corners, corners + normal(40, 2, seed=1)], 1).astype(dtype)


def tied_scores(dtype):
    return np.round(normal(40, seed=2), 1).astype(dtype)


COORDINATES = ({}, {"align_corners": True}, {"half_pixel_centers": True})

IMAGES = [
    Case(
        partial(scaled, "ResizeNearestNeighbor", [2, 3]),
        IMAGE,
        dtypes=("float32", "int32", "uint8"),
    ),
    Case(partial(scaled, "ResizeNearestNeighbor", [4, 5], half_pixel_centers=True), IMAGE),
    Case(partial(scaled, "ResizeBilinear", [2, 3]), IMAGE, dtypes=("float32", "uint8")),
    *[
        Case(partial(scaled, "ResizeBilinear", [2, 3], **attrs), IMAGE, since=11)
        for attrs in COORDINATES
    ],
    *[
        Case(op("ResizeBilinear", **attrs), IMAGE, ints(size), since=11)
        for attrs, size in product(COORDINATES, ([3, 13], [1, 1], [7, 8]))
    ],
    Case(op("DepthToSpace", block_size=2), some(2, 3, 4, 8), dtypes=("float32", "uint8", "int32")),
    Case(op("SpaceToDepth", block_size=2), some(2, 4, 6, 3), dtypes=("float32", "uint8", "int32")),
    Case(op("SpaceToBatchND", [2, 3], [[1, 0], [1, 3]]), IMAGE),
    Case(op("SpaceToBatchND", [3], [[1, 1]]), IMAGE),
    Case(
        lambda x, paddings: tf.space_to_batch_nd(x, [2, 3], paddings),
        IMAGE,
        ints([[1, 0], [0, 1]]),
        since=11,
    ),
    Case(op("BatchToSpaceND", [2, 3], [[1, 0], [1, 2]]), some(12, 2, 3, 2), open_since=10),
    Case(op("NonMaxSuppressionV3", 30, 0.1, -np.inf), boxes, tied_scores, since=10),
    Case(
        op("NonMaxSuppressionV3"),
        boxes,
        tied_scores,
        ints(5),
        np.float32(0),
        np.float32(0.5),
        since=10,
    ),
    Case(op("NonMaxSuppressionV3", 0, 0.5, 0.0), boxes, tied_scores, since=10),
    *[
        Case(
            op("CombinedNonMaxSuppression", 4, 9, 0.3, min_score),
            some(2, 10, box_sets, 4),
            some(2, 10, 3),
            since=11,
            open_since=NEVER,
        )
        for box_sets, min_score in [(1, -0.5), (3, 1.0), (1, 99.0)]
    ],
]


def choose(flag, x):
    def nested():
        return tf.cond(x[0, 0, 0] > 0, lambda: x + 1, lambda: x - 1), tf.constant(1)

    return tf.cond(flag, nested, lambda: (x, tf.constant(2)))


def grow(count, x):
    """Runs a loop with a variable that changes its shape, and one that stays as it is."""

    def body(step, rows, first):
        return step + 1, tf.concat([rows, tf.tanh(rows[-1:]) + first], 0), first

    shapes = [tf.TensorShape([]), tf.TensorShape([None, None, None]), x[:1].shape]
    return tf.while_loop(lambda step, *_: step < count, body, [0, x, x[:1]], shapes)


def collect(count, x):
    """Runs a loop whose results are stacked."""
    x = tf.ensure_shape(x, [2, 3, 4])

    def body(step, state, states):
        return step + 1, state * 2, raw.TensorListPushBack(input_handle=states, tensor=state)

    empty = raw.EmptyTensorList(element_shape=x.shape, max_num_elements=-1, element_dtype=x.dtype)
    _, last, states = tf.while_loop(lambda step, *_: step < count, body, [0, x, empty])
    return last, raw.TensorListStack(input_handle=states, element_shape=-1, element_dtype=x.dtype)


def nest_loops(count, x):
    def body(step, total):
        inner = tf.while_loop(lambda at, _: at < step, lambda at, y: (at + 1, y + x), [0, total])
        return step + 1, inner[1]

    return tf.while_loop(lambda step, _: step < count, body, [0, x])


def with_assertion(flag, x):
    """Runs a cond and a loop that TensorFlow marks as stateful."""

    def checked(y):
        with tf.control_dependencies([raw.Assert(condition=True, data=[y]), tf.no_op()]):
            return y + 1

    x = tf.cond(flag, lambda: checked(x), lambda: x)
    return tf.while_loop(lambda step, _: step < 2, lambda step, y: (step + 1, checked(y)), [0, x])


CONTROL_FLOW = [
    *[Case(choose, np.array(flag), BLOCK) for flag in (True, False)],
    *[Case(loop, ints(count), BLOCK) for loop in (grow, collect, nest_loops) for count in (0, 3)],
    Case(with_assertion, np.array(True), BLOCK),
]

WORDS = np.array([[b"pear", b"", b"plum"], [b"apple", b"Pear", b"pear"]], object)


def look_up(fill, values, words, default):
    """Looks words up in a table that the raw op `fill` fills."""
    table = raw.HashTableV2(key_dtype="string", value_dtype=values.dtype)
    with tf.control_dependencies([op(fill)(table, [b"pear", b"apple", b""], values)]):
        return op("LookupTableFindV2")(table, words, default)


TABLES = [
    Case(
        partial(look_up, "LookupTableImportV2", ints([7, 2**40, 0], "int64")),
        WORDS,
        ints(-1, "int64"),
    ),
    Case(partial(look_up, "InitializeTableV2", normal(3)), WORDS, np.float32(0.5)),
    Case(lambda words: [tf.equal(words, "pear"), tf.not_equal("", words)], WORDS),
]

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "shapes": SHAPES,
    "slicing": SLICING,
    "indexing": INDEXING,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
    "layers": LAYERS,
    "images": IMAGES,
    "tables": TABLES,
    "control_flow": CONTROL_FLOW,
}
