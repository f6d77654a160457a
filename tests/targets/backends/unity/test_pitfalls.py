"""Tests that each pitfall is found where a file has it, and that its remedy computes the same."""

import re

import pytest
from runtimes import run_exported
from support import assert_close, build, normal, placeholder, run, tf
from targets.backends.unity import pitfall_examples as examples
from targets.exports import exported

import protosurgeon as ps
from protosurgeon.ops.dtypes import DType
from protosurgeon.targets.backends.onnx.builder import Builder
from protosurgeon.targets.backends.onnx.ir import Subgraph, Value
from protosurgeon.targets.backends.unity import pitfalls
from protosurgeon.targets.catalog import TARGETS

AVOIDED = {
    "unity": examples.IN_BOTH | examples.IN_SENTIS,
    "barracuda": examples.IN_BOTH | examples.IN_BARRACUDA,
}
REFUSED = {
    "unity": examples.REFUSED_BY_BOTH | examples.REFUSED_BY_SENTIS,
    "barracuda": examples.REFUSED_BY_BOTH | examples.REFUSED_BY_BARRACUDA,
}


def gemm_with_a_computed_bias(onnx, x):
    return onnx.op("Gemm", x, onnx.constant(normal(4, 4), "float32"), x)


def integer_relu(onnx, x):
    return onnx.add("Relu", [onnx.cast(x, "int32")], ["int32"])[0]


def resize_with_aligned_corners(onnx, x):
    return onnx.op("Resize", x, mode="nearest", coordinate_transformation_mode="align_corners")


def bilinear_upsample(onnx, x):
    return onnx.op("Upsample", x, mode="linear")


def sum_without_axes(onnx, x):
    return onnx.op("ReduceSum", x, keepdims=0)


NEVER_TRANSLATED = {
    "unity": {
        "has a bias that is not a constant vector": gemm_with_a_computed_bias,
        "works on integers": integer_relu,
        "would pick different pixels than TensorFlow does": resize_with_aligned_corners,
    },
    "barracuda": {
        "has a bias that is not a constant vector": gemm_with_a_computed_bias,
        "would interpolate differently than TensorFlow does": bilinear_upsample,
        "would reduce only the first axis": sum_without_axes,
    },
}
"""Builds in ONNX what no mapping writes today, since a new one might."""


def each_example(table):
    cases = [
        pytest.param(target, reason, example, id=f"{target}-{reason}-{index}")
        for target, by_reason in table.items()
        for reason, listed in by_reason.items()
        for index, example in enumerate(listed)
    ]
    return pytest.mark.parametrize(("target", "reason", "example"), cases)


def graph_and_outputs(example):
    names = []

    def make():
        results = tf.nest.flatten(example.compute(placeholder("x", example.shape)))
        for index, result in enumerate(results):
            names.append(tf.identity(result, name=f"y{index}").op.name)

    return build(make), names


def assert_refused(target, reason, example):
    source, outputs = graph_and_outputs(example)
    with pytest.raises(ps.SurgeryError, match=re.escape(reason)):
        ps.export(source, target=target, outputs=outputs, verify=False)


@pytest.mark.parametrize("target", AVOIDED)
def test_each_pitfall_has_an_example(target):
    known = TARGETS[target].backend.known_pitfalls
    with_remedy = [pitfall.reason for pitfall in known if pitfall.remedy]
    without = [pitfall.reason for pitfall in known if not pitfall.remedy]
    assert sorted(with_remedy) == sorted(AVOIDED[target])
    assert sorted(without) == sorted([*REFUSED[target], *NEVER_TRANSLATED[target]])


@each_example(AVOIDED)
def test_without_its_remedy_a_pitfall_stops_the_export(target, reason, example, monkeypatch):
    backend = type(TARGETS[target].backend)
    (pitfall,) = [one for one in backend.known_pitfalls if one.reason == reason]
    others = [one for one in backend.known_pitfalls if one is not pitfall]
    monkeypatch.setattr(backend, "known_pitfalls", [pitfall._replace(remedy=None), *others])
    assert_refused(target, reason, example)


@each_example(AVOIDED)
def test_a_remedy_computes_the_same(target, reason, example, tmp_path):
    source, outputs = graph_and_outputs(example)
    path = exported(source, target, tmp_path, outputs=outputs, verify=False)
    for open_size in (1, 3):
        feeds = {"x": normal(*(size or open_size for size in example.shape), seed=open_size)}
        actual = run_exported(path, target, outputs, feeds)
        for ours, theirs in zip(actual, run(source, outputs, feeds), strict=True):
            assert ours.dtype == theirs.dtype
            assert_close(ours, theirs)


@each_example(REFUSED)
def test_a_pitfall_without_a_remedy_is_refused_by_name(target, reason, example):
    assert_refused(target, reason, example)


@pytest.mark.parametrize(
    ("target", "reason"),
    [(target, reason) for target, builders in NEVER_TRANSLATED.items() for reason in builders],
)
def test_a_pitfall_is_found_in_what_no_mapping_writes(target, reason):
    backend = TARGETS[target].backend
    onnx = Builder(backend.dialect)
    x = Value(DType.of("float32"), (4, 4))
    y = NEVER_TRANSLATED[target][reason](onnx, x)
    found = pitfalls.find(Subgraph([x], onnx.operations, [y]), backend.known_pitfalls)
    assert reason in [pitfall.reason for _, pitfall in found]
