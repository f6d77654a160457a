"""Quantizes the shared production models, and judges them by TensorFlow on the photographs."""

import numpy as np
import production
import pytest
from targets.quantization.quantized import operators, run_file

import protosurgeon as ps

pytestmark = pytest.mark.skipif(
    not production.FOLDER.exists(), reason="../shared/production is absent"
)


def exported(model, **options):
    return ps.export(
        model.model, target="litert", quantize="int8", verify=False, **model.options, **options
    )


def runner(model, result):
    return lambda image: [run_file(result, **{model.input: image})[name] for name in model.outputs]


def test_a_quantization_aware_segmenter_needs_no_feeds():
    model = production.named("deeplab_qat")
    result = exported(model)
    assert len(result.exported) < 1_100_000
    assert {op.output.dtype for op in operators(result) if "CONV" in op.kind} == {"int8"}
    model.assert_computed_by(runner(model, result))


def test_a_mask_that_plain_int8_ruins_survives():
    model = production.named("selfie")
    result = exported(model, feeds=production.FOLDER / "photos", pixel_range="0,1")
    in_int8 = [op.output.dtype == "int8" for op in operators(result) if "CONV" in op.kind]
    assert np.mean(in_int8) >= 0.7

    run = runner(model, result)
    errors = [
        np.abs(run(image)[0] - model.expected[name][0]).mean()
        for name, image in model.images.items()
    ]
    assert np.mean(errors) < 0.03
    assert max(errors) < 0.15


def test_a_detector_keeps_its_detections():
    model = production.named("ssd_tf1")
    report = exported(model, feeds=production.FOLDER / "photos").quantization
    errors = {error.kind: error.mean for error in report.errors}
    assert errors["detections"] < 0.1
    assert errors["values"] < 0.01
    assert len(report.layers.int8) > 2 * len(report.layers.kept_in_float)
