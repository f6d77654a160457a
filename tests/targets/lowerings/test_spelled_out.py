"""Compares each op that is spelled out with TensorFlow's kernel, in TensorFlow and in runtimes."""

import numpy as np
import pytest
from runtimes import run_exported
from support import build, run, tf
from targets.exports import exported
from targets.lowerings.kernel_examples import EXAMPLES

import protosurgeon as ps
from protosurgeon.targets.limits.spelled_out import SPELLED_OUT

RELATIVE_TOLERANCE = 1e-5

CASES = [
    pytest.param(rule, example, id=f"{rule.name}-{index}")
    for rule, examples in EXAMPLES.items()
    for index, example in enumerate(examples)
]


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

    def assert_agrees(self, results):
        for actual, expected in zip(results, self.expected, strict=True):
            assert actual.dtype == expected.dtype
            assert actual.shape == expected.shape
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, RELATIVE_TOLERANCE, self.atol)
            else:
                np.testing.assert_array_equal(actual, expected)

    def assert_exports_to(self, target, folder):
        endpoints = {"inputs": list(self.feeds), "outputs": self.outputs}
        path = exported(self.graph_def, target, folder, verify=False, **endpoints)
        self.assert_agrees(run_exported(path, target, self.outputs, self.feeds))


def test_every_rule_has_examples():
    assert set(SPELLED_OUT) <= EXAMPLES.keys()


@pytest.mark.parametrize(("rule", "example"), CASES)
def test_a_rule_fires_and_agrees_with_the_kernel(rule, example):
    source = Source(example, is_open=True)
    model = ps.load(source.graph_def)
    assert rule.apply(model) > 0
    source.assert_agrees(run(model, source.outputs, source.feeds))


@pytest.mark.parametrize(("target", "is_open"), [("onnx", True), ("unity", False), ("litert", False)])
@pytest.mark.parametrize(("rule", "example"), CASES)
def test_an_export_agrees_with_the_kernel(rule, example, target, is_open, tmp_path):
    Source(example, is_open).assert_exports_to(target, tmp_path)
