"""The drop-ins take the arguments of TensorFlow's tools, and give right results."""

import inspect
from functools import partial

import pytest
from protosurgeon.cli.parser import make_app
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

X = normal(2, 3)
W = normal(3, 3)
IMAGE = normal(2, 8, 8, 3)
A = TESTDATA / "a.pb"
FLOAT32 = tf.float32.as_datatype_enum

# These are the arguments that the freezers require, and that most calls leave empty.
UNUSED = {
    "input_checkpoint": "",
    "restore_op_name": "",
    "filename_tensor_name": "",
    "output_graph": "",
    "clear_devices": True,
    "initializer_nodes": "",
}


def freeze_files(**arguments):
    no_files = {"input_graph": "", "input_saver": "", "input_binary": True}
    return tf_tools.freeze_graph(**UNUSED | no_files | arguments)


def positional_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(one.name, one.default) for one in parameters if one.kind != one.KEYWORD_ONLY]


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
    ours = getattr(tf_tools, theirs.__name__)
    assert positional_parameters(ours) == positional_parameters(theirs)


def two_layers(resource=False):
    hidden = placeholder() @ variable("a", W, resource)
    tf.matmul(hidden, variable("b", W * 2, resource), name="y")


@pytest.mark.parametrize("source", ["--input_graph=g.pbtxt", "--input_meta_graph=model.meta"])
@pytest.mark.parametrize(
    "flag",
    ["--variable_names_whitelist=a", "--variable_names_blacklist=b", "--variable_names_denylist=b"],
)
def test_freeze_graph_with_its_lists(source, flag, tmp_path):
    checkpoint(tmp_path, two_layers)
    (tmp_path / "g.pbtxt").write_text(str(build(two_layers)))
    files = ["--input_checkpoint", "model", "--output_graph=f.pb"]
    others = ["--output_node_names=y", "--input_binary=False", "--clear_devices"]
    assert cli("freeze_graph", source, flag, *files, *others, cwd=tmp_path).returncode == 0
    frozen = graph_def_of(tmp_path / "f.pb")
    assert [node.name for node in frozen.node if "Variable" in node.op] == ["b"]
    assert_close(run(frozen, "y", {"x": X, "b": W}), X @ W @ W)


def test_freeze_graph_with_a_saver_and_initializer_nodes(tmp_path):
    renamed = {}

    def make():
        renamed["stored"] = variable("a", W)
        tf.multiply(placeholder() @ renamed["stored"], variable("late", 5.0), name="y")

    prefix = checkpoint(tmp_path, make, var_list=renamed)
    meta = tf.MetaGraphDef.FromString(prefix.with_suffix(".meta").read_bytes())
    (tmp_path / "g.pb").write_bytes(meta.graph_def.SerializeToString())
    (tmp_path / "saver.pb").write_bytes(meta.saver_def.SerializeToString())
    frozen = freeze_files(
        input_graph=str(tmp_path / "g.pb"),
        input_saver=str(tmp_path / "saver.pb"),
        input_checkpoint=str(prefix),
        output_node_names="y",
        initializer_nodes="late/Assign",
    )
    assert_close(run(frozen, "y", {"x": X}), X @ W * 5)


@pytest.fixture
def saved_model(tmp_path):
    """Returns the folder of a SavedModel that multiplies its input by W."""
    w = tf2.Variable(W)
    return str(saved_module(tmp_path, lambda x: x @ w, tf.TensorSpec([None, 3], name="x"), w=w))


def test_freeze_graph_from_a_saved_model(saved_model):
    output = "StatefulPartitionedCall"
    frozen = freeze_files(input_saved_model_dir=saved_model, output_node_names=output)
    assert_close(run(frozen, output, {"serving_default_x": X}), X @ W)


def test_an_edited_graph_is_frozen_with_a_saved_models_values(saved_model):
    edited = ps.load(saved_model).graph
    edited.add("Neg", "StatefulPartitionedCall", name="y")
    frozen = tf_tools.freeze_graph_with_def_protos(
        input_graph_def=edited.to_graph_def(),
        input_saver_def=None,
        output_node_names="y",
        input_saved_model_dir=saved_model,
        **UNUSED,
    )
    assert_close(run(frozen, "y", {"serving_default_x": X}), -X @ W)


