"""Where an input is put to use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.functions import calls
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

SAME_SHAPE = (
    kinds.IDENTITIES
    | kinds.SWITCHES
    | kinds.ENTERS
    | {"Cast", "Add", "AddV2", "Sub", "Mul", "RealDiv"}
)
SAME_CHANNELS = SAME_SHAPE | {
    "BiasAdd",
    "FusedBatchNorm",
    "FusedBatchNormV3",
    "MirrorPad",
    "Pad",
    "ResizeBilinear",
}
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


def uses(tensor: Tensor, through: frozenset[str]) -> Iterator[tuple[Node, int]]:
    """Each reader and the index of its input, looking through some ops and into functions."""

    def passed_on(tensor: Tensor) -> Iterator[Tensor]:
        for reader, index in tensor.uses:
            if reader.op in through or reader.op == "IdentityN":
                yield from [Tensor(reader, index)] if reader.op == "IdentityN" else reader.outputs
            for function, first_input, _, _ in calls.callees(reader):
                if index >= first_input:
                    yield function.body.arguments[index - first_input].output

    for reached in walks.reach([tensor], passed_on):
        yield from reached.uses


def table_sizes(ids: Tensor) -> list[int]:
    """Those of the tables that it indexes."""
    sizes = []
    for reader, index in uses(ids, SAME_VALUES):
        if index == 1 and reader.op in ("Gather", "GatherV2", "ResourceGather"):
            table = walks.origin(reader.inputs[0])
            shape = (
                table.node.attrs.get("shape")
                if table.node.op == "VarHandleOp"
                else reader.inputs[0].shape
            )
            axis = _scalar(reader.inputs[2]) if reader.op == "GatherV2" else 0
            if shape and axis is not None and -len(shape) <= axis < len(shape):
                sizes.append(shape[axis])
        elif index == 0 and reader.op == "OneHot":
            sizes.append(_scalar(reader.inputs[1]))
    return [size for size in sizes if size]


def _scalar(tensor: Tensor) -> int | None:
    value = constants.value_of(walks.origin(tensor)) if tensor.shape == () else None
    return None if value is None else int(value)
