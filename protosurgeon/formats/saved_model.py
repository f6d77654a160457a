"""Finds a SavedModel, and picks one of its graphs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.model.model import Model
from protosurgeon.model.values import Stored
from protosurgeon.runtime.schemas import MetaGraphDef, SavedModel
from protosurgeon.support.files import require_no_exchange
from protosurgeon.support.fingerprints import Fingerprint
from protosurgeon.support.wording import listing

FILE_NAME = "saved_model.pb"
SERVING_TAG = "serve"
VARIABLES_PREFIX = Path("variables", "variables")


def file_in(folder: Path) -> Path | None:
    """Returns a folder's own saved_model.pb or .pbtxt, or that of its newest numbered version."""
    versions = [path for path in folder.iterdir() if path.name.isdecimal()]
    versions.sort(key=lambda path: int(path.name), reverse=True)
    for parent in (folder, *versions):
        require_no_exchange(parent)
        for name in (FILE_NAME, "saved_model.pbtxt"):
            if (parent / name).is_file():
                return parent / name
    return None


def remember(model: Model, saved: SavedModel, file: Path) -> None:
    """Notes in a model what writing it as a SavedModel needs to know of its source."""
    package = model.package
    package.file = Fingerprint(file.absolute())
    own_tags = model.collections.proto.meta_info_def.tags
    tag_sets = [meta.meta_info_def.tags for meta in saved.meta_graphs]
    package.other_tags = tuple(",".join(tags) for tags in tag_sets if tags != own_tags)
    package.asset_names = tuple(asset.name for asset in model.assets.values())


def remember_keys(model: Model) -> None:
    """Notes the key by which the model's own saver restores each variable."""
    variables = model.store.variables
    keys = {name: one.key for name, one in variables.items() if isinstance(one, Stored)}
    model.package.keys = keys | model.package.keys


def pick(saved: SavedModel, tags: Sequence[str] | None, path: Path | None) -> MetaGraphDef:
    """Returns the graph with these tags. By default, it is the only, serving or untagged one."""
    if tags is None and len(saved.meta_graphs) == 1:
        return saved.meta_graphs[0]
    wanted = {SERVING_TAG} if tags is None else set(tags)
    acceptable = [wanted, set()] if tags is None else [wanted]
    for tag_set in acceptable:
        for meta in saved.meta_graphs:
            if set(meta.meta_info_def.tags) == tag_set:
                return meta
    offered = listing(",".join(meta.meta_info_def.tags) for meta in saved.meta_graphs)
    raise SurgeryError(
        f"'{path}' has no graph tagged '{','.join(sorted(wanted))}'. "
        f"Pass one of these to --tags: {offered}."
    )
