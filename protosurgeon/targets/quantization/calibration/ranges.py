"""Chooses the grid of each activation, from its range and from what its consumers need."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from protosurgeon.targets.quantization.tflite.grids import Grid, Range
from protosurgeon.targets.quantization.tflite.kernels import RESHAPES, kernel_of
from protosurgeon.targets.quantization.tflite.network import Operator, Subgraph, Tensor

_EVERYTHING = Range(-math.inf, math.inf)
SENSITIVE_RANGES = {
    "GELU": Range(-4, math.inf),
    "HARD_SWISH": Range(-3, math.inf),
    "LOGISTIC": Range(-8, 8),
    "RELU": Range(0, math.inf),
    "RELU6": Range(0, 6),
    "TANH": Range(-4, 4),
}
"""Holds the range outside of which each activation function is flat, to within 0.001."""
_OF_A_SWISH = Range(-10, math.inf)
_EXTREMES = ("MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN")
_WITHIN_INPUT = ("MEAN", "RELU", "RELU6")


def sensitive_ranges(subgraph: Subgraph) -> dict[Tensor, Range]:
    """Returns the range to which each tensor can be clipped without changing what follows it."""
    consumers = subgraph.consumers()
    ranges = dict.fromkeys(subgraph.tensors(), _EVERYTHING)
    for tensor in ranges:
        readers = consumers[tensor]
        if tensor in subgraph.outputs or not readers:
            continue
        if len(readers) == 2 and any(is_gate_of_swish(op, consumers) for op in readers):
            ranges[tensor] = _OF_A_SWISH
        else:
            of_readers = [SENSITIVE_RANGES.get(op.kind, _EVERYTHING) for op in readers]
            ranges[tensor] = Range.around(of_readers)
    return ranges


def is_gate_of_swish(operator: Operator, consumers: Mapping[Tensor, Sequence[Operator]]) -> bool:
    """Returns whether an operator is the sigmoid of `x * sigmoid(x)`, and nothing more."""
    if operator.kind != "LOGISTIC" or len(consumers[operator.output]) != 1:
        return False
    (product,) = consumers[operator.output]
    return product.kind == "MUL" and operator.inputs[0] in product.inputs


def choose_grids(
    subgraph: Subgraph, observed: Mapping[Tensor, Range], fixed: Mapping[Tensor, Grid]
) -> dict[Tensor, Grid]:
    """Returns a grid for each tensor whose range is observed, is fixed, or follows from those."""
    grids = {tensor: Grid.covering(values) for tensor, values in observed.items()}
    for operator in subgraph.operators:
        kernel = kernel_of(operator)
        if kernel and kernel.output_grid:
            grids[operator.output] = kernel.output_grid
    grids.update(fixed)
    for operator in subgraph.operators:
        _derive_output_grids(operator, grids)
    _hand_grids_back(subgraph, grids, kept={*fixed, *subgraph.outputs})
    return grids


def _hand_grids_back(
    subgraph: Subgraph, grids: dict[Tensor, Grid], kept: Collection[Tensor]
) -> None:
    """Gives an operator's grid to its inputs, where it only picks among their values.

    The inputs of a join are then not rounded twice, and those of a maximum spend no levels on
    values that are never picked.
    """
    consumers = subgraph.consumers()
    handed_back: set[Tensor] = set()
    for operator in reversed(subgraph.operators):
        kernel = kernel_of(operator)
        if kernel is None or operator.output not in grids:
            continue
        picks = kernel.grids == "of_output" or operator.kind in _EXTREMES
        if picks or (operator.kind in RESHAPES and operator.output in handed_back):
            for tensor in operator.inputs:
                if tensor in grids and tensor not in kept and len(consumers[tensor]) == 1:
                    grids[tensor] = grids[operator.output]
                    handed_back.add(tensor)


def _derive_output_grids(operator: Operator, grids: dict[Tensor, Grid]) -> None:
    """Gives an output that has no grid one around the inputs, if it cannot leave their range."""
    kernel = kernel_of(operator)
    if kernel is None:
        return
    inputs = [tensor for tensor in operator.inputs if tensor.is_float]
    stays_within_inputs = kernel.grids != "free" or operator.kind in _WITHIN_INPUT
    if stays_within_inputs and all(tensor in grids for tensor in inputs):
        grid = Grid.covering(Range.around([grids[tensor].range for tensor in inputs]))
        for tensor in operator.outputs:
            grids.setdefault(tensor, grid)
