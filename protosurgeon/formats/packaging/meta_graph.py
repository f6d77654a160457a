"""Prepares and serializes the MetaGraphDef, which a .meta and a SavedModel both hold."""

from __future__ import annotations

from protosurgeon.errors import SurgeryError
from protosurgeon.formats import graphdef, metagraph, wire
from protosurgeon.model import contexts
from protosurgeon.model.collections import INIT_SIGNATURE
from protosurgeon.model.model import Model
from protosurgeon.runtime.schemas import MetaGraphDef


def working_copy(model: Model) -> Model:
    """Returns a copy that writing may add nodes to, less what writing declares anew."""
    model = model.copy()
    model.restrict()
    contexts.claim_new_nodes(model.collections, model.graph)
    model.collections.proto.signature_def.pop(INIT_SIGNATURE, None)
    model.collections.set_names(metagraph.MAIN_OP, [])
    model.collections.set_names(metagraph.LEGACY_INIT_OP, [])
    return model


def serialize(model: Model) -> list[wire.Part]:
    """Serializes the graph apart from the rest, which spares a copy of it."""
    meta = model.collections.proto
    op_list = meta.meta_info_def.stripped_op_list.op
    listed = {op.name for op in op_list}
    declared = model.graph.library.declared
    op_list.extend(op.proto for name, op in declared.items() if name not in listed)

    graph = wire.field(MetaGraphDef.GRAPH_DEF_FIELD_NUMBER, list(graphdef.parts(model.graph)))
    parts = [meta.SerializeToString(deterministic=True), *graph]
    if wire.length_of(parts) > graphdef.MAX_BYTES:
        raise SurgeryError(f"{graphdef.TOO_LARGE} Turn its constants into variables with unfreeze.")
    return parts