@pytest.mark.parametrize("resource", [False, True])
def test_from_a_live_session(resource):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        two_layers(resource)
        session.run(tf.global_variables_initializer())
        variable("never_initialized", 1.0)
        session.run(tf.global_variables()[0].assign(W * 3))
        before = graph.as_graph_def()
        frozen = tf_tools.convert_variables_to_constants(session, before, ["y"])
        assert graph.as_graph_def() == before
    assert_close(run(frozen, "y", {"x": X}), X @ W @ W * 6)


def test_a_pipeline_is_frozen_and_then_stripped(tmp_path):
    def make():
        dataset = tf.data.Dataset.from_tensors((X, [1, 0]))
        x, ids = tf.data.make_one_shot_iterator(dataset).get_next()
        tf.gather(x @ variable("w", W), ids, name="y")

    frozen = freeze_files(input_checkpoint=str(checkpoint(tmp_path, make)), output_node_names="y")
    feeds = {"IteratorGetNext:0": -X, "IteratorGetNext:1": [1, 1]}
    stripped = tf_tools.strip_unused(frozen, list(feeds), ["y"], FLOAT32)
    assert_close(run(stripped, "y", feeds), -X[[1, 1]] @ W)


def test_functions_versions_and_checked_values_survive():
    def make():
        x = tf.check_numerics(placeholder(), "")
        phase = placeholder("keras_learning_phase", (), "bool")
        y = tf.cond(x[0, 0] > 0, lambda: tf.exp(x), lambda: -x)
        tf.identity(tf.cond(phase, lambda: y * 0, lambda: y), name="y")

    source = build(make, v1_flow=False)
    feeds = {"x": X, "keras_learning_phase": False}
    expected = run(source, "y", feeds)
    extracted = tf_tools.extract_sub_graph(source, ["y"])
    cleaned = tf_tools.remove_training_nodes(source)
    for result in (extracted, cleaned):
        assert result.versions == source.versions
        assert_close(run(result, "y", feeds), expected)
    assert "CheckNumerics" not in ops_of(cleaned)
    optimized = tf_tools.optimize_for_inference(source, ["x"], ["y"], FLOAT32)
    assert_close(run(optimized, "y", {"x": X}), expected)


FLAGS = {
    "optimize_for_inference": [
        f"--input={A}",
        "--output=o.pb",
        "--input_names=image",
        "--output_names=logits",
        "--frozen_graph=True",
    ],
    "strip_unused": [
        f"--input_graph={A}",
        "--input_binary",
        "--output_graph=o.pb",
        "--output_node_names=logits",
    ],
    "transform_graph": [
        f"--in_graph={A}",
        "--out_graph=o.pb",
        "--outputs=logits:0",
        "--transforms=fold_old_batch_norms",
    ],
}


@pytest.mark.parametrize("command", FLAGS)
def test_the_commands(command, tmp_path):
    assert cli(command, *FLAGS[command], cwd=tmp_path).returncode == 0
    result = tmp_path / "o.pb"
    assert_close(run(result, "logits", {"image": IMAGE}), run(A, "logits", {"image": IMAGE}))
    keeps_batch_norm = "FusedBatchNormV3" in ops_of(result)
    assert keeps_batch_norm == (command == "strip_unused")


def test_summarize_graph():
    summarized = cli("summarize_graph", f"--in_graph={A}", "--print_structure=true")
    assert "conv/Conv2D = Conv2D(" in summarized.stdout


@pytest.mark.parametrize("flag", ["--print_structur", "--print_structure=maybe"])
def test_a_mistyped_flag_or_switch_is_refused(flag):
    assert cli("summarize_graph", f"--in_graph={A}", flag).returncode == 2


def test_the_drop_ins_have_their_own_heading_in_the_help():
    _, _, under_heading = cli("--help").stdout.partition("TensorFlow's tools")
    assert "freeze_graph" in under_heading


