"""Runs every example in the manual, and holds the reference to the code."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, TESTDATA

import protosurgeon as ps

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_RUN = (
    "csharp",
    "kotlin",
    "sh",
)  # the first two need Unity or Android, and .ci/run runs the third


def printed_by(command):
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    done = subprocess.run(
        command, shell=True, env=environment, capture_output=True, text=True, check=False
    )
    return done.stdout + done.stderr


def without_rounding(text):
    """Errors of rounding differ from one processor to the next."""
    return re.sub(r"\d(\.\d+)?e-(0[5-9]|[1-9]\d)", "0", text).split()


def run_block(language, code, namespace):
    if language == "console":
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
            assert without_rounding(printed_by(command)) == without_rounding(expected), command
    elif language == "pycon":
        examples = doctest.DocTestParser().get_doctest(code, {}, "page", None, 0)
        examples.globs = namespace
        doctest.DebugRunner(verbose=False).run(examples, clear_globs=False)
    elif language == "python":
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        exec(code, namespace)
    else:
        assert language in NOT_RUN


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_do_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(TESTDATA, tmp_path / "testdata")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if not shutil.which("dot"):
            code = re.sub(
                r"(protosurgeon draw .*)\.svg\nWrote (.*)\.svg", r"\1.dot\nWrote \2.dot", code
            )
        run_block(language, code, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()


def test_the_reference_is_what_the_code_gives(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "write_reference.py", tmp_path], check=True)
    written = {page.name: page.read_text() for page in tmp_path.iterdir()}
    assert written == {
        name: (ROOT / "docs" / name).read_text()
        for name in ("api.md", "commands.md", "transforms.md")
    }


def test_the_public_names():
    verbs = "check clone convert diff draw ensemble export extract freeze infer_shapes inline inspect list_transforms "
    verbs += "load merge optimize save transform unfreeze verify"
    patterns = "Match Rule capture const match op optional rule"
    classes = "DType Diff Drawing Fault Graph Model Node Summary Tensor Verification"
    errors = "NotFoundError RunError SurgeryError VerificationError"
    assert ps.__all__ == sorted(f"{verbs} {patterns} {classes} {errors}".split())
