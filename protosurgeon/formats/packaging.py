"""Writes a model with what its graph cannot hold: as a .meta, a checkpoint folder or a SavedModel."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import graphdef, metagraph, saver
from protosurgeon.formats.checkpoint import STATE_FILE
from protosurgeon.formats.protos import MAX_BYTES
from protosurgeon.formats.saver import Saved
from protosurgeon.graph import names
from protosurgeon.graph.analyses import constants
from protosurgeon.model import collections, contexts, initializers, values
from protosurgeon.model.model import Model
from protosurgeon.model.signature import tensors_of
from protosurgeon.ops import kinds, shapes
from protosurgeon.runtime import checkpoints
from protosurgeon.runtime.schemas import AssetFileDef, SavedModel, SignatureDef, TensorInfo

SHARD_BYTES = 2**27
SHARD_TENSORS = 2000
"""TensorFlow's time to save grows faster than their number."""


def write_meta(model: Model, file: BinaryIO) -> None:
    """The structure alone. Its saver still fits the checkpoint that the model came with."""
    model = _own_copy(model)
    saved = saver.tensors_to_save(model, keep_keys=model.weights.checkpoint is not None)
    if saved and not model.collections.proto.HasField("saver_def"):
        saver.add_saver(model, saved)
    model.collections.set_names("table_initializer", model.initializers)
    _sign(model, always=False)
    _write_proto(model, file, wrapped=False)


def write_checkpoint(model: Model, draft: Path, target: Path, name: str) -> None:
    model, saved = _prepared(model)
    for node, asset_name in _copy_assets(model, draft).items():
        model.graph[node].unchecked.become_constant(
            os.fsencode(target.absolute() / "assets" / asset_name)
        )
    model.collections.set_names("table_initializer", model.initializers)
    _sign(model, always=False)
    with (draft / f"{name}.meta").open("wb") as file:
        _write_proto(model, file, wrapped=False)
    if saved:
        checkpoints.write(draft / name, _shards(saved))
        quoted = json.dumps(name, ensure_ascii=False)
        (draft / STATE_FILE).write_text(
            f"model_checkpoint_path: {quoted}\nall_model_checkpoint_paths: {quoted}\n", "utf-8"
        )


def write_saved_model(model: Model, draft: Path) -> None:
    model, saved = _prepared(model)
    meta = model.collections.proto
    for node, asset_name in _copy_assets(model, draft).items():
        model.graph[node].unchecked.become_constant(os.fsencode(asset_name))
        asset = AssetFileDef(tensor_info=TensorInfo(name=f"{node}:0"), filename=asset_name)
        meta.asset_file_def.append(asset)
        meta.collection_def[collections.ASSETS].any_list.value.add().Pack(asset)
    if steps := [
        *model.initializers,
        *(node.name for node in initializers.local_initializers(model)),
    ]:
        group = model.graph.add("NoOp", name=model.graph.unique_name("initialize"))
        group.controls = steps
        model.initializers = [group.name]
        meta.signature_def[collections.INIT_SIGNATURE].outputs[
            collections.INIT_SIGNATURE
        ].name = group.name
    model.collections.set_names(metagraph.INIT_COLLECTIONS[0], model.initializers)
    _sign(model, always=True)
    if not meta.meta_info_def.tags:
        meta.meta_info_def.tags.append("serve")
    with (draft / "saved_model.pb").open("wb") as file:
        _write_proto(model, file, wrapped=True)
    (draft / "variables").mkdir()
    if saved:
        checkpoints.write(draft / "variables" / "variables", _shards(saved))


def _own_copy(model: Model) -> Model:
    """Writing adds nodes and records, and must leave its argument as it was."""
    model = model.copy()
    model.restrict()
    contexts.claim_new_nodes(model.collections, model.graph)
    meta = model.collections.proto
    meta.signature_def.pop(collections.INIT_SIGNATURE, None)
    for key in metagraph.INIT_COLLECTIONS:
        model.collections.set_names(key, [])
    meta.ClearField(
        "object_graph_def"
    )  # Python objects, described by names that an edit may have changed
    return model


