"""Checks the shape rules against the tensors that TensorFlow produces, and its inference."""

import inspect
import math

import numpy as np
import pytest
from ops.shape_cases import CONTROL_FLOW, INPUTS, OPS
from support import build, config, imported, tf

import protosurgeon as ps
from protosurgeon.graph.analyses.control_flow import OUTSIDE
from protosurgeon.ops import shapes
from protosurgeon.ops.sizes import OpenSize

RUNS = [
    {"b": 2, "t": 5, "h": 7, "w": 9, "count": 1, "flag": True},
    {"b": 3, "t": 4, "h": 10, "w": 5, "count": 2, "flag": False},
    {"b": 1, "t": 3, "h": 3, "w": 3, "count": 1, "flag": False},
]
EMPTY_RUNS = [
    {"b": 0, "t": 3, "h": 4, "w": 4, "count": 1, "flag": True},
    {"b": 0, "t": 0, "h": 4, "w": 4, "count": 1, "flag": True},
]
TAKE_AN_EMPTY_BATCH = ["reshape", "join", "ranges", "broadcast", "strided slices", "growing loop"]

UNUSED_NORM_GRADIENTS = [
    f"gradients/FusedBatchNormV3_grad/FusedBatchNormGradV3:{port}" for port in (3, 4)
]
ONLY_TENSORFLOW_CLAIMS = {
    # The length of this range of floats depends on how the kernel rounds.
    "ranges": ["range_5:0"],
    # The shape that is asked for is not checked, so it holds only for an unwritten element.
    "lists": ["TensorListGetItem_2:0"],
    # These unused outputs are empty, as TensorFlow infers, only without oneDNN.
    "batch norm": UNUSED_NORM_GRADIENTS,
    "batch norm in training": UNUSED_NORM_GRADIENTS,
}


def graph_def_of(case, v1_flow):
    def make():
        inputs = []
        for name in inspect.signature(case).parameters:
            dtype, shape = INPUTS[name]
            sizes = [None if isinstance(size, str) else size for size in shape]
            inputs.append(tf.placeholder(dtype, sizes, name))
        case(*inputs)

    return build(make, v1_flow=v1_flow)


def feed(name, run):
    """Returns a value for one of the INPUTS."""
    if name in run:
        return run[name]
    dtype, shape = INPUTS[name]
    sizes = [run.get(size, size) for size in shape]
    rng = np.random.default_rng(0)
    if dtype == "string":
        return np.full(sizes, b"word", object)
    return rng.integers(3, size=sizes) if dtype == "int32" else rng.normal(size=sizes)


def computed(graph, case, runs):
    """Yields, for each run, the value of each tensor that lies outside conds and loops."""
    tensors = [
        tensor
        for node in graph
        for tensor in node.outputs
        if graph.analyses.places[tensor] == OUTSIDE and can_be_fetched(tensor)
    ]
    reference = imported(graph.to_graph_def())
    for run in runs:
        feeds = {f"{name}:0": feed(name, run) for name in inspect.signature(case).parameters}
        with tf.Session(graph=reference, config=config()) as session:
            session.run([node.name for node in graph.find(name="Variable*/Assign")])
            values = session.run([tensor.name for tensor in tensors], feeds)
        yield dict(zip(tensors, values, strict=True))


def can_be_fetched(tensor):
    is_scratch = tensor.node.op == "FusedBatchNormV3" and tensor.port == 5
    return not (tensor.dtype.is_opaque or tensor.dtype.is_ref or is_scratch)


def claims(known, values):
    """Yields each size or element that is claimed, with the number that the run gave it."""
    for tensor, value in values.items():
        sizes = known.sizes(tensor)
        if sizes is not None:
            assert len(sizes) == np.ndim(value), tensor
            for size, actual in zip(sizes, np.shape(value), strict=True):
                yield tensor, size, actual
        elements = known.sizes_in(tensor)
        if elements is not None:
            for element, actual in zip(elements, np.ravel(value), strict=True):
                yield tensor, element, actual


def assert_claims_hold(known, values):
    """Asserts that numbers are right, and that each symbol stands for one number throughout."""
    found = list(claims(known, values))
    numbers = {}
    for _, size, actual in found:
        if isinstance(size, OpenSize) and len(size.symbols) == 1:
            (symbol,) = size.symbols
            numbers.setdefault(symbol, actual // size.factor)
    for tensor, size, actual in found:
        if isinstance(size, OpenSize):
            size = size.factor * math.prod(numbers[symbol] for symbol in size.symbols)
        assert size in (None, actual), tensor


def check(name, case, v1_flow):
    graph_def = graph_def_of(case, v1_flow)
    graph = ps.load(graph_def).graph
    known = graph.analyses.proven_shapes
    runs = RUNS + EMPTY_RUNS if name in TAKE_AN_EMPTY_BATCH else RUNS
    reference = imported(graph_def)
    theirs = {
        tensor: shapes.from_proto(reference.get_tensor_by_name(tensor.name).shape.as_proto())
        for node in graph
        for tensor in node.outputs
        if tensor.name not in ONLY_TENSORFLOW_CLAIMS.get(name, ())
    }
    for values in computed(graph, case, runs):
        assert_claims_hold(known, values)
        for tensor, value in values.items():
            if not shapes.implies(np.shape(value), theirs.get(tensor)):
                del theirs[tensor]  # the run proves TensorFlow's inference wrong

    ours = graph.analyses.shapes
    behind = [tensor for tensor in theirs if not shapes.implies(ours[tensor], theirs[tensor])]
    assert [f"{tensor}: {ours[tensor]} for {theirs[tensor]}" for tensor in behind] == []


@pytest.mark.parametrize("name", OPS)
def test_shapes_hold_when_run_and_say_as_much_as_tensorflows(name):
    check(name, OPS[name], v1_flow=False)


@pytest.mark.parametrize("v1_flow", [True, False], ids=["switches", "functions"])
@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_they_do_so_through_control_flow(name, v1_flow):
    check(name, CONTROL_FLOW[name], v1_flow)
