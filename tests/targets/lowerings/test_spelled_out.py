"""Compares each op that is spelled out with TensorFlow's kernel, in TensorFlow and in runtimes."""

import numpy as np
import pytest
from runtimes import run_exported
from support import build, run, tf
from targets.exports import IMAGE, assert_file_is_right, exported, graph_of
from targets.lowerings.kernel_examples import EXAMPLES, FOR_LITERT, Example

import protosurgeon as ps
from protosurgeon.targets.limits.spelled_out import SPELLED_OUT
from protosurgeon.targets.lowerings.features import segments
from protosurgeon.targets.lowerings.numeric import elementwise, losses
from protosurgeon.targets.lowerings.vision import suppression


def cases_of(table):
    return [
        pytest.param(rule, example, id=f"{rule.name}-{index}")
        for rule, examples in table.items()
        for index, example in enumerate(examples)
    ]


CASES = cases_of(EXAMPLES)
ALL_CASES = CASES + cases_of(FOR_LITERT)


class Source:
    """Holds the graph of an example, its feeds, and what TensorFlow computes from them."""

    def __init__(self, example, is_open):
        self.atol = example.atol
        self.feeds = {f"x{index}": value for index, value in enumerate(example.values)}
        self.outputs = []

        def make():
            inputs = []
            for name, value in self.feeds.items():
                open_axes = max(value.ndim - example.fixed, 0) if is_open else 0
                shape = [None] * open_axes + list(value.shape[open_axes:])
                inputs.append(tf.placeholder(value.dtype, shape, name))
            for index, result in enumerate(tf.nest.flatten(example.compute(*inputs))):
                self.outputs.append(tf.identity(result, f"y{index}").op.name)

        self.graph_def = build(make)
        self.expected = run(self.graph_def, self.outputs, self.feeds)

    def assert_agrees(self, results, rtol=1e-5):
        for actual, expected in zip(results, self.expected, strict=True):
            assert actual.dtype == expected.dtype
            assert actual.shape == expected.shape
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol, self.atol)
            else:
                np.testing.assert_array_equal(actual, expected)

    def assert_exports_to(self, target, folder):
        endpoints = {"inputs": list(self.feeds), "outputs": self.outputs}
        path = exported(self.graph_def, target, folder, verify=False, **endpoints)
        self.assert_agrees(run_exported(path, target, self.outputs, self.feeds))


def test_every_rule_has_examples():
    assert set(SPELLED_OUT) <= EXAMPLES.keys()


@pytest.mark.parametrize(("rule", "example"), ALL_CASES)
def test_a_rule_fires_and_agrees_with_the_kernel(rule, example):
    source = Source(example, is_open=True)
    model = ps.load(source.graph_def)
    assert rule.apply(model) > 0
    source.assert_agrees(run(model, source.outputs, source.feeds))


@pytest.mark.parametrize(
    "rule",
    [
        elementwise.log1p,
        elementwise.expm1,
        elementwise.atan2,
        losses.cross_entropy,
        segments.reduce_unsorted_segments,
    ],
    ids=lambda rule: rule.name,
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-12)])
def test_a_rule_is_as_precise_as_its_dtype(rule, dtype, tolerance):
    example = EXAMPLES[rule][0]
    values = [x.astype(dtype) if x.dtype == np.float32 else x for x in example.values]
    source = Source(Example(example.compute, *values, atol=tolerance / 100), is_open=True)
    model = ps.load(source.graph_def)
    assert rule.apply(model) > 0
    source.assert_agrees(run(model, source.outputs, source.feeds), tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "example"), CASES)
def test_onnx_agrees_with_the_kernel_on_open_sizes(rule, example, tmp_path):
    Source(example, is_open=True).assert_exports_to("onnx", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("rule", EXAMPLES, ids=lambda rule: rule.name)
def test_unity_agrees_with_the_kernel_on_fixed_sizes(rule, tmp_path):
    Source(EXAMPLES[rule][0], is_open=False).assert_exports_to("unity", tmp_path)


@pytest.mark.parametrize("example", EXAMPLES[suppression.suppress_each_class])
def test_unity_suppresses_in_a_batch_of_open_size(example, tmp_path):
    with_fixed_classes = Example(example.compute, *example.values, fixed=2)
    Source(with_fixed_classes, is_open=True).assert_exports_to("unity", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "example"), ALL_CASES)
def test_litert_agrees_with_the_kernel_on_open_sizes(rule, example, tmp_path):
    Source(example, is_open=True).assert_exports_to("litert", tmp_path)


@pytest.mark.parametrize(
    "rule", [suppression.suppress_each_class, elementwise.compare_fitting_shapes]
)
def test_old_tensorflow_agrees_with_the_kernel(rule, tmp_path):
    Source(EXAMPLES[rule][0], is_open=False).assert_exports_to("tf1.7", tmp_path)


def test_barracuda_takes_the_gathers_of_a_lowering(tmp_path):
    source = graph_of(lambda x: tf.image.resize_bicubic(x, [9, 4]), IMAGE.shape)
    assert_file_is_right(exported(source, "barracuda", tmp_path), "barracuda", source, IMAGE)
