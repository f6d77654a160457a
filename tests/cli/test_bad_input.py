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
COMMANDS = {
    "inspect": [],
    "check": [],
    "verify": [GOOD],
    "diff": [GOOD],
    "draw": ["-o", "out.dot"],
    **{command: [GOOD, "-o", "out.pb"] for command in ("merge", "ensemble")},
    **{
        command: ["-o", "out.pb"]
        for command in ("convert", "freeze", "unfreeze", "extract", "optimize")
    },
    "transform": ["--transforms", "fold_constants", "-o", "out.pb"],
    "export": ["--target", "tf1.7", "-o", "out.pb"],
}


def capped(limit, size, *arguments, cwd):
    command = [sys.executable, "-m", "protosurgeon.cli", *map(str, arguments)]
    cap = lambda: resource.setrlimit(limit, (size, size))
    environment = {
        **os.environ,
        "OPENBLAS_NUM_THREADS": "1",
    }  # else numpy reserves memory for every core
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment,
        preexec_fn=cap,
        timeout=100,
    )


def files_in(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_that_is_cut_short(command, tmp_path):
    (tmp_path / "cut.pb").write_bytes(GOOD.read_bytes()[:1000])
    (tmp_path / "out.pb").write_text("the old output")
    before = files_in(tmp_path)
    done = cli(command, "cut.pb", *COMMANDS[command], cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "'cut.pb' is not a TensorFlow model, or is cut short" in done.stderr
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    "command", [name for name in COMMANDS if name not in ("verify", "export", "unfreeze")]
)
def test_a_tiny_constant_that_claims_a_terabyte_is_never_unpacked(command, tmp_path):
    (tmp_path / "big.pb").write_bytes(hostile_graphs.terabyte().SerializeToString())
    others = ["big.pb" if argument == GOOD else argument for argument in COMMANDS[command]]
    done = capped(resource.RLIMIT_DATA, 2**30, command, "big.pb", *others, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


RUNNING = [
    ["verify", "small.pb"],
    ["export", "--target", "tf1.7"],
    ["export", "--target", "onnx", "--no-verify"],
]
INLINING = [["freeze"], ["optimize"], ["convert", "--add-shapes", "-o", "out.pb"], *RUNNING]


@pytest.mark.parametrize(
    ("graph", "command", "cause"),
    [
        *(("terabyte", command, "'big'") for command in [["unfreeze", "--only", "big"], *RUNNING]),
        *(("recursive", command, "calls itself") for command in INLINING),
        *(("multiplying", command, "over 5,000,000 nodes") for command in INLINING),
        *(("countless_inputs", command, "over 1,000,000 inputs") for command in INLINING[2:]),
        ("deep_calls", RUNNING[0], "over 200 deep"),
        ("deep_attrs", ["inspect"], "100 levels"),
    ],
)
def test_unbounded_work_is_refused_in_little_memory(graph, command, cause, tmp_path):
    (tmp_path / "small.pb").write_text(str(getattr(hostile_graphs, graph)()))
    done = capped(resource.RLIMIT_DATA, 2**30, command[0], "small.pb", *command[1:], cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["small.pb"]


def test_a_function_that_calls_itself_in_a_branch_is_left_as_it_is():
    assert "StatelessIf" in ops_of(ps.optimize(hostile_graphs.recursive_in_a_branch()))


@pytest.mark.parametrize("v1_flow", [True, False])
def test_loops_that_multiply_are_not_unrolled(v1_flow, monkeypatch):
    monkeypatch.setattr(unroll, "MAX_NODES", 2000)
    with pytest.raises(ps.SurgeryError, match="too long to unroll"):
        ps.export(hostile_graphs.nested_loops(30, v1_flow), target="unity", outputs="y")


def test_an_endless_run_is_given_up_once(monkeypatch):
    monkeypatch.setattr(session, "RUN_TIMEOUT_SECONDS", 1)
    with pytest.raises(ps.SurgeryError, match="takes over 1 seconds") as refusal:
        ps.verify(*[hostile_graphs.nested_loops(2**31 - 1, v1_flow=True)] * 2, outputs="y")
    assert not isinstance(refusal.value, ps.RunError)


@pytest.mark.parametrize(
    "output", [["-o", "out/model.meta"], ["-o", "out", "--format", "checkpoint", "--force"]]
)
def test_a_read_only_folder_keeps_the_old_output(output, tmp_path):
    shutil.copytree(TESTDATA / "run2", tmp_path / "out")
    (tmp_path / "out").chmod(0o555)
    before = files_in(tmp_path)
    unprivileged = (
        ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        if os.geteuid() == 0
        else []
    )
    if unprivileged and not (
        shutil.which("setpriv") and subprocess.run([*unprivileged, "true"]).returncode == 0
    ):
        pytest.skip("root may write anywhere, and cannot give that up here")
    command = [
        *unprivileged,
        sys.executable,
        "-m",
        "protosurgeon.cli",
        "convert",
        TESTDATA / "run1",
        *output,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Permission denied" in done.stderr
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    "output", [["-o", "out.pb"], ["-o", "out", "--format", "checkpoint", "--force"]]
)
def test_a_full_disk_leaves_the_old_output(output, tmp_path):
    (tmp_path / "out.pb").write_text("the old output")
    shutil.copytree(TESTDATA / "run2", tmp_path / "out")
    before = files_in(tmp_path)
    done = capped(
        resource.RLIMIT_FSIZE, 2000, "merge", TESTDATA / "run1", GOOD, *output, cwd=tmp_path
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "File too large" in done.stderr
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize(
    "output", [["-o", "out.pb"], ["-o", "out", "--format", "checkpoint", "--force"]]
)
def test_a_signal_during_a_write_leaves_the_old_output(stop, output, tmp_path):
    (tmp_path / "out.pb").write_text("the old output")
    shutil.copytree(TESTDATA / "run2", tmp_path / "out")
    before = files_in(tmp_path)
    interrupted = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
renames = []
def stop_at_the_first_rename(event, arguments):
    if event == "os.rename" and ".protosurgeon-" in f"{{arguments}}" and not renames:
        renames.append(arguments)
        signal.raise_signal({stop.value})
sys.addaudithook(stop_at_the_first_rename)
import protosurgeon.cli.__main__
"""
    command = [sys.executable, "-c", interrupted, "merge", TESTDATA / "run1", GOOD, *output]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert done.returncode == (130 if stop == signal.SIGINT else -stop)
    assert "Traceback" not in done.stderr
    after = files_in(tmp_path)
    assert after == before if stop == signal.SIGINT else before.items() < after.items()


POINTER = b"version https://git-lfs.github.com/spec/v1\n"
DAMAGE = {
    "lacks its .index": lambda files: files["index"].unlink(),
    "lacks its .data": lambda files: files["data"].unlink(),
    "index' is a Git LFS pointer": lambda files: files["index"].write_bytes(POINTER),
    "00001' is a Git LFS pointer": lambda files: files["data"].write_bytes(POINTER),
    "cut short or corrupt": lambda files: files["data"].write_bytes(
        files["data"].read_bytes()[::-1]
    ),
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
    DAMAGE[cause]({kind: next(tmp_path.rglob(f"*.{kind}*")) for kind in ("index", "data")})
    for verb in READING_VALUES:
        with pytest.raises(ps.SurgeryError, match=cause):
            verb(tmp_path / "model")


def test_a_checkpoint_of_another_model_is_no_difference_but_a_refusal(tmp_path):
    ps.unfreeze(GOOD, output=tmp_path / "other")
    with pytest.raises(ps.SurgeryError, match="Is that the checkpoint of this graph"):
        ps.verify(*[TESTDATA / "run1"] * 2, checkpoint=[None, tmp_path / "other"])
    with pytest.raises(ps.SurgeryError, match="Is that the checkpoint of this graph"):
        ps.check(TESTDATA / "run1", checkpoint=tmp_path / "other")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a" * 300, "too long"), ("~nobody-at-all.pb", "no model"), ("link.pb", "link to 'gone'")],
)
def test_odd_paths(name, cause, tmp_path):
    (tmp_path / "link.pb").symlink_to("gone")
    done = cli("merge", name, GOOD, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "inspect"])
def test_a_checkpoint_without_its_graph_is_not_taken_for_an_empty_model(command, tmp_path):
    shutil.copytree(TESTDATA / "run1", tmp_path / "run", ignore=shutil.ignore_patterns("*.meta"))
    before = files_in(tmp_path)
    done = cli(command, "run", *COMMANDS[command], cwd=tmp_path)
    assert (done.returncode, files_in(tmp_path)) == (2, before)
    assert "has no graph" in done.stderr


def test_a_checkpoint_without_its_graph_is_not_saved_over_itself(tmp_path):
    shutil.copytree(TESTDATA / "run1", tmp_path / "run", ignore=shutil.ignore_patterns("*.meta"))
    with pytest.raises(ps.SurgeryError, match="has no graph"):
        ps.save(ps.load(tmp_path / "run"), tmp_path / "run", format="checkpoint", force=True)


def test_no_file_of_an_input_is_replaced_unasked(tmp_path):
    run = shutil.copytree(TESTDATA / "run1", tmp_path / "run")
    picture = shutil.copy(GOOD, tmp_path / "model.dot")
    with pytest.raises(ps.SurgeryError, match="is an input"):
        ps.freeze(run, output=run / "model.index", format="pb")
    with pytest.raises(ps.SurgeryError, match="is the model itself"):
        ps.draw(picture, output=picture)


def test_a_default_name_is_not_written_through_a_link(tmp_path):
    (tmp_path / "optimized.pb").symlink_to("elsewhere.pb")
    assert "exists already" in cli("optimize", GOOD, cwd=tmp_path).stderr
    assert not files_in(tmp_path)


def test_linked_weights_are_read_only_on_request_or_in_a_cache(tmp_path):
    for file in (TESTDATA / "run1").iterdir():
        (tmp_path / file.name).symlink_to(file)
    assert ps.check(tmp_path) == []
    (tmp_path / "model.meta").unlink()
    shutil.copy(TESTDATA / "run1/model.meta", tmp_path)
    with pytest.raises(ps.SurgeryError, match="leads out of the model's folder"):
        ps.freeze(tmp_path)
    assert not ps.diff(
        ps.freeze(tmp_path, checkpoint=tmp_path / "model"), ps.freeze(TESTDATA / "run1")
    )


def test_side_files_neither_leak_nor_replace_those_of_the_user(tmp_path):
    run = shutil.copytree(TESTDATA / "run2", tmp_path / "run")
    (tmp_path / "out").mkdir()
    for folder in (tmp_path, tmp_path / "out"):
        (folder / "flags.json").write_text(folder.name)
    (run / "flags.json").symlink_to(tmp_path / "flags.json")
    before = files_in(tmp_path)
    for copy, cause in (
        ("flags.json", "link that leads out"),
        ("../flags.json", "belongs to no model"),
    ):
        with pytest.raises(ps.SurgeryError, match=cause):
            ps.ensemble(
                [run, run], outputs="logits", copy=copy, output=tmp_path / "out", force=True
            )
    assert files_in(tmp_path) == before


def test_a_checkpoint_is_not_hidden_behind_a_saved_model(tmp_path):
    ps.convert(TESTDATA / "run1", output=tmp_path, format="saved-model")
    with pytest.raises(ps.SurgeryError, match="would hide a checkpoint"):
        ps.convert(TESTDATA / "run2", output=tmp_path, format="checkpoint", force=True)


def test_a_report_that_cannot_be_printed_is_not_taken_for_a_difference():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "protosurgeon.cli", "diff", GOOD, GOOD]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize("command", [["verify", "big.pb"], ["unfreeze", "--only", "big"]])
def test_running_out_of_memory_is_a_refusal(command, tmp_path):
    graph_def = build(
        lambda: tf.add(placeholder(shape=[1]), tf.constant(2.0, shape=[2], name="big"))
    )
    graph_def.node[1].attr["value"].tensor.tensor_shape.dim[0].size = 400_000_000
    (tmp_path / "big.pb").write_bytes(graph_def.SerializeToString())
    done = capped(resource.RLIMIT_DATA, 3 * 2**30, command[0], "big.pb", *command[1:], cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "not enough memory" in done.stderr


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
