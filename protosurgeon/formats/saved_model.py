"""Finds a SavedModel, and picks one of its graphs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.runtime.schemas import MetaGraphDef, SavedModel
from protosurgeon.support.wording import listing

FILE_NAMES = ("saved_model.pb", "saved_model.pbtxt")


def file_in(folder: Path) -> Path | None:
    """The folder's own, else that of its newest numbered version."""
    versions = sorted(
        (path for path in folder.iterdir() if path.name.isdecimal()),
        key=lambda path: -int(path.name),
    )
    return next(
        filter(
            Path.is_file, (parent / name for parent in (folder, *versions) for name in FILE_NAMES)
        ),
        None,
    )


def pick(saved: SavedModel, tags: Sequence[str] | None, path: Path | None) -> MetaGraphDef:
    """The graph with these tags. By default, the only one or else that for serving."""
    if tags is None and len(saved.meta_graphs) == 1:
        return saved.meta_graphs[0]
    wanted = {"serve"} if tags is None else set(tags)
    for meta in saved.meta_graphs:
        if set(meta.meta_info_def.tags) == wanted:
            return meta
    offered = listing(",".join(meta.meta_info_def.tags) for meta in saved.meta_graphs)
    raise SurgeryError(
        f"'{path}' has no graph tagged '{','.join(sorted(wanted))}'. Give --tags one of: {offered}."
    )
