"""Compares each mapping with TensorFlow's kernel, without the lowerings that could hide it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import build, run, tf, tf2
from targets.backends.onnx.mapping_table import FAMILIES

import protosurgeon as ps
from protosurgeon.targets import catalog
from protosurgeon.targets.backends.onnx.translation import MAPPINGS
from protosurgeon.targets.obstacles import ObstacleError

OPSETS = (9, 10, 11, 13, 18)
"""Lists the opsets in which the spelling of most ops changed."""
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-5}
"""Some float64 ops are computed in float32."""
RANDOM_OPS = {"RandomUniform", "RandomStandardNormal", "RandomUniformInt", "Multinomial"}

CASES = {
    f"{family}{number}": case
    for family, cases in FAMILIES.items()
    for number, case in enumerate(cases)
}


def model_of(case, arrays, shape_of=np.shape):
    """Returns the case as a model, with inputs `x0`, `x1`, ... and outputs `y0`, `y1`, ..."""
    inputs = []
    outputs = []

    def make():
        for index, array in enumerate(arrays):
            inputs.append(tf.placeholder(array.dtype, shape_of(array), f"x{index}"))
        for index, result in enumerate(tf2.nest.flatten(case.compute(*inputs))):
            outputs.append(tf.identity(result, name=f"y{index}"))

    model = ps.load(build(make, v1_flow=False))
    model.inputs = {tensor.op.name: tensor.name for tensor in inputs}
    model.outputs = {tensor.op.name: tensor.name for tensor in outputs}
    return model


def open_shape(array):
    return [None] * array.ndim


def assert_right_or_too_old(model, feeds, expected, opset, since):
    try:
        data = catalog.choose("onnx", opset=opset).convert(model).data
    except ObstacleError:
        if opset >= since:
            raise
        return
    file = onnx.load_from_string(data)
    if all(
        end.type.tensor_type.HasField("shape") for end in [*file.graph.input, *file.graph.output]
    ):
        onnx.checker.check_model(file, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    results = onnxruntime.InferenceSession(data, options).run(None, as_text(feeds))
    for name, actual, wanted in zip(model.outputs, results, expected, strict=True):
        assert_same(actual, np.asarray(wanted), f"{name} in opset {opset}")


def as_text(feeds):
    return {name: x.astype(str) if x.dtype == object else x for name, x in feeds.items()}


def assert_same(actual, expected, message):
    if expected.dtype == object:
        assert actual.tolist() == expected.astype(str).tolist(), message
    elif tolerance := TOLERANCES.get(expected.dtype.name):
        np.testing.assert_allclose(
            actual, expected, tolerance, tolerance, err_msg=message, strict=True
        )
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=message, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        pytest.param(case, dtype, id=f"{name}-{dtype}")
        for name, case in CASES.items()
        for dtype in case.dtypes
    ],
)
def test_a_mapping_gives_tensorflows_result(case, dtype):
    arrays = [np.asarray(array) for array in case.arrays(dtype)]
    model = model_of(case, arrays)
    feeds = dict(zip(model.inputs, arrays, strict=True))
    expected = run(model, list(model.outputs), feeds)
    if dtype != case.dtypes[0]:
        for opset in (case.since, OPSETS[-1]):
            assert_right_or_too_old(model, feeds, expected, opset, case.since)
        return

    with_open_sizes = model_of(case, arrays, open_shape)
    for opset in sorted({*OPSETS, case.since}):
        assert_right_or_too_old(model, feeds, expected, opset, case.since)
        assert_right_or_too_old(with_open_sizes, feeds, expected, opset, case.open_since)

    for name in model.inputs:
        with_open_sizes.graph[name].attrs["shape"] = None
    for opset in (OPSETS[0], OPSETS[-1]):
        assert_right_or_too_old(with_open_sizes, feeds, expected, opset, since=np.inf)


def test_the_table_has_every_op_that_is_mapped():
    tested = set(RANDOM_OPS)  # No two runtimes draw alike, so test_backend.py has these.
    for case in CASES.values():
        arrays = [np.asarray(array) for array in case.arrays(case.dtypes[0])]
        graphs = model_of(case, arrays, open_shape).graph.with_bodies()
        tested.update(node.op for graph in graphs for node in graph)
    assert set(MAPPINGS) <= tested
