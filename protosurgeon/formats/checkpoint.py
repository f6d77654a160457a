"""Finds checkpoints, and the graphs that go with them, the way people leave them on disk."""

from __future__ import annotations

import os
import re
from pathlib import Path, PureWindowsPath

from google.protobuf.text_encoding import CUnescape

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.checkpoints import SHARD
from protosurgeon.support.wording import listing

STATE_FILE = "checkpoint"

_GRAPH_NAMES = ("raw_graph_def.pb", "graph.pbtxt", "graph.pb")
_V1_MAGIC = bytes.fromhex("57fb808b247547db")
"""A V1 checkpoint file ends in these bytes, and so does the index of a V2 checkpoint."""
_SHARD_GLOB = r"-\?{5}-of-\d{5}"
_FILE_SUFFIX = re.compile(rf"(\.index|\.meta|(\.data)?{SHARD}|{_SHARD_GLOB})$")
_STEP = re.compile(r"-\d+")
_CURRENT_PATH = re.compile(r"""^\s*model_checkpoint_path\s*:\s*["'](.*)["']""", re.MULTILINE)


def prefix_of(path: Path) -> Path | None:
    """Returns the checkpoint that a path means, which may be its prefix, a file or its folder."""
    if path.is_dir():
        if current := _current(path, _prefixes_in(path)):
            return current
        return path if _exists(path) else None
    if path.name == STATE_FILE and path.is_file() and not _exists(path):
        return _current(path.parent, _prefixes_in(path.parent))
    stem = _FILE_SUFFIX.sub("", path.name)
    if stem and _exists(path.with_name(stem)):
        return path.with_name(stem)
    return path if _exists(path) else None


def later_step_of(meta: Path) -> Path | None:
    """Returns the checkpoint for a graph written once, as `model-1000` is for `model.meta`."""
    with_step = re.compile(rf"{re.escape(meta.stem)}(\.\w+)?-\d+")
    steps = [name for name in _prefixes_in(meta.parent) if with_step.fullmatch(name)]
    return _current(meta.parent, steps)


def without_index(meta: Path) -> Path | None:
    """Returns the prefix of a checkpoint that has only its data. Reading it says what it lacks."""
    has_data = any(path.name.startswith(f"{meta.stem}.data-") for path in meta.parent.iterdir())
    return meta.with_suffix("") if has_data else None


def graph_of(prefix: Path) -> Path | None:
    """Returns a prefix's own .meta, or that of another step, or the graph that a trainer left."""
    folder = prefix.parent
    meta_name = _STEP.sub("", prefix.name) + ".meta"
    other_steps = [path for path in folder.iterdir() if _STEP.sub("", path.name) == meta_name]
    trainers_graphs = [folder / name for name in _GRAPH_NAMES]
    for path in (Path(f"{prefix}.meta"), *sorted(other_steps), *trainers_graphs):
        if path.is_file():
            return path
    return None


def _exists(prefix: Path) -> bool:
    if Path(f"{prefix}.index").is_file() or _is_v1_file(prefix):
        return True
    return prefix.parent.is_dir() and prefix.name in _prefixes_in(prefix.parent, prefix.name)


def _is_v1_file(path: Path) -> bool:
    """Tells from a file's last bytes whether it is a V1 checkpoint, which may have any name."""
    if path.suffix == ".index" or not path.is_file() or path.stat().st_size < len(_V1_MAGIC):
        return False
    with path.open("rb") as file:
        file.seek(-len(_V1_MAGIC), os.SEEK_END)
        return file.read() == _V1_MAGIC


def _prefixes_in(folder: Path, beginning: str = "") -> list[str]:
    """Returns the names of the checkpoints in a folder."""
    prefixes = set()
    for path in folder.iterdir():
        if path.name.startswith(beginning) and (path.suffix == ".index" or _is_v1_file(path)):
            prefixes.add(re.sub(rf"(\.index|{SHARD})$", "", path.name))
    return sorted(prefixes)


def _current(folder: Path, candidates: list[str]) -> Path | None:
    """Returns the only candidate, or the one that the folder's state file names."""
    if not candidates:
        return None
    if len(candidates) == 1:
        return folder / candidates[0]
    named = _name_in_state_file(folder / STATE_FILE)
    if named not in candidates:
        raise SurgeryError(
            f"'{folder}' holds the checkpoints {listing(candidates, 8)}. Name the one you mean."
        )
    return folder / named


def _name_in_state_file(state_file: Path) -> str:
    """Returns only the name, since the path before it may be stale or another machine's."""
    if not state_file.is_file() or _is_v1_file(state_file):
        return ""
    found = _CURRENT_PATH.search(state_file.read_text("utf-8-sig", errors="replace"))
    if not found:
        return ""
    try:
        stored = CUnescape(found[1]).decode(errors="replace")
    except ValueError:  # This is a Windows path that was typed in by hand.
        stored = found[1]
    return re.sub(rf"{_SHARD_GLOB}$", "", PureWindowsPath(stored).name)
