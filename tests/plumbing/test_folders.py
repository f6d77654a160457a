"""A folder holds the old model or the new one at every step of a write."""

import errno
import itertools
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import protosurgeon as ps
from protosurgeon.support.folders import replacing_in_folder

OLD = {
    "graph": "old graph",
    "variables/index": "old index",
    "variables/shard-of-1": "old",
    "notes.txt": "mine",
}
NEW = {
    "graph": "new graph",
    "variables/index": "new index",
    "variables/shard-of-2": "new",
    "assets/words": "new",
}
AFTER = NEW | {"notes.txt": "mine"}
OWN = re.compile("graph|variables/.*")
STEPS = ("rename", "replace", "link", "symlink", "unlink", "mkdir", "rmdir")


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def content_of(folder):
    """Returns the files as a reader sees them."""
    content = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not name.startswith("."):
            content[name] = path.read_text()
    return content


def is_tidy(folder):
    return not any(path.is_symlink() or path.name.startswith(".") for path in folder.rglob("*"))


def replace(folder, after_each_step=lambda: None):
    def watched(step):
        def step_and_call_back(*arguments, **options):
            result = step(*arguments, **options)
            after_each_step()
            return result

        return step_and_call_back

    with pytest.MonkeyPatch.context() as patch, replacing_in_folder(folder, OWN) as draft:
        fill(draft, NEW)
        for step in STEPS:
            owner = Path if hasattr(Path, step) else os
            patch.setattr(owner, step, watched(getattr(owner, step)))


def deny(monkeypatch, *methods):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    for method in methods:
        monkeypatch.setattr(Path, method, refuse)


@pytest.mark.parametrize("graph_is_a_link", [False, True])
def test_a_kill_after_any_step_leaves_one_model_whole(graph_is_a_link, tmp_path):
    folder = tmp_path / "out"
    seen = []
    fill(folder, OLD)
    if graph_is_a_link:
        (folder / "graph").rename(tmp_path / "elsewhere")
        (folder / "graph").symlink_to("../elsewhere")
    replace(folder, lambda: seen.append(content_of(folder)))
    assert [content for content, _ in itertools.groupby(seen)] == [OLD, AFTER]
    assert is_tidy(folder)
    if graph_is_a_link:
        assert (tmp_path / "elsewhere").read_text() == OLD["graph"]


def test_what_a_kill_leaves_can_be_moved_and_replaced(tmp_path):
    folder = tmp_path / "out"
    copies = []
    fill(folder, OLD)

    def copy_the_first_state_with_links():
        if (folder / "variables/shard-of-2").is_symlink() and not copies:
            copies.append(tmp_path / "moved")
            shutil.copytree(folder, copies[0], symlinks=True)

    replace(folder, copy_the_first_state_with_links)
    assert content_of(copies[0]) == OLD
    replace(copies[0])
    assert content_of(copies[0]) == AFTER


@pytest.mark.parametrize(
    "lacking", [[], ["symlink_to"], ["hardlink_to"], ["symlink_to", "hardlink_to"]]
)
@pytest.mark.parametrize(
    "stop", [KeyboardInterrupt, OSError(errno.ENOSPC, "No space left on device")]
)
def test_an_error_after_any_step_leaves_one_model_and_nothing_else(
    stop, lacking, tmp_path, monkeypatch
):
    deny(monkeypatch, *lacking)
    outcomes = []
    for stopping in range(60):
        folder = tmp_path / str(stopping)
        steps = itertools.count()
        fill(folder, OLD)

        def stop_once():
            if next(steps) == stopping:
                raise stop

        with suppress(KeyboardInterrupt, ps.SurgeryError):
            replace(folder, stop_once)
        outcomes.append(content_of(folder))
        assert is_tidy(folder)
    assert next(steps) < stopping
    assert all(content in (OLD, AFTER) for content in outcomes)
    assert OLD in outcomes


def test_old_files_behind_a_link_that_leads_out_are_not_deleted(tmp_path):
    fill(tmp_path / "other", {"index": "theirs"})
    fill(tmp_path / "out", {"graph": "old graph"})
    (tmp_path / "out/variables").symlink_to(tmp_path / "other")
    with (
        pytest.raises(ps.SurgeryError, match="leads out"),
        replacing_in_folder(tmp_path / "out", OWN) as draft,
    ):
        fill(draft, {"graph": "new graph"})
    assert content_of(tmp_path / "other") == {"index": "theirs"}


def test_without_links_a_kill_neither_mixes_models_nor_loses_a_file(tmp_path, monkeypatch):
    deny(monkeypatch, "symlink_to", "hardlink_to")
    fill(tmp_path, OLD)

    def check():
        visible = content_of(tmp_path).items()
        assert visible <= OLD.items() or visible <= AFTER.items()
        kept = {path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
        assert content_of(tmp_path) == AFTER or kept >= {*OLD.values(), *NEW.values()}

    replace(tmp_path, check)
    assert content_of(tmp_path) == AFTER


@pytest.mark.parametrize("lacking", [[], ["symlink_to", "hardlink_to"]])
def test_two_writers_never_mix_their_files(lacking, tmp_path, monkeypatch):
    deny(monkeypatch, *lacking)
    fill(tmp_path, OLD)
    models = [{"graph": name, "variables/index": name, f"variables/{name}": name} for name in "ab"]
    both_ready = threading.Barrier(2)

    def write(model):
        with replacing_in_folder(tmp_path, OWN) as draft:
            fill(draft, model)
            both_ready.wait()

    with ThreadPoolExecutor(2) as pool:
        for _ in range(50):
            list(pool.map(write, models))
            assert content_of(tmp_path) in [model | {"notes.txt": "mine"} for model in models]
    assert is_tidy(tmp_path)
