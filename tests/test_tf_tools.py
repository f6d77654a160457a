import inspect

import pytest
from support import (
    TESTDATA,
    assert_close,
    build,
    checkpoint,
    cli,
    graph_def_of,
    normal,
    ops_of,
    placeholder,
    run,
    saved_module,
    tf,
    tf2,
    variable,
)
from tensorflow.python.tools import freeze_graph, optimize_for_inference_lib, strip_unused_lib

import protosurgeon as ps
from protosurgeon import tf_tools

X, W, IMAGE = normal(2, 3), normal(3, 3), normal(2, 8, 8, 3)
A = TESTDATA / "a.pb"


@pytest.mark.parametrize(
    "theirs",
    [
        freeze_graph.freeze_graph,
        freeze_graph.freeze_graph_with_def_protos,
        tf.graph_util.convert_variables_to_constants,
        tf.graph_util.extract_sub_graph,
        tf.graph_util.remove_training_nodes,
        optimize_for_inference_lib.optimize_for_inference,
        strip_unused_lib.strip_unused,
    ],
)
def test_the_arguments_are_the_originals(theirs):
    ours, original = (
        inspect.signature(f).parameters.values()
        for f in (getattr(tf_tools, theirs.__name__), theirs)
    )
    assert [(p.name, p.default) for p in ours if p.kind != p.KEYWORD_ONLY] == [
        (p.name, p.default) for p in original
    ]


def two_layers(resource=False):
    tf.matmul(placeholder() @ variable("a", W, resource), variable("b", W * 2, resource), name="y")


@pytest.mark.parametrize("source", ["--input_graph=g.pbtxt", "--input_meta_graph=model.meta"])
@pytest.mark.parametrize(
    "flag",
    ["--variable_names_whitelist=a", "--variable_names_blacklist=b", "--variable_names_denylist=b"],
)
def test_freeze_graph_with_its_lists(source, flag, tmp_path):
    checkpoint(tmp_path, two_layers)
    (tmp_path / "g.pbtxt").write_text(str(build(two_layers)))
    line = [
        "--input_checkpoint",
        "model",
        "--output_node_names=y",
        "--output_graph=f.pb",
        "--input_binary=False",
    ]
    assert cli("freeze_graph", source, flag, *line, "--clear_devices", cwd=tmp_path).returncode == 0
    assert [
        node.name for node in graph_def_of(tmp_path / "f.pb").node if "Variable" in node.op
    ] == ["b"]
    assert_close(run(tmp_path / "f.pb", "y", {"x": X, "b": W}), X @ W @ W)


def test_freeze_graph_with_a_saver_and_initializer_nodes(tmp_path):
    def make():
        renamed["stored"] = variable("a", W)
        tf.multiply(placeholder() @ renamed["stored"], variable("late", 5.0), name="y")

    renamed = {}
    meta = tf.MetaGraphDef.FromString(
        checkpoint(tmp_path, make, var_list=renamed).with_suffix(".meta").read_bytes()
    )
    (tmp_path / "g.pb").write_bytes(meta.graph_def.SerializeToString())
    (tmp_path / "saver.pb").write_bytes(meta.saver_def.SerializeToString())
    files = [str(tmp_path / name) for name in ("g.pb", "saver.pb")]
    frozen = tf_tools.freeze_graph(
        *files, True, str(tmp_path / "model"), "y", "", "", "", True, "late/Assign"
    )
    assert_close(run(frozen, "y", {"x": X}), X @ W * 5)


def test_freeze_graph_from_a_saved_model(tmp_path):
    w = tf2.Variable(W)
    saved_module(tmp_path, lambda x: x @ w, tf.TensorSpec([None, 3], name="x"), w=w)
    frozen = tf_tools.freeze_graph(
        "",
        "",
        False,
        "",
        "StatefulPartitionedCall",
        "",
        "",
        "",
        True,
        "",
        input_saved_model_dir=str(tmp_path),
    )
    assert_close(run(frozen, "StatefulPartitionedCall", {"serving_default_x": X}), X @ W)


@pytest.mark.parametrize("resource", [False, True])
def test_from_a_live_session(resource):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        two_layers(resource)
        session.run(tf.global_variables_initializer())
        variable("never_initialised", 1.0)
        session.run(tf.global_variables()[0].assign(W * 3))
        before = graph.as_graph_def()
        frozen = tf_tools.convert_variables_to_constants(session, before, ["y"])
        assert graph.as_graph_def() == before
    assert_close(run(frozen, "y", {"x": X}), X @ W @ W * 6)


