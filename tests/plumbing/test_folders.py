"""A folder holds the old model or the new one at every step of a write."""

import errno
import itertools
import os
import re
import shutil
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
    """As a reader sees it."""
    files = {
        path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()
    }
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".")}


def is_tidy(folder):
    return not any(path.is_symlink() or path.name.startswith(".") for path in folder.rglob("*"))


def replace(folder, after_each_step=None):
    def watched(step):
        return lambda *arguments, **options: (step(*arguments, **options), after_each_step())[0]

    with pytest.MonkeyPatch.context() as patch, replacing_in_folder(folder, OWN) as draft:
        fill(draft, NEW)
        for step in STEPS if after_each_step else ():
            owner = Path if hasattr(Path, step) else os
            patch.setattr(owner, step, watched(getattr(owner, step)))


@pytest.mark.parametrize("graph_is_a_link", [False, True])
def test_a_kill_after_any_step_leaves_one_model_whole(graph_is_a_link, tmp_path):
    folder, seen = tmp_path / "out", []
    fill(folder, OLD)
    if graph_is_a_link:
        (folder / "graph").rename(tmp_path / "elsewhere")
        (folder / "graph").symlink_to("../elsewhere")
    replace(folder, lambda: seen.append(content_of(folder)))
    assert [content for content, _ in itertools.groupby(seen)] == [OLD, AFTER]
    assert is_tidy(folder)
    assert not graph_is_a_link or (tmp_path / "elsewhere").read_text() == OLD["graph"]


def test_what_a_kill_leaves_can_be_moved_and_replaced(tmp_path):
    folder, copies = tmp_path / "out", []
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
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    for step in lacking:
        monkeypatch.setattr(Path, step, refuse)
    outcomes = []
    for stopping in range(60):
        folder, steps = tmp_path / str(stopping), itertools.count()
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
