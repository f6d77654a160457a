import re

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
