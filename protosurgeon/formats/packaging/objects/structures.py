"""Encodes Python values as the StructuredValues that describe a function's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.runtime.schemas import FunctionSpec, StructuredValue, TensorInfo

_SPARSE_COMPONENTS = 3


def encode(value: object) -> StructuredValue:
    """Encodes nested tuples, lists and dicts. A Tensor stands for its TensorSpec."""
    if isinstance(value, StructuredValue):
        return value
    if isinstance(value, Tensor):
        spec = StructuredValue()
        follow(spec, value)
        return spec
    if isinstance(value, str):
        return StructuredValue(string_value=value)
    encoded = StructuredValue()
    if isinstance(value, tuple | list):
        sequence = encoded.tuple_value if isinstance(value, tuple) else encoded.list_value
        sequence.SetInParent()
        sequence.values.extend(encode(item) for item in value)
    elif isinstance(value, dict):
        encoded.dict_value.SetInParent()
        for key, item in value.items():
            encoded.dict_value.fields[key].CopyFrom(encode(item))
    else:
        encoded.none_value.SetInParent()
    return encoded


def follow(spec: StructuredValue, tensor: Tensor) -> None:
    """Gives a TensorSpec the dtype and the shape of a tensor."""
    if tensor.dtype:
        spec.tensor_spec_value.dtype = tensor.dtype.base.enum
    spec.tensor_spec_value.shape.CopyFrom(shapes.to_proto(tensor.shape))


def spec_of_info(key: str, info: TensorInfo) -> StructuredValue:
    """Returns the spec of a signature's dense, sparse or ragged tensor."""
    if info.HasField("composite_tensor"):
        return StructuredValue(type_spec_value=info.composite_tensor.type_spec)
    if not info.HasField("coo_sparse"):
        dense = StructuredValue()
        dense.tensor_spec_value.name = key
        dense.tensor_spec_value.dtype = info.dtype
        dense.tensor_spec_value.shape.CopyFrom(info.tensor_shape)
        return dense
    shape = StructuredValue(tensor_shape_value=info.tensor_shape)
    dtype = StructuredValue(tensor_dtype_value=info.dtype)
    sparse = StructuredValue()
    spec = sparse.type_spec_value
    spec.type_spec_class = spec.SPARSE_TENSOR_SPEC
    spec.type_spec_class_name = "SparseTensorSpec"
    spec.type_state.CopyFrom(encode((shape, dtype)))
    spec.num_flat_components = _SPARSE_COMPONENTS
    return sparse


def specs_in(structure: StructuredValue) -> Iterator[StructuredValue]:
    """Yields the specs of dense and composite tensors, in the order of tf.nest.flatten."""
    kind = structure.WhichOneof("kind")
    items: Sequence[StructuredValue] = ()
    if kind in ("tensor_spec_value", "type_spec_value"):
        yield structure
    elif kind in ("tuple_value", "list_value"):
        items = getattr(structure, kind).values
    elif kind == "named_tuple_value":
        items = [pair.value for pair in structure.named_tuple_value.values]
    elif kind == "dict_value":
        fields = structure.dict_value.fields
        items = [fields[key] for key in sorted(fields)]
    for item in items:
        yield from specs_in(item)


def function_spec(positional: Sequence[str] = (), keyword_only: Sequence[str] = ()) -> FunctionSpec:
    """Returns the description of a Python function that has these parameters."""
    fields: dict[str, object] = {
        "args": list(positional),
        "varargs": None,
        "varkw": None,
        "defaults": None,
        "kwonlyargs": list(keyword_only),
        "kwonlydefaults": None,
        "annotations": {},
    }
    spec = FunctionSpec(input_signature=encode(None))
    arguments = spec.fullargspec.named_tuple_value
    arguments.name = "FullArgSpec"
    for key, value in fields.items():
        arguments.values.add(key=key, value=encode(value))
    return spec
