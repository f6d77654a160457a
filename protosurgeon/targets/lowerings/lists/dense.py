"""Holds a TensorList in one tensor, with a row for each element.

A list is often made before the shape of its elements is known. Its rows then have no elements,
and the first write gives them their shape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.edit.branches import replacing
from protosurgeon.graph.edit.pruning import sweep
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node, Operand
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import shapes
from protosurgeon.ops.dtypes import DType
from protosurgeon.ops.shapes import Shape
from protosurgeon.passes.control_flow.arguments import annotate_arguments, common_shape
from protosurgeon.passes.control_flow.counters import integer_in
from protosurgeon.passes.control_flow.outline import declare_shapes
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.targets.lowerings.lists.families import UNIFORM, Family, find_families, in_order
from protosurgeon.targets.lowerings.lists.rows import Rows
from protosurgeon.targets.lowerings.lists.stacked import is_stacked_list

_EMPTY = frozenset({"EmptyTensorList", "TensorListReserve"})
_SCATTERS = frozenset({"TensorListScatter", "TensorListScatterV2"})
_CREATORS = _EMPTY | _SCATTERS | {"TensorListFromTensor"}
_WRITES = frozenset(
    {"TensorListSetItem", "TensorListPushBack", "TensorListScatterIntoExistingList"}
)
_UPDATES = _WRITES | {"TensorListPopBack", "TensorListResize"}
_READS = frozenset(
    {
        "TensorListConcat",
        "TensorListConcatV2",
        "TensorListGather",
        "TensorListGetItem",
        "TensorListLength",
        "TensorListStack",
    }
)


class _Layout(NamedTuple):
    """What holds for the elements of all lists in a family."""

    dtype: DType
    shape: Shape
    starts_shapeless: bool
    """True where a write may meet rows that do not have their shape yet."""
    has_one_element: bool


@graph_pass(_CREATORS)
def lists_as_tensors(graph: Graph, spare_stacked: bool = False) -> int:
    """Turns each TensorList whose elements have one shape into a tensor."""
    main = graph.library.main
    annotate_arguments(main)
    starts = [node.output for node in graph.find(op=_CREATORS)]
    planned = []
    for family in find_families(main, starts, _states_of):
        if not (spare_stacked and is_stacked_list(family)) and (layout := _layout_of(family)):
            planned.append((family, layout))
    former = [one for family, _ in planned for node in family.operations for one in node.producers]
    for family, layout in planned:
        family.retype_carriers(layout.dtype)
        for node in in_order(family.operations):
            with replacing(node):
                _replace(node, layout)
    sweep(former)
    for loop in dict.fromkeys(loop for family, _ in planned for loop in family.loops):
        declare_shapes(loop)
    return len(planned)


def _states_of(node: Node) -> list[Tensor]:
    return [node.input(0), node.output] if node.op in _UPDATES else []


def _layout_of(family: Family) -> _Layout | None:
    """Returns how a family is held, or None where its elements may differ in shape."""
    nodes = family.operations
    if family.is_exposed or any(node.op not in _CREATORS | _UPDATES | _READS for node in nodes):
        return None
    dtypes = {node.attrs["element_dtype"] for node in nodes if "element_dtype" in node.attrs}
    if len(dtypes) != 1 or any(dtype.is_opaque for dtype in dtypes):
        return None
    (dtype,) = dtypes
    empty = [node for node in nodes if node.op in _EMPTY]
    writes = [node for node in nodes if node.op in _WRITES]
    stacks = [node for node in nodes if node.op == "TensorListStack"]
    shape = _element_shape(nodes, stacks)
    is_declared = all(shapes.size(_declared_shape(node)) is not None for node in empty)
    is_fixed = shapes.size(shape) is not None or (bool(empty) and is_declared)
    has_one_element = _has_one_element(nodes)
    if writes and not (is_fixed or has_one_element or _is_uniform(nodes)):
        return None
    return _Layout(dtype, shape, bool(empty) and not is_fixed, has_one_element)


def _is_uniform(nodes: Sequence[Node]) -> bool:
    """Tells whether the elements have one shape in each run, although that shape is open."""
    if any(node.op == "TensorListStack" for node in nodes):
        return True  # TensorFlow fails otherwise
    if all(UNIFORM in node.proto.attr for node in nodes if node.op in _CREATORS):
        return True
    lists = [node.input(0) for node in nodes if node.op in _READS | {"TensorListPopBack"}]
    return all(one.node.graph.analyses.shapes.has_uniform_elements(one) for one in lists)


def _element_shape(nodes: Sequence[Node], stacks: Sequence[Node]) -> Shape:
    """Returns what all written elements have in common, or else what the stacked ones have."""
    written = []
    for node in nodes:
        if node.op in ("TensorListSetItem", "TensorListPushBack"):
            written.append(node.inputs[-1].shape)
        elif node.op == "TensorListScatterIntoExistingList":
            written.append(_row_shape(node.input(1)))
        elif node.op in _CREATORS - _EMPTY:
            written.append(_row_shape(node.input(0)))
    shape = common_shape(written) if written else None
    if shape is None and stacks:
        return common_shape([_row_shape(stack.output) for stack in stacks])
    return shape


def _row_shape(tensor: Tensor) -> Shape:
    shape = tensor.shape
    return shape[1:] if shape else None


def _declared_shape(empty: Node) -> Shape:
    value = constants.value_of(empty.input(0))
    if value is None or not value.ndim:
        return None
    return tuple(None if size < 0 else int(size) for size in value)


def _has_one_element(nodes: Sequence[Node]) -> bool:
    """Tells whether the list is the one in which Keras keeps only the last output of a layer."""
    for node in nodes:
        if node.op == "TensorListReserve":
            if integer_in(node.input(1)) != 1:
                return False
        elif node.op == "TensorListSetItem":
            if node.attrs["resize_if_index_out_of_bounds"]:
                return False
        elif node.op not in _READS:
            return False
    return True


def _replace(node: Node, layout: _Layout) -> None:
    rows = Rows(node, layout.dtype)
    if node.op in _CREATORS:
        results = [_created(node, rows, layout)]
    elif node.op in _WRITES:
        results = [_written(node, rows, layout)]
    else:
        results = _read(node, rows)
    node.unchecked.become("Identity" if len(results) == 1 else "IdentityN", results)


def _created(node: Node, rows: Rows, layout: _Layout) -> Tensor:
    if node.op == "TensorListFromTensor":
        return node.input(0)
    if node.op in _SCATTERS:
        values, indices, _, *length = node.inputs
        elements = rows.before(values, 0)
        if length:
            elements = rows.padded(elements, length[0])
        return _scattered(rows, elements, indices, values)
    count = node.input(1) if node.op == "TensorListReserve" else 0
    return rows.zeros(rows.join(rows.vector(count), _initial_shape(node, rows, layout)))


def _initial_shape(empty: Node, rows: Rows, layout: _Layout) -> Operand:
    """Returns the shape of a new list's rows, with 0 for each size that is not known yet."""
    given = empty.input(0)
    is_computed = constants.known(given) is None and len(given.shape or ()) == 1
    if is_computed and shapes.size(layout.shape) is None:
        return rows.add("Maximum", rows.add("Cast", given, DstT="int32"), 0)
    shape = shapes.narrowest(_declared_shape(empty), layout.shape)
    return np.array([0] if shape is None else [size or 0 for size in shape], np.int32)


