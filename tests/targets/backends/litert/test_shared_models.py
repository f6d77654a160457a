"""Exports the shared models to LiteRT, and runs the files in the plain interpreter."""

import numpy as np
import production
import pytest
from ai_edge_litert.interpreter import Interpreter
from runtimes import ends_of, run_exported
from support import assert_close, shared
from targets.exports import exported

import protosurgeon as ps

REFUSED = {
    "g_05": "tfl.gather",
    "histogram_fixed_width_rank1": "HistogramFixedWidth",
    "svd_rank3_2_3_3_noFull_noUv": "Svd",
    "text_vectorization_litert": "StringLower.*Export only the part .* with --inputs",
}


@production.each_model()
def test_a_production_model_agrees_with_tensorflow(model, tmp_path):
    path = exported(model.model, "litert", tmp_path, verify=False, **model.options)
    model.assert_computed_by(
        lambda image: run_exported(path, "litert", model.outputs, {model.input: image})
    )


@production.each_model(lambda model: model.name == "faster_rcnn")
def test_a_two_stage_detector_misses_nothing_behind_tensorflows_proposals(model, tmp_path):
    """The last bit of a proposal decides whether its crop ends inside the image."""
    crops = ps.load(model.model).graph.find(op="CropAndResize")
    proposals = [crop.input(1).reference for crop in crops]
    options = model.options | {"inputs": [model.input, *proposals]}
    path = exported(model.model, "litert", tmp_path, verify=False, **options)
    for name, values in model.values_of(proposals).items():
        feeds = {model.input: model.images[name], **dict(zip(proposals, values, strict=True))}
        actual = run_exported(path, "litert", model.outputs, feeds)
        assert production.have_the_same_detections(actual, model.expected[name]), name


@shared("corpus", lambda facts: "min_size:0" in facts["inputs"])
def test_a_cascade_of_detectors_finds_nothing_in_a_black_image(case, tmp_path):
    feeds = case.feeds()
    shapes = {name: value.shape for name, value in feeds.items()}
    options = {"input_shape": shapes, "verify": False, **case.loading}
    path = exported(case.model, "litert", tmp_path, **options)
    feeds["input:0"] = np.zeros_like(feeds["input:0"])
    results = run_exported(path, "litert", case.outputs, feeds)
    assert [result.shape for result in results] == [(0,), (0, 10), (0, 4)]


def file_unless_refused(case, folder, **options):
    """Returns the path of a case's file, or checks the refusal that is expected of it."""
    refusal = REFUSED.get(case.folder.name)
    if refusal is None:
        return exported(case.model, "litert", folder, verify=False, **options)
    with pytest.raises(ps.SurgeryError, match=refusal):
        exported(case.model, "litert", folder, verify=False, **options)
    return None


@shared("op-suite", lambda facts: True)
def test_the_op_suite_is_right_or_refused(case, tmp_path):
    feeds = case.feeds()
    shapes = {name: value.shape for name, value in feeds.items()}
    ends = {"inputs": case.inputs, "outputs": case.outputs}
    if path := file_unless_refused(case, tmp_path, input_shape=shapes, **ends):
        case.assert_outputs(run_exported(path, "litert", case.outputs, feeds))


def is_float_export(facts):
    return facts.get("target") == "litert" and "--quantize" not in facts["options"]


def options_of(case):
    flags = case.facts["options"]
    options = {"expose_state": "--expose-state" in flags}
    if "--input-shape" in flags:
        options["input_shape"] = flags[flags.index("--input-shape") + 1]
    if "--custom-objects" in flags:
        options["custom_objects"] = case.folder / flags[flags.index("--custom-objects") + 1]
    if case.model.suffix == ".pb":
        options |= {"inputs": case.inputs, "outputs": case.outputs}
    return options


def samples_of(case):
    """Yields the inputs and the expected outputs of each sample, as lists."""
    has_one_shape = "--input-shape" in case.facts["options"]
    for path in sorted(case.folder.glob("feeds.npz" if has_one_shape else "feeds*.npz")):
        feeds = np.load(path)
        expected = np.load(path.with_name(path.name.replace("feeds", "expected")))
        inputs = [feeds[f"in{index}"] for index in range(len(case.inputs))]
        yield inputs, [expected[f"out{index}"] for index in range(len(case.outputs))]


@shared("reports", is_float_export)
def test_a_reported_model_is_right_at_each_size(case, tmp_path):
    path = file_unless_refused(case, tmp_path, **options_of(case))
    if path is None:
        return
    inputs = case.inputs
    outputs = case.outputs
    if case.facts.get("by_position"):
        inputs, outputs = ends_of(path)
    # An exposed state starts at zero.
    all_details = Interpreter(str(path)).get_input_details()
    zeros = {one["name"]: np.zeros(one["shape"], one["dtype"]) for one in all_details}
    for values, expected in samples_of(case):
        feeds = zeros | dict(zip(inputs, values, strict=True))
        results = run_exported(path, "litert", outputs, feeds)
        for ours, theirs in zip(results, expected, strict=True):
            assert_close(ours, theirs, case.facts.get("atol", 1e-4))
