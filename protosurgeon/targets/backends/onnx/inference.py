"""Fills in the shapes that mappings leave open. Import it late, since `onnx` is optional."""

from __future__ import annotations

import onnx
from onnx import helper, numpy_helper, shape_inference

from protosurgeon.ops import shapes
from protosurgeon.ops.shapes import Shape
from protosurgeon.targets.backends.onnx.encoding import element_type, encode_attr, older_attrs
from protosurgeon.targets.backends.onnx.ir import Operation
from protosurgeon.targets.backends.onnx.operators import OLDEST_OPSET

_MAX_ELEMENTS_OF_A_SHAPE = 8


def infer_shapes(operation: Operation) -> None:
    """Narrows the shapes of an operation's outputs by ONNX's rules.

    The operation must be of the oldest opset, in which attributes are what they are here.
    """
    if all(_is_fixed_but_for_the_batch(value.shape) for value in operation.outputs):
        return
    inputs = {f"input{index}": value for index, value in enumerate(operation.operands)}
    outputs = {f"output{index}": value for index, value in enumerate(operation.outputs)}
    if any(value.shape is None for value in inputs.values()):
        return
    node = helper.make_node(operation.op, list(inputs), list(outputs))
    node.attribute.extend(encode_attr(key, attr) for key, attr in older_attrs(operation).items())
    types = {}
    constants = {}
    for name, value in inputs.items():
        types[name] = helper.make_tensor_type_proto(element_type(value.dtype), value.shape)
        if value.constant is not None and value.constant.size <= _MAX_ELEMENTS_OF_A_SHAPE:
            constants[name] = numpy_helper.from_array(value.constant)
    schema = onnx.defs.get_schema(operation.op, OLDEST_OPSET)
    results = shape_inference.infer_node_outputs(schema, node, types, constants)
    for name, inferred in results.items():
        outputs[name].shape = shapes.narrowest(outputs[name].shape, _shape_of(inferred))


def _is_fixed_but_for_the_batch(shape: Shape) -> bool:
    return shape is not None and None not in shape[1:]


def _shape_of(value_type: onnx.TypeProto) -> Shape:
    if not value_type.tensor_type.HasField("shape"):
        return None
    dims = value_type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in dims)
