"""Every command refuses bad input in a few words, and touches no output."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import hostile_graphs
import pytest
from support import TESTDATA, build, cli, ops_of, placeholder, tf

import protosurgeon as ps
from protosurgeon.passes.control_flow import unroll
from protosurgeon.runtime import session

GOOD = TESTDATA / "a.pb"
GIB = 2**30
PROTOSURGEON = [sys.executable, "-m", "protosurgeon.cli"]

# These are the arguments that each command needs after its first model.
ARGUMENTS = {
    "inspect": [],
    "check": [],
    "verify": [GOOD],
    "diff": [GOOD],
    "draw": ["-o", "out.dot"],
    "merge": [GOOD, "-o", "out.pb"],
    "ensemble": [GOOD, "-o", "out.pb"],
    "convert": ["-o", "out.pb"],
    "freeze": ["-o", "out.pb"],
    "unfreeze": ["-o", "out.pb"],
    "extract": ["-o", "out.pb"],
    "optimize": ["-o", "out.pb"],
    "transform": ["--transforms", "fold_constants", "-o", "out.pb"],
    "export": ["--target", "tf1.7", "-o", "out.pb"],
}
TO_FILE = ["-o", "out.pb"]
TO_FOLDER = ["-o", "out", "--format", "checkpoint", "--force"]


def commands_but(*left_out):
    return [command for command in ARGUMENTS if command not in left_out]


def capped(limit, size, *arguments, cwd):
    """Runs the command line with one of its resources limited."""
    # numpy would reserve memory for every core.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        [*PROTOSURGEON, *arguments],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment,
        preexec_fn=lambda: resource.setrlimit(limit, (size, size)),
        timeout=100,
    )


def files_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def assert_refused(done, cause):
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr


@pytest.fixture
def old_outputs(tmp_path):
    """Writes the file out.pb and the checkpoint out/, and returns all their bytes."""
    (tmp_path / "out.pb").write_text("the old output")
    shutil.copytree(TESTDATA / "run2", tmp_path / "out")
    return files_in(tmp_path)


@pytest.mark.parametrize("command", ARGUMENTS)
def test_a_file_that_is_cut_short(command, tmp_path):
    (tmp_path / "cut.pb").write_bytes(GOOD.read_bytes()[:1000])
    (tmp_path / "out.pb").write_text("the old output")
    before = files_in(tmp_path)
    done = cli(command, "cut.pb", *ARGUMENTS[command], cwd=tmp_path)
    assert_refused(done, "'cut.pb' is not a TensorFlow model, or is truncated")
    assert done.stdout == ""
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("command", commands_but("verify", "export", "unfreeze"))
def test_a_tiny_constant_that_claims_a_terabyte_is_never_unpacked(command, tmp_path):
    (tmp_path / "big.pb").write_bytes(hostile_graphs.terabyte().SerializeToString())
    others = ["big.pb" if argument == GOOD else argument for argument in ARGUMENTS[command]]
    done = capped(resource.RLIMIT_DATA, GIB, command, "big.pb", *others, cwd=tmp_path)
    assert done.stderr == ""
    assert done.returncode == 0


VERIFY = ["verify", "small.pb"]
RUNNING = [VERIFY, ["export", "--target", "tf1.7"], ["export", "--target", "onnx", "--no-verify"]]
IMPORTING = [["convert", "--add-shapes", "-o", "out.pb"], *RUNNING]
INLINING = [["freeze"], ["optimize"], *IMPORTING]


@pytest.mark.parametrize(
    ("graph", "line", "cause"),
    [
        ("terabyte", ["unfreeze", "--only", "big"], "'big'"),
        *[("terabyte", line, "'big'") for line in RUNNING],
        *[("recursive", line, "calls itself") for line in INLINING],
        *[("multiplying", line, "over 500,000 nodes") for line in INLINING],
        *[("countless_inputs", line, "over 1,000,000 inputs") for line in IMPORTING],
        ("deep_calls", VERIFY, "over 200 deep"),
        ("deep_attrs", ["inspect"], "100 levels"),
    ],
)
def test_unbounded_work_is_refused_in_little_memory(graph, line, cause, tmp_path):
    make_graph = getattr(hostile_graphs, graph)
    (tmp_path / "small.pb").write_text(str(make_graph()))
    command, *others = line
    done = capped(resource.RLIMIT_DATA, GIB, command, "small.pb", *others, cwd=tmp_path)
    assert_refused(done, cause)
    assert [path.name for path in tmp_path.iterdir()] == ["small.pb"]


def test_a_function_that_calls_itself_in_a_branch_is_left_as_it_is():
    assert "StatelessIf" in ops_of(ps.optimize(hostile_graphs.recursive_in_a_branch()))


@pytest.mark.slow
@pytest.mark.parametrize("v1_flow", [True, False])
def test_loops_that_multiply_are_not_unrolled(v1_flow, monkeypatch):
    monkeypatch.setattr(unroll, "MAX_ADDED_NODES", 2000)
    with pytest.raises(ps.SurgeryError, match="too long to unroll"):
        ps.export(hostile_graphs.nested_loops(50, v1_flow), target="unity", outputs="y")


def test_an_endless_run_is_given_up_once(monkeypatch):
    monkeypatch.setattr(session, "RUN_TIMEOUT_SECONDS", 1)
    endless = hostile_graphs.nested_loops(2**31 - 1, v1_flow=True)
    with pytest.raises(ps.SurgeryError, match="takes over 1 seconds") as refusal:
        ps.verify(endless, endless, outputs="y")
    assert not isinstance(refusal.value, ps.RunError)


def without_privilege():
    """Returns the start of a command line that file permissions apply to, even for root."""
    if os.geteuid() != 0:
        return []
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    if not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("root may write anywhere, and cannot give that up here")
    return prefix


@pytest.mark.parametrize("output", [["-o", "out/model.meta"], TO_FOLDER])
def test_a_read_only_folder_keeps_the_old_output(output, old_outputs, tmp_path):
    (tmp_path / "out").chmod(0o555)
    command = [*without_privilege(), *PROTOSURGEON, "convert", TESTDATA / "run1", *output]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert_refused(done, "Permission denied")
    assert files_in(tmp_path) == old_outputs


@pytest.mark.parametrize("output", [TO_FILE, TO_FOLDER])
def test_a_full_disk_leaves_the_old_output(output, old_outputs, tmp_path):
    line = ["merge", TESTDATA / "run1", GOOD, *output]
    done = capped(resource.RLIMIT_FSIZE, 2000, *line, cwd=tmp_path)
    assert_refused(done, "File too large")
    assert files_in(tmp_path) == old_outputs


SIGNAL_AT_THE_FIRST_RENAME = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
renames = []
def stop_at_the_first_rename(event, arguments):
    if event == "os.rename" and ".protosurgeon-" in str(arguments) and not renames:
        renames.append(arguments)
        signal.raise_signal({number})
sys.addaudithook(stop_at_the_first_rename)
import protosurgeon.cli.__main__
"""


