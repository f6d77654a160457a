"""Exports the shared detectors and segmenters for Sentis, and runs them in onnxruntime."""

import onnxruntime
import production

import protosurgeon as ps


@production.each_model()
def test_a_production_model_agrees_with_tensorflow(model):
    result = ps.export(model.model, target="unity", verify=False, **model.options)
    session = onnxruntime.InferenceSession(result.exported)
    model.assert_computed_by(lambda image: session.run(model.outputs, {model.input: image}))
