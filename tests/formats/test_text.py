"""Whatever the layout, text is read and written exactly as protobuf alone would."""

import os
import random

import pytest
from google.protobuf import text_format
from support import TESTDATA, build, graph_def_of, is_graph, parse, shared, tf

import protosurgeon as ps
from protosurgeon.formats import text

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
CONSTANT = str(build(lambda: tf.identity(tf.constant([1, 2], "uint8", name="c"))))
CONTENT = r'"\001\002"'


def outcome(reader, content):
    try:
        return reader(content)
    except text_format.ParseError as error:
        return str(error)


def printed(graph_def):
    return "".join(text.pieces(ps.load(graph_def).graph))


@shared("corpus", lambda facts: is_graph(facts) and facts["model"].endswith(".pb"))
def test_real_graphs_print_as_protobuf_prints_them(case):
    graph_def = graph_def_of(case.model)
    assert printed(graph_def) == text_format.MessageToString(graph_def, as_utf8=True)


def test_odd_nodes_print_as_protobuf_prints_them():
    graph_def = parse(r"""
        node { }
        node { name: "q\"\\\n\té" input: ["", "^a"] device: "d" }
        node { op: "Mine" attr { key: "a" value { tensor { tensor_content: "(lifted)" } } }
               attr { key: "value" value { tensor { tensor_content: "\377'\"\\(lifted)" } } } }
        node { op: "Mine" attr { key: "value" value { s: "x" } } }
        versions { producer: 3 }
    """)
    assert printed(graph_def) == text_format.MessageToString(graph_def, as_utf8=True)
    assert text.parse(printed(graph_def)) == graph_def


def test_protobuf_parses_each_template_once(monkeypatch):
    graph_def = build(lambda: [tf.identity(tf.constant([index, 92, 34])) for index in range(200)])
    content = str(graph_def)
    parsed_lengths = []
    protobuf_parse = text_format.Parse

    def measured_parse(part, message):
        parsed_lengths.append(len(part))
        return protobuf_parse(part, message)

    monkeypatch.setattr(text_format, "Parse", measured_parse)
    assert text.parse(content) == graph_def
    assert sum(parsed_lengths) < len(content) / 100


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (CONTENT, r'"\001" "\002"'),
        (CONTENT, '"\\001"\n"\\002"'),
        (CONTENT, r'"\001\002" # a "comment"'),
        (CONTENT, r'"\x1\x02"'),
        (CONTENT, r'"\u00e9"'),
        (CONTENT, r'"\\u00e9é\\"'),
        (CONTENT, r'"\001\"'),
        (CONTENT, r'"\777"'),
        (CONTENT, '"a\n"'),
        ('key: "value"', 'key: "other"'),
        ('op: "Const"', 'op: "Const"\n  "ant"'),
        ('op: "Const"', 'op: "Const"\n  name: "again"'),
        ('input: "c"', 'input: "c"\n  device: "d"\n  input: "^c"'),
        ("}\nnode", "}\n# between\nversions {\n}\nnode"),
        ("}\nnode", "},\nnode"),
        ("  ", ""),
        ("\n", "\r\n"),
    ],
)
def test_other_layouts_and_errors_read_as_protobuf_reads_them(old, new):
    assert old in CONSTANT
    content = CONSTANT.replace(old, new)
    assert outcome(text.parse, content) == outcome(parse, content)


def test_mutated_text_reads_as_protobuf_reads_it():
    samples = [CONSTANT, str(graph_def_of(TESTDATA / "dec.pb"))]
    rng = random.Random(0)
    for _ in range(ROUNDS * 5):
        content = rng.choice(samples)
        delimiters = [index for index, character in enumerate(content) if character in '"\n{}']
        start = rng.choice(delimiters)
        inserted = "".join(rng.choices("\"'\\\n#{} ,x", k=2))
        end = start + rng.randint(0, 2)
        content = content[:start] + inserted + content[end:]
        assert outcome(text.parse, content) == outcome(parse, content)
