import numpy as np
import onnx
import pytest
from runtimes import SUFFIXES, ends_of, run_exported
from support import (
    ROOT,
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    cli,
    function,
    is_runnable_graph,
    normal,
    ops_of,
    placeholder,
    run,
    shared,
    tf,
    variable,
)

import protosurgeon as ps
from protosurgeon.runtime import onnx_files

A, X, IMAGE = TESTDATA / "a.pb", normal(2, 3), normal(2, 8, 8, 3)

_NEITHER = {
    "android_stylize_quantized": "QuantizeV2",
    "kws_lstm": "DecodeWav.*--inputs Mfcc",
    "utensor_quant_cnn": "eight bits",
}
REFUSED = {
    "onnx": _NEITHER | {"mtcnn_full_pipeline": "loop", "utensor_quant_conv": "eight bits"},
    "litert": _NEITHER
    | {"mtcnn_full_pipeline": "TensorArrayV3", "unity_hallway_lstm": "TensorArrayV3"},
}


@shared("corpus", is_runnable_graph)
@pytest.mark.parametrize("target", REFUSED)
def test_real_graphs_export_rightly_or_name_their_obstacle(case, target, tmp_path):
    path, feeds = tmp_path / f"model{SUFFIXES[target]}", case.feeds()
    options = {
        "input_shape": {name: value.shape for name, value in feeds.items()},
        "feeds": feeds,
        **case.loading,
    }
    if obstacle := REFUSED[target].get(case.folder.name):
        with pytest.raises(ps.SurgeryError, match=obstacle):
            ps.export(case.model, target=target, output=path, **options)
        assert not path.exists()
    else:
        ps.export(case.model, target=target, output=path, **options)
        case.assert_outputs(run_exported(path, target, case.outputs, feeds))


@shared("corpus", lambda facts: "ML-Agents" in facts["notes"] or "cptk" in facts["notes"])
@pytest.mark.parametrize("target", ["unity", "unity-tfsharp"])
def test_real_unity_models(case, target, tmp_path):
    path, feeds = tmp_path / f"brain{SUFFIXES.get(target, '.bytes')}", case.feeds()
    pinned = {"sequence_length": 1} if "sequence_length:0" in feeds and target == "unity" else {}
    source = case.folder if case.facts["kind"] == "checkpoint" else case.model
    found = ps.export(source, target=target, output=path, set=pinned)
    assert any("action" in name for name in found.outputs)
    if not pinned:
        ps.export(source, target=target, output=path, outputs=case.outputs)
        case.assert_outputs(run_exported(path, target, case.outputs, feeds))


@shared("cases", lambda facts: facts["job"] == "export")
def test_export_cases(case, tmp_path):
    target = case.facts["options"][1]
    ps.export(case.model, target=target, output=tmp_path / "old.pb")
    case.assert_outputs(run_exported(tmp_path / "old.pb", target, case.outputs, case.feeds()))


def brains():
    for scope in ("one", "two"):
        with tf.name_scope(scope):
            logits = placeholder("vector_observation") @ variable(
                "w", normal(3, 4, seed=len(tf.global_variables()))
            )
            tf.identity(tf.random.categorical(logits, 1), name="action")
            tf.reduce_sum(logits * placeholder("advantages", (None, 4)), name="loss")
            variable("version_number", 2, trainable=False)


@pytest.mark.parametrize("target", ["unity", "barracuda", "unity-tfsharp"])
def test_ml_agents_nodes_are_found_and_a_sampled_action_is_proved(target, tmp_path):
    checkpoint(tmp_path / "run", brains, prefix="model-7.cptk").with_name(
        "model-7.cptk.meta"
    ).unlink()
    (tmp_path / "run/raw_graph_def.pb").write_bytes(build(brains).SerializeToString())
    path = tmp_path / f"brain{SUFFIXES.get(target, '.bytes')}"
    result = ps.export(tmp_path / "run", target=target, output=path)
    names = [f"{scope}/{name}" for scope in ("one", "two") for name in ("action", "version_number")]
    assert [(verdict.output, verdict.status) for verdict in result.verification.outputs] == list(
        zip(names, ["upstream", "match"] * 2, strict=True)
    )
    action, version, *_ = run_exported(path, target, names, dict.fromkeys(result.inputs, X))
    assert (action.shape, version) == ((2, 1), 2)
    assert "itself was not run" in result.notes[-1]
    assert target == "unity-tfsharp" or "seed" not in str(onnx.load(path))


@pytest.mark.parametrize("target", ["onnx", "litert"])
def test_names_and_order_survive(target, tmp_path):
    def make():
        second, first, _ = tf.data.make_one_shot_iterator(
            tf.data.Dataset.from_tensors((X, X, X))
        ).get_next()
        placeholder("unused")
        tf.subtract(first, second, name="z")
        tf.constant(7, name="constant")
        tf.exp(first, name="scope/a")

    path = tmp_path / f"m{SUFFIXES[target]}"
    ends = [["IteratorGetNext:1", "unused", "IteratorGetNext"], ["z", "constant", "scope/a"]]
    ps.export(
        build(make),
        target=target,
        inputs="IteratorGetNext:1,unused,IteratorGetNext:0",
        outputs=ends[1],
        output=path,
    )
    assert ends_of(path) == ends
    assert_close(
        *run_exported(path, target, ["z"], dict(zip(ends[0], (X * 3, X, X), strict=True))), X * 2
    )