def merge_until(stop, output, folder):
    code = SIGNAL_AT_THE_FIRST_RENAME.format(number=stop.value)
    command = [sys.executable, "-c", code, "merge", TESTDATA / "run1", GOOD, *output]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, check=False)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("output", [TO_FILE, TO_FOLDER])
def test_an_interrupted_write_leaves_only_the_old_output(output, old_outputs, tmp_path):
    assert merge_until(signal.SIGINT, output, tmp_path).returncode == 128 + signal.SIGINT
    assert files_in(tmp_path) == old_outputs


@pytest.mark.parametrize("output", [TO_FILE, TO_FOLDER])
def test_a_killed_write_leaves_the_old_output_beside_its_draft(output, old_outputs, tmp_path):
    assert merge_until(signal.SIGKILL, output, tmp_path).returncode == -signal.SIGKILL
    assert old_outputs.items() < files_in(tmp_path).items()


POINTER = b"version https://git-lfs.github.com/spec/v1\n"
DAMAGE = {
    "lacks its .index": lambda index, data: index.unlink(),
    "lacks its .data": lambda index, data: data.unlink(),
    "index' is a Git LFS pointer": lambda index, data: index.write_bytes(POINTER),
    "00001' is a Git LFS pointer": lambda index, data: data.write_bytes(POINTER),
    "truncated or corrupt": lambda index, data: data.write_bytes(data.read_bytes()[::-1]),
}
READING_VALUES = [
    ps.check,
    ps.freeze,
    ps.optimize,
    lambda model: ps.merge([model, GOOD], output=model.with_name("out.pb")),
    lambda model: ps.export(model, target="tf1.7"),
    lambda model: ps.verify(TESTDATA / "run1", model),
]


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("format", ["checkpoint", "saved-model"])
def test_a_damaged_checkpoint(cause, format, tmp_path):
    ps.convert(TESTDATA / "run1", output=tmp_path / "model", format=format)
    (index,) = tmp_path.rglob("*.index")
    (data,) = tmp_path.rglob("*.data-*")
    DAMAGE[cause](index, data)
    for verb in READING_VALUES:
        with pytest.raises(ps.SurgeryError, match=cause):
            verb(tmp_path / "model")


