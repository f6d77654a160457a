import gzip

import pytest
from google.protobuf import text_format
from support import TESTDATA, build, graph_def_of, is_graph, parse, shared, tf

import protosurgeon as ps
from protosurgeon.formats import graphdef

A = TESTDATA / "a.pb"
UNKNOWN_FIELD = b"\xf8\x3e\x07"


@shared("corpus", is_graph)
def test_real_graphs_inspect_and_round_trip(case, tmp_path):
    data = case.model.read_bytes()
    original = parse(data) if case.model.suffix == ".pbtxt" else tf.GraphDef.FromString(data)
    assert ps.inspect(case.model).node_count == len(original.node)
    ps.convert(case.model, output=tmp_path / "text.pbtxt")
    ps.convert(tmp_path / "text.pbtxt", output=tmp_path / "back.bytes")
    assert (tmp_path / "back.bytes").read_bytes() == original.SerializeToString(deterministic=True)


def test_nothing_is_lost(tmp_path):
    graph_def = parse("""
        node { name: "twin" op: "Mine" device: "/gpu:0"
               experimental_debug_info { original_node_names: "o" } }
        node { name: "twin" op: "NoOp" input: "^gone" }
        library { function { signature { name: "f" } }
                  function { signature { name: "f" is_stateful: true } }
                  gradient { function_name: "f" gradient_func: "g" } }
        versions { producer: 7 min_consumer: 3 bad_consumers: 5 }
        debug_info { files: "model.py" }
    """)
    for message in (
        graph_def,
        graph_def.node[0],
        graph_def.library,
        graph_def.library.function[0],
        graph_def.versions,
    ):
        message.MergeFromString(UNKNOWN_FIELD)
    (tmp_path / "in.pb").write_bytes(graph_def.SerializeToString())
    ps.convert(tmp_path / "in.pb", output=tmp_path / "out.pb")
    assert (tmp_path / "out.pb").read_bytes() == graph_def.SerializeToString()
    with pytest.raises(ps.SurgeryError, match="text format cannot hold"):
        ps.convert(tmp_path / "in.pb", output=tmp_path / "out.pbtxt")


def test_content_decides_the_format_and_not_the_suffix(tmp_path):
    (tmp_path / "binary.pbtxt").write_bytes(A.read_bytes())
    (tmp_path / "text [1].pb").write_text("\n" + str(graph_def_of(A)))
    assert [ps.load(path).origin.format for path in sorted(tmp_path.iterdir())] == ["pb", "pbtxt"]


def test_text_with_a_bom_crlf_comments_and_accents(tmp_path):
    graph_def = build(lambda: tf.constant("déjà", name="c"))
    text = "# für dich\n" + text_format.MessageToString(graph_def).replace("\\303\\251", "é")
    (tmp_path / "g").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert graph_def_of(ps.load(tmp_path / "g")) == graph_def


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (A.read_bytes()[:-300], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (gzip.compress(A.read_bytes()), "archive"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x1c\0\0\0TFL3\0\0", "tflite"),
        (b"\x08\x08\x12\x07tf2onnx:\x00", "ONNX"),
        ('node { name: "x" }'.encode("utf-16"), "UTF-16"),
        ('node {\n name: "é" }'.encode("latin-1"), "not UTF-8 text, from line 2"),
        (b'node {\n  name: "x"\n  opp: "NoOp"\n}', 'line 3: .*"opp"'),
    ],
)
def test_what_is_no_graph_is_called_what_it_is(content, cause, tmp_path):
    (tmp_path / "model.pb").write_bytes(content)
    with pytest.raises(ps.SurgeryError, match=f"model.pb' is .*{cause}"):
        ps.load(tmp_path / "model.pb")


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    (tmp_path / "out.pb").write_bytes(b"old")
    monkeypatch.setattr(graphdef, "MAX_BYTES", 500)
    with pytest.raises(ps.SurgeryError, match="2 GiB"):
        ps.convert(A, output=tmp_path / "out.pb")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out.pb", b"old")]


def test_an_input_is_replaced_only_by_force_even_through_a_link(tmp_path):
    source = tmp_path / "a.pb"
    link = tmp_path / "link.pbtxt"
    source.write_bytes(A.read_bytes())
    link.symlink_to(source)
    with pytest.raises(ps.SurgeryError, match="--force"):
        ps.convert(source, output=link)
    assert source.read_bytes() == A.read_bytes()
    ps.convert(source, output=link, force=True)
    assert ps.load(source).origin.format == "pbtxt"


def test_a_suffix_that_names_no_format_is_refused(tmp_path):
    with pytest.raises(ps.SurgeryError, match="--format"):
        ps.convert(A, output=tmp_path / "a.onnx")


def test_names_outside_ascii_survive_a_text_file(tmp_path):
    graph_def = parse('node { name: "größe" op: "NoOp" }')
    ps.save(graph_def, tmp_path / "graph.pbtxt")
    assert ps.load(tmp_path / "graph.pbtxt").graph.to_graph_def() == graph_def
