"""Each part of a merge is compared with its source."""

import pytest
from support import TESTDATA, is_runnable_graph, shared

import protosurgeon as ps
from protosurgeon.graph import renaming
from protosurgeon.surgery import wiring


def test_merge_verify_catches_parts_that_interfere(monkeypatch, tmp_path):
    monkeypatch.setattr(renaming.Scoping, "frame", lambda self, name: name)
    with pytest.raises(ps.VerificationError, match="LoopCond"):
        ps.merge([TESTDATA / "dec.pb"] * 2, verify=True, output=tmp_path / "m.pb")
    assert not (tmp_path / "m.pb").exists()


def test_merge_verify_catches_a_wrong_connection(monkeypatch):
    monkeypatch.setattr(wiring, "behind", lambda tensor, place: tensor.node.graph["a/dense/MatMul"])
    with pytest.raises(ps.VerificationError, match="differ"):
        ps.merge([TESTDATA / "a.pb", TESTDATA / "dec.pb"], connect="dec/z=a/logits", verify=True)


@shared("corpus", is_runnable_graph)
def test_real_merges_verify(case):
    graph = ps.load(case.model).graph
    feeds = case.feeds("a/") | case.feeds("b/")
    feeds = {name: value for name, value in feeds.items() if graph[name[2:]].op != "Const"}
    outputs = [f"{scope}/{name}" for scope in "ab" for name in case.outputs]
    parts = {"a": case.model, "b": case.model}
    assert ps.merge(parts, outputs=outputs, feeds=feeds, verify=True).verification