def test_a_checkpoint_of_another_model_is_no_difference_but_a_refusal(tmp_path):
    model = TESTDATA / "run1"
    other = tmp_path / "other"
    ps.unfreeze(GOOD, output=other)
    with pytest.raises(ps.SurgeryError, match="If that is not this graph's checkpoint"):
        ps.verify(model, model, checkpoint=[None, other])
    with pytest.raises(ps.SurgeryError, match="If that is not this graph's checkpoint"):
        ps.check(model, checkpoint=other)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a" * 300, "too long"), ("~nobody-at-all.pb", "no model"), ("link.pb", "link to 'gone'")],
)
def test_odd_paths(name, cause, tmp_path):
    (tmp_path / "link.pb").symlink_to("gone")
    assert_refused(cli("merge", name, GOOD, cwd=tmp_path), cause)


@pytest.fixture
def without_graph(tmp_path):
    """Returns the folder of a checkpoint that has no .meta."""
    no_meta = shutil.ignore_patterns("*.meta")
    return shutil.copytree(TESTDATA / "run1", tmp_path / "run", ignore=no_meta)


@pytest.mark.parametrize("command", commands_but("inspect"))
def test_a_checkpoint_without_its_graph_is_no_empty_model(command, without_graph, tmp_path):
    before = files_in(tmp_path)
    done = cli(command, without_graph, *ARGUMENTS[command], cwd=tmp_path)
    assert_refused(done, "has no graph")
    assert files_in(tmp_path) == before


def test_a_checkpoint_without_its_graph_is_saved_over_itself_only_by_force(without_graph):
    model = ps.load(without_graph)
    before = {name: array.tolist() for name, array in model.weights.items()}
    with pytest.raises(ps.SurgeryError, match="--force"):
        ps.save(model, without_graph, format="checkpoint")
    with pytest.raises(ps.SurgeryError, match="has no graph"):
        ps.save(model, without_graph, format="saved-model", force=True)
    ps.save(model, without_graph, format="checkpoint", force=True)
    after = {name: array.tolist() for name, array in ps.load(without_graph).weights.items()}
    assert before
    assert after == before


def test_no_file_of_an_input_is_replaced_unasked(tmp_path):
    run = shutil.copytree(TESTDATA / "run1", tmp_path / "run")
    picture = shutil.copy(GOOD, tmp_path / "model.dot")
    with pytest.raises(ps.SurgeryError, match="is an input"):
        ps.freeze(run, output=run / "model.index", format="pb")
    with pytest.raises(ps.SurgeryError, match="is the model itself"):
        ps.draw(picture, output=picture)


