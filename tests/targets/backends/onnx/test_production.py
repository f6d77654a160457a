"""Exports the shared detectors and segmenters, and runs them on photographs in onnxruntime."""

import onnxruntime
import production

import protosurgeon as ps


@production.each_model()
def test_a_production_model_agrees_with_tensorflow(model):
    result = ps.export(model.model, target="onnx", verify=False, **model.options)
    session = onnxruntime.InferenceSession(result.exported)
    model.assert_computed_by(lambda image: session.run(model.outputs, {model.input: image}))


@production.each_model(lambda model: model.name == "faster_rcnn")
def test_a_two_stage_detector_misses_nothing_behind_tensorflows_proposals(model):
    """A box that ends at 1.0000001 and not at 1 is cropped otherwise, so rounding alone shows."""
    predictors = ["BoxEncodingPredictor", "ClassPredictor"]
    first_stage = [f"FirstStageBoxPredictor/{name}/BiasAdd" for name in predictors]
    options = model.options | {"inputs": [model.input, *first_stage]}
    result = ps.export(model.model, target="onnx", verify=False, **options)
    session = onnxruntime.InferenceSession(result.exported)
    for name, values in model.values_of(first_stage).items():
        feeds = {model.input: model.images[name], **dict(zip(first_stage, values, strict=True))}
        actual = session.run(model.outputs, feeds)
        assert production.have_the_same_detections(actual, model.expected[name]), name
