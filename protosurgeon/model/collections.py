"""What a MetaGraphDef holds beside its graph: collections, the saver and the object graph."""

from __future__ import annotations

import re
from copy import deepcopy
from typing import Any

from google.protobuf.message import DecodeError, Message

from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming
from protosurgeon.model.entries import rename_entry, trim_entry
from protosurgeon.model.signatures.infos import tensors_of
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import (
    AssetFileDef,
    CondContextDef,
    MetaGraphDef,
    QueueRunnerDef,
    SaverDef,
    VariableDef,
    WhileContextDef,
)

INIT_SIGNATURE = "__saved_model_init_op"
ASSETS = "saved_model_assets"

_SCHEMAS: dict[str, type[Message]] = {
    "cond_context": CondContextDef,
    "while_context": WhileContextDef,
    "queue_runners": QueueRunnerDef,
    "savers": SaverDef,
}
_SINGLE_ENTRY = ("global_step", "savers")
"""TensorFlow refuses a model that has two entries in one of these collections."""

_is_before_1_9 = re.compile(r"(0|1\.[0-8])\.").match


class Collections:
    """Renamings are gathered, and applied at the next look, so that one rename stays cheap."""

    def __init__(self, proto: MetaGraphDef | None = None) -> None:
        self._proto = MetaGraphDef() if proto is None else proto
        self._stored_names: dict[str, str] = {}
        """For each node that was renamed since the last look, the name that the proto has."""

    @property
    def proto(self) -> MetaGraphDef:
        """The MetaGraphDef, without its graph, and with only TensorFlow's own signatures."""
        if self._stored_names:
            new_names = {stored: new for new, stored in self._stored_names.items()}
            self._stored_names = {}
            self._apply(Renaming(new_names))
        return self._proto

    def names(self, key: str) -> list[str]:
        """Returns the nodes or tensors in a collection."""
        collections = self.proto.collection_def
        return list(collections[key].node_list.value) if key in collections else []

    def set_names(self, key: str, values: list[str]) -> None:
        self.proto.collection_def.pop(key, None)
        if values:
            self.proto.collection_def[key].node_list.value.extend(values)

    def entries(self, key: str) -> list[Any]:
        """Returns copies of the variables, contexts, queue runners or savers in a collection."""
        if key not in self.proto.collection_def:
            return []
        schema = _SCHEMAS.get(key, VariableDef)
        serialized = self.proto.collection_def[key].bytes_list.value
        try:
            entries: list[Any] = [schema.FromString(one) for one in serialized]
        except DecodeError:
            return []
        # Any other collection may hold variables, or else plain bytes that happen to parse.
        if key in _SCHEMAS or all(entry.variable_name.endswith(":0") for entry in entries):
            return entries
        return []

    def set_entries(self, key: str, entries: list[Any]) -> None:
        self.proto.collection_def.pop(key, None)
        if entries:
            serialized = [entry.SerializeToString(deterministic=True) for entry in entries]
            self.proto.collection_def[key].bytes_list.value.extend(serialized)

    def variables(self, key: str) -> dict[str, VariableDef]:
        """Returns the variables in a collection, by their nodes' names."""
        return {names.node_of(entry.variable_name): entry for entry in self.entries(key)}

    def asset_files(self) -> list[AssetFileDef]:
        """Returns the declared assets, from their own field or from the older collection."""
        if self.proto.asset_file_def or ASSETS not in self.proto.collection_def:
            return list(self.proto.asset_file_def)
        packed = self.proto.collection_def[ASSETS].any_list.value
        return [AssetFileDef.FromString(entry.value) for entry in packed]

    def copy(self) -> Collections:
        return Collections(deepcopy(self.proto))

    def rename(self, renaming: Renaming) -> None:
        if renaming.nodes:
            stored = self._stored_names
            stored |= {new: stored.pop(old, old) for old, new in renaming.nodes.items()}
        elif self.proto.ListFields():
            self._apply(renaming)

    def restrict(self, graph: Graph) -> None:
        """Drops all that names a node which is gone, since TensorFlow would refuse it."""
        proto = self.proto

        def is_present(reference: str) -> bool:
            return names.node_of(reference) in graph

        def is_whole(entry: Any) -> bool:
            if isinstance(entry, VariableDef) and not _is_variable(graph, entry.variable_name):
                return False
            return trim_entry(entry, is_present)

        for key in list(proto.collection_def):
            if proto.collection_def[key].HasField("node_list"):
                self.set_names(key, [name for name in self.names(key) if is_present(name)])
            elif entries := self.entries(key):
                self.set_entries(key, [entry for entry in entries if is_whole(entry)])
        for key, signature in list(proto.signature_def.items()):
            inputs = tensors_of(signature.inputs).values()
            outputs = tensors_of(signature.outputs).values()
            if not all(map(is_present, [*inputs, *outputs])):
                del proto.signature_def[key]
        if not trim_entry(proto.saver_def, is_present):
            proto.ClearField("saver_def")

    def absorb(self, other: Collections, scope: str) -> None:
        """Joins the collections."""
        if _is_before_1_9(other.proto.meta_info_def.tensorflow_version):
            other._flag_trainable()
        ours = self.proto.collection_def
        for key, theirs in sorted(other.proto.collection_def.items()):
            kind = theirs.WhichOneof("kind")
            if key not in ours or (
                key not in _SINGLE_ENTRY and ours[key].WhichOneof("kind") == kind
            ):
                ours[key].MergeFrom(theirs)

    def _flag_trainable(self) -> None:
        """TensorFlow goes by the collection for a file from before 1.9, which a merge is not."""
        trainable = self.variables("trainable_variables")
        for key in ("variables", "trainable_variables"):
            entries = self.variables(key)
            for name, entry in entries.items():
                entry.trainable = name in trainable
            self.set_entries(key, list(entries.values()))

    def _apply(self, renaming: Renaming) -> None:
        proto = self._proto
        for key, collection in list(proto.collection_def.items()):
            if collection.HasField("node_list"):
                listed = collection.node_list.value
                listed[:] = [renaming.reference(name) for name in listed]
            elif entries := self.entries(key):
                self.set_entries(key, [rename_entry(entry, renaming) for entry in entries])
        for signature in proto.signature_def.values():
            for info in (*signature.inputs.values(), *signature.outputs.values()):
                rename_entry(info, renaming)
        if proto.HasField("saver_def"):
            rename_entry(proto.saver_def, renaming)


def _is_variable(graph: Graph, reference: str) -> bool:
    node = graph.get(names.node_of(reference))
    return node is not None and node.op in kinds.VARIABLES
