"""Writes a model with what its graph cannot hold: as a .meta, a checkpoint or a SavedModel."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import (
    assets,
    graphdef,
    metagraph,
    saved_model,
    saver,
    signature_defs,
    wire,
)
from protosurgeon.formats.checkpoint import STATE_FILE
from protosurgeon.formats.protos import MAX_BYTES
from protosurgeon.formats.saver import Saved
from protosurgeon.model import contexts, initializers, values
from protosurgeon.model.collections import ASSETS, INIT_SIGNATURE
from protosurgeon.model.model import Model
from protosurgeon.ops import kinds
from protosurgeon.runtime import checkpoints
from protosurgeon.runtime.schemas import AssetFileDef, MetaGraphDef, SavedModel, TensorInfo

SHARD_BYTES = 2**27
SHARD_TENSORS = 2000
"""TensorFlow's time to save a shard grows faster than the number of its tensors."""


def write_meta(model: Model, file: BinaryIO) -> None:
    """Writes the structure alone. Its saver still fits the checkpoint that the model came with."""
    model = _working_copy(model)
    saved = saver.tensors_to_save(model, keep_keys=model.weights.checkpoint is not None)
    if saved and not model.collections.proto.HasField("saver_def"):
        saver.add_saver(model, saved)
    _write_meta_graph(model, file)


def write_checkpoint(model: Model, draft: Path, target: Path, name: str) -> None:
    """Writes a .meta and a checkpoint into a draft folder, which is to become the target."""
    model = _working_copy(model)
    saved = _replace_saver(model)
    for node, file_name in assets.copy_into(model, draft).items():
        final_path = target.absolute() / assets.FOLDER / file_name
        model.graph[node].unchecked.become_constant(os.fsencode(final_path))
    with (draft / f"{name}.meta").open("wb") as file:
        _write_meta_graph(model, file)
    if saved:
        checkpoints.write(draft / name, _shards(saved))
        quoted = json.dumps(name, ensure_ascii=False)
        state = f"model_checkpoint_path: {quoted}\nall_model_checkpoint_paths: {quoted}\n"
        (draft / STATE_FILE).write_text(state, "utf-8")


def write_saved_model(model: Model, draft: Path) -> None:
    """Writes a SavedModel into a draft folder."""
    model = _working_copy(model)
    saved = _replace_saver(model)
    for node, file_name in assets.copy_into(model, draft).items():
        _declare_asset(model, node, file_name)
    _declare_main_op(model)
    if model.outputs or not model.signatures:
        signature_defs.name_main_signature(model)
    signature_defs.store(model)
    tags = model.collections.proto.meta_info_def.tags
    if not tags:
        tags.append(saved_model.SERVING_TAG)

    meta_graph = _serialize_meta_graph(model)
    with (draft / saved_model.FILE_NAME).open("wb") as file:
        file.write(SavedModel(saved_model_schema_version=1).SerializeToString())
        file.writelines(wire.field(SavedModel.META_GRAPHS_FIELD_NUMBER, meta_graph))
    prefix = draft / saved_model.VARIABLES_PREFIX
    prefix.parent.mkdir()
    if saved:
        checkpoints.write(prefix, _shards(saved))


def _working_copy(model: Model) -> Model:
    """Returns a copy that writing may add nodes to, less what writing declares anew."""
    model = model.copy()
    model.package.drop_duplicates(model.graph)
    model.restrict()
    contexts.claim_new_nodes(model.collections, model.graph)
    model.collections.proto.signature_def.pop(INIT_SIGNATURE, None)
    model.collections.set_names(metagraph.MAIN_OP, [])
    model.collections.set_names(metagraph.LEGACY_INIT_OP, [])
    # This describes Python objects by names that an edit may have changed.
    model.collections.proto.ClearField("object_graph_def")
    return model


def _replace_saver(model: Model) -> list[Saved]:
    """Gives the model one new saver, and returns the tensors that it saves."""
    saver.remove_savers(model)
    saved = saver.with_values(model, saver.tensors_to_save(model, keep_keys=False))
    _record_exactly(model, saved)
    if saved:
        saver.add_saver(model, saved)
    return saved


def _record_exactly(model: Model, saved: Sequence[Saved]) -> None:
    """Makes the collections of variables list those that are saved, and no others."""
    saved_names = {tensor.owner.name for tensor in saved}
    for key in ("variables", "trainable_variables"):
        records = model.collections.variables(key)
        kept = [record for name, record in records.items() if name in saved_names]
        model.collections.set_entries(key, kept)

    recorded = model.collections.variables("variables")
    is_trainable = {}
    for tensor in saved:
        node = tensor.owner
        if node.op in kinds.VARIABLES and node.name not in recorded:
            is_trainable[node] = (
                tensor.dtype.is_float and node.name not in model.weights.untrainable
            )
    saver.record_variables(model, is_trainable)


def _declare_asset(model: Model, node: str, file_name: str) -> None:
    """Declares an asset in both places, since old and new loaders each look in one."""
    model.graph[node].unchecked.become_constant(os.fsencode(file_name))
    asset = AssetFileDef(tensor_info=TensorInfo(name=f"{node}:0"), filename=file_name)
    meta = model.collections.proto
    meta.asset_file_def.append(asset)
    meta.collection_def[ASSETS].any_list.value.add().Pack(asset)


def _declare_main_op(model: Model) -> None:
    """Groups all initializers, since a SavedModel's loader runs only one node."""
    local_initializers = [node.name for node in initializers.local_initializers(model)]
    members = [*model.initializers, *local_initializers]
    if not members:
        return
    group = model.graph.add("NoOp", name=model.graph.unique_name("initialize"))
    group.controls = members
    signature = model.collections.proto.signature_def[INIT_SIGNATURE]
    signature.outputs[INIT_SIGNATURE].name = group.name
    model.collections.set_names(metagraph.MAIN_OP, [group.name])


def _write_meta_graph(model: Model, file: BinaryIO) -> None:
    model.collections.set_names(metagraph.TABLE_INITIALIZERS, model.initializers)
    if model.outputs:
        signature_defs.name_main_signature(model)
    signature_defs.store(model)
    file.writelines(_serialize_meta_graph(model))


def _serialize_meta_graph(model: Model) -> list[wire.Piece]:
    """Serializes the graph apart from the rest, which spares a copy of it."""
    meta = model.collections.proto
    op_list = meta.meta_info_def.stripped_op_list.op
    listed = {op.name for op in op_list}
    declared = model.graph.library.declared
    op_list.extend(op.proto for name, op in declared.items() if name not in listed)

    graph = wire.field(MetaGraphDef.GRAPH_DEF_FIELD_NUMBER, list(graphdef.pieces(model)))
    pieces = [meta.SerializeToString(deterministic=True), *graph]
    if wire.length_of(pieces) > MAX_BYTES:
        raise SurgeryError(f"{graphdef.TOO_LARGE} Turn its constants into variables with unfreeze.")
    return pieces


def _shards(saved: Sequence[Saved]) -> Iterator[list[checkpoints.Piece]]:
    """Reads the values, and yields them a shard at a time."""
    shard: list[checkpoints.Piece] = []
    shard_bytes = 0
    for tensor in saved:
        if tensor.value is None:
            continue
        size = values.byte_size(tensor.value)
        is_full = len(shard) == SHARD_TENSORS or shard_bytes + size > SHARD_BYTES
        if shard and is_full:
            yield shard
            shard = []
            shard_bytes = 0
        key, slice_spec = tensor.address
        shard.append(checkpoints.Piece(key, slice_spec, tensor.dtype.enum, tensor.value.read()))
        shard_bytes += size
    yield shard
