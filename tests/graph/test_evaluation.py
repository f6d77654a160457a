import numpy as np
import pytest
from support import run, tf

import protosurgeon as ps
from protosurgeon.graph.analyses.evaluation import compute
from protosurgeon.ops import kinds

FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "uint8", "int32", "int64"]
SHAPES = [(), (2, 3), (0, 3), (2, 1, 3)]
ONE_INPUT = kinds.UNARY | kinds.SHAPE_READERS | kinds.IDENTITIES


def ints(*items):
    return np.array(items, np.int32)


def values(rng, dtype, shape):
    """Returns integers that overflow, or floats that include halves, which round to even."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in FLOATS:
        halves = rng.integers(-5, 5, shape) / 2
        return np.where(rng.random(shape) < 0.3, halves, rng.normal(0, 3, shape)).astype(dtype)
    limits = np.iinfo(dtype)
    wide = rng.integers(limits.min, limits.max, shape, dtype)
    return np.where(rng.random(shape) < 0.5, wide, wide % 7 + 1).astype(dtype)


def strided_slice(rng, x):
    """Returns the inputs and attrs of a random StridedSlice."""
    masks = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")
    attrs = {mask: int(rng.integers(4)) for mask in masks}
    attrs["ellipsis_mask"] = int(rng.choice([0, 0, 1, 2]))
    begin = ints(*rng.integers(-4, 4, 2))
    end = ints(*rng.integers(-4, 4, 2))
    strides = ints(*rng.choice([1, 1, 2, -1], 2))
    return [x, begin, end, strides], attrs


def calls_on(op, rng, dtype, shape):
    """Returns inputs and attrs for an op, given the dtype and the shape of its main input."""
    x = values(rng, dtype, shape)
    y = values(rng, dtype, shape)
    rank = len(shape)
    if op == "Cast":
        return [([x], {"DstT": to}) for to in ("bool", "float16", "float32", "int8", "int64")]
    if op in ONE_INPUT:
        return [([x], {})]
    if op in kinds.BINARY:
        return [([x, values(rng, dtype, shape[-1:])], {})]
    if op in kinds.REDUCTIONS:
        axes = [ints(), ints(0), ints(-1), ints(1, 0)]
        return [([x, some], {"keep_dims": rank == 3}) for some in axes]
    if op == "StridedSlice":
        return [strided_slice(rng, x) for _ in range(12)]
    ranges = [np.array(bounds).astype(dtype) for bounds in ([1, 8, 3], [5, -2, -2], [3, 1, 1])]
    begin = ints(*[0] * (rank - 1), 1)
    return {
        "AddN": [([x, y, x], {})],
        "BiasAdd": [([x, values(rng, dtype, (3,))], {})],
        "BroadcastTo": [([x, ints(2, 2, 3)], {})],
        "Concat": [([0, x, y], {})],
        "ConcatV2": [([x, y, -1], {})],
        "ExpandDims": [([x, -1], {}), ([x, 1], {})],
        "Fill": [([ints(2, 0), x], {}), ([ints(3), x], {})],
        "Gather": [([x, ints(1, 0, 1)], {}), ([x, ints(-1)], {})],
        "GatherV2": [([x, ints(2, 0).reshape(2, 1), -1], {}), ([x, ints(5), 0], {})],
        "MatMul": [([x, y], {"transpose_a": True}), ([x, y], {"transpose_b": True})],
        "Pack": [([x, y], {"axis": -1})],
        "Pad": [([x, rng.integers(3, size=(rank, 2)).astype(np.int32)], {})],
        "Range": [(list(bounds), {}) for bounds in ranges],
        "Reshape": [([x, ints(-1, 3)], {}), ([x, ints()], {})],
        "ReverseV2": [([x, ints(-1)], {})],
        "Select": [([values(rng, "bool", shape[:1]), x, y], {})],
        "SelectV2": [([values(rng, "bool", shape[-1:]), x, y], {})],
        "Slice": [([x, begin, ints(*[-1] * (rank - 1), size)], {}) for size in (2, 3)],
        "Split": [([-1, x], {"num_split": 3}), ([0, x], {"num_split": 2})],
        "Squeeze": [([x], {}), ([x], {"squeeze_dims": [-2]})],
        "Tile": [([x, ints(*range(1, rank + 1))], {})],
        "TopKV2": [([x, k], {}) for k in (0, 2, 3, 4)] + [([np.sign(x), 2], {})],
        "Transpose": [([x, ints(*np.roll(range(rank), 1))], {})],
        "Unpack": [([x], {"num": 3, "axis": -1})],
        "Where": [([x > 1], {})],
    }[op]


def calls(op):
    """Yields inputs and attrs for an op, over dtypes and shapes."""
    rng = np.random.default_rng(list(op.encode()))
    dtypes = ["bool"] if op in kinds.LOGICAL else FLOATS + INTEGERS
    for dtype in dtypes:
        for shape in SHAPES:
            yield from calls_on(op, rng, dtype, shape)


def subnormal_calls(op, dtype):
    """Yields calls with subnormal inputs, both shorter and longer than a vector register."""
    tiny = np.finfo(dtype).tiny
    for length in (1, 37):
        for number in (tiny / 100, -tiny / 100):
            x = np.full((1, length), number, dtype)
            others = [np.full_like(x, other) for other in (0, 1, 1e30, tiny / 50, tiny * 1.5)]
            if op == "Cast":
                yield from (([x], {"DstT": to}) for to in ("bool", *FLOATS))
            elif op in ONE_INPUT or op == "AddN":
                yield [x], {}
            elif op in kinds.REDUCTIONS:
                yield [x, 1], {}
            elif op == "MatMul":
                yield from (([x, other.T], {}) for other in others)
            elif op == "BiasAdd":
                yield from (([x, other[0]], {}) for other in others)
            else:
                yield from (([x, other], {}) for other in others)
                yield from (([other, x], {}) for other in others)


def folded(node):
    return compute(node, [tensor.node.value for tensor in node.inputs])


@pytest.mark.parametrize("op", sorted(kinds.WITH_KERNEL))
def test_a_kernel_gives_what_tensorflows_gives_or_declines(op):
    compared = 0
    for inputs, attrs in calls(op):
        graph = ps.Graph()
        node = graph.add(op, *[graph.constant(value) for value in inputs], name="y", **attrs)
        ours = folded(node)
        if ours is None:
            continue
        try:
            theirs = run(graph.to_graph_def(), [tensor.name for tensor in node.outputs])
        except (ValueError, tf.errors.OpError) as error:
            # A dtype that TensorFlow has no kernel for cannot occur in a graph that runs.
            assert "No OpKernel" in str(error) or "allowed values" in str(error), (inputs, attrs)
            continue
        for actual, result in zip(ours, theirs, strict=True):
            expected = np.asarray(result)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (inputs, attrs)
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
            else:
                np.testing.assert_array_equal(actual, expected)
        compared += 1
    assert compared >= 2


COMPUTING_ON_FLOATS = (
    kinds.WITH_KERNEL - kinds.MOVING - kinds.LOGICAL - {"Range", "TopKV2", "Where"}
)


@pytest.mark.parametrize("dtype", FLOATS)
def test_subnormal_inputs_fold_to_what_tensorflow_gives_or_not_at_all(dtype):
    graph = ps.Graph()
    ours = {}
    for op in sorted(COMPUTING_ON_FLOATS | {"Identity"}):
        for inputs, attrs in subnormal_calls(op, dtype):
            node = graph.add(op, *[graph.constant(value) for value in inputs], **attrs)
            outputs = folded(node)
            if outputs is not None:
                ours[node] = outputs[0]
    assert {node.op for node in ours} >= kinds.COMPARISONS | kinds.ARITHMETIC | {"Identity"}
    theirs = run(graph.to_graph_def(), [node.output.name for node in ours])
    for (node, actual), expected in zip(ours.items(), theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=0, err_msg=node.name)


def test_a_subnormal_number_is_not_greater_than_zero():
    assert folded(ps.Graph().add("Greater", 1e-40, 0.0)) == [False]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Div", [1, 0], {}),
        ("FloorMod", [-(2**31), -1], {}),
        ("Cast", [1e20], {"DstT": "int32"}),
        ("Fill", [[10**6] * 2, 1], {}),
        ("ZerosLike", [b"text"], {}),
    ],
)
def test_what_is_undefined_or_huge_is_left_alone(op, inputs, attrs):
    assert folded(ps.Graph().add(op, *inputs, **attrs)) is None
