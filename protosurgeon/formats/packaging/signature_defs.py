"""Describes a model's signatures as SignatureDefs, with their present dtypes and shapes."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.model.model import Model
from protosurgeon.model.signatures.infos import components
from protosurgeon.model.signatures.interface import DEFAULT_SIGNATURE
from protosurgeon.model.signatures.signature import Signature
from protosurgeon.ops import shapes
from protosurgeon.runtime.schemas import SignatureDef, TensorInfo


def name_main_signature(model: Model) -> None:
    """Makes the model's inputs and outputs the default signature, unless a signature has them."""
    interface = model.interface
    if interface.keys_of(interface.main):
        return
    model.outputs = model.likely_outputs()
    model.inputs = model.inputs or model.needed_inputs(model.outputs.values())
    if interface.main not in interface.by_key.values():
        interface.put({DEFAULT_SIGNATURE: interface.main})


def store(model: Model) -> None:
    """Puts the model's signatures into its MetaGraphDef."""
    for key, signature in model.signatures.items():
        model.collections.proto.signature_def[key].CopyFrom(describe(signature, model.graph))


def describe(signature: Signature, graph: Graph) -> SignatureDef:
    """Returns the SignatureDef. All that the graph does not tell stays as it was loaded."""
    stored = signature.stored
    described = SignatureDef(
        inputs=_infos(graph, signature.inputs, stored.inputs),
        outputs=_infos(graph, signature.outputs, stored.outputs),
        method_name=stored.method_name,
    )
    for key, info in described.inputs.items():
        node = graph.get(info.name.removesuffix(":0"))
        if node is None or node.op != "PlaceholderWithDefault":
            continue
        if default := constants.known(node.inputs[0]):
            described.defaults[key].CopyFrom(default.constant.proto.attr["value"].tensor)
    return described


def _infos(
    graph: Graph, endpoints: Mapping[str, str], stored: Mapping[str, TensorInfo]
) -> dict[str, TensorInfo]:
    """Puts each sparse or ragged tensor together again, where all its components are there."""
    infos = {}
    remaining = dict(endpoints)
    for key, former in stored.items():
        labels = [label for label, _ in components(key, former)]
        if labels and all(label in remaining for label in labels):
            own = {label: remaining.pop(label) for label in labels}
            infos[key] = _updated(graph, key, former, own)
    for key, name in remaining.items():
        if _has_tensor(graph, name):
            infos[key.removesuffix(":0")] = _dense(graph, name, TensorInfo())
    return infos


def _has_tensor(graph: Graph, name: str) -> bool:
    """Returns False for a node such as a NoOp."""
    ports = graph[name].ports
    return ports is None or bool(ports.outputs)


def _updated(graph: Graph, key: str, former: TensorInfo, own: Mapping[str, str]) -> TensorInfo:
    if former.HasField("coo_sparse"):
        return _sparse(graph, former, *own.values())
    if former.HasField("composite_tensor"):
        return _composite(graph, key, former, own)
    if not _has_tensor(graph, own[key]):
        return TensorInfo(name=own[key], dtype=former.dtype, tensor_shape=former.tensor_shape)
    return _dense(graph, own[key], former)


def _dense(graph: Graph, name: str, former: TensorInfo) -> TensorInfo:
    tensor = graph.tensor(name)
    return TensorInfo(
        name=tensor.name,
        dtype=tensor.dtype.base.enum if tensor.dtype else former.dtype,
        tensor_shape=shapes.to_proto(tensor.shape),
    )


def _sparse(
    graph: Graph, former: TensorInfo, indices: str, values: str, dense_shape: str
) -> TensorInfo:
    """The shape is the value of a tensor, so it is known only where that is a constant."""
    info = TensorInfo(dtype=_dense(graph, values, former).dtype)
    info.coo_sparse.indices_tensor_name = graph.tensor(indices).name
    info.coo_sparse.values_tensor_name = graph.tensor(values).name
    sizes = graph.tensor(dense_shape)
    info.coo_sparse.dense_shape_tensor_name = sizes.name

    value = constants.value_of(sizes)
    rank = shapes.size(sizes.shape)
    shape: shapes.Shape = None
    if value is not None:
        shape = tuple(value.tolist())
    elif rank is not None:
        shape = (None,) * rank
    info.tensor_shape.CopyFrom(shapes.to_proto(shape))
    return info


def _composite(graph: Graph, key: str, former: TensorInfo, own: Mapping[str, str]) -> TensorInfo:
    info = deepcopy(former)
    for index, component in enumerate(info.composite_tensor.components):
        label = f"{key}/{index}"
        parts = {part: own[part] for part, _ in components(label, component)}
        component.CopyFrom(_updated(graph, label, component, parts))
    spec = info.composite_tensor.type_spec
    if spec.type_spec_class == spec.RAGGED_TENSOR_SPEC:
        _update_ragged_spec(info)
    return info


def _update_ragged_spec(info: TensorInfo) -> None:
    """Derives the dtype and the shape from the flat values and the row splits."""
    values, *row_splits = info.composite_tensor.components
    shape, dtype, *_ = info.composite_tensor.type_spec.type_state.tuple_value.values
    dtype.tensor_dtype_value = values.dtype
    sizes = shape.tensor_shape_value.dim
    if not sizes or not row_splits:
        return
    splits = shapes.size(shapes.from_proto(row_splits[0].tensor_shape))
    sizes[0].size = splits - 1 if splits else -1
    inner_sizes = values.tensor_shape.dim[1:]
    for size, inner in zip(sizes[len(row_splits) + 1 :], inner_sizes, strict=False):
        size.size = inner.size
