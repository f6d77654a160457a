"""A large file is read in pieces, and one that changes meanwhile is refused."""

import os

import pytest
from support import TESTDATA, graph_def_of, tf

import protosurgeon as ps
from protosurgeon.formats import protos, wire

GRAPH = graph_def_of(TESTDATA / "a.pb")
GRAPH_BYTES = GRAPH.SerializeToString()
VARINT_FIELD = b"\xf8\x3e\x87\x01"
FIXED_WIDTH_FIELD = b"\xfd\x3e\x01\x02\x03\x04"


@pytest.fixture(params=[1, 100, 5000], autouse=True)
def small_pieces(request, monkeypatch):
    monkeypatch.setattr(wire, "PIECE_BYTES", request.param)


@pytest.mark.parametrize("unknown_field", [b"", VARINT_FIELD, FIXED_WIDTH_FIELD])
def test_pieces_parse_as_the_whole_does(unknown_field, tmp_path):
    content = GRAPH_BYTES + unknown_field + GRAPH_BYTES
    (tmp_path / "g.pb").write_bytes(content)
    assert protos.read(tmp_path / "g.pb").message == tf.GraphDef.FromString(content)


def test_a_meta_graph_is_still_told_from_a_graph():
    path = TESTDATA / "run1/model.meta"
    assert protos.read(path).message == tf.MetaGraphDef.FromString(path.read_bytes())


@pytest.mark.parametrize("ending", [b"\x0a", b"\x0a\x7f\x00", b"\x0a" + b"\xff" * 9 + b"\x01"])
def test_a_field_that_is_cut_short_is_refused(ending, tmp_path):
    (tmp_path / "g.pb").write_bytes(GRAPH_BYTES + ending)
    with pytest.raises(ps.SurgeryError, match="truncated"):
        ps.load(tmp_path / "g.pb")


@pytest.mark.parametrize("size", [0, len(GRAPH_BYTES), len(GRAPH_BYTES) + 5])
def test_a_file_that_shrinks_while_it_is_read_is_refused(size, tmp_path, monkeypatch):
    path = tmp_path / "g.pb"
    path.write_bytes(GRAPH_BYTES * 20)
    read = wire.read

    def read_and_truncate(file, span):
        piece = read(file, span)
        os.truncate(path, size)
        return piece

    monkeypatch.setattr(wire, "read", read_and_truncate)
    with pytest.raises(ps.SurgeryError, match="changed while it was read"):
        ps.load(path)
