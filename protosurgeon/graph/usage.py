"""Where an input is put to use."""

from __future__ import annotations

from collections.abc import Iterator

from protosurgeon.graph import calls, kinds, walks
from protosurgeon.graph.node import Node, Tensor

SAME_SHAPE = kinds.IDENTITIES | kinds.SWITCHES | kinds.ENTERS | {"Cast", "Add", "AddV2", "Sub", "Mul", "RealDiv"}
SAME_CHANNELS = SAME_SHAPE | {"BiasAdd", "FusedBatchNorm", "FusedBatchNormV3", "MirrorPad", "Pad", "ResizeBilinear"}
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
