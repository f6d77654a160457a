"""Turns the TensorArrays of TensorFlow 1 into TensorLists, which are values and have no state.

Each op on an array reads a `flow`, which orders it after the writes before it. That flow becomes
the list itself, and the array's handle is left unused.
"""

from __future__ import annotations

import numpy as np

from protosurgeon.graph import names, walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.ops import shapes, sizes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape
from protosurgeon.passes.control_flow.counters import integer_in, size_in
from protosurgeon.passes.control_flow.outline import declare_shapes
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.targets.lowerings.lists.families import UNIFORM, Family, find_families, in_order

_WRITES = frozenset({"TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3"})
_READS = frozenset(
    {"TensorArrayReadV3", "TensorArrayGatherV3", "TensorArrayConcatV3", "TensorArraySizeV3"}
)


@graph_pass(["TensorArrayV3"])
def arrays_as_lists(graph: Graph) -> int:
    """Turns each TensorArray into a TensorList, if its flow orders its reads after its writes."""
    flows = [Tensor(array, 1) for array in graph.find(op="TensorArrayV3")]
    families = find_families(graph.library.main, flows, _states_of)
    convertible = [family for family in families if _is_convertible(family)]
    for family in convertible:
        _convert(family)
    return len(convertible)


def _states_of(node: Node) -> list[Tensor]:
    return [node.inputs[-1], node.output] if node.op in _WRITES else []


def _is_convertible(family: Family) -> bool:
    arrays = [node for node in family.operations if node.op == "TensorArrayV3"]
    accesses = [node for node in family.operations if node.op in _WRITES | _READS]
    if family.is_exposed or len(arrays) != 1 or len(accesses) + 1 < len(family.operations):
        return False
    flows = set(family.tensors)
    for node in accesses:
        handle = walks.origin(node.input(0)).node
        if node.inputs[-1] not in flows or (handle is not arrays[0] and handle.op != "_Arg"):
            return False
    handles = walks.unchanged([arrays[0].output])
    users = {node for handle in handles for node in handle.consumers}
    if any(node.op in _WRITES | _READS for node in users.difference(accesses)):
        return False
    writes = {node for node in accesses if node.op in _WRITES}
    return all(_sees_all_writes(node, writes, flows) for node in accesses if node.op in _READS)


def _sees_all_writes(read: Node, writes: set[Node], flows: set[Tensor]) -> bool:
    """Tells whether each write that is sure to come before a read also leads to its flow."""

    def by_flow(node: Node) -> list[Node]:
        return [tensor.node for tensor in node.inputs if tensor in flows]

    others = writes.difference(walks.reach([read], by_flow))
    return not others or others.isdisjoint(walks.upstream([read]))


def _convert(family: Family) -> None:
    (array,) = [node for node in family.operations if node.op == "TensorArrayV3"]
    graph = array.graph
    whole = {node for node in family.operations if _covers_all(node)}
    former = [producer for node in family.operations for producer in node.producers]
    family.retype_carriers(DType.of("variant"))
    element_shape = _shape_operand(array.attrs["element_shape"])
    dtype = array.attrs["dtype"]
    empty = graph.add_under(
        array, "TensorListReserve", element_shape, array.input(0), element_dtype=dtype, name="list"
    )
    empty.controls = array.controls
    if array.attrs["identical_element_shapes"]:
        empty.attrs[UNIFORM] = True
    graph.unchecked.redirect({Tensor(array, 1): empty.output})
    for node in in_order([node for node in family.operations if node is not array]):
        with replacing(node, after_effects=False):
            _convert_access(node, array, node in whole)
    handles = walks.unchanged([array.output])
    for handle in handles:
        for node in handle.consumers:
            if node.op == "TensorArrayCloseV3":
                with replacing(node, after_effects=False):
                    node.unchecked.become("NoOp", [])
    graph.unchecked.redirect({Tensor(array, names.CONTROL): Tensor(empty, names.CONTROL)})
    sweep([*former, *(handle.node for handle in handles)])
    for loop in family.loops:
        declare_shapes(loop)


