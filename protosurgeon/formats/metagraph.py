"""Makes a model of a MetaGraphDef, and reads and writes its signatures."""

from __future__ import annotations

from collections.abc import Mapping

from protosurgeon.graph import names
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.model.collections import INIT_SIGNATURE, Collections
from protosurgeon.model.model import Model
from protosurgeon.model.origin import Origin
from protosurgeon.model.signature import tensors_of
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.registry import Op, registered
from protosurgeon.runtime.schemas import MetaGraphDef, OpDef, SignatureDef, TensorInfo
from protosurgeon.support.wording import not_found

DEFAULT_SIGNATURE = "serving_default"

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
    if meta.HasField("object_graph_def"):
        _name_anonymous_tables(model.graph)
    initializers = [names.node_of(name) for name in _initializers(model.collections)]
    model.initializers = [name for name in initializers if name in model.graph]
    return model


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
    signatures = model.collections.signatures
    if key is None:
        key = next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SIGNATURE
    elif key not in signatures:
        raise not_found("signature", key, signatures, model.origin.quoted_path)
    if key in signatures:
        model.inputs = tensors_of(signatures[key].inputs)
        model.outputs = tensors_of(signatures[key].outputs)


def store_signature(model: Model) -> None:
    """Stores the inputs and outputs as the default signature, unless a stored one has them."""
    outputs = model.likely_outputs()
    inputs = model.inputs or model.needed_inputs(outputs.values())
    signature = SignatureDef(
        inputs=_tensor_infos(model, inputs),
        outputs=_tensor_infos(model, outputs),
        method_name="tensorflow/serving/predict",
    )
    if any(_has_same_tensors(signature, other) for other in model.collections.signatures.values()):
        return
    for key, info in signature.inputs.items():
        node = model.graph[info.name]
        if node.op != "PlaceholderWithDefault":
            continue
        if default := constants.known(node.inputs[0]):
            signature.defaults[key].CopyFrom(default.constant.proto.attr["value"].tensor)
    model.collections.proto.signature_def[DEFAULT_SIGNATURE].CopyFrom(signature)


def _tensor_infos(model: Model, names_by_key: Mapping[str, str]) -> dict[str, TensorInfo]:
    infos = {}
    for key, name in names_by_key.items():
        if not model.tensors_of(name):  # A node such as a NoOp has no tensor to list.
            continue
        tensor = model.graph.tensor(name)
        infos[key.removesuffix(":0")] = TensorInfo(
            name=tensor.name,
            dtype=tensor.dtype.base.enum if tensor.dtype else None,
            tensor_shape=shapes.to_proto(tensor.shape),
        )
    return infos


def _has_same_tensors(a: SignatureDef, b: SignatureDef) -> bool:
    has_same_inputs = tensors_of(a.inputs) == tensors_of(b.inputs)
    return has_same_inputs and tensors_of(a.outputs) == tensors_of(b.outputs)
