"""Exports real models, and runs the files on the real runtimes."""

import pytest
from runtimes import run_exported
from support import is_runnable_graph, shared
from targets.exports import exported, path_for

import protosurgeon as ps

REFUSED_BY_BOTH = {
    "android_stylize_quantized": "QuantizeV2",
    "kws_lstm": "DecodeWav.*--inputs decoded_sample_data",
    "utensor_quant_cnn": "eight bits",
}
REFUSALS = {
    "onnx": {**REFUSED_BY_BOTH, "utensor_quant_conv": "eight bits"},
    "litert": REFUSED_BY_BOTH,
}


@shared("corpus", is_runnable_graph)
@pytest.mark.parametrize("target", REFUSALS)
def test_real_graphs_export_rightly_or_name_their_obstacle(case, target, tmp_path):
    feeds = case.feeds()
    shapes = {name: value.shape for name, value in feeds.items()}
    options = {"input_shape": shapes, "feeds": feeds, **case.loading}
    refusal = REFUSALS[target].get(case.folder.name)
    if refusal:
        with pytest.raises(ps.SurgeryError, match=refusal):
            exported(case.model, target, tmp_path, **options)
        assert not path_for(target, tmp_path).exists()
    else:
        path = exported(case.model, target, tmp_path, **options)
        case.assert_outputs(run_exported(path, target, case.outputs, feeds))


def is_brain(facts):
    return "ML-Agents" in facts["notes"] or "cptk" in facts["notes"]


@shared("corpus", is_brain)
@pytest.mark.parametrize("target", ["unity", "barracuda", "unity-tfsharp"])
def test_real_brains(case, target, tmp_path):
    source = case.folder if case.facts["kind"] == "checkpoint" else case.model
    feeds = case.feeds()
    needs_fixed_length = target != "unity-tfsharp" and "sequence_length:0" in feeds

    result = ps.export(source, target=target)
    assert any("action" in name for name in result.outputs)

    if not needs_fixed_length:  # The recorded outputs are for another length.
        path = exported(source, target, tmp_path, outputs=case.outputs)
        case.assert_outputs(run_exported(path, target, case.outputs, feeds))


@shared("cases", lambda facts: facts["job"] == "export")
def test_graphs_that_other_tools_get_wrong(case, tmp_path):
    options = case.facts["options"]
    target = options[options.index("--target") + 1]
    path = exported(case.model, target, tmp_path)
    case.assert_outputs(run_exported(path, target, case.outputs, case.feeds()))
