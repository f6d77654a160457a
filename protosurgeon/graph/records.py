"""What a MetaGraphDef records beside its graph: collections, signatures, the saver and assets."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError, Message

from protosurgeon.graph import names
from protosurgeon.graph.renaming import Renaming
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import (
    AssetFileDef,
    CondContextDef,
    MetaGraphDef,
    QueueRunnerDef,
    SaverDef,
    SignatureDef,
    TensorInfo,
    VariableDef,
    WhileContextDef,
)

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

INIT_SIGNATURE = "__saved_model_init_op"
ASSETS = "saved_model_assets"
CONTEXTS = ("cond_context", "while_context")

_SCHEMAS: dict[str, type[Message]] = {
    "cond_context": CondContextDef,
    "while_context": WhileContextDef,
    "queue_runners": QueueRunnerDef,
    "savers": SaverDef,
}


class Records:
    """Renamings are gathered and applied at the next look, so that an edit costs no more for the records."""

    def __init__(self, proto: MetaGraphDef | None = None) -> None:
        self._proto = MetaGraphDef() if proto is None else proto
        self._first_names: dict[str, str] = {}

    @property
    def proto(self) -> MetaGraphDef:
        """Without its graph."""
        if self._first_names:
            pending, self._first_names = self._first_names, {}
            self._apply(Renaming({first: current for current, first in pending.items()}))
        return self._proto

    def copy(self) -> Records:
        proto = MetaGraphDef()
        proto.CopyFrom(self.proto)
        return Records(proto)

    def follow(self, renaming: Renaming) -> None:
        if renaming.nodes:
            self._first_names |= {
                new: self._first_names.pop(old, old) for old, new in renaming.nodes.items()
            }
        elif self.proto.ListFields():
            self._apply(renaming)

    @property
    def signatures(self) -> dict[str, SignatureDef]:
        stored = self.proto.signature_def
        return {key: stored[key] for key in sorted(stored) if not key.startswith("__saved_model")}

    def names(self, key: str) -> list[str]:
        """The nodes or tensors in a collection."""
        collections = self.proto.collection_def
        return list(collections[key].node_list.value) if key in collections else []

    def set_names(self, key: str, values: list[str]) -> None:
        self.proto.collection_def.pop(key, None)
        if values:
            self.proto.collection_def[key].node_list.value.extend(values)

    def entries(self, key: str) -> list[Any]:
        """Copies of the variable, context, queue runner or saver records in a collection."""
        return _entries(self.proto, key)

    def set_entries(self, key: str, entries: list[Any]) -> None:
        _set_entries(self.proto, key, entries)

    def variables(self, key: str) -> dict[str, VariableDef]:
        return {names.node_of(entry.variable_name): entry for entry in self.entries(key)}

    def for_gradients(self, graph: Graph, kept: Collection[Node]) -> list[Node]:
        """The pivots and exits, often unread, without which TensorFlow cannot differentiate a kept loop or cond."""
        found: list[Node | None] = []
        for context in (
            inner for key in CONTEXTS for outer in self.entries(key) for inner in with_nested(outer)
        ):
            if graph.get(names.node_of(getattr(context, "pred_name", context.pivot_name))) in kept:
                found.append(
                    graph.get(
                        names.node_of(getattr(context, "pivot_for_body_name", context.pivot_name))
                    )
                )
                exits = (
                    graph.get(names.node_of(name))
                    for name in getattr(context, "loop_exit_names", ())
                )
                found += [
                    node
                    for node in exits
                    if node and all(source in kept for source in node.producers)
                ]
        return list(filter(None, found))

    def claim_new_nodes(self, graph: Graph) -> None:
        """Enters what was added inside a loop or cond in its record, by which TensorFlow takes gradients."""
        entries = {key: self.entries(key) for key in CONTEXTS}
        homes = {
            node: inner.values_def
            for own in entries.values()
            for outer in own
            for inner in with_nested(outer)
            for name in inner.values_def.values
            if name not in inner.values_def.external_values
            and (node := graph.get(names.node_of(name)))
        }
        claimed = [node for node in homes if node.op not in kinds.EXITS]
        for node in claimed:
            inside = [
                reader for reader in node.consumers if reader.op not in kinds.MERGES | kinds.ENTERS
            ]
            for new in [
                *inside,
                *(source for source in node.producers if source.op in kinds.ENTERS),
            ]:
                if new not in homes and graph.frames.of(new) == graph.frames.of(node):
                    homes[new] = homes[node]
                    homes[new].values.extend(tensor.name for tensor in new.outputs)
                    claimed.append(new)
        for key in filter(entries.get, entries):
            self.set_entries(key, entries[key])

    def asset_files(self) -> list[AssetFileDef]:
        collections = self.proto.collection_def
        packed = collections[ASSETS].any_list.value if ASSETS in collections else ()
        return list(self.proto.asset_file_def) or [
            AssetFileDef.FromString(entry.value) for entry in packed
        ]

    def forget_missing(self, graph: Graph) -> None:
        """Drops all that names a node which is gone, since TensorFlow would refuse it."""
        proto = self.proto

        def present(reference: str) -> bool:
            return names.node_of(reference) in graph

        def is_whole(entry: Any) -> bool:
            is_frozen = (
                isinstance(entry, VariableDef)
                and getattr(graph.get(names.node_of(entry.variable_name)), "op", "")
                not in kinds.VARIABLES
            )
            return not is_frozen and trim_record(entry, present)

        for key in list(proto.collection_def):
            if proto.collection_def[key].HasField("node_list"):
                self.set_names(key, list(filter(present, self.names(key))))
            elif entries := self.entries(key):
                self.set_entries(key, list(filter(is_whole, entries)))
        for key, signature in list(proto.signature_def.items()):
            tensors = (
                *tensors_of(signature.inputs).values(),
                *tensors_of(signature.outputs).values(),
            )
            if not all(map(present, tensors)):
                del proto.signature_def[key]
        if not trim_record(proto.saver_def, present):
            proto.ClearField("saver_def")

    def absorb(self, other: Records, scope: str) -> None:
        """Joins the collections, and files the other's signatures under its scope."""
        if re.match(r"(0|1\.[0-8])\.", other.proto.meta_info_def.tensorflow_version):
            other._flag_trainable()
        for key, collection in sorted(other.proto.collection_def.items()):
            ours = self.proto.collection_def
            is_single = key in ("global_step", "savers") and key in ours
            if not is_single and (
                key not in ours or ours[key].WhichOneof("kind") == collection.WhichOneof("kind")
            ):
                ours[key].MergeFrom(collection)
        for key, signature in other.signatures.items():
            self.proto.signature_def[f"{scope}/{key}"].CopyFrom(signature)

    def _flag_trainable(self) -> None:
        """For a file from before 1.9, TensorFlow goes by the collection. A merged file has no such version."""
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
                collection.node_list.value[:] = map(
                    renaming.reference, collection.node_list.value[:]
                )
            elif entries := _entries(proto, key):
                _set_entries(proto, key, [rename_record(entry, renaming) for entry in entries])
        for signature in proto.signature_def.values():
            for info in (*signature.inputs.values(), *signature.outputs.values()):
                rename_record(info, renaming)
        if proto.HasField("saver_def"):
            rename_record(proto.saver_def, renaming)


