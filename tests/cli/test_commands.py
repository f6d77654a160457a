"""The commands write, print and exit as the manual says."""

import json

import pytest
from support import TESTDATA, cli, parse, python

import protosurgeon as ps

A = TESTDATA / "a.pb"
B = TESTDATA / "b.pb"


def test_merge_writes_merged_pb_and_replaces_it_only_by_force(tmp_path):
    merged = tmp_path / "merged.pb"
    assert "Wrote merged.pb" in cli("merge", A, B, cwd=tmp_path).stdout
    first = merged.read_bytes()

    refused = cli("merge", A, A, cwd=tmp_path)
    assert refused.returncode == 2
    assert "--force" in refused.stderr
    assert merged.read_bytes() == first

    assert cli("merge", A, A, "-o", "merged.pb", cwd=tmp_path).returncode == 0
    assert cli("merge", A, B, "--force", cwd=tmp_path).returncode == 0
    assert merged.read_bytes() == first


@pytest.mark.parametrize(("format", "name"), [("pbtxt", "merged.pbtxt"), ("saved-model", "merged")])
def test_the_default_name_follows_the_format(format, name, tmp_path):
    cli("merge", A, B, "--combine", "sum", "--format", format, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_verified_merge_prints_json_and_no_log_noise(tmp_path):
    flags = ["--share", "image", "--combine", "sum", "--verify", "--json"]
    done = cli("merge", A, B, *flags, cwd=tmp_path)
    assert done.returncode == 0
    assert done.stderr == ""
    assert json.loads(done.stdout)["verification"]["ok"]


def test_findings_exit_1(tmp_path):
    ps.save(parse('node { name: "n" op: "NoOp" input: "^gone" }'), tmp_path / "broken.pb")
    checked = cli("check", tmp_path / "broken.pb", "--json")
    assert checked.returncode == 1
    assert json.loads(checked.stdout)["faults"][0]["kind"] == "dangling input"
    assert cli("check", A).returncode == 0
    assert cli("verify", A, B).returncode == 1


@pytest.mark.parametrize(
    "line",
    [
        ["inspect", "missing.pb"],
        ["check", A, "--outputs", "logit"],
        ["convert", A],
        ["convert", A, "-o", A],
        ["convert", A, "-o", "/dev/null", "--format", "pb"],
        ["merge", A],
        ["merge", A, B, "--combine", "summ"],
        ["merge", A, B, "--input-shape", "a/image=1x2"],
        ["merge", A, B, "--set", "a/image=maybe"],
    ],
)
def test_refusals_exit_2_in_one_line(line, tmp_path):
    done = cli(*line, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stdout == ""
    assert len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_names_from_a_model_cannot_command_the_terminal(tmp_path):
    graph = tmp_path / "g.pbtxt"
    graph.write_text(r'node { name: "\033[2J[red]x" op: "Mine" device: "\033]0;title" }')
    for line in (["inspect"], ["inspect", "--nodes", "*"], ["check"], ["inspect", "--nodes", "x"]):
        done = cli(*line, graph)
        printed = done.stdout + done.stderr
        assert "\\x1b[2J[red]x" in printed
        assert "\x1b" not in printed


def test_windows_does_not_expand_a_glob_into_file_names(tmp_path):
    (tmp_path / "unrelated.txt").touch()
    code = """
import os, sys, types, typer.core
from protosurgeon.cli.app import main
os.chdir(sys.argv.pop())
typer.core.os = types.SimpleNamespace(**vars(os) | {"name": "nt"})
main()
"""
    printed = python(code, "inspect", TESTDATA / "a.pb", "--nodes", "*", tmp_path)
    assert printed == cli("inspect", TESTDATA / "a.pb", "--nodes", "*").stdout
