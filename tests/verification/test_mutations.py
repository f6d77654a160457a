"""Runs a small part of benchmarks/mutations.py, which plants faults and counts those found."""

import importlib.util

import pytest
from support import ROOT, SHARED, TESTDATA, graph_def_of, normal

SPEC = importlib.util.spec_from_file_location("mutations", ROOT / "benchmarks/mutations.py")
mutations = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(mutations)

FAULTS = 6
OWN_MODELS = {"a.pb": ("image", (2, 8, 8, 3), "logits"), "dec.pb": ("z", (2, 4), "probs")}
SHARED_MODELS = ["dl4j_lenet", "dl4j_bidir_stack", "dl4j_case_pbtxt", "unity_3dball"]


def assert_all_are_found(subject):
    findings = list(mutations.findings(subject, FAULTS, seed=0))
    assert len(findings) >= FAULTS // 2
    assert [finding for finding in findings if finding.outcome != "differs"] == []


@pytest.mark.parametrize("name", OWN_MODELS)
def test_faults_in_small_models_are_found(name):
    fed, shape, fetched = OWN_MODELS[name]
    sample = [normal(*shape)]
    samples = [sample, *mutations.in_other_batches(sample)]
    graph_def = graph_def_of(TESTDATA / name)
    subject = mutations.Subject(name, graph_def, [f"{fed}:0"], [f"{fetched}:0"], samples)
    assert_all_are_found(subject)


@pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")
@pytest.mark.parametrize("name", SHARED_MODELS)
def test_faults_in_shared_models_are_found(name):
    assert_all_are_found(mutations.load_subject(SHARED / "corpus" / name))