def _written(node: Node, rows: Rows, layout: _Layout) -> Tensor:
    elements = node.input(0)
    is_scatter = node.op == "TensorListScatterIntoExistingList"
    new = node.input(1) if is_scatter else rows.add("ExpandDims", node.inputs[-1], 0)
    if layout.has_one_element:
        return new
    if layout.starts_shapeless:
        elements = rows.shaped_like(elements, new)
    if is_scatter:
        return _scattered(rows, elements, node.input(2), new)
    if node.op == "TensorListPushBack":
        return rows.join(elements, new)
    index = node.input(1)
    if node.attrs["resize_if_index_out_of_bounds"]:
        elements = rows.padded(elements, index)
    later = rows.starting_at(elements, rows.add("AddV2", index, 1))
    written = rows.join(rows.before(elements, index), new, later)
    if node.attrs["resize_if_index_out_of_bounds"]:
        return written
    return rows.add("Reshape", written, rows.add("Shape", elements))  # so that the length is known


def _scattered(rows: Rows, elements: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    last = rows.add("Max", rows.join(indices, [-1]), [0])
    elements = rows.padded(elements, rows.add("AddV2", last, 1))
    return rows.add("TensorScatterUpdate", elements, rows.add("ExpandDims", indices, 1), values)


def _read(node: Node, rows: Rows) -> list[Tensor]:
    elements = node.input(0)
    match node.op:
        case "TensorListStack":
            return [elements]
        case "TensorListLength":
            return [rows.count(elements)]
        case "TensorListGetItem" | "TensorListGather":
            return [rows.add("GatherV2", elements, node.input(1), 0)]
        case "TensorListResize":
            return [rows.before(rows.padded(elements, node.input(1)), node.input(1))]
        case "TensorListPopBack":
            last = rows.add("Sub", rows.count(elements), 1)
            return [rows.before(elements, last), rows.add("GatherV2", elements, last, 0)]
    return _concatenated(rows, elements)


def _concatenated(rows: Rows, elements: Tensor) -> list[Tensor]:
    """Returns the elements joined along their first axis, and the length of each."""
    shape = rows.add("Shape", elements)
    total = rows.add("Prod", rows.before(shape, 2), [0], keep_dims=True)
    joined = rows.add("Reshape", elements, rows.join(total, rows.starting_at(shape, 2)))
    length = rows.add("Cast", rows.add("GatherV2", shape, 1, 0), DstT="int64")
    return [joined, rows.add("Fill", rows.before(shape, 1), length)]
