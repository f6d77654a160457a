import re
import shutil
from xml.etree import ElementTree

import pytest
from support import TESTDATA, build, cli, normal, placeholder, tf

import protosurgeon as ps

A = TESTDATA / "a.pb"
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def texts(svg):
    return [
        element.text.strip()
        for element in ElementTree.fromstring(svg).iter()
        if element.tag.endswith("text")
    ]


def test_depth_collapses_scopes_and_edges_have_types():
    drawing = ps.draw(A, depth=1)
    assert drawing.boxes == 5
    assert r'"conv\n3 nodes: Conv2D, FusedBatchNormV3, Relu6\n' in drawing.dot
    assert r'\nkernel [3,3,3,4], strides 2x2"' in drawing.dot
    assert "float32[?,4,4,4]" in drawing.dot


def test_around_shows_weights_too():
    drawing = ps.draw(A, around="dense/MatMul", radius=1)
    assert drawing.boxes == 4
    assert "kernel" in drawing.dot
    assert "conv" not in drawing.dot


def test_against_colors_the_changes():
    model = ps.load(A)
    model.graph.bypass("conv/Relu6")
    model.graph.add("Softmax", "logits")
    dot = ps.draw(model, against=A).dot
    fill_by_op = dict(re.findall(r'([A-Z]\w*)(?:\\nkernel[^"]*)?", fillcolor="(#\w+)"', dot))
    assert len({fill_by_op[op] for op in ("Relu6", "Softmax", "Reshape", "MatMul")}) == 4


def test_a_deep_network_gets_few_boxes():
    graph = ps.Graph()
    x = graph.add("Placeholder", dtype="float32")
    for index in range(320):
        x = graph.add("Relu", x, name=f"net/conv{index // 80}_block{index // 20}_{index}_relu/Relu")
    assert ps.draw(ps.Model(graph)).boxes == 18


@needs_graphviz
def test_names_stay_text_and_a_model_shows_in_a_notebook():
    model = ps.load(A)
    name = '<b>"a" \\N &amp; ]; x -> y'
    with model.graph["logits"].editing() as proto:
        proto.name = name
    assert name in texts(model._repr_svg_())


@needs_graphviz
@pytest.mark.parametrize(
    ("suffix", "start"), [(".svg", b"<?xml"), (".png", b"\x89PNG"), (".dot", b"digraph")]
)
def test_the_suffix_picks_the_format(suffix, start, tmp_path):
    assert cli("draw", A, "-o", tmp_path / f"a{suffix}").returncode == 0
    assert (tmp_path / f"a{suffix}").read_bytes().startswith(start)


def test_thousands_of_nodes_without_scopes_are_grouped_by_name():
    graph = ps.Graph()
    last = graph.add("Placeholder", name="x", dtype="float32")
    for index in range(2000):
        last = graph.add("Sin", last, name=f"step_{index}")
    assert ps.draw(graph.to_graph_def()).boxes == 3


def test_windows_and_dilations_show_and_a_product_of_activations_has_no_kernel():
    def body():
        x = placeholder(shape=(1, 3, 8, 8))
        x = tf.nn.conv2d(x, normal(2, 2, 3, 4), 1, "SAME", data_format="NCHW", dilations=[2, 3])
        x = tf.nn.max_pool2d(x, 3, [1, 2], "SAME", data_format="NCHW")
        tf.matmul(x, x, transpose_b=True)

    dot = ps.draw(build(body)).dot
    assert "kernel [2,2,3,4], dilations 2x3" in dot
    assert "window 3x3, strides 1x2" in dot
    assert dot.count("kernel") == 1
