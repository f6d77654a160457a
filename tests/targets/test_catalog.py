"""Tests the options that choose and describe a target."""

import pytest
from support import TESTDATA, normal, ops_of, tf
from targets.exports import graph_of

import protosurgeon as ps
from protosurgeon.targets import op_files

CNN = TESTDATA / "a.pb"
OLD_REGISTRY = op_files.BUNDLED / "tf1.4.pbtxt"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name a --target"),
        ({"target": "tflite"}, "no target"),
        ({"target": "unity", "opset": 17}, "opsets 9 to 15"),
        ({"target": "litert", "opset": 17}, "takes no --opset"),
        ({"target": "onnx", "quantize": "int8"}, "Only the litert"),
        ({"target": "litert", "quantize": "int8"}, "--feeds"),
        ({"target": "onnx", "output": "m.pb"}, "writes '.onnx'"),
        ({"target": "onnx", "target_ops": OLD_REGISTRY}, "onnx cannot use this --target-ops file"),
        (
            {"target": "litert", "target_ops": OLD_REGISTRY},
            "litert cannot use this --target-ops file",
        ),
    ],
)
def test_options_that_a_target_does_not_take(options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.export(CNN, **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ps.SurgeryError, match=r"pip install 'protosurgeon\[litert\]'"):
        ps.export(CNN, target="litert")


@pytest.mark.parametrize(("opset", "has_round"), [(10, False), (11, True)])
def test_the_opset_decides_what_is_lowered(opset, has_round):
    result = ps.export(graph_of(tf.round), target="onnx", opset=opset)
    assert ("Round" in ops_of(result)) == has_round


def op_list(folder, text):
    path = folder / "ops.txt"
    path.write_text(text, "utf-8")
    return path


def test_a_runtime_is_described_by_the_names_of_its_ops(tmp_path):
    ops = op_list(tmp_path, "\ufeff# mine\r\nConst, Mul\r\nMaximum\r\n")
    assert "Maximum" in ops_of(ps.export(graph_of(tf.nn.leaky_relu), target_ops=ops))
    with pytest.raises(ps.SurgeryError, match=r"Relu6\) has no kernel"):
        ps.export(CNN, target_ops=ops)


@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_a_brace_in_a_comment_does_not_make_a_list_of_names_a_registry(line_end, tmp_path):
    ops = op_list(tmp_path, f"# from ${{BUILD}}{line_end}Tanh Identity{line_end}")
    assert not ps.check(graph_of(tf.tanh), target_ops=ops)
    assert ps.check(graph_of(tf.sin), target_ops=ops)


@pytest.mark.parametrize("target", [None, "onnx"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Tanh\n".encode("utf-16"), "is UTF-16 text"),
        (b"", "is empty"),
        (b"# Tanh\n", "names no ops"),
    ],
)
def test_a_list_of_names_that_cannot_be_read_is_refused(content, message, target, tmp_path):
    ops = tmp_path / "ops.txt"
    ops.write_bytes(content)
    with pytest.raises(ps.SurgeryError, match=message):
        ps.check(graph_of(tf.tanh), target=target, target_ops=ops)


def test_a_runtime_is_described_by_its_registry(tmp_path):
    ops = op_list(tmp_path, OLD_REGISTRY.read_text())
    assert "LeakyRelu" not in ops_of(ps.export(graph_of(tf.nn.leaky_relu), target_ops=ops))


def test_an_importer_is_described_by_the_names_of_its_onnx_ops(tmp_path):
    ops = op_list(tmp_path, "Tanh")
    assert ps.export(graph_of(tf.tanh), target="onnx", target_ops=ops).verification
    with pytest.raises(ps.SurgeryError, match=r"Sin\) needs ONNX's Sin, which the target lacks"):
        ps.export(graph_of(tf.sin), target="onnx", target_ops=ops)


def dense_layer(x):
    return tf.nn.bias_add(x @ normal(3, 2), normal(2))


@pytest.mark.parametrize("addition", ["Add", "AddV2"])
def test_optimizing_does_not_bring_back_a_bias_add_that_the_runtime_lacks(addition, tmp_path):
    ops = op_list(tmp_path, f"Const MatMul {addition}")
    result = ps.export(graph_of(dense_layer, (None, 3)), target_ops=ops)
    assert set(ops_of(result)) == {"Placeholder", "Const", "MatMul", addition}
    assert result.verification


def test_a_runtime_without_any_addition_is_refused(tmp_path):
    with pytest.raises(ps.SurgeryError, match=r"AddV2\) has no kernel\. Export only the part"):
        ps.export(graph_of(lambda x: x + tf.sin(x)), target_ops=op_list(tmp_path, "Sin"))
