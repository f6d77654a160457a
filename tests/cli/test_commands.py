import json

import pytest
from support import TESTDATA, cli, parse

import protosurgeon as ps

A, B = TESTDATA / "a.pb", TESTDATA / "b.pb"


def test_merge_writes_merged_pb_and_replaces_it_only_by_force(tmp_path):
    assert "Wrote merged.pb" in cli("merge", A, B, cwd=tmp_path).stdout
    first = (tmp_path / "merged.pb").read_bytes()
    refused = cli("merge", A, A, cwd=tmp_path)
    assert (refused.returncode, (tmp_path / "merged.pb").read_bytes()) == (2, first)
    assert "--force" in refused.stderr
    assert cli("merge", A, A, "-o", "merged.pb", cwd=tmp_path).returncode == 0
    assert cli("merge", A, B, "--force", cwd=tmp_path).returncode == 0
    assert (tmp_path / "merged.pb").read_bytes() == first


def test_a_verified_merge_prints_json_and_no_log_noise(tmp_path):
    done = cli(
        "merge", A, B, "--share", "image", "--combine", "sum", "--verify", "--json", cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["verification"]["ok"]


def test_findings_exit_1(tmp_path):
    ps.save(parse('node { name: "n" op: "NoOp" input: "^gone" }'), tmp_path / "broken.pb")
    checked = cli("check", tmp_path / "broken.pb", "--json")
    assert (checked.returncode, json.loads(checked.stdout)["faults"][0]["kind"]) == (
        1,
        "dangling input",
    )
    assert (cli("check", A).returncode, cli("verify", A, B).returncode) == (0, 1)


@pytest.mark.parametrize(
    "line",
    [
        ["inspect", "missing.pb"],
        ["convert", A],
        ["convert", A, "-o", A],
        ["convert", A, "-o", "/dev/null", "--format", "pb"],
        ["merge", A],
        ["merge", A, B, "--input-shape", "a/image=1x2"],
        ["merge", A, B, "--set", "a/image=maybe"],
    ],
)
def test_refusals_exit_2_in_one_line(line, tmp_path):
    done = cli(*line, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert not list(tmp_path.iterdir())


def test_names_from_a_model_cannot_command_the_terminal(tmp_path):
    (tmp_path / "g.pbtxt").write_text(
        r'node { name: "\033[2J[red]x" op: "Mine" device: "\033]0;title" }'
    )
    for line in (["inspect"], ["inspect", "--nodes", "*"], ["check"], ["inspect", "--nodes", "x"]):
        done = cli(*line, tmp_path / "g.pbtxt")
        assert "\\x1b[2J[red]x" in done.stdout + done.stderr
        assert "\x1b" not in done.stdout + done.stderr
