"""No step of a write mixes two models or loses one, and none needs a link."""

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
from protosurgeon.support.files import EXCHANGE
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
STEPS = ("rename", "replace", "unlink", "mkdir", "rmdir")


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


@pytest.fixture(autouse=True)
def deny_links(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(Path, "hardlink_to", refuse)


@pytest.fixture
def killed(tmp_path):
    """Returns copies of a folder as a kill after each step of a write would leave it."""
    folder = tmp_path / "out"
    fill(folder, OLD)
    copies = []
    replace(folder, lambda: copies.append(shutil.copytree(folder, tmp_path / str(len(copies)))))
    assert content_of(folder) == AFTER
    assert is_tidy(folder)
    return copies


def test_after_a_kill_the_folder_is_whole_or_says_how_to_make_it_so(killed):
    outcomes = []
    for folder in killed:
        visible = content_of(folder).items()
        assert visible <= OLD.items() or visible <= AFTER.items()
        if (folder / EXCHANGE).exists():
            with pytest.raises(ps.SurgeryError, match="interrupted") as refusal:
                ps.load(folder)
            advised = re.search("the files of '(.*?)'", str(refusal.value))[1]
            shutil.copytree(advised, folder, dirs_exist_ok=True)
        outcomes.append(content_of(folder))
    assert [content for content, _ in itertools.groupby(outcomes)] == [OLD, AFTER]


def test_an_older_version_does_not_stand_in_for_an_interrupted_one(tmp_path):
    fill(tmp_path, {"1/saved_model.pb": "older", f"2/{EXCHANGE}/old/saved_model.pb": "newer"})
    with pytest.raises(ps.SurgeryError, match="interrupted"):
        ps.load(tmp_path)


def test_what_a_kill_leaves_can_be_moved_and_replaced(killed):
    for folder in killed:
        replace(folder)
        assert content_of(folder) == AFTER
        assert not (folder / EXCHANGE).exists()


def test_a_file_that_is_a_link_is_replaced_and_its_target_stays(tmp_path):
    fill(tmp_path / "out", OLD)
    (tmp_path / "out/graph").rename(tmp_path / "elsewhere")
    os.symlink("../elsewhere", tmp_path / "out/graph")  # noqa: PTH211 (Path's is denied)
    replace(tmp_path / "out")
    assert content_of(tmp_path / "out") == AFTER
    assert (tmp_path / "elsewhere").read_text() == OLD["graph"]


def test_the_working_directory_stays_the_same_folder(tmp_path, monkeypatch):
    fill(tmp_path, OLD)
    monkeypatch.chdir(tmp_path)
    replace(Path())
    assert content_of(Path()) == AFTER


@pytest.mark.parametrize(
    "stop", [KeyboardInterrupt, OSError(errno.ENOSPC, "No space left on device")]
)
def test_an_error_after_any_step_leaves_one_model_and_nothing_else(stop, tmp_path):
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
    os.symlink(tmp_path / "other", tmp_path / "out/variables")  # noqa: PTH211 (Path's is denied)
    with (
        pytest.raises(ps.SurgeryError, match="leads out"),
        replacing_in_folder(tmp_path / "out", OWN) as draft,
    ):
        fill(draft, {"graph": "new graph"})
    assert content_of(tmp_path / "other") == {"index": "theirs"}


@pytest.mark.parametrize("is_new", [False, True])
def test_two_writers_never_mix_their_files(is_new, tmp_path):
    models = [{"graph": name, "variables/index": name, f"variables/{name}": name} for name in "ab"]
    both_ready = threading.Barrier(2)

    def write(folder, model):
        with replacing_in_folder(folder, OWN) as draft:
            fill(draft, model)
            both_ready.wait()

    others = {} if is_new else {"notes.txt": "mine"}
    with ThreadPoolExecutor(2) as pool:
        for attempt in range(50):
            folder = tmp_path / str(attempt)
            fill(folder, {} if is_new else OLD)
            list(pool.map(write, [folder, folder], models))
            assert content_of(folder) in [model | others for model in models]
    assert is_tidy(tmp_path)