@pytest.mark.parametrize("outputs", ["one/action", "one/matmul"])
def test_a_wrong_conversion_is_caught_and_not_written(outputs, tmp_path, monkeypatch):
    def convert_wrongly(graph_def, *arguments, convert=onnx_files.to_onnx):
        model = ps.load(graph_def)
        model.graph["one/w"].value = model.graph["one/w"].value * 1.01
        return convert(model.graph.to_graph_def(), *arguments)

    saved = checkpoint(tmp_path / "run", brains)
    monkeypatch.setattr(onnx_files, "to_onnx", convert_wrongly)
    with pytest.raises(ps.VerificationError):
        ps.export(saved, target="onnx", outputs=outputs, output=tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
    assert "Not run" in ps.export(saved, target="onnx", outputs=outputs, verify=False).notes[-1]


@pytest.mark.parametrize(("how", "share", "error"), [("float16", 0.6, 0.02), ("int8", 0.4, 1)])
def test_quantized_litert(how, share, error, tmp_path):
    source = build(lambda: tf.matmul(placeholder(shape=(1, 128)), normal(128, 128), name="y"))
    feeds, path = {"x": normal(50, 128)}, tmp_path / "m.tflite"
    result = ps.export(source, target="litert", quantize=how, feeds=feeds, output=path)
    assert len(result.exported) < share * source.ByteSize()
    assert 0 < result.costs["y"] < error
    last = {"x": feeds["x"][-1:]}
    assert (
        0
        < np.abs(run_exported(path, "litert", ["y"], last)[0] - run(source, "y", last)).max()
        < error
    )


def test_default_attrs_go_in_functions_too_and_others_are_never_dropped(tmp_path):
    def pooling(padding):
        pool = lambda x: tf.nn.max_pool(x, 2, 1, padding)
        return build(
            lambda: tf.identity(
                tf.cond(
                    (x := placeholder(shape=IMAGE.shape))[0, 0, 0, 0] > 0,
                    lambda: pool(x),
                    lambda: pool(-x),
                ),
                name="y",
            ),
            v1_flow=False,
        )

    ps.export(pooling("SAME"), target="tf1.15", output=tmp_path / "m.pb")
    assert_close(
        *run_exported(tmp_path / "m.pb", "tf1.15", ["y"], {"x": IMAGE}),
        run(pooling("SAME"), "y", {"x": IMAGE}),
    )
    with pytest.raises(ps.SurgeryError, match=r"MaxPool\) has explicit_paddings=\[0, 0, 1"):
        ps.export(pooling([[0, 0], [1, 0], [0, 0], [0, 0]]), target="tf1.15")


def keyword_model():
    audio = tf.audio.decode_wav(placeholder("wav", (), "string"), 1, 12)[0]
    features = tf.reshape(audio, [4, 3], name="features")
    tf.identity(function(lambda x: tf.math.erfc(x @ normal(3, 3)))(features), name="y")


@pytest.mark.parametrize("target", ["onnx", "litert", "unity"])
def test_check_lists_every_obstacle_and_a_cut_that_works(target):
    faults = ps.check(build(keyword_model), target=target)
    assert {("obstacle", "DecodeWav"), ("removable", "Erfc")} <= {
        (fault.kind, fault.op) for fault in faults
    }
    assert "--inputs DecodeWav" in faults[0].message
    assert ps.export(build(keyword_model), target=target, inputs="DecodeWav")


def test_check_on_the_command_line(tmp_path):
    found = cli("check", A, "--target", "tf1.7")
    assert (found.returncode, "FusedBatchNormV3" in found.stdout) == (1, True)
    exported = cli("export", A, "--target", "unity-tfsharp", cwd=tmp_path)
    assert (exported.returncode, exported.stderr) == (0, "")
    assert cli("check", tmp_path / "exported.bytes", "--target", "tf1.7").returncode == 0


def test_a_runtime_of_ones_own(tmp_path):
    source = build(lambda: tf.nn.leaky_relu(placeholder(), name="y"))
    (tmp_path / "ops.txt").write_text("\ufeff# mine\r\nConst, Mul\r\nMaximum\r\n")
    assert "Maximum" in ops_of(ps.export(source, target_ops=tmp_path / "ops.txt"))
    (tmp_path / "ops.pbtxt").write_bytes((ROOT / "protosurgeon/targets/tf1.4.pbtxt").read_bytes())
    assert "LeakyRelu" not in ops_of(ps.export(source, target_ops=tmp_path / "ops.pbtxt"))
    with pytest.raises(ps.SurgeryError, match=r"Relu6\) has no kernel"):
        ps.export(A, target_ops=tmp_path / "ops.txt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name a --target"),
        ({"target": "tflite"}, "no target"),
        ({"target": "unity", "opset": 17}, "opsets 7 to 15"),
        ({"target": "onnx", "quantize": "int8"}, "Only the litert"),
        ({"target": "litert", "quantize": "int8"}, "--feeds"),
        ({"target": "onnx", "output": "m.pb"}, "writes '.onnx'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ps.SurgeryError, match=message):
        ps.export(A, **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ps.SurgeryError, match=r"pip install 'protosurgeon\[litert\]'"):
        ps.export(A, target="litert")


def test_an_attr_of_a_newer_tensorflow_is_dropped_only_at_its_default():
    with tf.Graph().as_default():
        tf.matmul(placeholder(shape=[1, 3]), np.eye(3, dtype="f") * 2, name="y")
        meta = tf.train.export_meta_graph()
    (product,) = (op for op in meta.meta_info_def.stripped_op_list.op if op.name == "MatMul")
    product.attr.add(name="novelty", type="int").default_value.i = 1
    meta.graph_def.node[-1].attr["novelty"].i = 1
    assert "novelty" not in ps.export(meta, target="tf1.15").graph["y"].attrs
    meta.graph_def.node[-1].attr["novelty"].i = 2
    with pytest.raises(ps.SurgeryError, match="novelty=2"):
        ps.export(meta, target="tf1.15")
