"""Keeps empty batches from convolutions, for which LiteRT's default kernels return garbage shapes.

The second stage of a detector gets such a batch wherever the first finds nothing. It is given one
row of zeros, which is cut off again behind its layers.
"""

from __future__ import annotations

from functools import partial

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

_SELECTING = ("Where", "NonMaxSuppressionV4", "_Arg")
"""Names the ops of a lowered graph whose number of results may depend on the data.

A test for emptiness does not guard an argument, since LiteRT prepares both branches of a cond.
"""
_FRAGILE = ("Conv2D", "DepthwiseConv2dNative", "DepthToSpace")
_ROW_BY_ROW = kinds.ELEMENTWISE | {*_FRAGILE, "AvgPool", "BiasAdd", "MaxPool"}
_IMAGE_RANK = 4


def pad_empty_batches(graph: Graph) -> None:
    """Pads each batch of images whose size depends on the data, once for a run of layers."""
    selected = walks.downstream(graph.find(op=_SELECTING))
    fragile = [node for node in selected if node.op in _FRAGILE and _has_open_batch(node)]
    starts = {_behind_its_name(node) if node.is_exposed else node for node in fragile}
    if not starts:
        return
    batch_sizes: dict[Node, Node] = {}
    """Holds the true batch size for each node that computes on a padded batch."""
    for node in graph.topological():
        if size := _inherited_size(node, batch_sizes):
            batch_sizes[node] = size
        elif node in starts:
            _unpad_inputs(node, batch_sizes)
            batch_sizes[node] = _pad_input(node)
        else:
            _unpad_inputs(node, batch_sizes)


def _has_open_batch(node: Node) -> bool:
    images = node.input(0)
    is_open = not images.shape or images.shape[0] is None
    return is_open and images.dtype == "float32"


def _behind_its_name(output: Node) -> Node:
    """Moves the work of an output into a new node, so that its rows can be cut in between."""
    inner = output.graph.unchecked.duplicate(output, output.graph.unique_name(f"{output}/padded"))
    output.unchecked.become("Identity", [inner])
    return inner


def _inherited_size(node: Node, batch_sizes: dict[Node, Node]) -> Node | None:
    """Returns the size of the one padded batch that a node can go on with, if there is one."""
    if node.op not in _ROW_BY_ROW or node.is_exposed:
        return None
    if node.op in kinds.ELEMENTWISE:
        batches = [tensor for tensor in node.inputs if not _is_alike_for_all_rows(tensor)]
    else:
        batches = [node.input(0)]
        if any(tensor.node in batch_sizes for tensor in node.inputs[1:]):
            return None
    sizes = {batch_sizes.get(tensor.node) for tensor in batches}
    return sizes.pop() if len(sizes) == 1 else None


def _is_alike_for_all_rows(tensor: Tensor) -> bool:
    value = constants.value_of(tensor)
    if value is None:
        return False
    return value.ndim < _IMAGE_RANK or (value.ndim == _IMAGE_RANK and len(value) == 1)


def _pad_input(node: Node) -> Node:
    """Gives a node's batch at least one row, and returns the node that has its true size."""
    add = partial(node.graph.add_under, node)
    images = node.input(0)
    shape = add("Shape", images)
    size = add("StridedSlice", shape, [0], [1], [1])
    missing = add("Cast", add("Equal", size, 0), DstT="int32")
    image_shape = add("StridedSlice", shape, [1], [_IMAGE_RANK], [1])
    zeros = add("Fill", add("ConcatV2", missing, image_shape, 0), 0.0)
    # After a Pad by a computed amount, the converter would not know the number of channels.
    node.unchecked.become(node.op, [add("ConcatV2", images, zeros, 0), *node.inputs[1:]])
    return size


def _unpad_inputs(node: Node, batch_sizes: dict[Node, Node]) -> None:
    inputs = list(node.inputs)
    for index, tensor in enumerate(node.inputs):
        if size := batch_sizes.get(tensor.node):
            rows = node.graph.add_under(tensor.node, "StridedSlice", tensor, [0], size, [1])
            inputs[index] = rows.output
    if tuple(inputs) != node.inputs:
        node.unchecked.become(node.op, inputs)
