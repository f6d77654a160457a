"""Finds checkpoints, and the graphs that go with them, the way people leave them on disk."""

from __future__ import annotations

import re
from pathlib import Path, PureWindowsPath

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.checkpoints import SHARD
from protosurgeon.support.wording import listing

STATE_FILE = "checkpoint"

_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_GRAPH_NAMES = ("raw_graph_def.pb", "graph.pbtxt", "graph.pb")


def prefix_of(path: Path) -> Path | None:
    """The checkpoint that a path means: by its prefix, any of its files, or its folder."""
    if path.is_dir():
        return _current(path) or (path if _exists(path) else None)
    if path.name == STATE_FILE and path.is_file() and not _exists(path):
        return _current(path.parent)
    stem = path.with_name(
        re.sub(rf"(\.index|\.meta|(\.data)?{SHARD}|-\?{{5}}-of-\d{{5}})$", "", path.name) or "_"
    )
    return next(filter(_exists, (stem, path)), None)


def later_step_of(meta: Path) -> Path | None:
    """For a graph that was written once, as `model.meta`, beside `model-1000`."""
    own = re.compile(rf"{re.escape(meta.stem)}(\.\w+)?-\d+").fullmatch
    return _current(meta.parent, [name for name in _candidates(meta.parent) if own(name)])


def without_index(meta: Path) -> Path | None:
    """The prefix of a checkpoint whose data is there. Reading it will say what is missing."""
    has_data = any(path.name.startswith(f"{meta.stem}.data-") for path in meta.parent.iterdir())
    return meta.with_suffix("") if has_data else None


def graph_of(prefix: Path) -> Path | None:
    """The prefix's own .meta, else that of another step, else the graph that a trainer leaves in the folder."""
    folder, family = prefix.parent, re.sub(r"-\d+", "", prefix.name)
    steps = [
        path
        for path in sorted(folder.iterdir())
        if re.sub(r"-\d+", "", path.name) == f"{family}.meta"
    ]
    return next(
        filter(Path.is_file, [Path(f"{prefix}.meta"), *steps, *(folder / n for n in _GRAPH_NAMES)]),
        None,
    )


def _exists(prefix: Path) -> bool:
    if Path(f"{prefix}.index").is_file() or _is_table(prefix):
        return True
    return prefix.parent.is_dir() and prefix.name in _candidates(prefix.parent, prefix.name)


def _is_table(path: Path) -> bool:
    """Whether it is a V1 checkpoint file, which may have any name."""
    if not path.is_file() or path.stat().st_size < len(_TABLE_MAGIC) or path.suffix == ".index":
        return False
    with path.open("rb") as file:
        file.seek(-len(_TABLE_MAGIC), 2)
        return file.read() == _TABLE_MAGIC


def _candidates(folder: Path, beginning: str = "") -> list[str]:
    files = (path for path in folder.iterdir() if path.name.startswith(beginning))
    found = (path.name for path in files if path.suffix == ".index" or _is_table(path))
    return sorted({re.sub(rf"(\.index|{SHARD})$", "", name) for name in found})


def _current(folder: Path, candidates: list[str] | None = None) -> Path | None:
    """What the state file names, if that is in this folder: its path may be stale, or another machine's."""
    candidates = _candidates(folder) if candidates is None else candidates
    named = _named_in_state(folder / STATE_FILE)
    if named in candidates or len(candidates) == 1:
        return folder / (named if named in candidates else candidates[0])
    if candidates:
        raise SurgeryError(
            f"'{folder}' holds the checkpoints {listing(candidates, 8)}. Name the one you mean."
        )
    return None


def _named_in_state(state: Path) -> str:
    text = (
        state.read_text("utf-8-sig", errors="replace")
        if state.is_file() and not _is_table(state)
        else ""
    )
    found = re.search(r"""^\s*model_checkpoint_path\s*:\s*["'](.*)["']""", text, re.MULTILINE)
    if not found:
        return ""
    from google.protobuf.text_encoding import CUnescape

    try:
        stored = CUnescape(found[1]).decode(errors="replace")
    except ValueError:
        stored = found[1]  # a Windows path that was typed in by hand
    return re.sub(r"-\?{5}-of-\d{5}$", "", PureWindowsPath(stored).name)
