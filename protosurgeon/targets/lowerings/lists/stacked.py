"""Rewrites a list that a loop fills in order as one that it appends to, and that is then stacked.

ONNX has scan outputs for this, which cost linear time and need no shape in advance.
"""

from __future__ import annotations

from protosurgeon.graph import walks
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.passes.control_flow import counters
from protosurgeon.passes.control_flow.outline import declare_shapes, unshare_functions
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.targets.lowerings.lists.families import Family
from protosurgeon.targets.lowerings.lists.rows import Rows


@graph_pass(kinds.WHILES)
def append_in_loops(graph: Graph) -> int:
    """Turns the writes of a loop to element 0, 1, 2 and so on of a new list into appends."""
    call_counts = graph.library.call_counts()
    changed = 0
    for loop in graph.find(op=kinds.WHILES):
        filled = [index for index in range(len(loop.inputs)) if _is_filled_in_order(loop, index)]
        if filled:
            unshare_functions(loop, call_counts)
            for index in filled:
                _append(loop, index)
            declare_shapes(loop)
            changed += len(filled)
    return changed


def is_stacked_list(family: Family) -> bool:
    """Tells whether a list begins empty, grows by one in each iteration, and is only stacked."""
    ops = {node.op for node in family.operations}
    if ops != {"EmptyTensorList", "TensorListPushBack", "TensorListStack"}:
        return False
    outputs = [tensor for tensor in family.tensors if tensor.node.op in calls.CALLERS]
    return bool(outputs) and all(is_stacked(*tensor) for tensor in outputs)


def begins_a_stack(empty: Node) -> bool:
    """Tells whether an EmptyTensorList begins only such lists."""
    uses = [use for same in walks.unchanged([empty.output]) for use in same.uses]
    return all(is_stacked(node, index) for node, index in uses if node.op not in walks.PASSING)


def is_stacked(loop: Node, index: int) -> bool:
    """Tells whether a variable of a While is such a list."""
    if loop.op not in kinds.WHILES:
        return False
    empty = walks.origin(loop.input(index)).node
    write = only_write(loop, index)
    return (
        empty.op == "EmptyTensorList"
        and all(node.op in kinds.WHILES for node in readers(empty.output))
        and write is not None
        and write.op == "TensorListPushBack"
        and all(node.op == "TensorListStack" for node in readers(Tensor(loop, index)))
    )


def readers(tensor: Tensor) -> list[Node]:
    """Returns the nodes that do more with a tensor than pass it on."""
    nodes = [node for same in walks.unchanged([tensor]) for node in same.consumers]
    return [node for node in nodes if node.op not in walks.PASSING]


def only_write(loop: Node, index: int) -> Node | None:
    """Returns the node that makes a variable's next value, if nothing else in the loop reads it."""
    cond, body = (callee.function.body for callee in calls.callees(loop))
    write = walks.origin(body.results[index].input(0)).node
    is_alone = (
        readers(body.arguments[index].output) == [write]
        and readers(write.output) == [body.results[index]]
        and not readers(cond.arguments[index].output)
    )
    return write if is_alone else None


def _is_filled_in_order(loop: Node, index: int) -> bool:
    if walks.origin(loop.input(index)).node.op != "TensorListReserve" or loop.is_exposed:
        return False
    write = only_write(loop, index)
    if write is None or write.op != "TensorListSetItem":
        return False
    # A stack fails in TensorFlow unless the elements have one shape.
    is_uniform = any(node.op == "TensorListStack" for node in readers(Tensor(loop, index)))
    return is_uniform and counters.is_counter(loop, counters.argument_index(write.input(1)))


def _append(loop: Node, index: int) -> None:
    """Rewrites one list. Its readers get a list of the stacked rows, as long as it was reserved."""
    graph = loop.graph
    reserve = walks.origin(loop.input(index)).node
    element_shape, length = reserve.inputs
    dtype = reserve.attrs["element_dtype"]
    body = calls.callees(loop)[-1].function.body
    write = walks.origin(body.results[index].input(0)).node
    may_grow = write.attrs["resize_if_index_out_of_bounds"]
    write.unchecked.become("TensorListPushBack", [write.input(0), write.input(2)])

    rows = Rows(loop, dtype)
    empty = rows.add("EmptyTensorList", element_shape, -1, element_dtype=dtype)
    with loop.unchecked.editing() as proto:
        proto.input[index] = empty.reference
    filled = Tensor(loop, index)
    is_full = counters.runs_exactly(loop, length)
    count = counters.integer_in(length) if is_full else None
    attrs = {"element_dtype": dtype, "num_elements": -1 if count is None else count}
    stack = rows.add("TensorListStack", filled, _asked_shape(filled, element_shape), **attrs)
    stacked = stack
    if not is_full and counters.integer_in(length) != 0:
        stacked = rows.padded(stack, length)
        if not may_grow:
            shape = rows.join(rows.vector(length), rows.row_shape(stack))
            stacked = rows.add("Reshape", stacked, shape)  # so that the length is known
    elements = rows.add("TensorListFromTensor", stacked, -1, shape_type="int32")
    graph.unchecked.redirect({filled: elements}, spare=[stack.node])


def _asked_shape(filled: Tensor, reserved: Tensor) -> Tensor | int:
    """Returns the element shape that a stack of the list should have, even if it is empty."""
    asked = [node.input(1) for node in readers(filled) if node.op == "TensorListStack"]
    free = [shape for shape in asked if shape.node.op == "Const" and not shape.node.controls]
    if free and (free[0].node.value >= 0).all():
        return free[0]
    if walks.origin(reserved).node.op != "Const" and len(reserved.shape or ()) == 1:
        return reserved
    return free[0] if free else -1
