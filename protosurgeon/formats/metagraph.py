"""Makes a model of a MetaGraphDef, with its signatures and initializers."""

from __future__ import annotations

from protosurgeon.graph import names
from protosurgeon.graph.graph import Graph
from protosurgeon.model.collections import INIT_SIGNATURE, Collections
from protosurgeon.model.model import Model
from protosurgeon.model.origin import Origin
from protosurgeon.model.signatures.infos import RESERVED_PREFIX, tensors_of
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.ops import kinds
from protosurgeon.ops.registry import Op, registered
from protosurgeon.runtime.schemas import MetaGraphDef, OpDef
from protosurgeon.support.wording import not_found

# These collections name initializers.
MAIN_OP = "saved_model_main_op"
LEGACY_INIT_OP = "legacy_init_op"
TABLE_INITIALIZERS = "table_initializer"


def to_model(meta: MetaGraphDef, origin: Origin) -> Model:
    """Returns a model that takes the proto over."""
    graph_def = meta.graph_def
    meta.ClearField("graph_def")
    model = Model(Graph(graph_def), origin)
    listed_ops = meta.meta_info_def.stripped_op_list.op
    model.graph.library.declared = {op.name: Op(op) for op in listed_ops if _is_unfamiliar(op)}
    model.collections = Collections(meta)
    _take_signatures(model, meta)
    if meta.HasField("object_graph_def"):
        model.package.has_objects = True
        _name_anonymous_tables(model.graph)
    initializers = [names.node_of(name) for name in _initializers(model.collections)]
    model.initializers = [name for name in initializers if name in model.graph]
    return model


def _take_signatures(model: Model, meta: MetaGraphDef) -> None:
    signatures = {}
    for key, stored in sorted(meta.signature_def.items()):
        if not key.startswith(RESERVED_PREFIX):
            signatures[key] = Signature(tensors_of(stored.inputs), tensors_of(stored.outputs))
            signatures[key].stored.CopyFrom(stored)
            del meta.signature_def[key]
    model.interface.put(signatures)


def _is_unfamiliar(op: OpDef) -> bool:
    """Tells whether an op is a custom one, or has attrs from a newer TensorFlow than ours."""
    ours = registered(op.name)
    return ours is None or any(attr.name not in ours.attrs for attr in op.attr)


def _name_anonymous_tables(graph: Graph) -> None:
    """Makes tables last. TensorFlow 2 runs their ops once, but a session would in every run."""
    anonymous_ops = [f"Anonymous{op.removesuffix('V2')}" for op in kinds.TABLES]
    for node in graph.find(op=anonymous_ops):
        with node.unchecked.editing() as proto:
            proto.op = f"{node.op.removeprefix('Anonymous')}V2"
        node.attrs["shared_name"] = node.name


def _initializers(collections: Collections) -> list[str]:
    """Returns the first kind of initializers that is there, as TensorFlow's loaders do."""
    if signature := collections.proto.signature_def.get(INIT_SIGNATURE):
        return list(tensors_of(signature.outputs).values())
    for key in (MAIN_OP, LEGACY_INIT_OP, TABLE_INITIALIZERS):
        if listed := collections.names(key):
            return listed
    return []


def choose_signature(model: Model, key: str | None) -> None:
    """Declares a signature's inputs and outputs: by default the only one, or the serving one."""
    signatures = model.signatures
    if key is None:
        model.interface.choose_default()
    elif key in signatures:
        model.interface.choose(key)
    else:
        raise not_found("signature", key, signatures, model.origin.quoted_path)
