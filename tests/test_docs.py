"""Runs every example in the manual, and holds the reference to the code."""

import doctest
import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, TESTDATA

import protosurgeon as ps

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND_WITH_OUTPUT = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
LINK = re.compile(r"\]\(([^)#]*)#?([^)]*)\)")
TINY_NUMBER = re.compile(r"\d(\.\d+)?e-(0[5-9]|[1-9]\d)")
WRITE_REFERENCE = ROOT / "scripts" / "write_reference.py"

# The first two need Unity or Android, and .ci/run runs the third.
NOT_RUN = ("csharp", "kotlin", "sh")


def printed_by(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    done = subprocess.run(
        command, shell=True, env=environment, capture_output=True, text=True, check=False
    )
    return done.stdout + done.stderr


def without_rounding(text):
    """Returns the words, with 0 for errors of rounding, which differ between processors."""
    return TINY_NUMBER.sub("0", text).split()


def run_block(language, code, namespace):
    if language == "console":
        for command, expected in COMMAND_WITH_OUTPUT.findall(code):
            assert without_rounding(printed_by(command)) == without_rounding(expected), command
    elif language == "pycon":
        examples = doctest.DocTestParser().get_doctest(code, {}, "page", None, 0)
        examples.globs = namespace
        doctest.DebugRunner(verbose=False).run(examples, clear_globs=False)
    elif language == "python":
        if file_name := re.match(r"# (\w+\.py)\n", code):
            Path(file_name[1]).write_text(code)
        exec(code, namespace)
    else:
        assert language in NOT_RUN


def without_graphviz(code):
    """Returns an example that draws a .dot in place of a .svg."""
    return re.sub(r"(protosurgeon draw .*)\.svg\nWrote (.*)\.svg", r"\1.dot\nWrote \2.dot", code)


PAGES_WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_do_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(TESTDATA, tmp_path / "testdata")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        run_block(language, code if shutil.which("dot") else without_graphviz(code), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for file, anchor in LINK.findall(prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            heading = f"# {anchor.replace('-', ' ')}\n"
            assert heading in target.read_text().lower()


def test_the_reference_is_what_the_code_gives(tmp_path):
    subprocess.run([sys.executable, WRITE_REFERENCE, tmp_path], check=True)
    written = {page.name: page.read_text() for page in tmp_path.iterdir()}
    names = ("api.md", "commands.md", "transforms.md")
    assert written == {name: (ROOT / "docs" / name).read_text() for name in names}


def test_the_public_names():
    edits = "clone convert ensemble export extract freeze infer_shapes inline merge optimize save"
    edits += " reduce transform unfreeze"
    queries = "check diff draw inspect list_transforms load profile run verify"
    patterns = "Match Rule capture const match op optional rule"
    classes = "DType Diff Drawing Fault Graph Model Node Signature Summary Tensor Verification"
    classes += " Faults Profile Values"
    errors = "NotFoundError RunError SurgeryError VerificationError"
    assert ps.__all__ == sorted(f"{edits} {queries} {patterns} {classes} {errors}".split())


@pytest.fixture(scope="module")
def public_members():
    return runpy.run_path(WRITE_REFERENCE)["public_members"]


@pytest.mark.parametrize("name", ps.__all__)
def test_each_public_name_and_member_has_a_docstring(name, public_members):
    item = getattr(ps, name)
    assert item.__doc__
    if inspect.isclass(item):
        assert [member.name for member in public_members(item) if not member.doc] == []


def test_the_reference_misses_no_member_that_an_object_has(public_members):
    model = ps.load(TESTDATA / "a.pb")
    rule = ps.rule(ps.op.Relu("x"))(lambda x: x)
    for instance in (model, model.graph, model.graph["logits"], rule, ps.inspect(model)):
        listed = {member.name for member in public_members(type(instance))}
        assert listed == {name for name in dir(instance) if not name.startswith("_")}