def test_a_saver_file_that_is_none_is_refused(tmp_path):
    (tmp_path / "saver.txt").write_text("version: V9")
    inputs = ["--input_saver=saver.txt", f"--input_checkpoint={TESTDATA / 'run1'}"]
    outputs = ["--output_node_names=logits", "--output_graph=f.pb"]
    done = cli("freeze_graph", *inputs, *outputs, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "line 1" in done.stderr


def calling_python():
    product = tf.matmul(placeholder(), variable("w", W))
    tf.identity(tf.numpy_function(lambda x: x * 2, [product], tf.float32, name="double"), name="y")


def test_a_py_func_stays_only_where_its_session_lives(tmp_path):
    with tf.Session(graph=tf.Graph()) as session:
        calling_python()
        session.run(tf.global_variables_initializer())
        frozen = tf_tools.convert_variables_to_constants(session, session.graph_def, ["y"])
        assert_close(run(frozen, "y", {"x": X}), X @ W * 2)

    prefix = str(checkpoint(tmp_path, calling_python))
    with pytest.raises(ps.SurgeryError, match=r"'double' \(PyFunc\)"):
        freeze_files(input_checkpoint=prefix, output_node_names="y")
    with pytest.raises(ps.SurgeryError, match=r"'double' \(PyFunc\).*--inputs double:0"):
        ps.freeze(prefix, outputs="y")
    assert_close(run(ps.freeze(prefix, inputs="double:0", outputs="y"), "y", {"double": X}), X)


def test_freeze_finds_a_py_func_inside_a_branch():
    def make():
        x = placeholder()
        calling = partial(tf.py_function, lambda x: x, [x], tf.float32, name="inner")
        tf.identity(tf.cond(x[0, 0] > 0, calling, lambda: x), name="y")

    with pytest.raises(ps.SurgeryError, match=r"'inner.*' \(EagerPyFunc\) inside 'cond'"):
        ps.freeze(build(make, v1_flow=False), outputs="y")


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Returns an address in TensorFlow's file system in memory. No local file may come of it."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    address = f"ram://{tmp_path.name}"
    tf.io.gfile.makedirs(address)
    yield address
    assert not list((tmp_path / "cwd").iterdir())


def upload(folder, address):
    for path in sorted(folder.rglob("*")):
        destination = f"{address}/{path.relative_to(folder).as_posix()}"
        if path.is_dir():
            tf.io.gfile.makedirs(destination)
        else:
            tf.io.gfile.copy(str(path), destination)


def download(address):
    with tf.io.gfile.GFile(address, "rb") as file:
        return tf.GraphDef.FromString(file.read())


def test_freeze_graph_reads_and_writes_addresses(remote, tmp_path):
    checkpoint(tmp_path / "up/run", lambda: tf.matmul(placeholder(), variable("w", W), name="y"))
    ps.save(tmp_path / "up/run", tmp_path / "up/served", format="saved-model")
    upload(tmp_path / "up", remote)
    for source in (
        {"input_checkpoint": f"{remote}/run/model"},
        {"input_checkpoint": f"{remote}/run/model", "input_meta_graph": f"{remote}/run/model.meta"},
        {"input_saved_model_dir": f"{remote}/served/"},
    ):
        freeze_files(**source, output_node_names="y", output_graph=f"{remote}/f.pb")
        assert_close(run(download(f"{remote}/f.pb"), "y", {"x": X}), X @ W)
        tf.io.gfile.remove(f"{remote}/f.pb")
    with pytest.raises(ps.SurgeryError, match=f"no model at '{remote}/run/other'"):
        freeze_files(input_checkpoint=f"{remote}/run/other", output_node_names="y")


@pytest.mark.parametrize(
    "command",
    [
        "strip_unused --input_graph={0}/f.pb --output_graph={0}/o.pb --output_node_names=y",
        "optimize_for_inference --input={0}/f.pb --output={0}/o.pb --output_names=y",
        "transform_graph --in_graph={0}/f.pb --out_graph={0}/o.pb --transforms=fold_constants",
    ],
)
def test_the_commands_read_and_write_addresses(command, remote):
    with tf.io.gfile.GFile(f"{remote}/f.pb", "wb") as file:
        file.write(build(lambda: tf.matmul(placeholder(), W, name="y")).SerializeToString())
    arguments = command.format(remote).split()
    make_app(arguments)(arguments, standalone_mode=False)
    assert_close(run(download(f"{remote}/o.pb"), "y", {"x": X}), X @ W)


def test_other_verbs_refuse_an_address(remote):
    with pytest.raises(ps.SurgeryError, match="not a local path"):
        ps.convert(A, output=f"{remote}/x.pb")