def with_nested(context: Any) -> Iterator[Any]:
    yield context
    for nested in context.nested_contexts:
        yield from with_nested(getattr(nested, nested.WhichOneof("ctxt")))


def tensors_of(infos: Any) -> dict[str, str]:
    """The tensor behind each key of a signature. The parts of a sparse or ragged tensor get keys of their own."""
    return {label: name for key in sorted(infos) for label, name in _flatten(key, infos[key])}


def _flatten(key: str, info: TensorInfo) -> Iterator[tuple[str, str]]:
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            yield f"{key}/{part}", getattr(info.coo_sparse, f"{part}_tensor_name")
    for index, component in enumerate(info.composite_tensor.components):
        yield from _flatten(f"{key}/{index}", component)
    if info.name:
        yield key, info.name


def _entries(proto: MetaGraphDef, key: str) -> list[Any]:
    if key not in proto.collection_def:
        return []
    try:
        entries = list(
            map(
                _SCHEMAS.get(key, VariableDef).FromString,
                proto.collection_def[key].bytes_list.value,
            )
        )
    except DecodeError:
        return []
    # Any collection may hold variables, and any other may hold plain bytes.
    is_plain = key not in _SCHEMAS and not all(
        getattr(entry, "variable_name", "").endswith(":0") for entry in entries
    )
    return [] if is_plain else entries


def _set_entries(proto: MetaGraphDef, key: str, entries: list[Any]) -> None:
    proto.collection_def.pop(key, None)
    if entries:
        proto.collection_def[key].bytes_list.value.extend(
            e.SerializeToString(deterministic=True) for e in entries
        )


def rename_record(record: Any, renaming: Renaming) -> Any:
    """Every string in these messages is a name, at any depth."""
    for field, value in record.ListFields():
        if field.name == "external_values":
            renamed = {
                renaming.reference(outer): renaming.reference(inner)
                for outer, inner in value.items()
            }
            value.clear()
            value.update(renamed)
        elif field.name == "context_name":
            record.context_name = renaming.frame(value)
        elif field.name == "full_name":
            record.full_name = renaming.resource(value)
        elif isinstance(value, str):
            setattr(record, field.name, renaming.reference(value))
        elif field.type == field.TYPE_STRING:
            value[:] = map(renaming.reference, value[:])
        elif field.type == field.TYPE_MESSAGE and field.name not in ("tensor_shape", "type_spec"):
            for part in [value] if isinstance(value, Message) else value:
                rename_record(part, renaming)
    return record


def trim_record(record: Any, present: Callable[[str], bool]) -> bool:
    """Drops what a record can do without, and says whether all that it needs is there."""
    if isinstance(record, VariableDef) and not present(record.initial_value_name):
        record.ClearField("initial_value_name")
    if isinstance(record, CondContextDef | WhileContextDef):
        values = record.values_def
        unused = {
            outer
            for outer, inner in values.external_values.items()
            if not (present(outer) and present(inner))
        }
        # TensorFlow takes a value that is not listed as external for one of the context's own.
        values.values[:] = [name for name in values.values if present(name) and name not in unused]
        for outer in unused:
            del values.external_values[outer]
        nested = [
            c
            for c in record.nested_contexts
            if trim_record(getattr(c, c.WhichOneof("ctxt") or "cond_ctxt"), present)
        ]
        record.ClearField("nested_contexts")
        record.nested_contexts.extend(nested)
    if isinstance(record, WhileContextDef):
        record.loop_exit_names[:] = filter(present, record.loop_exit_names[:])
        record.loop_enter_names[:] = filter(present, record.loop_enter_names[:])
    needed = [
        name
        for field, value in record.ListFields()
        if field.type == field.TYPE_STRING and field.name != "context_name"
        for name in ([value] if isinstance(value, str) else value)
    ]
    return all(map(present, needed))
