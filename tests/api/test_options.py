"""One declaration gives an option's keyword, flag, default and help."""

import inspect
import subprocess
import sys
from typing import get_args

import pytest
import typer
from protosurgeon.cli.commands import COMMANDS
from protosurgeon.cli.parser import make_app
from support import ROOT, TESTDATA, python

import protosurgeon as ps
from protosurgeon.api.options import by_verb, shared
from protosurgeon.api.options.parsing import name_list, number_list, path_list, shared_inputs
from protosurgeon.support.choices import TargetName
from protosurgeon.targets.catalog import TARGETS

A = TESTDATA / "a.pb"
FUNCTIONS = [getattr(ps, name) for name in ps.__all__ if inspect.isfunction(getattr(ps, name))]
VERBS = [function for function in FUNCTIONS if function.__module__.startswith("protosurgeon.api.")]
WITH_OPTIONS = [verb for verb in VERBS if hasattr(verb, "__wrapped__")]


def keywords_of(verb):
    """Returns the default of each keyword that a verb shows to `help`."""
    parameters = inspect.signature(verb).parameters.values()
    return {one.name: one.default for one in parameters if one.kind == one.KEYWORD_ONLY}


@pytest.mark.parametrize("verb", WITH_OPTIONS)
def test_a_verb_takes_the_keywords_that_type_checkers_see(verb):
    name = verb.__annotations__["options"].removeprefix("Unpack[").removesuffix("]")
    group = getattr(by_verb, name, None) or getattr(shared, name)
    assert keywords_of(verb).keys() == group.__annotations__.keys()


@pytest.mark.parametrize("name", [command.__name__ for command in COMMANDS])
def test_each_keyword_is_a_flag_with_the_same_default(name):
    command = typer.main.get_command(make_app([name])).commands[name]
    flags = {flag.name: flag for flag in command.params}
    for keyword, default in keywords_of(getattr(ps, name)).items():
        assert f"--{keyword.replace('_', '-')}" in flags[keyword].opts
        assert flags[keyword].default == default


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_documents_each_parameter_once(verb):
    _, _, section = inspect.getdoc(verb).partition("\nArgs:\n")
    entries = [line for line in section.splitlines() if not line.startswith(" " * 8)]
    documented = [entry.partition(":")[0].strip() for entry in entries]
    assert documented == list(inspect.signature(verb).parameters)


@pytest.mark.parametrize("verb", WITH_OPTIONS)
def test_an_unknown_keyword_is_a_type_error(verb):
    with pytest.raises(TypeError, match="unexpected keyword argument 'verfy'"):
        verb(A, verfy=None)


def test_a_model_may_be_passed_by_keyword_and_none_stands_for_the_default():
    assert ps.extract(model=A, verify=True, batch_size=None, name=None).verification


def test_the_choice_of_targets_is_the_catalog():
    assert get_args(TargetName) == tuple(TARGETS)


def test_the_flags_are_built_without_the_library():
    code = """
import sys
from protosurgeon.cli.parser import make_app
make_app()
print(*sys.modules)
"""
    modules = python(code).split()
    layers = {name.split(".")[1] for name in modules if name.startswith("protosurgeon.")}
    assert layers == {"api", "cli", "errors", "support"}
    assert "google.protobuf" not in modules


def test_the_library_does_without_typer():
    code = """
import sys
from protosurgeon import *
print("typer" in sys.modules)
"""
    assert python(code) == "False\n"


@pytest.mark.slow
def test_type_checkers_know_the_keywords(tmp_path):
    pytest.importorskip("mypy")
    script = tmp_path / "script.py"
    script.write_text(
        "import protosurgeon as ps\n"
        "model: ps.Model = ps.merge(['a', 'b'], combine='sum', verify=True, output='c.pb')\n"
        "ps.merge(['a', 'b'], combine='summ')\n"
        "ps.freeze('a', verfy=True)\n"
        "ps.export('a', target='onnx', batch_size='2')\n"
        "ps.frieze('a')\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", script]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    errors = [line for line in checked.stdout.splitlines() if ": error: " in line]
    assert [error.split(":")[1] for error in errors] == ["3", "4", "5", "6"]


def test_the_forms_of_names():
    node = ps.load(A).graph["logits"]
    assert name_list(None) == []
    assert name_list("a, b:1,") == ["a", "b:1"]
    assert name_list(node) == ["logits"]
    assert name_list(node.output) == ["logits:0"]
    assert name_list(iter(["a,b", node, node.output])) == ["a", "b", "logits", "logits:0"]


def test_the_forms_of_paths_numbers_and_shares():
    assert path_list("a,b.py") == ["a,b.py"]
    assert path_list({A}) == [str(A)]
    assert number_list(["0.5,0.25", 0.25], "--weights", "") == [0.5, 0.25, 0.25]
    assert shared_inputs(["x,y", "z=a/z,b/in"]) == {"x": [], "y": [], "z": ["a/z", "b/in"]}
