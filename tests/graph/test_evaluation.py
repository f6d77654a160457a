import numpy as np
import pytest
from support import run, tf

import protosurgeon as ps
from protosurgeon.graph.analyses.evaluation import KERNELS, compute

FLOATS, INTEGERS = ["float32", "float64"], ["int8", "uint8", "int32", "int64"]
SHAPES = [(), (2, 3), (0, 3), (2, 1, 3)]
BINARY = "Add AddV2 Div Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual Pow"
BINARY += " RealDiv SquaredDifference Sub"
UNARY = "Abs Ceil Cos Exp Floor Identity Log Neg OnesLike Rank Reciprocal Relu Round Rsqrt Shape Sigmoid Sign Sin Size"
UNARY += " Sqrt Square Tanh ZerosLike"


def values(rng, dtype, shape):
    """Integers span their whole range, so that they overflow. Floats include halves, which round to even."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in FLOATS:
        return np.asarray(
            np.where(
                rng.random(shape) < 0.3, rng.integers(-5, 5, shape) / 2, rng.normal(0, 3, shape)
            ),
            dtype,
        )
    limits = np.iinfo(dtype)
    wide = rng.integers(limits.min, limits.max, shape, dtype)
    return np.asarray(np.where(rng.random(shape) < 0.5, wide, wide % 7 + 1), dtype)


def calls(op, rng):
    """Inputs and attrs for an op."""
    logical = op.startswith("Logical") or op in ("All", "Any")
    for dtype in ["bool"] if logical else FLOATS + INTEGERS:
        for shape in SHAPES:
            x, y, rank = values(rng, dtype, shape), values(rng, dtype, shape), len(shape)
            i = lambda *items: np.array(items, np.int32)
            if op in UNARY.split() or op == "LogicalNot":
                yield [x], {}
            elif op in BINARY.split() or op in ("LogicalAnd", "LogicalOr"):
                yield [x, values(rng, dtype, shape[-1:])], {}
            elif op in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum"):
                yield from (
                    ([x, axes], {"keep_dims": rank == 3}) for axes in (i(), i(0), i(-1), i(1, 0))
                )
            elif op == "Cast":
                yield from (
                    ([x], {"DstT": target})
                    for target in ("bool", "float16", "float32", "int8", "int64")
                )
            elif op == "StridedSlice":
                for _ in range(12):
                    masks = {
                        f"{mask}_mask": int(rng.integers(4))
                        for mask in ("begin", "end", "new_axis", "shrink_axis")
                    }
                    bounds = [
                        i(*rng.integers(-4, 4, 2)),
                        i(*rng.integers(-4, 4, 2)),
                        i(*rng.choice([1, 1, 2, -1], 2)),
                    ]
                    yield [x, *bounds], {**masks, "ellipsis_mask": int(rng.choice([0, 0, 1, 2]))}
            else:
                condition = values(rng, "bool", shape[:1])
                yield from {
                    "AddN": [([x, y, x], {})],
                    "BiasAdd": [([x, values(rng, dtype, (3,))], {})],
                    "BroadcastTo": [([x, i(2, 2, 3)], {})],
                    "Concat": [([0, x, y], {})],
                    "ConcatV2": [([x, y, -1], {})],
                    "ExpandDims": [([x, -1], {}), ([x, 1], {})],
                    "Fill": [([i(2, 0), x], {}), ([i(3), x], {})],
                    "Gather": [([x, i(1, 0, 1)], {}), ([x, i(-1)], {})],
                    "GatherV2": [([x, i(2, 0).reshape(2, 1), -1], {}), ([x, i(5), 0], {})],
                    "MatMul": [([x, y], {"transpose_a": True}), ([x, y], {"transpose_b": True})],
                    "Pack": [([x, y], {"axis": -1})],
                    "Pad": [([x, rng.integers(3, size=(rank, 2)).astype(np.int32)], {})],
                    "Range": [
                        (list(np.array(bounds).astype(dtype)), {})
                        for bounds in ([1, 8, 3], [5, -2, -2], [3, 1, 1])
                    ],
                    "Reshape": [([x, i(-1, 3)], {}), ([x, i()], {})],
                    "ReverseV2": [([x, i(-1)], {})],
                    "Select": [([condition, x, y], {})],
                    "SelectV2": [([values(rng, "bool", shape[-1:]), x, y], {})],
                    "Slice": [
                        ([x, i(*[0] * (rank - 1), 1), i(*[-1] * (rank - 1), size)], {})
                        for size in (2, 3)
                    ],
                    "Split": [([-1, x], {"num_split": 3}), ([0, x], {"num_split": 2})],
                    "Squeeze": [([x], {}), ([x], {"squeeze_dims": [-2]})],
                    "Tile": [([x, i(*range(1, rank + 1))], {})],
                    "Transpose": [([x, i(*np.roll(range(rank), 1))], {})],
                    "Unpack": [([x], {"num": 3, "axis": -1})],
                }[op]


@pytest.mark.parametrize("op", KERNELS)
def test_a_kernel_gives_what_tensorflows_gives_or_declines(op):
    compared = 0
    for inputs, attrs in calls(op, np.random.default_rng(list(op.encode()))):
        graph = ps.Graph()
        node = graph.add(op, *map(graph.constant, inputs), name="y", **attrs)
        ours = compute(node, [tensor.node.value for tensor in node.inputs])
        if ours is None:
            continue
        try:
            theirs = run(graph.to_graph_def(), [tensor.name for tensor in node.outputs])
        except (ValueError, tf.errors.OpError) as error:
            # A dtype that TensorFlow has no kernel for cannot occur in a graph that runs.
            assert "No OpKernel" in str(error) or "allowed values" in str(error), (inputs, attrs)
            continue
        for actual, expected in zip(ours, map(np.asarray, theirs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (inputs, attrs)
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
            else:
                np.testing.assert_array_equal(actual, expected)
        compared += 1
    assert compared >= 2


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Div", [1, 0], {}),
        ("FloorMod", [-(2**31), -1], {}),
        ("Cast", [1e20], {"DstT": "int32"}),
        ("Fill", [[10**6] * 2, 1], {}),
    ],
)
def test_what_is_undefined_or_huge_is_left_alone(op, inputs, attrs):
    node = ps.Graph().add(op, *inputs, **attrs)
    assert compute(node, [tensor.node.value for tensor in node.inputs]) is None
