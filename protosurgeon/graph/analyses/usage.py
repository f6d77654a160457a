"""Finds the nodes that put a tensor to use, behind those that only pass it on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.functions import calls
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

SAME_SHAPE = (
    kinds.IDENTITIES
    | kinds.SWITCHES
    | kinds.ENTERS
    | {"Cast", "Add", "AddV2", "Sub", "Mul", "RealDiv"}
)
"""The ops whose result usually has the shape of their input."""

SAME_CHANNELS = SAME_SHAPE | {
    "BiasAdd",
    "FusedBatchNorm",
    "FusedBatchNormV3",
    "MirrorPad",
    "Pad",
    "ResizeBilinear",
}
"""The ops that usually keep the channels of an image."""

SAME_VALUES = SAME_SHAPE | {
    "Reshape",
    "ExpandDims",
    "Squeeze",
    "Transpose",
    "StridedSlice",
    "Unpack",
    "Split",
    "SelectV2",
}
"""The ops that may lie between an input and the node that needs its values in some range."""


def uses(tensor: Tensor, through: frozenset[str]) -> Iterator[tuple[Node, int]]:
    """Yields each consumer with its input's index, looking through some ops and functions."""
    callers: dict[Graph, Node] = {}

    def entered(call: Node, index: int) -> Iterator[Tensor]:
        for function, first_input, gives_outputs, _ in calls.callees(call):
            if index >= first_input:
                if gives_outputs:
                    callers.setdefault(function.body, call)
                yield function.body.arguments[index - first_input].output

    def returned(call: Node, index: int) -> Iterator[Tensor]:
        yield Tensor(call, index)
        if call.op in kinds.WHILES:
            yield from entered(call, index)

    def passed_on(tensor: Tensor) -> Iterator[Tensor]:
        for consumer, index in tensor.uses:
            if consumer.op == "IdentityN":
                yield Tensor(consumer, index)
            elif consumer.op in through:
                yield from consumer.outputs
            elif consumer.op == "_Retval" and consumer.graph in callers:
                yield from returned(callers[consumer.graph], consumer.attrs["index"])
            yield from entered(consumer, index)

    for reached in walks.reach([tensor], passed_on):
        yield from reached.uses


def table_sizes(ids: Tensor) -> list[int]:
    """Returns the known sizes of the embedding tables and one-hot vectors that a tensor indexes."""
    sizes = []
    for consumer, index in uses(ids, SAME_VALUES):
        if index == 1 and consumer.op in kinds.GATHERS:
            sizes.append(_gathered_size(consumer))
        elif index == 0 and consumer.op == "OneHot":
            sizes.append(_scalar(consumer.inputs[1]))
    return [size for size in sizes if size]


def _gathered_size(gather: Node) -> int | None:
    """Returns the size of the axis that a gather indexes, where it is known."""
    table = gather.inputs[0]
    producer = walks.origin(table).node
    shape = producer.attrs.get("shape") if producer.op == "VarHandleOp" else table.shape
    axis = _scalar(gather.inputs[2]) if gather.op == "GatherV2" else 0
    if not shape or axis is None or not -len(shape) <= axis < len(shape):
        return None
    return shape[axis]


def _scalar(tensor: Tensor) -> int | None:
    value = constants.value_of(walks.origin(tensor)) if tensor.shape == () else None
    return None if value is None else int(value)
