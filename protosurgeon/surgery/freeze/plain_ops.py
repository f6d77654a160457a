"""Rewrites the nodes that pass on or use a variable's handle, so that they work on its value."""

from __future__ import annotations

from collections.abc import Sequence

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.analyses import recorded_shapes
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.functions import calls
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.versions import declare_shape, declared_shape
from protosurgeon.ops import kinds, shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.runtime.schemas import NodeDef
from protosurgeon.surgery.freeze.accesses import Variable
from protosurgeon.surgery.freeze.handles import Handles, Use, gives_ref
from protosurgeon.surgery.freeze.ordering import PLAIN_OP_OF_WRITE

_ONLY_FOR_ADD_V2 = ("uint16", "uint32", "uint64")
_HANDLE_ANNOTATIONS = (
    "_output_shapes",
    "_handle_dtypes",
    "_handle_shapes",
    "_read_only_resource_inputs",
    "_class",
)


def replace_handles(variables: Sequence[Variable], handles: Handles) -> None:
    """Makes each variable a placeholder for its stored value, and each of its uses a plain op."""
    _retype_carriers(variables, handles)
    for variable in variables:
        node = variable.node
        if node.op in kinds.VARIABLES:
            shape = declared_shape(node)
            node.unchecked.reset().become("Placeholder", dtype=variable.dtype)
            declare_shape(node, shape)
    for variable in variables:
        for use in variable.uses:
            if use.takes_handle:
                _rewrite(use.node, variable.dtype)


def once_plain(use: Use) -> Use:
    """Returns where an input will be after the rewrite, in which an assignment loses its first."""
    return Use(use.node, 0) if use.node.op in kinds.ASSIGNMENTS else use


def _retype_carriers(variables: Sequence[Variable], handles: Handles) -> None:
    """Gives the tensors that carry a handle, and the calls that take them, the value's dtype."""
    dtype_of_variable = {variable.node: variable.dtype for variable in variables}
    # Where a tensor may carry any of several variables, they have the same dtype.
    dtypes = {
        tensor: dtype_of_variable[next(iter(sources))]
        for tensor, sources in handles.carried.items()
    }
    for (node, port), dtype in dtypes.items():
        if node not in dtype_of_variable and not kinds.writes_variable(node.op):
            _retype_output(node, port, dtype)
    for tensor, dtype in dtypes.items():
        for consumer, index in tensor.uses:
            _retype_input(consumer, index, dtype)
    for site in handles.sites.values():
        function = site.callee.function
        recorded_shapes.forget_input_shapes(function.body.library, function)


def _retype_output(node: Node, port: int, dtype: DType) -> None:
    if node.op.startswith("Ref") and node.op not in node.graph.library:
        with node.unchecked.editing() as proto:
            proto.op = proto.op.removeprefix("Ref")
    _set_dtype(node, "Tout" if "Tout" in node.header.attr else "T", port, dtype)


def _retype_input(node: Node, index: int, dtype: DType) -> None:
    if node.op == "_Retval" or node.op in kinds.WHILES:
        _set_dtype(node, "T", index, dtype)
    elif callees := calls.callees(node):
        _set_dtype(node, "Tin", index - callees[0].first_input, dtype)


def _set_dtype(node: Node, key: str, position: int, dtype: DType) -> None:
    """Sets a dtype attr, or one entry of it, and drops what the node says about the handle."""
    is_list = key in node.header.attr and node.proto.attr[key].HasField("list")
    if is_list and (position < 0 or node.proto.attr[key].list.type[position] == dtype.enum):
        return
    with node.unchecked.editing() as proto:
        if is_list:
            proto.attr[key].list.type[position] = dtype.enum
            if key != "Tin":
                _forget_output_shape(proto, position)
        elif key in proto.attr:
            proto.attr[key].type = dtype.enum
        for annotation in _HANDLE_ANNOTATIONS:
            proto.attr.pop(annotation, None)
        proto.ClearField("experimental_type")


def _forget_output_shape(proto: NodeDef, port: int) -> None:
    """An If or a While has listed the handle as a scalar, which the value need not be."""
    if "output_shapes" in proto.attr:
        listed = proto.attr["output_shapes"].list.shape
        if port < len(listed):
            listed[port].CopyFrom(shapes.to_proto(None))


def _rewrite(node: Node, dtype: DType) -> None:
    """Turns a node that wants a handle into one that does the same with the value."""
    op = node.op
    value, *operands = node.inputs
    node.attrs.discard("_class")
    if op in ("ReadVariableOp", "DisableCopyOnRead"):
        node.unchecked.become("Identity")
    elif op == "ResourceGather":
        _rewrite_gather(node)
    elif op == "ResourceGatherNd":
        node.unchecked.become("GatherNd")
    elif op == "VariableShape":
        node.unchecked.become("Shape")
    elif op in kinds.INITIALIZATION_TESTS:
        with replacing(node):
            node.unchecked.become_constant(True)
    elif op in PLAIN_OP_OF_WRITE:
        inputs = operands if op in kinds.ASSIGNMENTS else [value, *operands]
        _make_plain(node, PLAIN_OP_OF_WRITE[op], inputs, dtype)
    elif kinds.writes_variable(op) and (not node.outputs or gives_ref(node)):
        # This is not the write's result, so a freeze whose outputs read it is refused later.
        _make_plain(node, "Identity", [value], dtype)
    else:
        raise SurgeryError(
            f"Node '{node.name}' ({op}) works only on a variable, not on a constant. "
            "Choose --inputs or --outputs that leave the node out, "
            "or keep its variable with `freeze --keep`."
        )


def _rewrite_gather(gather: Node) -> None:
    graph = gather.graph
    batch_dims = gather.attrs["batch_dims"]
    if batch_dims < 0:
        shape_of_indices = gather.inputs[1].shape
        if shape_of_indices is None:
            raise SurgeryError(
                f"Node '{gather.name}' has a negative batch_dims, "
                "and the rank of its indices is unknown. Set the input shapes with --input-shape."
            )
        batch_dims += len(shape_of_indices)
    axis = graph.constant(batch_dims, name=graph.unique_name(f"{gather.name}/axis"))
    gather.unchecked.become("GatherV2", [*gather.inputs, axis], batch_dims=batch_dims)


def _make_plain(write: Node, op: str, inputs: Sequence[Tensor], dtype: DType) -> None:
    """Turns a write into a plain op. Its inputs go unchecked, since they may be writes still."""
    if op == "Add" and dtype in _ONLY_FOR_ADD_V2:
        op = "AddV2"
    edges = [tensor.reference for tensor in inputs]
    with replacing(write), write.unchecked.reset().editing() as proto:
        proto.op = op
        proto.attr["T"].type = dtype.enum
        proto.input[:] = edges
