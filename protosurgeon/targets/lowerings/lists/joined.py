"""Lowers a list that a loop fills in order, and that is then concatenated, to a growing tensor.

The elements of such a list may differ in their first size, so they cannot be rows of one tensor.
"""

from __future__ import annotations

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.passes.control_flow import counters
from protosurgeon.passes.control_flow.arguments import annotate_arguments
from protosurgeon.passes.control_flow.outline import declare_shapes, unshare_functions
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.targets.lowerings.lists.families import find_families
from protosurgeon.targets.lowerings.lists.rows import Rows
from protosurgeon.targets.lowerings.lists.stacked import only_write, readers


@graph_pass(["TensorListConcatV2"])
def concatenate_in_loops(graph: Graph) -> int:
    """Makes a loop concatenate what it would write to a list that is only concatenated."""
    annotate_arguments(graph.library.main)
    call_counts = graph.library.call_counts()
    changed = 0
    for loop in graph.find(op=kinds.WHILES, where=lambda node: not node.is_exposed):
        joined = [index for index in range(len(loop.inputs)) if _is_only_joined(loop, index)]
        if joined:
            unshare_functions(loop, call_counts)
            for index in joined:
                _concatenate(loop, index)
            declare_shapes(loop)
            changed += len(joined)
    return changed


def _is_only_joined(loop: Node, index: int) -> bool:
    concats = readers(Tensor(loop, index))
    if not concats or not all(_wants_only_values(node) for node in concats):
        return False
    empty = walks.origin(loop.input(index)).node
    write = only_write(loop, index)
    if write is None:
        return False
    if write.op == "TensorListPushBack":
        return empty.op == "EmptyTensorList"
    if write.op != "TensorListSetItem" or empty.op != "TensorListReserve":
        return False
    if not counters.is_counter(loop, counters.argument_index(write.input(1))):
        return False
    # TensorFlow fails on an element that was never written, unless it knows that one's shape.
    given_shapes = [empty.input(0), *(node.input(1) for node in concats)]
    return all(_is_open(shape) for shape in given_shapes)


def _wants_only_values(node: Node) -> bool:
    """Tells whether a node is a concatenation that is neither given lengths nor asked for them."""
    if node.op != "TensorListConcatV2" or shapes.size(node.input(2).shape) != 0:
        return False
    lengths = Tensor(node, 1)
    return not lengths.consumers and lengths.name not in node.graph.boundary.outputs_at(node.name)


def _is_open(shape: Tensor) -> bool:
    value = constants.value_of(shape)
    return value is not None and bool(value.size) and value.flat[0] < 0


def _concatenate(loop: Node, index: int) -> None:
    write = only_write(loop, index)
    assert write is not None
    piece = write.inputs[-1]
    dtype = write.attrs["element_dtype"]
    piece_shape = piece.shape or (None, None)
    concats = readers(Tensor(loop, index))

    # The loop gets a list of its own, so that no other user of the empty one changes with it.
    outer = Rows(loop, dtype)
    start = outer.add("EmptyTensorList", -1, -1, element_dtype=dtype, shape_type="int32")
    with loop.unchecked.editing() as proto:
        proto.input[index] = start.reference
    (family,) = find_families(loop.graph, [start], _states_of)
    family.retype_carriers(dtype)
    start.node.unchecked.become("Identity", [outer.zeros([0, *(n or 0 for n in piece_shape[1:])])])

    inner = Rows(write, dtype)
    so_far = write.input(0)
    if None in piece_shape[1:]:
        so_far = inner.shaped_like(so_far, piece)
    write.unchecked.become("ConcatV2", [so_far, piece, 0])
    for node in concats:
        node.unchecked.become("Identity", [node.input(0)])


def _states_of(node: Node) -> list[Tensor]:
    is_write = node.op in ("TensorListSetItem", "TensorListPushBack")
    return [node.input(0), node.output] if is_write else []