def _prepared(model: Model) -> tuple[Model, list[Saved]]:
    model = _own_copy(model)
    saver.remove_savers(model)
    saved = saver.with_values(model, saver.tensors_to_save(model, keep_keys=False))
    with_value = {item.owner.name for item in saved}
    for key in ("variables", "trainable_variables"):
        model.collections.set_entries(
            key, [e for name, e in model.collections.variables(key).items() if name in with_value]
        )
    known = model.collections.variables("variables")
    unrecorded = [
        item for item in saved if item.owner.op in kinds.VARIABLES and item.owner.name not in known
    ]
    saver.record_variables(
        model,
        {
            item.owner: item.dtype.is_float and item.owner.name not in model.weights.untrainable
            for item in unrecorded
        },
    )
    if saved:
        saver.add_saver(model, saved)
    return model, saved


def _copy_assets(model: Model, folder: Path) -> dict[str, str]:
    """The file name that each asset node gets. Different files of one name are numbered."""
    files: dict[Path, str] = {}
    for asset in model.assets.values():
        if (path := asset.found()) not in files:
            files[path] = names.unique(path.name, files.values())
            (folder / "assets").mkdir(exist_ok=True)
            shutil.copyfile(path, folder / "assets" / files[path])
    return {node: files[asset.found()] for node, asset in model.assets.items()}


def _sign(model: Model, always: bool) -> None:
    """The declared inputs and outputs become the default signature, unless a stored one says the same."""
    stored = model.collections.signatures
    if not model.outputs and (stored or not always):
        return
    known = model.graph.analyses.shapes

    def describe(tensors: dict[str, str]) -> dict[str, TensorInfo]:
        found = {
            key.removesuffix(":0"): model.graph.tensor(name)
            for key, name in tensors.items()
            if model.tensors_of(name)
        }
        return {
            key: TensorInfo(
                name=t.name,
                dtype=t.dtype.base.enum if t.dtype else None,
                tensor_shape=shapes.to_proto(known[t]),
            )
            for key, t in found.items()
        }

    outputs = model.likely_outputs()
    inputs = model.inputs or model.needed_inputs(outputs.values())
    new = SignatureDef(
        inputs=describe(inputs), outputs=describe(outputs), method_name="tensorflow/serving/predict"
    )
    if not any(_tensors(old) == _tensors(new) for old in stored.values()):
        for key, info in new.inputs.items():
            node = model.graph[info.name]
            if node.op == "PlaceholderWithDefault" and (default := constants.known(node.inputs[0])):
                new.defaults[key].CopyFrom(default.constant.proto.attr["value"].tensor)
        model.collections.proto.signature_def[metagraph.DEFAULT_SIGNATURE].CopyFrom(new)


def _tensors(signature: SignatureDef) -> list[dict[str, str]]:
    return [tensors_of(signature.inputs), tensors_of(signature.outputs)]


def _write_proto(model: Model, file: BinaryIO, wrapped: bool) -> None:
    """A MetaGraphDef, or a SavedModel around it. Serialised messages concatenate, which spares a copy of the graph."""
    meta = model.collections.proto
    declared = meta.meta_info_def.stripped_op_list.op
    listed = {op.name for op in declared}
    declared.extend(
        op.proto for name, op in model.graph.library.declared.items() if name not in listed
    )
    graph = list(graphdef.pieces(model))
    pieces = [
        meta.SerializeToString(deterministic=True),
        graphdef.field_header(2, sum(map(len, graph))),
        *graph,
    ]
    size = sum(map(len, pieces))
    if size > MAX_BYTES:
        raise SurgeryError(f"{graphdef.TOO_LARGE} Turn its constants into variables with unfreeze.")
    if wrapped:
        file.write(
            SavedModel(saved_model_schema_version=1).SerializeToString()
            + graphdef.field_header(2, size)
        )
    file.writelines(pieces)


def _shards(saved: Sequence[Saved]) -> Iterator[list[checkpoints.Piece]]:
    shard: list[checkpoints.Piece] = []
    size = 0
    for _, key, spec, dtype, value in saved:
        if value is None:
            continue
        if len(shard) == SHARD_TENSORS or (shard and size + values.byte_size(value) > SHARD_BYTES):
            yield shard
            shard, size = [], 0
        shard.append(checkpoints.Piece(key, spec, dtype.enum, value.read()))
        size += values.byte_size(value)
    yield shard
