"""Chooses the grid of each activation, from its range and from what its consumers need."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from protosurgeon.targets.quantization.tflite.grids import Grid, Range
from protosurgeon.targets.quantization.tflite.kernels import RESHAPES, kernel_of
from protosurgeon.targets.quantization.tflite.network import Operator, Subgraph, Tensor

_EVERYTHING = Range(-math.inf, math.inf)
_SENSITIVE_RANGES = {
    "HARD_SWISH": Range(-3, math.inf),
    "LOGISTIC": Range(-8, 8),
    "RELU": Range(0, math.inf),
    "RELU6": Range(0, 6),
    "TANH": Range(-4, 4),
}
"""Holds the range outside of which each activation function is flat, to within 0.001."""
_WITHIN_INPUT = ("MEAN", "RELU", "RELU6")


def sensitive_range(tensor: Tensor, consumers: Sequence[Operator], subgraph: Subgraph) -> Range:
    """Returns the range to which a tensor can be clipped without changing what follows it."""
    if tensor in subgraph.outputs or not consumers:
        return _EVERYTHING
    return Range.around([_SENSITIVE_RANGES.get(op.kind, _EVERYTHING) for op in consumers])


def choose_grids(
    subgraph: Subgraph, observed: Mapping[Tensor, Range], fixed: Mapping[Tensor, Grid]
) -> dict[Tensor, Grid]:
    """Returns a grid for each tensor whose range is observed, is fixed, or follows from those."""
    consumers = subgraph.consumers()
    grids = {}
    for tensor, values in observed.items():
        limits = sensitive_range(tensor, consumers[tensor], subgraph)
        grids[tensor] = Grid.covering(values.clipped(limits))
    for operator in subgraph.operators:
        kernel = kernel_of(operator)
        if kernel and kernel.output_grid:
            grids[operator.output] = kernel.output_grid
    grids.update(fixed)
    for operator in subgraph.operators:
        _derive_output_grids(operator, grids)
    _share_grids_of_joins(subgraph, grids, kept={*fixed, *subgraph.outputs})
    return grids


def _share_grids_of_joins(
    subgraph: Subgraph, grids: dict[Tensor, Grid], kept: Collection[Tensor]
) -> None:
    """Gives the inputs of a join its grid, so that they are not rounded twice."""
    consumers = subgraph.consumers()
    joined: set[Tensor] = set()
    for operator in reversed(subgraph.operators):
        kernel = kernel_of(operator)
        if kernel is None or operator.output not in grids:
            continue
        if kernel.grids == "of_output" or (operator.kind in RESHAPES and operator.output in joined):
            for tensor in operator.inputs:
                if tensor in grids and tensor not in kept and len(consumers[tensor]) == 1:
                    grids[tensor] = grids[operator.output]
                    joined.add(tensor)


def _derive_output_grids(operator: Operator, grids: dict[Tensor, Grid]) -> None:
    """Gives outputs that have no grid the one of its inputs, if they fit."""
    kernel = kernel_of(operator)
    if kernel is None:
        return
    inputs = [tensor for tensor in operator.inputs if tensor.is_float]
    stays_within_inputs = kernel.grids != "free" or operator.kind in _WITHIN_INPUT
    if stays_within_inputs and all(tensor in grids for tensor in inputs):
        grid = Grid.covering(Range.around([grids[tensor].range for tensor in inputs]))
        for tensor in operator.outputs:
            grids.setdefault(tensor, grid)
