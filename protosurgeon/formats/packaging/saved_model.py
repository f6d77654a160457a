"""Writes a SavedModel anew, as an edited model needs it."""

from __future__ import annotations

import os
from pathlib import Path

from protosurgeon.formats import assets, metagraph, saved_model, saver, wire
from protosurgeon.formats.packaging import meta_graph, signature_defs, variables
from protosurgeon.formats.restores import Address
from protosurgeon.model import initializers
from protosurgeon.model.collections import ASSETS, INIT_SIGNATURE
from protosurgeon.model.model import Model
from protosurgeon.model.values import Value
from protosurgeon.runtime.schemas import AssetFileDef, SavedModel, TensorInfo


def write_saved_model(model: Model, draft: Path) -> None:
    """Writes into a draft folder, and uses the model up."""
    saved = variables.gather(model)
    for node, file_name in assets.copy_into(model, draft).items():
        _declare_asset(model, node, file_name)
    _declare_main_op(model)
    if model.outputs or not model.signatures:
        signature_defs.name_main_signature(model)
    signature_defs.store(model)
    tags = model.collections.proto.meta_info_def.tags
    if not tags:
        tags.append(saved_model.SERVING_TAG)

    extras: dict[Address, Value] = {}
    if model.package.has_objects:
        from protosurgeon.formats.packaging.objects.root import replace_object_graph

        saved, extras = replace_object_graph(model, saved)
    if saved:
        saver.add_saver(model, saved)

    serialized = meta_graph.serialize(model)
    with (draft / saved_model.FILE_NAME).open("wb") as file:
        file.write(SavedModel(saved_model_schema_version=1).SerializeToString())
        wire.write(wire.field(SavedModel.META_GRAPHS_FIELD_NUMBER, serialized), file)
    prefix = draft / saved_model.VARIABLES_PREFIX
    prefix.parent.mkdir()
    if tensors := variables.by_address(saved) | extras:
        variables.write(prefix, tensors)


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
