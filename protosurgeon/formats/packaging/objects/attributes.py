"""Keeps the attributes that lead from the source's root object to the variables that remain."""

from __future__ import annotations

from collections.abc import Mapping

from protosurgeon.formats.packaging.objects.builder import GENERIC, ROOT, Builder
from protosurgeon.graph import walks
from protosurgeon.runtime.schemas import SavedObjectGraph

VARIABLE_LISTS = ("variables", "trainable_variables", "non_trainable_variables")
CAPTURES = "_captures"
_WRITTEN_ANEW = {*VARIABLE_LISTS, CAPTURES, "signatures"}


def copy_attributes(builder: Builder, source: SavedObjectGraph, kept: Mapping[int, int]) -> None:
    """Copies the containers, without their functions. `kept` maps old variables to new ones."""
    if not kept:
        return
    reachable = walks.reach([ROOT], lambda index: _children(source, index).values())
    parents: dict[int, list[int]] = {}
    for index in reachable:
        for child in _children(source, index).values():
            parents.setdefault(child, []).append(index)
    holders = walks.reach(kept, lambda index: parents.get(index, []))

    copies = {ROOT: ROOT, **kept}
    for index in reachable:
        if index in holders and index not in copies:
            identifier = source.nodes[index].user_object.identifier
            is_list_or_dict = identifier.startswith("trackable_")
            copies[index] = builder.add_container(identifier if is_list_or_dict else GENERIC)
    for index, copy in copies.items():
        children = _children(source, index).items()
        builder.attach(copy, {name: copies[child] for name, child in children if child in holders})


def listed_variables(source: SavedObjectGraph) -> list[int] | None:
    """Returns the objects in the root's `variables`, or None where it has no such list."""
    if not source.nodes:
        return None
    for child in source.nodes[ROOT].children:
        if child.local_name == "variables":
            return [item.node_id for item in source.nodes[child.node_id].children]
    return None


def _children(source: SavedObjectGraph, index: int) -> dict[str, int]:
    saved = source.nodes[index]
    if not saved.HasField("user_object"):
        return {}
    skipped = _WRITTEN_ANEW if index == ROOT else ()
    return {one.local_name: one.node_id for one in saved.children if one.local_name not in skipped}
