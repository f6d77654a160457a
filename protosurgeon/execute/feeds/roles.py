"""Tells from its name and its uses what an input is for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from protosurgeon.execute.feeds.shapes import argument_name
from protosurgeon.execute.operations import ops_in
from protosurgeon.graph import walks
from protosurgeon.graph.analyses import constants
from protosurgeon.graph.analyses.usage import SAME_VALUES, uses
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes

CLIPS = frozenset({"Maximum", "Minimum", "ClipByValue"})
SUPPRESSIONS = frozenset(
    {"CombinedNonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6))}
)

_LARGEST_THRESHOLD = 1e9
_MOST_THRESHOLDS_IN_A_CONSTANT = 16
_RELU6_LIMIT = 6.0

_KEEP_PROBABILITY = re.compile(r"keep|\bkp\b", re.IGNORECASE)
_DROP_RATE = re.compile(r"drop", re.IGNORECASE)
_BATCH_SIZE = re.compile(r"batch_?size", re.IGNORECASE)
_SAMPLE_RATE = re.compile(r"sampl(e|ing)_?rate", re.IGNORECASE)

_LOOP_OPS = kinds.MERGES | kinds.NEXT_ITERATIONS | kinds.EXITS
_ON_THE_WAY_TO_A_SIZE = (
    SAME_VALUES | kinds.ELEMENTWISE | kinds.REDUCTIONS | _LOOP_OPS | {"Pack", "ConcatV2"}
)
_SIZE_ARGUMENTS = {
    **dict.fromkeys(("Fill", "Empty", "RandomUniform", "RandomStandardNormal"), (0,)),
    **dict.fromkeys(("StatelessRandomUniform", "StatelessRandomNormal", "TensorArrayV3"), (0,)),
    **dict.fromkeys(("Tile", "BroadcastTo", "OneHot", "Pad", "PadV2", "SparseToDense"), (1,)),
    **dict.fromkeys(("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"), (1,)),
    **dict.fromkeys(("ResizeArea", "Bincount", "DenseBincount", "TensorListReserve"), (1,)),
    **dict.fromkeys(("SegmentSum", "SegmentMean", "SegmentMax", "SegmentMin"), (1,)),
    **dict.fromkeys(("LinSpace", "ScatterNd", "UnsortedSegmentSum"), (2,)),
    "Range": (0, 1, 2),
}
"""The inputs of each op that decide how much memory it takes."""

_PERMUTATION_ARGUMENTS = (("InvertPermutation", 0), ("Transpose", 1), ("ConjugateTranspose", 1))
_SAME_NUMBERS = kinds.RESHAPES | {"Cast", "Slice", "StridedSlice", "Transpose", "Unpack"}
_FOR_ANY_NUMBER = kinds.ELEMENTWISE.union(
    kinds.REDUCTIONS | kinds.RESHAPES | kinds.IDENTITIES | kinds.PLACEHOLDERS | kinds.CALLS,
    {"ArgMax", "ArgMin", "Cast", "ConcatV2", "Const", "Select", "SelectV2", "TopKV2", "Unique"},
)
_SPECTRA = ("AudioSpectrogram", "RFFT", "Mfcc")


def name_of(label: str, tensor: Tensor) -> str:
    """Returns the text to search for hints. A scope says nothing about one input."""
    return label.rpartition("/")[2] if "/" in label else f"{label} {tensor.node.name}"


def is_batch_size(name: str) -> bool:
    return _BATCH_SIZE.search(name) is not None


def is_drop_rate(name: str) -> bool:
    return _DROP_RATE.search(name) is not None


def is_sample_rate(name: str, tensor: Tensor) -> bool:
    is_read_as_one = any(
        consumer.op == "Mfcc" and index == 1 for consumer, index in uses(tensor, kinds.IDENTITIES)
    )
    return is_read_as_one or _SAMPLE_RATE.search(name) is not None


def is_keep_probability(name: str, tensor: Tensor) -> bool:
    """Tells whether dropout adds it to uniform noise, or takes it from one to get the rate."""
    if _KEEP_PROBABILITY.search(name):
        return True
    for consumer, index in uses(tensor, kinds.IDENTITIES | kinds.SWITCHES | kinds.ENTERS):
        if consumer.op in kinds.ADDITIONS and "random_uniform" in consumer.inputs[1 - index].name:
            return True
        if consumer.op == "Sub" and index == 1:
            return any(user.op == "GreaterEqual" for user in consumer.consumers)
    return False


def is_audio(tensor: Tensor) -> bool:
    """Tells whether a spectrum is computed from it, or in a function that it goes into."""
    return not _ops_behind(tensor).isdisjoint(_SPECTRA)


def is_only_computed_with(tensor: Tensor) -> bool:
    """Tells whether all ops behind it take any number at the same cost."""
    return _ops_behind(tensor) <= _FOR_ANY_NUMBER


def _ops_behind(tensor: Tensor) -> set[str]:
    return ops_in(tensor.node.graph, walks.downstream([tensor.node]))


def sets_a_size(tensor: Tensor) -> bool:
    """Tells whether a large value would make a tensor large or a loop long."""
    for consumer, index in uses(tensor, _ON_THE_WAY_TO_A_SIZE):
        if index in _SIZE_ARGUMENTS.get(consumer.op, ()) or consumer.op == "LoopCond":
            return True
        if consumer.op == "_Retval" and consumer.attrs["T"] == "bool":
            return True
    return False


def is_a_permutation(tensor: Tensor) -> bool:
    """Tells whether an op refuses it unless it holds each index once."""
    return any(
        (consumer.op, index) in _PERMUTATION_ARGUMENTS
        for consumer, index in uses(tensor, kinds.IDENTITIES | {"Cast"})
    )


def is_compared(tensor: Tensor) -> bool:
    """Tells whether a comparison reads it as it is, as one does the bounds of a loop."""
    passing = kinds.IDENTITIES | kinds.ENTERS | kinds.MERGES | kinds.SWITCHES
    return any(consumer.op in kinds.COMPARISONS for consumer, _ in uses(tensor, passing))


def branch_count(tensor: Tensor) -> int:
    """Returns the number of branches that it chooses from, or 0 if it is no branch index."""
    counts = [0]
    for consumer, index in uses(tensor, SAME_VALUES - kinds.SWITCHES):
        if consumer.op in kinds.CASES and index == 0:
            counts.append(len(consumer.proto.attr["branches"].list.func))
        elif consumer.op == "_SwitchN" and index == 1:
            counts.append(consumer.attrs["num_outs"])
    return max(counts)


def thresholds(nodes: Iterable[Node]) -> list[float]:
    """Returns the constants that the nodes compare or clip with.

    A constant that an input meets after scaling, as in `x / 255 > 0.5`, is given in both scales.
    """
    # Only the first few get a range of their own, and a suppression's decide the most.
    ordered = sorted(nodes, key=lambda node: node.op not in SUPPRESSIONS)
    found = (value for node in ordered for value in _thresholds_of(node))
    return list(dict.fromkeys(value for value in found if abs(value) <= _LARGEST_THRESHOLD))


def _thresholds_of(node: Node) -> Iterator[float]:
    if node.op == "Relu6":
        yield from _in_earlier_scales(_RELU6_LIMIT, node.inputs[0])
    if node.op in SUPPRESSIONS:
        for index, operand in enumerate(node.inputs):
            if argument_name(node, index) == "score_threshold":
                for value in _numbers_in(operand):
                    yield from _in_earlier_scales(value, node.inputs[1])
    if node.op == "Bucketize":
        yield from node.attrs["boundaries"][:_MOST_THRESHOLDS_IN_A_CONSTANT]
    if node.op not in kinds.COMPARISONS | CLIPS | {"LowerBound", "UpperBound"}:
        return
    variable = [operand for operand in node.inputs if not constants.known(operand)]
    for operand in node.inputs:
        for value in _numbers_in(operand):
            for compared in variable:
                yield from _in_earlier_scales(value, compared)


def _numbers_in(tensor: Tensor) -> list[float]:
    """Returns the values of a small numeric constant, and none for any other tensor."""
    known = constants.known(tensor)
    if known is None or tensor.dtype is None:
        return []
    size = shapes.size(known.constant.output.shape) or 0
    is_numeric = tensor.dtype.is_float or tensor.dtype.is_integer
    if not is_numeric or size > _MOST_THRESHOLDS_IN_A_CONSTANT:
        return []
    return [float(value) for value in np.ravel(known.value)]


def _in_earlier_scales(value: float, tensor: Tensor) -> Iterator[float]:
    """Yields the value, and what each tensor of the arithmetic above must be to give it."""
    while True:
        yield value
        node = walks.origin(tensor).node
        if node.op == "Sigmoid" and 0 < value < 1:
            value = math.log(value / (1 - value))
            tensor = node.inputs[0]
            continue
        if node.op in _SAME_NUMBERS:
            tensor = node.inputs[0]
            continue
        if node.op not in kinds.ARITHMETIC:
            return
        tensor, operand = node.inputs
        if node.op in kinds.COMMUTATIVE and constants.known(tensor):
            operand, tensor = node.inputs
        numbers = _numbers_in(operand)
        if not numbers or numbers[0] == 0:
            return
        value = _undo(node.op, value, numbers[0])


def _undo(op: str, result: float, operand: float) -> float:
    if op == "Mul":
        return result / operand
    if op in ("Div", "RealDiv"):
        return result * operand
    return result + operand if op == "Sub" else result - operand