def test_a_default_name_is_not_written_through_a_link(tmp_path):
    (tmp_path / "optimized.pb").symlink_to("elsewhere.pb")
    assert_refused(cli("optimize", GOOD, cwd=tmp_path), "exists already")
    assert not files_in(tmp_path)


def test_linked_weights_are_read_only_on_request_or_in_a_cache(tmp_path):
    for file in (TESTDATA / "run1").iterdir():
        (tmp_path / file.name).symlink_to(file)
    assert ps.check(tmp_path) == []

    (tmp_path / "model.meta").unlink()
    shutil.copy(TESTDATA / "run1/model.meta", tmp_path)
    with pytest.raises(ps.SurgeryError, match="leads out of the model's folder"):
        ps.freeze(tmp_path)
    on_request = ps.freeze(tmp_path, checkpoint=tmp_path / "model")
    assert not ps.diff(on_request, ps.freeze(TESTDATA / "run1"))


@pytest.mark.parametrize(
    ("copy", "cause"),
    [("flags.json", "link that leads out"), ("../flags.json", "is not part of a model")],
)
def test_side_files_neither_leak_nor_replace_those_of_the_user(copy, cause, tmp_path):
    run = shutil.copytree(TESTDATA / "run2", tmp_path / "run")
    out = tmp_path / "out"
    out.mkdir()
    for folder in (tmp_path, out):
        (folder / "flags.json").write_text(folder.name)
    (run / "flags.json").symlink_to(tmp_path / "flags.json")
    before = files_in(tmp_path)
    with pytest.raises(ps.SurgeryError, match=cause):
        ps.ensemble([run, run], outputs="logits", copy=copy, output=out, force=True)
    assert files_in(tmp_path) == before


def test_a_checkpoint_is_not_hidden_behind_a_saved_model(tmp_path):
    ps.convert(TESTDATA / "run1", output=tmp_path, format="saved-model")
    with pytest.raises(ps.SurgeryError, match="would be loaded instead of a checkpoint"):
        ps.convert(TESTDATA / "run2", output=tmp_path, format="checkpoint", force=True)


def test_a_report_that_cannot_be_printed_is_not_taken_for_a_difference():
    command = [*PROTOSURGEON, "diff", GOOD, GOOD]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert_refused(done, "its report cannot be printed")


@pytest.mark.slow
@pytest.mark.parametrize("line", [["verify", "big.pb"], ["unfreeze", "--only", "big"]])
def test_running_out_of_memory_is_a_refusal(line, tmp_path):
    def make():
        tf.add(placeholder(shape=[1]), tf.constant(2.0, shape=[2], name="big"))

    graph_def = build(make)
    graph_def.node[1].attr["value"].tensor.tensor_shape.dim[0].size = 400_000_000
    (tmp_path / "big.pb").write_bytes(graph_def.SerializeToString())
    command, *others = line
    done = capped(resource.RLIMIT_DATA, 3 * GIB, command, "big.pb", *others, cwd=tmp_path)
    assert_refused(done, "not enough memory")


@pytest.mark.parametrize(
    "make",
    [
        lambda: placeholder(shape=(None, 2**31, 3)),
        lambda: placeholder(shape=[1]) * tf.fill([10**6, 10**6], 2.0),
        lambda: placeholder(shape=[1]) * tf.broadcast_to([2.0], [10**6, 10**6]),
    ],
)
def test_a_converter_is_not_handed_a_terabyte_to_fill(make):
    with pytest.raises(ps.SurgeryError, match="GiB, and the limit is 2"):
        ps.export(build(lambda: tf.abs(make(), name="y")), target="litert", verify=False)


def test_an_archive_with_a_corrupt_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("config.json", "{}")
        archive.filelist[0].extract_version = 200
    with pytest.raises(ps.SurgeryError, match="corrupt"):
        ps.inspect(tmp_path / "m.keras")


def test_an_object_that_is_no_model():
    with pytest.raises(ps.SurgeryError, match="not a Module"):
        ps.freeze(tf.Module())