def _convert_access(node: Node, array: Node, covers_all: bool) -> None:
    _, *operands, elements = node.inputs
    become = node.unchecked.become
    dtype = array.attrs["dtype"]
    declared = array.attrs["element_shape"]
    match node.op:
        case "TensorArraySizeV3":
            become("TensorListLength", [elements])
        case "TensorArrayReadV3":
            shape = _shape_operand(declared)
            become("TensorListGetItem", [elements, *operands, shape], element_dtype=dtype)
        case "TensorArrayGatherV3":
            shape = _shape_operand(shapes.narrowest(declared, node.attrs["element_shape"]))
            if covers_all:
                become("TensorListStack", [elements, shape], element_dtype=dtype)
            else:
                become("TensorListGather", [elements, *operands, shape], element_dtype=dtype)
        case "TensorArrayConcatV3":
            inputs = [elements, _shape_operand(None), np.zeros(0, np.int64)]
            become("TensorListConcatV2", inputs, element_dtype=dtype)
        case "TensorArrayWriteV3":
            may_grow = array.attrs["dynamic_size"]
            inputs = [elements, *operands]
            become("TensorListSetItem", inputs, resize_if_index_out_of_bounds=may_grow)
        case "TensorArraySplitV3":
            value, lengths = operands
            become("TensorListSplit", [value, _shape_operand(None), lengths])
        case "TensorArrayScatterV3":
            indices, value = operands
            if covers_all:
                _unstack(node, value, array)
            else:
                become("TensorListScatterIntoExistingList", [elements, value, indices])


def _unstack(node: Node, value: Tensor, array: Node) -> None:
    """Replaces a scatter that writes the rows of a tensor to the start of a new array."""
    graph = node.graph
    any_shape = _shape_operand(None)
    if sizes.are_equal(size_in(array.input(0)), _row_count(value)):
        node.unchecked.become("TensorListFromTensor", [value, any_shape])
        return
    rows = graph.add_under(node, "TensorListFromTensor", value, any_shape)
    count = graph.add_under(node, "TensorListLength", rows)
    length = graph.add_under(node, "Maximum", count, array.input(0))
    node.unchecked.become("TensorListResize", [rows, length])


def _covers_all(node: Node) -> bool:
    """Tells whether a node is what `stack` makes, or what `unstack` makes of a new array."""
    if node.op not in ("TensorArrayGatherV3", "TensorArrayScatterV3"):
        return False
    if not _counts_up(node.input(1)):
        return False
    if node.op == "TensorArrayScatterV3":
        return node.inputs[-1].node.op == "TensorArrayV3"
    return _has_an_index_for_each_element(node)


def _has_an_index_for_each_element(gather: Node) -> bool:
    handle, indices, flow = (walks.origin(tensor) for tensor in gather.inputs)
    limit = walks.origin(indices.node.input(1)) if indices.node.op == "Range" else None
    if limit and limit.node.op == "TensorArraySizeV3":
        return walks.origin(limit.node.input(1)) == flow
    array = handle.node
    if array.op != "TensorArrayV3" or array.attrs["dynamic_size"]:
        return False
    length = walks.origin(array.input(0))
    return limit == length or sizes.are_equal(_row_count(indices), size_in(length))


def _counts_up(indices: Tensor) -> bool:
    """Tells whether some indices are 0, 1, 2 and so on."""
    value = constants.value_of(indices)
    if value is not None:
        return np.array_equal(value, np.arange(value.size))
    node = walks.origin(indices).node
    return node.op == "Range" and integer_in(node.input(0)) == 0 and integer_in(node.input(2)) == 1


def _row_count(tensor: Tensor) -> sizes.Size:
    shape = tensor.node.graph.analyses.shapes.sizes(tensor)
    return shape[0] if shape else None


def _shape_operand(shape: Shape) -> Array:
    """Returns a shape as the list ops take it, with -1 for an open size or an open rank."""
    if shape is None:
        return np.array(-1, np.int32)
    return np.array([-1 if size is None else size for size in shape], np.int32)
