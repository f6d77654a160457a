"""Finds the files beside a model that --copy brings along."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.support.paths import stays_in


def side_files(graph_file: Path | None, names: Iterable[str]) -> list[Path]:
    """Returns the named files of a model's folder. A name may lead out of it, but a link not."""
    folder = graph_file.parent if graph_file else Path()
    paths = [folder / name for name in names]
    for path in paths:
        if not path.is_file():
            raise SurgeryError(
                f"--copy names '{path}', which does not exist. "
                "Its paths are relative to the last model's folder."
            )
        is_typed_inside = _without_dots(path).is_relative_to(_without_dots(folder))
        if is_typed_inside and not stays_in(path, folder):
            raise SurgeryError(
                f"'{path}' is a symbolic link that leads out of the model's folder. "
                "Pass the link's target to --copy."
            )
    return paths


def _without_dots(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (Path.resolve would follow links)