def test_a_pipeline_is_frozen_and_then_stripped(tmp_path):
    def make():
        x, ids = tf.data.make_one_shot_iterator(
            tf.data.Dataset.from_tensors((X, [1, 0]))
        ).get_next()
        tf.gather(x @ variable("w", W), ids, name="y")

    frozen = tf_tools.freeze_graph(
        "", "", True, str(checkpoint(tmp_path, make)), "y", "", "", "", True, ""
    )
    stripped = tf_tools.strip_unused(
        frozen, ["IteratorGetNext:0", "IteratorGetNext:1"], ["y"], tf.float32.as_datatype_enum
    )
    assert_close(
        run(stripped, "y", {"IteratorGetNext:0": -X, "IteratorGetNext:1": [1, 1]}), -X[[1, 1]] @ W
    )


def test_functions_versions_and_checked_values_survive():
    def make():
        x, phase = (
            tf.check_numerics(placeholder(), ""),
            placeholder("keras_learning_phase", (), "bool"),
        )
        y = tf.cond(x[0, 0] > 0, lambda: tf.exp(x), lambda: -x)
        tf.identity(tf.cond(phase, lambda: y * 0, lambda: y), name="y")

    source = build(make, v1_flow=False)
    feeds = {"x": X, "keras_learning_phase": False}
    for result in (
        tf_tools.extract_sub_graph(source, ["y"]),
        tf_tools.remove_training_nodes(source),
    ):
        assert result.versions == source.versions
        assert_close(run(result, "y", feeds), run(source, "y", feeds))
    assert "CheckNumerics" not in ops_of(tf_tools.remove_training_nodes(source))
    assert_close(
        run(tf_tools.optimize_for_inference(source, ["x"], ["y"], 1), "y", {"x": X}),
        run(source, "y", feeds),
    )


@pytest.mark.parametrize(
    "line",
    [
        "optimize_for_inference --input={} --output=o.pb --input_names=image --output_names=logits --frozen_graph=True",
        "strip_unused --input_graph={} --input_binary --output_graph=o.pb --output_node_names=logits",
        "transform_graph --in_graph={} --out_graph=o.pb --outputs=logits:0 --transforms=fold_old_batch_norms",
    ],
)
def test_the_commands(line, tmp_path):
    assert cli(*(word.format(A) for word in line.split()), cwd=tmp_path).returncode == 0
    assert_close(
        run(tmp_path / "o.pb", "logits", {"image": IMAGE}), run(A, "logits", {"image": IMAGE})
    )
    assert ("FusedBatchNormV3" in ops_of(tmp_path / "o.pb")) == line.startswith("strip")


def test_summarize_graph_and_the_help_heading():
    assert (
        "conv/Conv2D = Conv2D("
        in cli("summarize_graph", f"--in_graph={A}", "--print_structure=true").stdout
    )
    assert cli("summarize_graph", f"--in_graph={A}", "--print_structur").returncode == 2
    assert "freeze_graph" in cli("--help").stdout.partition("TensorFlow's tools")[2]


def test_an_edited_graph_is_frozen_with_a_saved_models_values(tmp_path):
    w = tf2.Variable(W)
    folder = saved_module(tmp_path, lambda x: x @ w, tf.TensorSpec([None, 3], name="x"), w=w)
    edited = ps.load(folder).graph
    edited.add("Neg", "StatefulPartitionedCall", name="y")
    arguments = edited.to_graph_def(), None, "", "y", "", "", "", True, ""
    frozen = tf_tools.freeze_graph_with_def_protos(*arguments, input_saved_model_dir=str(folder))
    assert_close(run(frozen, "y", {"serving_default_x": X}), -X @ W)


def test_a_saver_file_that_is_none_is_refused(tmp_path):
    (tmp_path / "saver.txt").write_text("version: V9")
    flags = [
        f"--input_checkpoint={TESTDATA / 'run1'}",
        "--output_node_names=logits",
        "--output_graph=f.pb",
    ]
    done = cli("freeze_graph", "--input_saver=saver.txt", *flags, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "line 1" in done.stderr
