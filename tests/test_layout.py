import re
import shlex
from importlib.metadata import requires

from packaging.requirements import Requirement
from support import ROOT

PACKAGE = ROOT / "protosurgeon"
FOLDERS = [path.parent for path in PACKAGE.rglob("__init__.py")]


def test_no_folder_has_too_many_modules_to_take_in():
    modules = {folder: len(list(folder.glob("[!_]*.py"))) for folder in FOLDERS}
    assert {folder: number for folder, number in modules.items() if number > 15} == {}


def test_the_wheel_gets_every_package():
    listed = re.search(r"^packages = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    packages = {".".join(folder.relative_to(ROOT).parts) for folder in FOLDERS}
    assert set(re.findall(r'"(.*)"', listed[1])) == packages | {"protosurgeon.cli"}


def test_the_readme_lists_the_dependencies_for_tensorflow_cpu():
    needed = [one for one in requires("protosurgeon") if "extra" not in one]
    listed = re.search(r"^pip install ('ml-dtypes.*)$", (ROOT / "README.md").read_text(), re.M)
    by_hand = {Requirement(one) for one in shlex.split(listed[1])}
    assert by_hand == {Requirement(one) for one in needed if not one.startswith("tensorflow")}
