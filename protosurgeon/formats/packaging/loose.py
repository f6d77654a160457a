"""Writes a checkpoint that has no graph, with its objects where its keys now say that they are.

TensorFlow 2 does not restore by keys. It walks the graph of objects that the checkpoint holds, so
a key that is renamed or dropped must be so there too.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Mapping
from pathlib import Path
from typing import Any

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import restores
from protosurgeon.formats.packaging import variables
from protosurgeon.formats.restores import ROOT_OBJECT, Address
from protosurgeon.graph import walks
from protosurgeon.model.values import Held, Value
from protosurgeon.model.weights.store import Loose, Store
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.checkpoints import OBJECT_GRAPH, Checkpoint
from protosurgeon.runtime.schemas import TrackableObjectGraph
from protosurgeon.support.wording import listing

_ATTRIBUTES = restores.checkpoint_key("", "")
_SLOT = "/.OPTIMIZER_SLOT/"
_COLUMN = re.compile(r"-(keys|values)$")
"""A table is one attribute, whose two tensors have these suffixes."""


def write(store: Store, prefix: Path) -> list[str]:
    """Writes the tensors, and returns notes on what else has gone with the dropped ones."""
    if not store.loose:
        raise SurgeryError("The checkpoint has no weights left to write.")
    if opaque := [key for key, tensor in store.loose.items() if tensor.value.dtype.is_opaque]:
        raise SurgeryError(
            f"{listing(opaque)} cannot be copied: it is opaque state, such as an iterator's. "
            "Delete it from model.weights."
        )
    tensors: dict[Address, Value] = {Address(key): one.value for key, one in store.loose.items()}
    notes = []
    if any(_ATTRIBUTES in key for key in store.loose):
        objects = _Objects(store.checkpoint)
        notes = objects.follow(store.loose)
        tensors[Address(OBJECT_GRAPH)] = objects.serialize()
    variables.write(prefix, tensors)
    return notes


class _Objects:
    """The object graph of a checkpoint, which may start empty."""

    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self._proto = TrackableObjectGraph()
        if checkpoint and OBJECT_GRAPH in checkpoint.entries:
            self._proto.ParseFromString(checkpoint.read(OBJECT_GRAPH))
        self._nodes = self._proto.nodes
        if not self._nodes:
            self._nodes.add()
        self._owners = {
            attribute.checkpoint_key: index
            for index, node in enumerate(self._nodes)
            for attribute in node.attributes
        }

    def serialize(self) -> Value:
        """Returns the tensor that holds the objects in a checkpoint."""
        from protosurgeon.graph.tensor_protos import as_array

        return Held(as_array(self._proto.SerializeToString(deterministic=True)), DType("string"))

    def follow(self, tensors: Mapping[str, Loose]) -> list[str]:
        """Moves, adds and removes objects as their tensors were. Returns notes."""
        new_keys = {}
        arrivals = {}
        for key, tensor in tensors.items():
            old = tensor.source_key or ""
            if old in self._owners:
                new_keys[old] = key
            elif _COLUMN.sub("", old) in self._owners:
                new_keys[_COLUMN.sub("", old)] = _COLUMN.sub("", key)
            elif _ATTRIBUTES in key:
                arrivals[key] = self._add_object(key)
        dropped = {key: index for key, index in self._owners.items() if key not in new_keys}
        notes = self._notes_on_aliases(dropped)
        self._drop(dropped)

        # All leave their places before any takes a new one, since two may swap.
        moves = {old: new for old, new in new_keys.items() if old != new}
        self._detach(moves)
        for index in {self._owners[old] for old in moves}:
            for attribute in self._nodes[index].attributes:
                attribute.checkpoint_key = new_keys[attribute.checkpoint_key]
        arrivals |= {new: self._owners[old] for old, new in moves.items()}
        for key in sorted(arrivals, key=lambda key: _SLOT in key):  # A slot needs its variable.
            self._attach(arrivals[key], key)
        return notes

    def _notes_on_aliases(self, dropped: Mapping[str, int]) -> list[str]:
        """Names the dropped variables that another top-level object has too.

        A key spells the shortest path, which for a layer of Keras 3 leads through the optimizer.
        """
        top_level = {edge.local_name: edge.node_id for edge in self._nodes[ROOT_OBJECT].children}

        def own_children(index: int) -> list[int]:
            children = [edge.node_id for edge in self._nodes[index].children]
            return [child for child in children if child not in top_level.values()]

        notes = []
        for name, root in top_level.items():
            own = walks.reach([root], own_children)
            lost = [key for key, index in dropped.items() if index in own]
            if aliases := [key for key in lost if not key.startswith(f"{name}/")]:
                notes.append(
                    f"The object '{name}' shared {listing(aliases)}, "
                    "and so has lost those weights too."
                )
        return notes

    def _drop(self, dropped: Mapping[str, int]) -> None:
        for index in set(dropped.values()):
            _remove(self._nodes[index].attributes, "checkpoint_key", dropped)
        emptied = [index for index in dropped.values() if not self._nodes[index].attributes]
        gone = {index for index in emptied if not self._nodes[index].children}
        for node in self._nodes:
            _remove(node.children, "node_id", gone)
            _remove(node.slot_variables, "slot_variable_node_id", gone)
            for slot in node.slot_variables:
                if slot.original_variable_node_id in gone:
                    key = self._nodes[slot.slot_variable_node_id].attributes[0].checkpoint_key
                    raise SurgeryError(
                        f"'{key}' is an optimizer slot of a deleted weight. Delete it too."
                    )

    def _detach(self, keys: Collection[str]) -> None:
        """Takes objects from the places that their keys spell. Other paths to them stay."""
        slots = {self._owners[key] for key in keys if _SLOT in key}
        for node in self._nodes:
            _remove(node.slot_variables, "slot_variable_node_id", slots)
        paths = [_names_in(_path_in(key)) for key in keys if _SLOT not in key]
        places = [(self._object_at(path[:-1]), path[-1]) for path in paths]
        for parent, name in places:
            _remove(self._nodes[parent].children, "local_name", [name])

    def _add_object(self, key: str) -> int:
        attribute = key.rpartition(_ATTRIBUTES)[2]
        self._nodes.add().attributes.add(name=attribute, checkpoint_key=key)
        return len(self._nodes) - 1

    def _attach(self, index: int, key: str) -> None:
        variable, is_slot, slot = _path_in(key).partition(_SLOT)
        *parents, name = _names_in(slot if is_slot else variable)
        parent = self._nodes[self._object_at(parents)]
        if is_slot:
            original = self._object_at(_names_in(variable))
            if not self._nodes[original].attributes:
                raise SurgeryError(
                    f"'{key}' is an optimizer slot, "
                    "but the checkpoint has no weight under the key that it refers to."
                )
            parent.slot_variables.add(
                original_variable_node_id=original, slot_name=name, slot_variable_node_id=index
            )
        else:
            _remove(parent.children, "local_name", [name])
            parent.children.add(node_id=index, local_name=name)

    def _object_at(self, names: list[str]) -> int:
        """Returns the object at a path, and adds those on the way that are missing."""
        index = ROOT_OBJECT
        for name in names:
            edges = self._nodes[index].children
            edge = next((edge for edge in edges if edge.local_name == name), None)
            if edge is None:
                edge = edges.add(node_id=len(self._nodes), local_name=name)
                self._nodes.add()
            index = edge.node_id
        return index


def _path_in(key: str) -> str:
    return key.partition(_ATTRIBUTES)[0].rstrip("/")


def _names_in(path: str) -> list[str]:
    """Returns the names of the edges that a path spells, in which `/` and `.` are escaped."""
    unescaped = {"..": ".", ".S": "/"}
    return [re.sub(r"\.[.S]", lambda found: unescaped[found[0]], name) for name in path.split("/")]


def _remove(messages: Any, field: str, values: Container[object]) -> None:
    """Removes from a repeated field the messages that have one of some values in a field."""
    for position in reversed(range(len(messages))):
        if getattr(messages[position], field) in values:
            del messages[position]
